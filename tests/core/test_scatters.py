"""Large writes through indices keep NumPy's order, with a plan and without, in any number of threads."""

import numpy as np
import pytest

import lazyarr as la
from lazyarr.core import forget_calls, hooks, jobs_with_helpers, known

PATTERNS = {"random": lambda picks: picks, "sorted": np.sort, "repeated": lambda picks: picks % 7}


@pytest.fixture(params=["unplanned", "planned"])
def check(request, monkeypatch):
    """Compares a write with NumPy's, and says whether helpers took part."""
    monkeypatch.setattr(hooks, "compiling", None)
    monkeypatch.setattr(hooks, "start_cost", 1 << 60)
    monkeypatch.setattr(hooks, "compiling_cost", 1 << 40)

    def run(write, *data, threads=3):
        monkeypatch.setenv("LAZYARR_NUM_THREADS", str(threads))
        got, wanted = [la.array(each) for each in data], [each.copy() for each in data]
        write(np, *wanted)
        write(la, *got)
        forget_calls()
        known.clear()
        before, jobs = la.stats(), jobs_with_helpers()
        got[0].eval() if request.param == "planned" else got[0][(0,) * got[0].ndim]
        was_shared = jobs_with_helpers() > jobs
        assert (la.stats().unfused_steps > before.unfused_steps) == (request.param == "unplanned")
        assert got[0].numpy().tobytes() == wanted[0].tobytes()
        return was_shared

    return run


def assign(xp, x, picks, values):
    x[picks] = values


def add_at(xp, x, picks, values):
    xp.add.at(x, picks, values)


def operands(shape, dtype, count, pattern="random"):
    rng = np.random.default_rng(3)
    x, values = ((100 * rng.random(each)).astype(dtype) for each in (shape, (count, *shape[1:])))
    return x, PATTERNS[pattern](rng.integers(0, shape[0], count)), values


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("write", [assign, add_at])
def test_threads_share_long_rows(write, pattern, threads, check):
    assert check(write, *operands((300, 1101), "d", 800, pattern), threads=threads) == (threads > 1)


@pytest.mark.parametrize("dtype", "bhfD")
@pytest.mark.parametrize("shape", [(9, 70_001), (50, 3, 4099)])
def test_rows_that_span_blocks(shape, dtype, check):
    assert check(assign, *operands(shape, dtype, 4_000_000 // np.prod(shape[1:])))


@pytest.mark.parametrize(
    "text",
    [
        "x[i, 5:-3] = v[:, 8:]",
        "x[i] = v[0]",
        "x[i] = 2.5",
        "x[i - len(x)] = v[:, ::-1]",
        "x[::-1][i.astype('int32')] = v",
        "x.reshape(3, 100, 1101)[:, i % 100] = v",
        "x.reshape(3, 100, 1101)[i % 3, i % 100] = v",
        "xp.add.at(x[:, 1:], i, v[:, :1])",
    ],
)
def test_forms_of_rows(text, check):
    assert check(lambda xp, x, i, v: exec(text, {"xp": xp, "x": x, "i": i, "v": v}), *operands((300, 1101), "d", 800))


@pytest.mark.parametrize("way", [la.Array.numpy, np.array])
def test_rows_that_overlap(way, monkeypatch):
    """Only a derivative writes through such windows. The second way needs no plan."""
    monkeypatch.setattr(hooks, "compiling", None)
    _, picks, values = operands((20_000, 1), "d", 800)
    values = values * np.linspace(1, 2, 1101)
    weights, wanted = la.array(values), np.zeros(21_100)
    np.add.at(wanted, picks[:, None] + np.arange(1101), values)
    got = la.grad(lambda x: (la.lib.stride_tricks.sliding_window_view(x, 1101)[picks] * weights).sum())(la.ones(21_100))
    jobs = jobs_with_helpers()
    assert way(got).tobytes() == wanted.tobytes() and jobs_with_helpers() > jobs


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("write, dtype", [(assign, "d"), (assign, "h"), (assign, "D"), (add_at, "d"), (add_at, "f")])
def test_single_elements_stay_in_one_thread(write, dtype, pattern, check):
    assert not check(write, *operands((2_000_000,), dtype, 300_007, pattern))


def test_short_and_strided_rows_stay_in_one_thread(check):
    def strided(xp, x, picks, values):
        x[picks, ::2] = values[:, :551]

    assert not check(assign, *operands((9000, 5), "d", 90_000))
    assert not check(strided, *operands((300, 1101), "d", 800))
