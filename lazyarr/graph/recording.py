"""Arrays in, nodes out, and back: what every operation is recorded with."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from math import prod

import numpy
from numpy.exceptions import ComplexWarning

from lazyarr.core import SHRINKAGE, Access, Cell, Node, Scalar, consider, note_summary
from lazyarr.devices import settings
from lazyarr.devices.quiet import quiet
from lazyarr.graph import arguments
from lazyarr.graph.array import Array
from lazyarr.graph.layout import Order, common_order, laid_out
from lazyarr.graph.strictness import is_strict, located
from lazyarr.graph.tape import twin
from lazyarr.runtime import capture
from lazyarr.runtime.cell import empty_node, part_node, view_node
from lazyarr.runtime.elements import element, export
from lazyarr.runtime.ways import evaluate
from lazyarr.scheduler.operations import OPERATIONS, DType, native
from lazyarr.scheduler.origin import Origin, warn_at
from lazyarr.scheduler.primitives import Map, View
from lazyarr.scheduler.window import Shape, Window, whole

MAPS = {name: Map(name) for name in OPERATIONS}
SUMMARISED_SIZE = 1 << 13  # elements; a smaller array costs little to keep or to copy

_WRITABLE, _SCALAR = Access.WRITABLE, Access.SCALAR  # looked up once


def result(node: Node, window: Window | None = None) -> Array:
    """A new array. As in NumPy, one without axes acts as a scalar."""
    cell = Cell(node)
    consider(cell)
    return Array(cell, window, _WRITABLE if (window or node).shape else _SCALAR)


def result_in_order(node: Node, shape: Shape, order: Order | None) -> Array:
    """A new array of this shape, from a node whose axes are in this order."""
    if order is None:
        return result(node)
    window = laid_out(shape, order)
    return result(node, None if window == whole(node.shape) else window)


def as_array(value: Array) -> Array:
    """A 0-d result as a 0-d array, which can be written to."""
    return Array(Cell(value._cell.node), value._window) if value._access is _SCALAR else value


def view(x: Array, window: Window) -> Array:
    x = as_array(x) if x._access is _SCALAR else x
    return x._viewed(None if window == whole(x._cell.node.shape) else window, x._access)


def constant(value: numpy.generic) -> Array:
    return Array(Cell(Scalar(value)))


def filled_node(number: int, shape: Shape, dtype: DType, origin: Origin) -> Node:
    return view_node(Scalar(dtype.type(number)), Window(shape, (0,) * len(shape)), origin)


def node_of(x: Array, origin: Origin, shape: Shape | None = None, order: Order | None = None) -> Node:
    """The array's present value, broadcast to a shape and then with its axes in an order."""
    base, window = x._cell.node, x._window
    if window is None and order is None and shape in (None, base.shape):
        return base
    summary, op = _views(base.shape, window, shape, order, SUMMARISED_SIZE)
    if summary:
        base = Node(summary, (base,), summary.window.shape, base.dtype, origin)
        note_summary(base)
    if op is None:
        return base
    if 0 in op.window.shape:
        return empty_node(op.window.shape, base.dtype)
    return Node(op, (base,), op.window.shape, base.dtype, origin)


@lru_cache(maxsize=8192)
def _views(
    beneath: Shape, window: Window | None, shape: Shape | None, order: Order | None, summarised_size: int
) -> tuple[View | None, View | None]:
    """The views that `node_of` needs. A summary gets one of its own, in memory order, to be stored apart."""
    window, summary = window or whole(beneath), None
    if prod(beneath) >= summarised_size and 0 < window.size <= prod(beneath) // SHRINKAGE:
        own_order = common_order([window])
        summary, window = View(window.pick(own_order)), laid_out(window.shape, own_order)
        beneath = summary.window.shape
    if shape is not None:
        window = window.broadcast(shape)
    if order is not None:
        window = window.pick(order)
    return summary, None if window == whole(beneath) else View(window)


