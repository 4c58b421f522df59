"""Sorts, transforms, masks, histograms and `add.at` on the OpenCL device: NumPy's results, with nothing on the host."""

import numpy as np
import pytest
from hardware import reporting
from support import COMPLEXES, DTYPES, assert_same, counting, normal, real_strides, sample

import lazyarr as la
from lazyarr.devices import registry
from lazyarr.devices.codegen.values import U32
from lazyarr.devices.opencl import accumulate, fft, flat, queue, radix
from lazyarr.ops import counting as counting_ops

pytestmark = pytest.mark.kernels

ALL_DTYPES = [*DTYPES, "float16", *COMPLEXES]


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    """So that short arrays take several segments, tiles, batches and levels of roots."""
    monkeypatch.setattr(radix, "MIN_SEGMENT", 100)
    monkeypatch.setattr(flat, "GROUP_SIZE", 64)
    monkeypatch.setattr(fft, "COARSE_ROOTS", 50)


def resident(function, *arrays, moved=0, compare=assert_same):
    """Run `function(xp, *arrays)` with no host step, and with at most so many bytes moved in either direction."""
    placed = [la.array(each, device=registry.current()).eval() for each in arrays]
    with np.errstate(all="ignore"):
        wanted = function(np, *map(np.array, arrays))
    with counting() as counts:
        la.eval(found := function(la, *placed))
    assert not counts.host_steps
    assert counts.bytes_transferred <= moved
    for mine, theirs in zip(found, wanted, strict=True):
        assert real_strides(mine) == real_strides(theirs)
        compare(mine, theirs)


def same_bits(got, want):
    assert_same(got, want)
    assert got.numpy().tobytes() == want.tobytes()


def close(got, want):
    """The documented bound of a transform."""
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    assert np.linalg.norm(got.numpy() - want) <= 8 * np.finfo(want.dtype).eps * np.linalg.norm(want)


