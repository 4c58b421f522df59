"""Loops over elements and short rows run at once, and still behave as NumPy's do."""

import pickle
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_same, check, counting, kinds, normal, sample

import lazyarr as la
from lazyarr.devices.libraries import LIBRARY
from lazyarr.runtime.routing import Route

pytestmark = pytest.mark.usefixtures("default_mode")


def test_straight_line_code_on_small_arrays_stays_lazy():
    x = la.array(sample((9, 9)))
    y = x[0] * x[1, 1] + (x[1:-1, 2:] + x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, :-2]).sum()
    assert not y.evaluated
    assert la.plan(y).steps


@pytest.mark.parametrize(
    "step",
    [
        "a[k + 1] = a[k] * 0.5 + b[k]",
        "a[k + 1, 1:-1] = (a[k, 2:] + a[k, :-2]) / 2 - xp.sin(b[k, 1:-1])",
        "a[:, k] += b.T[k] * a[k, k]; a[k][::2] -= 1",
        "a[k] = xp.where(b[k] > 0, a[k - 1], -1) / xp.linalg.norm(b[k]) + xp.dot(a[k - 1], b[k]) / b[k].max() ** 9",
        "t = b[k] * 2; t[1:] -= t[:-1]; t[0] = k; a[k] = t",
        "a[[k, 0]] = a[[0, k]]; a[k, k] = b[k].argmax()",
        "a[k] = xp.median(b[k]) + xp.concatenate([a[k - 1, 1:], b[k, :1]]) * xp.linspace(0, 1, 60)",
        "row = a[k]; before = row + 0; a[k] = 7; b[k] = row + before",
        "row = a[k]; a *= 0.5; row += 1; b[k] = row",
        "row = a[k]; old = a.copy(); a[0] = 5; row += row; b[k] = old[k]",
        "a[k, 0] = (1j * b[k, 0] + xp.exp(2j / b[k, 1])).imag; xp.clip(b[k], 0, 1, out=(a[k - 1],))[0] = 3",
        "i = b[k].argsort(); a[k, i] = a[k - 1, i[::-1]]; a[k, b[k] > 1] += 1; a[range(3), i[:3]] -= b[0, [1, 1, 2]]",
        "m = xp.array([[a[k, 0], 1], [2, b[k, 1] + 9]]); a[k, :2] = xp.linalg.solve(m @ m.T + xp.eye(2), b[k, :2])",
        "xp.diff(a[k], 0)[0] = 1; xp.einsum('i->i', a[k])[1] = 2; xp.nan_to_num(a[k], copy=False); a[k].sort()",
        "xp.cumsum(b[k], 0, None, a[k]); xp.round(b[k], 1, out=a[k - 1]); xp.asarray(a[k])[2] = 3",
        "old = a.copy(); a[k] += 1; b[k] = old[k]",
        "a[k, b[k].argmin()] = a[k, -1] // 2; a[k].real[1] = 3",
    ],
)
def test_a_loop_gives_numpys_result(step):
    def program(xp, a, b):
        code = compile(step, "<step>", "exec")
        for k in range(59):
            exec(code, {"xp": xp, "a": a, "b": b, "k": k})
        return a, b

    with counting() as counts:
        check(program, normal((60, 60)), normal((60, 60), seed=1), rtol=1e-12)
    assert counts.kernels_compiled == 0


def test_a_loop_over_rows_records_nothing():
    a, b = la.zeros((300, 100)), la.array(sample((300, 100))) * 2
    for k in range(299):
        row = a[k] * 0.5 + b[k]
        a[k + 1] = row
        assert k < 40 or (row.evaluated and a.evaluated)


@pytest.mark.parametrize("tests_each_step", [False, True])
def test_a_long_loop_over_tiny_whole_arrays_runs_at_once(tests_each_step):
    def program(xp, x, v):
        for _ in range(1500):
            v = v - 0.01 * xp.sin(x)
            x = x + 0.01 * v
            if tests_each_step and abs(x).max() > 99:
                break
        assert xp is np or x.evaluated
        return x

    check(program, normal(5), np.zeros(5))


def test_what_a_loop_collects_is_joined_at_once():
    rng, states = la.random.default_rng(0), []
    for _ in range(3000):
        states.append(rng.exponential(1, 3) + rng.random(3))
    assert la.array(states).evaluated
    assert_same(la.array(states)[::500], [each.tolist() for each in states[::500]])


