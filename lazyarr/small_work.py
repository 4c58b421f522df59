"""The operations that run at once on single elements and in hot loops. Each declines whatever is unusual or fails,
which then takes the general way. Calls are written out, for speed."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from operator import setitem
from sys import getrefcount
from typing import Any

import numpy

import lazyarr as la
from lazyarr.arguments import DTYPES
from lazyarr.arrays import Access, Array, ArrayLike, Operator
from lazyarr.cell import Cell
from lazyarr.routing import TINY
from lazyarr.runner import graph_mutex
from lazyarr.scheduler.graph import HOT, Scalar
from lazyarr.scheduler.program import HOST
from lazyarr.small import INDEX_HEAT, NUMBERS, SLICE_HEAT, SmallArray, at_hand, new_small, on_host, warm
from lazyarr.strictness import QUIET, USUAL, error_state, is_strict

Function = Callable[..., Any]

# Functions that give a new array and write to none, by how many of their first arguments are arrays.
ARRAYS_TAKEN = {
    **dict.fromkeys(("sum", "prod", "max", "min", "amax", "amin", "mean", "var", "std", "any", "all"), 1),
    **dict.fromkeys(("argmax", "argmin", "cumsum", "cumprod", "sort", "argsort", "roll", "norm"), 1),
    **dict.fromkeys(("dot", "matmul", "vdot", "inner", "outer"), 2),
    **dict.fromkeys(("where", "clip"), 3),
}

_BASIC = frozenset({int, slice, type(None), type(...), numpy.int64})
_SETTINGS = frozenset({int, bool, float, str, tuple, type(None)})
_new, _ndarray, _quietly = object.__new__, numpy.ndarray, QUIET.run  # looked up once
_SCALAR, _WRITABLE, _are_basic = Access.SCALAR, Access.WRITABLE, _BASIC.issuperset


def operator(function: Function, general: Operator, reflected: bool) -> Operator:
    """A method of `SmallArray`."""

    def _operate(self: Array, other: ArrayLike) -> Array:
        a, kind = self._data, type(other)
        if self._source is not None and self._owner.node.data is not self._source:
            return general(self, other)
        if kind in NUMBERS:
            b = other
        else:
            if kind is SmallArray and (other._source is None or other._owner.node.data is other._source):
                b = other._data
            elif (b := at_hand(other, HOT if a.ndim else SLICE_HEAT)) is None:
                return general(self, other)
            if a.ndim + b.ndim > 2 and _broadcast_size(a, b) > TINY:
                return general(self, other)
        if error_state() is USUAL or not is_strict():
            small = _new(SmallArray)
            try:
                small._data = _quietly(function, b, a) if reflected else _quietly(function, a, b)
            except Exception:
                pass
            else:
                small._source = None
                return small
        return general(self, other)

    return _operate


def call(function: Function, operands: tuple[Any, ...], *settings: Any, **options: Any) -> Array | None:
    """NumPy's function, if one of the operands is a small array or hot, and all are at hand."""
    heat = 0
    for x in operands:
        if type(x) is SmallArray:
            heat = HOT if x._data.ndim else heat or SLICE_HEAT
        elif type(x) is Array and x._cell.node.heat >= HOT:
            heat = HOT if x.ndim > 0 and x.size <= TINY else heat or SLICE_HEAT
    if not heat or is_strict() or ((settings or options) and not _are_settings(*settings, *options.values())):
        return None
    values = []
    for x in operands:
        values.append(value := at_hand(x, heat))
        if value is None:
            return None
    if len(values) > 1 and _size(function, values) > TINY:
        return None
    try:
        result = _quietly(function, *values, *settings, **options)
    except Exception:
        return None
    if getattr(result, "dtype", None) not in DTYPES:
        return None
    return new_small(result) if result.size <= TINY else la.asarray(result)


def update(function: Function, x: Array, other: ArrayLike) -> bool:
    """`x += other` and the like, for an array that is no scalar. Says whether it is done."""
    if type(x) is SmallArray:
        a = x._data  # `_written` refuses it if it is out of date
    elif type(other) is SmallArray or x._cell.node.heat >= HOT:
        a = at_hand(x, HOT if type(other) is SmallArray and other._data.ndim else SLICE_HEAT)
    else:
        return False
    return type(a) is _ndarray and (b := at_hand(other, HOT)) is not None and _written(x, a, function, b)


def _are_settings(*values: Any) -> bool:
    return _SETTINGS.issuperset(map(type, values))


def _size(function: Function, values: list[Any]) -> int:
    """Of the result, where it could be large and would fuse."""
    arrays = [value for value in values if type(value) is _ndarray]
    if function is numpy.outer:
        return prod(array.size for array in arrays)
    is_product = ARRAYS_TAKEN.get(function.__name__) == 2
    return 0 if is_product or sum(array.ndim for array in arrays) <= 2 else _broadcast_size(*arrays)


def _broadcast_size(*arrays: Any) -> int:
    try:
        return numpy.broadcast(*arrays).size
    except ValueError:
        return 0