def awkward(shape, dtype, seed=0):
    """Any bits, with many ties; and for floats, both zeros, both infinities and NaNs of both signs."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "c":
        return awkward((*shape, 2), dtype.char.lower(), seed).view(dtype)[..., 0]
    values = rng.integers(0, 2 if dtype.kind == "b" else 256, 24 * dtype.itemsize, "uint8").view(dtype)
    if dtype.kind == "f":
        values[:7] = 0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, np.finfo(dtype).smallest_subnormal
    return rng.choice(values, shape)


def sorts(xp, x, axis=-1):
    return xp.sort(x, axis, stable=True), xp.argsort(x, axis, stable=True)


# Sorts.


@pytest.mark.parametrize("dtype", ALL_DTYPES)
def test_sorts_of_each_dtype_are_stable_and_keep_every_bit(dtype, either_shape):
    resident(lambda xp, x: (*sorts(xp, x), *sorts(xp, x[:40])), awkward((333,), dtype), compare=same_bits)


@pytest.mark.parametrize("shape", [(2, 131, 2), (3, 128), (2, 1, 257)])
def test_sorts_along_each_axis_of_views(shape, either_shape):
    def function(xp, x):
        views = x, x[1:, ::-1], xp.broadcast_to(x[1, -1], (2, *shape[2:]))
        pairs = [sorts(xp, each, axis) for each in views for axis in (*range(each.ndim), None)]
        return [xp.copy(each, "C") for pair in pairs for each in pair]

    resident(function, awkward(shape, "int16"))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float32", "complex128"])
def test_searchsorted(dtype, either_shape):
    def function(xp, line, x):
        return [xp.searchsorted(line[:n], x.T, side) for n in (0, 1, 2, 37) for side in ("left", "right")]

    resident(function, np.sort(awkward((37,), dtype)), awkward((9, 11), dtype))


def test_searchsorted_and_digitize_promote(either_shape):
    def function(xp, x):
        found = [xp.digitize(x, edges[::step], right) for step in (1, -1) for right in (False, True)]
        return *found, xp.searchsorted(xp.sort(x[0]), 2.5)[...]

    edges = np.array([-3, 0.5, 0.5, 2, 7])
    resident(function, sample((5, 40), "int8"), moved=4 * edges.nbytes)


# Transforms.


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n", [1, 2, 17, 128, 2 * 3 * 5 * 7, 11 * 13, 202])
def test_transforms_of_each_length(n, dtype, either_shape):
    def function(xp, x, z):
        return xp.fft.fft(z), xp.fft.ifft(z), xp.fft.rfft(x), xp.fft.irfft(z, n), xp.fft.fft(x)

    resident(function, normal((2, n), dtype), normal((2, n), np.result_type(dtype, 1j)), compare=close)


@pytest.mark.parametrize("norm", [None, "ortho", "forward"])
def test_transforms_along_each_axis_with_padding_and_cutting(norm, either_shape, monkeypatch):
    def function(xp, z):
        found = [xp.fft.fftn(z, norm=norm), xp.fft.irfft2(z[1:, ::-1], norm=norm), xp.fft.rfftn(z.real.T, norm=norm)]
        for axis, n in enumerate([17, 3, 12]):
            found += [getattr(xp.fft, name)(z, n, axis, norm) for name in ("ifft", "irfft", "hfft")]
            found += [xp.fft.ihfft(z.imag, n, axis, norm)]
        return [xp.copy(each, "C") for each in found]

    for name in ("BATCH_BYTES", "PROCESSOR_BATCH_BYTES"):
        monkeypatch.setattr(fft, name, 2200)
    resident(function, normal((3, 6, 5), "complex128"), compare=close)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", ">f4"])
def test_transforms_of_other_dtypes(dtype, either_shape):
    resident(lambda xp, x: [xp.fft.rfft(x, norm="ortho")], sample(12, dtype), compare=close)


@pytest.mark.large
@pytest.mark.parametrize("dtype", COMPLEXES)
@pytest.mark.parametrize("n", [1 << 18, 3**11, 100_003])
def test_long_transforms_keep_their_bound(n, dtype, either_shape):
    z = normal(n, dtype)
    close(la.fft.fft(la.array(z)), np.fft.fft(z.astype(np.clongdouble)).astype(dtype))


# Masks.


@pytest.mark.parametrize("share", [0, 0.3, 1])
@pytest.mark.parametrize("shape", [(1,), (531,), (7, 3, 16)])
def test_only_a_count_comes_back_from_a_mask(shape, share, either_shape):
    def function(xp, x):
        mask = x < share
        found = x[mask], x.T[mask.T], x[..., mask[(-1,) * (x.ndim - 1)]], xp.flatnonzero(mask), xp.argwhere(mask)
        x[mask] = found[0][::-1] * 2
        return x, *found, *mask.nonzero(), *xp.where(mask[::-1])

    resident(function, np.random.default_rng(0).random(shape, "float32"), moved=8 * 8)


def test_any_byte_but_zero_is_true(either_shape):
    resident(lambda xp, mask: [xp.flatnonzero(mask)], (awkward((50,), "uint8") & 0x92).view(bool), moved=8)


def test_a_placed_array_takes_its_mask_to_its_device():
    data = normal(100_000)
    x = la.array(data, device=reporting(is_processor=True)).eval()
    with counting() as counts:
        chosen = x[data > 0].eval()
    assert (counts.host_steps, counts.bytes_transferred, chosen.device) == (0, data.size + 8, x.device)
    assert_same(chosen, data[data > 0])


def test_arrays_that_are_not_placed_follow_the_device_in_use(either_shape):
    x = la.array(data := abs(sample(100, "int64")))
    with counting() as counts:
        la.eval(found := [la.flatnonzero(x), la.bincount(x)])
    assert not counts.host_steps
    assert_same(found[0], np.flatnonzero(data))
    assert_same(found[1], np.bincount(data))


# Histograms.


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float32", "float64"])
def test_histograms(dtype, either_shape):
    def function(xp, x, weights):
        options = [{}, {"bins": 1}, {"range": (0.1, 7)}, {"range": (3, 3)}, {"bins": [-4, 0, 0, 2.5, 6, 6]}]
        options += [{"weights": weights}, {"weights": weights.astype("float32")}, {"weights": x}, {"density": True}]
        return [each for option in options for each in xp.histogram(x, **option)]

    resident(function, sample((9, 31), dtype), normal((9, 31)), moved=2000)


def test_values_on_the_edges_fall_as_in_numpy(either_shape):
    edges = np.linspace(-0.3, 0.9, 14, dtype="float32")
    x = np.concatenate([edges, np.nextafter(edges, 9), np.nextafter(edges, -9), [np.nan, np.inf]], dtype="float32")
    resident(lambda xp, x: xp.histogram(x, 13, (-0.3, 0.9)), x, moved=2 * edges.nbytes)


def test_weights_are_summed_block_by_block(either_shape, monkeypatch):
    monkeypatch.setattr(counting_ops, "BLOCK", 64)
    resident(lambda xp, x, w: xp.histogram(x, 5, weights=w), normal(300), sample(300, seed=1), moved=200)


def test_histograms_of_several_axes(either_shape):
    def function(xp, table, weights):
        counts, edges = xp.histogramdd(table, (2, 3, 4), [None, (-1, 1), None], weights=weights)
        return counts, *edges, *xp.histogram2d(table[:, 0], table[:, 2], 4, [(-1, 2), (0, 1)], density=True)

    resident(function, normal((200, 3)), normal(200, seed=1), moved=600)


@pytest.mark.parametrize("bins", [[-1, 0, 0.5, 2], [[-np.inf, 0, 0, 1], 3], [[0, 1], [-1, 0, 1]]], ids=str)
def test_histograms_of_two_axes_with_edges(bins, either_shape):
    resident(lambda xp, x: xp.histogram2d(x[0], x[1], bins), sample((2, 90), "float32"), moved=300)


def test_compress_and_extract(either_shape):
    def function(xp, x):
        return xp.extract(x > 0, x.T), xp.compress(x[0, :4] > 0, x, 1), xp.compress(x[0] > 0, x.T)

    resident(function, sample((5, 7), "float32"), moved=100)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64"])
def test_bincount_has_numpys_bits(dtype, either_shape):
    def function(xp, x, weights):
        return xp.bincount(x), xp.bincount(x, weights), xp.bincount(x[::2], minlength=300)

    resident(function, abs(sample(500, dtype)), normal(500, "float32"), moved=3 * 16)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda x: la.bincount(x.astype(int) - 99), ValueError),
        (lambda x: la.bincount(x), TypeError),
        (lambda x: la.bincount(x > 0, minlength=-1), ValueError),
        (lambda x: la.histogram(x / 0), ValueError),
        (lambda x: la.histogram(x, [2, 1]), ValueError),
        (lambda x: la.histogram(x, weights=x[1:]), ValueError),
        (lambda x: la.digitize(x, [1, 3, 2]), ValueError),
        (lambda x: la.nonzero(x[0, ...]), ValueError),
    ],
)
def test_errors_come_at_their_line(call, error, either_shape):
    with pytest.raises(error):
        call(la.array(normal(20), device=registry.current()))


# Writes that add.


@pytest.mark.parametrize("dtype", ["bool", "int8", "int32", ">i8", "uint64", "float16", "float32", "complex128"])
def test_add_at_keeps_numpys_order(dtype, either_shape, monkeypatch):
    def function(xp, line, rows, indices, terms):
        xp.add.at(line[::-1], indices, terms)
        xp.add.at(rows, (slice(1, None), indices % 5), terms)
        return line, rows

    monkeypatch.setattr(accumulate, "SORTED_POINTS", 250)
    indices = np.random.default_rng(0).integers(-20, 20, 400) * 14
    terms = normal(400, dtype) if np.dtype(dtype).kind in "fc" else awkward((400,), dtype)
    resident(function, sample(300, dtype), sample((3, 5), dtype), indices, terms, moved=16)


@pytest.mark.parametrize(("dtype", "term"), [("float32", 0.75), ("float64", 3), ("int32", 2**40 + 5), ("uint8", -3)])
def test_add_at_of_a_python_number(dtype, term, either_shape):
    def function(xp, x, indices):
        xp.add.at(x, indices % 7, term)
        return [x]

    resident(function, (abs(normal(7)) * 10).astype(dtype), sample(40, "int64"))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_add_at_visits_each_point_a_fixed_number_of_times(dtype, monkeypatch):
    """Its own kernel counts each time that it enters a point, and the sort's dispatches do not grow in number."""

    def place_of(body, store, task, usual=accumulate.place_of):
        function = body.function
        function.atomic("add", function.buffer(store.access, function.index(0), U32), function.constant(1, U32))
        return usual(body, store, task)

    def launch(self, *arguments, usual=queue.Queue.launch):
        items.append(arguments[-2])
        usual(self, *arguments)

    monkeypatch.setattr(accumulate, "place_of", place_of)
    monkeypatch.setattr(queue.Queue, "launch", launch)
    device, dispatches = reporting(is_processor=False, compute_units=5), set()  # of its own, which keeps these kernels
    for points in (500, 2000):
        x, items = la.zeros(600, dtype, device=device), []
        la.add.at(x, 1 + la.arange(points) * 7 % 599, 1)
        assert x.numpy().view("uint32")[0] == points * (2 if dtype == "float32" else 1)
        assert x.numpy()[1:].sum() == points
        assert sum(items) < 12 * points
        dispatches.add(len(items))
    assert len(dispatches) == 1


