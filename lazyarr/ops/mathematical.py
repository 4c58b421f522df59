"""Mathematical functions that are a few ufuncs: the parts of complex numbers, rounding, and differences."""

from __future__ import annotations

import math
from typing import Any, cast

import numpy

from lazyarr.core import Access
from lazyarr.core.callers import caller
from lazyarr.graph import arguments, sharing
from lazyarr.graph.arguments import Axes
from lazyarr.graph.array import Array, ArrayLike, as_scalar
from lazyarr.graph.conversion import asarray
from lazyarr.graph.recording import MAPS, record_map
from lazyarr.graph.views import broadcast_to, moveaxis
from lazyarr.graph.writing import deliver
from lazyarr.ops.creation import empty_like, zeros_like
from lazyarr.ops.dispatch import Operand, operand
from lazyarr.ops.joining import concatenate
from lazyarr.ops.ufuncs import arctan2, conjugate, rint, square
from lazyarr.runtime.cell import PartCell
from lazyarr.scheduler.operations import NDArray


def real(val: ArrayLike) -> Array:
    """A view."""
    x = _as_it_is(val)
    return _view_of(x, "real") if x.dtype.kind == "c" else x


def imag(val: ArrayLike) -> Array:
    """A view; of real numbers, a read-only one of zeros."""
    x = _as_it_is(val)
    if x.dtype.kind == "c":
        return _view_of(x, "imag")
    zeros = zeros_like(x, order="A")
    return as_scalar(zeros) if x._access is Access.SCALAR else broadcast_to(zeros, x.shape)


def angle(z: ArrayLike, deg: bool = False) -> Array:
    x = asarray(z)
    radians = arctan2(imag(x) if x.dtype.kind == "c" else 0, real(x))
    return radians * (180 / math.pi) if deg else radians


def isreal(x: ArrayLike) -> Array:
    return imag(x) == 0


def iscomplex(x: ArrayLike) -> Array:
    return imag(x) != 0


def from_parts(re: Array, im: Array, like: Array) -> Array:
    part = real(like).dtype
    return record_map(MAPS["complex"], [re, im], (part, part, like.dtype), caller("complex"))


def conjugated(x: Array) -> Array:
    return conjugate(x) if x.dtype.kind == "c" else x


def squared_magnitude(x: Array) -> Array:
    return square(real(x)) + square(imag(x)) if x.dtype.kind == "c" else square(x)


def _as_it_is(val: ArrayLike) -> Array:
    """A number is a scalar."""
    if isinstance(val, Array):
        return val
    x = asarray(val)
    return x if x.ndim or hasattr(val, "__len__") else as_scalar(x)


def _view_of(x: Array, name: str) -> Array:
    if x.size and sharing.is_shared(x._cell):
        return asarray(getattr(sharing.exported(x), name))
    return Array(PartCell(x._cell, name, caller(name)), x._window, x._access)


def round(a: ArrayLike, decimals: int = 0, out: Array | None = None) -> Array:
    """Halves go to the even neighbour."""
    x, decimals = asarray(a), arguments.integer("round", "decimals", decimals)
    if x.dtype.kind == "b" and decimals:
        raise TypeError("round: booleans have no decimals")
    if isinstance(out, Array) and out.dtype != x.dtype:
        raise arguments.Unsupported("round: NumPy scales in the dtype of out")
    scale = math.prod([10.0] * min(abs(decimals), 309), start=1.0)  # rounded at each step, as NumPy's is
    if x.dtype.kind in "iu":
        value = x.copy("K") if decimals >= 0 else (rint(x / scale) * scale).astype(x.dtype)
    elif x.dtype.kind == "c":
        value = from_parts(round(real(x), decimals), round(imag(x), decimals), x)
    elif not decimals:
        value = rint(x)
    else:
        value = rint(x * scale) / scale if decimals > 0 else rint(x / scale) * scale
        value = value if x.dtype.isnative else value.astype(x.dtype)
    return deliver(as_scalar(value), out, caller("round", 1), "same_kind")


