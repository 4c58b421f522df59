"""Laziness is invisible, and nobody has to place `eval` calls well."""

from concurrent.futures import ThreadPoolExecutor
from functools import reduce

import numpy as np
import psutil
import pytest
from support import COMPLEXES, DTYPES, assert_same, check, counting, normal, peak_bytes, sample

import lazyarr as la
from lazyarr.core import hooks
from lazyarr.runtime import flush

pytestmark = pytest.mark.also_kernels

MIB = 1 << 20


def test_nothing_runs_until_a_value_is_needed():
    x = la.array(normal(100))
    with counting() as counts:
        y = la.exp(x[1:] - x.max()).reshape(9, 11).T @ la.ones(9)
        assert (y.shape, y.dtype, y.evaluated, x.evaluated) == ((11,), "float64", False, True)
        assert la.plan(y).steps
    assert counts.kernels_launched == counts.kernels_compiled == counts.host_steps == 0
    assert y.eval() is y
    assert y.evaluated
    assert not la.plan(y).steps


def test_exports_are_read_only_free_of_copies_and_never_change(any_mode):
    x = (la.array(sample(20_000)) + 1).eval()
    exported, before = x.numpy(), sample(20_000) + 1
    assert np.shares_memory(exported, x.numpy())
    with pytest.raises(ValueError, match="read-only"):
        exported[0] = 1
    with pytest.raises(ValueError, match="WRITEABLE"):
        exported.flags.writeable = True
    assert np.array(x).flags.writeable
    assert not np.shares_memory(exported, np.array(x))
    part, exported = exported[:9], None
    x[0] = 99
    x[1:] = 7
    x *= 2
    x.eval()
    del x
    la.eval([la.full(20_000, 5.0) for _ in range(3)])
    np.testing.assert_array_equal(part, before[:9])


@pytest.mark.parametrize("select", [np.s_[:], np.s_[::-2, 1:], np.s_[:, 3]])
def test_borrowed_memory_is_shared_and_never_written(select, any_mode):
    data = sample((40, 30))
    x = la.borrow(data.T[select])
    assert np.shares_memory(x.numpy(), data)
    assert not np.shares_memory(x.copy("K").numpy(), data)
    x[(0,) * x.ndim] = 50
    x += 1
    want = data.T[select] + 1
    want[(0,) * x.ndim] = 51
    assert_same(x, want)
    np.testing.assert_array_equal(data, sample((40, 30)))


def test_an_input_that_is_still_needed_is_not_overwritten(any_mode):
    x = la.array(sample(100))
    later, shared = x * 3, x.copy()
    x = (x + 1).eval()
    middle = x * 2
    x = (middle + 1).eval()
    assert_same(later, sample(100) * 3)
    assert_same(shared, sample(100))
    assert_same(middle, (sample(100) + 1) * 2)


def test_an_intermediate_is_stored_the_second_time_that_it_is_needed():
    middle = la.exp(la.array(normal(10_000)))
    middle.sum().eval()
    assert not middle.evaluated
    middle.max().eval()
    assert middle.evaluated


def test_a_huge_expansion_is_recomputed_rather_than_stored():
    a = la.array(normal(3000))
    table = a[:, None] - a
    abs(table).sum(1).eval()
    assert la.plan((table * table).sum(1)).peak_bytes == a.nbytes


def test_generated_arrays_are_not_stored():
    assert la.plan((la.arange(10**9) * la.ones(10**9) + la.linspace(0, 1, 10**9)).sum()).peak_bytes == 8
    assert la.plan(la.eye(10**5).sum(1)).peak_bytes == 8 * 10**5
    assert la.arange(10**15)[-3:].tolist() == [10**15 - 3, 10**15 - 2, 10**15 - 1]


def test_tiny_work_compiles_nothing_and_is_no_fallback(default_mode):
    y = la.tanh(la.array(normal(100)) * 3 + 1).sum()
    assert "small" in str(la.plan(y))
    with counting() as counts:
        assert float(y) == np.tanh(normal(100) * 3 + 1).sum()
    assert counts.kernels_launched == counts.kernels_compiled == counts.host_steps == 0


def test_element_access_on_stored_data_records_nothing(default_mode):
    a = la.array(np.arange(10.0**6))
    address = a.numpy().ctypes.data
    for i in range(1, 100):
        a[i] += a[i - 1] * 2 / 2
        assert a.evaluated
        assert type(a[i] + 1) is np.float64
    assert a.numpy().ctypes.data == address
    assert a[99] == sum(range(100))


