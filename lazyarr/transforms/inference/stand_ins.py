"""What a model computes with while its parameters are inferred.

An operation on a stand-in first tells what it can about sizes. Then it is recorded on arbitrary values, which gives its
result's shape and dtype, and its errors. With sizes that are still unknown it is recorded twice, on two sets of trial
sizes, which shows the axes of the result that have them. So only the operations that constrain sizes need a rule.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy

from lazyarr import trees
from lazyarr.graph.array import Array
from lazyarr.graph.conversion import asarray
from lazyarr.graph.ducks import Duck, Invocation
from lazyarr.graph.gates import named
from lazyarr.ops.creation import zeros
from lazyarr.random import threefry
from lazyarr.scheduler.operations import DType, native
from lazyarr.transforms.inference import constraints
from lazyarr.transforms.inference.constraints import Operand
from lazyarr.transforms.inference.parameters import (
    DEFAULT_DTYPE,
    Extent,
    InferenceError,
    Parameter,
    Size,
    Variable,
    here,
    known,
)

TRIAL_UNIT = 480  # most numbers of groups or heads divide it

Trial = dict[Variable, int]


def _forwarded(function: Callable[..., Any]) -> Callable[..., Any]:
    def _call(*args: Any, **options: Any) -> Any:
        return Invocation(function, args, options).handed_over()

    return _call


class StandIn(Duck):
    """A parameter; a value that is made of `parameters` alone; or data with a size that is not yet known.

    One without a `dtype` of its own has that of its parameters.
    """

    def __init__(self, extents: tuple[Extent, ...] | None, dtype: DType | None, parameters: Sequence[Parameter]):
        self._own_extents, self._own_dtype, self._parameters = extents, dtype, parameters

    @property
    def _operand(self) -> Operand:
        if self._own_extents is None:
            return Operand(self._parameters[0].sizes, self._parameters[0], is_data=False)
        return Operand(self._own_extents, is_data=not self._parameters)

    @property
    def _extents(self) -> tuple[Extent, ...]:
        if (extents := self._operand.extents) is None:
            raise self._parameters[0].without_rank(f" before {here()} needs that")
        return extents

    @property
    def _dtype_so_far(self) -> DType:
        if self._own_dtype is not None:
            return self._own_dtype
        return numpy.result_type(*(DEFAULT_DTYPE if each.dtype is None else each.dtype for each in self._parameters))

    @property
    def shape(self) -> tuple[Extent, ...]:
        return tuple([extent if (value := known(extent)) is None else value for extent in self._extents])

    @property
    def ndim(self) -> int:
        return len(self._extents)

    @property
    def dtype(self) -> DType:
        self._settle_dtype(None)
        return self._dtype_so_far

    def _settle_dtype(self, met: DType | None) -> None:
        """With no floats to go by, a parameter gets the default."""
        for each in self._parameters if self._own_dtype is None else ():
            if each.dtype is None:
                each.dtype, each.dtype_inferred_at = (DEFAULT_DTYPE, None) if met is None else (met, here())
            elif self._operand.parameter and each.dtype_inferred_at and met is not None and met != each.dtype:
                problem = f"{each.name!r} meets {each.dtype} at {each.dtype_inferred_at}, but {met} at {here()}"
                raise InferenceError(f"{problem}; give it a dtype, or cast the data", [each])

    def _as_array(self) -> Array:
        for each in self._parameters:
            each.uses[here()] = None
        return _arbitrary([int(extent) for extent in self._extents], self.dtype)

    def _take_over(self, call: Invocation) -> Any:
        found = [x for x in call.leaves if isinstance(x, StandIn)]
        parameters = list(dict.fromkeys(each for x in found for each in x._parameters))
        for each in parameters:
            each.uses[here()] = None
        data = _data(call)
        try:
            if call.is_elementwise:
                constraints.of_broadcast([_described(x) for x in (*call.args, *call.options.values())])
            else:
                constraints.of_call(call.name, _described, call.args, call.options)
            for x in found if data else ():
                x._settle_dtype(_precision(data))
            return _result(call, found, [] if data else parameters)
        except InferenceError:
            raise
        except ValueError as error:
            sizes = [extent for x in found for extent in x._operand.extents or () if isinstance(extent, Size)]
            sharing = [member.parameter for size in sizes for member in size.variable.members]
            problem = f"a conflict in {call.name} at {here()}: {str(error).removeprefix(f'{call.name}: ')}"
            raise InferenceError(problem, [*parameters, *sharing]) from None

    def __getattr__(self, name: str) -> Any:
        """An array's other attributes and methods."""
        if name.startswith("_") or not hasattr(Array, name):
            raise AttributeError(f"'Array' object has no attribute {name!r}")
        if callable(method := getattr(Array, name)):
            return partial(_forwarded(method), self)
        return _forwarded(named(lambda x: getattr(x, name), name))(self)

    __getitem__, __setitem__ = _forwarded(operator.getitem), _forwarded(operator.setitem)
    __len__, __bool__, __int__, __float__ = _forwarded(len), _forwarded(bool), _forwarded(int), _forwarded(float)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return f"<stand-in of shape {self._operand.extents} in nn.init>"

    def __format__(self, spec: str) -> str:
        return repr(self)


