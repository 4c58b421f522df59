"""`Array`'s indexing. Single elements of stored arrays, and small parts of hot ones, are read and written at once."""

from __future__ import annotations

from operator import setitem
from typing import Any

import numpy

from lazyarr.arrays.array import Access, Array, ArrayLike
from lazyarr.arrays.small import (
    INDEX_HEAT,
    NUMBERS,
    SLICE_HEAT,
    SmallArray,
    adopted,
    at_hand,
    new_small,
    on_host,
    warm,
    write_at_once,
)
from lazyarr.arrays.small_calls import heat_of
from lazyarr.operations import indexing
from lazyarr.running.routing import SMALL
from lazyarr.scheduler.graph import HOT

_BASIC = frozenset({int, slice, type(None), type(...), numpy.int64})
_new, _ndarray, _SCALAR, _are_basic = object.__new__, numpy.ndarray, Access.SCALAR, _BASIC.issuperset  # looked up once


def _items(key: Any) -> tuple[Any, ...]:
    return key if type(key) is tuple else (key,)


def _basic(key: Any) -> Any:
    """The key in NumPy's terms if it has no index array, and otherwise `NotImplemented`."""
    items = tuple([item._data if type(item) is SmallArray else item for item in _items(key)])
    return items if all(type(item) in _BASIC or isinstance(item, numpy.integer) for item in items) else NotImplemented


def _heat(key: Any) -> int:
    return SLICE_HEAT if {slice, type(None), type(...)}.issuperset(map(type, _items(key))) else INDEX_HEAT


def _is_hot(x: Array) -> bool:
    return type(x) is SmallArray or x._cell.node.heat >= HOT


def _with_index_arrays(x: Array, key: Any) -> tuple[Any, Any]:
    """The array's memory and the key in NumPy's terms, if either is hot and all of the key is small. Otherwise None."""
    items, heat = [], HOT if _is_hot(x) or heat_of(_items(key)) >= HOT else 0
    for item in _items(key):
        kind = type(item)
        is_plain = kind in _BASIC or (kind in (list, range) and len(item) <= SMALL and _are_basic(map(type, item)))
        if not is_plain and (item := at_hand(item, heat)) is None:
            return None, None
        items.append(item)
    if type(x) is SmallArray and type(data := at_hand(x)) is _ndarray:
        return data, tuple(items)
    node = x._cell.node
    return on_host(x, node) if x.shape and warm(node, heat or INDEX_HEAT) else None, tuple(items)


def _gathered(x: Array, key: Any) -> Array:
    data, items = _with_index_arrays(x, key)
    if data is not None:
        try:
            value = data[items]
        except Exception:
            return indexing.read(x, key)
        if not numpy.may_share_memory(value, data):
            return new_small(value) if value.size <= SMALL else adopted(value)
    part = indexing.read(x, key)
    if items is None and x.shape and part.size <= SMALL:
        warm(x._cell.node, INDEX_HEAT)
    return part


def _getitem(x: Array, key: Any) -> Array:
    basic = key if type(key) in _BASIC or (type(key) is tuple and _are_basic(map(type, key))) else _basic(key)
    if basic is NotImplemented:
        return _gathered(x, key)
    cell = x._cell
    node = cell.node
    data = node.data
    if data is None or x._window is not None:
        data = on_host(x, node)
    if data is not None:
        try:
            value = data[basic]
        except Exception:
            return indexing.read(x, key)
        small = _new(SmallArray)
        small._data = value
        if type(value) is not _ndarray:
            small._source = None
            return small
        if node.heat >= HOT and 0 < value.size <= SMALL and x._access is not _SCALAR:
            small._source, small._owner, small._lent = node.data, cell, x._access
            return small
    part = indexing.read(x, key)
    if node.shape and part.size <= SMALL and warm(node, _heat(basic)) and data is None and cell.node is node:
        return _getitem(x, key) if part.size else part
    return part


def _small_getitem(x: Array, key: Any) -> Array:
    data, source = x._data, x._source
    basic = key if type(key) in _BASIC or (type(key) is tuple and _are_basic(map(type, key))) else _basic(key)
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
    basic = key if type(key) in _BASIC or (type(key) is tuple and _are_basic(map(type, key))) else _basic(key)
    kind = type(value)
    if kind is SmallArray and (value._source is None or value._owner.node.data is value._source):
        new = value._data
    else:
        new = value if kind in NUMBERS else at_hand(value, HOT if _is_hot(x) else 0)
    if new is not None:
        if basic is NotImplemented:
            data, basic = _with_index_arrays(x, key)
            new = new.copy() if type(new) is _ndarray else new  # NumPy does not always see to an overlap here
        elif not (
            type(x) is Array
            and x._window is None
            and x._cell.node.heat >= HOT
            and (data := x._cell.node.data) is not None
        ):
            data = _destination(x, basic, new)
        if data is not None and write_at_once(x, data, setitem, basic, new):
            return
    indexing.write(x, key, value)


def _destination(x: Array, key: Any, new: Any) -> Any:
    """The array's memory, if it is hot or stored and the write is to one element."""
    if type(x) is SmallArray:
        data = at_hand(x)
        return data if type(data) is _ndarray else None
    node = x._cell.node
    items = _items(key)
    if len(items) == x.ndim and slice not in map(type, items) and None not in items and ... not in items:
        if node.shape and (data := on_host(x, node)) is not None:
            warm(node, INDEX_HEAT)
            return data
    elif node.heat < HOT and type(new) is not _ndarray and node.size > SMALL:
        return None  # a boundary's value, say, which is best fused with the rest of a step
    return on_host(x, node) if node.shape and warm(node, _heat(key)) else None


Array.__getitem__ = _getitem  # type: ignore[method-assign]
SmallArray.__getitem__ = _small_getitem  # type: ignore[method-assign]
Array.__setitem__ = _setitem  # type: ignore[method-assign]
