"""A backward pass that repeats is stamped out. Nothing but its speed may show that."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_same, normal, real_strides
from test_autodiff import ELEMENTWISE, PROGRAMS, REAL_ELEMENTWISE, along, fractions, loss_of, slope

import lazyarr as la
from lazyarr import viz
from lazyarr.core import Subgraph, ancestry, forget_calls
from lazyarr.transforms.derivatives import checkpoints, stretches
from lazyarr.transforms.derivatives.backward import Sums

WARM = 4  # calls, after which even the parts of a stretch that was cut have their templates


@pytest.fixture
def rules_run(monkeypatch):
    """The `op` of each mark whose rule has run in Python, which begins by taking its cotangent."""
    ops, pop = [], Sums.pop

    def watched(sums, mark):
        if mark and mark.op is not None:
            ops.append(mark.op)
        return pop(sums, mark)

    monkeypatch.setattr(Sums, "pop", watched)
    return ops


def warmed(f, *args):
    for _ in range(WARM):
        f(*args)
    return f


def check_history_is_invisible(gradient, earlier, points):
    """The templates are made from other values than those that they then serve."""
    forget_calls()
    first = [each.numpy() for each in gradient(*points)]
    forget_calls()
    later = warmed(gradient, *earlier)(*points)
    for got, want in zip(later, first, strict=True):
        assert_same(got, want)
        assert real_strides(got) == real_strides(want)
    return later


def check_program(source, earlier, points):
    gradients = check_history_is_invisible(la.grad(loss_of(source, la), (0, 1)), earlier, points)
    directions = [normal(x.shape, x.dtype, seed=5 + k) for k, x in enumerate(points)]
    wanted = slope(loss_of(source, np), points, directions)
    assert float(along(gradients, directions, la)) == pytest.approx(wanted, rel=1e-6, abs=1e-8)


@pytest.mark.parametrize(
    ("source", "dtype"),
    [(each, "float64") for each in ELEMENTWISE + REAL_ELEMENTWISE] + [(each, "complex128") for each in ELEMENTWISE],
)
def test_each_map(source, dtype):
    check_program(source, [fractions(dtype, seed) for seed in (2, 3)], [fractions(dtype, seed) for seed in (0, 1)])


@pytest.mark.parametrize("longest", [3, stretches.MAX_MARKS])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_programs_in_stretches_of_any_length(name, dtype, longest, monkeypatch):
    monkeypatch.setattr(stretches, "MAX_MARKS", longest)
    x, y = (normal((4, 4), dtype, seed) for seed in (0, 1))
    check_program(PROGRAMS[name], (x * 1.01, y * 0.99), (x, y))


def network(xp, nn, kernel, gain, dense, images, labels):
    if xp is la:
        hidden = nn.max_pool(nn.gelu(nn.conv(images, kernel, padding="valid")), 2)
    else:
        planes = nn.conv2d(images.permute(0, 3, 1, 2), kernel.permute(3, 2, 0, 1))
        hidden = nn.max_pool2d(nn.gelu(planes), 2).permute(0, 2, 3, 1)
    rows = hidden.reshape(len(images), -1)
    centred = rows - rows.mean(1)[:, None]
    scores = nn.relu(centred / xp.sqrt((centred**2).mean(1)[:, None] + 1e-5) * gain) @ dense
    return -nn.log_softmax(scores, 1)[xp.arange(len(images)), labels].mean()


def network_inputs(batch, seed):
    shapes = (3, 3, 2, 4), (36,), (36, 5), (batch, 8, 8, 2)
    labels = np.random.default_rng(seed).integers(0, 5, batch)
    return [*(normal(shape, seed=seed + k) for k, shape in enumerate(shapes)), labels]


@pytest.mark.also_kernels
@pytest.mark.parametrize("batch", [4, 128])
def test_a_training_step_runs_no_rule_again_and_agrees_with_torch(batch, rules_run):
    torch = pytest.importorskip("torch")
    gradient = la.grad(lambda *args: network(la, la.nn, *args), (0, 1, 2))
    earlier, points = ([la.array(x) for x in network_inputs(batch, seed)] for seed in (0, 10))
    check_history_is_invisible(gradient, earlier, points)
    assert rules_run
    rules_run.clear()
    found = gradient(*points)
    assert not rules_run
    tensors = [torch.tensor(x, requires_grad=k < 3) for k, x in enumerate(network_inputs(batch, 10))]
    for got, want in zip(
        found, torch.autograd.grad(network(torch, torch.nn.functional, *tensors), tensors[:3]), strict=True
    ):
        assert_same(got, want.numpy(), rtol=1e-10)


def test_numbers_are_slots(rules_run):
    x = normal(5)
    gradient = warmed(la.grad(lambda x, k: (la.sin(x * k) / k).sum()), x, 2.0)
    rules_run.clear()
    for k in (0.5, 1.0, -3.0):
        assert_same(gradient(x, k), np.cos(x * k), rtol=1e-14)
    assert not rules_run


def test_a_rule_that_needs_a_value_is_the_only_one_to_run(rules_run):
    x = abs(normal(5)) + 1
    gradient = warmed(la.grad(lambda x, k: la.sin(la.exp(x) ** k).sum()), x, 2.5)
    for k in (1.5, 2.5, 5.0):  # the derivatives of the first and the last have operations of their own
        rules_run.clear()
        assert_same(gradient(x, k), np.cos(np.exp(x) ** k) * k * np.exp(x * k), rtol=1e-9)
        assert [op.name for op in rules_run] == ["power"]


def test_tapes_that_differ_only_a_little_share_no_template():
    x, y = normal((3, 3)), normal((3, 3), seed=1)
    sources = ["x * y - x", "x * y - y", "y * x - x", "x.T * y - x", "x[0] * y - x", "x[1] * y - x", "x.sum(0) * y"]
    for source in [*sources, "x.sum(1) * y"] * 3:
        directions = [normal((3, 3), seed=seed) for seed in (5, 6)]
        found = along(la.grad(loss_of(source, la), (0, 1))(x, y), directions, la)
        assert float(found) == pytest.approx(slope(loss_of(source, np), (x, y), directions), rel=1e-6)


def test_cotangents_of_any_layout_and_results_of_ones_own():
    x = normal((3, 3))
    _, pull = la.vjp(lambda x: la.sin(x)[::-1], x)
    for g in [normal((3, 3), seed=1), normal((3, 3), seed=2).T, np.broadcast_to(normal(3), (3, 3))] * 3:
        for given in (g, la.array(g)):
            (found,) = pull(given)
            assert_same(found, g[::-1] * np.cos(x), rtol=1e-14)
            found[...] = 0


def test_the_cotangent_of_a_number_may_be_indexed():
    for _ in range(WARM):
        assert_same(la.grad(lambda x: (x[None][[0, 0]] * 3).sum() + x)(2.0), 7.0)


def test_higher_orders():
    x = normal(4)
    third = la.grad(lambda x: la.grad(lambda x: la.grad(lambda x: la.sin(2 * x).sum())(x).sum())(x).sum())
    (found,) = check_history_is_invisible(lambda x: [third(x)], [x + 1], [x])
    assert_same(found, -8 * np.cos(2 * x), rtol=1e-14)


def test_an_inner_derivative_that_has_a_template_is_still_differentiated():
    images, kernel = la.array(normal((1, 5, 1))), la.array(normal((3, 1, 1), seed=1))
    inner = la.grad(lambda kernel: (la.nn.conv(images, kernel) ** 2).sum())
    outer = la.grad(lambda kernel: inner(kernel).sum())
    wanted = inner(la.ones_like(kernel)).numpy()  # the Hessian of a quadratic is symmetric, and its gradient linear
    warmed(inner, kernel)
    assert_same(warmed(outer, kernel)(kernel), wanted, rtol=1e-12)


def test_custom_rules_run_each_time_and_checkpoints_change_nothing(monkeypatch, rules_run):
    monkeypatch.setattr(checkpoints, "WORTH_DROPPING", 0)
    factors, x = iter(range(1, 9)), normal(6)
    scaled = la.custom_vjp(lambda x: x)
    scaled.defvjp(lambda x: (x, None), lambda _, g: g * next(factors))
    gradient = la.grad(lambda x: la.exp(scaled(la.checkpoint(la.sin)(x * 2))).sum())
    for factor in range(1, 6):
        rules_run.clear()
        assert_same(gradient(x), np.exp(np.sin(2 * x)) * factor * np.cos(2 * x) * 2, rtol=1e-14)
    assert all(map(callable, rules_run))


def test_errors_come_at_every_call():
    def scattered(x):
        la.multiply.at(y := x + 1, [0, 0], x[:2])
        return y.sum()

    for _ in range(WARM):
        with pytest.raises(TypeError, match="median"):
            la.grad(lambda x: la.sin(la.median(x * 2)))(normal(5))
        with pytest.raises(TypeError, match=r"no derivative.*test_backward_templates"):
            la.grad(scattered)(normal(5))
    gradient = warmed(la.grad(lambda a: la.linalg.det(a * 2) * 3), np.eye(2))
    with pytest.raises(np.linalg.LinAlgError):
        gradient(np.ones((2, 2)))


def test_each_function_keeps_its_own_lines_in_pictures():
    def one(x):
        y = la.nn.softmax(x @ x)
        return la.tanh(y).sum()

    def other(x):
        return la.tanh(la.nn.softmax(x @ x)).sum()

    def drawn(f):
        graph = viz.to_networkx(la.grad(f)(la.array(normal((4, 4)))))
        return sorted((each["name"], each["line"]) for _, each in graph.nodes(data=True) if "grad(" in each["name"])

    pytest.importorskip("networkx")
    wanted = drawn(other)
    assert ("grad(softmax)", other.__code__.co_firstlineno + 1) in wanted
    warmed(drawn, one)
    assert drawn(other) == wanted


def test_threads_share_templates():
    gradient = la.grad(lambda x, k: la.sin(x * k).sum())

    def work(k):
        for seed in range(30):
            x = normal(5 + seed % 3, seed=seed)
            assert_same(gradient(x, k), k * np.cos(x * k), rtol=1e-14)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [1.5, 2.5, 3.5, 4.5]))


def test_the_cache_holds_no_values():
    gradient, nodes = la.grad(lambda x, y: (la.exp(x) * y * 1.25).sum()), []
    for _ in range(WARM):
        found = gradient(la.array(normal(7)), la.array(normal(7)))
        nodes += [weakref.ref(node) for node in ancestry([found._cell.node]) if node.shape or node.stored]
    del found
    assert not any(node() for node in nodes)


def test_the_cache_is_bounded():
    gradient = la.grad(lambda x: la.sin(x).sum())
    for size in range(1, 700):
        gradient(x := la.array(np.ones(size)))
        gradient(x)
    assert 0 < sum(type(each) is Subgraph for each in gc.get_objects()) <= 512


@pytest.mark.parametrize("name", ["relu", "gelu", "mish", "softplus", "softmax", "log_softmax"])
def test_an_activations_template_serves_under_grad(name):
    """It is made where nothing is marked, and must yet keep what `stop_gradient` holds constant."""
    activation, x, weights = getattr(la.nn, name), la.array(normal((6, 9))), la.array(normal((6, 9), seed=1))
    gradient = la.grad(lambda x: (activation(x) * weights).sum())
    wanted = gradient(x).numpy()
    warmed(activation, x)
    assert_same(warmed(gradient, x)(x), wanted)
