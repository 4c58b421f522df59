"""The inlined functions over their whole range, in units of the last place."""

import importlib.util
import os
from pathlib import Path

import mpmath
import numpy as np
import pytest
from support import FLOATS, INTEGERS, counting

import lazyarr as la
from lazyarr.devices.codegen import coefficients

# A wider type is the oracle for many points, and mpmath checks a few without NumPy or the C library.
WIDER = {"float32": np.float64, "float64": np.longdouble}
POINTS = int(os.environ.get("SWEEP_POINTS", 200_000))  # in each range; an emulator takes fewer
BOUNDS = {"exp": 1.5, "exp2": 1.5, "expm1": 2.5, "log": 1.5, "log2": 2, "log10": 2, "log1p": 2}
BOUNDS |= {"sin": 2, "cos": 2, "tanh": 3, "arcsin": 3, "arccos": 2}
BOUNDS |= {"cbrt": 1, "arctan": 1.5, "sinh": 2, "cosh": 2, "arcsinh": 2, "arctanh": 2, "tan": 2.5, "arccosh": 2.5}
ORACLES_ERROR = 1
BINARY_BOUNDS = {"hypot": 1.5, "arctan2": 2}
OPENCL_BOUNDS = BOUNDS | BINARY_BOUNDS | {"power": 2}
OPENCL_BOUNDS |= {"sin": 4, "cos": 4, "tan": 5}  # the specification's, since huge angles are left to the driver
EXACT = {
    "exp2": lambda x: 2**x,
    "log2": lambda x: mpmath.log(x, 2),
    "cbrt": lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)),
    **{f"arc{name}": getattr(mpmath, f"a{name}") for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
}

pytestmark = pytest.mark.kernels


