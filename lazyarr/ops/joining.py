"""Joining arrays: a chain of writes into an empty one, so that each piece is computed in its place."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy

from lazyarr.core import Node
from lazyarr.core.callers import caller
from lazyarr.graph import arguments
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.graph.conversion import are_many_and_small, array, asarray, on_host
from lazyarr.graph.layout import joined_order, laid_out
from lazyarr.graph.recording import result_in_order
from lazyarr.graph.views import expand_dims
from lazyarr.graph.writing import aligned, deliver, updated
from lazyarr.runtime.cell import empty_node
from lazyarr.scheduler.primitives import EMPTY
from lazyarr.scheduler.window import Window


def concatenate(
    arrays: Sequence[ArrayLike],
    /,
    axis: int | None = 0,
    out: Array | None = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Array:
    origin = caller("concatenate", 1)
    name = origin[2]
    if out is not None and dtype is not None:
        raise TypeError(f"{name}: give out or dtype, but not both")
    pieces = [asarray(each).reshape(-1) if axis is None else asarray(each) for each in arrays]
    if not pieces or not pieces[0].ndim:
        raise ValueError(f"{name}: needs at least one array, of at least one dimension")
    first = pieces[0].shape
    axis = arguments.axis(name, 0 if axis is None else axis, len(first))
    dtypes = {piece.dtype for piece in pieces}
    if isinstance(out, Array):  # each piece is cast straight to it, since a common dtype could round
        dtype = out.dtype
    dtype = numpy.result_type(*dtypes) if dtype is None else arguments.dtype(name, dtype)
    for piece in pieces:
        if piece.ndim != len(first) or (piece.shape[:axis], piece.shape[axis + 1 :]) != (
            first[:axis],
            first[axis + 1 :],
        ):
            raise ValueError(f"{name}: shapes {first} and {piece.shape} differ in more than axis {axis}")
    for each in dtypes:
        if not numpy.can_cast(each, dtype, casting):
            raise TypeError(f"{name}: cannot cast {each} to {dtype} by the rule {casting!r}")

    shape = first[:axis] + (sum(piece.shape[axis] for piece in pieces),) + first[axis + 1 :]
    if prod(shape) > arguments.MAX_SIZE:
        arguments.shape(name, shape)
    if are_many_and_small(pieces):
        return deliver(
            asarray(numpy.concatenate(on_host(pieces), axis, dtype=dtype, casting=casting)), out, origin, casting
        )
    order = joined_order([piece._layout for piece in pieces])
    strides, in_order = laid_out(shape, order).strides, tuple([shape[each] for each in order])
    node = empty_node(in_order, dtype) if 0 in shape else Node(EMPTY, (), in_order, dtype, origin)
    start = 0
    for piece in pieces:
        if piece.size:
            window = Window(piece.shape, strides, start * strides[axis])
            node = updated(node, *aligned(window, piece, dtype, origin), origin)
            if node.parents:  # to the automatic flush, the chain is one operation
                node.depth = max(node.parents[0].depth, 1 + node.parents[-1].depth)
        start += piece.shape[axis]
    return deliver(result_in_order(node, shape, order), out, origin, casting)


def stack(
    arrays: Sequence[ArrayLike],
    axis: int = 0,
    out: Array | None = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Array:
    pieces = [asarray(each) for each in arrays]
    shapes = list(dict.fromkeys(piece.shape for piece in pieces))
    if len(shapes) != 1:
        raise ValueError(f"stack: needs arrays of one shape, not {' and '.join(map(str, shapes[:2])) or 'none'}")
    axis = arguments.axis("stack", axis, len(shapes[0]) + 1)
    return concatenate([expand_dims(piece, axis) for piece in pieces], axis, out, dtype=dtype, casting=casting)


def vstack(tup: Sequence[ArrayLike], *, dtype: Any = None, casting: Any = "same_kind") -> Array:
    return concatenate(_pieces("vstack", tup, 2), 0, dtype=dtype, casting=casting)


def hstack(tup: Sequence[ArrayLike], *, dtype: Any = None, casting: Any = "same_kind") -> Array:
    pieces = _pieces("hstack", tup, 1)
    return concatenate(pieces, 1 if pieces and pieces[0].ndim > 1 else 0, dtype=dtype, casting=casting)


def dstack(tup: Sequence[ArrayLike]) -> Array:
    return concatenate([x[..., None] if x.ndim == 2 else x for x in _pieces("dstack", tup, 2)], 2)


def column_stack(tup: Sequence[ArrayLike]) -> Array:
    return concatenate([x[:, None] if x.ndim == 1 else x for x in _pieces("column_stack", tup, 1)], 1)


def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Array:
    return concatenate([asarray(arr), asarray(values)], axis)


def _pieces(name: str, given: Sequence[ArrayLike], ndmin: int) -> list[Array]:
    if not hasattr(given, "__getitem__") or getattr(given, "ndim", 1) == 0:
        raise TypeError(f"{name}: the arrays must come as a sequence, not as a single {type(given).__name__}")
    return [array(each, copy=None, ndmin=ndmin) for each in given]
