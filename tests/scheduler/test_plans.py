"""What fuses, what is stored, and what compiles."""

import gc
import itertools
import pickle
import re
from functools import reduce

import numpy as np
import pytest
from support import assert_same, check, counting, kinds, normal, output_of, sample
from workloads import WORKLOADS

import lazyarr as la
from lazyarr.devices.cpu import jit

pytestmark = pytest.mark.kernels


def log_softmax(xp, x):
    shifted = x - x.max(-1, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(-1, keepdims=True))


def softmax(xp, x):
    e = xp.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def layer_norm(xp, x):
    return (x - x.mean(-1, keepdims=True)) / xp.sqrt(x.var(-1, keepdims=True) + 1e-5) * x[0] + x[1]


def distances(xp, x):
    return abs(x[:, None] - x[None, ::-1]).sum(-1)


def views(xp, x):
    return (xp.exp(x).T[::-1, 1:] * 2).T


def gathered(xp, x):
    return xp.tanh(x[[1, 0, 1]] * 2).sum(-1)


@pytest.mark.parametrize("shape", [(50, 70), (4, 1000), (60, 3), (5, 6, 33)])
@pytest.mark.parametrize("function", [log_softmax, softmax, layer_norm, distances, views, gathered])
def test_one_kernel_that_stores_only_its_result(function, shape, any_kernels):
    x = la.array(normal(shape)).eval()
    y = function(la, x)
    plan = la.plan(y)
    assert [step.kind for step in plan.steps if step.kind != "transfer"] == ["kernel"]
    assert plan.peak_bytes <= y.nbytes < plan.eager_peak_bytes
    with counting() as counts:
        y.eval()
    assert (counts.kernels_launched, counts.host_steps) == (1, 0)
    assert_same(y, function(np, normal(shape)), rtol=1e-12)


def test_outputs_share_a_kernel():
    x = la.array(normal((30, 40)))
    e = la.exp(x)
    for outputs in [(e + 1, e * 2), (e, e.sum(1)), (x.min(), x.max(), x.mean()), (x.sum(0), (x * x).sum(0))]:
        assert kinds(*outputs) == ["kernel"]


def test_a_dear_value_is_computed_once_per_element():
    x = la.array(normal((30, 40)))
    (step,) = la.plan(softmax(la, x)).steps
    assert step.work.scratch_bytes >= 40 * 8
    (step,) = la.plan(la.exp(x) + la.exp(x)).steps
    assert [getattr(value, "name", "") for value in step.work.kernel.values].count("exp") == 1
    assert len(kinds(x + la.exp(x[0]))) == 2
    assert len(kinds(x + la.exp(x[:, :1]))) == 1


def test_chained_stencils_do_not_grow_exponentially():
    def smooth(xp, x):
        for _ in range(40):
            x = x[2:] + x[1:-1] - x[:-2]
        return x

    steps = la.plan(smooth(la, la.array(sample(500)))).steps
    assert len(steps) <= 40
    assert max(len(step.work.kernel.values) for step in steps) < 100
    check(smooth, sample(500))


def test_kernels_are_capped():
    arrays = [la.array(sample(50, seed=seed)) for seed in range(500)]
    total = reduce(la.add, [la.sin(x) if i % 9 == 0 else x for i, x in enumerate(arrays)])
    steps = la.plan(total).steps
    assert 1 < len(steps) < 20
    assert max(len(step.work.places) for step in steps) <= 140
    assert "limit of" in str(la.plan(total))


def test_a_reshape_fuses_unless_it_crosses_rows():
    x = la.array(normal((30, 40)))
    assert len(kinds(la.exp(x).reshape(-1) + 1)) == 1
    assert len(kinds((x + x[0]).reshape(30, 8, 5).sum(-1))) == 1
    assert "reshaped across its rows" in str(la.plan((x + x[0]).reshape(-1) + 1))


def test_products_read_transposes_in_place():
    a, b = la.array(normal((300, 200))), la.array(normal((5, 100, 300)))
    plan = la.plan(y := a.T @ b.mT)
    assert [step.kind for step in plan.steps] == ["library"]
    assert plan.peak_bytes == y.nbytes


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "float32", "complex128"])
def test_a_product_with_a_vector_fuses_with_its_neighbours(dtype, any_kernels):
    a, v, w = sample((3, 37, 21), dtype), sample(21, dtype), sample(37, dtype)
    x = la.array(a).eval()
    for work in [lambda a: abs((a * a) @ v), lambda a: w @ (a + a), lambda a: a.mT @ w, lambda a: a[0, 0] @ v]:
        assert "library" not in kinds(work(x))
        assert_same(work(x), work(a), rtol=1e-12 * (dtype == "complex128"))
    assert kinds(la.abs((x * x) @ v)).count("kernel") == 1


