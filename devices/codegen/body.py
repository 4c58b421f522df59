"""What every shape of loops has inside: a kernel's values, each computed as far out as it can be."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

from lazyarr.devices.codegen import access, emit, halves
from lazyarr.devices.codegen.access import Lanes, Spacing
from lazyarr.devices.codegen.folds import Accumulator, State, accumulator
from lazyarr.devices.codegen.halves import F16
from lazyarr.devices.codegen.values import F32, I64, U8, Function, Pointer, Value, Variable, integer, where
from lazyarr.scheduler.kernel import Apply, Argument, Fold, Kernel, Load, Pass, Position, Store, Stride, operands
from lazyarr.scheduler.operations import BOOL, OPERATIONS, DType

BLOCK = 16  # terms that a sum adds plainly


@dataclass
class Scope:
    """What is known at one depth of the loops: values, and each access moved along the `bound` loops."""

    values: dict[int, Value]
    cursors: list[Pointer | Value]
    bound: frozenset[int] = frozenset()
    lanes: Lanes | None = None

    def inner(self) -> Scope:
        """For a block, whose values are not seen after it."""
        return Scope(dict(self.values), self.cursors, self.bound, self.lanes)

    @property
    def width(self) -> int:
        return self.lanes.width if self.lanes else 1


class Results:
    """The states of a pass's folds, which may be set in a branch."""

    def __init__(self, first: Iterable[State]) -> None:
        self._variables = [list(map(Variable, state)) for state in first]

    def get(self) -> list[State]:
        return [tuple(variable.get() for variable in each) for each in self._variables]

    def set(self, states: Iterable[State]) -> None:
        for variables, state in zip(self._variables, states, strict=True):
            for variable, part in zip(variables, state, strict=True):
                variable.set(part)


