"""A `Kernel` as LLVM IR.

One loop of each nest is written as vectors: once for whole vectors, and once under a mask for the rest.
A heavy body is written once, and branches at each access instead, which halves its time to compile.
Each value is computed just inside the innermost loop that it varies with.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import count

from lazyarr.devices.cpu import abi, access, emit
from lazyarr.devices.cpu.abi import Phase
from lazyarr.devices.cpu.access import Lanes, Spacing
from lazyarr.devices.cpu.folds import Accumulator, State, accumulator
from lazyarr.devices.cpu.ir import I32, I64, U8, Function, Pointer, Value, Variable, intrinsic, where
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
    operands,
)
from lazyarr.scheduler.operations import OPERATIONS

BLOCK = 16  # iterations that a sum adds plainly
REGISTERS_PER_VALUE = 2  # independent chains of work, to hide the latency of each
MAX_LANES = 32
HEAVY_COST = 50
HEAVY_COST_PER_ACCESS = 8


def render(kernel: Kernel, vector_bytes: int) -> str:
    return _Renderer(kernel, vector_bytes).run()


@dataclass
class _Scope:
    """What is known at one depth of the loops: values, and each access moved along the `bound` loops."""

    values: dict[int, Value]
    cursors: list[Pointer | Value]
    bound: frozenset[int] = frozenset()
    lanes: Lanes | None = None


class _Renderer:
    def __init__(self, kernel: Kernel, vector_bytes: int) -> None:
        self.kernel = kernel
        self.function = Function()
        widest = max(value.dtype.itemsize for value in kernel.values)
        self.width = min(REGISTERS_PER_VALUE * vector_bytes // widest, MAX_LANES)
        cost = sum(OPERATIONS[value.name].cost for value in kernel.values if isinstance(value, Apply))
        self.is_heavy = cost >= HEAVY_COST and cost >= HEAVY_COST_PER_ACCESS * len(kernel.accesses)
        self.loops_of: list[frozenset[int]] = []
        for value in kernel.values:
            loops = frozenset[int]().union(*(self.loops_of[arg] for arg in operands(value)))
            if isinstance(value, Load | Position):
                loops |= {loop for loop, stride in enumerate(kernel.accesses[value.access]) if stride}
            self.loops_of.append(frozenset(range(kernel.outer)) if isinstance(value, Fold) else loops)

    def run(self) -> str:
        scope = self._unpack()
        self._hoist(scope, self.kernel.passes)
        self._outer_loops(scope)
        self.function.write("ret i64 0")
        return self.function.text(abi.SIGNATURE)

    def _unpack(self) -> _Scope:
        kernel, function = self.kernel, self.function
        words = (Pointer(function, "%words", I64) + number for number in count())
        self.workspace = Pointer(function, "%workspace", U8)
        self.phase = Value(function, "%phase", I64)
        self.partials = next(words).load_pointer(I64)
        self.chunks, self.chunk_extent = next(words).load(), next(words).load()
        self.extents = [next(words).load() for _ in range(kernel.loops)]
        self.strides = [
            [next(words).load() if stride is Stride.OTHER else function.index(int(stride)) for stride in strides]
            for strides in kernel.accesses
        ]
        dtypes = {value.access: value.dtype for value in kernel.values if isinstance(value, Load)}
        dtypes |= {store.access: kernel.values[store.value].dtype for each in kernel.passes for store in each.stores}
        cursors: list[Pointer | Value] = []
        for number, word in zip(range(len(kernel.accesses)), words, strict=False):
            if number in kernel.scratch:
                cursors.append((self.workspace + word.load()).of(dtypes[number]))
            else:
                cursors.append(word.load_pointer(dtypes[number]) if number in dtypes else word.load())
        self.scalars = next(words)
        return _Scope({}, cursors)

    # Loops.

    def _outer_loops(self, scope: _Scope) -> None:
        """Walk a flat range of points as runs of the last outer loop, counting the others like an odometer."""
        kernel, function = self.kernel, self.function
        *leading, run_extent = [self.chunks, *(self.extents[: kernel.outer] or [function.index(1)])]
        start, stop = Value(function, "%start", I64), Value(function, "%stop", I64)
        counters, rest = [], start / run_extent
        for extent in reversed(leading):
            counters.append(Variable(rest % extent))
            rest /= extent
        first, done = Variable(start % run_extent), Variable(start)
        with function.repeat() as again:
            chunk, *indices = (counter.get() for counter in reversed(counters))
            low = first.get()
            origin = done.get() - low
            high = intrinsic("smin", run_extent, stop - origin)
            for loop, index in enumerate(indices):
                scope = self._enter(scope, loop, index)
            self._hoist(scope, kernel.passes)

            def row(inner: _Scope, index: Value) -> None:
                self._row(inner, chunk, origin + index)

            if not kernel.outer:
                row(replace(scope, values=dict(scope.values)), low)
            else:
                self._loop(scope, kernel.outer - 1, low, high, kernel.across, row)
            carry = function.index(1)
            for counter, extent in zip(counters, reversed(leading), strict=True):
                following = counter.get() + carry
                counter.set(where(following.eq(extent), 0, following))
                carry = following.eq(extent).to(I64)
            first.set(0)
            done.set(origin + high)
            again.set(origin + high < stop)

    def _loop(
        self,
        scope: _Scope,
        loop: int,
        low: Value,
        high: Value,
        vectors: bool,
        body: Callable[[_Scope, Value], None],
    ) -> None:
        function, width = self.function, self.width
        if not vectors:
            with function.loop(low, high) as index:
                body(self._enter(scope, loop, index), index)
            return
        if self.is_heavy:
            with function.loop(low, high, width) as index:
                left = intrinsic("smin", high - index, width)
                mask = function.lane_numbers(width, I32) < left.to(I32)
                body(self._enter(scope, loop, index, Lanes(loop, width, left, mask, may_be_full=True)), index)
            return
        left = (high - low) & width - 1
        whole = high - left
        with function.loop(low, whole, width) as index:
            body(self._enter(scope, loop, index, Lanes(loop, width)), index)
        with function.when(left.ne(0)):
            mask = function.lane_numbers(width, I32) < left.to(I32)
            body(self._enter(scope, loop, whole, Lanes(loop, width, left, mask)), whole)

    def _enter(self, scope: _Scope, loop: int, index: Value, lanes: Lanes | None = None) -> _Scope:
        cursors = [
            cursor + (index if kinds[loop] is Stride.ONE else index * strides[loop]) if kinds[loop] else cursor
            for cursor, kinds, strides in zip(scope.cursors, self.kernel.accesses, self.strides, strict=True)
        ]
        return _Scope(dict(scope.values), cursors, scope.bound | {loop}, lanes or scope.lanes)

    def _row(self, scope: _Scope, chunk: Value, point: Value) -> None:
        *passes, last = self.kernel.passes
        if self.kernel.divisible:
            self._divided_row(scope, chunk, point)
            return
        for each in passes:
            self._hoist(scope, [each])
            states = self._pass(scope, each, self.function.index(0), self.extents[each.loops[0]])
            scope.values |= {fold: state[-1] for fold, state in zip(each.folds, states, strict=True)}
        self._body(scope, last, [])

    def _divided_row(self, scope: _Scope, chunk: Value, point: Value) -> None:
        function, (only, last) = self.function, self.kernel.passes
        self._hoist(scope, [only])
        results = [list(map(Variable, each.each_lane())) for each in self._accumulators(only, self._lanes(scope))]
        points = function.index(1)
        for extent in self.extents[: self.kernel.outer]:
            points *= extent
        regions = (self.partials + points * self.chunks * number for number in count())
        partials = [[next(regions).of(part.get().dtype) + point for part in result] for result in results]

        def keep(states: Iterable[State]) -> None:
            for result, state in zip(results, states, strict=True):
                for variable, part in zip(result, state, strict=True):
                    variable.set(part)

        with function.when(self.phase.ne(Phase.COMBINE)):
            low = chunk * self.chunk_extent
            high = intrinsic("smin", low + self.chunk_extent, self.extents[only.loops[0]])
            keep(self._pass(scope, only, low, high))
        with function.when(self.phase.eq(Phase.COMBINE), rarely=True):
            accumulators = self._accumulators(only, self._lanes(scope))
            with function.loop(0, self.chunks) as number:
                for each, pointers in zip(accumulators, partials, strict=True):
                    each.add(tuple(self._load_lanes(scope, pointer + number * points) for pointer in pointers))
                    each.end_block()
            keep(each.each_lane() for each in accumulators)
        with function.when(self.phase.eq(Phase.PART)):
            for result, pointers in zip(results, partials, strict=True):
                for variable, pointer in zip(result, pointers, strict=True):
                    self._store_lanes(scope, pointer, variable.get())
        with function.when(self.phase.ne(Phase.PART)):
            scope.values |= {fold: result[-1].get() for fold, result in zip(only.folds, results, strict=True)}
            self._body(scope, last, [])

    def _pass(self, scope: _Scope, each: Pass, low: Value, high: Value) -> list[State]:
        """Run a pass, its first loop over the given range, and give the state of each of its folds."""
        function, along = self.function, not self.kernel.across
        accumulators = self._accumulators(each, self.width if along else self._lanes(scope))
        sums = any(self._fold(number).name == "sum" for number in each.folds)

        def innermost(outside: _Scope, low: Value, high: Value) -> None:
            self._loop(
                outside,
                each.loops[-1],
                low,
                high,
                along,
                lambda inner, _: self._body(inner, each, accumulators),
            )

        def nest(outside: _Scope, depth: int, low: Value, high: Value) -> None:
            if depth + 1 < len(each.loops):
                with function.loop(low, high) as index:
                    inner = self._enter(outside, each.loops[depth], index)
                    self._hoist(inner, [each])
                    nest(inner, depth + 1, function.index(0), self.extents[each.loops[depth + 1]])
            elif sums:
                step = BLOCK * self.width if along else BLOCK
                with function.loop(low, high, step) as block:
                    innermost(outside, block, intrinsic("smin", block + step, high))
                    for running in accumulators:
                        running.end_block()
            else:
                innermost(outside, low, high)

        nest(scope, 0, low, high)
        return [running.all_lanes() if along else running.each_lane() for running in accumulators]

    def _fold(self, number: int) -> Fold:
        fold = self.kernel.values[number]
        assert isinstance(fold, Fold)
        return fold

    def _accumulators(self, each: Pass, lanes: int) -> list[Accumulator]:
        folds = map(self._fold, each.folds)
        return [accumulator(self.function, fold.name, self.kernel.values[fold.args[0]].dtype, lanes) for fold in folds]

    def _lanes(self, scope: _Scope) -> int:
        return scope.lanes.width if scope.lanes else 1

    # Values.

    def _body(self, scope: _Scope, each: Pass, accumulators: list[Accumulator]) -> None:
        self._hoist(scope, [each])
        mask = scope.lanes.mask if scope.lanes and not self.kernel.across else None
        for number, running in zip(each.folds, accumulators, strict=True):
            running.add(tuple(scope.values[arg] for arg in self._fold(number).args), mask)
        for store in each.stores:
            self._store(scope, store)

    def _hoist(self, scope: _Scope, passes: Sequence[Pass]) -> None:
        """Compute whatever these passes need that can be computed here."""
        known = scope.values
        for each in passes:
            for number in each.values:
                value = self.kernel.values[number]
                if number in known or not self.loops_of[number] <= scope.bound or isinstance(value, Fold):
                    continue
                if number in each.recalls:
                    known[number] = self._load(scope, each.recalls[number], None)
                elif all(arg in known for arg in operands(value)):
                    known[number] = self._compute(scope, number, value)

    def _compute(self, scope: _Scope, number: int, value: Load | Position | Argument | Apply) -> Value:
        if isinstance(value, Argument):
            return (self.scalars + value.scalar).of(value.dtype).load()
        if isinstance(value, Load):
            return self._load(scope, value.access, value.moved_by)
        if isinstance(value, Position):
            first = scope.cursors[value.access]
            assert isinstance(first, Value)
            if not scope.lanes or not self.kernel.accesses[value.access][scope.lanes.loop]:
                return first
            return self.function.lane_numbers(self.width) * self.strides[value.access][scope.lanes.loop] + first
        args = [scope.values[arg] for arg in value.args]
        lanes = max(arg.lanes for arg in args)
        args = [arg.spread(lanes) for arg in args]
        if OPERATIONS[value.name].may_fail(value.dtype):
            self._check(scope, number, emit.FAILURES[value.name](*args), args)
        return emit.apply(value.name, value.dtype, args)

    def _check(self, scope: _Scope, number: int, failed: Value, args: list[Value]) -> None:
        function = self.function
        if failed.lanes > 1 and scope.lanes and scope.lanes.mask is not None:
            failed &= scope.lanes.mask
        with (
            function.when(failed.any(), rarely=True),
            function.loop(0, failed.lanes) as lane,
            function.when(failed.lane(lane)),
        ):
            for position, arg in enumerate(args):
                (self.workspace.of(I64) + position).store(arg.lane(lane).to(I64))
            function.leave(1 + number)

    def _locate(self, scope: _Scope, number: int, moved_by: int | None) -> tuple[Pointer, Spacing | None, bool]:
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
            return pointer, lambda lane: lane * stride + moved.lane(lane), False
        return pointer, None if kind is Stride.ONE else lambda lane: lane * stride, kind is Stride.ZERO

    def _load(self, scope: _Scope, number: int, moved_by: int | None) -> Value:
        pointer, spacing, uniform = self._locate(scope, number, moved_by)
        return pointer.load() if uniform else self._load_lanes(scope, pointer, spacing)

    def _store(self, scope: _Scope, store: Store) -> None:
        pointer, spacing, _ = self._locate(scope, store.access, store.moved_by)
        self._store_lanes(scope, pointer, scope.values[store.value], spacing)

    def _load_lanes(self, scope: _Scope, pointer: Pointer, spacing: Spacing | None = None) -> Value:
        return access.load(pointer, scope.lanes, spacing) if scope.lanes else pointer.load()

    def _store_lanes(self, scope: _Scope, pointer: Pointer, value: Value, spacing: Spacing | None = None) -> None:
        if scope.lanes:
            access.store(pointer, value, scope.lanes, spacing)
        else:
            pointer.store(value)
