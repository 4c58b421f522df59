"""Work that runs node by node gives the very bits of its kernels, and gives way to them."""

import itertools
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from support import needs_fork

import lazyarr as la
from lazyarr.core import forget_calls, hooks, jobs_with_helpers
from lazyarr.devices.libraries import LIBRARY
from lazyarr.scheduler.operations import OPERATIONS

SIZE = 5003  # large, and no multiple of any vector


def unfused(x):
    before = la.stats().unfused_steps
    forget_calls()
    value = np.array(x)
    assert la.stats().unfused_steps > before
    return value


def fused(x):
    before = la.stats()
    value = x.numpy()
    assert la.stats().kernels_launched > before.kernels_launched and la.stats().unfused_steps == before.unfused_steps
    return value


def bits(x):
    """Which NaN comes of two is left to the processor."""
    x = np.ascontiguousarray(x).reshape(-1)
    x = x.view(x.real.dtype)
    return np.where(np.isnan(x), x.dtype.type(np.nan), x).tobytes() if x.dtype.kind == "f" else x.tobytes()


def same_both_ways(make):
    one, other = unfused(make()), fused(make())
    assert (one.shape, one.dtype) == (other.shape, other.dtype) and bits(one) == bits(other)
    return one


def awkward(dtype, seed):
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "c":
        return np.stack([awkward(dtype.char.lower(), seed + part) for part in (10, 20)], -1).view(dtype)[:, 0]
    if dtype.kind != "f":
        return rng.integers(-70, 70, SIZE).astype(dtype) if dtype.kind != "b" else rng.random(SIZE) < 0.5
    corners = rng.choice([0.0, -0.0, 1.0, -1.0, 0.5, np.inf, -np.inf, np.nan], SIZE)
    return np.where(rng.random(SIZE) < 0.4, corners, 3 * rng.standard_normal(SIZE)).astype(dtype)


UFUNCS = [name for name, row in OPERATIONS.items() if isinstance(row.reference, np.ufunc)]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["f8", "i4", *(pytest.param(each, marks=pytest.mark.long) for each in "feFDB?")])
def test_every_ufunc(dtype):
    differing = []
    for name in UFUNCS:
        operands = [awkward(dtype, seed) for seed in range(getattr(np, name).nin)]
        try:
            with np.errstate(all="ignore"):
                getattr(np, name)(*operands)
        except (TypeError, ValueError):
            continue
        one, other = (way(getattr(la, name)(*map(la.array, operands))) for way in (unfused, fused))
        differing += [name] * (bits(one) != bits(other))
    assert not differing


@pytest.mark.parametrize("source", "fdD")
def test_casts(source):
    with np.errstate(all="ignore"):
        data = awkward(source, 0) * 10.0 ** np.random.default_rng(0).integers(0, 20, SIZE).astype("f4")
    for target in "?F" if source == "D" else "?bBhiIlLefdD".replace(source, ""):
        same_both_ways(lambda: la.array(data).astype(target))  # noqa: B023


SHAPES = [(70_001,), (301, 257), (3, 40_000), (20_000, 3), (9000, 10), (64, 32_800), (40, 50, 3), (6, 5, 300, 2, 4)]
PRODUCERS = [
    lambda x, wide: x,
    lambda x, wide: wide[(slice(1, None),) * x.ndim] * 1,
    lambda x, wide: (x.astype("D") * 1).real.astype(x.dtype) if x.dtype.kind == "f" else x + 0,
]
READERS = [lambda s: s, lambda s: s.T * 1, lambda s: s[..., -1:] * 1 if s.ndim else s]


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_a_sum_has_the_same_bits_whatever_it_is_fused_with(shape):
    rng, choice = np.random.default_rng(0), random.Random(str(shape)).choice
    every = [axes for n in range(len(shape)) for axes in itertools.combinations(range(len(shape)), n + 1)]
    for axes in every if len(every) < 8 else every[::3]:
        dtype = choice("ffddD" if np.prod(shape) < 1e6 else "f")
        wide = rng.standard_normal([extent + 1 for extent in shape]) * 100
        wide = (wide + 1j * wide[::-1] if dtype == "D" else wide).astype(dtype)
        data = wide[(slice(1, None),) * len(shape)].copy()
        x, wide = la.array(data), la.array(wide)
        wanted = unfused(x.sum(axes))
        scale = np.finfo(dtype).eps * np.abs(data).sum(axes)
        assert (np.abs(wanted - data.astype(np.clongdouble).sum(axes)) <= 3 * scale).all()
        for producer, reader in zip(PRODUCERS, READERS, strict=True):
            assert bits(fused(reader(producer(x, wide).sum(axes)))) == bits(reader(wanted)), (axes, dtype)
        total = x.sum(axes, keepdims=True)
        assert bits(fused(x - total)) == bits(data - wanted.reshape(total.shape)), (axes, dtype)


@pytest.mark.parametrize("dtype", "fd")
def test_a_sum_of_terms_that_repeat(dtype):
    column = la.array(np.random.default_rng(0).random((90, 1)).astype(dtype))
    same_both_ways(lambda: la.broadcast_to(column, (90, 333)).sum())
    same_both_ways(lambda: la.full(70_001, 0.1, dtype).sum())


