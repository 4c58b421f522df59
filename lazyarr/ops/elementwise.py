"""Elementwise functions that are not ufuncs; and how one that is composed of others takes its floats."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, signature
from typing import Any

import numpy

from lazyarr.core.callers import caller, known_as
from lazyarr.devices import corners
from lazyarr.graph import arguments
from lazyarr.graph.array import Array, ArrayLike, as_scalar
from lazyarr.graph.conversion import asarray
from lazyarr.graph.ducks import overridable
from lazyarr.graph.recording import MAPS, as_array, constant, record_map
from lazyarr.graph.strictness import quiet_unless_strict
from lazyarr.graph.writing import deliver
from lazyarr.ops.dispatch import Operand, operand, overflows, scalar
from lazyarr.ops.ufuncs import maximum, minimum, sqrt
from lazyarr.scheduler.operations import BOOL, DType, native


def result_type(*arrays_and_dtypes: Any) -> DType:
    return numpy.result_type(*(x.dtype if isinstance(x, Array) else x for x in arrays_and_dtypes))


def where(condition: ArrayLike, x: ArrayLike, y: ArrayLike, /) -> Array:
    if type(x) is type(y) is Array and x.dtype is y.dtype:
        dtype, arrays = native(x.dtype), [asarray(condition), x, y]
    else:
        choices = [operand(x), operand(y)]
        dtype = arguments.dtype("where", result_type(*choices))
        arrays = [asarray(condition), *(_as_choice(choice, dtype) for choice in choices)]
    return as_array(record_map(MAPS["where"], arrays, (BOOL, dtype, dtype, dtype), caller("where", 1)))


def _as_choice(choice: Operand, dtype: DType) -> Array:
    if isinstance(choice, Array):
        return choice
    if not corners.WHERE_WRAPS:
        return constant(scalar(choice, dtype, "where"))
    with quiet_unless_strict():
        return constant(numpy.asarray(choice).astype(dtype).flat[0])


def root(squares: Array) -> Array:
    """Of a sum of squares. Its derivative at zero is zero, as that of `abs` is, and not NaN."""
    if not squares._cell.node.marks:
        return sqrt(squares)
    return as_scalar(where(squares == 0, 0, sqrt(where(squares == 0, 1, squares))))


def clip(
    a: ArrayLike,
    min: ArrayLike = None,
    max: ArrayLike = None,
    out: Array | None = None,
    *,
    a_min: ArrayLike = None,
    a_max: ArrayLike = None,
) -> Array:
    if (a_min is not None and min is not None) or (a_max is not None and max is not None):
        raise ValueError("clip: give the bounds as a_min and a_max, or as min and max, but not both")
    x = asarray(a)
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    # A Python integer beyond the dtype's range bounds nothing.
    low = None if low is None or (type(low) is int and low < 0 and overflows(low, x.dtype)) else operand(low)
    high = None if high is None or (type(high) is int and high > 0 and overflows(high, x.dtype)) else operand(high)
    bounds = [bound for bound in (low, high) if bound is not None]
    dtype = result_type(x, *bounds)
    value = x if bounds else x.astype(dtype)
    # Between 0 and -0, NumPy keeps the element if both bounds are scalars, and the bound otherwise.
    # In float16 it always keeps the element, as `maximum` there keeps its first operand.
    takes_second = len(bounds) == 2 and dtype.char != "e"
    keeps_ties = takes_second and not any(getattr(bound, "ndim", 0) for bound in bounds)
    for extreme, bound in ((maximum, low), (minimum, high)):
        if bound is not None:
            pair = (bound, value) if keeps_ties else (value, bound)
            if takes_second and corners.ORDERS_ZEROS and dtype.kind == "f":  # which NumPy's `clip` never does
                row, arrays = MAPS[f"{extreme.__name__}_or_second"], [_as_choice(each, dtype) for each in pair]
                value = as_array(record_map(row, arrays, [native(dtype)] * 3, caller("clip", 1)))
            else:
                value = extreme(*pair) if value.dtype == dtype else extreme(*pair, dtype=dtype)
    return deliver(as_scalar(value), out, caller("clip", 1), "same_kind")


Function = Callable[..., Array]

_OUT = Parameter("out", Parameter.KEYWORD_ONLY, default=None, annotation="Array | None")


def on_floats(count: int = 1, kinds: str = "f") -> Callable[[Function], Function]:
    """The first `count` arguments get the dtype that a ufunc such as `hypot` would give them, and `out=` is added.

    float16 is computed in float32, and rounded once.
    """

    def decorate(composed: Function) -> Function:
        name, parameters = composed.__name__, signature(composed)

        def function(*args: Any, out: Array | None = None, **options: Any) -> Array:
            if len(args) < count:
                bound = parameters.bind(*args, **options)
                args, options = bound.args, bound.kwargs
            given = list(map(operand, args[:count]))
            dtype = result_type(*given)
            dtype = arguments.dtype(name, numpy.result_type(dtype, numpy.float16))
            if dtype.kind not in kinds:
                raise TypeError(f"{name}: takes real numbers, not {dtype}")
            working = numpy.result_type(dtype, numpy.float32)
            arrays = [
                asarray(x, working) if isinstance(x, Array) else constant(scalar(x, working, name)) for x in given
            ]
            value = asarray(composed(*arrays, *args[count:], **options), dtype)
            return deliver(as_scalar(value), out, caller(name, 1), "same_kind")

        vars(function)["__signature__"] = parameters.replace(parameters=[*parameters.parameters.values(), _OUT])
        return overridable("axis" not in parameters.parameters)(wraps(composed)(known_as(name, function)))

    return decorate
