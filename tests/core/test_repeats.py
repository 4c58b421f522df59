"""A graph that comes again takes a short way, on which only its structure is remembered."""

import numpy as np
import pytest
from support import assert_same, counting, normal, sample

import lazyarr as la
from lazyarr.runtime import ways

SIZE = 50_000


@pytest.fixture
def short_ways(monkeypatch):
    taken, launch = [], ways.launch
    monkeypatch.setattr("lazyarr.devices.registry._owners", {})  # as if no other test had opened OpenCL
    monkeypatch.setattr(ways, "launch", lambda roots, is_asked: launch(roots, is_asked) and not taken.append(1))
    monkeypatch.setattr("lazyarr.graph.array.launch_array", lambda x: False)  # so that all are seen
    return taken


def test_each_run_has_its_own_data_scalars_and_offsets(short_ways):
    def work(x, k):
        return (x[k : k + SIZE] * (k + 0.5) - x[:SIZE].sum()), x[k : k + SIZE].max()

    for k in [1, 1, 1, 1, 7, 7, 7, 7]:
        data = sample(SIZE + 9, seed=len(short_ways))
        x = la.array(data)
        with counting() as counts:
            la.eval(got := work(x, k))
        assert counts.kernels_launched
        for mine, theirs in zip(got, work(data, k), strict=True):
            assert_same(mine, theirs)
    assert len(short_ways) >= 4


@pytest.mark.parametrize("keep", [lambda x: x, lambda x: x.copy(), lambda x: x.numpy(), lambda x: x - 0])
def test_an_input_that_was_free_to_overwrite_may_be_held_the_next_time(keep):
    for is_kept in [False, False, True, False, True]:
        x = la.array(sample(SIZE))
        kept, address = keep(x) if is_kept else None, x.numpy().ctypes.data
        y = x * 2 + 1
        del x
        assert (y.numpy().ctypes.data != address) == is_kept
        assert_same(y, sample(SIZE) * 2 + 1)
        assert not is_kept or np.array_equal(kept, sample(SIZE))


def test_graphs_that_differ_only_in_their_links_are_told_apart(short_ways):
    a, b = sample(SIZE), sample(SIZE, seed=1)
    x, y = la.array(a), la.array(b)
    for work in [lambda p, q: (p - q) * p, lambda p, q: (p - q) * q, lambda p, q: p * (p - q) - q] * 4:
        assert_same(work(x, y), work(a, b))
    assert short_ways


def test_an_error_on_the_short_way_names_its_line_and_spoils_nothing(short_ways):
    x = la.array(sample(SIZE))
    for last in [0, 0, 0, SIZE, 0]:
        indices = np.append(np.arange(SIZE - 1), 0)
        y = x[la.borrow(indices)] + 1
        indices[-1] = last  # against its word, which is the one way to such an error
        if last:
            with pytest.raises(IndexError, match=r"out of bounds.*test_repeats.py"):
                y.eval()
        else:
            assert_same(y, sample(SIZE)[indices] + 1)
    assert len(short_ways) >= 2


def test_a_value_that_is_needed_again_is_still_kept(short_ways):
    x = la.array(normal(SIZE))
    for _ in range(4):
        e = la.exp(x)
        e.sum().eval()
        assert not e.evaluated
        e.max().eval()
        assert e.evaluated
    assert short_ways


def test_a_memory_limit_holds_for_a_graph_that_is_known(short_ways):
    x = la.array(normal(SIZE))
    for _ in range(4):
        (x + 1).eval()
    with pytest.raises(MemoryError):
        (x + 1).eval(memory_limit=1000)


def test_a_staged_write_and_a_library_step_come_again(short_ways):
    def work(xp, x):
        x = x * 2
        x[:9] = x[1:10] * 3
        y = x @ x + 1
        y[1:] = y[:-1] * 2
        return x, y

    for seed in range(5):
        la.eval(got := work(la, la.array(data := sample((80, 80), seed=seed))))
        for mine, theirs in zip(got, work(np, data), strict=True):
            assert_same(mine, theirs)
    assert len(short_ways) >= 3
