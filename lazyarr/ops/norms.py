"""The norms of vectorsand matrices."""

from __future__ import annotations

from math import inf
from typing import Any

from lazyarr.graph import arguments
from lazyarr.graph.arguments import Axes
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.graph.conversion import asarray
from lazyarr.graph.views import expand_dims, moveaxis
from lazyarr.ops import lapack, reductions
from lazyarr.ops.complex_parts import real, squared_magnitude
from lazyarr.ops.elementwise import root


def norm(x: ArrayLike, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Array:
    values = _inexact(x)
    if isinstance(axis, list):
        raise TypeError(f"norm: axis must be an integer or a tuple, not {axis}")
    axes = arguments.axes("norm", axis, values.ndim)
    if len(axes) not in (1, 2) and not (axis is None and ord is None):
        raise ValueError(f"norm: a norm is over one axis or two, not {len(axes)}")
    if ord is None or (len(axes) == 2 and ord in ("fro", "f")):
        return _vector_norm(values, 2, axes, keepdims)
    if len(axes) == 1:
        return _vector_norm(values, ord, axes, keepdims)
    if ord in (2, -2, "nuc"):
        singular = lapack.routine("svdvals")(moveaxis(values, axes, (-2, -1)))
        size = singular.sum(-1) if ord == "nuc" else _extreme(singular, ord, (-1,), keepdims=False)
        return expand_dims(size, axes) if keepdims else size
    if ord not in (1, -1, inf, -inf):
        raise ValueError(f"norm: matrices have no norm of order {ord!r}")
    sums = reductions.sum(abs(values), axes[0] if abs(ord) == 1 else axes[1], keepdims=True)
    return _extreme(sums, ord, axes, keepdims)


def vector_norm(x: ArrayLike, /, *, axis: Axes = None, keepdims: bool = False, ord: Any = 2) -> Array:
    values = _inexact(x)
    return _vector_norm(values, 2 if ord is None else ord, arguments.axes("vector_norm", axis, values.ndim), keepdims)


def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    return norm(x, ord, (-2, -1), keepdims)


def _inexact(x: ArrayLike) -> Array:
    values = asarray(x)
    return values if values.dtype.kind in "fc" else values.astype(float)


def _vector_norm(x: Array, ord: Any, axes: tuple[int, ...], keepdims: bool) -> Array:
    if isinstance(ord, str):
        raise ValueError(f"norm: vectors have no norm of order {ord!r}")
    power = float(ord)
    if power == 2:
        return root(reductions.sum(squared_magnitude(x), axes, keepdims=keepdims))
    if abs(power) == inf:
        return _extreme(abs(x), power, axes, keepdims)
    if power == 0:
        return reductions.sum(x != 0, axes, real(x).dtype.type, keepdims=keepdims)
    if power == 1:
        return reductions.sum(abs(x), axes, keepdims=keepdims)
    return reductions.sum(abs(x) ** power, axes, keepdims=keepdims) ** (1 / power)


def _extreme(sizes: Array, sign: float, axes: tuple[int, ...], keepdims: bool) -> Array:
    if sign < 0:
        return reductions.min(sizes, axes, keepdims=keepdims)
    # The largest of no sizes is 0, as is their sum.
    return reductions.max(sizes, axes, keepdims=keepdims) if sizes.size else sizes.sum(axes, keepdims=keepdims)
