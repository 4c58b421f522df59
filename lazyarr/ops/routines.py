"""Scans and sorts: steps that are recorded lazily, but called and never fused."""

from __future__ import annotations

from typing import Any

import numpy

from lazyarr.core.callers import caller
from lazyarr.graph import arguments, intervals
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.graph.conversion import asarray
from lazyarr.graph.layout import common_order, order_like
from lazyarr.graph.library import step
from lazyarr.graph.recording import cast_node, node_of, result, result_in_order
from lazyarr.graph.views import flip
from lazyarr.graph.writing import deliver
from lazyarr.ops.creation import full_like
from lazyarr.ops.joining import concatenate
from lazyarr.ops.reductions import total_dtype
from lazyarr.scheduler.operations import INDEX, DType
from lazyarr.scheduler.primitives import Library


def cumsum(a: ArrayLike, axis: int | None = None, dtype: Any = None, out: Array | None = None) -> Array:
    x = asarray(a)
    return scan("cumsum", x, axis, total_dtype("cumsum", x, dtype, out), out)


def cumprod(a: ArrayLike, axis: int | None = None, dtype: Any = None, out: Array | None = None) -> Array:
    x = asarray(a)
    return scan("cumprod", x, axis, total_dtype("cumprod", x, dtype, out), out)


def cumulative_sum(
    x: ArrayLike, /, *, axis: int | None = None, dtype: Any = None, out: Any = None, include_initial: bool = False
) -> Array:
    return _cumulative("cumsum", asarray(x), axis, dtype, out, 0 if include_initial else None)


def cumulative_prod(
    x: ArrayLike, /, *, axis: int | None = None, dtype: Any = None, out: Any = None, include_initial: bool = False
) -> Array:
    return _cumulative("cumprod", asarray(x), axis, dtype, out, 1 if include_initial else None)


def sort(
    a: ArrayLike,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
) -> Array:
    """NumPy's `sort`. With `descending=True` the largest come first, as in the Array API."""
    x, origin = asarray(a), caller("sort", 1)
    x, axis = _along(origin[2], x, axis, flattens=axis is None)
    if descending:  # turned twice, so that equal elements keep their order
        return flip(sort(flip(x, axis), axis, kind, stable=stable), axis).copy("K")
    order = order_like(x._layout, "K")
    operand = node_of(x, origin, order=order)
    op = Library("sort", (("axis", order.index(axis)), *_method(kind, stable)))
    return result_in_order(step(op, [operand], operand.shape, x.dtype, origin), x.shape, order)


def argsort(
    a: ArrayLike,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
) -> Array:
    """NumPy's `argsort`. With `descending=True` the indices of the largest come first, as in the Array API."""
    x, origin = asarray(a), caller("argsort", 1)
    x, axis = _along(origin[2], x, axis, flattens=axis is None or not x.ndim)
    if descending:
        stable = True if kind is None else stable
        return x.shape[axis] - 1 - flip(argsort(flip(x, axis), axis, kind, stable=stable), axis)
    op = Library("argsort", (("axis", axis), *_method(kind, stable)))
    return result(step(op, [node_of(x, origin)], x.shape, INDEX, origin))


def searchsorted(a: ArrayLike, v: ArrayLike, side: str = "left", sorter: ArrayLike = None) -> Array:
    x, values, origin = asarray(a), asarray(v), caller("searchsorted", 1)
    if x.ndim != 1:
        raise ValueError(f"searchsorted: the sorted array must have one axis, not the shape {x.shape}")
    numpy.searchsorted((), (), side)  # type: ignore[call-overload]  # which checks the side
    if sorter is not None:
        if (order := asarray(sorter)).shape != x.shape or order.dtype.kind not in "iu":
            raise arguments.Unsupported("searchsorted: the sorter must be an index for each element")
        allowed = intervals.Interval(0, max(len(x) - 1, 0))
        order, found, _ = intervals.enclosed(order, allowed, origin)
        if found and not allowed.holds(found):
            raise arguments.Unsupported("searchsorted: NumPy refuses a bad index only if its search comes upon it")
        x = x[order]
    common = numpy.result_type(x.dtype, values.dtype)
    operands = [cast_node(node_of(each, origin), common, origin) for each in (x, values)]
    return result(step(Library("searchsorted", (("side", side),)), operands, values.shape, INDEX, origin))


def scan(name: str, x: Array, axis: int | None, dtype: DType, out: Array | None, *options: tuple[str, Any]) -> Array:
    origin = caller(name)
    x, axis = _along(origin[2], x, axis, flattens=axis is None or not x.ndim)
    order = common_order([x._layout])
    operand = cast_node(node_of(x, origin, order=order), dtype, origin)
    node = step(Library(name, (("axis", order.index(axis)), *options)), [operand], operand.shape, dtype, origin)
    return deliver(result_in_order(node, x.shape, order), out, origin)


def _cumulative(name: str, x: Array, axis: int | None, dtype: Any, out: Array | None, initial: int | None) -> Array:
    if axis is None and x.ndim > 1:
        raise ValueError(f"{caller(name)[2]}: an array of shape {x.shape} needs an axis")
    value = scan(name, x, axis, total_dtype(name, x, dtype, out), None)
    if initial is not None:
        along = (axis or 0) % value.ndim
        first = full_like(value, initial, shape=(*value.shape[:along], 1, *value.shape[along + 1 :]))
        value = concatenate([first, value], along)
    return deliver(value, out, caller(name))


def _along(name: str, x: Array, axis: int | None, flattens: bool) -> tuple[Array, int]:
    x = x.reshape(-1) if flattens else x
    return x, arguments.axis(name, 0 if axis is None else axis, x.ndim)


def _method(kind: Any, stable: bool | None) -> tuple[tuple[str, Any], ...]:
    numpy.sort((), kind=kind, stable=stable)  # which checks them
    return ("kind", kind), ("stable", stable)
