"""Convolution and pooling, against plain loops over the taps."""

import itertools
import os
import re
from types import SimpleNamespace

import numpy as np
import pytest
from hardware import reporting
from support import assert_same, counting, kinds, normal, sample

import lazyarr as la
from lazyarr import nn
from lazyarr.devices import instruction_sets
from lazyarr.devices.cpu import jit

pytestmark = pytest.mark.also_kernels

ALGORITHMS = ["auto", "direct", "im2col", "mec"]
DTYPES = ["float32", "float64", "complex64", "complex128"]
CASES = {"compiled": 50, "reference": 50, "default": 30, "opencl": 4, "plug-in": 10}  # PoCL is slow to build


def pairs_of(padding, sizes, taps, stride, dilation):
    if padding == "valid":
        return [(0, 0)] * len(sizes)
    if padding != "same":
        return padding
    axes = zip(sizes, taps, stride, dilation, strict=True)
    totals = [max((-(-n // s) - 1) * s + (k - 1) * d + 1 - n, 0) for n, k, s, d in axes]
    return [(total // 2, total - total // 2) for total in totals]


def each_tap(x, taps, stride, padding, dilation, fill=0):
    """Each tap, with what it reads for every output."""
    pairs = pairs_of(padding, x.shape[1:-1], taps, stride, dilation)
    x = np.pad(x, [(0, 0), *pairs, (0, 0)], constant_values=fill)
    for tap in itertools.product(*map(range, taps)):
        axes = zip(tap, taps, x.shape[1:-1], stride, dilation, strict=True)
        yield tap, x[:, *(slice(k * d, n - (count - 1 - k) * d, s) for k, count, n, s, d in axes)]


def looped(x, w, stride, padding, dilation, groups):
    y = 0
    for tap, seen in each_tap(x, w.shape[:-2], stride, padding, dilation):
        y = y + np.concatenate(list(map(np.matmul, np.split(seen, groups, -1), np.split(w[tap], groups, -1))), -1)
    return y


def drawn(seed):
    rng = np.random.default_rng(seed)
    rank = 1 + seed % 3

    def per_axis(*choices):
        return tuple(map(int, rng.choice(choices, rank)))

    taps, stride, dilation = per_axis(1, 2, 3, 3, 4), per_axis(1, 1, 1, 2, 3, 5), per_axis(1, 1, 1, 2, 3)
    room = rng.integers(0, [40, 12, 5][rank - 1], rank)
    sizes = [(k - 1) * d + 1 + int(more) for k, d, more in zip(taps, dilation, room, strict=True)]
    padding = ["same", "valid", list(zip(per_axis(0, 1, 4), per_axis(0, 1, 2), strict=True))][rng.integers(3)]
    groups = int(rng.choice([1, 1, 1, 2, 3, 9]))
    channels, filters = map(int, rng.choice([1, 1, 2, 3, 5, 8, 19, 37][: 8 if groups < 9 else 5], 2))
    return SimpleNamespace(
        x=(int(rng.choice([0, 1, 1, 2, 2, 3, 3])), *sizes, groups * channels),
        w=(*taps, channels, groups * filters),
        dtype=str(rng.choice(DTYPES)),
        options={"stride": stride, "padding": padding, "dilation": dilation, "groups": groups},
        rng=rng,
    )


def strided(data, rng):
    """The same values, as they are, or reversed, spaced or transposed in memory."""
    match rng.integers(5):
        case 0:
            return la.flip(la.array(np.flip(data).copy()))
        case 1:
            return la.array(np.repeat(data, 2, -1))[..., 1::2]
        case 2:
            return la.array(data.T.copy()).T
    return la.array(data)


def check_forms(x, w, options, algorithm, rng):
    """The data are small whole numbers, so every sum is exact. A random `dy` tells any two linear maps apart."""
    y = looped(x, w, **options)
    dy, other_x, other_w = (sample(each.shape, x.dtype, seed) for seed, each in enumerate((y, x, w), 2))
    got = nn.conv(strided(x, rng), strided(w, rng), **options, algorithm=algorithm)
    dx = nn.conv_backward_input(strided(dy, rng), strided(w, rng), x.shape, **options, algorithm=algorithm)
    dw = nn.conv_backward_kernel(strided(x, rng), strided(dy, rng), w.shape, **options, algorithm=algorithm)
    assert (got.dtype, dx.dtype, dw.dtype, dx.shape, dw.shape) == (x.dtype,) * 3 + (x.shape, w.shape)
    np.testing.assert_array_equal(got.numpy(), y, strict=True)

    def inner(a, b):
        return (np.asarray(a, complex) * b).sum()

    assert inner(y, dy) == inner(dx, x) == inner(dw, w)
    assert inner(looped(other_x, w, **options), dy) == inner(dx, other_x)
    assert inner(looped(x, other_w, **options), dy) == inner(dw, other_w)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("quarter", [0, *(pytest.param(each, marks=pytest.mark.long) for each in (1, 2, 3))])
def test_random_convolutions_and_their_transposes(any_mode, algorithm, quarter):
    first = 1000 * ALGORITHMS.index(algorithm)
    seeds = range(first, first + int(os.environ.get("CONVOLUTIONS", CASES[any_mode])))[quarter::4]
    with counting() as moved:
        for seed in seeds:
            case = drawn(seed)
            print(seed, case)
            x, w = sample(case.x, case.dtype), sample(case.w, case.dtype, 1)
            check_forms(x, w, case.options, algorithm, case.rng)
    if any_mode in ("compiled", "opencl"):
        assert moved.kernels_launched >= len(seeds) and not moved.host_steps


def options_of(rank=2, stride=1, padding="same", dilation=1, groups=1):
    return {"stride": (stride,) * rank, "padding": padding, "dilation": (dilation,) * rank, "groups": groups}


@pytest.mark.large
@pytest.mark.long
@pytest.mark.parametrize(
    ("x", "w", "dtype", "options"),
    [
        ((2, 23, 19, 70), (3, 3, 70, 150), "float32", options_of()),  # several blocks of rows, columns and terms
        ((1, 900, 500), (2, 500, 70), "float64", options_of(1, stride=2)),  # a run longer than a panel
        ((2, 9, 9, 40), (3, 3, 20, 140), "complex64", options_of(groups=2)),
        ((1, 40, 41, 3), (9, 9, 3, 20), "float32", options_of(stride=4)),  # more runs than a table holds
        ((2, 12, 13, 64), (3, 3, 1, 64), "float32", options_of(groups=64)),
        ((2, 20, 21, 12), (3, 3, 4, 9), "float32", options_of(groups=3)),  # few filters
        ((3, 150, 160, 4), (2, 2, 2, 42), "complex64", options_of(groups=2)),  # the kernel's terms are cut into chunks
        ((1, 60, 150, 1), (5, 5, 1, 1), "float32", options_of()),
        ((1, 3000, 1), (700, 1, 1), "float64", options_of(1)),
    ],
)
def test_layers_of_a_real_size(x, w, dtype, options, any_kernels):
    for algorithm in ALGORITHMS if any_kernels == "compiled" else ["auto"]:
        check_forms(sample(x, dtype), sample(w, dtype, 1), options, algorithm, np.random.default_rng(1))


@pytest.mark.slow
@pytest.mark.parametrize("limits", [{}, {"group_size": 16}, {"local_bytes": 400}, {"local_bytes": 8}])
def test_tiles_on_opencl_in_the_gpus_shape_with_terms_cut_into_chunks(limits):
    x, w = sample((1, 530, 6), "float32"), sample((2, 6, 5), "float32", 1)
    with la.use_device(reporting(is_processor=False, compute_units=4, **limits)):
        check_forms(x, w, options_of(1), "direct", np.random.default_rng(1))


@pytest.mark.large
def test_tiles_on_opencl_shrink_to_fit_the_largest_allocation():
    x, w = sample((1, 24, 24, 40), "float32"), sample((3, 3, 40, 64), "float32")
    with la.use_device(reporting(allocation_bytes=160_000)):
        assert_same(nn.conv(x, w), looped(x, w, **options_of()))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("mode", ["always", "auto"])
def test_a_huge_dilation_or_stride_costs_no_memory(algorithm, mode, monkeypatch):
    monkeypatch.setenv("LAZYARR_JIT", mode)
    x, w = sample((1, 4, 4, 2)), sample((3, 3, 2, 8))
    y = nn.conv(x, w, dilation=10**6, algorithm=algorithm)
    assert la.plan(y).peak_bytes < 10_000
    assert_same(y, x @ w[1, 1])
    assert_same(nn.conv(x, w[:1, :1], 2**63, algorithm=algorithm), x[:, :1, :1] @ w[0, 0])
    assert nn.conv_backward_input(y[:, :1, :1], w, x.shape, 2**63, algorithm=algorithm).numpy()[0, 3].sum() == 0


def test_a_window_as_large_as_the_input_takes_linear_work():
    x = la.ones((1, 200_000, 2))
    slopes = (
        la.grad(lambda x: nn.avg_pool(x, 200_000, 1).sum())(x),
        nn.conv_backward_input(x[:, :1, :1], x[0, :, :, None], x.shape, padding="valid"),
    )
    assert sum(step.work.cost for step in la.plan(slopes).steps) < 1000 * x.size
    assert_same(slopes[0] * 200_000, x, 1e-12)
    assert_same(slopes[1], x)


def test_results_are_accurate_and_do_not_depend_on_the_thread_count(monkeypatch):
    x, dy = abs(normal((24, 56, 56, 8), "float32")), abs(normal((24, 56, 56, 40), "float32", 1))
    found = set()
    for threads in "1237":
        monkeypatch.setenv("LAZYARR_NUM_THREADS", threads)
        dw = nn.conv_backward_kernel(x, dy, (3, 3, 8, 40)).numpy()
        found.add(dw.tobytes())
    assert len(found) == 1
    np.testing.assert_allclose(dw[1, 1], np.einsum("nijc,nijf->cf", x.astype(float), dy), rtol=1e-6)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("filters", [1, 9])
def test_a_nan_or_an_infinity_reaches_only_the_windows_that_hold_it(algorithm, filters):
    x, w = sample((1, 9, 20, 6)), abs(sample((3, 3, 6, filters))) + 1
    x[0, 0, 0, 0], x[0, 5, -1, 2] = np.nan, np.inf
    assert_same(nn.conv(x, w, 2, algorithm=algorithm), looped(x, w, **options_of(stride=2)))
    dy = np.ones((1, 5, 10, filters))
    dy[0, 2, 4] = np.inf
    dx = nn.conv_backward_input(dy, w, x.shape, 2, algorithm=algorithm).numpy()
    assert np.isposinf(dx[0, 3:6, 8:11]).all() and np.isfinite(dx).sum() == dx.size - 9 * 6


@pytest.mark.parametrize(
    ("a", "b", "dtype"),
    [("uint8", "float32", "float32"), ("int8", "bool", "float64"), ("float16", "float16", "float16"), ("d", "F", "D")],
)
def test_other_dtypes(a, b, dtype):
    x, w = abs(sample((2, 8, 3))).astype(a), sample((3, 3, 5), b)
    assert_same(nn.conv(x, w), looped(x.astype(dtype), w.astype(dtype), **options_of(1)))


def test_constants_and_arrays_without_elements(any_mode):
    assert_same(nn.conv(la.ones((1, 4, 2)), la.ones((3, 2, 1))), [[[4.0], [6], [6], [4]]])
    assert_same(nn.conv(la.ones((1, 4, 0)), la.ones((3, 0, 2))), np.zeros((1, 4, 2)))
    assert nn.conv(la.ones((1, 4, 2)), la.ones((3, 2, 0))).numpy().shape == (1, 4, 0)
    assert_same(nn.conv(la.ones((1, 0, 2)), la.ones((3, 2, 1)), padding=2), np.zeros((1, 2, 1)))
    assert nn.max_pool(la.ones((0, 4, 2)), 2).numpy().shape == nn.avg_pool(la.ones((0, 4, 2)), 2).shape == (0, 2, 2)


def test_the_ways_to_give_padding():
    x, w = la.ones((1, 5, 5, 1)), la.ones((3, 3, 1, 1))
    shapes = [nn.conv(x, w, padding=each).shape[1:3] for each in (1, (0, 2), [(1, 0), 2], np.array([[0, 1], [1, 2]]))]
    assert shapes == [(5, 5), (3, 7), (4, 7), (4, 6)]
    assert nn.conv(x[:, 0], w[0], padding=(0, 3)).shape == nn.conv(x[:, 0], w[0], padding=[(0, 3)]).shape == (1, 6, 1)


# Tiles on a processor.

TILED = {
    "four vectors, and a panel that is not full": ((2, 7, 9, 5), (3, 3, 5, 121), options_of()),
    "three vectors, and rows at every distance from an edge": ((2, 6, 11, 17), (5, 5, 17, 48), options_of()),
    "several steps through the terms": ((1, 5, 6, 70), (3, 3, 70, 32), options_of(dilation=2)),
    "taps that lie far apart": ((1, 3, 70, 100), (2, 2, 100, 16), options_of()),
    "few rows in the kernel's form, and chunks": ((2, 11, 12, 13, 1), (3, 3, 3, 1, 16), options_of(3)),
    "depthwise": ((2, 9, 10, 96), (3, 3, 1, 96), options_of(groups=96)),
    "depthwise, strided and narrow": ((3, 31, 24), (7, 1, 24), options_of(1, stride=2, groups=24)),
    "groups side by side in a block": ((3, 15, 14, 48), (3, 3, 8, 48), options_of(groups=6)),
    "patches": ((2, 8, 12, 3), (4, 4, 3, 20), options_of(stride=4, padding="valid")),
    "few filters": ((2, 9, 8, 70), (3, 3, 70, 3), options_of()),
}


def check_each_element(x, w, options):
    """The transposes are made tap by tap too, by adding to the places that each reads."""
    y, groups = looped(x, w, **options), options["groups"]
    dy, dx, dw = sample(y.shape, x.dtype, 2), np.zeros(x.size + 1, x.dtype), np.zeros_like(w)
    geometry = w.shape[:-2], options["stride"], options["padding"], options["dilation"]
    slopes = np.split(dy.reshape(-1, dy.shape[-1]), groups, -1)
    for tap, places in each_tap(np.arange(x.size).reshape(x.shape), *geometry, fill=x.size):
        places = places.reshape(-1, x.shape[-1])
        seen, weights = np.split(np.append(x, 0)[places], groups, -1), np.split(w[tap], groups, -1)
        np.add.at(dx, places, np.hstack([a @ b.T for a, b in zip(slopes, weights, strict=True)]))
        dw[tap] = np.hstack([a.T @ b for a, b in zip(seen, slopes, strict=True)])
    np.testing.assert_array_equal(nn.conv(x, w, **options).numpy(), y)
    np.testing.assert_array_equal(nn.conv_backward_input(dy, w, x.shape, **options).numpy().ravel(), dx[:-1])
    np.testing.assert_array_equal(nn.conv_backward_kernel(x, dy, w.shape, **options).numpy(), dw)


@pytest.mark.large
@pytest.mark.parametrize("name", TILED)
def test_each_kind_of_tile(name, any_kernels):
    x, w, options = TILED[name]
    check_each_element(sample(x, "float32"), sample(w, "float32", 1), options)


@pytest.mark.large
@pytest.mark.long
@pytest.mark.parametrize("register_bytes", [16, 32, 64])
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
def test_tiles_for_registers_of_any_width(register_bytes, dtype, monkeypatch):
    instructions = instruction_sets.best()._replace(register_bytes=register_bytes)
    monkeypatch.setattr(instruction_sets, "best", lambda: instructions)
    monkeypatch.setattr(jit, "_loaded", type(jit._loaded)())
    for x, w, options in TILED.values():
        check_each_element(sample(x, dtype), sample(w, dtype, 1), options)


@pytest.mark.large
@pytest.mark.parametrize("groups", [1, 2, 16])
def test_no_form_depends_on_the_thread_count(groups, monkeypatch):
    x, w = normal((3, 30, 29, 16), "float32"), normal((7, 7, 16 // groups, 16), "float32", 1)
    found = set()
    for threads in "1237":
        monkeypatch.setenv("LAZYARR_NUM_THREADS", threads)
        found.add(tuple(each.numpy().tobytes() for each in forms(x, w, groups=groups)))
    assert len(found) == 1


@pytest.mark.parametrize("groups", [1, 16])
def test_padding_opposite_an_infinite_weight_gives_nan_even_where_a_whole_tile_is_padding(groups):
    x, w = abs(sample((1, 4, 40, 16), "float32")) + 1, sample((3, 3, 16 // groups, 16), "float32")
    w[0, 1, 0, 5] = np.inf
    y = nn.conv(x, w, groups=groups).numpy()
    assert (
        np.isnan(y[0, 0, :, 5]).all() and np.isposinf(y[0, 1:, :, 5]).all() and np.isfinite(np.delete(y, 5, -1)).all()
    )


# Plans.


@pytest.mark.parametrize(("channels", "groups"), [(40, 1), (8, 8)])
def test_bias_residual_and_activation_are_done_in_the_same_pass(channels, groups, any_kernels):
    x, w, bias = sample((1, 5, 4, channels)), sample((3, 3, channels // groups, channels)), sample(channels)
    y = nn.relu(nn.conv(la.array(x), w, groups=groups) + bias + la.array(x))
    assert [kind for kind in kinds(y) if kind != "transfer"] == ["kernel"]
    assert_same(y, np.maximum(looped(x, w, **options_of(groups=groups)) + bias + x, 0))


AROUND = {
    "two in a row": lambda conv, x: conv(conv(x) - 1),
    "two added": lambda conv, x: conv(x) + conv(x * 2),
    "added to its dying input": lambda conv, x: conv(x := x + 1) + x,
    "transposed": lambda conv, x: conv(x).transpose(0, 3, 1, 2).copy(),
    "shifted": lambda conv, x: (y := conv(x))[:, 1:] - y[:, :-1],
    "flattened": lambda conv, x: conv(x).reshape(2, -1) * 2,
    "reduced": lambda conv, x: conv(x).max(-1),
    "less its rows' maxima": lambda conv, x: (y := conv(x)) - y.max(-1, keepdims=True),
    "beside a reduction": lambda conv, x: conv(x) + x.sum(-1, keepdims=True),
    "gathered": lambda conv, x: conv(x)[[1, 0, 1]],
    "broadcast": lambda conv, x: conv(x[:1]) * x,
    "narrowed": lambda conv, x: conv(x).astype("float32") > 0,
}


@pytest.mark.parametrize("name", AROUND)
@pytest.mark.parametrize(("channels", "groups"), [(3, 1), (20, 1), (12, 2)])
def test_among_other_operations(name, channels, groups):
    x, w = sample((2, 6, 5, channels)), sample((3, 2, channels // groups, channels))
    got = AROUND[name](lambda x: nn.conv(x, w, groups=groups), la.array(x))
    np.testing.assert_array_equal(got.numpy(), AROUND[name](lambda x: looped(x, w, **options_of(groups=groups)), x))


def test_written_over_its_own_input():
    data, w = sample((2, 30, 30, 20)), sample((3, 3, 20, 20))
    x = la.array(data)
    x[:1] = nn.conv(x[:1], w, algorithm="direct")
    assert_same(x, np.concatenate([looped(data[:1], w, **options_of()), data[1:]]))


def forms(x, w, **options):
    y = la.array(np.ones(nn.conv(x, w, **options).shape, x.dtype))
    return (
        nn.conv(x, w, **options),
        nn.conv_backward_input(y, w, x.shape, **options),
        nn.conv_backward_kernel(x, y, w.shape, **options),
    )


def test_each_algorithm_has_its_own_scratch_and_its_name_in_the_plan():
    x, w, scratch = la.array(np.ones((2, 14, 14, 64), "f")), la.array(np.ones((3, 3, 64, 64), "f")), {}
    for algorithm in "direct", "mec", "im2col":
        results = forms(x, w, algorithm=algorithm)
        assert all(f"[{algorithm}]" in str(la.plan(each)) for each in results)
        scratch[algorithm] = np.array([la.plan(each).peak_bytes - each.nbytes for each in results])
    assert not scratch["direct"].any()
    np.testing.assert_allclose(scratch["im2col"], 9 * x.nbytes, rtol=0.01)
    assert (scratch["mec"] >= 3 * x.nbytes).all() and (scratch["mec"] <= 0.4 * scratch["im2col"]).all()


@pytest.mark.parametrize(("channels", "groups"), [(3, 1), (8, 1), (16, 16)])
def test_auto_stores_no_padded_copy(channels, groups):
    x, w = la.array(sample((2, 30, 30, channels))), la.array(sample((3, 3, channels // groups, 16)))
    assert all(la.plan(each).peak_bytes == each.nbytes for each in forms(x, w, groups=groups))


def test_under_a_memory_limit_auto_picks_a_method_that_fits():
    x, w = la.array(sample((2, 30, 30, 8))), la.array(sample((5, 5, 8, 16)))
    named = forms(x, w, stride=3, algorithm="im2col")
    chosen_ones = forms(x, w, stride=3)
    assert la.plan(chosen_ones[1]).peak_bytes > x.nbytes
    for chosen, wanted in zip(chosen_ones, named, strict=True):
        assert la.plan(chosen, memory_limit=chosen.nbytes).peak_bytes == chosen.nbytes
        with pytest.raises(MemoryError, match="over the memory limit"):
            wanted.eval(memory_limit=chosen.nbytes)
        assert_same(chosen.eval(memory_limit=chosen.nbytes), wanted.numpy())


def test_a_memory_limit_after_a_failure_does_not_bring_back_an_overwritten_input():
    def transposed(dy, w, **options):  # which `auto` records in two ways
        return nn.conv_backward_input(dy, w, (1, 3 * dy.shape[1], 3 * dy.shape[2], 8), 3, **options)

    data, w = sample((1, 40, 40, 8)), sample((5, 5, 8, 8))
    x, large = la.array(data), la.array(sample((1, 60, 60, 8)))
    u, y = x + transposed(x, w)[:, ::3, ::3], transposed(x, w + 1)
    bad = y + la.take(u.reshape(-1), la.borrow(indices := np.array([0])))
    indices[0] = 99_999  # against its word, so that the plan fails half way
    del x
    with pytest.raises(IndexError):
        la.eval(u, y, bad)
    other = transposed(large, w)
    la.eval(y, other, memory_limit=y.nbytes + other.nbytes)
    assert_same(y, transposed(data, w + 1, algorithm="direct").numpy())


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("stride", [1, 2, 3])
def test_a_repeated_call_has_the_same_plan_values_and_derivative(algorithm, stride):
    x, w, found = la.array(sample((2, 30, 30, 8))), la.array(sample((5, 5, 8, 16))), set()
    for _ in range(4):
        results = forms(x, w, stride=stride, algorithm=algorithm)
        slope = la.grad(lambda x: nn.conv(x, w, stride=stride, algorithm=algorithm).sum())(x)
        found.add((*map(str, map(la.plan, results)), *(each.numpy().tobytes() for each in results)))
        assert_same(slope, results[1].numpy())
    assert len(found) == 1


def test_patches_are_transposed_in_one_step_that_stores_nothing():
    dx = nn.conv_backward_input(la.array(sample((2, 9, 9, 8))), la.array(sample((4, 4, 3, 8))), (2, 36, 36, 3), 4)
    assert kinds(dx) == ["kernel"] and la.plan(dx).peak_bytes == dx.nbytes


def test_another_size_or_another_batch_compiles_nothing():
    data, w = la.array(sample((9, 12, 12, 40))), sample((3, 3, 40, 24))
    nn.conv(data[:3], w).eval()
    with counting() as moved:
        assert_same(nn.conv(data[4:, 2:], w), looped(data.numpy()[4:, 2:], w, **options_of()))
    assert (moved.kernels_compiled, moved.kernels_launched) == (0, 1)


X, W = (2, 8, 8, 3), (3, 3, 3, 4)


@pytest.mark.parametrize(
    ("x", "w", "options", "message"),
    [
        (X, (3, 3, 2, 4), {}, "has 3 channels, but the kernel takes 2"),
        (X, W, {"groups": 2}, "takes 3 in each of 2 groups"),
        (X, W, {"groups": 3}, "divide the 4 filters"),
        (X, W, {"groups": 0}, "groups must be positive"),
        (X, (9, 3, 3, 4), {"padding": "valid"}, "spans (9, 3) is larger than the padded input, (8, 8)"),
        (X, W, {"padding": 1, "dilation": 5}, "spans (11, 11) is larger than the padded input, (10, 10)"),
        (X, W, {"stride": 0}, "stride must be a positive integer"),
        (X, W, {"stride": (1, 1, 1)}, "or 2 of them"),
        (X, W, {"dilation": [1, -1]}, "dilation must be"),
        (X, W, {"padding": "full"}, "padding must be"),
        (X, W, {"padding": -1}, "padding must be"),
        (X, W, {"padding": [(1, 1, 1), 1]}, "padding must be"),
        (X, (0, 3, 3, 4), {}, "no taps"),
        (X[1:], W, {}, "[batch, *space, channels]"),
        ((2, 3), (3, 4), {}, "1 to 3 axes"),
    ],
)
def test_errors_come_at_the_call_with_the_shapes(x, w, options, message):
    calls = {
        "conv": lambda: nn.conv(la.ones(x), la.ones(w), **options),
        "conv_backward_input": lambda: nn.conv_backward_input(la.ones(1), la.ones(w), x, **options),
        "conv_backward_kernel": lambda: nn.conv_backward_kernel(la.ones(x), la.ones(1), w, **options),
    }
    for name, call in calls.items():
        with pytest.raises(ValueError, match=f"^{name}: .*{re.escape(message)}.*{re.escape(f'input {x}, kernel {w}')}"):
            call()


def test_other_errors():
    x, w = la.ones(X), la.ones(W)
    with pytest.raises(ValueError, match=re.escape("dy has shape (2, 8, 8, 3), but input (2, 8, 8, 3) and kernel")):
        nn.conv_backward_input(x, w, X)
    with pytest.raises(ValueError, match="algorithm must be one of 'auto'"):
        nn.conv(x, w, algorithm="fft")
    nn.conv(x, w, (2, 2))
    with pytest.raises(TypeError, match="stride must be an integer"):
        nn.conv(x, w, (2.0, 2.0))
    with pytest.raises(ValueError, match=r"max_pool: a window that spans \(9, 9\)"):
        nn.max_pool(x, 9)
    with pytest.raises(ValueError, match=r"avg_pool: .* nothing but padding"):
        nn.avg_pool(x, 2, 1, [(0, 2), 0])


# Pooling.


@pytest.mark.slow
def test_random_pooling(any_mode):
    with counting() as moved:
        for seed in range(CASES[any_mode]):
            case = drawn(seed)
            taps, stride = case.w[:-2], case.options["stride"]
            padding = [[(k // 2, k - 1) for k in taps], "same", "valid"][case.rng.integers(3)]
            x = normal(case.x, case.dtype)
            x.flat[:: max(x.size // 2, 1)] = np.nan if x.dtype.kind == "f" else 0
            seen = [each for _, each in each_tap(x, taps, stride, padding, [1] * len(taps), -np.inf)]
            assert_same(nn.max_pool(strided(x, case.rng), taps, stride, padding), np.max(seen, 0), context=str(seed))
            means = np.mean(seen, 0, where=~np.isinf(seen))
            assert_same(nn.avg_pool(strided(x, case.rng), taps, stride, padding), means, 1e-5, str(seed))
    assert any_mode not in ("compiled", "opencl") or (moved.kernels_launched and not moved.host_steps)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16"])
def test_pooling_other_dtypes_with_the_windows_size_as_the_stride(dtype):
    x = (sample((2, 5, 40)) - 9).astype(dtype)
    padded = np.concatenate([x, x[:, -1:]], 1).reshape(2, 3, 2, 40)
    assert_same(nn.max_pool(x, 2, padding="same"), padded.max(2))
    assert_same(nn.avg_pool(x, 2, padding="same"), padded.mean(2), 1e-3)


def test_large_windows_are_pooled_one_axis_at_a_time():
    x = sample((2, 30, 41, 3))
    seen = [each for _, each in each_tap(x, (9, 12), (1, 2), "same", (1, 1), -np.inf)]
    assert kinds(nn.max_pool(x, (9, 12), (1, 2), "same")) == ["kernel"] * 2
    assert_same(nn.max_pool(x, (9, 12), (1, 2), "same"), np.max(seen, 0))
    assert_same(nn.avg_pool(x, (9, 12), (1, 2), "same"), np.mean(seen, 0, where=~np.isinf(seen)))


# Derivatives. test_against_torch.py has more.


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_derivatives_are_the_conjugate_transposes(algorithm, any_kernels):
    x, w, options = sample((1, 7, 4), "D"), sample((3, 2, 10), "D", 1), options_of(1, stride=2, groups=2)
    y, pull_back = la.vjp(lambda x, w: nn.conv(x, w, **options, algorithm=algorithm), x, w)
    dy = sample(y.shape, "D", 2)
    dx, dw = pull_back(dy)
    other_x, other_w = sample(x.shape, "D", 3), sample(w.shape, "D", 4)
    assert np.vdot(dx.numpy(), other_x) == np.vdot(dy, looped(other_x, w, **options))
    assert np.vdot(dw.numpy(), other_w) == np.vdot(dy, looped(x, other_w, **options))


def test_derivatives_of_pooling(any_mode):
    x = np.array([1.0, 3, 3, 2, 0, 5]).reshape(1, 6, 1)
    assert_same(la.grad(lambda x: nn.max_pool(x, 3, 1, "same").sum())(x).ravel(), [0.0, 3, 1, 0, 0, 2])
    assert_same(la.grad(lambda x: nn.avg_pool(x, 3, 2, 1).sum() * 6)(x).ravel(), [3.0, 5, 2, 4, 2, 2], 1e-15)
    assert_same(la.grad(lambda x: nn.max_pool(x, 3, 1, 1).sum())(x - np.inf).ravel(), [2.0, 1, 1, 1, 1, 0])
