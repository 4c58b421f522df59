"""The corners of `ndarray`, each beside NumPy. `make numpy-suite` has many more."""

import importlib
import warnings

import numpy as np
import pytest

import lazyarr as la

PRELUDE = """
a, m = xp.arange(4), xp.arange(6.0).reshape(2, 3)
class Convertible:
    function = xp.array
    def __array__(self, dtype=None, copy=None):
        return xp.arange(3)
class Measured(xp.ndarray):
    def __new__(cls, values, unit):
        (made := xp.asarray(values).view(cls)).unit = unit
        return made
    def __array_finalize__(self, source):
        self.unit = getattr(source, "unit", None)
"""
EXPRESSIONS = """
    a.take(4, mode="wrap"); a.clip(0, 1, casting="unsafe"); a.astype("f4", "C", "same_kind", True, False); m.dot(b=m.T)
    (a % 2).choose([1, 2], mode="clip"); (m * 1j).conj(); a.reshape(); a.fill([1, 2]); m.sum(True)
    a.astype("?", casting="safe"); a.flags == (a + 1).flags; m.T.flags == m.flags; repr(m[:, ::2].flags)
    m.T.flags["FA"]; m[0].flags.owndata; a.flags["Z"]; a[1:].base is a; a.base; a[::2].view(type(a)).base is a
    m.flat[[5, 0]]; m.flat[1:].shape; m.flat.coords; m.flat[1, 2]; np.ma.masked_less([1, 2], 2).view(xp.ndarray) + 1
    Convertible().function([1]); xp.asarray(Convertible()); xp.sum(Convertible())
    (xp.sin(Measured([1.0], "m")) * xp.ones(1)).unit; type(m[0] + Measured(m[0], "m")).__name__
    xp.array([(1, 2.0)], [("a", "i4"), ("b", "f8")])["b"] + m[0]; xp.datetime64("2020-01-01") + a
    a.astype(object) ** 70; xp.array(["a", "b"])[a % 2]; xp.char.upper(a.astype(str)); isinstance(xp.add, xp.ufunc)
    xp.add == np.add; xp.zeros_like(m.T, shape=(2, 3, 4), order="A").strides; xp.concatenate([a], out=a, dtype=int)
    xp.diff([1], 0); xp.signbit(xp.full(3, -0.0).sum(initial=-0.0)); xp.random.Generator(xp.random.PCG64(a)).random()
    xp.tril(a[0])
"""


def outcome(xp, expression):
    exec(PRELUDE, names := {"xp": xp, "np": np})
    try:
        with warnings.catch_warnings(action="ignore"):
            value = eval(expression, names)
    except Exception as error:
        return next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
    return (value.dtype, value.shape, value.tolist()) if isinstance(value, la.ndarray | np.generic) else value


@pytest.mark.parametrize("expression", [each.strip() for each in EXPRESSIONS.strip().replace("\n", ";").split(";")])
def test_it_is_numpys(expression):
    assert outcome(la, expression) == outcome(np, expression)


@pytest.mark.parametrize("name", ["lib.stride_tricks", "linalg.lapack_lite", "random.mtrand", "polynomial.chebyshev"])
def test_submodules_import(name):
    theirs = importlib.import_module(f"numpy.{name}")
    ours = importlib.import_module(f"lazyarr.{name}")
    assert all(hasattr(ours, each) for each in getattr(theirs, "__all__", ["dgeqrf"] * ("lapack" in name)))


def test_an_error_has_the_calls_name_and_numpys_words():
    with pytest.raises(ValueError, match=r"^inner: shapes .* differ .*\nNumPy: shapes .* not aligned"):
        la.inner(la.ones((3, 4)), la.ones(3))
