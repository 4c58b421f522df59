"""Checks of what users pass. Each error has NumPy's type, and begins with the operation's name."""

from __future__ import annotations

import operator
import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from math import prod
from typing import Any, SupportsIndex

import numpy
from numpy.exceptions import AxisError

from lazyarr.scheduler.operations import DType, in_both_byte_orders
from lazyarr.scheduler.table import described
from lazyarr.scheduler.window import Shape

ShapeLike = SupportsIndex | Iterable[SupportsIndex]
Axes = SupportsIndex | Sequence[SupportsIndex] | None

MAX_RANK = 64
MAX_SIZE = sys.maxsize
DTYPES = in_both_byte_orders("?bBhHiIlLqQefdFD")
NUMBERS = frozenset({bool, int, float, complex, *(dtype.type for dtype in DTYPES), numpy.longlong, numpy.ulonglong})


class Unsupported(TypeError):
    """NumPy can do this and lazyarr cannot, so the call falls back to NumPy."""


def renamed(error: Exception, name: str) -> Exception:
    """One of NumPy's errors, with the operation's name before its message."""
    kind = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
    named: Exception = kind(f"{name}: {str(error).removeprefix('asarray: ')}")
    return named


def is_held(given: Any) -> bool:
    """Whether lazyarr has this dtype, in either byte order."""
    return isinstance(given, numpy.dtype) and given in DTYPES


def dtype(name: str, given: Any) -> DType:
    try:
        found: DType = numpy.dtype(given)
    except TypeError as error:
        raise renamed(error, name) from None
    if found not in DTYPES:
        raise Unsupported(f"{name}: lazyarr holds booleans and numbers of up to double precision, not {found}")
    return found


def native_dtype(name: str, given: Any) -> DType:
    """One to compute in. Most of NumPy's functions refuse the other byte order there, and a few ignore it."""
    if not (found := dtype(name, given)).isnative:
        raise Unsupported(f"{name}: it computes in this machine's byte order, and not in {found}")
    return found


def integer(name: str, what: str, given: Any) -> int:
    if type(given) is bool and what in ("an axis", "a dimension"):  # which only some of NumPy's functions take
        raise Unsupported(f"{name}: {what} must be an integer, not {given}")
    try:
        return operator.index(given)
    except TypeError:
        raise TypeError(f"{name}: {what} must be an integer, not {described(given)}") from None


def integers(name: str, what: str, given: Any, per_axis: bool = True) -> tuple[int, ...]:
    """One or several. Of those that are `per_axis`, no more are read than it takes to refuse them."""
    if type(given) is not tuple:
        many = isinstance(given, Iterable) and getattr(given, "ndim", 1) != 0
        if many and getattr(getattr(given, "dtype", None), "kind", "i") in "fc" and given.size:
            raise TypeError(f"{name}: {what} must be an integer, not {described(given)}")
        given = tuple(islice(given, MAX_RANK + 1 if per_axis else None)) if many else (given,)
    if per_axis and len(given) > MAX_RANK:
        raise too_many_axes(name)
    return tuple([integer(name, what, each) for each in given])


def too_many_axes(name: str, kind: type[Exception] = ValueError) -> Exception:
    return past_a_limit(kind(f"{name}: an array has at most {MAX_RANK} dimensions"))


def past_a_limit(error: Exception) -> Exception:
    """NumPy is not asked about such input, on which it may take for ever or crash."""
    vars(error)["is_past_a_limit"] = True
    return error


def work_in_rank(name: str, rank: int) -> None:
    """For an operation that needs more axes on its way than its result has."""
    if rank > MAX_RANK:
        raise too_many_axes(name, Unsupported)


def shape(name: str, given: ShapeLike, itemsize: int = 1) -> Shape:
    extents = integers(name, "a dimension", given)
    if any(extent < 0 for extent in extents):
        raise ValueError(f"{name}: negative dimensions are not allowed: {extents}")
    if prod(extent or 1 for extent in extents) * itemsize > MAX_SIZE:
        unit = "elements" if itemsize == 1 else "bytes"
        cause = f"an array of shape {extents} is too big; the limit is {MAX_SIZE:,} {unit}"
        raise past_a_limit(ValueError(f"{name}: {cause}"))
    return extents


def axis(name: str, given: Any, ndim: int) -> int:
    number = integer(name, "an axis", given)
    if not -ndim <= number < ndim:
        raise AxisError(number, ndim, name)
    return number % ndim


def axes(name: str, given: Axes, ndim: int) -> tuple[int, ...]:
    """In the order given; None is all of them."""
    if given is None:
        return tuple(range(ndim))
    if type(given) is int:
        return (axis(name, given, ndim),)
    numbers = tuple([axis(name, each, ndim) for each in integers(name, "an axis", given)])
    if len(set(numbers)) < len(numbers):
        raise ValueError(f"{name}: repeated axis in {given}")
    return numbers


def by_axis(name: str, what: str, given: Any, ndim: int, default: Any = None) -> list[Any]:
    """An option for each axis, from a list of them, a dict by axis, or one for all."""
    if isinstance(given, Mapping):
        named = {axis(name, key, ndim): each for key, each in given.items()}
        return [named.get(number, default) for number in range(ndim)]
    if not isinstance(given, tuple | list):
        return [default if given is None else given] * ndim
    if len(given) != ndim:
        raise ValueError(f"{name}: {what} {given} needs an entry for each of {ndim} axes")
    return list(given)


def broadcast(name: str, shapes: Sequence[Shape]) -> Shape:
    distinct = {each for each in shapes if each}
    if len(distinct) <= 1:
        return distinct.pop() if distinct else ()
    result = [1] * max(map(len, distinct))
    for each in distinct:
        for position, extent in enumerate(each, len(result) - len(each)):
            if result[position] == 1:
                result[position] = extent
            elif extent not in (1, result[position]):
                listed = " ".join(map(str, shapes))
                raise ValueError(f"{name}: operands could not be broadcast together with shapes {listed}")
    return tuple(result) if prod(result) <= MAX_SIZE else shape(name, result)


def broadcasts_to(source: Shape, target: Shape) -> bool:
    pairs = zip(reversed(source), reversed(target), strict=False)
    return len(source) <= len(target) and all(extent in (1, wanted) for extent, wanted in pairs)


def order(name: str, given: str | None, allowed: str) -> str:
    """One of the `allowed` letters for a memory order; None is the first."""
    letter = allowed[0] if given is None else given.upper() if isinstance(given, str) else ""
    if letter not in list(allowed):
        raise ValueError(f"{name}: order must be one of {', '.join(allowed)}, not {given!r}")
    return letter