@pytest.mark.parametrize("dtype", [*DTYPES, *COMPLEXES, "float16", ">f4"])
def test_an_element_is_numpys_own_scalar(dtype):
    data = sample((3, 4), dtype)
    for x in (la.array(data), la.array(data)[::-1].copy()[::-1]):
        for got, want in [(x[1, -1], data[1, -1]), (x.T[2][0], data[0, 2]), *zip(x[2], data[2], strict=True)]:
            assert (type(got), got) == (type(want), want)


def test_a_write_of_one_element_reaches_no_earlier_reader(default_mode):
    data = np.zeros((3, 3))
    for keep in (lambda x: x + 0, la.copy, la.Array.numpy, lambda x: x[1, 1], lambda x: data):
        for x in (la.array(data), la.borrow(data)):
            x.T[0, 0], kept = x[2, 2], keep(x)
            x[1, 1] = x.T[np.int64(-1), 0] = 5.0
            assert not np.any(kept)
            assert x.tolist() == [[0, 0, 5], [0, 5, 0], [0, 0, 0]]


@pytest.mark.large
def test_writes_to_a_part_do_not_copy_the_whole(any_mode):
    a, want = la.array(np.ones((1000, 1000))).eval(), np.ones((1000, 1000))
    kept = []

    def loop(a):
        for i in range(1, 30):
            row = a[i - 1] * 2
            kept.append(row)
            a[i] = row
            a[:, i] += a[:, i - 1]
            swapped = a[5].copy()
            a[5], a[[i + 9]] = a[6], swapped
            if i % 3 == 0:
                float(a[i, 0])

    loop(la.array(want))  # compile first
    a[0, 0] = 1
    assert peak_bytes(lambda: loop(a)) < a.nbytes / 2
    loop(want)
    assert_same(a, want)


@pytest.mark.long
def test_a_loop_of_100000_steps_is_bounded(default_mode):
    x, velocity = la.array(sample(33_000)), la.zeros(33_000)
    want, want_velocity = sample(33_000), np.zeros(33_000)
    with counting() as counts:
        for _ in range(100_000):
            velocity = velocity - 0.001 * x
            x = x + velocity
            assert x._cell.node.depth <= flush.MAX_DEPTH
        x.eval()
    for _ in range(100_000):
        want_velocity = want_velocity - 0.001 * want
        want = want + want_velocity
    assert_same(x, want)
    assert 0 < counts.kernels_compiled < 30


@pytest.mark.parametrize("kept", ["la.array(frame) > 0", "zeros < frame", "la.array(frame).astype('float32')[::2] + 1"])
def test_kept_results_do_not_pin_their_larger_inputs(kept):
    def loop():
        names = {"la": la, "zeros": la.zeros(50_000).eval()}
        results = [eval(kept, names | {"frame": np.full(50_000, step + 1.0)}) for step in range(600)]
        assert all(each[7] for each in results)

    assert peak_bytes(loop) < 120 * MIB  # of the 230 that pass through


def test_a_few_writes_to_huge_zeros_touch_a_few_pages():
    process = psutil.Process()
    la.zeros(10**4).sum().eval()  # the compiler's own memory
    before, x = process.memory_info().rss, la.zeros((10**4, 10**4))
    for row in range(20):
        x[row * 400, :50] = row
        x[row, row] += 1
    x[[5, 7000], [1, 2]] = 3
    total = x[:401, :10].sum()
    assert (x[400, 3], np.asarray(x)[7000, 2], total) == (1, 3, 23)
    assert process.memory_info().rss - before < 200 * MIB  # of 763; a page may have 2


