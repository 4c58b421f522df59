"""Finite differences, from shifted views."""

from __future__ import annotations

from typing import Any

import numpy

from lazyarr.graph import arguments
from lazyarr.graph.arguments import Axes
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.graph.conversion import asarray
from lazyarr.graph.views import broadcast_to, moveaxis
from lazyarr.ops.creation import empty_like
from lazyarr.ops.joining import concatenate
from lazyarr.ops.operands import Operand, operand


def diff(a: ArrayLike, n: int = 1, axis: int = -1, prepend: ArrayLike = None, append: ArrayLike = None) -> Array:
    x, n = asarray(a), arguments.integer("diff", "n", n)
    if not n:
        return x
    if n < 0:
        raise ValueError(f"diff: n must not be negative, but is {n}")
    if not x.ndim:
        raise ValueError("diff: a 0-d array has no differences")
    axis = arguments.axis("diff", axis, x.ndim)
    if prepend is not None or append is not None:
        pieces = [asarray(each) for each in (prepend, x, append) if each is not None]
        slab = x.shape[:axis] + (1,) + x.shape[axis + 1 :]
        x = concatenate([piece if piece.ndim else broadcast_to(piece, slab) for piece in pieces], axis)
    before = (slice(None),) * axis
    for _ in range(min(n, x.shape[axis])):
        later, earlier = x[(*before, slice(1, None))], x[(*before, slice(-1))]
        x = later != earlier if x.dtype.kind == "b" else later - earlier
    return x


def gradient(f: ArrayLike, *varargs: ArrayLike, axis: Axes = None, edge_order: int = 1) -> Any:
    """An array for one axis, and a tuple of them otherwise."""
    if any(numpy.ndim(spacing) for spacing in varargs):
        raise arguments.Unsupported("gradient: only scalar spacings are lazy")
    x = asarray(f)
    axes = arguments.axes("gradient", axis, x.ndim)
    spacings = [operand(spacing) for spacing in varargs or (1.0,)]
    if len(spacings) not in (1, len(axes)):
        raise TypeError(f"gradient: {len(spacings)} spacings were given for {len(axes)} axes")
    if edge_order not in (1, 2):
        raise ValueError(f"gradient: edge_order must be 1 or 2, not {edge_order!r}")
    if any(x.shape[each] <= edge_order for each in axes):
        raise ValueError(f"gradient: each axis needs {edge_order + 1} elements or more, but the shape is {x.shape}")
    if x.dtype.kind == "b":
        raise TypeError("gradient: booleans cannot be subtracted")
    if x.dtype.kind not in "fc":
        x = x.astype(float)
    slopes = [_slope(x, each, spacings[place % len(spacings)], edge_order) for place, each in enumerate(axes)]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slope(x: Array, axis: int, step: Operand, edge_order: int) -> Array:
    result = empty_like(x)
    values, slope = moveaxis(x, axis, 0), moveaxis(result, axis, 0)
    slope[1:-1] = (values[2:] - values[:-2]) / (2.0 * step)
    if edge_order == 1:
        slope[:1] = (values[1:2] - values[:1]) / step
        slope[-1:] = (values[-1:] - values[-2:-1]) / step
    else:
        slope[:1] = -1.5 / step * values[:1] + 2.0 / step * values[1:2] + -0.5 / step * values[2:3]
        slope[-1:] = 0.5 / step * values[-3:-2] + -2.0 / step * values[-2:-1] + 1.5 / step * values[-1:]
    return result
