"""Choices among several values, which are chains of `where`; and comparisons within a tolerance."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from math import inf
from operator import or_
from typing import Any

import numpy

from lazyarr.core import Access
from lazyarr.core.callers import caller
from lazyarr.graph import arguments
from lazyarr.graph.array import Array, ArrayLike, as_scalar
from lazyarr.graph.conversion import asarray
from lazyarr.graph.writing import deliver, fitted
from lazyarr.ops import reductions, routines
from lazyarr.ops.creation import arange
from lazyarr.ops.dispatch import operand
from lazyarr.ops.elementwise import result_type, where
from lazyarr.ops.mathematical import from_parts, imag, real
from lazyarr.ops.ufuncs import equal, isfinite, isnan, less_equal, subtract
from lazyarr.runtime.sources import is_streamed

MAX_COMPARED = 16


def select(condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0) -> Array:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError(f"select: needs a choice for each condition, not {len(choicelist)} for {len(condlist)}")
    conditions, choices = [asarray(each) for each in condlist], [operand(each) for each in (*choicelist, default)]
    for place, condition in enumerate(conditions):
        if condition.dtype.kind != "b":
            raise TypeError(f"select: condition {place} must be boolean, not {condition.dtype}")
    dtype = result_type(*choices)
    *values, chosen = (asarray(asarray(choice), dtype) for choice in choices)
    for condition, value in zip(conditions[::-1], values[::-1], strict=True):  # the first true condition wins
        chosen = where(condition, value, chosen)
    return asarray(chosen, order="C")


def side_by_side(slabs: Sequence[Array], axis: int = -1) -> Array:
    """A few arrays of one element along an axis, joined there by a choice. Unlike `concatenate`, that fuses."""
    place = arange(len(slabs))[(..., *[None] * (slabs[0].ndim - 1 - axis % slabs[0].ndim))]
    joined = slabs[0]
    for number, slab in enumerate(slabs[1:], 1):
        joined = where(place == number, slab, joined)
    return joined


def nan_to_num(
    x: ArrayLike, copy: bool = True, nan: ArrayLike = 0.0, posinf: ArrayLike = None, neginf: ArrayLike = None
) -> Array:
    if not copy and not isinstance(x, Array):
        raise arguments.Unsupported("nan_to_num: only a lazy array can be changed in place")
    given = asarray(x).copy("K") if copy else asarray(x)
    if given.dtype.kind not in "fc":
        return as_scalar(given)
    if given.dtype.kind == "c":
        re, im = (_finite(part, nan, posinf, neginf) for part in (real(given), imag(given)))
        value = from_parts(re, im, given)
    else:
        value = asarray(_finite(given, nan, posinf, neginf), given.dtype)
    if not copy and x._access is not Access.SCALAR:
        value = deliver(value, x, caller("nan_to_num", 1))
    return as_scalar(value)


def _finite(given: Array, nan: ArrayLike, posinf: ArrayLike, neginf: ArrayLike) -> Array:
    largest = numpy.finfo(given.dtype).max
    value = given
    for found, replacement in (
        (isnan(given), nan),
        (given == inf, largest if posinf is None else posinf),
        (given == -inf, -largest if neginf is None else neginf),
    ):
        value = where(found, asarray(fitted(replacement, given.shape, given.dtype, "nan_to_num"), given.dtype), value)
    return value


def isclose(
    a: ArrayLike, b: ArrayLike, rtol: ArrayLike = 1e-05, atol: ArrayLike = 1e-08, equal_nan: bool = False
) -> Array:
    x, given = operand(a), operand(b)
    # In floats, so that the difference of two integers cannot wrap.
    y: ArrayLike = asarray(given, result_type(given, 1.0)) if isinstance(given, Array) else given * 1.0
    within = less_equal(abs(subtract(x, y)), operand(atol) + operand(rtol) * abs(y))
    close = (within & isfinite(y)) | equal(x, y)
    return close | (isnan(x) & isnan(y)) if equal_nan else close


def isin(
    element: ArrayLike, test_elements: ArrayLike, assume_unique: bool = False, invert: bool = False, *, kind: Any = None
) -> Array:
    """A chain of comparisons with a few values. Among more, an array from a file is searched for in pieces."""
    x, tests = asarray(element), asarray(test_elements).reshape(-1)
    is_few, dtype = tests.size <= MAX_COMPARED, result_type(x, tests)
    is_searchable = is_streamed(x._cell.node) and dtype.kind in {x.dtype.kind, tests.dtype.kind} - {"c"}
    if kind is not None or not tests.size or not (is_few or is_searchable):
        raise arguments.Unsupported(f"isin: only 1 to {MAX_COMPARED} values, with no kind, are lazy")
    if is_few:
        found = reduce(or_, (equal(x, tests[place, ...]) for place in range(tests.size)))
    else:
        tests = routines.sort(tests.astype(dtype))
        found = equal(x, tests[routines.searchsorted(tests, x) % tests.size])
    return asarray(~found if invert else found, order="C")


def allclose(
    a: ArrayLike, b: ArrayLike, rtol: ArrayLike = 1e-05, atol: ArrayLike = 1e-08, equal_nan: bool = False
) -> bool:
    """One kernel, run at once: NumPy gives a Python `bool`."""
    return bool(reductions.all(isclose(a, b, rtol, atol, equal_nan)))
