"""Operators and functions that run at once, on single elements and in hot loops.

Each declines whatever is unusual or fails, which then takes the general way. Calls are written out, for speed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from math import prod
from operator import call as _strictly
from typing import Any

import numpy

from lazyarr.arrays.arguments import DTYPES
from lazyarr.arrays.array import Access, Array, ArrayLike, Operator
from lazyarr.arrays.small import NUMBERS, SLICE_HEAT, SmallArray, adopted, at_hand, new_small, quietly, write_at_once
from lazyarr.arrays.strictness import USUAL, error_state, is_strict, located
from lazyarr.running.routing import SMALL
from lazyarr.scheduler.graph import HOT
from lazyarr.scheduler.origin import caller
from lazyarr.trees import deeper

Function = Callable[..., Any]

LOOKED_AT = 4  # of a list's items: the last, which a loop that collects them made when it was hot
_REALS = NUMBERS - {complex}
_SETTINGS = NUMBERS | {str, type(None), type, slice, range, *map(type, DTYPES)}
_BROADCASTING = numpy.where, numpy.clip, numpy.isclose
_new, _ndarray = object.__new__, numpy.ndarray  # looked up once


class _Declined(Exception):
    pass


def operator(function: Function, general: Operator, reflected: bool) -> Operator:
    """A method of `SmallArray`."""

    def _operate(self: Array, other: ArrayLike) -> Array:
        a, kind = self._data, type(other)
        if self._source is not None and self._owner.node.data is not self._source:
            return general(self, other)
        if kind in _REALS:
            b = other
        elif kind is complex:  # whose own operator would take a float64, and give a Python number
            a, b = numpy.asarray(a), other
        else:
            if kind is SmallArray and (other._source is None or other._owner.node.data is other._source):
                b = other._data
            elif (b := at_hand(other, HOT if a.ndim else SLICE_HEAT)) is None:
                return general(self, other)
            if a.ndim + b.ndim > 2 and _broadcast_size(a, b) > SMALL:
                return general(self, other)
        run = quietly if error_state() is USUAL or not is_strict() else _strictly
        small = _new(SmallArray)
        try:
            small._data = run(function, b, a) if reflected else run(function, a, b)
        except FloatingPointError as error:
            raise located(error, caller("")) from None
        except Exception:
            return general(self, other)
        small._source = None
        return small

    return _operate


def update(function: Function, x: Array, other: ArrayLike) -> bool:
    """`x += other` and the like, for an array that is no scalar. Says whether it is done."""
    is_loop = type(other) is SmallArray and other._data.ndim
    if type(x) is not SmallArray and not is_loop and x._cell.node.heat < HOT:
        return False
    if type(x) is not SmallArray and at_hand(x, HOT if is_loop else SLICE_HEAT) is None:
        return False
    b = at_hand(other, HOT)  # first, since that may change `x` if they are one
    a = x._data if type(x) is SmallArray else at_hand(x)
    return b is not None and type(a) is _ndarray and write_at_once(x, a, function, b)


def update_where(x: Array, mask: Any, value: Any) -> bool:
    """A write under a mask, in a hot loop. Says whether it is done."""
    if heat_of((x, mask, value)) < HOT:
        return False
    chosen, new, data = at_hand(mask, HOT), at_hand(value, HOT), at_hand(x, HOT)
    if chosen is None or new is None or type(data) is not _ndarray:
        return False
    return write_at_once(x, data, numpy.copyto, new, "no", chosen.copy())  # the mask may be a part of `x`


def ufunc(function: numpy.ufunc, operands: tuple[Any, ...]) -> Array | None:
    """Of one result."""
    heat = heat_of(operands)
    if not heat or is_strict():
        return None
    values = [at_hand(x, heat) for x in operands]
    if len(values) == 2:
        a, b = values
        if b is None or (type(a) is type(b) is _ndarray and a.ndim + b.ndim > 2 and _broadcast_size(a, b) > SMALL):
            return None
    try:
        result = None if values[0] is None else quietly(function, *values)
    except Exception:
        return None
    return new_small(result) if result is not None and result.dtype in DTYPES else None


def call(function: Function, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """NumPy's function, if an argument is a small array or hot, and all are at hand. Otherwise None.

    It gets them read-only, so one that would write to an argument, or give a view of one, is declined.
    """
    heat = heat_of(args)
    if not heat or "device" in options or is_strict():
        return None
    try:
        values = [_lent(x, heat) for x in args]
        if function is numpy.outer or function in _BROADCASTING:  # a large result is best fused
            arrays = [value for value in values if type(value) is _ndarray]
            if (prod(each.size for each in arrays) if function is numpy.outer else _broadcast_size(*arrays)) > SMALL:
                return None
        return _taken(quietly(function, *values, **{key: _lent(x, heat) for key, x in options.items()}))
    except Exception:
        return None


def heat_of(arguments: Iterable[Any], depth: int = 0) -> int:
    """What the others may be given: enough to be hot beside a hot array, and a little beside a number."""
    heat = 0
    for x in arguments:
        kind = type(x)
        if kind is SmallArray:
            if x._data.ndim:
                return HOT
            heat = SLICE_HEAT
        elif kind is Array:
            if x._cell.node.heat >= HOT:
                if 1 < x.size <= SMALL:
                    return HOT
                heat = SLICE_HEAT
        elif kind is list or kind is tuple:
            heat = max(heat, heat_of(x[-LOOKED_AT:], deeper(depth)))
    return heat


def _lent(x: Any, heat: int) -> Any:
    kind = type(x)
    if kind in _SETTINGS:
        return x
    if kind is list or kind is tuple:
        return kind([_lent(each, heat) for each in x])
    value = at_hand(x, heat)
    if value is None:
        raise _Declined
    if type(value) is _ndarray or (kind is Array and x._access is not Access.SCALAR):
        value = numpy.asarray(value).view()
        value.setflags(write=False)
    return value


def _taken(result: Any) -> Any:
    if isinstance(result, tuple | list):
        return getattr(result, "_make", type(result))(list(map(_taken, result)))
    if type(result) is bool:
        return result
    if result.dtype not in DTYPES or (type(result) is _ndarray and not result.flags.writeable):
        raise _Declined
    return new_small(result) if result.size <= SMALL else adopted(result)


def _broadcast_size(*arrays: Any) -> int:
    try:
        return numpy.broadcast(*arrays).size
    except ValueError:
        return 0