def cast_node(node: Node, dtype: DType, origin: Origin) -> Node:
    if node.dtype == dtype:
        return node
    if node.dtype.kind == "c" and dtype.kind not in "cb":
        if noted := capture.active():  # a warning is no part of a graph
            noted.spoil()
        warn_at(origin, ComplexWarning("Casting complex values to real discards the imaginary part"))
        return cast_node(part_node(node, "real", origin), dtype, origin)
    if node.dtype.kind in "fc" and is_strict() and not numpy.can_cast(node.dtype, dtype):
        _check_cast(node, dtype, origin)
    if isinstance(node, Scalar):
        with quiet():
            node = Scalar(node.value.astype(dtype))
        if dtype.isnative:  # as a scalar always is
            return node
    if 0 in node.shape:
        return empty_node(node.shape, dtype)
    return Node(MAPS["cast"], (node,), node.shape, dtype, origin)


def native_node(node: Node, origin: Origin) -> Node:
    """The value in the machine's byte order."""
    return node if node.dtype.isnative else cast_node(node, native(node.dtype), origin)


def _check_cast(node: Node, dtype: DType, origin: Origin) -> None:
    evaluate([node])
    try:
        export(node, whole(node.shape)).astype(dtype)
    except FloatingPointError as error:
        raise located(error, origin) from None


def unborrowed(node: Node, origin: Origin) -> Node:
    """The node, or a copy of it if its memory is the user's."""
    node = node.settled()
    if node.borrowed:
        return Node(MAPS["cast"], (node,), node.shape, node.dtype, origin)
    return node


def placed_node(node: Node, device: str | None, origin: Origin) -> Node:
    """The node's value on a device, if one is named."""
    if device is None or device == node.device:
        return node
    moved = twin(node, origin)
    moved.device = device
    return moved


def record_map(op: Map, operands: Sequence[Array], dtypes: Sequence[DType], origin: Origin) -> Array:
    """`dtypes` has what each operand is cast to, and then the result's."""
    layouts = [(x._window or whole(x._cell.node.shape))[:2] for x in operands]
    shape, order, in_order = _alignment(origin[2], *layouts)
    is_known = not shape and all(x._cell.node.is_plain_data for x in operands) and not settings.always_compile()
    if is_known and not op.operation.is_inexact(dtypes[0]):
        return _compute_now(op, operands, dtypes, origin)
    if 0 in shape:
        return result(empty_node(shape, dtypes[-1]))
    parents = []
    for x, dtype in zip(operands, dtypes, strict=False):
        node = x._cell.node
        if x._window is not None or (node.shape and (order is not None or node.shape != shape)):
            node = node_of(x, origin, shape, order) if x.shape else node_of(x, origin)
        parents.append(node if node.dtype is dtype else cast_node(node, dtype, origin))
    node = Node(op, tuple(parents), in_order, dtypes[-1], origin)
    return result(node) if order is None else result_in_order(node, shape, order)


@lru_cache(maxsize=4096)
def _alignment(name: str, *layouts: tuple[Shape, tuple[int, ...]]) -> tuple[Shape, Order | None, Shape]:
    """For operands of these shapes and strides: the result's shape, its order unless C, and its node's shape."""
    shape = arguments.broadcast(name, [shape for shape, _ in layouts])
    order = common_order([Window(*layout).broadcast(shape) for layout in layouts])
    return shape, None if list(order) == sorted(order) else order, tuple([shape[axis] for axis in order])


def _compute_now(op: Map, operands: Sequence[Array], dtypes: Sequence[DType], origin: Origin) -> Array:
    out = numpy.empty((), dtypes[-1])
    try:
        with quiet():
            values = [
                numpy.asarray(element(x._cell.node, x._layout.offset)).astype(dtype)
                for x, dtype in zip(operands, dtypes, strict=False)
            ]
            op.operation.reference(*values, out=out)
    except (IndexError, ValueError) as error:
        raise arguments.renamed(error, origin[2]) from None
    device = next((x._cell.node.device for x in operands if x._cell.node.device), None)
    return result(placed_node(Scalar(out.flat[0]), device, origin))
