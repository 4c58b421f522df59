"""Evaluation in pieces, against NumPy."""

import sys

import numpy as np
import pytest
from support import assert_same, counting, normal, output_of, sample

import lazyarr as la
from lazyarr.core.callers import caller
from lazyarr.graph.recording import node_of
from lazyarr.io.files.npy import NpySink
from lazyarr.runtime.pieces.budget import PIECE_BYTES
from lazyarr.runtime.pieces.schedule import Schedule
from lazyarr.runtime.pieces.targets import Target

pytestmark = pytest.mark.kernels


@pytest.fixture(autouse=True)
def sources_are_too_large_to_hold(monkeypatch):
    monkeypatch.setattr("lazyarr.runtime.sources.MAX_HELD_BYTES", 0)


LIMIT = 40_000


class Counted:
    """A source that notes the size of each read, but for the first."""

    has_told_its_dtype = False

    def __init__(self, data):
        self.data, self.shape, self.dtype, self.reads = data, data.shape, data.dtype, []

    def __getitem__(self, key):
        self.reads += [self.data[key].nbytes] * self.has_told_its_dtype
        self.has_told_its_dtype = True
        return self.data[key]


def written(xp, x):
    y = x * 2
    y[1:-1, 1:-1] = x[:-2, 1:-1] + x[2:, 1:-1] - y[1:-1, 2:]
    y[::7] = 0
    y[-3::-5, 3] += 1
    return y


def smoothed(xp, x):
    for _ in range(6):
        x = x[:-2] + x[2:] - x[1:-1]
    return x


PROGRAMS = {
    "map": lambda xp, x: abs(x) * 3 + xp.arange(x.shape[1]) - xp.arange(len(x))[:, None],
    "stencil": smoothed,
    "writes": written,
    "flip": lambda xp, x: x + x[::-1, ::-1],
    "steps": lambda xp, x: x[::3, 1::2] - x[1::3, ::2],
    "transpose": lambda xp, x: x.T.copy(),
    "reshape": lambda xp, x: x.reshape(-1)[5:-5] + x.reshape(-1)[10:],
    "regrouped": lambda xp, x: x.reshape(-1, 4, x.shape[1]).sum(1),
    "joined": lambda xp, x: xp.concatenate([x[300:], -x[:7], x]),
    "stacked": lambda xp, x: xp.stack([x, x + 1], -1),
    "roll": lambda xp, x: xp.roll(x, 1, 0) + xp.roll(x, (-40, 3), (0, 1)),
    "pad": lambda xp, x: xp.pad(x, 2, "wrap")[:-1] - xp.pad(x, 2)[1:],
    "rows": lambda xp, x: (x + 1)[np.arange(300) * 77 % len(x)] + x[np.arange(300) * 5 % len(x)],
    "standardise": lambda xp, x: (x - x.mean(0)) / x.std(0),
    "softmax": lambda xp, x: (e := xp.exp(x - x.max(1, keepdims=True))) / e.sum(1, keepdims=True),
    "scaled": lambda xp, x: x / x.sum(1).max() + x.min(),
    "ranked": lambda xp, x: x * xp.sort(x.sum(1))[:, None],
    "sum": lambda xp, x: x.sum(),
    "columns": lambda xp, x: x.var(0) + x.max(0),
    "positions": lambda xp, x: x.argmax(0) + x.argmin() + x.argmax(1)[:40],
    "any": lambda xp, x: (x > 8).any(0),
    "tall": lambda xp, x: x @ xp.asarray(sample((40, 30))),
    "gram": lambda xp, x: x.T @ x,
    "whitened": lambda xp, x: x[:, :25] @ xp.linalg.inv(x[:, :25].T @ x[:, :25]),
    "vector": lambda xp, x: x[:, 0] @ x,
    "sort": lambda xp, x: xp.sort(x, 1),
    "sort down": lambda xp, x: xp.sort(x, 0),
    "median": lambda xp, x: x - xp.median(x, 1, keepdims=True),
    "median down": lambda xp, x: x - xp.median(x, 0),
    "fft": lambda xp, x: xp.fft.rfft(x),
    "cumsum": lambda xp, x: xp.cumsum(x, 1),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("mode", ["always", "auto"])
def test_a_program_is_saved_in_pieces_that_fit(name, mode, tmp_path, monkeypatch):
    monkeypatch.setenv("LAZYARR_JIT", mode)
    source = Counted(sample((600, 40)))
    with counting() as counts:
        la.save(tmp_path / "y", PROGRAMS[name](la, la.from_array(source)), LIMIT)
    got, want = np.load(tmp_path / "y.npy"), PROGRAMS[name](np, source.data)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    np.testing.assert_allclose(got, want, rtol=1e-12, atol=1e-12)
    assert max(source.reads) <= LIMIT < source.data.nbytes
    assert not counts.host_steps


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("limit", [64 << 20, 1 << 30])
def test_a_source_of_gigabytes_is_cut_into_about_as_many_pieces_as_it_needs(name, limit):
    x = la.from_array(np.broadcast_to(1.0, (600_000, 40) if limit < 1 << 30 else (12_000_000, 40)))
    y = PROGRAMS[name](la, x)
    node = node_of(y, caller("save"))
    sink = object.__new__(NpySink)  # with no file
    sink.shape, sink.dtype = node.shape, node.dtype
    for each in Schedule([Target(node, sink)], limit, None).passes:
        assert each.piece_bytes <= limit
        assert each.pieces <= 16 * x.nbytes // min(PIECE_BYTES, limit // 8)
        assert name != "sort down" or each.tile[0] == len(x) or each.reading.nbytes == x.nbytes


@pytest.mark.slow
@pytest.mark.parametrize("name", ["standardise", "writes", "gram", "roll"])
def test_pieces_run_on_every_device(name, any_mode, tmp_path):
    data = sample((600, 40))
    la.save(tmp_path / "y", PROGRAMS[name](la, la.from_array(data)), 2 * LIMIT)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), PROGRAMS[name](np, data), rtol=1e-12, atol=1e-12)


