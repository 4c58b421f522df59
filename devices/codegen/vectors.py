"""The shape of loops for a processor: one thread walks a range of points, with one loop of each nest as vectors.

That loop is written once for whole vectors, and once under a mask for the rest. A heavy body is written
once, and branches at each access instead, which halves its time to compile.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from operator import mul
from typing import cast

from lazyarr.devices.codegen import owners
from lazyarr.devices.codegen.abi import Chunks, Phase
from lazyarr.devices.codegen.access import Lanes
from lazyarr.devices.codegen.body import Body
from lazyarr.devices.codegen.emit import Emitter
from lazyarr.devices.codegen.folds import State
from lazyarr.devices.codegen.halves import held_as
from lazyarr.devices.codegen.scope import Results, Scope
from lazyarr.devices.codegen.values import I32, I64, Function, Value, Variable, intrinsic, on_stack, where
from lazyarr.scheduler import sums
from lazyarr.scheduler.kernel import Apply, Argument, Kernel, Launch, Load, Pass, operands
from lazyarr.scheduler.memory import live_bytes
from lazyarr.scheduler.operations import part_dtype

REGISTERS_PER_VALUE = 2  # independent chains, to hide latency: one was up to a third slower, and four no faster
CROWD = 20  # values alive at once; more have chains enough, and would not fit in two registers each
ROWS_TOGETHER = 16  # so that what follows the fold of a short row is vector code too
PREFETCH_DISTANCE = 32  # elements, for scatters; prefetching other accesses gained nothing
HEAVY_COST = 50
HEAVY_COST_PER_ACCESS = 8

PARTIALS_BYTES = 16 << 20

TASK_MULTIPLE = 64


def write(kernel: Kernel, function: Function, emitters: Mapping[str, Emitter], register_bytes: int) -> None:
    widest = max(held_as(part_dtype(value.dtype)).itemsize for value in kernel.values)
    is_crowded = max(_most_alive(kernel, each) for each in kernel.passes) > CROWD
    registers = 1 if is_crowded else REGISTERS_PER_VALUE * (1 + kernel.sliding.wide)
    width = max(registers * register_bytes // widest, sums.LANES if kernel.orders_sums else 1)
    Vectors(kernel, function, emitters, min(width, function.max_lanes)).write()


def _most_alive(kernel: Kernel, each: Pass) -> int:
    """Of the values that are not scalars."""
    last_use = {arg: place for place, number in enumerate(each.values) for arg in operands(kernel.values[number])}
    lives = [
        (1, place, max(place, last_use.get(number, 0)))
        for place, number in enumerate(each.values)
        if not isinstance(kernel.values[number], Argument)
    ]
    return max(live_bytes(lives, len(each.values)), default=0)


def chunks(launch: Launch, partials_bytes: int) -> Chunks:
    """The pass's first loop is the one that is cut."""
    kernel = launch.kernel
    if not kernel.divisible:
        return Chunks()
    extents = [launch.extents[loop] for loop in kernel.passes[0].loops]
    if kernel.orders_sums:
        return Chunks(-(-extents[0] // launch.chunk), launch.chunk) if launch.chunk else Chunks(1, extents[0])
    least = sums.least_chunk(extents, launch.extents[kernel.outer - 1] if kernel.across else 0)
    cut = Chunks.cutting(launch, extents[0], least, partials_bytes)
    # If the partial folds are too large for chunks to be short, there are points enough for every thread without them.
    is_needless = cut.extent > sums.MAX_STRETCH * least and launch.points >= sums.CHUNK_ELEMENTS
    return Chunks(1, extents[0]) if is_needless else cut


def share_size(tasks: int, shares: int) -> int:
    """How many tasks go in one call: whole vectors, where there are enough."""
    size = -(-tasks // shares)
    return size + -size % TASK_MULTIPLE if size > TASK_MULTIPLE else size


class Vectors(Body):
    def __init__(self, kernel: Kernel, function: Function, emitters: Mapping[str, Emitter], width: int) -> None:
        super().__init__(kernel, function, emitters)
        self.width = width
        self.falls = {  # the most by which a guard falls during the first pass
            guard: self.least(guard, kernel.passes[0].loops)
            for value in kernel.values
            if isinstance(value, Load)
            for guard in value.guards
        }
        cost = sum(value.operation.cost(value.dtype) for value in kernel.values if isinstance(value, Apply))
        self.is_heavy = cost >= HEAVY_COST and cost >= HEAVY_COST_PER_ACCESS * len(kernel.accesses)

    def write(self) -> None:
        """Walk a flat range of points as runs of the last outer loop, counting the others like an odometer."""
        kernel, function, scope = self.kernel, self.function, self.outside
        self.hoist(scope, kernel.passes)
        *leading, run_extent = [self.chunks, *(self.extents[: kernel.outer] or [function.index(1)])]
        start, stop = function.start, function.stop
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
                scope = self.enter(scope, loop, index)
            self.hoist(scope, kernel.passes)

            def row(inner: Scope, index: Value) -> None:
                self._row(inner, chunk, origin + index)

            def rows(inner: Scope, index: Value) -> None:
                self._divided_row(inner, chunk, origin + index, partial(self._passes, scope, inner, index))

            if not kernel.outer:
                row(scope.inner(), low)
            elif kernel.divisible and not kernel.across:
                self._masked_loop(scope, kernel.outer - 1, low, high, min(self.width, ROWS_TOGETHER), rows)
            elif kernel.owned:
                store = kernel.passes[0].stores[0]
                steps = map(mul, indices, self.strides[store.access])
                position = sum(steps, scope.real(cast(int, store.moved_by)).to(I64))
                itemsize = kernel.values[store.value].dtype.itemsize
                with owners.runs(position, low, high, itemsize, chunk, self.chunks) as (begin, end):
                    self.loop(scope, kernel.outer - 1, begin, end, True, row)
            else:
                self.loop(scope, kernel.outer - 1, low, high, kernel.across, row)
            carry = function.index(1)
            for counter, extent in zip(counters, reversed(leading), strict=True):
                following = counter.get() + carry
                counter.set(where(following.eq(extent), 0, following))
                carry = following.eq(extent).to(I64)
            first.set(0)
            done.set(origin + high)
            again.set(origin + high < stop)

    def loop(
        self, scope: Scope, loop: int, low: Value, high: Value, vectors: bool, body: Callable[[Scope, Value], None]
    ) -> None:
        function, width = self.function, self.width
        if not vectors:
            with function.loop(low, high) as index:
                body(self.enter(scope, loop, index), index)
            return
        if self.is_heavy:
            self._masked_loop(scope, loop, low, high, width, body)
            return
        left = (high - low) & width - 1
        whole = high - left
        with function.loop(low, whole, width) as index:
            if self.kernel.ordered and not self.kernel.may_fail:
                self._prefetch_places(scope, loop, intrinsic("smin", index + PREFETCH_DISTANCE, whole - width))
            body(self.enter(scope, loop, index, Lanes(loop, width)), index)
        with function.when(left.ne(0)):
            mask = function.lane_numbers(width, I32) < left.to(I32)
            body(self.enter(scope, loop, whole, Lanes(loop, width, left, mask)), whole)

    def _prefetch_places(self, scope: Scope, loop: int, index: Value) -> None:
        """Those of a scatter's later vector, if they lie far apart."""
        last = self.kernel.passes[-1]
        for store in last.stores:
            if store.moved_by is not None and loop in self.loops_of[store.moved_by]:
                later = self.enter(scope, loop, index, Lanes(loop, self.width))
                self.hoist(later, [last._replace(values=last.values[: last.values.index(store.moved_by) + 1])])
                self.prefetch_if_far(later, store)

    def _masked_loop(
        self, scope: Scope, loop: int, low: Value, high: Value, width: int, body: Callable[[Scope, Value], None]
    ) -> None:
        with self.function.loop(low, high, width) as index:
            left = intrinsic("smin", high - index, width)
            mask = self.function.lane_numbers(width, I32) < left.to(I32)
            body(self.enter(scope, loop, index, Lanes(loop, width, left, mask, may_be_full=True)), index)

    def _row(self, scope: Scope, chunk: Value, task: Value) -> None:
        *passes, last = self.kernel.passes
        if self.kernel.divisible:
            self.hoist(scope, passes)
            self._divided_row(scope, chunk, task, partial(self._pass, scope))
            return
        for each in passes:
            self.hoist(scope, [each])
            self.finish(scope, each, self._pass(scope, each, self.function.index(0), self.extents[each.loops[0]]))
        self.step(scope, last)

    def _divided_row(
        self, scope: Scope, chunk: Value, task: Value, run: Callable[[Pass, Value, Value], list[State]]
    ) -> None:
        function, phase, (only, last) = self.function, self.function.phase, self.kernel.passes
        results = Results(each.each_lane() for each in self.accumulators(only, scope.width))
        points = self.volume(range(self.kernel.outer))
        partials = self.partial_folds(results.get(), points)
        with function.when(phase.ne(Phase.COMBINE)):
            low = chunk * self.chunk_extent
            high = intrinsic("smin", low + self.chunk_extent, self.extents[only.loops[0]])
            results.set(run(only, low, high))
        with function.when(phase.eq(Phase.COMBINE), rarely=True):
            results.set(self.combined(scope, only, partials, points, task))
        with function.when(phase.eq(Phase.PART)):
            self.store_partials(scope, results.get(), partials, task)
        with function.when(phase.ne(Phase.PART)):
            self.finish(scope, only, results.get())
            self.step(scope, last)

    def _passes(self, outside: Scope, rows: Scope, first: Value, each: Pass, low: Value, high: Value) -> list[State]:
        """The pass of each of some rows in turn. Their states come as lanes, so what follows is vector code too."""
        assert rows.lanes and rows.lanes.left is not None
        staged = [list(map(on_stack, running.each_lane())) for running in self.accumulators(each, rows.width)]
        with self.function.loop(0, rows.lanes.left) as lane:
            scope = self.enter(outside, rows.lanes.loop, first + lane)
            self.hoist(scope, [each])
            for homes, state in zip(staged, self._pass(scope, each, low, high), strict=True):
                for home, part in zip(homes, state, strict=True):
                    (home + lane).store(part)
        return [tuple(home.load(rows.width) for home in homes) for homes in staged]

    def _pass(self, scope: Scope, each: Pass, low: Value, high: Value) -> list[State]:
        """Run a pass, its first loop over the given range, and give the state of each of its folds."""
        function, along = self.function, not self.kernel.across
        sum_lanes = sums.LANES if self.kernel.orders_sums else self.width
        accumulators = self.accumulators(each, self.width, sum_lanes) if along else self.accumulators(each, scope.width)

        def innermost(outside: Scope, low: Value, high: Value) -> None:
            self.loop(outside, each.loops[-1], low, high, along, lambda inner, _: self.step(inner, each, accumulators))

        def nest(outside: Scope, depth: int, low: Value, high: Value) -> None:
            if depth + 1 < len(each.loops):
                with function.loop(low, high) as index:
                    inner = self.enter(outside, each.loops[depth], index)
                    self.hoist(inner, [each])
                    nest(inner, depth + 1, function.index(0), self.extents[each.loops[depth + 1]])
            elif self.has_sums(each):
                step = sums.BLOCK * (sum_lanes if along else 1)
                with function.loop(low, high, step) as block:
                    innermost(outside, block, intrinsic("smin", block + step, high))
                    with function.when(block + step < high) if len(each.loops) == 1 else nullcontext():
                        for running in accumulators:
                            running.end_block()
            else:
                innermost(outside, low, high)

        for inner in self._by_guards(scope, each):
            nest(inner, 0, low, high)
        return [running.all_lanes() if along else running.each_lane() for running in accumulators]

    def _by_guards(self, scope: Scope, each: Pass) -> Iterator[Scope]:
        """Most windows are wholly inside, so their pass is written a second time, with no guards."""
        loads = (self.kernel.values[number] for number in each.values)
        guards = [guard for load in loads if isinstance(load, Load) for guard in load.guards]
        if not guards or not self.kernel.sliding.brief:
            yield scope
            return
        clearance = self.function.index(0)
        for guard in guards:
            position = scope.position(guard)
            if scope.lanes:
                position += intrinsic("smin", self.strides[guard][scope.lanes.loop] * (scope.width - 1), 0)
            clearance |= position + self.falls[guard]
        for is_at_an_edge in self.function.branches(clearance < 0):
            yield replace(scope.inner(), is_guarded=is_at_an_edge)
