"""New arrays that hold an array's elements shifted, repeated or picked."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy

from lazyarr.core.callers import caller
from lazyarr.graph import arguments
from lazyarr.graph.arguments import Axes, ShapeLike
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.graph.conversion import array, asarray
from lazyarr.graph.layout import order_like
from lazyarr.graph.recording import constant
from lazyarr.graph.views import broadcast_to, expand_dims
from lazyarr.ops.elementwise import where
from lazyarr.ops.grids import indices as index_grids
from lazyarr.ops.indexing import counter, gathered, take


def roll(a: ArrayLike, shift: int | Sequence[int], axis: Axes = None) -> Array:
    x = asarray(a)
    if axis is None:
        return roll(x.reshape(-1), shift, 0).reshape(x.shape)
    given = arguments.integers("roll", "an axis", axis, per_axis=False)
    axes = [arguments.axis("roll", each, x.ndim) for each in given]
    totals = [0] * x.ndim
    for places, along in [(shift, *axes)] if type(shift) is type(axis) is int else _paired(shift, axes):
        totals[along] += int(places)
    moves = []
    for along, (total, extent, stride) in enumerate(zip(totals, *x._layout[:2], strict=True)):
        if x.size and (cut := total % extent):
            line = counter(x, range(extent), x.ndim - 1)
            ways = (constant(line.dtype.type(places * stride)) for places in (extent - cut, -cut))
            moves.append(where(line < cut, *ways)[(..., *[None] * (x.ndim - 1 - along))])
    if not moves:
        return x.copy("K")
    return gathered(x, x._layout, sum(moves[1:], moves[0]), order_like(x._layout, "K"), caller("roll", 1))


def _paired(shift: int | Sequence[int], axes: list[int]) -> Iterable[Any]:
    shifts = numpy.asarray(shift)
    if len(arguments.broadcast("roll", [shifts.shape, (len(axes),)])) > 1:
        raise ValueError(f"roll: shift must be a number or a list of them, not of shape {shifts.shape}")
    return numpy.broadcast(shifts, axes)


def tile(A: ArrayLike, reps: ShapeLike) -> Array:
    counts = arguments.shape("tile", reps)
    x = array(A, ndmin=len(counts))
    if all(count == 1 for count in counts):
        return x
    arguments.work_in_rank("tile", 2 * x.ndim)
    pairs = list(zip((1,) * (x.ndim - len(counts)) + counts, x.shape, strict=True))
    tiles = broadcast_to(expand_dims(x, range(0, 2 * x.ndim, 2)), [extent for pair in pairs for extent in pair])
    return tiles.copy().reshape([count * extent for count, extent in pairs])


def repeat(a: ArrayLike, repeats: ArrayLike, axis: int | None = None) -> Array:
    x, counts = asarray(a), numpy.asarray(repeats)
    if counts.dtype.kind not in "iu" or counts.ndim > 1:
        raise arguments.Unsupported("repeat: only a list of integer counts is lazy")
    if axis is None or not x.ndim:
        x = x.reshape(-1)
    axis = arguments.axis("repeat", 0 if axis is None else axis, x.ndim)
    if counts.size != 1:
        try:
            return take(x, asarray(numpy.arange(x.shape[axis]).repeat(counts), copy=False), axis)
        except ValueError as error:
            raise arguments.renamed(error, "repeat") from None
    (count,) = arguments.shape("repeat", counts)
    arguments.work_in_rank("repeat", x.ndim + 1)
    before, extent, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    runs = broadcast_to(expand_dims(x, axis + 1), (*before, extent, count, *after))
    return runs.copy().reshape((*before, extent * count, *after))


def take_along_axis(arr: ArrayLike, indices: ArrayLike, axis: int | None = -1) -> Array:
    x, index = asarray(arr).reshape(-1) if axis is None else asarray(arr), asarray(indices)
    axis = arguments.axis("take_along_axis", 0 if axis is None else axis, x.ndim)
    if index.dtype.kind not in "iu":
        raise IndexError(f"take_along_axis: indices must be integers, not {index.dtype}")
    if index.ndim != x.ndim:
        raise ValueError(f"take_along_axis: shapes {x.shape} and {index.shape} differ in their number of dimensions")
    key = list(index_grids(x.shape, sparse=True))
    key[axis] = index
    return x[tuple(key)]
