"""What every shape of loops has inside: a kernel's values, each computed as far out as it can be."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import count

from lazyarr.devices.codegen import access, complex_maths, complexes, emit, halves
from lazyarr.devices.codegen.access import Lanes, Spacing
from lazyarr.devices.codegen.complexes import Complex, Number, joined, parts
from lazyarr.devices.codegen.folds import Accumulator, State, accumulator
from lazyarr.devices.codegen.halves import F16
from lazyarr.devices.codegen.values import (
    F32,
    F64,
    I64,
    U8,
    Function,
    Pointer,
    Value,
    Variable,
    integer,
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
    Store,
    Stride,
    accesses,
    operands,
)
from lazyarr.scheduler.operations import BOOL, POSITIONAL, DType, part_dtype

BLOCK = 16  # terms that a sum adds plainly


@dataclass
class Scope:
    """What is known at one depth of the loops: values, and each access moved along the `bound` loops."""

    values: dict[int, Number]
    cursors: list[Pointer | Value]
    bound: frozenset[int] = frozenset()
    lanes: Lanes | None = None
    is_guarded: bool = True  # if not, every guard is known to hold

    def inner(self) -> Scope:
        """For a block, whose values are not seen after it."""
        return Scope(dict(self.values), self.cursors, self.bound, self.lanes, self.is_guarded)

    def real(self, number: int) -> Value:
        value = self.values[number]
        assert isinstance(value, Value)
        return value

    def position(self, access: int) -> Value:
        cursor = self.cursors[access]
        assert isinstance(cursor, Value)
        return cursor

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
        self.emitters, self.complex_emitters = emitters, complex_maths.emitters(emitters)
        self.loops_of: list[frozenset[int]] = []
        for value in kernel.values:
            loops = frozenset[int]().union(*(self.loops_of[arg] for arg in operands(value)))
            for number in accesses(value):
                loops |= {loop for loop, stride in enumerate(kernel.accesses[number]) if stride}
            self.loops_of.append(frozenset(range(kernel.outer)) if isinstance(value, Fold) else loops)

        self.words = words = map(function.word, count())
        self.partials, self.chunks, self.chunk_extent = next(words), next(words), next(words)
        self.extents = [next(words) for _ in range(kernel.loops)]
        self.strides = [
            [next(words) if stride is Stride.OTHER else function.index(int(stride)) for stride in strides]
            for strides in kernel.accesses
        ]
        self.interleaved = {(number, loop): stride for number, loop, stride in kernel.interleaved}
        dtypes = {value.access: value.dtype for value in kernel.values if isinstance(value, Load)}
        dtypes |= {store.access: kernel.values[store.value].dtype for each in kernel.passes for store in each.stores}
        self.complex_accesses = {number for number, dtype in dtypes.items() if dtype.kind == "c"}
        dtypes = {number: halves.stored_as(part_dtype(dtype)) for number, dtype in dtypes.items()}
        cursors: list[Pointer | Value] = []
        for number, word in zip(range(len(kernel.accesses)), words, strict=False):
            if number in kernel.scratch:
                cursors.append(function.scratch(word, dtypes[number]))
            else:
                cursors.append(function.buffer(number, word, dtypes[number]) if number in dtypes else word)
        scalars = {value.scalar: value.dtype for value in kernel.values if isinstance(value, Argument)}
        self.scalars = [_scalar(words, scalars[number]) for number in range(len(scalars))]
        divisions = (value for value in kernel.values if isinstance(value, Apply) and value.name == "divide")
        divisors = {value.args[1]: kernel.values[value.args[1]] for value in divisions if value.dtype in (F32, F64)}
        self.inverses = {
            number: emit.exact_inverse(parts(self.scalars[value.scalar])[0])
            for number, value in divisors.items()
            if isinstance(value, Argument)
        }
        self.outside = Scope({}, cursors)

    def enter(self, scope: Scope, loop: int, index: Value, lanes: Lanes | None = None) -> Scope:
        cursors = list(scope.cursors)
        for number, (kinds, strides) in enumerate(zip(self.kernel.accesses, self.strides, strict=True)):
            if kinds[loop]:
                cursors[number] += self._in_parts(number, index if kinds[loop] is Stride.ONE else index * strides[loop])
        return Scope(dict(scope.values), cursors, scope.bound | {loop}, lanes or scope.lanes, scope.is_guarded)

    def enter_all(self, scope: Scope, indices: dict[int, Value]) -> Scope:
        for loop, index in indices.items():
            scope = self.enter(scope, loop, index)
        return scope.inner()

    def _in_parts(self, number: int, elements: Value) -> Value:
        """An access to complex numbers points at their real parts."""
        return elements * 2 if number in self.complex_accesses else elements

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
        return not self.kernel.sliding.brief and any(self.fold(number).name == "sum" for number in each.folds)

    def accumulators(self, each: Pass, lanes: int) -> list[Accumulator]:
        folds = map(self.fold, each.folds)
        terms = ((fold.name, halves.held_as(self.kernel.values[fold.args[0]].dtype)) for fold in folds)
        return [accumulator(self.function, name, dtype, lanes, self.kernel.sliding.brief) for name, dtype in terms]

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
            running.add(tuple(parts(_read(each + task, each.dtype, scope.lanes, None))[0] for each in pointers))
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
                _write(pointer + task, part, part.dtype, scope.lanes, None)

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

    def _locate(self, scope: Scope, number: int, moved_by: int | None) -> tuple[Pointer, Spacing | None, bool]:
        """An access's pointer, the spacing of its lanes, and whether they all are the same element."""
        pointer = scope.cursors[number]
        assert isinstance(pointer, Pointer)
        moved = None if moved_by is None else scope.real(moved_by)
        if moved is not None and moved.lanes == 1:
            pointer, moved = pointer + self._in_parts(number, moved.to(I64)), None
        if not scope.lanes:
            return pointer, None, True
        kind, stride = self.kernel.accesses[number][scope.lanes.loop], self.strides[number][scope.lanes.loop]
        if moved is not None:
            return pointer, lambda lane: stride * lane + moved.lane(lane).to(I64), False
        if known := self.interleaved.get((number, scope.lanes.loop)):
            return pointer, access.Interleaved(self.function, known), False
        return pointer, None if kind is Stride.ONE else lambda lane: stride * lane, kind is Stride.ZERO

    def clearance(self, scope: Scope, load: Load, lane: Value | int | None = None) -> Value:
        """A number that is negative if one of the load's guards is, here or in a lane."""
        positions = []
        for guard in load.guards:
            position = scope.position(guard)
            if lane is not None and scope.lanes:
                position += self.strides[guard][scope.lanes.loop] * lane
            positions.append(position)
        return reduce(operator.or_, positions)

    def load(self, scope: Scope, load: Load) -> Number:
        if not load.guards or not scope.is_guarded:
            return self._load(scope, load.access, load.moved_by, load.dtype)
        function, lanes, dtype = self.function, scope.lanes, load.dtype
        pointer, spacing, uniform = self._locate(scope, load.access, None)
        differs = lanes and any(self.kernel.accesses[guard][lanes.loop] for guard in load.guards)
        fills = (load.padding.real, load.padding.imag)[: 1 + (dtype.kind == "c")]
        width = 1 if uniform and not differs else scope.width
        loaded = Results([tuple(function.constant(fill, halves.held_as(part_dtype(dtype)), width) for fill in fills)])
        if not lanes or not differs:
            with function.when(self.clearance(scope, load) >= 0):
                loaded.set([parts(_read(pointer, dtype, None if uniform else lanes, spacing))])
            return joined(loaded.get()[0])
        count = function.index(lanes.width) if lanes.left is None else lanes.left
        at_both_ends = self.clearance(scope, load) | self.clearance(scope, load, count - 1)
        for is_at_an_edge in function.branches(at_both_ends < 0):
            if not is_at_an_edge:
                loaded.set([parts(_read(pointer, dtype, lanes, spacing))])
                continue
            staged = list(map(on_stack, loaded.get()[0]))
            with function.loop(0, count) as lane, function.when(self.clearance(scope, load, lane) >= 0):
                place = pointer + self._in_parts(load.access, self.strides[load.access][lanes.loop] * lane)
                for home, part in zip(staged, parts(_read(place, dtype, None, None)), strict=True):
                    (home + lane).store(part)
            loaded.set([tuple(home.load(width) for home in staged)])
        return joined(loaded.get()[0])

    def _load(self, scope: Scope, number: int, moved_by: int | None, dtype: DType) -> Number:
        pointer, spacing, uniform = self._locate(scope, number, moved_by)
        lanes = scope.lanes
        if uniform or not lanes:
            return _read(pointer, dtype, None, None)
        if moved_by is None or scope.values[moved_by].lanes == 1 or (lanes.left is not None and not lanes.may_be_full):
            return _read(pointer, dtype, lanes, spacing)
        # Indices often come in runs, as those of `roll` and `pad` do.
        function, moved = self.function, scope.real(moved_by)
        gap = (self.strides[number][lanes.loop] - 1).to(moved.dtype)
        drift = function.lane_numbers(lanes.width, moved.dtype) * gap + moved - moved.lane(0)
        zero = function.constant(0, halves.held_as(part_dtype(dtype)), lanes.width)
        loaded = Results([(zero,) * (1 + (dtype.kind == "c"))])
        for is_scattered in function.branches(drift.ne(0).any()):
            start = pointer if is_scattered else pointer + self._in_parts(number, moved.lane(0).to(I64))
            loaded.set([parts(_read(start, dtype, lanes, spacing if is_scattered else None))])
        return joined(loaded.get()[0])

    def store(self, scope: Scope, store: Store) -> None:
        pointer, spacing, _ = self._locate(scope, store.access, store.moved_by)
        value, dtype, lanes = scope.values[store.value], self.kernel.values[store.value].dtype, scope.lanes
        if not self.kernel.accumulates:
            _write(pointer, value, dtype, lanes, spacing)
        elif lanes is None or spacing is None:
            self._add_to(pointer, value, dtype, lanes)
        else:  # one by one, since places may repeat
            with self.function.loop(0, lanes.width if lanes.left is None else lanes.left) as lane:
                place = pointer + self._in_parts(store.access, spacing(lane))
                self._add_to(place, joined([part.lane(lane) for part in parts(value)]), dtype, None)

    def _add_to(self, pointer: Pointer, value: Number, dtype: DType, lanes: Lanes | None) -> None:
        before = _read(pointer, dtype, lanes, None)
        pairs = zip(parts(before), parts(value), strict=True)
        sums = [emit.EMITTERS["add"](old, new.spread(old.lanes)) for old, new in pairs]
        _write(pointer, halves.rounded(sums[0]) if dtype == F16 else joined(sums), dtype, lanes, None)