def test_a_short_chain_of_stencils_is_recomputed():
    function, _ = WORKLOADS["harris"]
    assert kinds(function(la, la.array(normal((40, 50, 3))))) == ["kernel", "kernel"]


def test_steps_are_ordered_without_networkx(python):
    script = "import sys; x = la.ones((9, 9)); print(len(la.plan(x @ x + abs(x) @ x).steps), 'networkx' in sys.modules)"
    assert output_of(python(script)) == ["4", "False"]


def three_sums(xp, x, y, count=40):
    sums = [0.0] * 3
    for k in range(count):
        term = xp.sin(x * (k + 0.5)) * y
        sums = [total + term * (k + number + 0.25) if k % 3 >= number else total for number, total in enumerate(sums)]
    return sums


def test_a_full_kernel_ends_where_few_large_values_cross():
    x, y = normal((2, 200_000), "float64")
    sums = three_sums(la, la.array(x), la.array(y))
    assert la.plan(sums).peak_bytes <= 8 * x.nbytes
    la.eval(*sums)
    np.testing.assert_allclose([each.numpy() for each in sums], three_sums(np, x, y), atol=1e-9)


@pytest.mark.parametrize("enabled", [True, False])
def test_planning_leaves_the_collector_as_it_was(enabled):
    x = la.array(normal(50_000 + enabled))
    (gc.enable if enabled else gc.disable)()
    try:
        la.plan(three_sums(la, x, x))
        assert gc.isenabled() == enabled
    finally:
        gc.enable()


def test_a_dying_input_becomes_the_output():
    x = la.array(normal(10_000))
    address = x.numpy().ctypes.data
    assert la.plan(x + 1).peak_bytes == x.nbytes
    x += 1
    x[5:50] *= 2
    assert la.plan(x).peak_bytes == 0
    assert x.numpy().ctypes.data == address


def test_a_time_loop_needs_two_buffers():
    u = la.array(normal((200, 200)))
    for _ in range(10):
        u[1:-1, 1:-1] = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
    plan = la.plan(u)
    assert len(plan.steps) == 10
    assert plan.peak_bytes <= 2 * u.nbytes


def test_loop_temporaries_are_not_all_alive_at_once():
    x, w = la.array(normal((1000, 200))), la.array(normal((200, 200)))
    assert la.plan(sum((x * i).sum() for i in range(100))).peak_bytes < x.nbytes
    assert la.plan(sum(((x * i) @ w).sum() for i in range(100))).peak_bytes < 10 * x.nbytes
    assert la.plan(sum((x * i) @ w for i in range(100))).peak_bytes < 10 * x.nbytes


@pytest.mark.parametrize("combine", [sum, la.stack])
@pytest.mark.parametrize("side_result", [lambda x: x.sum(), lambda x: x[5], lambda x: la.exp(x @ x[:100]).max()])
@pytest.mark.parametrize("step", [lambda x: la.tanh(x @ x[:100]), lambda x: la.sin(x) + 1])
def test_side_results_do_not_keep_a_loops_states_alive(step, side_result, combine):
    x, results = la.array(normal((5000, 100))), []
    for _ in range(100):
        x = step(x)
        results.append(side_result(x))
    assert la.plan(combine(results), x).peak_bytes < 20 * x.nbytes


def test_freed_buffers_are_reused():
    x = la.array(normal(100_000))
    address = (x + 1).numpy().ctypes.data
    pooled = la.stats().pool_bytes
    y = (x + 2).eval()
    assert y.numpy().ctypes.data == address
    assert la.stats().pool_bytes <= pooled - x.nbytes


def test_the_table_says_what_each_step_does_and_why_it_ends():
    x = la.array(normal((500, 20)))
    hidden = la.tanh((x - x.mean(0)) @ x.T).named("hid\nden")
    header, memory, _, _, *rows = str(la.plan(hidden)).splitlines()
    assert "4 steps (3 kernel, 1 library)" in header
    assert "Peak memory 2.0 MiB; one operation at a time, 3.8 MiB" in memory
    for row, expected in zip(
        rows, ["mean.*broadcast", "subtract.*read by matmul", "library", r"'hid\\nden'.*result"], strict=True
    ):
        assert re.search(expected, row)
        assert "test_plans.py:" in row


