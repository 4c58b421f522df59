"""Writes. Each points an array's cell at a new node; the memory plan makes that a write in place.

A write to shared memory must be seen from its line on, so its operands are evaluated and NumPy stores them.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, cast

import numpy

from lazyarr.core import Access, Cell, Node, Scalar, consider, graph_lock, one_step
from lazyarr.devices import registry, timing
from lazyarr.devices.counters import count
from lazyarr.graph import arguments, evaluation, sharing
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.graph.conversion import arrays_in, asarray
from lazyarr.graph.layout import common_order
from lazyarr.graph.recording import MAPS, cast_node, node_of, placed_node, unborrowed, view
from lazyarr.graph.strictness import quiet_unless_strict
from lazyarr.runtime.cell import in_buffer, view_node
from lazyarr.runtime.elements import element, export, set_element
from lazyarr.runtime.ways import evaluate
from lazyarr.scheduler.operations import BOOL, DType, native
from lazyarr.scheduler.origin import Origin
from lazyarr.scheduler.primitives import Update
from lazyarr.scheduler.window import Shape, Window, whole


def check_writable(target: Array, name: str) -> None:
    if target._access is Access.SCALAR:
        raise TypeError(f"{name}: a 0-d result acts as a scalar, and cannot be written to")
    if target._access is Access.READ_ONLY:
        raise ValueError(f"{name}: the destination is read-only")


def fitted(value: ArrayLike, shape: Shape, dtype: DType, name: str) -> Array:
    """What is assigned, as an array that broadcasts to the destination."""
    x = value if isinstance(value, Array) else _converted(value, dtype, name)
    extra = max(0, x.ndim - len(shape))
    if any(extent != 1 for extent in x.shape[:extra]) or not arguments.broadcasts_to(x.shape[extra:], shape):
        raise ValueError(f"{name}: could not broadcast a value of shape {x.shape} into shape {shape}")
    return view(x, x._layout.pick(range(extra, x.ndim))) if extra else x


def _converted(value: ArrayLike, dtype: DType, name: str) -> Array:
    try:
        return asarray(value, native(dtype))
    except (ValueError, OverflowError) as error:
        raise arguments.renamed(error, name) from None


def assign(cell: Cell, window: Window, value: ArrayLike, origin: Origin) -> None:
    if isinstance(value, list | tuple):
        _assign_items(cell, window, value, origin)
        return
    x = fitted(value, window.shape, cell.node.dtype, origin[2])
    # `a[i] += v` ends by assigning the view to itself.
    if not window.size or (x._cell is cell and x._layout == window):
        return
    if (
        window.size == 1
        and type(cell) is Cell
        and x._cell.node.is_plain_data
        and not cell.node.marks
        and _write_element(cell, window.offset, x, origin)
    ):
        return
    if not sharing.is_shared(cell):
        region, node = aligned(window, x, cell.node.dtype, origin)
        if _repoint(cell, lambda base: updated(base, region, node, origin)):
            return
    _write_through(cell, window, x, True, origin)


def _assign_items(cell: Cell, window: Window, items: list[Any] | tuple[Any, ...], origin: Origin) -> None:
    """NumPy writes those that fit exactly one by one, so a later view of the target shows the earlier writes."""
    x, ndim = _converted(items, cell.node.dtype, origin[2]), len(window.shape)
    if x.ndim > ndim:
        raise ValueError(f"{origin[2]}: setting an array element with a sequence: it has {x.ndim} axes, not {ndim}")
    if x.shape != window.shape or not any(sharing.may_see(each, cell, window) for each in arrays_in(items)):
        assign(cell, window, x, origin)
        return
    inner = window.pick(range(1, ndim))
    for place, item in enumerate(items):
        assign(cell, inner._replace(offset=window.offset + place * window.strides[0]), item, origin)


def assign_where(target: Array, mask: ArrayLike, value: ArrayLike, origin: Origin) -> None:
    """Both broadcast to the target. The rest is read as the write is recorded, or another thread's could be undone."""
    check_writable(target, origin[2])
    window, dtype = target._layout, target.dtype
    if not window.size:
        return
    mask, value = asarray(mask), asarray(value)
    if sharing.is_shared(target._cell):
        _write_through(target._cell, window, value, mask, origin)
        return
    region, chosen = aligned(window, mask, BOOL, origin)
    _, new = aligned(window, value, dtype, origin)

    def written(base: Node) -> Node:
        merged = Node(MAPS["where"], (chosen, new, view_node(base, region, origin)), region.shape, dtype, origin)
        return updated(base, region, merged, origin)

    if not _repoint(target._cell, written):
        _write_through(target._cell, window, value, mask, origin)


