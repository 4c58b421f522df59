"""The norms of vectors, and those of matrices that need no singular values."""

from __future__ import annotations

from math import inf
from typing import Any

from lazyarr import arguments, reductions
from lazyarr.arguments import Axes
from lazyarr.arrays import Array, ArrayLike
from lazyarr.conversion import asarray
from lazyarr.ufuncs import sqrt, square


def norm(x: ArrayLike, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Array:
    values = asarray(x)
    if values.dtype.kind != "f":
        values = values.astype(float)
    if isinstance(axis, list):
        raise TypeError(f"norm: axis must be an integer or a tuple, not {axis}")
    axes = arguments.axes("norm", axis, values.ndim)
    if len(axes) not in (1, 2) and not (axis is None and ord is None):
        raise ValueError(f"norm: a norm is over one axis or two, not {len(axes)}")
    if ord is None or ord in ((2,) if len(axes) == 1 else ("fro", "f")):
        return sqrt(reductions.sum(square(values), axes, keepdims=keepdims))
    if len(axes) == 1:
        return _vector_norm(values, ord, axes, keepdims)
    if ord in (2, -2, "nuc"):
        raise arguments.Unsupported(f"norm: the matrix norm {ord!r} needs singular values")
    if ord not in (1, -1, inf, -inf):
        raise ValueError(f"norm: matrices have no norm of order {ord!r}")
    sums = reductions.sum(abs(values), axes[0] if abs(ord) == 1 else axes[1], keepdims=True)
    return _extreme(sums, ord, axes, keepdims)


def _vector_norm(x: Array, ord: Any, axes: tuple[int, ...], keepdims: bool) -> Array:
    if isinstance(ord, str):
        raise ValueError(f"norm: vectors have no norm of order {ord!r}")
    power = float(ord)
    if abs(power) == inf:
        return _extreme(abs(x), power, axes, keepdims)
    if power == 0:
        return reductions.sum(x != 0, axes, x.dtype, keepdims=keepdims)
    if power == 1:
        return reductions.sum(abs(x), axes, keepdims=keepdims)
    return reductions.sum(abs(x) ** power, axes, keepdims=keepdims) ** (1 / power)


def _extreme(sizes: Array, sign: float, axes: tuple[int, ...], keepdims: bool) -> Array:
    if sign < 0:
        return reductions.min(sizes, axes, keepdims=keepdims)
    # The largest of no sizes is 0, as is their sum.
    return reductions.max(sizes, axes, keepdims=keepdims) if sizes.size else sizes.sum(axes, keepdims=keepdims)