def test_large_work_in_a_loop_is_still_fused():
    x = la.array(normal((300, 300)))
    for _ in range(20):
        results = x * x[3, 3] + 1, x[0][:, None] * x[1] + 1, la.outer(x[0], x[1]) + 1
    assert list(map(kinds, results)) == [["kernel"]] * 3


def test_what_was_exported_or_lent_is_never_written():
    x = la.array(np.zeros((4, 4)))
    exported, data = x.numpy(), np.zeros((4, 4))
    borrowed = la.borrow(data)
    for _ in range(20):
        for each in (x, borrowed):
            each[1] += 1
            each[0, 0] = 5
    assert not exported.any()
    assert not data.any()
    assert x.sum() == borrowed.sum() == 85
    with pytest.raises(ValueError, match="read-only"):
        la.broadcast_to(x, (4, 4))[0][1:] += 1


def test_errors_are_raised_and_warnings_are_not():
    x = la.array(np.zeros((4, 4), "int8"))
    mistakes = {IndexError: lambda: x[4], ValueError: lambda: x[0] + x[0, :3], OverflowError: lambda: x[0] + 300}
    for _ in range(20):
        with warnings.catch_warnings(action="error"):
            assert np.isnan((x[0] / x[1]).numpy()).all()
            assert ((x[0] + 100) * 2).max() == -56
        for error, mistake in mistakes.items():
            with pytest.raises(error):
                mistake()
        with pytest.raises(TypeError):
            x[0] += 0.5
    assert not x.any()


