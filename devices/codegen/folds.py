"""The running state of each kind of reduction, in every lane."""

from __future__ import annotations

import math

import numpy

from lazyarr.devices.codegen.emit import EMITTERS
from lazyarr.devices.codegen.values import I64, Function, Value, Variable, where
from lazyarr.scheduler.operations import BOOL, POSITIONAL, REDUCTIONS, DType

State = tuple[Value, ...]  # a value, and for `argmax` and `argmin` its position


class Accumulator:
    """Folds with the reduction's operation. Terms come in blocks; `end_block` follows each."""

    def __init__(self, function: Function, name: str, dtype: DType, lanes: int) -> None:
        self.name = name
        self.identity = function.constant(_identity(REDUCTIONS[name], dtype), dtype, lanes)
        self.variables = [Variable(first) for first in self._start(function)]

    def _start(self, function: Function) -> State:
        return (self.identity,)

    def _combine(self, earlier: State, later: State) -> State:
        return (EMITTERS[REDUCTIONS[self.name]](earlier[0], later[0]),)

    def merge(self, one: State, other: State) -> State:
        """Of two states whose terms were interleaved."""
        return self._combine(one, other)

    def add(self, term: State, mask: Value | None = None) -> None:
        value, *rest = (part.spread(self.identity.lanes) for part in term)
        if mask is not None:
            value = where(mask, value, self.identity)
        combined = self._combine(tuple(variable.get() for variable in self.variables), (value, *rest))
        for variable, part in zip(self.variables, combined, strict=True):
            variable.set(part)

    def end_block(self) -> None:
        pass

    def each_lane(self) -> State:
        return tuple(variable.get() for variable in self.variables)

    def all_lanes(self) -> State:
        state = self.each_lane()
        while state[0].lanes > 1:
            low, high = zip(*(part.function.halves(part) for part in state), strict=True)
            state = self.merge(low, high)
        return state


class FloatSum(Accumulator):
    """Plain sums of short blocks, added up with their rounding errors kept: as accurate as a pairwise sum."""

    def __init__(self, function: Function, name: str, dtype: DType, lanes: int) -> None:
        super().__init__(function, name, dtype, lanes)
        self.total, self.error = Variable(self.identity), Variable(self.identity)

    def end_block(self) -> None:
        before, block = self.total.get(), self.variables[0].get()
        total = before + block
        block_part = total - before
        self.error.set(self.error.get() + ((before - (total - block_part)) + (block - block_part)))
        self.total.set(total)
        self.variables[0].set(self.identity)

    def each_lane(self) -> State:
        total, error = self.total.get(), self.error.get()
        return (total + where(error.eq(error), error, 0.0),)  # an infinite total has a NaN for its error


class Position(Accumulator):
    """The first extreme and where it is. A NaN beats every number."""

    def _start(self, function: Function) -> State:
        return self.identity, function.constant(0, I64, self.identity.lanes)

    def _beats(self, a: Value, b: Value) -> Value:
        return ~(a <= b if self.name == "argmax" else a >= b) & b.eq(b)

    def _combine(self, earlier: State, later: State) -> State:
        return _choose(self._beats(later[0], earlier[0]), later, earlier)

    def merge(self, one: State, other: State) -> State:
        first_of_equals = ~self._beats(other[0], one[0]) & (one[1] < other[1])
        return _choose(self._beats(one[0], other[0]) | first_of_equals, one, other)


def accumulator(function: Function, name: str, dtype: DType, lanes: int) -> Accumulator:
    """`dtype` is that of the terms."""
    kind = Position if name in POSITIONAL else FloatSum if name == "sum" and dtype.kind == "f" else Accumulator
    return kind(function, name, dtype, lanes)


def _choose(condition: Value, yes: State, no: State) -> State:
    return tuple(where(condition, a, b) for a, b in zip(yes, no, strict=True))


def _identity(operation: str, dtype: DType) -> float:
    if operation in ("add", "multiply"):
        return operation == "multiply"
    if dtype.kind == "f":
        low, high = -math.inf, math.inf
    else:
        low, high = (False, True) if dtype == BOOL else (numpy.iinfo(dtype).min, numpy.iinfo(dtype).max)
    return low if operation == "maximum" else high
