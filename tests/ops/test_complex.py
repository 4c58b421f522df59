"""Complex numbers in kernels: every ufunc on corners and branch cuts, reductions, and the parts as views."""

import sys

import numpy as np
import pytest
from support import COMPLEXES, assert_same, check, counting, kinds, normal, sample

import lazyarr as la

pytestmark = pytest.mark.also_kernels

UFUNCS = {f.__name__: f for f in vars(np).values() if isinstance(f, np.ufunc) and not f.signature}
NAMES = sorted(name for name, f in UFUNCS.items() if any(loop.startswith("D") for loop in f.types))
ELEMENTARY = {name for name in NAMES if name.startswith(("exp", "arc", "sin", "cos", "tan", "sqrt"))}
ELEMENTARY |= {"log", "log2", "log10", "log1p", "sign"}
POWERS = {"power", "float_power"}
HAS_CARELESS_FORMULAS = sys.platform == "win32"  # where NumPy's overflow, cancel and lose zeros, and are no oracle


def grid(sizes, dtype):
    line = np.array([*sizes, *(-np.array(sizes)), np.nan], np.finfo(dtype).dtype)
    z = np.empty((len(line), len(line)), dtype)
    z.real, z.imag = line[:, None], line
    return z.ravel()


def corners(dtype):
    """Both sides of every cut, the unit circle, and wherever a careless formula overflows or cancels."""
    info = np.finfo(dtype)
    limit = np.log(info.max)
    small = [0, info.smallest_subnormal, info.tiny, np.sqrt(info.tiny) / 2, info.eps / 3, 1e-4, 0.3, 0.6, 0.8]
    large = [1.5, 2, 3, 25, limit + 0.3, 1.9 * limit, 2 / info.eps, 2 * np.sqrt(info.max), info.max, np.inf]
    return grid([*small, 1 - info.eps, 1, 1 + info.eps, *large], dtype)


def is_moderate(x):
    return (x == 0) | ((abs(x) > 1e-5) & (abs(x) < 30))


def assert_close(got, want, z, ulps, of_at_least=0):
    """Part by part. Where either is not finite, C leaves the signs of zeros and infinities open."""
    is_open = np.isnan(want) | ~np.isfinite(z)
    for mine, theirs in [(got.real, want.real), (got.imag, want.imag)]:
        info = np.finfo(theirs.dtype)
        with np.errstate(all="ignore"):
            allowed = ulps * np.maximum(np.maximum(abs(theirs), of_at_least) * info.eps, info.smallest_subnormal)
            near = np.isfinite(theirs) & (abs(mine - theirs) <= allowed) & ((theirs != 0) | (mine != 0))
        same = (mine == theirs) & (np.signbit(mine) == np.signbit(theirs))
        good = near | same | (np.isnan(mine) & np.isnan(theirs)) | (is_open & (abs(mine) == abs(theirs)))
        assert good.all(), list(zip(z[~good], got[~good], want[~good], strict=True))[:6]


def in_kernels(function, *operands):
    with counting() as counts:
        got = function(*map(la.array, operands)).numpy()
    assert (counts.kernels_launched, counts.host_steps) == (1, 0)
    return got


@pytest.mark.parametrize("dtype", COMPLEXES)
@pytest.mark.parametrize("name", sorted(ELEMENTARY))
def test_elementary_functions_on_corners(name, dtype, any_kernels):
    z = np.r_[corners(dtype), normal(300, dtype) * 3]
    if HAS_CARELESS_FORMULAS:
        z = z[is_moderate(z.real) & is_moderate(z.imag)]
    with np.errstate(all="ignore"):
        want = UFUNCS[name](z)
    got = in_kernels(getattr(la, name), z)
    assert got.dtype == want.dtype
    # NumPy's own formulas for these two cancel.
    floor = {"log1p": 1, "expm1": np.where(np.isfinite(want), np.maximum(abs(want), 1), 1)}.get(name, 0)
    floor = np.where(np.isfinite(want), np.maximum(abs(want), 1), 1) if HAS_CARELESS_FORMULAS else floor
    assert_close(got, want, z, 4 if any_kernels == "compiled" else 12, floor)


@pytest.mark.parametrize("dtype", COMPLEXES)
@pytest.mark.parametrize("name", sorted({*NAMES} - ELEMENTARY - POWERS))
def test_arithmetic_gives_numpys_bits(name, dtype, any_kernels):
    info = np.finfo(dtype)
    z = np.r_[grid([0, 0.3, 2.5, info.max, np.inf], dtype)[::2], grid([info.tiny], dtype), normal(10, dtype)]
    operands = [each.ravel() for each in np.meshgrid(*[z] * UFUNCS[name].nin)]
    with np.errstate(all="ignore"):
        assert_same(la.array(in_kernels(getattr(la, name), *operands)), UFUNCS[name](*operands))