def _described(x: Any) -> Operand:
    if isinstance(x, StandIn):
        return x._operand
    return Operand(asarray(x).shape if isinstance(x, Array | numpy.ndarray | list) else ())


def _data(call: Invocation) -> list[DType]:
    """The dtypes of the operands that are not made of parameters alone. Scalars do not count."""
    arrays = [x for x in call.leaves if isinstance(x, Array | numpy.ndarray) and x.ndim]
    return [x.dtype for x in (*arrays, *(x for x in call.leaves if isinstance(x, StandIn) and not x._parameters))]


def _precision(dtypes: list[DType]) -> DType | None:
    inexact = [dtype for dtype in dtypes if dtype.kind in "fc"]
    return native(numpy.finfo(numpy.result_type(*inexact)).dtype) if inexact else None


def _result(call: Invocation, found: list[StandIn], parameters: list[Parameter]) -> Any:
    """`parameters` are those that it is made of, unless it is data."""
    extents = [*(extent for x in found for extent in x._extents), *(x for x in call.leaves if isinstance(x, Size))]
    unknown = list(dict.fromkeys(x.variable for x in extents if isinstance(x, Size) and known(x) is None))
    # No sum or product of some sizes equals another in both trials.
    trials = [{each: TRIAL_UNIT * step(n) for n, each in enumerate(unknown, 2)} for step in (int, lambda n: n * n + 1)]
    first, second = _outcomes(call, trials, unknown[0]) if unknown else [call.run(partial(_on_trial, {}))] * 2
    by_trials = {(trials[0][each], trials[1][each]): each.members[0] for each in unknown}
    follows = all(x._own_dtype is None for x in found)
    dtype = numpy.result_type(*(x._dtype_so_far for x in found))

    def extent(pair: tuple[int, int]) -> Extent:
        if pair[0] != pair[1] and pair not in by_trials:
            raise unknown[0].needed()
        return by_trials.get(pair, pair[0])

    def merged(a: Any, b: Any) -> Any:
        if not isinstance(a, Array | numpy.generic):
            return extent((a, b)) if type(a) is int else a
        extents = tuple(map(extent, zip(a.shape, b.shape, strict=True)))
        if not parameters and not any(isinstance(each, Size) for each in extents):
            return _arbitrary(a.shape, a.dtype) if unknown else a
        return StandIn(extents, None if parameters and follows and a.dtype == dtype else a.dtype, parameters)

    if len(trees.leaves(first)) != len(trees.leaves(second)):
        raise unknown[0].needed()
    return trees.rebuilt(first, map(merged, trees.leaves(first), trees.leaves(second)))


def _outcomes(call: Invocation, trials: list[Trial], unknown: Variable) -> list[Any]:
    """An error that is the same in each trial has nothing to do with their sizes."""
    results, errors = [], []
    for trial in trials:
        try:
            results.append(call.run(partial(_on_trial, trial)))
        except (ValueError, IndexError) as error:
            errors.append(error)
    if not results and str(errors[0]) == str(errors[1]):
        raise errors[0]
    if errors:
        raise unknown.needed() from errors[0]
    return results


def _arbitrary(shape: Sequence[int], dtype: DType) -> Array:
    """Lazy at any size. Zeros would not do for a model that solves equations, which runs at its line."""
    return asarray(threefry(0).random(shape), dtype) if dtype.kind in "fc" else zeros(shape, dtype)


def _on_trial(trial: Trial, x: Any) -> Any:
    if isinstance(x, StandIn):
        return _arbitrary([_on_trial(trial, extent) for extent in x._extents], x._dtype_so_far)
    return trial.get(x.variable, known(x)) if isinstance(x, Size) else x