@pytest.mark.parametrize("name", ["max", "min", "argmax", "argmin"])
def test_extremes_of_zeros_and_nans(name):
    rng = np.random.default_rng(1)
    for shape, axis, dtype in (((90, 70), 0, "d"), ((90, 70), 1, "f"), ((3000, 3), None, "d"), ((3000, 3), 1, "d")):
        data = rng.choice([0.0, -0.0, -1.0 if "max" in name else 1.0, np.nan], shape, p=[0.02, 0.02, 0.955, 0.005])
        data = (np.nan_to_num(data) if axis is None else data).astype(dtype)
        got = same_both_ways(lambda: getattr(la.array(data), name)(axis))  # noqa: B023
        np.testing.assert_array_equal(got, getattr(data, name)(axis))


def writes(xp, x):
    x = x * 2
    x[1:-1, ::2] += x[2:, ::2]
    x[0], x[:, -1] = x[-1], x[:, 1]
    x[xp.array([3, 5, 3]), 1:] = x[7:10, :-1]
    x[x > 1] = 0.5
    return x


PROGRAMS = {
    "writes": writes,
    "roll and pad": lambda xp, x: xp.pad(xp.roll(x, (3, -2), (0, 1)), 2, mode="wrap") + 1,
    "joins": lambda xp, x: xp.concatenate([x.T * 2, xp.ones((90, 3)), xp.arange(90)[:, None]], 1),
    "gathers": lambda xp, x: x[xp.arange(7000) % 80, (xp.arange(7000) * 7).astype("i4") % 90] * 2,
    "where": lambda xp, x: xp.where(x > 0, x + 1j, 2j).imag + xp.where(x < 0, x.astype("f4"), 1).astype("i2"),
    "routines": lambda xp, x: xp.sort(x * 2, 0).cumsum(1) + x.argsort(1),
    "integer sums": lambda xp, x: (
        (x > 0).reshape(8, 10, 90).sum((0, 2))[:, None] + (x < 0).sum(0) * xp.ones((50, 1, 1))
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs_give_numpys_bits(name):
    data = np.random.default_rng(2).standard_normal((80, 90))
    assert bits(same_both_ways(lambda: PROGRAMS[name](la, la.array(data)))) == bits(PROGRAMS[name](np, data))


def test_a_write_leaves_what_others_still_see():
    data = np.arange(6000.0)
    x = la.array(data)
    exported, pending = x.numpy(), x + 1
    x[::2] = -1
    assert unfused(x).min() == -1
    assert (exported == data).all() and (unfused(pending) == data + 1).all()


def test_a_loop_gets_kernels_and_keeps_its_bits():
    x = la.array(np.random.default_rng(3).random((300, 300)))
    seen, deadline = set(), time.monotonic() + 100
    first = la.stats().unfused_steps
    while True:
        before = la.stats()
        seen.add(float(la.exp(x[1:] - x[:-1] * 0.37).sum()))
        if la.stats().unfused_steps == before.unfused_steps:
            break
        assert time.monotonic() < deadline
    assert before.unfused_steps > first and len(seen) == 1
    assert la.stats().kernels_launched == before.kernels_launched + 1


def test_a_short_script_does_not_import_the_compiler(python):
    script = """
        import sys
        x = la.arange(10_000.0)
        print(float((x[1:] * 2 - la.sqrt(x[:-1] ** 2)).sum()), "llvmlite" in sys.modules)
    """
    assert python(script).communicate() == ("50004999.0 False\n", "")


@needs_fork
def test_a_program_may_end_or_fork_while_kernels_compile(python):
    script = """
        import os, threading
        x = la.ones(400_000)
        while not any(each.name == "lazyarr_compiler" for each in threading.enumerate()):
            float((x * 3 + 1).max())
        if not (child := os.fork()):
            os._exit(int((x * 3 + 1).max().eval()))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        while not any(each.name == "lazyarr_compiler" for each in threading.enumerate()):
            float((x / 3 - 1).min())
    """
    process = python(script, PYTHONWARNINGS="ignore")
    assert process.communicate(timeout=100) == ("4\n", "") and process.returncode == 0


@pytest.mark.parametrize("rows", [7, 150])
@pytest.mark.parametrize(
    "operand", ["b.T.copy()", "b.T.copy().T.copy().T", "b[:, ::-1].T", "la.ones(b.T.shape) / 3", "b[::2].T.copy()"]
)
def test_a_product_does_not_depend_on_which_views_are_pending(rows, operand):
    rng = np.random.default_rng(4)
    a, b = (la.array(rng.standard_normal((rows, 38))) for _ in range(2))
    code, seen = compile(operand, "loop", "eval"), set()
    for way in [np.array, la.Array.numpy] * 10:
        for is_stored in (False, True):
            matrix = eval(code)
            la.eval([matrix] * is_stored)
            seen.add((way(a[0] @ matrix).tobytes(), way(a @ matrix).tobytes(), way(a[:, 1] @ b).tobytes()))
    assert len(seen) == 1


@pytest.mark.parametrize("rows", [200, 3000])
@pytest.mark.parametrize("name", ["isnan", "isfinite", "signbit", "negative", "add", "less"])
def test_short_rows(name, rows):
    data = np.resize(awkward("d", 0), (rows, 8))
    for columns in (slice(None, None, -1), slice(1, 4)):
        got, wanted = (getattr(xp, name)(*[xp.array(data)[:, columns]] * getattr(np, name).nin) for xp in (la, np))
        assert bits(np.array(got)) == bits(wanted)


@pytest.mark.parametrize("shape", [(400_003,), (3, 5, 30_001), (100_001, 3)])
def test_threads_share_large_nodes(shape, monkeypatch):
    def work(xp, x):
        return xp.where(x > 0, x.T.copy().T * 3, xp.roll(x, 1, -1)) + xp.cos(x * 0)

    data, before = np.random.default_rng(5).standard_normal(shape), jobs_with_helpers()
    monkeypatch.setattr(hooks, "compiling", None)
    monkeypatch.setenv("LAZYARR_NUM_THREADS", "3")
    assert bits(unfused(work(la, la.array(data)))) == bits(work(np, data))
    assert jobs_with_helpers() > before


@pytest.mark.parametrize(
    "text", ["(x * x).T @ (x * x)", "y[:, :9].T @ y[:, :9]", "y[:99] @ y[:99].copy().T", "y.T @ y"]
)
def test_a_product_with_a_transpose_does_not_depend_on_addresses(text):
    data, code, seen = np.random.default_rng(6).standard_normal((300, 50)), compile(text, "loop", "eval"), set()
    for way, is_stored in itertools.product([np.array, la.Array.numpy] * 10, [False, True]):
        x = la.array(data)
        la.eval([y := x * x] * is_stored)
        seen.add((got := way(eval(code, {"x": x, "y": y}))).tobytes())
    assert len(seen) == 1 and (got == got.T).all()


def test_a_lazy_exponent_is_read_each_time():
    data = np.random.default_rng(7).random(9000)
    x, exponents = la.array(data), la.array(np.full(9000, 2.0))
    for _ in range(4):
        assert bits(np.array(x ** exponents[0, ...])) == bits(np.array(x ** exponents.max())) == bits(data**2)


@pytest.mark.parametrize("text", ["la.array(c[:n], 'u4')", "la.clip(h[:n], 0, 1)", "la.fmax(h[:n], abs(h).eval()[:n])"])
def test_vague_corners_stay_as_shapes_change(text):
    names = {"la": la, "c": la.array(np.resize([-5.5, np.nan, 3], 6000)), "h": la.array(np.full(6000, -0.0, "f2"))}
    code = compile(text, "loop", "eval")
    assert len({np.array(eval(code, names | {"n": n}))[:5000].tobytes() for n in range(5000, 5040)}) == 1


@pytest.mark.parametrize("largest_unfused", [0, 1 << 25], ids=["by a plan", "unfused"])
def test_a_product_behind_a_held_value_runs_once(largest_unfused, monkeypatch):
    products = []
    monkeypatch.setattr(hooks, "largest_unfused", largest_unfused)
    monkeypatch.setitem(LIBRARY, "matmul", lambda a, b, out: products.append(np.matmul(a, b, out=out).shape))
    x = la.ones((91, 83)).eval()
    held = x @ x.T * 2
    assert (float(held.max()), float(held.min())) == (166, 166)
    assert products == [(91, 91)]


def test_threads_may_run_one_graph_unfused():
    """Each holds nodes, which another then leaves pending."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            for _ in range(60):
                forget_calls()
                out, y = la.zeros((2000, 100)), la.sqrt(la.arange(9000.0) * 0 + 4)
                list(pool.map(partial(lambda out, row: out.__setitem__(row, 1), out), range(60)))
                largest = pool.map(partial(lambda z, k: float((z * k + 1).max()), (y + 1) * y), range(6))
                assert (np.array(out).sum(), list(largest)) == (6000, [6 * k + 1 for k in range(6)])
    finally:
        sys.setswitchinterval(interval)


def test_evals_of_ever_new_sizes_stop_planning():
    data = np.random.default_rng(0).standard_normal(3 * SIZE)
    x = la.array(data)

    def is_planned(size):
        y, before = la.exp(x[:size]), la.stats().unfused_steps
        y = (y * y).eval()
        np.testing.assert_allclose(y.numpy(), np.exp(2 * data[:size]), rtol=1e-14)
        return la.stats().unfused_steps == before

    sizes = range(SIZE, SIZE + 40)
    assert list(map(is_planned, sizes)) == [True] * 16 + [False] * 24
    assert is_planned(sizes[-1])  # it has come again


def test_two_lines_with_the_same_new_layouts_both_run_at_once():
    x, y = la.array(np.arange(2.0 * SIZE)), la.array(np.ones(2 * SIZE))
    for k in range(1, 20):
        a, b = x[k:] * 2, y[k:] * 3
    assert not la.plan([a, b]).steps
    assert bits(a) == bits(np.arange(2.0 * SIZE)[k:] * 2) and bits(b) == bits(np.full(2 * SIZE - k, 3.0))
