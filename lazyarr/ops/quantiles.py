"""Medians and quantiles, as library steps."""

from __future__ import annotations

from collections.abc import Callable
from functools import update_wrapper
from inspect import signature
from typing import Any

import numpy

from lazyarr.core.callers import caller
from lazyarr.graph import arguments
from lazyarr.graph.array import Array
from lazyarr.graph.conversion import asarray
from lazyarr.graph.layout import common_order, laid_out
from lazyarr.graph.library import step
from lazyarr.graph.recording import node_of, result
from lazyarr.scheduler.primitives import Library
from lazyarr.scheduler.window import whole


def _statistic(name: str) -> Callable[..., Array]:
    numpys = getattr(numpy, name)
    parameters = signature(numpys)

    def function(*args: Any, **options: Any) -> Array:
        given = parameters.bind(*args, **options).arguments
        x, axis, keepdims = asarray(given.pop("a")), given.pop("axis", None), given.pop("keepdims", False)
        given.pop("overwrite_input", None)
        is_plain = given.keys() <= {"q", "method"} and type(given.get("q", 0)) in (int, float)
        if not x.size or not x.ndim or not is_plain or not isinstance(keepdims, bool):
            raise arguments.Unsupported(f"{name}: only one quantile, without weights or `out`, is lazy")
        axes, origin, order = arguments.axes(name, axis, x.ndim), caller(name), common_order([x._layout])
        reduced = tuple([place for place, each in enumerate(order) if each in axes])
        settings = ("name", name), ("axes", reduced), *given.items()
        op = Library("statistic", settings, is_expensive=True, spelling=repr(given))
        kept = [each for each in order if each not in axes]
        dtype = numpys(numpy.ones((2, 1) if kept else 2, x.dtype), axis=0, **given).dtype  # a scalar's is native
        node = step(op, [node_of(x, origin, order=order)], tuple([x.shape[each] for each in kept]), dtype, origin)
        window = laid_out(tuple([1 if each in axes else extent for each, extent in enumerate(x.shape)]), order)
        window = window if keepdims else window.pick(sorted(kept))
        return result(node, None if window == whole(node.shape) else window)

    return update_wrapper(function, numpys, ("__name__", "__qualname__", "__doc__"), ())


median, percentile, quantile = map(_statistic, ("median", "percentile", "quantile"))
