"""The running state of each kind of reduction, in every lane."""

from __future__ import annotations

import math

import numpy

from lazyarr.devices.codegen import complexes, emit
from lazyarr.devices.codegen.complexes import Complex, Number, joined, parts
from lazyarr.devices.codegen.floats import long_sum
from lazyarr.devices.codegen.values import I64, Function, Value, Variable, integer, where
from lazyarr.scheduler.operations import BOOL, POSITIONAL, REDUCTIONS, DType, part_dtype

State = tuple[Value, ...]  # the parts of a number, and for `argmax` and `argmin` its position


class Accumulator:
    """Folds with the reduction's operation. Terms come in blocks; `end_block` goes between them."""

    def __init__(self, function: Function, name: str, dtype: DType, lanes: int) -> None:
        self.name, self.lanes = name, lanes
        self.emitters = complexes.EMITTERS if dtype.kind == "c" else emit.EMITTERS
        neutral = _identity(REDUCTIONS[name], dtype)
        self.identity = tuple(function.constant(part, part_dtype(dtype), lanes) for part in neutral)
        self.variables = [Variable(first) for first in self._start(function)]

    def _start(self, function: Function) -> State:
        return self.identity

    def _combine(self, earlier: State, later: State) -> State:
        return parts(self.emitters[REDUCTIONS[self.name]](joined(earlier), joined(later)))

    def merge(self, one: State, other: State) -> State:
        """Of two states whose terms were interleaved."""
        return self._combine(one, other)

    def add(self, term: State, mask: Value | None = None) -> None:
        earlier = tuple(variable.get() for variable in self.variables)
        combined = self._combine(earlier, tuple(part.spread(self.lanes) for part in term))
        if mask is not None:
            combined = _choose(mask, combined, earlier)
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

    def __init__(self, function: Function, name: str, dtype: DType, lanes: int, term_lanes: int) -> None:
        super().__init__(function, name, dtype, lanes)
        self.term_lanes = term_lanes
        self.sums = [(block, Variable(block.get()), Variable(block.get())) for block in self.variables]

    def add(self, term: State, mask: Value | None = None) -> None:
        self._add_in_parts(tuple(part.spread(self.term_lanes) for part in term), mask)

    def _add_in_parts(self, term: State, mask: Value | None) -> None:
        """A term may have more lanes than the sum. Its first ones go first."""
        if term[0].lanes == self.lanes:
            super().add(term, mask)
            return
        halves = zip(*(part.function.halves(part) for part in term), strict=True)
        masks = (None, None) if mask is None else mask.function.halves(mask)
        for half, its_mask in zip(halves, masks, strict=True):
            self._add_in_parts(half, its_mask)

    def end_block(self) -> None:
        for block, total, error in self.sums:
            after, lost = long_sum(total.get(), block.get())
            error.set(error.get() + lost)
            total.set(after)
            block.set(0.0)

    def each_lane(self) -> State:
        sums = ([variable.get() for variable in each] for each in self.sums)
        # The error of an infinity is NaN.
        return tuple(total + (where(error.eq(error), error, 0.0) + block) for block, total, error in sums)


class FloatExtreme(Accumulator):
    """The same bits in any order: -0 is less than 0, and a NaN has every bit set."""

    def _combine(self, earlier: State, later: State) -> State:
        (a,), (b,) = earlier, later
        is_max, whole = self.name == "max", integer("i", a.dtype)
        one, other = (where(x > y if is_max else x < y, x, y).bits_as(whole) for x, y in ((a, b), (b, a)))
        bits = one & other if is_max else one | other
        return (where(a.ne(a) | b.ne(b), bits.like(-1), bits).bits_as(a.dtype),)


class Position(Accumulator):
    """The first extreme and where it is. A NaN beats every number."""

    def _start(self, function: Function) -> State:
        return *self.identity, function.constant(0, I64, self.lanes)

    def _beats(self, one: State, other: State) -> Value:
        a, b = joined(one[:-1]), joined(other[:-1])
        stays: Value = self.emitters["less_equal" if self.name == "argmax" else "greater_equal"](a, b)
        return ~stays & ~_is_nan(b)

    def _combine(self, earlier: State, later: State) -> State:
        return _choose(self._beats(later, earlier), later, earlier)

    def merge(self, one: State, other: State) -> State:
        first_of_equals = ~self._beats(other, one) & (one[-1] < other[-1])
        return _choose(self._beats(one, other) | first_of_equals, one, other)


def accumulator(function: Function, name: str, dtype: DType, lanes: int, brief: bool, sum_lanes: int) -> Accumulator:
    """`dtype` is that of the terms."""
    if name == "sum" and dtype.kind in "fc" and not brief:
        return FloatSum(function, name, dtype, sum_lanes, lanes)
    is_float_extreme = name in ("max", "min") and dtype.kind == "f"
    kind = Position if name in POSITIONAL else FloatExtreme if is_float_extreme else Accumulator
    return kind(function, name, dtype, lanes)


def _choose(condition: Value, yes: State, no: State) -> State:
    return tuple(where(condition, a, b) for a, b in zip(yes, no, strict=True))


def _is_nan(x: Number) -> Value:
    return x.is_nan() if isinstance(x, Complex) else x.ne(x)


def _identity(operation: str, dtype: DType) -> list[float]:
    """Its parts."""
    if operation in ("add", "multiply"):
        return [operation == "multiply"] + [0.0] * (dtype.kind == "c")
    if dtype.kind in "fc":
        low, high = -math.inf, math.inf
    else:
        low, high = (False, True) if dtype == BOOL else (numpy.iinfo(dtype).min, numpy.iinfo(dtype).max)
    return [low if operation == "maximum" else high] * (2 if dtype.kind == "c" else 1)
