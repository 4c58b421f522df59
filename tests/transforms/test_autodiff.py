"""Derivatives, against finite differences of NumPy's own results. test_against_torch.py has another oracle."""

import gc
import tracemalloc
import weakref
from collections import namedtuple

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from support import assert_same, counting, kinds, normal

import lazyarr as la
from lazyarr.devices.libraries import LIBRARY
from lazyarr.scheduler.operations import OPERATIONS
from lazyarr.transforms.derivatives import library_derivatives, map_derivatives

pytestmark = pytest.mark.also_kernels


def loss_of(source, xp):
    """The statements set `r`, whose elements each count differently."""

    def loss(x, y):
        names = {"xp": xp, "x": x + 0, "y": y + 0}
        exec(source if "r =" in source else f"r = {source}", names)
        r = xp.asarray(names["r"])
        return xp.sum(xp.real(xp.sin(r * 0.3) * normal(r.shape, r.dtype, seed=9)))

    return loss


def slope(f, points, directions, step=1e-4):
    """Along a direction, to fourth order."""
    at = [f(*(x + k * step * d for x, d in zip(points, directions, strict=True))) for k in (-2, -1, 1, 2)]
    return (at[0] - 8 * at[1] + 8 * at[2] - at[3]) / (12 * step)


def along(gradients, directions, xp):
    return sum(xp.real(xp.vdot(g, d)) for g, d in zip(gradients, directions, strict=True))


def check_derivatives(source, *points, second=True):
    directions = [normal(x.shape, x.dtype, seed=5 + k) for k, x in enumerate(points)]
    first = la.grad(loss_of(source, la), (0, 1))
    gradients = first(*points)
    assert [(g.shape, g.dtype) for g in gradients] == [(x.shape, x.dtype) for x in points]
    wanted = slope(loss_of(source, np), points, directions)
    assert float(along(gradients, directions, la)) == pytest.approx(wanted, rel=1e-6, abs=1e-8)
    if second:
        others = [d[::-1] for d in directions]
        curvature = la.grad(lambda *args: along(first(*args), others, la), (0, 1))(*points)
        wanted = slope(lambda *args: float(along(first(*args), others, la)), points, directions)
        assert float(along(curvature, directions, la)) == pytest.approx(wanted, rel=1e-5, abs=1e-7)


UNARY = "positive negative conjugate absolute sign square sqrt reciprocal exp exp2 expm1 log log2 log10 log1p"
UNARY += " sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arctanh real imag angle sinc"
REAL_UNARY = "fabs floor ceil trunc rint cbrt degrees radians"
BINARY = "add subtract multiply divide power float_power maximum minimum"
REAL_BINARY = "fmax fmin hypot arctan2 logaddexp logaddexp2 remainder fmod floor_divide copysign heaviside"
ELEMENTWISE = [f"xp.{name}(x)" for name in UNARY.split()] + [f"xp.{name}(x, y)" for name in BINARY.split()]
ELEMENTWISE += ["xp.arccosh(x + 1)", "x**3 + 2**y + x**0 + y**4", "xp.where(x.real > 0.5, x, y[0])", "x * y[1, 1]"]
REAL_ELEMENTWISE = [f"xp.{name}(x)" for name in REAL_UNARY.split()] + [f"xp.{n}(x, y)" for n in REAL_BINARY.split()]
REAL_ELEMENTWISE += ["xp.ldexp(x, 3) + xp.frexp(y)[0] + xp.modf(x * 5)[0]", "xp.clip(x, 0.3, y)"]


def fractions(dtype, seed):
    size = np.random.default_rng(seed).uniform(0.15, 0.85, (3, 4))
    return size * np.exp(1j * normal((3, 4), seed=seed)) if dtype == "complex128" else size


@pytest.mark.parametrize(
    ("source", "dtype"),
    [(each, "float64") for each in ELEMENTWISE + REAL_ELEMENTWISE] + [(each, "complex128") for each in ELEMENTWISE],
)
def test_elementwise(source, dtype, default_mode):
    check_derivatives(source, fractions(dtype, 0), fractions(dtype, 1))


