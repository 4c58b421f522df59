"""Reductions that pass over NaN. Each NaN is replaced by a neutral value inside the reduction's own kernel."""

from __future__ import annotations

from collections.abc import Callable
from math import inf, nan
from typing import Any

from lazyarr.core.callers import caller
from lazyarr.graph import arguments
from lazyarr.graph.arguments import Axes
from lazyarr.graph.array import Array, ArrayLike, as_scalar
from lazyarr.graph.conversion import asarray
from lazyarr.graph.recording import MAPS, record_map
from lazyarr.graph.views import broadcast_to
from lazyarr.graph.writing import deliver
from lazyarr.ops import elementwise, reductions, routines
from lazyarr.ops.complex_parts import real, squared_magnitude
from lazyarr.ops.elementwise import result_type
from lazyarr.ops.operands import as_mask
from lazyarr.ops.ufuncs import isnan, sqrt
from lazyarr.scheduler.operations import INDEX


def nansum(a: ArrayLike, *args: Any, **options: Any) -> Array:
    return reductions.sum(_nan_as(0, asarray(a)), *args, **options)


def nanprod(a: ArrayLike, *args: Any, **options: Any) -> Array:
    return reductions.prod(_nan_as(1, asarray(a)), *args, **options)


def nancumsum(a: ArrayLike, axis: int | None = None, dtype: Any = None, out: Array | None = None) -> Array:
    return routines.cumsum(_nan_as(0, asarray(a)), axis, dtype, out)


def nancumprod(a: ArrayLike, axis: int | None = None, dtype: Any = None, out: Array | None = None) -> Array:
    return routines.cumprod(_nan_as(1, asarray(a)), axis, dtype, out)


def nanmin(a: ArrayLike, axis: Axes = None, out: Array | None = None, keepdims: bool = False) -> Array:
    return deliver(_extreme(reductions.min, inf, asarray(a), axis, keepdims), out, caller("nanmin", 1))


def nanmax(a: ArrayLike, axis: Axes = None, out: Array | None = None, keepdims: bool = False) -> Array:
    return deliver(_extreme(reductions.max, -inf, asarray(a), axis, keepdims), out, caller("nanmax", 1))


def nanargmin(a: ArrayLike, axis: int | None = None, out: Array | None = None, *, keepdims: bool = False) -> Array:
    return deliver(_extreme(reductions.argmin, inf, asarray(a), axis, keepdims), out, caller("nanargmin", 1))


def nanargmax(a: ArrayLike, axis: int | None = None, out: Array | None = None, *, keepdims: bool = False) -> Array:
    return deliver(_extreme(reductions.argmax, -inf, asarray(a), axis, keepdims), out, caller("nanargmax", 1))


def nanmean(
    a: ArrayLike,
    axis: Axes = None,
    dtype: Any = None,
    out: Array | None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
) -> Array:
    x, origin = asarray(a), caller("nanmean", 1)
    if x.dtype.kind not in "fc":
        return reductions.mean(x, axis, dtype, out, keepdims, where=where)
    wanted = _total_dtype(origin[2], x, dtype, out)
    return deliver(_mean(_picked(origin[2], x, where), axis, wanted, keepdims), out, origin)


def nanvar(
    a: ArrayLike,
    axis: Axes = None,
    dtype: Any = None,
    out: Array | None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
    correction: float | None = None,
) -> Array:
    x, origin = asarray(a), caller("nanvar", 1)
    if x.dtype.kind not in "fc":
        return reductions.var(x, axis, dtype, out, ddof, keepdims, where=where, correction=correction)
    x, wanted = _picked(origin[2], x, where), _total_dtype(origin[2], real(x), dtype, out)
    if correction is not None and ddof:
        raise ValueError(f"{origin[2]}: give ddof or correction, but not both")
    deviations = (x - _mean(x, axis, dtype, keepdims=True)).astype(x.dtype, copy=False)
    squares = squared_magnitude(elementwise.where(isnan(x), 0, deviations))
    total, freedom = reductions.sum(squares, axis, wanted, keepdims=keepdims), _count(x, axis, keepdims)
    freedom = freedom - (correction or ddof)
    return deliver(as_scalar(asarray(elementwise.where(freedom > 0, total / freedom, nan), total.dtype)), out, origin)


def nanstd(
    a: ArrayLike, axis: Axes = None, dtype: Any = None, out: Array | None = None, *args: Any, **options: Any
) -> Array:
    if "mean" in options:
        raise arguments.Unsupported("nanstd: a given mean is not lazy")
    x = asarray(a)
    if x.dtype.kind not in "fc":
        return reductions.std(x, axis, dtype, out, *args, **options)
    return sqrt(nanvar(x, axis, dtype, out, *args, **options), out=out)


def _nan_as(neutral: float, x: Array) -> Array:
    return elementwise.where(isnan(x), neutral, x) if x.dtype.kind in "fc" else x


def _picked(name: str, x: Array, mask: ArrayLike) -> Array:
    return x if mask is True else elementwise.where(broadcast_to(as_mask(name, mask), x.shape), x, nan)


def _extreme(reduce: Callable[..., Array], neutral: float, x: Array, axis: Axes, keepdims: bool) -> Array:
    if x.dtype.kind == "c":
        raise arguments.Unsupported("no complex number is neutral to an extreme")
    found = reduce(_nan_as(neutral, x), axis, keepdims=keepdims)
    if x.dtype.kind != "f":
        return found
    is_empty = reductions.all(isnan(x), axis, keepdims=keepdims)
    if found.dtype == INDEX:
        return record_map(MAPS["checked_position"], [found, is_empty], [INDEX] * 3, caller("checked_position"))
    return as_scalar(elementwise.where(is_empty, nan, found))


def _count(x: Array, axis: Axes, keepdims: bool) -> Array:
    return reductions.sum(~isnan(x), axis, keepdims=keepdims)


def _mean(x: Array, axis: Axes, dtype: Any, keepdims: bool) -> Array:
    total = nansum(x, axis, dtype, keepdims=keepdims)
    return (total / _count(x, axis, keepdims)).astype(total.dtype, copy=False)


def _total_dtype(name: str, x: Array, dtype: Any, out: Array | None) -> Any:
    target = getattr(out, "dtype", x.dtype)
    for wanted in (dtype, target):
        if arguments.dtype(name, wanted).kind not in "fc":
            raise TypeError(f"{name}: the result may be NaN, so it needs a float dtype, not {wanted}")
    return result_type(x, target) if dtype is None else dtype