def diff(a: ArrayLike, n: int = 1, axis: int = -1, prepend: ArrayLike = None, append: ArrayLike = None) -> Array:
    x, n = asarray(a), arguments.integer("diff", "n", n)
    if not n:
        return cast(Array, a)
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
    x = asarray(f)
    axes = arguments.axes("gradient", axis, x.ndim)
    given = (varargs or (1.0,)) * (1 if len(varargs) > 1 or any(map(numpy.ndim, varargs)) else len(axes))
    if len(given) != len(axes):
        raise TypeError(f"gradient: {len(given)} spacings were given for {len(axes)} axes")
    spacings = [_spacing(spacing, x.shape[each]) for spacing, each in zip(given, axes, strict=True)]
    if edge_order not in (1, 2):
        raise ValueError(f"gradient: edge_order must be 1 or 2, not {edge_order!r}")
    if any(x.shape[each] <= edge_order for each in axes):
        raise ValueError(f"gradient: each axis needs {edge_order + 1} elements or more, but the shape is {x.shape}")
    if x.dtype.kind == "b":
        raise TypeError("gradient: booleans cannot be subtracted")
    if x.dtype.kind not in "fc":
        x = x.astype(float)
    slopes = [_slope(x, each, spacing, edge_order) for each, spacing in zip(axes, spacings, strict=True)]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _spacing(given: ArrayLike, extent: int) -> Operand | NDArray:
    """One step; or those between coordinates, if they differ."""
    if not numpy.ndim(given):
        return operand(given)
    if isinstance(given, Array) and given._cell.node.marks:
        raise arguments.Unsupported("gradient: coordinates have no derivative")
    places = given.numpy() if isinstance(given, Array) else numpy.asarray(given)
    if places.shape != (extent,):
        raise ValueError(f"gradient: an axis of {extent} needs as many coordinates, not the shape {places.shape}")
    if extent < 2 or places.dtype.kind not in "iuf":
        raise arguments.Unsupported("gradient: only two or more real coordinates are lazy")
    steps = numpy.diff(places if places.dtype.kind == "f" else places.astype(float))
    return operand(steps[0]) if (steps == steps[0]).all() else steps


def _uneven_slope(values: Array, slope: Array, steps: NDArray, edge_order: int) -> None:
    """Along the first axis, from the parabola through each three neighbours."""

    def weighted(weights: tuple[NDArray, ...], part: slice, start: int) -> Array:
        a, b, c = (each[part].reshape(-1, *[1] * (values.ndim - 1)) for each in weights)
        first, second, third = (values[at : at + len(a)] for at in range(start, start + 3))
        return first * a + second * b + third * c

    left, right = steps[:-1], steps[1:]
    both = left + right
    first, second, third = left * both, left * right, right * both
    slope[1:-1] = weighted((-right / first, (right - left) / second, left / third), slice(None), 0)
    if edge_order == 1:
        slope[:1] = (values[1:2] - values[:1]) / steps[0]
        slope[-1:] = (values[-1:] - values[-2:-1]) / steps[-1]
    else:
        slope[:1] = weighted((-(2.0 * left + right) / first, both / second, -left / third), slice(1), 0)
        last = right / first, -both / second, (2.0 * right + left) / third
        slope[-1:] = weighted(last, slice(-1, None), len(values) - 3)


def _slope(x: Array, axis: int, step: Operand | NDArray, edge_order: int) -> Array:
    result = empty_like(x)
    values, slope = moveaxis(x, axis, 0), moveaxis(result, axis, 0)
    if isinstance(step, numpy.ndarray):
        _uneven_slope(values, slope, step, edge_order)
        return result
    slope[1:-1] = (values[2:] - values[:-2]) / (2.0 * step)
    if edge_order == 1:
        slope[:1] = (values[1:2] - values[:1]) / step
        slope[-1:] = (values[-1:] - values[-2:-1]) / step
    else:
        slope[:1] = -1.5 / step * values[:1] + 2.0 / step * values[1:2] + -0.5 / step * values[2:3]
        slope[-1:] = 0.5 / step * values[-3:-2] + -2.0 / step * values[-2:-1] + 1.5 / step * values[-1:]
    return result