def test_a_plan_is_picklable_data():
    plan = la.plan(softmax(la, la.array(normal((500, 200))))[1:] @ la.ones(200))
    blob = pickle.dumps(plan)
    assert len(blob) < 10_000
    assert str(pickle.loads(blob)) == str(plan)


@pytest.mark.large
@pytest.mark.parametrize(
    "expression",
    [
        "x[k : k + n, 0] * c + x[:n, 1]",
        "la.exp(x[:n, k : k + m] * c).sum(-1)",
        "softmax(la, x[k : k + n, :m] * c)",
        "(x[:n, :m] - x[:n, :m].mean(0)) * c",
        "(v := x.reshape(-1)[k : k + n * m]) - v.mean() ** (c + 5)",
        "la.arange(n * m) * c + k",
        "x[k : k + n, :m] @ x[:m, : m + 1] * c",
        "x[k : k + n, :m] @ x[k, :m]",
    ],
)
def test_new_sizes_offsets_and_scalars_compile_nothing(expression, any_kernels):
    x = la.array(normal((3000, 400)))

    def run(n, m, k, c):
        eval(expression, {"la": la, "softmax": softmax, "x": x, "n": n, "m": m, "k": k, "c": c}).eval()

    run(10, 20, 1, 0.5)
    loaded = set(jit._loaded)
    with counting() as counts:
        for i, (n, m) in enumerate(itertools.product([5, 33, 2500], [5, 33, 300])):
            run(n, m, 3 * i, [0.0, 1.0, -0.5, 1e9][i % 4])
    assert counts.kernels_launched >= 9 or "@" in expression
    assert counts.kernels_compiled == 0
    assert set(jit._loaded) == loaded


def test_a_thousand_scalars_and_shapes_add_no_kernel():  # numba#5976
    (la.ones(5) * 0.5 + 1).eval()
    loaded = set(jit._loaded)
    for n in range(6, 1006):
        (la.ones(n) * (1 / n) + n).eval()
    assert set(jit._loaded) == loaded


def test_a_new_offset_reuses_the_plan():
    x = la.array(normal(1000))
    assert la.plan(x[3:13] * 2).steps is la.plan(x[500:510] * 7).steps


def test_kernels_are_vector_code_without_library_calls():
    x = la.array(normal(100, "float32"))
    (step,) = la.plan(la.exp(x) + la.log(x) * la.tanh(x) + la.arcsin(x) ** x).steps
    source = jit.source(step.work.kernel)
    assert re.search(r"fmul <\d+ x float>", source)
    assert all(name.startswith("llvm.") for name in re.findall(r"declare .* @([\w.]+)", source))


@pytest.mark.slow
@pytest.mark.large
@pytest.mark.parametrize("name", WORKLOADS)
def test_workloads_agree_with_numpy(name, any_kernels):
    function, make_inputs = WORKLOADS[name]
    inputs = make_inputs(np.random.default_rng(0))
    got = function(la, *map(la.array, inputs))
    assert "host" not in kinds(got)
    wanted = function(np, *inputs)
    for mine, want in zip(*((each if isinstance(each, tuple) else (each,)) for each in (got, wanted)), strict=True):
        assert (mine.shape, mine.dtype) == (want.shape, want.dtype)
        tolerance = 1e-5 if want.dtype == "float32" else 1e-12
        assert np.linalg.norm(mine.numpy() - want) <= tolerance * np.linalg.norm(want)


def test_kept_buffers_do_not_raise_the_peak(python):
    script = """
        for size in (6, 8, 10, 12):
            la.ones(size << 20).eval()
            print(la.stats().pool_bytes >> 23)
    """
    assert python(script).communicate()[0].split() == ["6", "8", "10", "12"]


@pytest.mark.parametrize("dtype", ["f8", "f4", "u1", "?", ">i2", "f2", "c8"])
def test_gathers_in_one_run_or_two_or_none(dtype):
    for width in (5, 16, 37, 70):
        data = (np.random.default_rng(width).random((3, width)) * 2).astype(int).cumsum(1).astype(dtype)
        for work in (
            lambda xp, x: xp.roll(x, 3, 1),
            lambda xp, x: xp.pad(x, (2, 4), "wrap"),
            lambda xp, x: xp.pad(x, 3, "reflect"),
            lambda xp, x: x[:, xp.arange(50) // 20],
        ):
            np.testing.assert_array_equal(work(la, la.array(data)).numpy(), work(np, data), strict=True)