def random_step(rng, shape):
    """A function of the namespace and an array."""
    axis, k = int(rng.integers(len(shape))), int(rng.integers(1, 4))
    along, order = (slice(None),) * axis, rng.permutation(len(shape)).tolist()
    part = (*along, slice(*rng.choice([None, 1, 2, -2], 1), None, int(rng.choice([1, 2, 3, -1, -2]))))
    picks = rng.integers(-shape[axis], shape[axis], 9)

    def write(xp, x):
        y = x.copy()
        y[part] = -xp.flip(x, axis)[part]
        return y

    steps = [
        lambda xp, x: x[part],
        lambda xp, x: x.transpose(order),
        lambda xp, x: x.transpose(order).copy(),
        lambda xp, x: x + xp.flip(x, axis),
        lambda xp, x: x - x.max(axis, keepdims=True),
        lambda xp, x: x + x.argmin(axis, keepdims=True),
        lambda xp, x: x + x.sum(),
        lambda xp, x: xp.roll(x, k, axis),
        lambda xp, x: xp.pad(x, k, "edge"),
        lambda xp, x: xp.concatenate([x[part], x], axis),
        lambda xp, x: xp.sort(x, axis),
        lambda xp, x: xp.take(x, picks, axis),
        lambda xp, x: x @ xp.ones((x.shape[-1], 5), int),
        lambda xp, x: x.reshape(x.shape[::-1]),
        lambda xp, x: x + xp.arange(x.size).reshape(x.shape),
        write,
    ]
    return steps[rng.integers(len(steps))]


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1, 2, *(pytest.param(seed, marks=pytest.mark.long) for seed in (3, 4, 5))])
def test_random_programs_give_numpys_values_or_are_refused_before_any_read(seed, tmp_path):
    rng, done = np.random.default_rng(seed), 0
    with la.use_device("numpy"):
        for _ in range(25):
            want = rng.integers(-9, 9, [(3000,), (70, 50), (16, 15, 14)][rng.integers(3)])
            got = la.from_array(source := Counted(want))
            for _ in range(rng.integers(1, 5)):
                step = random_step(rng, want.shape)
                if step(np, want).size:
                    want, got = step(np, want), step(la, got)
            try:
                la.save(tmp_path / "y", got, 24_000)
            except MemoryError:
                assert not source.reads or "getitem" in str(la.plan(got)) or "roll" in str(la.plan(got))
                continue
            np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), want)
            done += 1
    assert done > 15


def test_convolution_and_pooling_are_cut_with_halos(tmp_path):
    x, w = sample((1, 90, 50, 3), "float32"), sample((3, 3, 3, 4), "float32")

    def f(x):
        return la.nn.max_pool(la.nn.conv(x, w), 3, 2)

    la.save(tmp_path / "y", f(la.from_array(source := Counted(x))), 30_000)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), f(la.array(x)).numpy())
    assert len(source.reads) > 3


def test_draws_do_not_depend_on_the_pieces(tmp_path):
    la.save(tmp_path / "y", la.random.threefry(1).normal(size=(500, 40)), LIMIT)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), la.random.threefry(1).normal(size=(500, 40)).numpy())