def test_every_row_that_gives_floats_from_floats_has_a_rule():
    of_integers = {"pcg64", "uniform", "normal", "integer", "checked_index", "checked_position", "frexp_exponent"}
    for name in OPERATIONS.keys() - map_derivatives.RULES.keys() - of_integers:
        has_floats = not hasattr(np, name) or any(loop[-1] in "efd" for loop in getattr(np, name).types)
        assert not has_floats, f"{name} needs a line in map_derivatives.py"
    assert library_derivatives.RULES.keys() <= LIBRARY.keys()


PROGRAMS = {
    "views": "r = x.T[::-1, 1:3].reshape(-1) * x[2, 1] + xp.broadcast_to(y[:, :1], (4, 2)).ravel() + x.diagonal()[1]",
    "windows": "r = xp.lib.stride_tricks.sliding_window_view(x * y, (2, 3)) ** 2",
    "writes": "v = x[1:]; v *= y[:-1]; x[0] = x[2] * 3; x[:, ::2] += 1; x.T[1, 2] = y[0, 0] ** 2; r = x",
    "elements": "r = xp.zeros(4, x.dtype)\nfor i in range(12): r[i % 4] = r[(i + 1) % 4] * x[i % 4, 1] + y[0, i % 3]",
    "gathers": "r = x[[0, 2, 0, -1], 1:] * y[xp.array([[1], [1], [3], [0]]), [0, 0, 2]] + x[x.real > 0].sum()",
    "scatters": "x[[1, 1, 3], ::2] = y[:3, :2] ** 2; xp.add.at(x, ([0, 0], [1, 1]), y[0, :2]); x[y > 1] = 0; r = x",
    "joins": "r = xp.concatenate([x, xp.roll(y, 1, 1), xp.pad(x[1:3, 1:3], 1, 'reflect'), [[y[0, 0], 1, 2, x[1, 1]]]])",
    "reductions": "r = x.sum(0) * y.max(1) + x.var(1) + y.min() * xp.linalg.norm(x) + y.mean(where=x.real > 0)",
    "products of zeros": "x[0, 1] = x[1, :2] = 0; r = x.prod(1) + y.T.prod() + x.cumprod(1)[:, 2] + y.prod(0)",
    "scans": "r = x.cumsum(0) * y.T.cumprod(1) + xp.sort(x, 0) + xp.repeat(y, [2, 0, 1, 1], 1)",
    "matrix products": "b = xp.stack([x, y]); r = (b @ y)[1] @ x[0] + (y[1] @ b).sum(0) + x[0] @ y[0] + (x @ b)[0, 1]",
    "einsum": "r = xp.einsum('ij,jk,kk->ik', x, y, x) + xp.tensordot(x, y, 2) + xp.cross(x[:, :3], y[0, :3]).sum()",
    "transforms": "r = xp.fft.ifft(xp.fft.fft2(x) * y, 6, 0, 'ortho')[1:5] + xp.fft.fft(y, 3)[:, :1]",
    "real transforms": "s = xp.fft.rfft(x.real, 5); r = xp.fft.irfft(s * y[:, :3], 6)[:, :4] + xp.fft.irfft(y, 4, 0)",
    "solvers": "a = x + 4 * xp.eye(4); r = xp.linalg.solve(a, y) + xp.linalg.inv(a) + xp.linalg.solve(a.T, y[0])",
    "determinants": "s, d = xp.linalg.slogdet(xp.stack([x, y])); r = s * d + xp.linalg.det(x)",
    "cholesky": "a = x @ x.T.conj() + xp.eye(4); r = xp.linalg.cholesky(a) + xp.linalg.cholesky(a, upper=True) * y",
}


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_programs_to_second_order(name, dtype, default_mode):
    check_derivatives(PROGRAMS[name], normal((4, 4), dtype), normal((4, 4), dtype, 1))


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_programs_in_kernels(name, any_kernels):
    with counting() as counts:
        check_derivatives(PROGRAMS[name], normal((4, 4)), normal((4, 4), seed=1), second=False)
    assert counts.kernels_launched