def test_the_gradient_of_a_gather(either_shape):
    indices, slopes = np.random.default_rng(0).integers(0, 9, 50), normal((50, 6), "float32")
    want = np.zeros((9, 6), "float32")
    np.add.at(want, indices, slopes)
    with counting() as counts:
        assert_same(la.grad(lambda table: (table[indices] * slopes).sum())(la.array(want)), want)
    assert not counts.host_steps


# All together, and within the hardware's limits.


def whole_program(xp, x):
    """A filter, a clipping of outliers, and statistics of what is left. Whole numbers hide the transforms' rounding."""
    x = xp.rint(xp.fft.irfft(xp.fft.rfft(x) * 2, x.shape[-1])) + 0
    x[x > 12] = x[x > 12] - 6
    order = xp.argsort(x[x != 0], stable=True)
    rows, columns = xp.nonzero(x < -4)
    totals = xp.zeros_like(x[0])
    xp.add.at(totals, columns, x[rows, columns] / 8)
    return xp.sort(x, 0), order, totals, xp.bincount(rows), xp.histogram(x, 8, (-16, 16))[0]


@pytest.mark.slow
@pytest.mark.parametrize("is_processor", [True, False], ids=["processor", "gpu"])
def test_a_whole_program_stays_on_the_device(is_processor):
    with la.use_device(reporting(is_processor=is_processor)):
        x = la.array(sample((5, 96), "float32"), device=registry.current()).eval()
        steps = la.plan(la.sort(la.fft.rfft(x).real), la.argsort(x), la.searchsorted(x[0], x)).steps
        assert [step.kind for step in steps if step.kind != "kernel"] == ["library"] * 4
        assert {step.runs_in for step in steps} == {registry.get(x.device).memory}
        resident(whole_program, x.numpy(), moved=4 * 8 + 4 * 16 + 8 * 4)  # counts, ends of indices, and edges


