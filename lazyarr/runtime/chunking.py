"""The chunks of a pending value: those of its sources, followed through the graph. They never change a result."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from math import prod
from typing import NamedTuple

from lazyarr.core import Node, ancestry
from lazyarr.runtime.blocks import BLOCKS, grid_of
from lazyarr.runtime.sources import READ, part_of
from lazyarr.scheduler.primitives import Library, Map, Reduce, Update, View
from lazyarr.scheduler.window import Shape, Window, whole

RECHUNK = "rechunk"  # a library step that copies, and that pieces leave out
AUTOMATIC_BYTES = 4 << 20


class Chunks(NamedTuple):
    sizes: Shape
    are_named: bool = False  # by the user, so that a Zarr output has them


def is_rechunk(node: Node) -> bool:
    return type(node.op) is Library and node.op.name == RECHUNK


def inferred(roots: Iterable[Node], ends: Collection[Node] = ()) -> dict[Node, Chunks]:
    """For each value that has any. The `ends` have none."""
    found: dict[Node, Chunks] = {}
    for node in ancestry(roots, ends):
        if node.shape and node.size and node not in ends and (chunks := _of(node, found)):
            found[node] = chunks._replace(sizes=tuple(map(min, chunks.sizes, node.shape)))
    return found


def of_window(node: Node, window: Window) -> Chunks:
    """Where nothing has chunks, they are automatic."""
    chunks = inferred([node]).get(node) or Chunks(slabs(node.shape, AUTOMATIC_BYTES // node.dtype.itemsize))
    return chunks._replace(sizes=_through(window, node.shape, chunks.sizes))


def slabs(shape: Shape, size: int) -> Shape:
    """The largest box of up to this size that is one run in memory."""
    return tuple([max(1, min(extent, size // prod(shape[axis + 1 :]))) for axis, extent in enumerate(shape)])


def has_whole_chunks(tile: Shape, shape: Shape, chunks: Shape) -> bool:
    return all(size == extent or not size % chunk for size, extent, chunk in zip(tile, shape, chunks, strict=True))


def _of(node: Node, found: dict[Node, Chunks]) -> Chunks | None:
    op, parents = node.op, node.parents
    if op is READ:
        return Chunks(stored) if (stored := part_of(node).source.chunks) else None
    if op is BLOCKS:
        sizes = tuple([max(cuts.sizes) for cuts in grid_of(node).result])
        return Chunks(sizes, any(found[each].are_named for each in parents if each in found))
    if is_rechunk(node):
        return Chunks(dict(op.options)["chunks"], are_named=True)  # type: ignore[union-attr]
    chunked = [each for each in parents if each in found]
    if not chunked:
        return None
    first, are_named = chunked[0], any(found[each].are_named for each in chunked)
    if isinstance(op, View):
        return Chunks(_through(op.window, first.shape, found[first].sizes), are_named)
    if isinstance(op, Reduce):
        return Chunks(tuple([size for axis, size in enumerate(found[first].sizes) if axis not in op.axes]))
    alike = [each for each in chunked if len(each.shape) == len(node.shape) and found[each].are_named == are_named]
    if isinstance(op, Map):
        return Chunks(tuple(map(min, node.shape, *(found[each].sizes for each in alike))), are_named)
    if isinstance(op, Update) and alike:  # as in a concatenation, whose longest part decides
        alike = [each for each in alike if not (isinstance(each.op, View) and each.op.window.repeats)] or alike
        return Chunks(tuple(map(max, (1,) * len(node.shape), *(found[each].sizes for each in alike))), are_named)
    if first not in alike:
        return None
    axes = zip(found[first].sizes, first.shape, node.shape, strict=True)
    return Chunks(tuple([size if size < old else new for size, old, new in axes]), are_named)


def _through(window: Window, shape: Shape, sizes: Shape) -> Shape:
    """Each axis of the window is cut where it passes the edge of a chunk, along an axis beneath.

    One that runs through such an axis many times, as after a reshape, gets what keeps the chunks' volume.
    """
    axes = zip(sizes, shape, whole(shape).strides, strict=True)
    cut = [(size * stride, extent * stride) for size, extent, stride in axes if size < extent]
    found, wrapping = list(window.shape), []
    for axis, (extent, step) in enumerate(zip(window.shape, map(abs, window.strides), strict=True)):
        for period, reach in cut:
            if 0 < step < reach and (extent - 1) * step >= reach:
                wrapping.append(axis)
            elif 0 < step < reach:
                found[axis] = min(found[axis], max(1, period // step))
    for axis in wrapping:
        found[axis] = min(found[axis], max(1, prod(sizes) * found[axis] // prod(found)))
    return tuple(found)
