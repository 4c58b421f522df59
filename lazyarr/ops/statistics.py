"""Statistics: moments, quantiles and histograms; and reductions that replace each NaN inside their own kernel."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import update_wrapper
from inspect import signature
from math import inf, nan, prod
from typing import Any

import numpy

from lazyarr.core.callers import caller
from lazyarr.graph import arguments, evaluation, library
from lazyarr.graph.arguments import Axes
from lazyarr.graph.array import Array, ArrayLike, as_scalar
from lazyarr.graph.conversion import array, asarray
from lazyarr.graph.layout import common_order, laid_out
from lazyarr.graph.library import step
from lazyarr.graph.recording import MAPS, node_of, record_map, result
from lazyarr.graph.views import broadcast_to, expand_dims, moveaxis
from lazyarr.interop.oversize import is_too_large
from lazyarr.interop.resident import are_resident
from lazyarr.ops import counting, elementwise, reductions, routines
from lazyarr.ops.creation import empty, full
from lazyarr.ops.dispatch import as_mask
from lazyarr.ops.elementwise import result_type
from lazyarr.ops.joining import concatenate
from lazyarr.ops.linear_algebra import matmul
from lazyarr.ops.mathematical import conjugated, real, squared_magnitude
from lazyarr.ops.reductions import delivered
from lazyarr.ops.ufuncs import isnan, multiply, sqrt, subtract
from lazyarr.scheduler.operations import INDEX
from lazyarr.scheduler.primitives import Library
from lazyarr.scheduler.window import whole


def count_nonzero(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return reductions.sum(asarray(a, bool), axis, keepdims=keepdims)


def ptp(a: ArrayLike, axis: Axes = None, out: Array | None = None, keepdims: bool = False) -> Array:
    x = asarray(a)
    highest, lowest = reductions.max(x, axis, keepdims=keepdims), reductions.min(x, axis, keepdims=keepdims)
    if x.dtype.kind == "b":
        raise TypeError("ptp: booleans cannot be subtracted")
    return delivered(subtract(highest, lowest), out, caller("ptp", 1))


def average(
    a: ArrayLike, axis: Axes = None, weights: ArrayLike = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    """An array, and with `returned` also the sum of the weights."""
    x = asarray(a)
    axes = arguments.axes("average", axis, x.ndim)
    if weights is None:
        value = reductions.mean(x, axes, keepdims=keepdims)
        total = asarray(numpy.float64(prod(x.shape[each] for each in axes)), value.dtype)
    else:
        factors = _weights_along(asarray(weights), x, None if axis is None else axes)
        dtype = numpy.result_type(x.dtype, factors.dtype, *([] if x.dtype.kind in "fc" else [float]))
        total = reductions.sum(factors, axes, dtype, keepdims=keepdims)
        if not evaluation.to_show(total).all():
            raise ZeroDivisionError("average: the weights sum to zero")
        value = reductions.sum(multiply(x, factors, dtype=dtype), axes, keepdims=keepdims) / total
    return (value, as_scalar(full(value.shape, total))) if returned else value


def _weights_along(weights: Array, x: Array, axes: tuple[int, ...] | None) -> Array:
    """The weights with as many axes as `x`."""
    if weights.shape == x.shape:
        return weights
    if axes is None:
        raise TypeError(f"average: weights of shape {weights.shape} for an array of shape {x.shape} need an axis")
    if weights.shape != tuple([x.shape[each] for each in axes]):
        raise ValueError(f"average: weights of shape {weights.shape} do not fit axes {axes} of shape {x.shape}")
    return moveaxis(expand_dims(weights, range(len(axes), x.ndim)), range(len(axes)), axes)


def cov(
    m: ArrayLike,
    y: ArrayLike = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike = None,
    aweights: ArrayLike = None,
    *,
    dtype: Any = None,
) -> Array:
    if fweights is not None or aweights is not None:
        raise arguments.Unsupported("cov: weights are checked by their values")
    if dtype is not None and arguments.dtype("cov", dtype).kind not in "fc":
        raise arguments.Unsupported("cov: only a float dtype is lazy")
    if ddof is not None and ddof != int(ddof):
        raise ValueError(f"cov: ddof must be a whole number, not {ddof}")
    given = [asarray(m)] if y is None else [asarray(m), asarray(y)]
    for each in given:
        if each.ndim > 2:
            raise ValueError(f"cov: an array of shape {each.shape} has more than 2 dimensions")
    wanted = numpy.result_type(*(each.dtype for each in given), float) if dtype is None else dtype
    variables, *more = (array(each, wanted, copy=None, ndmin=2) for each in given)
    if not rowvar and given[0].ndim != 1:
        variables = variables.T
    if not len(variables):
        return empty((0, 0))
    if more:  # as in NumPy, a `y` of one row is one variable whatever `rowvar` says
        variables = concatenate([variables, more[0] if rowvar or len(more[0]) == 1 else more[0].T])
    freedom = variables.shape[1] - (int(bias == 0) if ddof is None else int(ddof))
    centred = variables - reductions.mean(variables, 1, keepdims=True)
    return (matmul(centred, conjugated(centred).T) * (1 / freedom if freedom > 0 else inf)).squeeze()


def _statistic(name: str) -> Callable[..., Array]:
    numpys = getattr(numpy, name)
    parameters = signature(numpys)

    def function(*args: Any, **options: Any) -> Array:
        given = parameters.bind(*args, **options).arguments
        x, axis, keepdims = asarray(given.pop("a")), given.pop("axis", None), given.pop("keepdims", False)
        given.pop("overwrite_input", None)
        if "q" in given:
            given["q"] = _quantiles(name, given["q"])
        if not x.size or not x.ndim or not given.keys() <= {"q", "method"} or not isinstance(keepdims, bool):
            raise arguments.Unsupported(f"{name}: weights and `out` are not lazy")
        if name.startswith("nan") and x.dtype.kind not in "iuf":
            raise arguments.Unsupported(f"{name}: only real numbers are lazy")
        axes, origin, order = arguments.axes(name, axis, x.ndim), caller(name), common_order([x._layout])
        reduced = tuple([place for place, each in enumerate(order) if each in axes])
        settings = ("name", name), ("axes", reduced), *given.items()
        op = Library("statistic", settings, is_expensive=True, spelling=repr(given))
        kept = [each for each in order if each not in axes]
        sample = numpys(numpy.ones((2, 1) if kept else 2, x.dtype), axis=0, **given)  # a scalar's dtype is native
        several = numpy.shape(given.get("q", 0))
        shape = (*(x.shape[each] for each in kept), *several)
        node = step(op, [node_of(x, origin, order=order)], shape, sample.dtype, origin)
        extents = tuple([1 if each in axes else extent for each, extent in enumerate(x.shape)])
        window = laid_out(several + extents, (*(each + 1 for each in order), 0) if several else order)
        window = (
            window if keepdims else window.pick([*range(len(several)), *(each + len(several) for each in sorted(kept))])
        )
        value = result(node, None if window == whole(node.shape) else window)
        if name == "median" or name == "nanmedian" or not value.ndim:
            return value
        if several and name.startswith("nan"):  # as NumPy lays them out
            return moveaxis(asarray(moveaxis(value, 0, -1), order="C"), -1, 0)
        return asarray(value, order="C")

    return update_wrapper(function, numpys, ("__name__", "__qualname__", "__doc__"), ())


def _quantiles(name: str, q: Any) -> Any:
    """As a part of a plan's key: a number, or a tuple of them."""
    if type(q) in (int, float):
        return q
    values = evaluation.to_show(q) if isinstance(q, Array) and not q._cell.node.marks else q
    values = values if isinstance(values, Array) else numpy.asanyarray(values)
    if type(values) is not numpy.ndarray or values.ndim > 1 or not values.size or values.dtype not in (float, int):
        raise arguments.Unsupported(f"{name}: only a number or a list of them, in double precision, is lazy")
    return tuple(values.tolist()) if values.ndim else values[()]


