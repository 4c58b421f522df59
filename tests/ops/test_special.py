"""Owl's and OCANNL's elementwise functions, against mpmath and exact fractions."""

from fractions import Fraction

import mpmath as mp
import numpy as np
import pytest
import scipy.special
from support import FLOATS, assert_same, counting, kinds, normal

import lazyarr as la
from lazyarr.scheduler import references

pytestmark = pytest.mark.also_kernels

EXACT = {
    "erf": (mp.erf, 7),
    "erfc": (mp.erfc, 27),
    "exp10": (lambda x: 10**x, 37),
    "sinpi": (mp.sinpi, 300),
    "cospi": (mp.cospi, 300),
    "tanpi": (lambda x: mp.sinpi(x) / mp.cospi(x), 3),
    "atanpi": (lambda x: mp.atan(x) / mp.pi, 30),
    "rsqrt": (lambda x: 1 / mp.sqrt(x) if x > 0 else mp.nan, 1e6),
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", EXACT)
def test_within_a_few_units_of_the_last_place(name, dtype, any_mode):
    exact, reach = EXACT[name]
    x = (np.random.default_rng(0).uniform(-1, 1, (3, 150)) * [[1e-9], [1.5], [reach]]).astype(dtype).ravel()
    got = getattr(la, name)(x).numpy()
    assert got.dtype == dtype
    with mp.workprec(120):
        errors = [
            abs(exact(mp.mpf(float(a))) - float(b)) / float(np.spacing(abs(b)))
            for a, b in zip(x, got, strict=True)
            if b == b
        ]
    assert len(errors) > 200
    assert max(errors) <= (16 if any_mode == "opencl" else 4)


def test_erf_and_its_tail_over_all_of_float32():
    x = np.random.default_rng(0).integers(0, 2**32, 10**6, "uint32").view("float32")
    x = np.r_[x[x == x], np.linspace(-5, 11, 10**6, dtype="float32"), np.float32([np.inf, -np.inf])]
    for name, bound in (("erf", 1.5), ("erfc", 3)):
        exact = getattr(scipy.special, name)(x.astype(float))
        assert np.max(abs(getattr(la, name)(x).numpy() - exact) / np.spacing(abs(exact).astype("float32"))) <= bound


@pytest.mark.parametrize("dtype", ["float16", *FLOATS])
def test_the_exact_corners(dtype, any_mode):
    def same(got, *wanted):
        assert_same(got, np.array(wanted, dtype))

    info, inf, nan = np.finfo(dtype), np.inf, np.nan
    odd = 2.0**info.nmant + 1
    x = np.array([0, -0.0, 0.5, 1, -1, 1.5, -2, odd, -info.max, inf, nan], dtype)
    same(la.sinpi(x), 0, -0.0, 1, 0, -0.0, -1, -0.0, 0, -0.0, nan, nan)
    same(la.cospi(x), 1, 1, 0, -1, -1, 0, 1, -1, 1, nan, nan)
    same(la.tanpi(x), 0, -0.0, inf, -0.0, 0, -inf, -0.0, -0.0, -0.0, nan, nan)
    same(la.logb(x), -inf, -inf, -1, 0, 0, 0, 1, info.nmant, info.maxexp - 1, inf, nan)
    same(la.logb(np.array([info.smallest_subnormal * 3, -inf], dtype)), info.minexp - info.nmant + 1, inf)
    same(la.round_away(x), 0, -0.0, 1, 1, -1, 2, -2, odd, -info.max, inf, nan)
    same(la.round_away(np.array([np.nextafter(x[2], 0), -0.25, -2.5], dtype)), 0, -0.0, -3)
    same(la.erf(x[[0, 1, 8, 9, 10]]), 0, -0.0, -1, 1, nan)
    same(la.erfc(x[[0, 8, 9, 10]]), 1, 2, 0, nan)
    same(la.atanpi(x[[1, 9]]), -0.0, 0.5)
    same(la.atan2pi(x[[0, 1, 3]], x[[4, 4, 0]]), 1, -1, 0.5)
    same(la.exp10(x[[0, 3]] * 3), 1, 1000)


@pytest.mark.parametrize("dtype", FLOATS)
def test_fma_rounds_once(dtype, any_mode):
    a, b = normal((2, 200), dtype)
    c = np.r_[-(a * b)[:100], normal(100, dtype, 1)]
    got = la.fma(a, b, c).numpy()
    for *operands, result in zip(a.tolist(), b.tolist(), c.tolist(), got, strict=True):
        exact = Fraction(operands[0]) * Fraction(operands[1]) + Fraction(operands[2])
        assert abs(Fraction(float(result)) - exact) * 2 <= Fraction(float(np.spacing(abs(result))))
    top = np.finfo(dtype).max
    assert_same(
        la.fma(np.array([top, top, np.inf, -0.0], dtype), 2, np.array([-top, top, 1, -0.0], dtype)),
        np.array([top, np.inf, np.inf, -0.0], dtype),
    )


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", FLOATS)
def test_fma_has_the_exact_bits_at_ties_and_at_the_ends_of_the_range(dtype):
    rng, info, count = np.random.default_rng(0), np.finfo(dtype), 3000

    def sparse(exponents):
        """With few bits set, so that sums are often half way between two floats."""
        terms = rng.integers(-1, 2, (2, count)) * 2.0 ** -rng.integers(1, info.nmant + 1, (2, count))
        return np.ldexp((1 + terms.sum(0)) * rng.choice([-1, 1], count), exponents).astype(dtype)

    with np.errstate(all="ignore"):
        first = rng.integers(info.minexp - info.nmant, info.maxexp, count)
        ends = rng.choice([info.minexp, 0, info.maxexp - 1], count) + rng.integers(-30, 1, count)
        gaps = rng.choice([0, info.nmant + 1, info.nmant + 2, -info.nmant], count)
        a, b, c = sparse(first), sparse(ends - first), sparse(ends + gaps)
        assert_same(la.fma(a, b, c), references.fma(a, b, c).astype(dtype))


def test_they_fuse_take_integers_and_write_to_out(any_kernels):
    x = la.array(normal(99)).eval()
    assert kinds(la.erf(x) + la.sinpi(x) * la.logb(x) + la.nn.gelu(x) + la.sinc(x)) == ["kernel"]
    with counting() as counts:
        assert_same(la.sinc(la.arange(-2, 3) * 0.75), np.sinc(np.arange(-2, 3) * 0.75), 1e-15)
        assert la.rsqrt(la.full(99, 4), out=x) is x
        assert x.sum() == 49.5
    assert not counts.host_steps
    with pytest.raises(TypeError, match=r"erf: .*complex"):
        la.erf(x * 1j)