def test_a_product_has_its_derivative_at_a_zero():
    x = np.array([[2.0, 0, 3], [0, 5, 0]])
    assert la.grad(lambda x: x.prod(1).sum())(x).tolist() == [[0, 6, 0], [0, 0, 0]]
    assert la.grad(lambda x: x.cumprod(1).sum())(x).tolist() == [[1, 8, 0], [6, 0, 0]]


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex64", "int8"])
def test_writes_that_add_run_in_kernels(dtype, any_kernels):
    rows, values, wanted = np.arange(90) ** 2 % 7, np.arange(90 * 37).reshape(90, 37) % 5, np.zeros((7, 37), dtype)
    x = la.zeros((7, 37), dtype)
    for xp, total in ((la, x), (np, wanted)):
        xp.add.at(total, rows, xp.asarray(values, dtype) * 2)
        xp.add.at(total.T, (rows, rows), xp.asarray(values[:, 1], dtype))
    assert set(kinds(x)) <= {"kernel", "transfer"}
    assert_same(x, wanted)


def test_trees_numbers_and_options():
    Layer = namedtuple("Layer", "w b")

    def loss(scale, layers, x, unused=None):
        return (scale * (x @ layers["a"][0].w + layers["a"][0].b)).sum() * layers["z"], {"rows": len(x), "x": x * 2}

    w, x = normal((3, 2), "float32").T.copy().T, normal((5, 3))
    (value, aux), (of_layers, of_scale) = la.value_and_grad(loss, (1, -3), has_aux=True)(
        2.0, {"a": [Layer(w, np.ones(2))], "z": 3.0, "none": None}, x
    )
    assert_same(value, 6 * (x @ w + 1).sum(), 1e-12)
    assert_same(of_scale, 3 * (x @ w + 1).sum(), 1e-12)
    assert_same(of_layers["a"][0].w, np.float32(6 * x.sum(0)[:, None].repeat(2, 1)), 1e-6)
    assert (of_layers["a"][0].b.tolist(), of_layers["none"], aux["rows"]) == ([30, 30], None, 5)
    assert la.grad(lambda x, y: y.sum())(x, x).tolist() == np.zeros_like(x).tolist()
    assert la.grad(la.grad(la.grad(lambda t: t**5)))(2.0) == 240
    assert la.grad(lambda a: a * la.grad(lambda b: a * b * b)(a))(3.0) == 54


def test_vjp_may_be_called_again_and_the_arguments_stay_as_they_were():
    def f(x):
        x *= 2
        return {"a": x * x, "b": (x.sum(), x.argmax())}

    x = la.arange(3.0)
    result, pull = la.vjp(f, x)
    assert (x.tolist(), result["a"].tolist()) == ([0, 1, 2], [0, 4, 16])
    assert pull({"a": [1.0, 1, 1], "b": None})[0].tolist() == [0, 8, 16]
    assert pull({"a": None, "b": (1.0, None)})[0].tolist() == [2, 2, 2]
    with pytest.raises(ValueError, match=r"vjp.*shape \(2,\).*\(3,\)"):
        pull({"a": [1.0, 1], "b": None})
    with pytest.raises(ValueError, match="vjp: a dict"):
        pull([1.0])


def test_stop_gradient():
    assert la.grad(lambda x: (x * la.stop_gradient({"x": x})["x"]).sum())(la.arange(3.0)).tolist() == [0, 1, 2]


def test_the_backward_pass_is_lazy_and_fuses_with_the_forward_one(any_kernels):
    x = la.array(normal((40, 50))).eval()
    with counting() as counts:
        value, gradient = la.value_and_grad(lambda x: la.sum(la.tanh(x) * x))(x)
    assert not counts.kernels_launched
    assert kinds(value, gradient) == ["kernel"]
    assert la.plan(value, gradient).peak_bytes == x.nbytes + 8
    la.eval(value, gradient)
    x = x.numpy()
    assert_same(value, np.sum(np.tanh(x) * x), 1e-13)
    assert_same(gradient, np.tanh(x) + x / np.cosh(x) ** 2, 1e-13)


@pytest.mark.parametrize("jit", ["auto", "always"])
def test_reads_and_flushes_do_not_cut_the_derivative(jit, monkeypatch, capsys):
    def f(x):
        for step in range(700):
            x = x * 1.001 + x[step % 3] * 0.0001
            if not step % 90 and x.sum() > 0:
                print(x, f"{x[0]:.3f}", la.stop_gradient(x).numpy(), x.eval()[1])
        return x[0] ** x[1:2].eval()[0]

    monkeypatch.setenv("LAZYARR_JIT", jit)
    x, direction = np.array([0.5, 0.6, 0.7]), normal(3)
    wanted = slope(lambda x: float(f(la.array(x))), [x], [direction])
    assert float(la.grad(f)(x) @ direction) == pytest.approx(wanted, rel=1e-7)


