"""Arrays in, nodes out, and back: what every operation is recorded with."""

from __future__ import annotations

from collections.abc import Sequence

import numpy

from lazyarr import arguments, flush, summaries
from lazyarr.arrays import Access, Array
from lazyarr.cell import Cell, element, empty_node, view_node
from lazyarr.devices import settings
from lazyarr.flush import SUSPECT_BYTES, WATCHED_DEPTH
from lazyarr.layout import Order, common_order, laid_out
from lazyarr.scheduler.graph import Node, Scalar
from lazyarr.scheduler.operations import OPERATIONS, DType
from lazyarr.scheduler.origin import Origin
from lazyarr.scheduler.primitives import Map
from lazyarr.scheduler.window import Shape, Window, whole

MAPS = {name: Map(name) for name in OPERATIONS}
SUMMARISED_SIZE = 1 << 13  # elements; a smaller array costs little to keep or to copy


def result(node: Node, window: Window | None = None) -> Array:
    """A new array. As in NumPy, one without axes acts as a scalar."""
    cell = Cell(node)
    if node.depth >= WATCHED_DEPTH or node.pinned > SUSPECT_BYTES:
        flush.consider(cell)
    return Array(cell, window, Access.WRITABLE if (window or node).shape else Access.SCALAR)


def result_in_order(node: Node, shape: Shape, order: Order | None) -> Array:
    """A new array of this shape, from a node whose axes are in this order."""
    window = None if order is None else laid_out(shape, order)
    return result(node, None if window == whole(node.shape) else window)


def as_array(value: Array) -> Array:
    """A 0-d result as a 0-d array, which can be written to."""
    return Array(Cell(value._cell.node), value._window) if value._access is Access.SCALAR else value


def view(x: Array, window: Window) -> Array:
    x = as_array(x)
    return Array(x._cell, None if window == whole(x._cell.node.shape) else window, x._access)


def constant(value: numpy.generic) -> Array:
    return Array(Cell(Scalar(value)))


def node_of(x: Array, origin: Origin, shape: Shape | None = None, order: Order | None = None) -> Node:
    """The array's present value, broadcast to a shape and then with its axes in an order."""
    base, window = x._cell.node, x._window
    if window is None:
        if order is None and shape in (None, base.shape):
            return base
        window = whole(base.shape)
    elif base.size >= SUMMARISED_SIZE and summaries.is_summary(window.size, base):
        # A node of its own, in memory order, so that it can be stored apart from the whole.
        own_order = common_order([window])
        base = view_node(base, window.pick(own_order), origin)
        flush.note_summary(base)
        window = laid_out(window.shape, own_order)
    if shape is not None:
        window = window.broadcast(shape)
    return view_node(base, window if order is None else window.pick(order), origin)


def cast_node(node: Node, dtype: DType, origin: Origin) -> Node:
    if node.dtype == dtype:
        return node
    if isinstance(node, Scalar):
        with numpy.errstate(all="ignore"):
            return Scalar(node.value.astype(dtype))
    if 0 in node.shape:
        return empty_node(node.shape, dtype)
    return Node(MAPS["cast"], (node,), node.shape, dtype, origin)


def record_map(name: str, operands: Sequence[Array], dtypes: Sequence[DType], origin: Origin) -> Array:
    """A row of `OPERATIONS`. `dtypes` has what each operand is cast to, and then the result's."""
    shape = arguments.broadcast(origin[2], [x.shape for x in operands])
    if not shape and all(x._cell.node.stored for x in operands) and not settings.always_compile():
        return _compute_now(name, operands, dtypes, origin)
    if 0 in shape:
        return result(empty_node(shape, dtypes[-1]))
    order = None
    if len(shape) > 1 and any(x._window for x in operands):
        order = common_order([x._layout.broadcast(shape) for x in operands if x.shape])
    parents = [
        cast_node(node_of(x, origin, shape, order) if x.shape else node_of(x, origin), dtype, origin)
        for x, dtype in zip(operands, dtypes, strict=False)
    ]
    in_order = shape if order is None else tuple([shape[axis] for axis in order])
    return result_in_order(Node(MAPS[name], tuple(parents), in_order, dtypes[-1], origin), shape, order)


def _compute_now(name: str, operands: Sequence[Array], dtypes: Sequence[DType], origin: Origin) -> Array:
    out = numpy.empty((), dtypes[-1])
    try:
        with numpy.errstate(all="ignore"):
            values = [
                numpy.asarray(element(x._cell.node, x._layout.offset)).astype(dtype)
                for x, dtype in zip(operands, dtypes, strict=False)
            ]
            OPERATIONS[name].reference(*values, out=out)
    except (IndexError, ValueError) as error:
        raise arguments.renamed(error, origin[2]) from None
    return result(Scalar(out.flat[0]))
