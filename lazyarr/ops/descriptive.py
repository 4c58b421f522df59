"""Descriptive statistics that are a few reductions."""

from __future__ import annotations

from math import inf, prod
from typing import Any

import numpy

from lazyarr.graph import arguments
from lazyarr.graph.arguments import Axes
from lazyarr.graph.array import Array, ArrayLike, as_scalar
from lazyarr.graph.conversion import array, asarray
from lazyarr.graph.views import expand_dims, moveaxis
from lazyarr.ops import reductions
from lazyarr.ops.complex_parts import conjugated
from lazyarr.ops.creation import empty, full
from lazyarr.ops.joining import concatenate
from lazyarr.ops.products import matmul
from lazyarr.ops.ufuncs import multiply, subtract


def count_nonzero(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return reductions.sum(asarray(a, bool), axis, keepdims=keepdims)


def ptp(a: ArrayLike, axis: Axes = None, out: Array | None = None, keepdims: bool = False) -> Array:
    x = asarray(a)
    highest, lowest = reductions.max(x, axis, keepdims=keepdims), reductions.min(x, axis, keepdims=keepdims)
    if x.dtype.kind == "b":
        raise TypeError("ptp: booleans cannot be subtracted")
    return subtract(highest, lowest, out=out)


def average(
    a: ArrayLike, axis: Axes = None, weights: ArrayLike = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    """An array, and with `returned` also the sum of the weights.

    Lazy weights that sum to zero give NaN or an infinity, since only evaluating them could raise.
    """
    x = asarray(a)
    axes = arguments.axes("average", axis, x.ndim)
    if weights is None:
        value = reductions.mean(x, axes, keepdims=keepdims)
        total = asarray(numpy.float64(prod(x.shape[each] for each in axes)), value.dtype)
    else:
        factors = _weights_along(asarray(weights), x, None if axis is None else axes)
        dtype = numpy.result_type(x.dtype, factors.dtype, *([] if x.dtype.kind in "fc" else [float]))
        is_known = not factors.size or (factors.evaluated and not isinstance(weights, Array))
        if is_known and not factors.numpy().sum(axes, dtype).all():
            raise ZeroDivisionError("average: the weights sum to zero")
        total = reductions.sum(factors, axes, dtype, keepdims=keepdims)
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
    freedom = variables.shape[1] - (int(not bias) if ddof is None else int(ddof))
    centred = variables - reductions.mean(variables, 1, keepdims=True)
    return (matmul(centred, conjugated(centred).T) * (1 / freedom if freedom > 0 else inf)).squeeze()
