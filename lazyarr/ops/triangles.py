"""The diagonals and triangles of matrices. A mask is a comparison of two ranges, so it is never stored."""

from __future__ import annotations

from typing import Any

import numpy

from lazyarr.graph import arguments
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.graph.conversion import asarray
from lazyarr.interop.shadows import viewed
from lazyarr.ops import reductions
from lazyarr.ops.creation import arange, eye, zeros
from lazyarr.ops.elementwise import where
from lazyarr.ops.joining import concatenate
from lazyarr.scheduler.window import Window


def fill_diagonal(a: ArrayLike, val: ArrayLike, wrap: bool = False) -> None:
    if not isinstance(a, Array) or a.ndim != 2 or wrap or numpy.ndim(val):
        raise arguments.Unsupported("fill_diagonal: only one number for a lazy matrix is lazy")
    (rows, columns), strides, offset = a._layout
    a._view(Window((min(rows, columns),), (sum(strides),), offset))[...] = val


def identity(n: int, dtype: Any = None) -> Array:
    return eye(arguments.shape("identity", [n])[0], dtype=dtype)


def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = float) -> Array:
    rows, columns = arange(N), arange(N if M is None else M)
    shift = max(-rows.size, min(k, columns.size)) if isinstance(k, int) else k  # or the sum could overflow
    return asarray(rows[:, None] + shift >= columns, arguments.dtype("tri", dtype))


def tril(m: ArrayLike, k: int = 0) -> Array:
    x = asarray(m)
    return where(_at_or_below("tril", x, k), x, x.dtype.type(0))


def triu(m: ArrayLike, k: int = 0) -> Array:
    x = asarray(m)
    return where(_at_or_below("triu", x, k - 1), x.dtype.type(0), x)


def _at_or_below(name: str, x: Array, k: int) -> Array:
    """A vector stands for the square matrix that has it in every row."""
    if not x.ndim:
        raise TypeError(f"{name}: a 0-d array has no triangle")
    return tri(x.shape[-2:][0], x.shape[-1], k, bool)


def diag(v: ArrayLike, k: int = 0) -> Array:
    """A new matrix from a vector, or a read-only view of a matrix's diagonal."""
    x = asarray(v)
    if x.ndim not in (1, 2):
        raise ValueError(f"diag: needs a vector or a matrix, not shape {x.shape}")
    k = arguments.integer("diag", "k", k)
    if x.ndim == 2:
        return _diagonal(x, k, 0, 1)
    dtype = x.dtype
    if k:
        x = concatenate([x, zeros(abs(k), x.dtype)])
    # Above the main diagonal an element's row is its place in the vector, and below it its column is.
    return asarray(where(eye(x.size, k=k, dtype=bool), x[:, None] if k > 0 else x, dtype.type(0)), dtype)


def trace(
    a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Array | None = None
) -> Array:
    x = asarray(a)
    if x.ndim < 2:
        raise ValueError(f"trace: an array of shape {x.shape} has fewer than 2 dimensions")
    rows, columns = arguments.axes("trace", (axis1, axis2), x.ndim)
    return reductions.sum(_diagonal(x, arguments.integer("trace", "offset", offset), rows, columns), -1, dtype, out)


def _diagonal(x: Array, k: int, rows: int, columns: int) -> Array:
    diagonal: Array = viewed(numpy.diagonal, x, (k, rows, columns), {})
    return diagonal