class Body:
    """Reads a kernel's words when it is made. A subclass writes the loops, starting from the scope `outside`."""

    def __init__(self, kernel: Kernel, function: Function, emitters: Mapping[str, emit.Emitter]) -> None:
        self.kernel = kernel
        self.function = function
        self.emitters = emitters
        self.loops_of: list[frozenset[int]] = []
        for value in kernel.values:
            loops = frozenset[int]().union(*(self.loops_of[arg] for arg in operands(value)))
            if isinstance(value, Load | Position):
                loops |= {loop for loop, stride in enumerate(kernel.accesses[value.access]) if stride}
            self.loops_of.append(frozenset(range(kernel.outer)) if isinstance(value, Fold) else loops)

        self.words = words = map(function.word, count())
        self.partials, self.chunks, self.chunk_extent = next(words), next(words), next(words)
        self.extents = [next(words) for _ in range(kernel.loops)]
        self.strides = [
            [next(words) if stride is Stride.OTHER else function.index(int(stride)) for stride in strides]
            for strides in kernel.accesses
        ]
        dtypes = {value.access: value.dtype for value in kernel.values if isinstance(value, Load)}
        dtypes |= {store.access: kernel.values[store.value].dtype for each in kernel.passes for store in each.stores}
        dtypes = {number: halves.stored_as(dtype) for number, dtype in dtypes.items()}
        cursors: list[Pointer | Value] = []
        for number, word in zip(range(len(kernel.accesses)), words, strict=False):
            if number in kernel.scratch:
                cursors.append(function.scratch(word, dtypes[number]))
            else:
                cursors.append(function.buffer(number, word, dtypes[number]) if number in dtypes else word)
        self.scalars = [next(words) for _ in {value.scalar for value in kernel.values if isinstance(value, Argument)}]
        self.outside = Scope({}, cursors)

    def enter(self, scope: Scope, loop: int, index: Value, lanes: Lanes | None = None) -> Scope:
        cursors = [
            cursor + (index if kinds[loop] is Stride.ONE else index * strides[loop]) if kinds[loop] else cursor
            for cursor, kinds, strides in zip(scope.cursors, self.kernel.accesses, self.strides, strict=True)
        ]
        return Scope(dict(scope.values), cursors, scope.bound | {loop}, lanes or scope.lanes)

    def volume(self, loops: Iterable[int]) -> Value:
        volume = self.function.index(1)
        for loop in loops:
            volume *= self.extents[loop]
        return volume

    # Folds.

    def fold(self, number: int) -> Fold:
        fold = self.kernel.values[number]
        assert isinstance(fold, Fold)
        return fold

    def has_sums(self, each: Pass) -> bool:
        return any(self.fold(number).name == "sum" for number in each.folds)

    def accumulators(self, each: Pass, lanes: int) -> list[Accumulator]:
        folds = map(self.fold, each.folds)
        terms = ((fold.name, halves.held_as(self.kernel.values[fold.args[0]].dtype)) for fold in folds)
        return [accumulator(self.function, name, dtype, lanes) for name, dtype in terms]

    def finish(self, scope: Scope, each: Pass, states: Iterable[State]) -> None:
        scope.values |= {fold: state[-1] for fold, state in zip(each.folds, states, strict=True)}

    def partial_folds(self, states: Iterable[State], points: Value) -> list[list[Pointer]]:
        """For each part of each state, an array with an element for each task."""
        first = self.function.buffer(None, self.partials, I64)
        regions = (first + points * self.chunks * number for number in count())
        return [[next(regions).of(part.dtype) for part in state] for state in states]

    def add_partials(
        self, scope: Scope, accumulators: list[Accumulator], partials: list[list[Pointer]], task: Value
    ) -> None:
        for running, pointers in zip(accumulators, partials, strict=True):
            running.add(tuple(self._load_lanes(scope, pointer + task) for pointer in pointers))
            running.end_block()

    def store_partials(self, scope: Scope, states: list[State], partials: list[list[Pointer]], task: Value) -> None:
        for state, pointers in zip(states, partials, strict=True):
            for part, pointer in zip(state, pointers, strict=True):
                self._store_lanes(scope, pointer + task, part)

    # Values.

    def step(self, scope: Scope, each: Pass, accumulators: Sequence[Accumulator] = ()) -> None:
        """One point of a pass: compute, fold and store."""
        self.hoist(scope, [each])
        mask = scope.lanes.mask if scope.lanes and not self.kernel.across else None
        for number, running in zip(each.folds, accumulators, strict=True):
            running.add(tuple(scope.values[arg] for arg in self.fold(number).args), mask)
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
                    known[number] = _held(self._load(scope, each.recalls[number], None), value.dtype)
                elif all(arg in known for arg in operands(value)):
                    known[number] = self._compute(scope, number, value)

    def _compute(self, scope: Scope, number: int, value: Load | Position | Argument | Apply) -> Value:
        if isinstance(value, Argument):
            return _held(from_word(self.scalars[value.scalar], halves.stored_as(value.dtype)), value.dtype)
        if isinstance(value, Load):
            return _held(self._load(scope, value.access, value.moved_by), value.dtype)
        if isinstance(value, Position):
            first = scope.cursors[value.access]
            assert isinstance(first, Value)
            if not scope.lanes or not self.kernel.accesses[value.access][scope.lanes.loop]:
                return first
            return self.function.lane_numbers(scope.width) * self.strides[value.access][scope.lanes.loop] + first
        args = [scope.values[arg] for arg in value.args]
        lanes = max(arg.lanes for arg in args)
        args = [arg.spread(lanes) for arg in args]
        if value.dtype == F16:
            if value.name == "cast":
                return halves.rounded(args[0] if args[0].is_float else args[0].to(F32))
            return halves.rounded((halves.EMITTERS.get(value.name) or self.emitters[value.name])(*args))
        if value.name == "cast":
            return emit.cast(args[0], value.dtype)
        if not OPERATIONS[value.name].may_fail(value.dtype):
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

    def _locate(self, scope: Scope, number: int, moved_by: int | None) -> tuple[Pointer, Spacing | None, bool]:
        """An access's pointer, the spacing of its lanes, and whether they all are the same element."""
        pointer = scope.cursors[number]
        assert isinstance(pointer, Pointer)
        moved = None if moved_by is None else scope.values[moved_by]
        if moved is not None and moved.lanes == 1:
            pointer, moved = pointer + moved, None
        if not scope.lanes:
            return pointer, None, True
        kind, stride = self.kernel.accesses[number][scope.lanes.loop], self.strides[number][scope.lanes.loop]
        if moved is not None:
            return pointer, lambda lane: stride * lane + moved.lane(lane), False
        return pointer, None if kind is Stride.ONE else lambda lane: stride * lane, kind is Stride.ZERO

    def _load(self, scope: Scope, number: int, moved_by: int | None) -> Value:
        pointer, spacing, uniform = self._locate(scope, number, moved_by)
        return pointer.load() if uniform else self._load_lanes(scope, pointer, spacing)

    def store(self, scope: Scope, store: Store) -> None:
        pointer, spacing, _ = self._locate(scope, store.access, store.moved_by)
        value = scope.values[store.value]
        is_half = self.kernel.values[store.value].dtype == F16
        self._store_lanes(scope, pointer, halves.to_bits(value) if is_half else value, spacing)

    def _load_lanes(self, scope: Scope, pointer: Pointer, spacing: Spacing | None = None) -> Value:
        return access.load(pointer, scope.lanes, spacing) if scope.lanes else pointer.load()

    def _store_lanes(self, scope: Scope, pointer: Pointer, value: Value, spacing: Spacing | None = None) -> None:
        if scope.lanes:
            access.store(pointer, value, scope.lanes, spacing)
        else:
            pointer.store(value)


def _held(stored: Value, dtype: DType) -> Value:
    return halves.from_bits(stored) if dtype == F16 else stored


def from_word(word: Value, dtype: DType) -> Value:
    return word.to(U8).to(BOOL) if dtype == BOOL else word.to(integer("i", dtype)).bits_as(dtype)


def to_word(x: Value) -> Value:
    return (x if x.dtype == BOOL else x.bits_as(integer("i", x.dtype))).to(I64)