def test_a_hot_array_keeps_its_derivative(default_mode):
    x = la.array(normal((30, 4)))
    for _ in range(20):
        x[0]
    assert_same(la.grad(lambda w: sum((row * w).sum() for row in x))(x[0]), normal((30, 4)).sum(0), 1e-14)
    assert_same(la.grad(lambda x: sum((row * row[0]).sum() for row in x))(x)[:, 1], normal((30, 4))[:, 0])


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ("r = la.median(x) + x.sum()", "median"),
        ("r = np.interp(0.5, x, x) * x[0]", "interp"),
        ("r = scipy.special.gamma(x).sum()", "gamma"),
        ("y = x * 1; la.put(y, [0], 1); r = y.sum()", "put"),
        ("y = la.zeros(3); la.copyto(y, x); r = y @ x", "copyto"),
        ("r = la.apply(np.sin, x).sum()", "apply"),
        ("r = la.vectorize(lambda v: v * v)(x).sum()", "vectorize"),
        ("r = la.linalg.eigh(la.diag(x))[0].sum()", "eigh"),
        ("r = la.arange(x[0], 9).sum()", "arange"),
        ("y = x * 1; la.maximum.at(y, [0], 9.0); r = y.sum()", "at"),
        ("r = scipy.linalg.toeplitz(x).sum() + x.sum()", "<string>:1"),
        ("r = float(x[0]) ** 2", "<string>:1"),
        ("r = np.array([x[0] * x[1], x[2]]).sum() + x[0]", "NumPy array at <string>:1"),
        ("a = np.zeros(3); a += x; r = a @ x", "NumPy array"),
        ("r = x[0] * la.float32(x[1])", "NumPy array"),
        ("r = x[0] + la.random.exponential(x[1])", "exponential"),
    ],
)
def test_a_step_with_no_derivative_is_named(source, named):
    def f(x):
        exec(source, globals(), names := {"x": x})
        return names["r"]

    with pytest.raises(TypeError, match=f"grad: .*{named}"):
        la.grad(f)(np.array([1.0, 2, 3]))


