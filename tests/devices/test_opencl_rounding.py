"""Devices like Intel's Xe, with no float64, and whose float32 division and square roots are a few ulp off."""

import re

import numpy as np
import pytest
from hardware import rewritten
from support import assert_same, counting, kinds, normal
from workloads import layer_norm, softmax

import lazyarr as la

pytestmark = pytest.mark.kernels

# Moves an ordinary result by -3 to 3 ulp, as its bits decide. With its rounding, that is over what OpenCL allows.
MOVED = """
#define MOVED(F, U, x) \\
    (as_##U(x) << 1) - 16u < 0xfeffffe0u ? as_##F(as_##U(x) + (as_##U(x) * 0x9e3779b1u >> 16) % 7u - 3u) : x
"""


def inexact(text):
    statement = r"const float(\d*) (\w+) = ((?:[^;]* / |(?:\(float\d+\)\()?(?:__builtin_)?sqrtf?\()[^;]*);"
    return MOVED + re.sub(statement, r"const float\1 \2_ = \3, \2 = MOVED(float\1, uint\1, \2_);", text)


@pytest.fixture(params=[True, False], ids=["processor", "gpu"])
def limits(request):
    return {"float64": False, "exact_division": False, "is_processor": request.param}


@pytest.fixture
def xe(limits):
    with la.use_device(rewritten("inexact", inexact, **limits)), counting() as counts:
        yield
    assert counts.kernels_launched
    assert not counts.host_steps


def floats(bits):
    return np.asarray(bits).astype("uint32").view("float32")


def edges():
    """Around zero, the least normal number, 1, 2 and infinity, with both signs. Some are NaN."""
    near = (np.array([0, 1 << 22, 1 << 23, 127 << 23, 128 << 23, 254 << 23, 255 << 23])[:, None] + range(-3, 4)).ravel()
    return floats(np.r_[near, near ^ 1 << 31])


def hard_quotients(rng, count):
    """Mantissas whose ratio is as near to the middle of two floats as can be: a * 2**25 = odd * b ± 1."""
    bottoms = (rng.integers(1 << 23, 1 << 24, count) | 1).tolist()
    tops = np.array([sign * pow(1 << 25, -1, b) % b for b in bottoms for sign in (1, -1)])
    return tops.astype("float32"), np.repeat(bottoms, 2).astype("float32")


def hard_roots():
    """The mantissas whose roots are nearest to the middle of two floats."""
    mantissas = floats(np.arange(127 << 23, 129 << 23, 3))
    return mantissas[abs(np.sqrt(mantissas, dtype=float) * 2**23 % 1 - 0.5) < 1e-3]


SIZES = pytest.mark.parametrize("count", [200, pytest.param(200_000, marks=pytest.mark.large)])


def test_the_device_is_really_off(limits):
    x = abs(normal(200, "float32"))
    with la.use_device(rewritten("inexact", inexact, **limits | {"exact_division": True})):
        for got, want in (la.array(x) / x[::-1], x / x[::-1]), (la.sqrt(la.array(x)), np.sqrt(x)):
            assert set(got.numpy().view("int32") - want.view("int32")) == set(range(-3, 4))


@SIZES
@np.errstate(all="ignore")
def test_quotients_have_numpys_bits(count, xe):
    rng = np.random.default_rng(0)
    tops, bottoms = hard_quotients(rng, count // 10)
    small, powers = floats(rng.integers(0, 1 << rng.integers(1, 27, count))), rng.integers(-149, 100, tops.size)
    pairs = [
        [each.ravel() for each in np.meshgrid(edges(), edges())],
        floats(rng.integers(0, 1 << 32, (2, count))),
        (tops, bottoms),
        (np.ldexp(tops, powers), np.ldexp(bottoms, rng.permutation(powers))),
        (small, small[::-1]),
        (small, rng.integers(1, 17, count).astype("float32")),  # ties, which only subnormal results have
    ]
    a, b = map(np.concatenate, zip(*pairs, strict=True))
    assert_same(la.array(a) / la.array(b), a / b)


@SIZES
@np.errstate(all="ignore")
def test_roots_have_numpys_bits(count, xe):
    rng = np.random.default_rng(0)
    squares = rng.integers(0, 4096, count).astype("float32") ** 2
    x = np.r_[edges(), floats(rng.integers(0, 1 << rng.integers(1, 33, count))), squares, hard_roots()[:count]]
    assert_same(la.sqrt(la.array(x)), np.sqrt(x))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float16", "float32", "complex64"])
def test_what_rests_on_them_has_numpys_bits(dtype, xe):
    def program(xp, a, b):
        return a / b, a / 7, xp.reciprocal(a), abs(a) if dtype == "complex64" else a // b

    a, b = (normal(99, dtype, seed) for seed in range(2))
    results = program(la, la.array(a), la.array(b))
    la.eval(results)
    for got, want in zip(results, program(np, a, b), strict=True):
        assert_same(got, want)


@pytest.mark.slow
@pytest.mark.parametrize(("function", "operands"), [(softmax, 0), (layer_norm, 2)])
def test_a_normalisation_is_one_kernel(function, operands, xe):
    arrays = [normal((9, 50), "float32"), *(normal(50, "float32", seed) for seed in range(operands))]
    y = function(la, *(la.array(each).eval() for each in arrays))
    assert kinds(y) == ["kernel"]
    assert_same(y, function(np, *arrays), rtol=2e-6)


@pytest.mark.slow
def test_means_of_chosen_elements_need_no_float64(xe):
    def means(xp, x):
        return xp.nanmean(x, 1), x.mean(1, where=x > 0), xp.nanstd(x, 1, ddof=1), x.var(1, where=x > 0)

    x = np.round(normal((9, 50), "float32") * 9)  # whole, so that sums are exact
    x[x == 3] = np.nan
    results = means(la, la.array(x))
    la.eval(results)
    for got, want, rtol in zip(results, means(np, x), (0, 0, 1e-6, 1e-6), strict=True):
        assert_same(got, want, rtol)
