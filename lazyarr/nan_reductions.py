"""Reductions that pass over NaN. Each NaN is replaced by a neutral value inside the reduction's own kernel."""

from __future__ import annotations

from collections.abc import Callable
from math import inf, nan
from typing import Any

from lazyarr import arguments, reductions
from lazyarr.arguments import Axes
from lazyarr.arrays import Array, ArrayLike
from lazyarr.complex_parts import real, squared_magnitude
from lazyarr.conversion import asarray
from lazyarr.elementwise import result_type, where
from lazyarr.scheduler.origin import caller
from lazyarr.ufuncs import isnan, sqrt
from lazyarr.writing import deliver


def nansum(
    a: ArrayLike, axis: Axes = None, dtype: Any = None, out: Array | None = None, keepdims: bool = False
) -> Array:
    return reductions.sum(_nan_as(0, asarray(a)), axis, dtype, out, keepdims)


def nanprod(
    a: ArrayLike, axis: Axes = None, dtype: Any = None, out: Array | None = None, keepdims: bool = False
) -> Array:
    return reductions.prod(_nan_as(1, asarray(a)), axis, dtype, out, keepdims)


def nanmin(a: ArrayLike, axis: Axes = None, out: Array | None = None, keepdims: bool = False) -> Array:
    return deliver(_extreme(reductions.min, inf, asarray(a), axis, keepdims), out, caller("nanmin", 1))


def nanmax(a: ArrayLike, axis: Axes = None, out: Array | None = None, keepdims: bool = False) -> Array:
    return deliver(_extreme(reductions.max, -inf, asarray(a), axis, keepdims), out, caller("nanmax", 1))


def nanmean(
    a: ArrayLike, axis: Axes = None, dtype: Any = None, out: Array | None = None, keepdims: bool = False
) -> Array:
    x = asarray(a)
    if x.dtype.kind not in "fc":
        return reductions.mean(x, axis, dtype, out, keepdims)
    return deliver(_mean(x, axis, _total_dtype("nanmean", x, dtype, out), keepdims), out, caller("nanmean", 1))


def nanvar(
    a: ArrayLike,
    axis: Axes = None,
    dtype: Any = None,
    out: Array | None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    correction: float | None = None,
) -> Array:
    x, origin = asarray(a), caller("nanvar", 1)
    if x.dtype.kind not in "fc":
        return reductions.var(x, axis, dtype, out, ddof, keepdims, correction=correction)
    wanted = _total_dtype(origin[2], real(x), dtype, out)
    if correction is not None and ddof:
        raise ValueError(f"{origin[2]}: give ddof or correction, but not both")
    deviations = (x - _mean(x, axis, dtype, keepdims=True)).astype(x.dtype, copy=False)
    total = reductions.sum(where(isnan(x), 0, squared_magnitude(deviations)), axis, wanted, keepdims=keepdims)
    freedom = _count(x, axis, keepdims) - (correction or ddof)
    return deliver(asarray(where(freedom > 0, total / freedom, nan), total.dtype)[()], out, origin)


def nanstd(
    a: ArrayLike,
    axis: Axes = None,
    dtype: Any = None,
    out: Array | None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    correction: float | None = None,
) -> Array:
    x = asarray(a)
    if x.dtype.kind not in "fc":
        return reductions.std(x, axis, dtype, out, ddof, keepdims, correction=correction)
    return sqrt(nanvar(x, axis, dtype, out, ddof, keepdims, correction=correction), out=out)


def _nan_as(neutral: float, x: Array) -> Array:
    return where(isnan(x), neutral, x) if x.dtype.kind in "fc" else x


def _extreme(reduce: Callable[..., Array], neutral: float, x: Array, axis: Axes, keepdims: bool) -> Array:
    if x.dtype.kind == "c":
        raise arguments.Unsupported("no complex number is neutral to an extreme")
    found = reduce(_nan_as(neutral, x), axis, keepdims=keepdims)
    return where(reductions.all(isnan(x), axis, keepdims=keepdims), nan, found)[()] if x.dtype.kind in "fc" else found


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
