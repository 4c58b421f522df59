"""Short cuts for loops over single elements: reading one, arithmetic on it, and writing one.

Each declines whatever is unusual, which then takes the general way. Calls are written out, for speed.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from math import hypot
from sys import getrefcount
from typing import Any

import numpy

import lazyarr as la
from lazyarr.arrays import Access, Array, ArrayLike
from lazyarr.cell import Cell
from lazyarr.runner import graph_mutex
from lazyarr.scheduler.graph import Node, Scalar
from lazyarr.scheduler.operations import NDArray
from lazyarr.scheduler.primitives import INPUT
from lazyarr.scheduler.program import HOST

# Below this no sum or product overflows these types, and above its inverse no quotient does; so NumPy has no warning.
_TAME = 2.0**31
_TYPES = frozenset({numpy.float64, numpy.float32, numpy.int64, float, int})
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    **{"add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "divide": operator.truediv},
    **{"less": operator.lt, "less_equal": operator.le, "greater": operator.gt, "greater_equal": operator.ge},
    **{"equal": operator.eq, "not_equal": operator.ne},
}

_new, _SCALAR, _WRITABLE = object.__new__, Access.SCALAR, Access.WRITABLE  # looked up once
_ndarray, _int64 = numpy.ndarray, numpy.int64


def arithmetic(name: str, reflected: bool) -> Callable[[Any, ArrayLike], Array | None] | None:
    """The operation of a NumPy scalar with another operand, if it has a short cut."""
    operate, divides = _OPERATORS.get(name), name == "divide"

    def compute(a: Any, b: ArrayLike) -> Array | None:
        if type(b) is Array:
            node = b._cell.node
            if type(node) is not Scalar or b._window is not None:
                return None
            b = node.value
        elif type(b) is int and not -_TAME < b < _TAME:
            return None
        if type(a) not in _TYPES or type(b) not in _TYPES or not hypot(a, b) < _TAME:
            return None
        if reflected:
            a, b = b, a
        if divides and -1 < b * _TAME < 1:
            return None
        return _number(operate(a, b))  # type: ignore[misc]

    return compute if operate else None


def _number(value: numpy.generic) -> Array:
    array = _new(Array)
    array._cell = cell = _new(Cell)
    cell.node = node = _new(Scalar)
    node.value = value
    node.dtype = value.dtype
    node.label = array._window = None
    array._access = _SCALAR
    return array


def _on_host(x: Array, node: Node, key: Any) -> NDArray | None:
    """The array as NumPy's, if it is stored on the host and the key is all integers."""
    if node.op is not INPUT:
        return None
    for index in key if type(key) is tuple else (key,):
        if type(index) is not int and type(index) is not _int64:
            return None
    buffer = node.buffers.get(HOST)
    if buffer is None:
        return None
    layout, dtype, array = buffer.last_view
    if layout is not (x._window or node.shape) or dtype is not node.dtype:
        array = buffer.view(node.dtype, x._layout) if x.size else None
        buffer.last_view = x._window or node.shape, node.dtype, array
    return array  # type: ignore[no-any-return]


def _getitem(x: Array, key: Any) -> Array:
    array = _on_host(x, x._cell.node, key)
    if array is not None:
        try:
            value = array[key]
        except (IndexError, OverflowError):
            value = array
        if type(value) is not _ndarray:
            return _number(value)
    return la.indexing.read(x, key)


def _setitem(x: Array, key: Any, value: ArrayLike) -> None:
    cell, number = x._cell, value
    if type(value) is Array and value._window is None and type(value._cell.node) is Scalar:
        number = value._cell.node.value
    if type(number) in _TYPES and x._access is _WRITABLE:
        with graph_mutex:
            array, node = _on_host(x, cell.node, key), cell.node
            if (
                array is not None
                and array.ndim == (len(key) if type(key) is tuple else 1)
                and (type(number) is node.dtype.type or (node.dtype.type is numpy.float64 and -_TAME < number < _TAME))
                and getrefcount(node) == _ONLY_HERE
                and len(node.buffers) == 1
                and node.owns_buffers()
            ):
                try:
                    array[key] = number
                    return
                except (IndexError, OverflowError):
                    pass
            del node
    la.indexing.write(x, key, value)


def _references_to_a_cells_own_node() -> int:
    cell = Cell(Scalar(numpy.False_))
    node = cell.node
    return getrefcount(node)


_ONLY_HERE = _references_to_a_cells_own_node()

Array.__getitem__ = _getitem  # type: ignore[method-assign]
Array.__setitem__ = _setitem  # type: ignore[method-assign]
