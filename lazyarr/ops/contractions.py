"""Products other than `matmul` and `dot`: each is a broadcast multiplication, a sum of one, or one `matmul`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import prod
from typing import Any

import numpy

from lazyarr.core.callers import caller
from lazyarr.graph import arguments
from lazyarr.graph.array import Array, ArrayLike, as_scalar
from lazyarr.graph.conversion import array, asarray
from lazyarr.graph.views import expand_dims, moveaxis, transpose
from lazyarr.graph.writing import deliver
from lazyarr.ops import reductions
from lazyarr.ops.choices import side_by_side
from lazyarr.ops.complex_parts import conjugated
from lazyarr.ops.products import matmul
from lazyarr.ops.ufuncs import multiply


def outer(a: ArrayLike, b: ArrayLike, out: Array | None = None) -> Array:
    return multiply(asarray(a).reshape(-1, 1), asarray(b).reshape(1, -1), out=out)


def inner(a: ArrayLike, b: ArrayLike, /) -> Array:
    x, y = asarray(a), asarray(b)
    if not x.ndim or not y.ndim:
        return x * y
    return as_scalar(_contracted("inner", x, y, [x.ndim - 1], [y.ndim - 1]))


def vdot(a: ArrayLike, b: ArrayLike, /) -> Array:
    x, y = asarray(a), asarray(b)
    if x.size != y.size:
        raise ValueError(f"vdot: shapes {x.shape} and {y.shape} differ in size")
    return sum_of_products(conjugated(x), y.reshape(x.shape), range(x.ndim))


def vecdot(x1: ArrayLike, x2: ArrayLike, /, out: Array | None = None, *, axis: int = -1) -> Array:
    x, y = asarray(x1), asarray(x2)
    if not x.ndim or not y.ndim:
        raise ValueError(f"vecdot: shapes {x.shape} and {y.shape} must each have an axis")
    x, y = (moveaxis(each, arguments.axis("vecdot", axis, each.ndim), -1) for each in (x, y))
    if x.shape[-1] != y.shape[-1]:
        raise ValueError(f"vecdot: the vectors have {x.shape[-1]} and {y.shape[-1]} elements")
    return deliver(sum_of_products(conjugated(x), y, [-1]), out, caller("vecdot", 1), "same_kind")


def tensordot(a: ArrayLike, b: ArrayLike, axes: Any = 2) -> Array:
    x, y = asarray(a), asarray(b)
    if isinstance(axes, Iterable) and getattr(axes, "ndim", 1) != 0:
        sides = [arguments.integers("tensordot", "an axis", side) for side in axes]
    else:
        count = arguments.integer("tensordot", "axes", axes)
        sides = [tuple(range(-count, 0)), tuple(range(count))]
    if len(sides) != 2 or len(sides[0]) != len(sides[1]):
        raise ValueError(f"tensordot: axes must be a count or two lists of one length, not {axes}")
    x_axes, y_axes = arguments.axes("tensordot", sides[0], x.ndim), arguments.axes("tensordot", sides[1], y.ndim)
    return _contracted("tensordot", x, y, x_axes, y_axes)


def kron(a: ArrayLike, b: ArrayLike) -> Array:
    x, y = asarray(a), asarray(b)
    if not x.ndim or not y.ndim:
        return x * y
    ndim = max(x.ndim, y.ndim)
    x, y = (array(each, copy=None, ndmin=ndim) for each in (x, y))
    blocks = expand_dims(x, range(1, 2 * ndim, 2)) * expand_dims(y, range(0, 2 * ndim, 2))
    return blocks.reshape([coarse * fine for coarse, fine in zip(x.shape, y.shape, strict=True)])


def cross(
    a: ArrayLike, b: ArrayLike, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Array:
    x, y = asarray(a), asarray(b)
    if not x.ndim or not y.ndim:
        raise ValueError(f"cross: shapes {x.shape} and {y.shape} must each have an axis")
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    dtype = numpy.result_type(x.dtype, y.dtype)
    x, y = asarray(moveaxis(x, axisa, -1), dtype), asarray(moveaxis(y, axisb, -1), dtype)
    if (x.shape[-1], y.shape[-1]) != (3, 3):
        raise arguments.Unsupported("cross: only vectors of 3 elements are lazy")
    pairs = (1, 2), (2, 0), (0, 1)
    parts = [x[..., i, None] * y[..., j, None] - x[..., j, None] * y[..., i, None] for i, j in pairs]
    return moveaxis(asarray(side_by_side(parts), order="C"), -1, axisc)


def sum_in_own_dtype(x: Array, axes: Sequence[int]) -> Array:
    """A sum as products take it: small integers wrap, and booleans are joined by "or"."""
    return reductions.any(x, tuple(axes)) if x.dtype.kind == "b" else reductions.sum(x, tuple(axes), x.dtype.type)


def sum_of_products(x: Array, y: Array, axes: Sequence[int]) -> Array:
    """Unlike a library call, this fuses with what computes the operands."""
    if numpy.result_type(x.dtype, y.dtype) == numpy.float16:  # NumPy rounds only the total
        return sum_of_products(x.astype(numpy.float32), y, axes).astype(numpy.float16)
    return sum_in_own_dtype(x * y, axes)


def _contracted(name: str, x: Array, y: Array, x_axes: Sequence[int], y_axes: Sequence[int]) -> Array:
    shared = [x.shape[axis] for axis in x_axes]
    if shared != [y.shape[axis] for axis in y_axes]:
        raise ValueError(f"{name}: shapes {x.shape} and {y.shape} differ along axes {x_axes} and {y_axes}")
    x = transpose(x, [*(axis for axis in range(x.ndim) if axis not in x_axes), *x_axes])
    y = transpose(y, [*y_axes, *(axis for axis in range(y.ndim) if axis not in y_axes)])
    rows, columns = x.shape[: x.ndim - len(shared)], y.shape[len(shared) :]
    return matmul(x.reshape(prod(rows), prod(shared)), y.reshape(prod(shared), prod(columns))).reshape(rows + columns)