def test_a_step_with_no_derivative_may_be_off_the_path():
    assert la.grad(lambda x: (x * la.stop_gradient(la.median(x)) * (la.median(x) > 0)).sum())(la.arange(3.0))[0] == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: la.grad(lambda x: x)(la.ones(3)), r"one real number.*\(3,\)"),
        (lambda: la.grad(lambda x: x * 1j)(1.0), "complex128"),
        (lambda: la.grad(la.sum)(la.arange(3)), "int64"),
        (lambda: la.grad(la.sum, 1)(la.ones(3)), "argnums"),
        (lambda: la.grad(la.sum, has_aux=True)(la.ones(3)), "pair"),
        (lambda: la.grad(la.custom_vjp(la.sin))(1.0), "defvjp"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(TypeError, match=message):
        call()


def test_custom_vjp(any_mode):
    @la.custom_vjp
    def log_gamma(x, scale):
        return la.apply(scipy.special.gammaln, x) * scale, x.argmax()

    log_gamma.defvjp(
        lambda x, scale: (log_gamma(x, scale), (x, scale)),
        lambda saved, g: (g[0] * la.apply(scipy.special.digamma, saved[0]) * saved[1], None),
    )
    x = abs(normal((3, 4))).T + 1
    assert_same(la.grad(lambda x: log_gamma(x * 2, 3.0)[0].sum())(x), 6 * scipy.special.digamma(2 * x), 1e-14)
    assert_same(log_gamma(la.array(x), 1)[0], scipy.special.gammaln(x))


def test_a_custom_derivative_has_one_too():
    sine = la.custom_vjp(lambda x: la.array(np.sin(x.numpy())))
    sine.defvjp(lambda x: (sine(x), x), lambda x, g: g * la.cos(x))
    assert float(la.grad(la.grad(lambda x: sine(x) ** 2))(0.3)) == pytest.approx(2 * np.cos(0.6))


def test_a_custom_derivative_takes_no_attribute_of_its_function():
    class Doubled:
        def __init__(self, f):
            self._f = f

        def __call__(self, x):
            return self._f(x) * 2

    assert la.custom_vjp(Doubled(la.square))(la.array(3.0)) == 18


def simulation(wrap, size, segments, steps):
    def loss(u, rate):
        rng = la.random.threefry(0)  # whose draws are lazy at every size

        @wrap
        def segment(u, clock):
            for _ in range(steps):
                u[1:-1] += rate * la.tanh(u[2:] - 2 * u[1:-1] + u[:-2]) * rng.random(size - 2)
            return clock + u[1]

        clock = 0.0
        for _ in range(segments):
            clock = segment(u, clock)
        return (u * u).sum() * clock

    return loss


def test_a_checkpoint_may_read_write_and_draw_anything(monkeypatch, default_mode):
    def loss(u, weights, wrap):
        rng, state = la.random.default_rng(0), {"u": u}

        def step(a, b):
            a *= weight
            state["u"] = la.sin(state["u"]) * rng.exponential(size=4) + rng.normal() * b.sum()

        for weight in weights:  # noqa: B007
            wrap(step)(state["u"][:3], state["u"][1:])
        return state["u"].sum()

    monkeypatch.setattr("lazyarr.transforms.derivatives.checkpoints.WORTH_DROPPING", 0)
    found = [la.grad(loss, (0, 1))(normal(4), normal(3), wrap) for wrap in (la.checkpoint, lambda f: f)]
    for mine, theirs in zip(*found, strict=True):
        assert_same(mine, theirs.numpy(), 1e-13)


def test_a_number_stays_one_and_corners_have_no_nan():
    def growth(start):
        value = start
        value *= 1.5
        return value - start

    assert list(map(float, la.value_and_grad(growth)(2.0))) == [1, 0.5]
    assert la.grad(lambda x: la.linalg.norm(x) + x.std())(la.zeros(2)).tolist() == [0, 0]
    holed = np.array([1, np.nan, 3])
    assert la.grad(lambda x: la.nanvar(x) + x.var(where=x == x))(holed).tolist() == [-2, 0, 2]
    assert la.grad(lambda x: print(x) or la.floor(x).sum())(holed).tolist() == [0, 0, 0]


def test_a_checkpoint_changes_no_derivative(monkeypatch, default_mode):
    monkeypatch.setattr("lazyarr.transforms.derivatives.checkpoints.WORTH_DROPPING", 0)

    def first(wrap, u):
        return la.grad(simulation(wrap, 9, 3, 2), (0, 1))(u, 0.3)

    u = normal(9)
    for mine, theirs in zip(first(la.checkpoint, u), first(lambda f: f, u), strict=True):
        assert_same(mine, theirs.numpy(), 1e-13)
    second = (la.grad(lambda u, wrap=wrap: first(wrap, u)[1])(u) for wrap in (la.checkpoint, lambda f: f))
    assert_same(next(second), next(second).numpy(), 1e-12)


@pytest.mark.long
def test_a_checkpoint_bounds_memory(default_mode):
    peaks = []
    for wrap in (lambda f: f, la.checkpoint):
        la.devices.empty_pool()
        tracemalloc.start()
        la.eval(la.grad(simulation(wrap, 1 << 17, 10, 10))(normal(1 << 17), 0.3))
        peaks.append(tracemalloc.get_traced_memory()[1] >> 20)
        tracemalloc.stop()
    assert peaks[0] > 90
    assert peaks[1] < 50


def test_nothing_is_kept_afterwards():
    gc.disable()
    try:
        inner = []
        value, gradient = la.value_and_grad(lambda x: inner.append(weakref.ref((y := la.exp(x))._cell.node)) or y @ y)(
            la.ones(3)
        )
        la.eval(value, gradient)
        assert inner[0]() is None
        assert not (value * 2)._cell.node.marks
    finally:
        gc.enable()


def test_a_convolution_keeps_a_shared_operand_as_it_was():
    images = np.ones((1, 4, 1))

    def loss(kernel):
        total = la.nn.conv(la.asarray(images), kernel).sum()
        images[:] = 5
        return total

    assert_same(la.grad(loss)(np.ones((1, 1, 1))), np.full((1, 1, 1), 4.0))
