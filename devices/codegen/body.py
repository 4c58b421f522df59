"""What every shape of loops has inside: a kernel's values, each computed as far out as it can be."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import count

from lazyarr.devices.codegen import complex_maths, complexes, emit, halves
from lazyarr.devices.codegen.complexes import Complex, Number, joined, parts
from lazyarr.devices.codegen.cursors import to_word
from lazyarr.devices.codegen.folds import Accumulator, State, accumulator
from lazyarr.devices.codegen.halves import F16
from lazyarr.devices.codegen.memory import Memory, read, write
from lazyarr.devices.codegen.scope import Scope
from lazyarr.devices.codegen.values import (
    F32,
    F64,
    I64,
    Function,
    Pointer,
    Value,
    on_stack,
    where,
)
from lazyarr.scheduler.kernel import (
    Apply,
    Argument,
    Fold,
    Kernel,
    Load,
    Pass,
    Position,
    accesses,
    operands,
)
from lazyarr.scheduler.operations import POSITIONAL, DType, part_dtype


class Body(Memory):
    """A subclass writes the loops, and calls `step` inside them."""

    def __init__(self, kernel: Kernel, function: Function, emitters: Mapping[str, emit.Emitter]) -> None:
        super().__init__(kernel, function)
        self.emitters, self.complex_emitters = emitters, complex_maths.emitters(emitters)
        self.loops_of: list[frozenset[int]] = []
        for value in kernel.values:
            loops = frozenset[int]().union(*(self.loops_of[arg] for arg in operands(value)))
            for number in accesses(value):
                loops |= {loop for loop, stride in enumerate(kernel.accesses[number]) if stride}
            self.loops_of.append(frozenset(range(kernel.outer)) if isinstance(value, Fold) else loops)

        divisions = (value for value in kernel.values if isinstance(value, Apply) and value.name == "divide")
        divisors = {value.args[1]: kernel.values[value.args[1]] for value in divisions if value.dtype in (F32, F64)}
        self.inverses = {
            number: emit.exact_inverse(parts(self.scalars[value.scalar])[0])
            for number, value in divisors.items()
            if isinstance(value, Argument)
        }

    # Folds.

    def fold(self, number: int) -> Fold:
        fold = self.kernel.values[number]
        assert isinstance(fold, Fold)
        return fold

    def has_sums(self, each: Pass) -> bool:
        return not self.kernel.sliding.brief and any(self.fold(number).name == "sum" for number in each.folds)

    def accumulators(self, each: Pass, lanes: int, sum_lanes: int = 0) -> list[Accumulator]:
        """Sums of floats may have fewer lanes than their terms."""
        folds = map(self.fold, each.folds)
        terms = ((fold.name, halves.held_as(self.kernel.values[fold.args[0]].dtype)) for fold in folds)
        brief = self.kernel.sliding.brief
        return [accumulator(self.function, name, dtype, lanes, brief, sum_lanes or lanes) for name, dtype in terms]

    def finish(self, scope: Scope, each: Pass, states: Iterable[State]) -> None:
        for number, state in zip(each.folds, states, strict=True):
            scope.values[number] = state[-1] if self.fold(number).name in POSITIONAL else joined(state)

    def partial_folds(self, states: Iterable[State], points: Value) -> list[list[Pointer]]:
        """For each part of each state, an array with an element for each task."""
        first = self.function.buffer(None, self.partials, I64)
        regions = (first + points * self.chunks * number for number in count())
        return [[next(regions).of(part.dtype) for part in state] for state in states]

    def add_partials(
        self, scope: Scope, accumulators: list[Accumulator], partials: list[list[Pointer]], task: Value
    ) -> None:
        for running, pointers in zip(accumulators, partials, strict=True):
            running.add(tuple(parts(read(each + task, each.dtype, scope.lanes, None))[0] for each in pointers))
            running.end_block()

    def combined(
        self, scope: Scope, each: Pass, partials: list[list[Pointer]], points: Value, task: Value
    ) -> list[State]:
        """Of all of a task's chunks."""
        accumulators = self.accumulators(each, scope.width)
        with self.function.loop(0, self.chunks) as number:
            self.add_partials(scope, accumulators, partials, number * points + task)
        return [running.each_lane() for running in accumulators]

    def store_partials(self, scope: Scope, states: list[State], partials: list[list[Pointer]], task: Value) -> None:
        for state, pointers in zip(states, partials, strict=True):
            for part, pointer in zip(state, pointers, strict=True):
                write(pointer + task, part, part.dtype, scope.lanes, None)

    # Values.

    def step(self, scope: Scope, each: Pass, accumulators: Sequence[Accumulator] = ()) -> None:
        """One point of a pass: compute, fold and store."""
        self.hoist(scope, [each])
        mask = scope.lanes.mask if scope.lanes and not self.kernel.across else None
        for number, running in zip(each.folds, accumulators, strict=True):
            running.add(tuple(part for arg in self.fold(number).args for part in parts(scope.values[arg])), mask)
        for store in each.stores:
            self.store(scope, store)

    def hoist(self, scope: Scope, passes: Sequence[Pass]) -> None:
        """Compute whatever these passes need that can be computed here."""
        known = scope.values
        for each in passes:
            for number in each.values:
                value = self.kernel.values[number]
                if number in known or not self.loops_of[number] <= scope.bound or isinstance(value, Fold):
                    continue
                if number in each.recalls:
                    known[number] = self._load(scope, each.recalls[number], None, value.dtype)
                elif all(arg in known for arg in operands(value)):
                    known[number] = self._compute(scope, number, value)

    def _compute(self, scope: Scope, number: int, value: Load | Position | Argument | Apply) -> Number:
        if isinstance(value, Argument):
            return self.scalars[value.scalar]
        if isinstance(value, Load):
            return self.load(scope, value)
        if isinstance(value, Position):
            first = scope.position(value.access)
            if not scope.lanes or not self.kernel.accesses[value.access][scope.lanes.loop]:
                return first
            return self.function.lane_numbers(scope.width) * self.strides[value.access][scope.lanes.loop] + first
        lanes = max(scope.values[arg].lanes for arg in value.args)
        numbers = [scope.values[arg].spread(lanes) for arg in value.args]
        if value.users:
            return self._call_users(scope, number, value.users.symbol, value.dtype, numbers)
        if value.name == "cast" and value.dtype != F16:
            return complexes.cast(numbers[0], value.dtype)
        if value.name != "cast" and (value.dtype.kind == "c" or Complex in map(type, numbers)):
            result: Number = self.complex_emitters[value.name](*numbers)
            return result
        return self._apply_real(scope, number, value, [parts(arg)[0] for arg in numbers])

    def _call_users(self, scope: Scope, number: int, symbol: str, dtype: DType, args: list[Number]) -> Number:
        """Lane by lane, and never for one that does not exist: the function might not return."""
        function, lanes = self.function, args[0].lanes
        zero = function.constant(0, part_dtype(dtype), lanes)
        results = [on_stack(zero) for _ in range(1 + (dtype.kind == "c"))]
        operands = [on_stack(part) for arg in args for part in parts(arg)]
        left = scope.lanes.left if scope.lanes and lanes > 1 else None
        with function.loop(0, lanes if left is None else left) as lane:
            status = function.call(symbol, [pointer + lane for pointer in results + operands])
            with function.when(status.ne(0), rarely=True):
                function.report(number, [to_word((pointer + lane).load()) for pointer in operands])
        return joined([pointer.load(lanes) for pointer in results])

    def _apply_real(self, scope: Scope, number: int, value: Apply, args: list[Value]) -> Value:
        if value.dtype == F16:
            if value.name in ("cast", "where") and self.kernel.values[value.args[-1]].dtype == F16:
                # Rounding would change a NaN, and after `byteswap` any number may look like one.
                return args[0] if value.name == "cast" else self.emitters["where"](*args)
            if value.name == "cast":
                return halves.rounded(args[0] if args[0].is_float else args[0].to(F32))
            return halves.rounded((halves.EMITTERS.get(value.name) or self.emitters[value.name])(*args))
        if value.name == "divide" and value.args[1] in self.inverses and args[0].lanes > 1:
            return emit.divided(args[0], args[1], *self.inverses[value.args[1]])
        if not value.operation.may_fail(value.dtype):
            return self.emitters[value.name](*args)
        failed = emit.FAILURES[value.name](*args)
        self._report(scope, number, failed, args)
        return where(failed, 0, self.emitters[value.name](*args))  # a bad index must not be followed

    def _report(self, scope: Scope, number: int, failed: Value, args: list[Value]) -> None:
        function = self.function
        if failed.lanes > 1 and scope.lanes and scope.lanes.mask is not None:
            failed &= scope.lanes.mask
        with (
            function.when(failed.any(), rarely=True),
            function.loop(0, failed.lanes) as lane,
            function.when(failed.lane(lane)),
        ):
            function.report(number, [arg.lane(lane).to(I64) for arg in args])