def _basic(key: Any) -> Any:
    """The key in NumPy's terms if it has no index array, and otherwise `NotImplemented`."""
    if type(key) is tuple:
        items = tuple([_basic(item) if type(item) is not tuple else NotImplemented for item in key])
        return NotImplemented if any(item is NotImplemented for item in items) else items
    if type(key) is SmallArray:
        key = key._data
    return key if type(key) in _BASIC or isinstance(key, numpy.integer) else NotImplemented


def _heat(key: Any) -> int:
    items = key if type(key) is tuple else (key,)
    return INDEX_HEAT if any(hasattr(item, "__index__") for item in items) else SLICE_HEAT


def _getitem(x: Array, key: Any) -> Array:
    cell = x._cell
    node = cell.node
    data = node.data
    if data is None or x._window is not None:
        data = on_host(x)
    basic = key if type(key) is int or (type(key) is tuple and _are_basic(map(type, key))) else _basic(key)
    if basic is NotImplemented:
        return la.indexing.read(x, key)
    if data is not None:
        try:
            value = data[basic]
        except Exception:
            return la.indexing.read(x, key)
        small = _new(SmallArray)
        small._data = value
        if type(value) is not _ndarray:
            small._source = None
            return small
        if node.heat >= HOT and 0 < value.size <= TINY and x._access is not _SCALAR:
            small._source, small._owner, small._lent = node.data, cell, x._access
            return small
    part = la.indexing.read(x, key)
    if node.shape and part.size <= TINY and warm(node, _heat(basic)) and data is None and cell.node is node:
        return _getitem(x, key) if part.size else part
    return part


def _small_getitem(x: Array, key: Any) -> Array:
    data, source = x._data, x._source
    basic = key if type(key) is int or (type(key) is tuple and _are_basic(map(type, key))) else _basic(key)
    if basic is not NotImplemented and type(data) is _ndarray and (source is None or x._owner.node.data is source):
        try:
            value = data[basic]
        except Exception:
            return _getitem(x, key)
        if type(value) is not _ndarray:
            return new_small(value)
        if source is not None and value.size:
            small = _new(SmallArray)
            small._data, small._source, small._owner, small._lent = value, source, x._owner, x._lent
            return small
    return _getitem(x, key)


def _setitem(x: Array, key: Any, value: ArrayLike) -> None:
    basic = key if type(key) is int or (type(key) is tuple and _are_basic(map(type, key))) else _basic(key)
    if basic is not NotImplemented:
        kind = type(value)
        if kind is SmallArray and (value._source is None or value._owner.node.data is value._source):
            new = value._data
        else:
            new = value if kind in NUMBERS else at_hand(value, HOT if _is_hot(x) else 0)
        if new is not None:
            is_ready = type(x) is Array and x._window is None and x._cell.node.heat >= HOT
            if not is_ready or (data := x._cell.node.data) is None:
                data = _destination(x, basic, new)
            if data is not None and _written(x, data, setitem, basic, new):
                return
    la.indexing.write(x, key, value)


def _is_hot(x: Array) -> bool:
    return type(x) is SmallArray or x._cell.node.heat >= HOT


def _destination(x: Array, key: Any, new: Any) -> Any:
    """The array's memory, if it is hot or stored and the write is to one element."""
    if type(x) is SmallArray:
        data = at_hand(x)
        return data if type(data) is _ndarray else None
    node = x._cell.node
    items = key if type(key) is tuple else (key,)
    if len(items) == x.ndim and slice not in map(type, items) and None not in items and ... not in items:
        if node.shape and (data := on_host(x)) is not None:
            warm(node, INDEX_HEAT)
            return data
    elif node.heat < HOT and type(new) is not _ndarray and node.size > TINY:
        return None  # a boundary's value, say, which is best fused with the rest of a step
    return on_host(x) if node.shape and warm(node, _heat(key)) else None


def _written(x: Array, data: Any, write: Function, *args: Any) -> bool:
    """`write(data, *args)`, if nothing else can see the array's present state."""
    if error_state() is not USUAL and is_strict():
        return False
    with graph_mutex:
        if type(x) is not SmallArray:
            cell, access, source = x._cell, x._access, data if x._window is None else x._source
        elif x._source is not None:
            cell, access, source = x._owner, x._lent, x._source
        else:
            cell = None
        if cell is not None:
            node = cell.node
            if (
                access is not _WRITABLE
                or type(cell) is not Cell
                or node.data is not source
                or getrefcount(node) != _ONLY_HERE
                or len(buffers := node.buffers) != 1
                or getrefcount(buffers[HOST]) != _ONLY_IN_DICT
            ):
                return False
        try:
            _quietly(write, data, *args)  # borrowed memory refuses, being read-only
        except Exception:
            return False
    return True


def _references_to_what_only_a_cell_holds() -> tuple[int, int]:
    cell, buffers = Cell(Scalar(numpy.False_)), {HOST: object()}
    node = cell.node
    return getrefcount(node), getrefcount(buffers[HOST])


_ONLY_HERE, _ONLY_IN_DICT = _references_to_what_only_a_cell_holds()

Array.__getitem__ = _getitem  # type: ignore[method-assign]
SmallArray.__getitem__ = _small_getitem  # type: ignore[method-assign]
Array.__setitem__ = _setitem  # type: ignore[method-assign]