def test_eval_cuts_what_would_not_fit_and_keeps_nan_and_the_first_extreme():
    data = sample((600, 40))
    data[[400, 100], 3] = np.nan
    x = la.array(data)
    results = la.sort(x * 2, 1).sum(0), x.argmax(0), x.argmin(), x.max(0)
    assert la.plan(*results).peak_bytes > LIMIT
    assert "pieces of" in str(la.plan(*results, memory_limit=LIMIT))
    la.eval(results, memory_limit=LIMIT)
    for got, want in zip(
        results, (np.sort(data * 2, 1).sum(0), data.argmax(0), data.argmin(), data.max(0)), strict=True
    ):
        assert got.evaluated
        np.testing.assert_array_equal(got.numpy(), want)


def test_sums_of_many_pieces_are_accurate_and_the_same_on_any_number_of_threads(monkeypatch):
    data, sums = np.full(300_000, 0.1, "float32"), set()
    for threads in "123":
        monkeypatch.setenv("LAZYARR_NUM_THREADS", threads)
        sums.add(float(la.from_array(data).sum().eval(memory_limit=30_000)))
    (total,) = sums
    assert total == pytest.approx(data.sum(dtype=float), rel=3e-7)


@pytest.mark.parametrize(("name", "passes"), [("softmax", 1), ("standardise", 3), ("tall", 1), ("columns", 2)])
def test_a_source_is_read_once_for_each_pass_that_is_needed(name, passes, tmp_path):
    source = Counted(normal((600, 40)))
    la.save(tmp_path / "y", PROGRAMS[name](la, la.from_array(source)), LIMIT)
    assert sum(source.reads) == passes * source.data.nbytes


def test_several_arrays_are_saved_in_one_pass(tmp_path):
    x = la.from_array(source := Counted(data := sample((600, 40))))
    results = {"a.npy": lambda x: x + 1, "b.npy": lambda x: x.sum(1), "c.npy": lambda x: x.mean(0)}
    la.save({tmp_path / name: f(x) for name, f in results.items()}, memory_limit=LIMIT)
    assert sum(source.reads) == data.nbytes
    for name, f in results.items():
        np.testing.assert_allclose(np.load(tmp_path / name), f(data))


def test_a_slice_reads_only_its_part():
    x = la.from_array(source := Counted(data := sample((600, 40))))
    for pick in (lambda x: x[5], lambda x: (x * 2)[::100, 3:9], lambda x: x[:400], lambda x: x[7, 7] + x[-1, 2]):
        source.reads.clear()
        assert_same(pick(x), pick(data))
        assert sum(source.reads) <= 2 * pick(data).nbytes


def test_a_small_source_that_is_needed_whole_is_read_once():
    x = la.from_array(source := Counted(sample((50, 40))))
    assert [float((x + k).sum()) for k in range(3)] == [(source.data + k).sum() for k in range(3)]
    assert len(source.reads) == 1


def test_what_cannot_be_cut_is_refused_before_any_work(tmp_path):
    x = la.from_array(source := Counted(normal(50_000)))
    with pytest.raises(
        MemoryError, match=r"fft: this step needs .* \([\d,]+ bytes\).*39.1 KiB. Raise .*test_pieces.py"
    ):
        la.save(tmp_path / "y", la.fft.fft(x - x.mean()), LIMIT)
    with pytest.raises(MemoryError, match="to keep its result"):
        (x + 1).eval(memory_limit=LIMIT)
    assert not source.reads
    assert not list(tmp_path.iterdir())


def test_a_long_loop_does_not_flush_a_large_value_from_a_file():
    x = la.from_array(source := Counted(np.broadcast_to(1.0, (1 << 20, 1 << 10))))
    for _ in range(2000):
        x = x + 1
    assert not source.reads
    with la.use_device("numpy"):
        assert x[5, :2].tolist() == [2001, 2001]


def test_printing_a_huge_array_reads_only_its_edges():
    source = Counted(np.broadcast_to(np.arange(1e5), (10**6, 10**5)))
    x = la.from_array(source)
    assert str(x) == str(source.data)
    assert repr(x) == "A" + repr(source.data)[1:]
    assert sum(source.reads) < 10_000


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_resident_memory_stays_near_the_limit(python):
    script = """
        la.save("x", la.arange(100_000_000, dtype="float32").reshape(-1, 1000) % 977, "32MiB")
        x = la.load("x.npy")
        la.save("x", (x - x.mean(0)) / x.std(0) + la.median(x, 1, keepdims=True) * 0, "32MiB")
        print(float(abs(la.load("x.npy").std(0) - 1).max()))
        print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) >> 10)
    """
    error, mebibytes = map(float, output_of(python(script)))
    assert error < 1e-4
    assert mebibytes < 32 + 300
