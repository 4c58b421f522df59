"""The one call of a model in which it declares its parameters."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy

from lazyarr import trees
from lazyarr.core import capturing, is_flush_held_back
from lazyarr.devices.interrupts import setting
from lazyarr.graph import arguments
from lazyarr.graph.array import Array
from lazyarr.graph.conversion import borrow
from lazyarr.runtime.capture import Capture
from lazyarr.scheduler.operations import DType
from lazyarr.transforms.inference.parameters import InferenceError, Parameter, Size, equate, here
from lazyarr.transforms.inference.stand_ins import StandIn

LATEST = 4  # parameters that are named beside an error of the model's own

Declared = tuple[int | Size | None, ...]


def declared_shape(name: str, shape: Any) -> Declared:
    extents = tuple(shape) if isinstance(shape, Iterable) and not isinstance(shape, str) else (shape,)
    what = f"param {name!r}"
    return tuple([each if each is None or isinstance(each, Size) else _extent(what, each) for each in extents])


def _extent(what: str, given: Any) -> int:
    if (extent := arguments.integer(what, "a size that is not None", given)) < 0:
        raise ValueError(f"{what}: a size cannot be {extent}; None stands for one that is to be inferred")
    return extent


class Declarations(dict[str, StandIn]):
    """What the model gets in place of its parameters."""

    def __init__(self) -> None:
        self.parameters: dict[str, Parameter] = {}

    def __missing__(self, name: str) -> StandIn:
        raise KeyError(f"init: {name!r} is not declared; a model gets its parameters by nn.param(params, name, shape)")

    def declare(self, name: str, shape: Declared | None, initial: Any, dtype: DType | None) -> StandIn:
        """A name that comes again is the same parameter."""
        parameter = self.parameters.setdefault(name, Parameter(name, initial))
        try:
            if shape is not None and len(sizes := parameter.set_rank(len(shape))) != len(shape):
                raise ValueError(f"it cannot have both {len(sizes)} and {len(shape)} axes")
            for size, extent in zip(parameter.sizes or (), shape or (), strict=False):
                equate(size, size if extent is None else extent)
            if dtype is not None:
                if parameter.dtype is not None and parameter.dtype != dtype:
                    raise ValueError(f"it cannot be both {parameter.dtype} and {dtype}")
                parameter.dtype, parameter.dtype_inferred_at = dtype, None
        except ValueError as error:
            raise InferenceError(f"a conflict in the declaration at {here()}: {error}", [parameter]) from None
        parameter.initial = initial if parameter.initial is None else parameter.initial
        return self.setdefault(name, StandIn(None, None, [parameter]))


def parameters_of(model: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]) -> list[Parameter]:
    """Work is only recorded, unless the model reads a value. Its writes do not reach its inputs."""
    declarations = Declarations()
    args, options = trees.mapped(_private, (args, options), copies=False)
    try:
        with setting({capturing: Capture([], has_data=True), is_flush_held_back: True}):
            model(declarations, *args, **options)
    except ValueError as error:
        if not isinstance(error, InferenceError) and (latest := list(declarations.parameters.values())[-LATEST:]):
            error.add_note("\n  ".join(["init: the latest parameters were:", *map(str, latest)]))
        raise
    return list(declarations.parameters.values())


def _private(x: Any) -> Any:
    return borrow(x) if type(x) in (Array, numpy.ndarray) and x.dtype in arguments.DTYPES else x
