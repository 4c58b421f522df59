"""`x[mask]` and `x[mask] = value`, for one mask on the leading axes of a large array on the processor.

The read is a pending selection. A write of what was computed from such selections, element by element, needs none of
them: it is a `where` over the whole array, in one pass, and its plan does not depend on how many places are true.
"""

from __future__ import annotations

from typing import Any

import numpy

from lazyarr.core import MAX_AXES, SMALL, Cell, Node, are_equal_masks, count_true, graph_lock, select_rows, write_where
from lazyarr.devices import registry, settings
from lazyarr.devices.libraries import LIBRARY
from lazyarr.graph import library, writing
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.graph.conversion import asarray
from lazyarr.graph.recording import node_of, result
from lazyarr.runtime.sources import is_streamed
from lazyarr.runtime.ways import evaluate
from lazyarr.scheduler.origin import Origin
from lazyarr.scheduler.primitives import Library, Map
from lazyarr.scheduler.window import Shape

SELECT = Library("compaction")
SPARSENESS = 32  # if fewer than one place in so many is true, the rest are not worth computing
MAX_OPERATIONS = 64

LIBRARY[SELECT.name] = select_rows


def split(x: Array, key: Any) -> tuple[Array, Array] | None:
    """For a mask that only slices and integers follow: the view that those make, and the mask."""
    mask, *rest = key if type(key) is tuple and key else (key,)
    if not isinstance(mask, Array | numpy.ndarray) or mask.dtype != bool or not 0 < mask.ndim <= x.ndim <= MAX_AXES:
        return None
    if mask.shape != x.shape[: mask.ndim] or not all(type(each) in (int, slice) or each is ... for each in rest):
        return None
    return x[(slice(None),) * mask.ndim + tuple(rest)] if rest else x, asarray(mask)


def read(x: Array, mask: Array, origin: Origin) -> Array | None:
    """None if this needs a gather: for its derivative, its device or its order in memory."""
    in_c_order = x.ndim - mask.ndim <= 1 or x._layout.is_contiguous
    is_large = x.size > SMALL or settings.always_compile()
    if not (is_large and in_c_order and _is_plain(x) and _is_plain(mask)) or x._cell.node.is_shared:
        return None
    if not (chosen := _stored(mask, origin)).is_on_host:
        return None
    shape = (count_true(chosen), *x.shape[mask.ndim :])
    return result(library.step(SELECT, (chosen, node_of(x, origin)), shape, x.dtype, origin).with_varying_shape())


def write(x: Array, mask: Array, value: ArrayLike, origin: Origin) -> bool:
    """Says whether it could."""
    if not numpy.ndim(value):  # how many places are true does not matter
        whole = asarray(value, x.dtype)
    elif not isinstance(value, Array) or not _is_plain(x) or not _is_plain(mask):
        return False
    elif (spread := _everywhere(value, x, chosen := _stored(mask, origin))) is not None:
        whole = spread
    else:
        fits = chosen.is_on_host and value.shape == (count_true(chosen), *x.shape[mask.ndim :])
        return fits and (not value.size or write_where(x, chosen, value, origin))
    mask = asarray(mask, device=x._cell.node.device)
    writing.assign_where(x, mask[(..., *[None] * (x.ndim - mask.ndim))] if x.ndim > mask.ndim else mask, whole, origin)
    return True


def _stored(mask: Array, origin: Origin) -> Node:
    node = node_of(mask, origin).settled()
    if not node.stored:
        evaluate([node])
    return node


def _is_plain(x: Array) -> bool:
    node = x._cell.node
    if node.marks or node.device or not x.size or is_streamed(node) or registry.current() != "cpu":
        return False
    return x.dtype.isnative


def _everywhere(value: Array, x: Array, mask: Node) -> Array | None:
    """The value's operations on the arrays that its operands were selected from."""
    root = value._cell.node
    if value._window or root.marks or root.size * SPARSENESS < x.size or x._cell.node.is_shared:
        return None
    if not root.shape or root.shape[1:] != x.shape[len(mask.shape) :] or not x._layout.is_contiguous:
        return None
    with graph_lock:
        node = _spread(root, mask, x.shape, {}, 0)
    return None if node is None else Array(Cell(node))


def _spread(node: Node, mask: Node, shape: Shape, made: dict[Node, Node], depth: int) -> Node | None:
    op, parents = node.op, node.parents
    if not node.shape or node in made:
        return made.get(node, node)
    if op is SELECT:
        return parents[1] if parents[0] is mask or are_equal_masks(parents[0], mask) else None
    if type(op) is not Map or len(made) + depth > MAX_OPERATIONS or not _may_run_anywhere(op, node):
        return None
    operands = []
    for parent in parents:
        if (operand := _spread(parent, mask, shape, made, depth + 1)) is None:
            return None
        operands.append(operand)
    made[node] = Node(op, tuple(operands), shape, node.dtype, node.origin)
    return made[node]


def _may_run_anywhere(op: Map, node: Node) -> bool:
    """Also at the places that the mask leaves out, and with the bits that the selection would get."""
    if op.users or op.operation.may_fail(node.dtype):
        return False
    return node.size > SMALL or not op.operation.is_inexact(node.parents[0].dtype)
