"""FFT, LAPACK, histograms and ufunc methods: lazy steps with NumPy's results."""

import numpy as np
import pytest
from support import assert_same, check, counting, from_vast_source, kinds, normal, sample

import lazyarr as la
from lazyarr.devices.libraries import LIBRARY

pytestmark = pytest.mark.also_kernels


def flattened(answer):
    many = isinstance(answer, tuple | list)
    return tuple(x for each in answer for x in flattened(each)) if many else (answer,)


def check_lazily(expression, monkeypatch, rtol=0.0, may_fail=False, **arrays):
    """What its data can make fail runs at its line, with what it needs."""
    monkeypatch.setenv("LAZYARR_FALLBACK", "error")
    function = eval(f"lambda xp, {', '.join(arrays)}: ({expression})")
    pending = [la.array(x) + 0 for x in arrays.values()]
    with counting() as counts:
        mine = function(la, *pending)
    assert may_fail or not (counts.host_steps or counts.kernels_launched)
    assert type(mine) is type(function(np, *arrays.values())) or isinstance(mine, la.Array)
    check(lambda *args: flattened(function(*args)), *arrays.values(), rtol=rtol)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
@pytest.mark.parametrize(
    "expression",
    [
        "xp.fft.fft(x), xp.fft.ifft(x.T, 9, 1, 'ortho'), xp.fft.fft(x * 1j + 1, 4, norm='forward'), xp.fft.fft(x[:0])",
        "xp.fft.irfft(xp.fft.rfft(x, axis=1), 5, 1), xp.fft.hfft(x * 1j), xp.fft.ihfft(x[::-1], 7, norm='ortho')",
        "xp.fft.fftn(x), xp.fft.ifft2(x.T), xp.fft.fftn(x, (3, -1), (2, 0)), xp.fft.fft2(x, axes=(1, 1))",
        "xp.fft.irfftn(xp.fft.rfftn(x)), xp.fft.irfft2(xp.fft.rfft2(x, (4, 9)), (4, 9), norm='ortho')",
        "xp.fft.fftshift(x), xp.fft.ifftshift(x, 1), xp.fft.fftfreq(5, 0.1), xp.fft.fftfreq(6), xp.fft.rfftfreq(7, 2)",
    ],
)
def test_transforms(expression, dtype, monkeypatch):
    check_lazily(expression, monkeypatch, x=sample((3, 5, 6), dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize(
    "expression",
    [
        "xp.linalg.solve(a, b), xp.linalg.solve(a, b[0, :, 0]), xp.linalg.solve(a[0], b), xp.linalg.inv(a.mT)",
        "xp.linalg.cholesky(a @ a.mT.conj(), upper=True), xp.linalg.det(a), xp.linalg.det(a[0]), xp.linalg.pinv(b)",
        "xp.linalg.svd(b, False), xp.linalg.svd(b[0], compute_uv=False), xp.linalg.qr(b), xp.linalg.qr(b, 'r')",
        "xp.linalg.eigh(a, 'U'), xp.linalg.eigvalsh(a), xp.linalg.eig(a * 1j), xp.linalg.slogdet(a[1])",
        "xp.linalg.cond(a), xp.linalg.matrix_rank(b), xp.linalg.norm(b, 2, (1, 2), keepdims=True)",
        "xp.linalg.matrix_norm(b, ord='nuc'), xp.linalg.norm(b[0], -2), xp.linalg.vecdot(a, a)",
        "[xp.linalg.matrix_power(a, n) for n in (0, 1, 5, -2)], xp.linalg.multi_dot([b[0, :, 0], a[0], a[1], b[1]])",
        "xp.linalg.trace(a, offset=1), xp.linalg.diagonal(a), xp.linalg.outer(b[0, 0], a[0, 0])",
        "xp.linalg.vector_norm(b, axis=(0, 2), ord=1), xp.linalg.cross(b, b[0, 0]), xp.cross(b.T, b[0, 0], axisa=0)",
        "xp.linalg.svd(a)",
    ],
)
def test_linear_algebra(expression, dtype, monkeypatch):
    a, b = normal((2, 4, 4), dtype) + 3 * np.eye(4, dtype=dtype), normal((2, 4, 3), dtype, 1)
    check_lazily(expression, monkeypatch, 1e-4 if dtype == "float32" else 1e-12, may_fail=True, a=a, b=b)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize(
    "expression",
    [
        "xp.histogram(x), xp.histogram(x, 4, (-3, 3), True), xp.histogram(x, [-9, 0, 2, 9], weights=x * 0.5)",
        "xp.histogram(x, 7, (xp.float32(0), xp.float32(1))), xp.histogram(x, 7, (0, 1))",
        "xp.histogram(x[:, 0], xp.linspace(x.min(), x.max(), 5))",
        "[each + 0 for each in xp.histogram2d(x[:, 0], x[:, 1], (3, 4))]",
        "[(h := xp.histogramdd(x, 2, [(-5, 5)] * 3, weights=abs(x[:, 0]) / 2))[0] + 0, h[1]]",
    ],
)
def test_histograms(expression, dtype, monkeypatch):
    check_lazily(expression, monkeypatch, may_fail="histogram(x, 7" not in expression, x=sample((50, 3), dtype))


@pytest.mark.parametrize(
    "expression",
    [
        "xp.add.accumulate(x), xp.multiply.accumulate(x, 1, float), xp.maximum.accumulate(x.T, -1)",
        "xp.subtract.accumulate(x), xp.logical_or.accumulate(x > 5), xp.bitwise_xor.reduce(x.T, (0, 2), keepdims=True)",
        "xp.gcd.reduce(x.T, 1), xp.logaddexp.reduce(x / 2, None), xp.add.reduce(x, 1, 'int8', initial=3, where=x > 0)",
        "x.mean(1, where=x != 0), x.var(where=x > 0, ddof=1), xp.std(x, (0, 2), keepdims=True, where=x[0, 0] < 9)",
        "xp.cumulative_sum(x, axis=-1, include_initial=True), xp.cumulative_prod(x[0, 0], include_initial=True)",
        "xp.searchsorted(x[0, 0], x[1], sorter=xp.argsort(x[0, 0]))",
    ],
)
def test_ufunc_methods_and_their_kin(expression, monkeypatch):
    check_lazily(expression, monkeypatch, 1e-14, x=sample((3, 4, 5), "int16"))


def test_more_reductions_that_pass_over_nan(any_mode, monkeypatch):
    x = np.where(sample((6, 40), seed=1) > 4, np.nan, sample((6, 40)))
    check_lazily("xp.nanargmax(x), xp.nanargmin(x, 1, keepdims=True)", monkeypatch, may_fail=True, x=x)
    expression = "xp.nancumsum(x, 0), xp.nansum(x, where=x > 0)"
    check_lazily(expression + ", xp.nanmean(x, 1, where=x > 0), xp.nanstd(x, where=x < 5)", monkeypatch, 1e-14, x=x)
    x[3] = np.nan
    with pytest.raises(ValueError, match=r"nanargmax: All-NaN.*test_libraries"):
        la.nanargmax(x, 1)


def test_at_counts_every_repeat(any_mode, monkeypatch):
    def program(xp, x, rows):
        before = x + 0
        xp.add.at(x, rows, x[0])
        xp.maximum.at(x.T, (slice(1, None), rows[:, None]), 4.5)
        np.multiply.at(x[::-1], (rows, rows), xp.arange(5))
        x[1].sort()
        return before

    monkeypatch.setenv("LAZYARR_FALLBACK", "error")
    check(program, sample((4, 6)), np.array([1, 3, 1, -3, 0]))


def test_at_is_a_library_step_in_place():
    x = la.array(np.zeros(10_000))
    la.subtract.at(x, [1, 1], -2.0)
    assert (kinds(x), la.plan(x).peak_bytes) == (["library"], 0)
    with pytest.raises(IndexError):
        la.add.at(x, [0, 10_000], 1)
    assert x.sum() == 4


def test_the_steps_run_on_every_device(any_mode):
    def program(xp, x):
        smooth = xp.fft.irfft(xp.fft.rfft(x) * xp.exp(-xp.fft.rfftfreq(8)))
        return *xp.linalg.eigh(smooth @ smooth.T), xp.histogram(x, 3)[0] * 2

    check(program, normal((3, 8)), rtol=1e-9)


def test_a_factorisation_runs_once_for_all_of_its_results(monkeypatch):
    calls, eigh = [], LIBRARY["linalg.eigh"]
    monkeypatch.setitem(LIBRARY, "linalg.eigh", lambda *args, **options: calls.append(eigh(*args, **options)))
    values, vectors = la.linalg.eigh(la.array(normal((9, 9))))
    assert len(calls) == 1
    assert_same(values.sum(), np.trace(normal((9, 9))), 1e-12)
    assert_same(vectors @ vectors.T, np.eye(9), 1e-12)
    assert len(calls) == 1


def test_a_singular_matrix_raises_where_the_program_waits_for_it():
    def is_definite(a):
        try:
            (lambda: la.linalg.cholesky(a))()
        except Exception:
            return False
        return True

    def inverse(a):
        return la.linalg.inv(a)

    assert (is_definite(la.eye(3)), is_definite(-la.eye(3))) == (True, False)
    with pytest.raises(la.linalg.LinAlgError):
        inverse(la.ones((3, 3)))


def test_one_from_a_vast_source_raises_at_eval_and_names_the_line():
    x = la.linalg.solve(from_vast_source(np.ones((3, 3))), la.ones(3))
    with pytest.raises(ValueError, match=r"solve: Singular matrix.*test_libraries.py") as caught:
        x.eval()
    assert caught.type.__module__ == "numpy.linalg"


@pytest.mark.parametrize(
    "mistake",
    [
        *("xp.linalg.inv(x)", "xp.linalg.solve(x @ x.T, x.T)", "xp.linalg.det(x[0])", "xp.linalg.qr(x, 'bogus')"),
        *("xp.fft.fft(x, 0)", "xp.fft.fft(x, norm='bogus')", "xp.fft.rfft(x * 1j)", "xp.fft.fft(x, axis=2)"),
        *("xp.histogram(x, 0)", "xp.histogram(x, [2, 1])", "xp.histogram(x, weights=x.T)", "xp.linalg.svd(x, no=1)"),
        *("xp.bitwise_or.at(x, [0], 1)", "xp.subtract.reduce(x, None)", "xp.cumulative_sum(x)"),
    ],
)
def test_mistakes_raise_at_the_call(mistake):
    with pytest.raises((ValueError, TypeError, IndexError)) as numpys:
        eval(mistake, {"xp": np, "x": np.ones((2, 3))})
    with pytest.raises(numpys.type):
        eval(mistake, {"xp": la, "x": la.ones((2, 3))})


def test_lines_are_shared_among_threads_with_the_same_result():
    def program(xp, x):
        return xp.fft.fft2(x), xp.fft.irfft(x.T, 50, 1), xp.sort(x, 1), xp.argsort(x, 0), xp.fft.rfft(x.ravel())

    check(program, normal((3, 171, 150)))