median, percentile, quantile = map(_statistic, ("median", "percentile", "quantile"))
nanmedian, nanpercentile, nanquantile = map(_statistic, ("nanmedian", "nanpercentile", "nanquantile"))


def histogram(a: ArrayLike, bins: Any = 10, range: Any = None, density: Any = None, weights: ArrayLike = None) -> Any:
    x = asarray(a)
    if isinstance(bins, str):
        raise arguments.Unsupported("histogram: the data decides how many bins a rule gives")
    return _counted("histogram", [x], x.shape, bins, range, density, weights)


def histogram2d(
    x: ArrayLike, y: ArrayLike, bins: Any = 10, range: Any = None, density: Any = None, weights: ArrayLike = None
) -> Any:
    first, second = asarray(x), asarray(y)
    if first.ndim != 1 or first.shape != second.shape:
        raise arguments.Unsupported("histogram2d: only two lines of one length are lazy")
    return _counted("histogram2d", [first, second], first.shape, bins, range, density, weights)


def histogramdd(
    sample: ArrayLike, bins: Any = 10, range: Any = None, density: Any = None, weights: ArrayLike = None
) -> Any:
    if not isinstance(sample, Array) or sample.ndim != 2:
        raise arguments.Unsupported("histogramdd: only a table of points is lazy")
    return _counted("histogramdd", [sample], sample.shape[:1], bins, range, density, weights)


