"""`rechunk`, and what users give as chunks."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy

from lazyarr.core.callers import caller
from lazyarr.graph import arguments, library
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.graph.conversion import asarray, copy
from lazyarr.graph.layout import common_order
from lazyarr.graph.recording import node_of, result_in_order
from lazyarr.runtime import chunking
from lazyarr.scheduler.primitives import Library
from lazyarr.scheduler.window import Shape


def rechunk(x: ArrayLike, chunks: Any = "auto") -> Array:
    """A copy with other chunks, which `map_blocks` sees and a Zarr output gets. It moves no data by itself.

    `chunks` has an entry for each axis, or a dict by axis, or one for all: a size, -1 for the whole axis, None to
    keep the present size, or "auto" for one that makes chunks of about 4 MiB.
    """
    x, origin = asarray(x), caller("rechunk", 1)
    sizes, order = sizes_from(origin[2], chunks, x.shape, x.itemsize, sizes_of(x)), common_order([x._layout])
    if not x.size or not x.ndim:
        return copy(x)
    node = node_of(x, origin, order=order)
    op = Library(chunking.RECHUNK, (("chunks", tuple([sizes[axis] for axis in order])),))
    return result_in_order(library.step(op, [node], node.shape, node.dtype, origin), x.shape, order)


def named_sizes(x: Array) -> Shape | None:
    """Those that `rechunk` gave it, or what it is computed from."""
    chunks = chunking.of_window(x._cell.node, x._layout) if x.size and x.ndim else None
    return chunks.sizes if chunks and chunks.are_named else None


def sizes_of(x: Array) -> Shape:
    return chunking.of_window(x._cell.node, x._layout).sizes if x.size else x.shape


def sizes_from(name: str, chunks: Any, shape: Shape, itemsize: int, present: Shape) -> Shape:
    given = arguments.by_axis(name, "chunks", chunks, len(shape))
    free = [axis for axis, each in enumerate(given) if isinstance(each, str) and each == "auto"]
    sizes = [1 if axis in free else _size(name, given[axis], shape[axis], present[axis]) for axis in range(len(shape))]
    left = chunking.AUTOMATIC_BYTES // (itemsize * prod(sizes) or 1)
    for axis, size in zip(free, chunking.slabs(tuple([shape[axis] or 1 for axis in free]), left), strict=True):
        sizes[axis] = size
    return tuple(sizes)


def _size(name: str, given: Any, extent: int, present: int) -> int:
    if given is None:
        return present
    if isinstance(given, Sequence | numpy.ndarray) and not isinstance(given, str):
        sizes = arguments.integers(name, "a chunk's size", given, per_axis=False)
        if not sizes or sum(sizes) != extent or len(set(sizes[:-1])) > 1 or sizes[-1] > sizes[0]:
            raise ValueError(f"{name}: chunks {sizes} must add up to {extent}, and be equal but for a shorter last")
        return max(sizes[0], 1)
    size = arguments.integer(name, "a chunk's size", given)
    if size < 1 and size != -1:
        raise ValueError(f"{name}: a chunk's size must be positive, or -1 for the whole axis, not {size}")
    return max(1, extent if size == -1 else min(size, extent))