def sweep(dtype, seed=0):
    """Every exponent equally, then the ranges where functions bend, overflow or cancel."""
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    anywhere = rng.integers(0, 256, POINTS * info.bits // 8, "uint8").view(dtype)
    edges = [1, 4, 30, np.log(info.max) + 1, -np.log2(info.smallest_subnormal) + 2, 1e5, 1e9]
    ranges = [rng.uniform(-edge, edge, POINTS) for edge in edges]
    near_one = rng.choice([-1, 1], POINTS) + rng.uniform(-1, 1, POINTS) * 2.0 ** -rng.uniform(0, info.nmant, POINTS)
    quarter_turns = np.concatenate([np.arange(POINTS * 7 // 20), rng.integers(0, 10**9, POINTS)]) * (np.pi / 2)
    return np.concatenate([anywhere, *(each.astype(dtype) for each in (*ranges, near_one, quarter_turns))])


def compiled(function, *operands):
    with counting() as counts:
        result = function(*operands).numpy()
    assert (counts.kernels_launched, counts.host_steps) == (1, 0)
    return result


def worst_error(got, exact):
    """Where the long double is a double, as on Windows and Apple's processors, less the oracle's own error."""
    own_error = ORACLES_ERROR * (exact.dtype.char == "g" and exact.itemsize == 8)
    with np.errstate(all="ignore"):
        rounded = exact.astype(got.dtype)
        finite = np.isfinite(rounded)
        np.testing.assert_array_equal(got[~finite], rounded[~finite])
        spacing = np.spacing(np.nextafter(abs(rounded[finite]), 0))
        return np.max(abs(got[finite] - exact[finite]) / spacing) - own_error


def worst_error_by_mpmath(name, got, *operands):
    chosen = np.flatnonzero(np.isfinite(got) & (abs(operands[0]) < 1e30) & (operands[0] != 0))[::5000]
    function = EXACT.get(name) or getattr(mpmath, name)
    with mpmath.workprec(120):
        exact = {i: function(*(mpmath.mpf(float(each[i])) for each in operands)) for i in chosen}
        return max(abs(exact[i] - float(got[i])) / float(np.spacing(abs(got[i]))) for i in chosen)


def assert_same_bits(got, want):
    """Of all but a NaN."""
    np.testing.assert_array_equal(got, want, strict=True)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", BOUNDS)
def test_function_is_within_its_bound(name, dtype):
    x = sweep(dtype)
    got = compiled(getattr(la, name), x)
    with np.errstate(all="ignore"):
        assert worst_error(got, getattr(np, name)(x.astype(WIDER[dtype]))) <= BOUNDS[name]
        assert worst_error(got, getattr(np, name)(x)) <= 4
    assert worst_error_by_mpmath(name, got, x) <= BOUNDS[name]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", BINARY_BOUNDS)
def test_function_of_two_is_within_its_bound(name, dtype):
    rng, x = np.random.default_rng(1), sweep(dtype)
    with np.errstate(all="ignore"):
        for y in (np.roll(x, 1), x * rng.uniform(-3, 3, x.size).astype(dtype)):
            got = compiled(getattr(la, name), x, y)
            assert worst_error(got, getattr(np, name)(x.astype(WIDER[dtype]), y)) <= BINARY_BOUNDS[name]
            assert worst_error_by_mpmath(name, got, x, y) <= BINARY_BOUNDS[name]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ["tan", "log", "log10", "cbrt", "power", "fmod"])
def test_a_rare_argument_leaves_the_lanes_beside_it_alone(name, dtype):
    rng, info, function = np.random.default_rng(0), np.finfo(dtype), getattr(la, name)
    x, *others = rng.uniform(0, 9, (getattr(np, name).nin, 9000)).astype(dtype)
    x[1::30], x[2::30], x[4::30] = 1, 1e4, info.smallest_normal
    for y in others:
        y[::7] = 0
    mixed, kept = x.copy(), np.arange(x.size) % 3 > 0
    mixed[~kept] = rng.choice([0, -1, info.smallest_subnormal, info.max, np.inf, np.nan], x.size // 3)
    assert_same_bits(compiled(function, mixed, *others)[kept], compiled(function, x, *others)[kept])


@pytest.mark.large
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", OPENCL_BOUNDS)
def test_function_is_within_its_bound_on_opencl(name, dtype, either_shape):
    x = np.random.default_rng(0).permutation(sweep(dtype))[:POINTS]  # huge and tiny arguments side by side
    operands = [x, x[::-1]][: getattr(np, name).nin]
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(*(each.astype(WIDER[dtype]) for each in operands))
    assert worst_error(compiled(getattr(la, name), *operands), exact) <= OPENCL_BOUNDS[name]


@pytest.mark.parametrize("dtype", FLOATS)
def test_power_is_within_its_bound(dtype):
    rng, x = np.random.default_rng(1), sweep(dtype)
    with np.errstate(all="ignore"):
        # Exponents that spread the results over the whole range, where the logarithm's error counts most.
        reach = -np.log(np.finfo(dtype).smallest_subnormal) + 2
        spread = (rng.uniform(-reach, reach, x.size) / np.log(abs(x))).astype(dtype)
        for base, exponent in [(abs(x), spread), (x, np.round(spread)), (x, rng.permutation(x))]:
            exact = np.power(base.astype(WIDER[dtype]), exponent.astype(WIDER[dtype]))
            assert worst_error(compiled(la.power, base, exponent), exact) <= 2
        assert worst_error(compiled(lambda x: la.array(x) ** 3, x), x.astype(WIDER[dtype]) ** 3) <= 2
        assert worst_error(compiled(lambda x: la.array(x) ** 4, x), x.astype(WIDER[dtype]) ** 4) <= 3


@pytest.mark.large
@pytest.mark.parametrize("dtype", FLOATS)
def test_exact_cases_are_exact(dtype, any_kernels):
    whole = np.arange(0, 11 if dtype == "float32" else 23, dtype=dtype)
    tens = np.array([float(10 ** int(n)) for n in whole], dtype)
    np.testing.assert_array_equal(compiled(la.log10, tens), whole)
    doublings = np.arange(-120, 120, dtype=dtype)
    np.testing.assert_array_equal(compiled(la.log2, 2**doublings), doublings)
    np.testing.assert_array_equal(compiled(la.exp2, doublings), 2**doublings)
    np.testing.assert_array_equal(compiled(la.power, 2, doublings), 2**doublings)
    np.testing.assert_array_equal(compiled(la.power, 10, whole), tens)
    np.testing.assert_array_equal(compiled(la.power, whole, 4), whole * whole * whole * whole)
    n = np.arange(-255, 256, dtype=dtype)
    np.testing.assert_array_equal(compiled(la.power, n, np.ones_like(n)), n)
    np.testing.assert_array_equal(compiled(la.cbrt, n * n * n), n)
    np.testing.assert_array_equal(compiled(la.hypot, 3 * n, 4 * n), 5 * abs(n))
    y, x = np.array([[0, 1, 1, 1, 0, -1, -1, -1], [1, 1, 0, -1, -1, -1, 0, 1]], dtype)
    eighths = np.array([0, 1, 2, 3, 4, -3, -2, -1])
    np.testing.assert_array_equal(compiled(la.arctan2, y, x), (eighths * np.pi / 4).astype(dtype))


@pytest.mark.large
@pytest.mark.parametrize("dtype", FLOATS)
def test_exact_functions_of_floats_give_numpys_bits(dtype, any_kernels):
    rng, info = np.random.default_rng(1), np.finfo(dtype)
    y = rng.permutation(sweep(dtype))[:POINTS]
    with np.errstate(all="ignore"):
        # Quotients at and beside whole numbers, to past the largest that a float counts to.
        multiples = y * (np.floor(2 ** rng.uniform(0, info.nmant + 4, y.size)) * rng.choice([-1, 1], y.size)).astype(
            dtype
        )
        x = np.concatenate([y[::-1], multiples, np.nextafter(multiples, 0), np.nextafter(multiples, np.inf)])
        y, exponent = np.tile(y, 4), rng.integers(-3 * info.maxexp, 3 * info.maxexp, x.size)
        for name in ("fmod", "remainder", "floor_divide", "nextafter"):
            assert_same_bits(compiled(getattr(la, name), x, y), getattr(np, name)(x, y))
        assert_same_bits(compiled(la.ldexp, x, exponent), np.ldexp(x, exponent))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_divide_exactly(dtype):
    """Every pair of bytes; of wider ones, every length of divisor and quotient, at and beside whole multiples."""
    rng, info = np.random.default_rng(0), np.iinfo(dtype)
    x, y = rng.integers(info.min, info.max, (2, POINTS), dtype, endpoint=True)
    y >>= rng.integers(0, info.bits, POINTS, dtype)
    x[::2] >>= rng.integers(0, info.bits, POINTS // 2, dtype)
    with np.errstate(all="ignore"):
        multiples = x - np.fmod(x, y)
        x, y = np.concatenate([x, multiples, multiples - 1, multiples + 1]), np.tile(y, 4)
        if info.bits == 8:
            x, y = np.indices((256, 256)).astype(dtype)
        for name in ("floor_divide", "remainder", "fmod"):
            np.testing.assert_array_equal(compiled(getattr(la, name), x, y), getattr(np, name)(x, y), strict=True)


@pytest.mark.large
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(3_000_000,), (1_000_000, 3), (5, 600_000), (30_000, 100)])
def test_sums_are_as_accurate_as_pairwise_ones(shape, dtype, any_kernels):
    x = np.full(shape, 0.1, dtype)
    for axis in (None, 0, -1):
        count = x.size if axis is None else shape[axis]
        got = la.sum(x, axis).numpy()
        assert worst_error(got.ravel(), np.full(got.size, WIDER[dtype](x.flat[0]) * count)) <= 3


def test_coefficients_are_what_the_script_fits():
    spec = importlib.util.spec_from_file_location("fit", Path(__file__).parents[2] / "tools" / "fit_polynomials.py")
    script = importlib.util.module_from_spec(spec)
    with mpmath.workdps(80):
        spec.loader.exec_module(script)
        assert dict(script.tables()) == {"FLOAT32": coefficients.FLOAT32, "FLOAT64": coefficients.FLOAT64}
