"""A ufunc's `reduce`, `accumulate`, `at` and `outer`. The usual reductions fuse, and the rest are library steps."""

from __future__ import annotations

from functools import cached_property, partial, update_wrapper, wraps
from types import MethodType
from typing import Any, cast

import numpy

from lazyarr.core import Gate
from lazyarr.core.callers import caller
from lazyarr.graph import arguments, evaluation, gates, library
from lazyarr.graph.arguments import Axes
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.graph.conversion import asarray
from lazyarr.graph.layout import common_order
from lazyarr.graph.recording import node_of, result
from lazyarr.graph.views import expand_dims
from lazyarr.graph.writing import deliver
from lazyarr.interop.backing import backed
from lazyarr.interop.fallback import Function
from lazyarr.ops import indexing, reductions, routines, ufuncs
from lazyarr.ops.dispatch import Ufunc
from lazyarr.scheduler.operations import OPERATIONS, DType
from lazyarr.scheduler.primitives import Library

_SUMS = {"add": reductions.sum, "multiply": reductions.prod}
_EXTREMES = {"maximum": reductions.max, "minimum": reductions.min}
_TRUTHS = {"logical_and": reductions.all, "logical_or": reductions.any}
_SCANS = {"add": "cumsum", "multiply": "cumprod"}


class _Bound(Gate):
    """A method of one ufunc, which is pickled as such."""

    __self__: Ufunc

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self.__self__, self.__name__)


def _method(lazy: Function) -> cached_property[Gate]:
    """For `Ufunc`, from a function that takes NumPy's ufunc first."""
    name = lazy.__name__

    def gate(self: Ufunc) -> Gate:
        numpys = getattr(self._numpy, name)
        recipe = backed(MethodType(lazy, self._numpy), numpys, computes=True)
        writes = name == "at" and self._numpy is not numpy.power  # which could fail half way
        at_once = numpys if writes else partial(gates.if_dense, numpys) if name == "accumulate" else None
        made = _Bound(recipe, at_once=at_once, templates="stored arrays", in_one_step=False, writes=writes)
        made.__self__ = self
        return cast(Gate, update_wrapper(made, recipe))

    method = cached_property(wraps(lazy)(gate))
    method.__set_name__(Ufunc, name)
    return method


def reduce(
    ufunc: numpy.ufunc,
    array: ArrayLike,
    axis: Axes = 0,
    dtype: Any = None,
    out: Array | None = None,
    keepdims: bool = False,
    **options: Any,
) -> Array:
    """The options are `initial` and `where`."""
    x, name = asarray(array), ufunc.__name__
    if options.get("initial", 0) is None or (name in _TRUTHS and "initial" in options):
        raise arguments.Unsupported("reduce: this initial value is not lazy")
    if name in _SUMS:
        return _SUMS[name](x, axis, dtype, out, keepdims, **options)
    if dtype is None and (fused := _EXTREMES.get(name) or _TRUTHS.get(name)):
        return fused(x, axis, out, keepdims, **options)
    if options or not x.ndim or not x.size:
        raise arguments.Unsupported("reduce: only a plain one of an array with elements is lazy")
    origin, order, axes = caller(name), common_order([x._layout]), arguments.axes(name, axis, x.ndim)
    wanted = _checked_dtype(ufunc.reduce, x, axes, dtype, out)
    op = Library("reduce", (("ufunc", ufunc), ("axes", tuple(map(order.index, axes)))))
    kept = [each for each in order if each not in axes]
    node = library.step(op, [node_of(x, origin, order=order)], x._layout.pick(kept).shape, wanted, origin)
    value = _checked(ufunc, result(node))
    value = value.transpose([kept.index(each) for each in sorted(kept)]) if kept else value
    return reductions.delivered(expand_dims(value, axes) if keepdims else value, out, origin)


def accumulate(
    ufunc: numpy.ufunc, array: ArrayLike, axis: int = 0, dtype: Any = None, out: Array | None = None
) -> Array:
    x = asarray(array)
    if not x.ndim or not hasattr(axis, "__index__"):
        raise arguments.Unsupported("accumulate: only one axis of an array is lazy")
    wanted, name = _checked_dtype(ufunc.accumulate, x, axis, dtype, out), _SCANS.get(ufunc.__name__)
    value = routines.scan(name or "accumulate", x, axis, wanted, None, *(() if name else [("ufunc", ufunc)]))
    return deliver(_checked(ufunc, value), out, caller(name or "accumulate"))


def at(ufunc: numpy.ufunc, a: ArrayLike, indices: Any, *b: ArrayLike) -> None:
    if not isinstance(a, Array) or len(b) != 1 or ufunc is numpy.power:  # which could fail half way
        raise arguments.Unsupported("at: only a function of two operands, on a lazy array, is lazy")
    indexing.combine(ufunc, a, indices, b[0])


def outer(ufunc: numpy.ufunc, a: ArrayLike, b: ArrayLike, /, **options: Any) -> Any:
    if ufunc.nin != 2:
        raise ValueError(f"{ufunc.__name__}: only a function of two operands has an outer product")
    return getattr(ufuncs, ufunc.__name__)(asarray(a)[(..., *[None] * numpy.ndim(b))], asarray(b), **options)


def _checked(ufunc: numpy.ufunc, value: Array) -> Array:
    if ufunc.__name__ in OPERATIONS and OPERATIONS[ufunc.__name__].may_fail(value.dtype):
        evaluation.raise_errors_now(value)
    return value


def _checked_dtype(method: Any, x: Array, axis: Axes, dtype: Any, out: Array | None) -> DType:
    """NumPy checks the call on one element."""
    found = arguments.dtype(method.__name__, method(numpy.ones([1] * x.ndim, x.dtype), axis, dtype).dtype)
    if out is not None and getattr(out, "dtype", None) != found:
        raise arguments.Unsupported("another dtype in `out` would have a say in the loop")
    return found


for _lazy in (reduce, accumulate, at, outer):
    setattr(Ufunc, _lazy.__name__, _method(_lazy))