def test_threads_write_their_own_rows():
    x = la.array(np.zeros((4, 1000)))

    def work(row):
        for step in range(1500):
            x[row] += 1
            if not step % 100:
                x[row] = la.apply(np.copy, x[row])

    threads = [threading.Thread(target=work, args=[row]) for row in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_same(x, np.full((4, 1000), 1500.0))


def test_a_write_is_kept_after_two_threads_have_computed_one_value(monkeypatch):
    waiting, released = threading.Event(), threading.Event()

    def slow_at_first(a, out, **options):
        if not waiting.is_set():
            waiting.set()
            released.wait(60)
        out[...] = a

    monkeypatch.setitem(LIBRARY, "sort", slow_at_first)
    x = la.sort(la.zeros(4))
    late = threading.Thread(target=x.eval)
    late.start()
    waiting.wait(60)
    x.eval()[0]
    released.set()
    late.join()
    x[0] = 7
    assert_same(x, np.array([7.0, 0, 0, 0]))


def lu(xp, a):
    for k in range(len(a) - 1):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= xp.outer(a[k + 1 :, k], a[k, k + 1 :])
    return a


def cholesky(xp, a):
    for j in range(len(a)):
        a[j, j] = xp.sqrt(a[j, j] - (a[j, :j] ** 2).sum())
        a[j + 1 :, j] = (a[j + 1 :, j] - (a[j + 1 :, :j] * a[j, :j]).sum(1)) / a[j, j]
    return xp.tril(a)


@pytest.mark.slow
@pytest.mark.parametrize("jit", ["auto", "always"])
@pytest.mark.parametrize("program", [lu, cholesky])
def test_shrinking_slices_compile_a_bounded_number_of_kernels(program, jit, monkeypatch, python):
    monkeypatch.setenv("LAZYARR_JIT", jit)
    compiled = []
    for size in (400, 470) if jit == "auto" else (60, 150):
        with counting() as counts:
            check(program, (m := normal((size, size))) @ m.T + size * np.eye(size), rtol=1e-10)
        assert counts.kernels_launched + counts.unfused_steps > size // 5
        assert not counts.host_steps
        compiled.append(counts.kernels_compiled)
    assert compiled[0] <= 40
    assert compiled[1] <= 6


@pytest.mark.parametrize(
    "step",
    [
        "a[k : k + 5000] += 1; a[k] = a[k + 1]",
        "a[k:] *= 0.5",
        "a[k + 1 :] = a[k:-1] - a[k + 1 :]",
        "a[k] = a[k : k + 5000].max()",
        "a[k] = xp.concatenate([a[k:], xp.where(a[k:] > 0, a[k:], 0).clip(0, 1)])[-k]",
        "kept.append(a[k : k + 5000].max()); a[k + 4000] = k",
    ],
)
def test_a_window_that_moves_or_shrinks_is_not_planned_again(step, monkeypatch):
    def program(xp, a):
        code, names = compile(step, "<step>", "exec"), {"xp": xp, "a": a, "kept": [a.max()]}
        for k in range(120):
            exec(code, names | {"k": k})
            if k == 40:
                planned.clear()
        return xp.array(names["kept"])

    planned, plan = [], Route.plan
    monkeypatch.setattr(Route, "plan", lambda *args: planned.append(1) or plan(*args))
    check(program, normal(30_000))
    assert len(planned) < 5


def test_threads_write_their_own_rows_through_indices():
    x = la.array(np.zeros((4, 100)))

    def work(row):
        for _ in range(5000):
            x[row, [1, 2]] += 1

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert_same(x[:, 1:3], np.full((4, 2), 5000.0))


def test_a_result_has_its_own_shape_in_the_cell_of_a_dead_number():
    one, large = la.array([1.0]), la.ones(5000).eval()
    for _ in range(40):
        z = la.array(large.sum()).eval()
        old = z * large
        z[...] = 2.0
        del z
        assert (one * 3.0).numpy().shape == (1,)
    assert old[0] == 5000


@pytest.mark.parametrize("text", ["la.zeros(10**12)", "la.tile(x, 10**9)", "la.linspace(0, k, 10**6)", "la.kron(x, x)"])
def test_a_large_result_of_small_arguments_stays_lazy(text):
    code, x = compile(text, "<step>", "eval"), la.array(sample(1000))
    assert not any(eval(code, {"la": la, "x": x, "k": k}).evaluated for k in range(60))


def test_code_that_breaks_into_a_small_call_may_allocate_much():
    def intruder(frame, event, argument):
        if event == "call" and frame.f_globals["__name__"].startswith("numpy"):
            sizes.append(np.ones(100_000).size)

    sizes = []
    for k in range(20):
        sys.setprofile(intruder if k == 19 else None)
        try:
            line = la.linspace(0, k, 5)
        finally:
            sys.setprofile(None)
    assert sizes and line.evaluated


def test_the_error_of_code_that_breaks_into_a_small_call_is_not_lost():
    def intruder(frame, event, argument):
        if event == "call" and frame.f_globals["__name__"].startswith("numpy"):
            raise ValueError("intruder")

    with pytest.raises(ValueError, match="intruder"):
        for k in range(20):
            sys.setprofile(intruder if k == 19 else None)
            la.linspace(0, k, 5)


def test_a_fallback_in_a_loop_is_counted_and_may_be_refused(monkeypatch):
    x = la.array(normal(10_000))
    with counting() as counts:
        for _ in range(20):
            rows, _ = la.nonzero((x > 0).reshape(100, 100))
            assert not la.may_share_memory(rows, x)
    assert counts.host_steps == 20
    monkeypatch.setenv("LAZYARR_FALLBACK", "error")
    for _ in range(20):
        for call in (la.unique, la.where, lambda a: la.copyto(a, 1)):
            with pytest.raises(RuntimeError, match="would fall back"):
                call(x[:9])


def test_the_gate_of_a_ufuncs_method_is_pickled_by_name():
    assert pickle.loads(pickle.dumps(la.add.reduce)) is la.add.reduce


@pytest.mark.parametrize("name", ["argmax", "argmin"])
@pytest.mark.parametrize("shape", [(1, 9), (40, 41), (3, 20, 8), (300, 50)], ids=str)
def test_positions_across_rows_with_ties_and_nans(name, shape):
    data = np.random.default_rng(0).choice([0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan], shape, p=[0.165] * 6 + [0.01])
    for _ in range(20):  # recorded at first, and then at once
        np.testing.assert_array_equal(np.array(getattr(la.array(data), name)(-2)), getattr(data, name)(-2), strict=True)


def test_a_sum_of_nothing_has_numpys_order_at_every_visit():
    for _ in range(20):
        got, wanted = (xp.array(np.zeros((5, 0, 4))).T.sum(1) for xp in (la, np))
        assert got.strides == wanted.strides
