"""NumPy's own functions, given lazy arrays: they stay lazy where lazyarr can, and otherwise give NumPy's result."""

from __future__ import annotations

from typing import Any

import numpy

from lazyarr.core import export_arguments_of, hooks
from lazyarr.graph.array import Array
from lazyarr.interop import fallback, shadows
from lazyarr.interop.fallback import Function
from lazyarr.interop.foreign import overrides_ufuncs

fall_back, taken_in = fallback.call, fallback.taken_in


def numpy_ufunc(ufunc: numpy.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """As in `numpy.exp(x)` and `numpy_array + x`."""
    if any(map(overrides_ufuncs, (*inputs, *options.get("out", ())))):
        return NotImplemented
    lazy = _lazy_form(ufunc)
    if lazy is not None and method != "reduceat" and hasattr(lazy, method):
        return getattr(lazy, method)(*inputs, **options)
    return fallback.call(ufunc if method == "__call__" else getattr(ufunc, method), inputs, options, lazy_results=False)


def numpy_function(function: Function, types: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if not all(issubclass(kind, Array | numpy.ndarray) for kind in types):
        return NotImplemented
    if function is numpy.atleast_1d and not any(type(x) is Array and x._cell.node.marks for x in args):
        return function(*map(numpy.asanyarray, args))  # by this SciPy converts a callback's result for its C code
    lazy = _lazy_form(function)
    return lazy(*args, **options) if lazy else fallback.call(function, args, options, lazy_results=False)


def _lazy_form(function: Function) -> Function | None:
    name = function.__name__
    for numpys, ours in ((numpy, Array._np), (numpy.linalg, Array._np.linalg), (numpy.fft, Array._np.fft)):
        if getattr(numpys, name, None) is function and name in ours.LAZY:
            lazy: Function = getattr(ours, name)
            return lazy
    return shadows.for_numpy(function)


hooks.array_ufunc = numpy_ufunc

# They would swap the rows of a lazy array through views, and so lose some.
export_arguments_of(numpy.random.Generator.shuffle)
export_arguments_of(numpy.random.RandomState.shuffle)
