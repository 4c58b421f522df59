"""Comparisons within a tolerance."""

from __future__ import annotations

from lazyarr.graph.array import Array, ArrayLike
from lazyarr.graph.conversion import asarray
from lazyarr.ops import reductions
from lazyarr.ops.elementwise import result_type
from lazyarr.ops.operands import operand
from lazyarr.ops.ufuncs import equal, isfinite, isnan, less_equal, subtract


def isclose(
    a: ArrayLike, b: ArrayLike, rtol: ArrayLike = 1e-05, atol: ArrayLike = 1e-08, equal_nan: bool = False
) -> Array:
    x, given = operand(a), operand(b)
    # In floats, so that the difference of two integers cannot wrap.
    y: ArrayLike = asarray(given, result_type(given, 1.0)) if isinstance(given, Array) else given * 1.0
    within = less_equal(abs(subtract(x, y)), operand(atol) + operand(rtol) * abs(y))
    close = (within & isfinite(y)) | equal(x, y)
    return close | (isnan(x) & isnan(y)) if equal_nan else close


def allclose(
    a: ArrayLike, b: ArrayLike, rtol: ArrayLike = 1e-05, atol: ArrayLike = 1e-08, equal_nan: bool = False
) -> bool:
    """One kernel, run at once: NumPy gives a Python `bool`."""
    return bool(reductions.all(isclose(a, b, rtol, atol, equal_nan)))