def _read(pointer: Pointer, dtype: DType, lanes: Lanes | None, spacing: Spacing | None) -> Number:
    if dtype.kind == "c":
        return access.load_complex(pointer, lanes, spacing) if lanes else Complex(pointer.load(), (pointer + 1).load())
    return _held(access.load(pointer, lanes, spacing) if lanes else pointer.load(), dtype)


def _write(pointer: Pointer, value: Number, dtype: DType, lanes: Lanes | None, spacing: Spacing | None) -> None:
    if isinstance(value, Value):
        value = halves.to_bits(value) if dtype == F16 else value
        access.store(pointer, value, lanes, spacing) if lanes else pointer.store(value)
    elif lanes:
        access.store_complex(pointer, value.spread(lanes.width), lanes, spacing)
    else:
        pointer.store(value.re)
        (pointer + 1).store(value.im)


def _held(stored: Value, dtype: DType) -> Value:
    return halves.from_bits(stored) if dtype == F16 else stored


def _scalar(words: Iterator[Value], dtype: DType) -> Number:
    word, part = next(words), halves.stored_as(part_dtype(dtype))
    if dtype.kind != "c":
        return _held(from_word(word, part), dtype)
    return Complex(from_word(word, part), from_word(word >> 32 if part == F32 else next(words), part))


def from_word(word: Value, dtype: DType) -> Value:
    return word.to(U8).to(BOOL) if dtype == BOOL else word.to(integer("i", dtype)).bits_as(dtype)


def to_word(x: Value) -> Value:
    return (x if x.dtype == BOOL else x.bits_as(integer("i", x.dtype))).to(I64)
