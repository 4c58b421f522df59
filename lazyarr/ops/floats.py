"""How a function of real floats that is composed of other operations takes its operands and gives its result."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, signature
from typing import Any

import numpy

from lazyarr.core.callers import caller, known_as
from lazyarr.graph import arguments
from lazyarr.graph.array import Array, as_scalar
from lazyarr.graph.conversion import asarray
from lazyarr.graph.recording import constant
from lazyarr.graph.writing import deliver
from lazyarr.ops.elementwise import result_type
from lazyarr.ops.operands import operand, scalar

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
        return wraps(composed)(known_as(name, function))

    return decorate
