"""The GPU's shape for reductions. Each task has a team of work-items, which share its passes and meet in local memory.

A work-group holds several teams. Neighbouring work-items take neighbouring elements: they are members of one
team in a kernel that works along rows, and like members of neighbouring teams in one that works across them.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, count
from math import prod

from lazyarr.devices.codegen.abi import WORD_BYTES, Chunks, Phase, state_words
from lazyarr.devices.codegen.cursors import from_word, to_word
from lazyarr.devices.codegen.folds import Accumulator, State
from lazyarr.devices.codegen.scope import Results, Scope
from lazyarr.devices.codegen.values import I64, Pointer, Value, Variable, intrinsic
from lazyarr.devices.opencl import flat
from lazyarr.devices.opencl.c import CFunction
from lazyarr.devices.opencl.hardware import Limits
from lazyarr.devices.opencl.queue import Built
from lazyarr.devices.opencl.schedule import Dispatch, Schedule, partials_allowance, slices
from lazyarr.scheduler.kernel import Kernel, Launch, Load, Pass
from lazyarr.scheduler.sums import BLOCK

WAVES = 4  # times that a divided reduction fills the device
MIN_TERMS = 16  # that a member folds, to repay the meeting
MAX_TERMS = 1 << 14
FETCHED_BYTES = 32  # that a member loads at once
MIN_TEAM = 8  # along a row: enough to read a whole sector of memory, and few enough to meet once
ROUND_BITS = 3  # so eight members meet at each barrier


def write(kernel: Kernel, function: CFunction, limits: Limits) -> None:
    _Teams(kernel, function).write()


def schedule(launch: Launch, target_size: int, built: Built, limits: Limits) -> Schedule:
    kernel, resident = launch.kernel, limits.compute_units * flat.ITEMS_PER_UNIT
    item_bytes = 2 * WORD_BYTES * max(state_words(kernel, each) for each in kernel.passes)
    group = flat.group_size(built, item_bytes)
    row = max(prod(launch.extents[loop] for loop in each.loops) for each in kernel.passes)
    team = _team_size(launch, row, group, resident)
    chunks = Chunks()
    if kernel.divisible:
        terms = min(max(MIN_TERMS, row * launch.points // (WAVES * resident)), MAX_TERMS)
        chunks = Chunks.cutting(launch, row, team * terms, partials_allowance(limits))

    def dispatches() -> Iterator[Dispatch]:
        for phase, tasks, cost in chunks.phases(launch):
            members = _combining_size(launch, chunks, group, resident) if phase is Phase.COMBINE else team
            settings = members.bit_length() - 1, (group // members).bit_length() - 1
            for part in slices(tasks, cost, limits, -(-resident // members), flat.MAX_ITEMS // members):
                yield Dispatch(part, phase, settings, len(part) * members, group)

    return Schedule(dispatches(), chunks, 0, group * item_bytes * (group > 1), flat.divisors(kernel, launch.extents))


def _team_size(launch: Launch, row: int, group: int, resident: int) -> int:
    worthwhile = 1 << flat.bits_for(-(-row // MIN_TERMS))
    if not launch.kernel.across:
        return min(max(worthwhile, MIN_TEAM), 1 << flat.bits_for(row), group)
    if launch.points >= WAVES * resident:
        return 1
    return max(1, min(worthwhile, group // min(flat.NEIGHBOURS, 1 << flat.bits_for(launch.points))))


def _combining_size(launch: Launch, chunks: Chunks, group: int, resident: int) -> int:
    """Partial folds are few and in the cache, so it matters more to fill the device than that neighbours read them."""
    return min(1 << flat.bits_for(min(chunks.number, -(-resident // launch.points))), group)


def _points_at_once(kernel: Kernel, each: Pass) -> int:
    """It takes several loads at once to keep memory busy. A heavy pass has no registers to spare for them."""
    if len(each.values) > flat.LIGHT_VALUES or len(each.loops) != 1:
        return 1
    loads = (value for number in each.values if isinstance(value := kernel.values[number], Load))
    least = 8 if kernel.across else 4  # eight rows at once were slower than four
    nbytes = sum(max(load.dtype.itemsize, least) for load in loads) or FETCHED_BYTES
    return max(FETCHED_BYTES >> flat.bits_for(nbytes), 1)


class _Teams(flat.FlatBody):
    def write(self) -> None:
        """Teams past the last task touch no global memory, but they must reach every barrier."""
        kernel, function = self.kernel, self.function
        team_bits, width_bits, _ = function.settings
        self.item = function.work_item("local_id")
        self.team_bits, self.team = team_bits, function.index(1) << team_bits
        self.spacing_bits = width_bits if kernel.across else function.index(0)  # between members, among work-items
        self.member = self.item >> self.spacing_bits & self.team - 1
        column = self.item & (function.index(1) << width_bits) - 1 if kernel.across else self.item >> team_bits
        task = function.start + (function.work_item("group_id") << width_bits) + column
        self.exists, self.half = task < function.stop, Variable(function.index(0))
        if kernel.divisible:
            self._divided_row(task)
            return
        scope = self.enter_all(self.outside, self.indices(range(kernel.outer), task))
        *passes, last = kernel.passes
        for each in passes:
            accumulators = self.accumulators(each, 1)
            with function.when(self.exists):
                self._share_pass(scope, each, accumulators, function.index(0), self.volume(each.loops))
            if each.folds:
                self.finish(scope, each, self._meet(accumulators).get())
            elif last.stores:
                function.barrier()  # they may overwrite what other members are still reading
        with function.when(self.exists & self.member.eq(0)):
            self.step(scope, last)

    def _divided_row(self, task: Value) -> None:
        function, phase, (only, last) = self.function, self.function.phase, self.kernel.passes
        points = self.volume(range(self.kernel.outer))
        found = Variable(function.index(0))
        with function.when(task >= points):  # a division, which short rows are spared
            found.set(task / points)
        chunk = found.get()
        scope = self.enter_all(self.outside, self.indices(range(self.kernel.outer), task - chunk * points))
        accumulators = self.accumulators(only, 1)
        partials = self.partial_folds([each.each_lane() for each in accumulators], points)
        with function.when(self.exists & phase.ne(Phase.COMBINE)):
            low = chunk * self.chunk_extent
            high = intrinsic("smin", low + self.chunk_extent, self.volume(only.loops))
            self._share_pass(scope, only, accumulators, low, high)
        with (
            function.when(self.exists & phase.eq(Phase.COMBINE)),
            function.loop(self.member, self.chunks, self.team) as number,
        ):
            self.add_partials(scope, accumulators, partials, number * points + task)
        states = self._meet(accumulators).get()
        leads = self.exists & self.member.eq(0)
        with function.when(leads & phase.eq(Phase.PART)):
            self.store_partials(scope, states, partials, task)
        with function.when(leads & phase.ne(Phase.PART)):
            self.finish(scope, only, states)
            self.step(scope, last)

    def _share_pass(self, scope: Scope, each: Pass, accumulators: list[Accumulator], low: Value, high: Value) -> None:
        """This member's points of a pass, whose loops are taken as one flat range."""
        function, scope = self.function, scope.inner()
        self.hoist(scope, [each])

        def run(first: Value, stop: Value) -> None:
            """Several points at a time, and then the rest one by one."""
            left = Variable(first)
            for number in sorted({_points_at_once(self.kernel, each), 1}, reverse=True):
                end, step = stop - self.team * (number - 1), self.team * number
                function.forbid_unrolling()
                with function.loop(first, end, step) as position:
                    points = [self.indices(each.loops, position + self.team * n) for n in range(number)]
                    self.step_together([self.enter_all(scope, indices) for indices in points], each, accumulators)
                    left.set(position + step)
                first = left.get()

        if not self.has_sums(each):
            run(low + self.member, high)
            return
        step = self.team * BLOCK
        with function.loop(low + self.member, high, step) as block:
            run(block, intrinsic("smin", block + step, high))
            for running in accumulators:
                running.end_block()

    def _meet(self, accumulators: list[Accumulator]) -> Results:
        """Merge the members' states in pairs. All do the same merges, so all end with the same bits.

        Rounds take turns at two halves of local memory, so one barrier for each is enough.
        """
        function = self.function
        results = Results(each.each_lane() for each in accumulators)
        shared, group = Pointer(function, "shared", I64, "local"), function.work_item("local_size")

        def merge(low: list[State], high: list[State]) -> list[State]:
            return [running.merge(*pair) for running, *pair in zip(accumulators, low, high, strict=True)]

        def merged(start: int, number: int) -> list[State]:
            if number > 1:
                return merge(merged(start, number // 2), merged(start + number // 2, number // 2))
            item = first + (function.index(start) << shift)
            return [tuple(from_word((array + item).load(), part.dtype) for array, part in home) for home in homes]

        with function.loop(0, self.team_bits, ROUND_BITS) as level:
            self.half.set(self.half.get() ^ 1)
            arrays = (shared + group * (self.half.get() + 2 * number) for number in count())
            homes = [[(next(arrays), part) for part in state] for state in results.get()]
            for array, part in chain(*homes):
                (array + self.item).store(to_word(part))
            function.barrier()
            bits, shift = intrinsic("smin", self.team_bits - level, ROUND_BITS), level + self.spacing_bits
            first = self.item & ~((function.index(1) << bits) - 1 << shift)
            results.set(merged(0, 2))
            for done in range(1, ROUND_BITS):
                with function.when(bits > done):
                    results.set(merge(results.get(), merged(1 << done, 1 << done)))
        return results
