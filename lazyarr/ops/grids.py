"""Grids of coordinates, diagonals and triangles. They are made of broadcast ranges, so at most a line is stored."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from lazyarr.graph import arguments
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.graph.conversion import asarray
from lazyarr.graph.views import broadcast_to
from lazyarr.interop.shadows import viewed
from lazyarr.ops import reductions
from lazyarr.ops.creation import arange, empty, eye, zeros
from lazyarr.ops.elementwise import where
from lazyarr.ops.joining import concatenate
from lazyarr.ops.logic import side_by_side
from lazyarr.scheduler.operations import DType
from lazyarr.scheduler.window import Window


def meshgrid(*xi: ArrayLike, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Array, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing must be 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    grids = [_along(asarray(x), axis, len(xi)) for x, axis in zip(xi, axes, strict=True)]
    if not sparse:
        shape = arguments.broadcast("meshgrid", [grid.shape for grid in grids])
        grids = [grid if grid.shape == shape else broadcast_to(grid, shape) for grid in grids]
    return tuple([grid.copy() if copy else grid for grid in grids])


def indices(dimensions: Sequence[int], dtype: Any = int, sparse: bool = False) -> Any:
    """One array with the grids along its first axis; or with `sparse`, a tuple of ranges that broadcast."""
    lines = _counters("indices", dimensions, dtype)
    return _open(lines) if sparse else _dense(lines, arguments.dtype("indices", dtype))


def fromfunction(
    function: Callable[..., Any], shape: Sequence[int], *, dtype: Any = float, like: Any = None, **kwargs: Any
) -> Any:
    if like is not None and not isinstance(like, Array):
        raise arguments.Unsupported("fromfunction: like asks for another library's arrays")
    return function(*meshgrid(*_counters("fromfunction", shape, dtype), indexing="ij"), **kwargs)


class SliceGrid:
    """Indexed with a slice for each axis. An imaginary step is a number of points, and takes in the stop."""

    def __init__(self, name: str, sparse: bool) -> None:
        self._name, self._sparse = name, sparse

    def __repr__(self) -> str:
        return f"<lazyarr {self._name}>"

    def __getitem__(self, key: slice | Sequence[slice]) -> Any:
        ranges = [self._bounds(each) for each in (key if isinstance(key, tuple | list) else [key])]
        if isinstance(key, slice) and not numpy.iscomplexobj(ranges[0][2]):
            return arange(*ranges[0])
        numbers = [number for start, stop, step in ranges for number in (start, stop, abs(step))]
        dtype = arguments.dtype(self._name, numpy.result_type(0, *numbers))
        lines = [self._line(*each, dtype) for each in ranges]
        if isinstance(key, slice):
            return lines[0]
        return _open(lines) if self._sparse else _dense(lines, dtype)

    def _bounds(self, given: object) -> tuple[Any, Any, Any]:
        if not isinstance(given, slice) or given.stop is None:
            raise TypeError(f"{self._name}: each index must be a slice with a stop, not {given!r}")
        start, stop, step = (
            each.numpy()[()] if isinstance(each, Array) else each for each in (given.start, given.stop, given.step)
        )
        return 0 if start is None else start, stop, 1 if step is None else step

    def _line(self, start: Any, stop: Any, step: Any, dtype: DType) -> Array:
        if numpy.iscomplexobj(step):
            count = int(abs(step))
            step = 1 if count == 1 else (stop - start) / float(count - 1)
        elif step == 0:
            raise ZeroDivisionError(f"{self._name}: a step is 0")
        else:
            count = math.ceil((stop - start) / step)
        if count < 0 and not self._sparse:
            raise ValueError(f"{self._name}: steps of {step} lead from {start} away from {stop}")
        line: Array = arange(count, dtype=dtype) * step + start
        return line


mgrid = SliceGrid("mgrid", sparse=False)
ogrid = SliceGrid("ogrid", sparse=True)


def _counters(name: str, dimensions: Sequence[int], dtype: Any) -> list[Array]:
    if not numpy.ndim(dimensions) and not hasattr(dimensions, "__next__"):
        raise TypeError(f"{name}: the shape must be a sequence, not {dimensions!r}")
    return [arange(extent, dtype=arguments.dtype(name, dtype)) for extent in arguments.shape(name, dimensions)]


def _along(x: Array, axis: int, ndim: int) -> Array:
    return x.reshape([x.size if each == axis else 1 for each in range(ndim)])


def _open(lines: Sequence[Array]) -> tuple[Array, ...]:
    return tuple([_along(line, axis, len(lines)) for axis, line in enumerate(lines)])


def _dense(lines: Sequence[Array], dtype: DType) -> Array:
    """A choice by the first index. `stack` would give the same values, but store them."""
    if not lines:
        return empty(0, dtype)
    return asarray(
        side_by_side([line[None] for line in _open([asarray(line, dtype) for line in lines])], 0), dtype, "C"
    )


def fill_diagonal(a: ArrayLike, val: ArrayLike, wrap: bool = False) -> None:
    if not isinstance(a, Array) or a.ndim != 2 or wrap or numpy.ndim(val):
        raise arguments.Unsupported("fill_diagonal: only one number for a lazy matrix is lazy")
    (rows, columns), strides, offset = a._layout
    diagonal = a._view(Window((min(rows, columns),), (sum(strides),), offset))
    diagonal[...] = asarray(val) if isinstance(val, numpy.generic) else val  # NumPy casts it


def identity(n: int, dtype: Any = None) -> Array:
    return eye(arguments.shape("identity", [n])[0], dtype=dtype)


def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = float) -> Array:
    rows, columns = arange(N), arange(N if M is None else M)
    shift = max(-rows.size, min(_offset(k), columns.size))  # or the sum could overflow
    return asarray(rows[:, None] + shift >= columns, arguments.dtype("tri", dtype))


def tril(m: ArrayLike, k: int = 0) -> Array:
    x = asarray(m)
    return where(_at_or_below("tril", x, k), x, x.dtype.type(0))


def triu(m: ArrayLike, k: int = 0) -> Array:
    x = asarray(m)
    return where(_at_or_below("triu", x, _offset(k) - 1), x.dtype.type(0), x)


def _offset(k: Any) -> int:
    """As Python's integer, which cannot wrap."""
    if isinstance(k, numpy.unsignedinteger):
        raise arguments.Unsupported("an unsigned offset of a diagonal wraps, in a way that depends on NumPy's release")
    try:
        return operator.index(k)
    except TypeError:
        raise arguments.Unsupported("only an integer offset of a diagonal is lazy") from None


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
