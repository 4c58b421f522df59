"""Medians and quantiles of arrays in memory, bit for bit against NumPy."""

import numpy as np
import pytest
from support import counting

import lazyarr as la

METHODS = """linear lower higher nearest midpoint inverted_cdf averaged_inverted_cdf closest_observation
    interpolated_inverted_cdf hazen weibull median_unbiased normal_unbiased""".split()  # noqa: SIM905

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def data(dtype, has_gaps=False):
    rng = np.random.default_rng(0)
    x = rng.normal(0, 30, (41, 12, 20)).astype(dtype)
    if has_gaps:
        x[rng.random(x.shape) < 0.2] = x[:, 5, 7] = x[9, 3] = np.nan
    return x


def check(name, x, *args, **options):
    with counting() as counts:
        got = getattr(la, name)(la.array(x), *args, **options).numpy()
    np.testing.assert_array_equal(got, getattr(np, name)(x, *args, **options), strict=True)
    assert not counts.host_steps


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_each_method(method, dtype):
    for q in (0.37, 0.5, 1, [0.0, 0.01, 0.25, 0.625, 1.0]):
        check("quantile", data(dtype), q, 0, method=method)
    check("nanpercentile", data("float64", has_gaps=True), [0, 12.5, 50, 99], -1, method=method)


@pytest.mark.parametrize("axis", [None, 0, 1, -1, (0, 2), (1, 2)])
@pytest.mark.parametrize("dtype", ["float16", ">f4", "float64", "int64"])
def test_along_any_axes(axis, dtype):
    for x in (data(dtype), data(dtype, has_gaps=dtype != "int64").T):
        got, want = la.median(la.array(x), axis), np.median(x, axis)
        np.testing.assert_array_equal(got, want, strict=True)
    check("nanmedian", data("float64", has_gaps=True), axis, keepdims=True)
    check("nanquantile", data("float64", has_gaps=True), [0.2, 0.7], axis, keepdims=True)


@pytest.mark.parametrize(("name", "q"), [("quantile", 0.3), ("quantile", [0.1, 0.2]), ("nanquantile", [0.1, 0.2])])
def test_results_are_laid_out_as_numpys(name, q):
    x = data("float64").T
    assert getattr(la, name)(la.array(x), q, 1).strides == getattr(np, name)(x, q, 1).strides


def test_zeros_have_numpys_sign():
    x = -np.zeros(5001)
    for call in (lambda xp, x: xp.median(x), lambda xp, x: xp.quantile(x, [0.0, 0.3, 1.0], method="hazen")):
        np.testing.assert_array_equal(np.signbit(call(la, la.array(x)).numpy()), np.signbit(call(np, x)))