@pytest.mark.parametrize("dtype", COMPLEXES)
def test_powers(dtype, any_kernels):
    bases = np.r_[grid([0, 0.5, 1, 3, np.inf], dtype), normal(20, dtype)]
    exponents = np.array([0, 1, 2, 3, 4, 7, -1, -2, -5, 0.5, -0.5, 2.5, 1j, 1 - 2j, -1 + 1j, np.nan], dtype)
    a, b = (each.ravel() for each in np.meshgrid(bases, exponents))
    with np.errstate(all="ignore"):
        want = np.power(a, b)
        assert_close(in_kernels(la.power, a, b), want, a, 16, np.where(np.isfinite(want), abs(want), 0))
    check(lambda xp, z: (z**2, z**3, z**-1, z**0, 2**z, z**0.5, xp.float_power(z, 2)), normal(9, dtype), rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", COMPLEXES)
def test_reductions(dtype, any_kernels):
    z = sample((37, 45), dtype)
    holed = z.copy()
    holed.imag[5, 7], holed.real[20, 7] = np.nan, np.nan
    with counting() as counts:
        for axis in (0, 1, None):
            check(lambda xp, z, a=axis: (z.sum(a), z.max(a), z.argmin(a), z.argmax(a), z.any(a)), z)
            check(lambda xp, z, a=axis: (z.min(a), z.argmax(a)), holed, rtol=1e-9)
            check(lambda xp, z, a=axis: (z.prod(a), z.mean(a), z.var(a)), np.exp(1j * z.real) * 1.001, rtol=1e-4)
        check(lambda xp, z: z / z.max(1, keepdims=True) - (z / z.max(1, keepdims=True)).min(1, keepdims=True), z)
    assert not counts.host_steps


@pytest.mark.parametrize("dtype", COMPLEXES)
def test_a_short_product_starts_from_one(dtype, any_mode):
    z = np.array([[complex(np.inf, np.inf)], [complex(1, -0.0)], [2j]], dtype)
    for _ in range(3):  # so that it also runs at once
        check(lambda xp, z: (z.prod(1), z.T.prod(0), z[0].prod(), z[:, [0, 0]].prod(1)), z)


@pytest.mark.large
def test_a_long_sum_is_accurate_and_divided_among_threads(any_kernels):
    z = np.full(1_000_001, 0.1 + 0.3j, "complex64")
    z[777_777] = 5j
    check(lambda xp, z: (z.sum(), z.argmin(), abs(z).argmax()), z, rtol=1e-6)


@pytest.mark.parametrize("dtype", COMPLEXES)
def test_products_scans_gathers_and_writes(dtype, any_mode):
    def program(xp, z, x):
        z[[0, 2, 0]] = 1j
        z[1:, ::2] += x[1:, ::2]
        z[abs(z) > 9] = 0
        return (
            z @ z.T.conj(),
            z.cumsum(1),
            z[:4].cumprod(0) + 0j,
            z[[3, 1], ::-1],
            xp.vdot(z, x),
            xp.where(x > 0, z, 2j),
        )

    check(program, sample((6, 41), dtype), sample((6, 41), "float32", 1), rtol=1e-6)


def test_python_complex_numbers_are_weak(any_mode):
    check(lambda xp, x: (x * 1j, x + (0.1 - 2j), 1j - x, x == 1 + 0j, x * np.complex128(2j)), sample(5, "float32"))
    check(lambda xp, x: (x * 2j, xp.full(3, 1j), xp.linspace(0, 1j, 5)), sample(5, "int8"))


def test_a_cast_to_real_warns_at_its_line(any_mode):
    z = la.array(sample(5, "complex128"))
    with pytest.warns(np.exceptions.ComplexWarning) as caught:
        x = z.astype("int16")
    assert caught[0].filename == __file__
    assert_same(x, sample(5, "complex128").real.astype("int16"))
    check(lambda xp, z: (z.astype(bool), z.astype("complex64"), z.real.astype("float16") * 1j), np.array([0, 1j, 0.1]))


def test_the_parts_are_views(any_mode):
    def program(xp, z):
        re, before = z.real, z.imag + 0
        re[1:] += 1
        z.imag = re * 2
        z[0, 0] = 7 + 8j
        first = float(re[0, 0])
        z[0, 0] = 9j
        z.real.ravel()[:] = 0
        with xp.errstate(all="raise"):
            z.imag[3] = 4
        z.T.imag[2, 1] = first
        xp.real(z[::2])[...] *= -1
        return z, re.copy(), before, z[1, 1].imag, xp.angle(z * z.conj() + 1).round(), xp.iscomplex(z), xp.isreal(re)

    check(program, sample((4, 5), "complex128"))


def test_an_escape_time_loop_is_one_kernel(any_kernels):
    def program(xp, c):
        z, count = xp.zeros_like(c), xp.zeros(c.shape, int)
        for _ in range(6):
            z = z * z + c
            count += abs(z) < 2
        return count

    c = normal((20, 30), "complex128")
    assert kinds(program(la, la.array(c).eval())) == ["kernel"]
    check(program, c)


@pytest.mark.parametrize(
    "call",
    [
        "xp.round(z * 1.37, 1), xp.clip(z, -1, 2 + 1j), xp.sort(z), xp.isclose(z, z[::-1]), xp.isclose(z, 1j)",
        "xp.nansum(n), xp.nanmean(n, 0), xp.nanvar(n, 1), xp.nanstd(n), xp.nan_to_num(n), xp.count_nonzero(z)",
        "xp.cov(z), xp.average(z, 0, z[:, 0]), xp.std(z, 0), xp.ptp(z), xp.gradient(z, axis=1), xp.diff(z)",
        "xp.linalg.norm(z), xp.linalg.norm(z, 1), xp.linalg.norm(z[0], 0), xp.linalg.norm(z, 3, 1), xp.angle(z, True)",
        "xp.vecdot(z, z), xp.inner(z, z), xp.einsum('ij,ij', z, z), xp.kron(z, z), xp.trace(z), xp.triu(z)",
        "xp.pad(z, 1, constant_values=1j), xp.eye(2, dtype=complex), xp.select([z.real > 0], [z], 1j)",
    ],
)
def test_compositions_are_lazy(call, any_mode, monkeypatch):
    z = normal((5, 6), "complex128")
    n = np.where(z.real > 1, complex(1, np.nan), z)
    monkeypatch.setenv("LAZYARR_FALLBACK", "error")
    check(eval(f"lambda xp, z, n: ({call})"), z, n, rtol=1e-12)