def test_a_loop_does_not_pin_its_numpy_operands():
    buffer = np.zeros(MIB // 2)

    def loop():
        total = la.zeros(buffer.shape)
        for step in range(300):
            buffer[:] = step
            total = total + la.array(buffer) * 2
        assert total[0] == 2 * sum(range(300))

    assert peak_bytes(loop) < 200 * MIB  # of the 1,200 that pass through


@pytest.mark.slow
@pytest.mark.parametrize(
    "summary",
    [
        lambda x: (x * x).sum(),
        *(
            pytest.param(each, marks=pytest.mark.long)
            for each in (lambda x: x[3] * 2, lambda x: x[3, 4], lambda x: x[[1, 2], 0])
        ),
    ],
)
@pytest.mark.parametrize(
    "step", ["x = x * 1 + 1", "x[1:] += 1", "x = x + 1; float(x[0, 0])", "x[0] += 1; np.asarray(x)"]
)
def test_a_loop_that_collects_summaries_does_not_keep_its_states(step, summary):
    def loop(xp):
        names = {"np": np, "x": xp.asarray(sample((500, 500)))}
        history = []
        for _ in range(600):
            exec(step, names)
            history.append(summary(names["x"]))
        return np.array([np.asarray(each) for each in history])

    histories = []
    assert peak_bytes(lambda: histories.append(loop(la))) < 100 * MIB  # the states are 1,150
    np.testing.assert_array_equal(histories[0], loop(np))


def test_several_accumulators_share_one_budget():
    buffer = np.ones(MIB // 2)

    def loop():
        totals = [la.zeros(buffer.shape) for _ in range(10)]
        for step in range(500):
            totals[step % 10] += buffer
        assert [float(total[0]) for total in totals] == [50] * 10

    assert peak_bytes(loop) < 400 * MIB  # of the 2,000 that pass through


def test_a_loop_that_branches_at_random_stops_compiling(default_mode):
    x, want = la.array(np.ones(40_000)), 1.0
    choices = np.random.default_rng(1).integers(0, 2, 40_000)
    with counting() as counts, ThreadPoolExecutor(1) as fresh_thread:
        x = fresh_thread.submit(reduce, lambda x, add: x + 1 if add else x * 0.5, choices, x).result()
    for add in choices:
        want = want + 1 if add else want * 0.5
    assert_same(x, np.full(40_000, want))
    assert counts.kernels_compiled < 50
    assert counts.unfused_steps > len(choices) // 2


def test_reading_a_history_backwards_computes_it_twice_at_most():
    history = [la.array(sample(5000))]
    for _ in range(100):
        history.append(history[-1] + 1)
    assert [float(x.max()) for x in history[:-3:-1]] == [109, 108]
    assert all(x.evaluated for x in history[:-1])


@pytest.mark.parametrize(
    "expression",
    [
        "xp.eye(600)[[1, -2, 1]]",
        "xp.eye(600, k=3).T[::-2, [5, 9]]",
        "(xp.arange(360_000.0) * 2).reshape(600, 600)[[3, 4], [7, -1]]",
        "xp.ones((600, 600), 'int32').take([[5], [6]], 1)",
        "(lambda v: v[1:] - v[:-1] ** 2)(xp.linspace(0, 1, 360_000))[[0, -1]]",
    ],
)
def test_a_gather_does_not_store_a_generated_source(expression, any_mode):
    y = eval(expression, {"xp": la})
    assert la.plan(y).peak_bytes < MIB / 4
    check(lambda xp: eval(expression, {"xp": xp}))
    with pytest.raises(IndexError, match="index 1000000"):
        la.ones(10**6)[[10**6]].eval()


def test_no_result_aliases_borrowed_memory():
    data = sample(100)
    x, target = la.borrow(data), la.zeros(100)
    target[:] = x
    for y in (target, la.concatenate([x]), la.full_like(target, x), x * 1, x.astype(float)):
        assert not np.shares_memory(y.numpy(), data)


def test_a_faulty_value_that_is_only_taken_along_raises_nothing():
    x, indices = la.array(sample(50_000)), np.array([0])
    bad = x[la.borrow(indices)]
    indices[0] = 50_000  # against its word
    x[0] = 1
    assert x.numpy()[0] == 1
    y = x + 0
    indices[0] = 0
    worse = y[la.borrow(indices)]
    indices[0] = 50_000
    for _ in range(2000):
        y = y + 1
    assert y[0] == 2001
    for faulty in (bad, worse):
        with pytest.raises(IndexError):
            faulty.eval()


@pytest.mark.parametrize("read", [lambda x: x.sum(), lambda x: x[3]])
def test_reading_a_scalar_each_step_does_constant_work(read):
    x = la.zeros(5000)
    for _ in range(100):
        x = x * 0.5 + 1
        assert len(la.plan(read(x)).program.instructions) < 16
        float(read(x))


@pytest.mark.slow
def test_a_very_deep_graph_needs_no_recursion(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("LAZYARR_JIT", "always")
        patch.setattr(hooks, "watched_depth", 10**9)
        x = la.zeros(3)
        for _ in range(30_000):
            x = x + 1
        dropped = x + 1
        for _ in range(200_000):
            dropped = -dropped
    del dropped
    assert not x.evaluated
    assert x.tolist() == [30_000] * 3