def _counts(bins: Any, axes: int) -> tuple[int, ...]:
    counts = tuple(bins) if isinstance(bins, tuple | list) else (bins,) * axes
    if len(counts) != axes or not all(isinstance(count, int | numpy.integer) for count in counts):
        raise arguments.Unsupported("only a number of bins for each axis is lazy")
    return counts


def _counted(
    name: str, data: list[Array], points: tuple[int, ...], bins: Any, range: Any, density: Any, weights: ArrayLike
) -> Any:
    """`points` is the shape of the weights."""
    terms = None if weights is None else asarray(weights)
    arrays = data if terms is None else [*data, terms]
    if are_resident(arrays) and not any(x._cell.node.marks or is_too_large(x) for x in arrays):
        with suppress(arguments.Unsupported):
            return _counted_on_device(name, data, bins, range, density, terms)
    if name != "histogram":
        bins = _counts(bins, len(data) if name == "histogram2d" else data[0].shape[1])
    stand_ins = [numpy.zeros((1, *x.shape[len(points) :]), x.dtype) for x in data]
    options, keywords = {"bins": bins, "range": range, "density": density}, {}
    if terms is not None:
        keywords["weights"] = terms
        if keywords["weights"].shape != points:
            raise ValueError(f"{name}: the weights have shape {keywords['weights'].shape}, not {points}")
        stand_ins.append(numpy.ones(1, keywords["weights"].dtype))
    # Counts and edges share an array of floats, which would round large integers.
    if any(x.dtype.kind not in "iuf" for x in data) or any(x.dtype.kind != "f" for x in keywords.values()):
        raise arguments.Unsupported(f"{name}: only real data, with floats as weights, is lazy")
    edges = asarray(options.pop("bins")) if name == "histogram" and numpy.ndim(bins) else None
    if edges is not None:
        keywords["bins"] = edges
        evaluation.raise_errors_now(edges)
        stand_ins.append(evaluation.to_show(edges) if edges.evaluated else numpy.zeros(edges.shape, edges.dtype))
    found = library.like_numpy(name, [*data, *keywords.values()], stand_ins, keywords=tuple(keywords), **options)
    if edges is None and not counting.is_given(range) and any(x.dtype.kind == "f" or x.itemsize > 2 for x in data):
        evaluation.raise_errors_now(found[0])  # the data's own range may be infinite, or too narrow for the bins
    return found if edges is None else (found[0], edges)