@pytest.mark.long
@pytest.mark.parametrize(
    "limits",
    [
        {"group_size": 1},
        {"group_size": 12},
        {"local_bytes": 0},
        {"local_bytes": 3500},
        {"float64": False},
        {"argument_bytes": 56},
        {"allocation_bytes": 4096},
    ],
    ids=str,
)
def test_the_limits_of_the_hardware(limits, monkeypatch):
    def launch(self, built, words, buffers, local_bytes, items, group, usual=queue.Queue.launch):
        assert group <= self.limits.group_size
        assert local_bytes <= self.limits.local_bytes
        assert (len(words) if built.words_by_value else 8) + 8 * (1 + len(buffers)) <= self.limits.argument_bytes
        usual(self, built, words, buffers, local_bytes, items, group)

    def build(self, source, usual=queue.Queue._build):
        assert self.limits.float64 or "double" not in source.text
        return usual(self, source)

    monkeypatch.setattr(queue.Queue, "launch", launch)
    monkeypatch.setattr(queue.Queue, "_build", build)
    with la.use_device(reporting(is_processor=False, **limits)):
        resident(whole_program, sample((5, 101), "float32"), moved=128)
        resident(lambda xp, x: xp.histogram(x, 3)[:1], sample(99, "uint8"), moved=32)