def aligned(window: Window, value: Array, dtype: DType, origin: Origin) -> tuple[Window, Node]:
    """The window and what is to be written to it, both in the window's memory order."""
    order = common_order([window])
    return window.pick(order), cast_node(node_of(value, origin, window.shape, order), dtype, origin)


def updated(base: Node, region: Window, value: Node, origin: Origin) -> Node:
    if region.size == base.size and region.is_contiguous:
        return placed_node(view_node(unborrowed(value, origin), whole(base.shape), origin), base.device, origin)
    return Node(Update(region), (base, value), base.shape, base.dtype, origin)


def scatter(cell: Cell, op: Update, value: Node, moved_by: Node, origin: Origin) -> None:
    written = value if op.combine else cast_node(value, cell.node.dtype, origin), moved_by
    if _repoint(cell, lambda base: Node(op, (in_buffer(base), *written), base.shape, base.dtype, origin)):
        return
    sharing.check_untraced(value, origin[2])
    evaluate(nodes := [node.settled() for node in written])
    operands = [numpy.broadcast_to(export(node, whole(node.shape)), op.window.shape) for node in nodes]
    with _on_shared_memory():
        cast(Any, registry.get("numpy")).compute(op, operands, sharing.memory_of(cell, whole((cell.node.size,))))


def _repoint(cell: Cell, change: Callable[[Node], Node]) -> bool:
    """Says whether it could: not if the cell is shared, which another thread may just have made it."""
    with graph_lock:  # threads may write to separate parts of one array
        if sharing.is_shared(cell):
            return False
        cell.node = change(cell.node)
    consider(cell)
    return True


def _write_through(cell: Cell, window: Window, value: Array, mask: Array | bool, origin: Origin) -> None:
    sharing.check_untraced(value._cell.node, origin[2])
    target = sharing.memory_of(cell, window)
    arrays = [value.astype(target.dtype) if value.dtype.kind == "c" != target.dtype.kind else value]
    arrays += [mask.astype(bool, copy=False)] if isinstance(mask, Array) else []
    evaluation.compute(arrays)
    new, *where = map(sharing.current, arrays)
    with _on_shared_memory(), quiet_unless_strict():
        numpy.copyto(target, new, "unsafe", *where)


def _on_shared_memory() -> AbstractContextManager[object]:
    count("host_steps")
    return timing.span("fallback", "write to shared memory")


def _write_element(cell: Cell, position: int, value: Array, origin: Origin) -> bool:
    """Write at once, if the array is stored and nothing else can see its present state."""
    number = element(value._cell.node, value._layout.offset)
    with graph_lock:
        if not cell.is_unshared():
            return False
        if number.dtype != cell.node.dtype:
            number = element(cast_node(Scalar(number), native(cell.node.dtype), origin), 0)
        set_element(cell.node, position, number)
    return True


def deliver(value: Array, out: Array | tuple[Array] | None, origin: Origin, casting: Any = "unsafe") -> Array:
    """The value; or `out`, with the value written to it."""
    if isinstance(out, tuple) and len(out) == 1:
        out = out[0]
    if out is None:
        return value
    name = origin[2]
    if not isinstance(out, Array):
        raise arguments.Unsupported(f"{name}: out must be a lazyarr array, not {type(out).__name__}")
    check_writable(out, name)
    if out.shape != value.shape:
        raise ValueError(f"{name}: out has shape {out.shape}, but the result has shape {value.shape}")
    if out.dtype != value.dtype and not numpy.can_cast(value.dtype, out.dtype, casting):
        raise TypeError(f"{name}: cannot cast the result from {value.dtype} to {out.dtype} by the rule {casting!r}")
    with one_step:  # the value may come from `out`, and a handler's write to that would be undone
        assign(out._cell, out._layout, value, origin)
    return out