def _counted_on_device(name: str, data: list[Array], bins: Any, *options: Any) -> Any:
    if name == "histogram":
        return counting.histogram(data[0], bins, *options)
    if name == "histogramdd":
        return counting.histogramdd(list(data[0].T), bins, *options)
    are_shared_edges = numpy.iterable(bins) and len([*bins]) not in (1, 2)
    counts, edges = counting.histogramdd(data, [bins, bins] if are_shared_edges else bins, *options)
    return counts, *edges


def nansum(a: ArrayLike, *args: Any, **options: Any) -> Array:
    return reductions.sum(_nan_as(0, asarray(a)), *args, **options)


def nanprod(a: ArrayLike, *args: Any, **options: Any) -> Array:
    return reductions.prod(_nan_as(1, asarray(a)), *args, **options)


def nancumsum(a: ArrayLike, axis: int | None = None, dtype: Any = None, out: Array | None = None) -> Array:
    return routines.cumsum(_nan_as(0, asarray(a)), axis, dtype, out)


def nancumprod(a: ArrayLike, axis: int | None = None, dtype: Any = None, out: Array | None = None) -> Array:
    return routines.cumprod(_nan_as(1, asarray(a)), axis, dtype, out)


def nanmin(a: ArrayLike, axis: Axes = None, out: Array | None = None, keepdims: bool = False) -> Array:
    return delivered(_extreme(reductions.min, inf, asarray(a), axis, keepdims), out, caller("nanmin", 1))


def nanmax(a: ArrayLike, axis: Axes = None, out: Array | None = None, keepdims: bool = False) -> Array:
    return delivered(_extreme(reductions.max, -inf, asarray(a), axis, keepdims), out, caller("nanmax", 1))


def nanargmin(a: ArrayLike, axis: int | None = None, out: Array | None = None, *, keepdims: bool = False) -> Array:
    return delivered(_extreme(reductions.argmin, inf, asarray(a), axis, keepdims), out, caller("nanargmin", 1))


def nanargmax(a: ArrayLike, axis: int | None = None, out: Array | None = None, *, keepdims: bool = False) -> Array:
    return delivered(_extreme(reductions.argmax, -inf, asarray(a), axis, keepdims), out, caller("nanargmax", 1))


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
    return delivered(_mean(_picked(origin[2], x, where), axis, wanted, keepdims), out, origin)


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
    total, ddof = reductions.sum(squares, axis, wanted, keepdims=keepdims), correction or ddof
    freedom = reductions.divisor(~isnan(x), axis, keepdims, total.dtype, ddof) - ddof
    return delivered(as_scalar(asarray(elementwise.where(freedom > 0, total / freedom, nan), total.dtype)), out, origin)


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
        found = record_map(MAPS["checked_position"], [found, is_empty], [INDEX] * 3, caller("checked_position"))
        evaluation.raise_errors_now(found)
        return found
    return as_scalar(elementwise.where(is_empty, nan, found))


def _mean(x: Array, axis: Axes, dtype: Any, keepdims: bool) -> Array:
    total = nansum(x, axis, dtype, keepdims=keepdims)
    return (total / reductions.divisor(~isnan(x), axis, keepdims, total.dtype)).astype(total.dtype, copy=False)


def _total_dtype(name: str, x: Array, dtype: Any, out: Array | None) -> Any:
    target = getattr(out, "dtype", x.dtype)
    for wanted in (dtype, target):
        if arguments.dtype(name, wanted).kind not in "fc":
            raise TypeError(f"{name}: the result may be NaN, so it needs a float dtype, not {wanted}")
    return result_type(x, target) if dtype is None else dtype
