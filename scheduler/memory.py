"""The memory plan: which buffer each stored value gets, and when each buffer is let go."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate
from math import prod
from typing import NamedTuple

from lazyarr.scheduler.group import Group, Index, KernelGroup, Operand
from lazyarr.scheduler.operations import DType
from lazyarr.scheduler.primitives import EMPTY, INPUT, SCALAR, Map, Update, View
from lazyarr.scheduler.program import Instruction, Program
from lazyarr.scheduler.window import Window, complement, whole

SPARES_TRIED = 16
SMALL_BYTES = 1 << 16
LONG_COST = 1 << 31  # additions, which take about a second
POINTS_PER_COPY = 64  # for each element, from which a copy adds nothing that matters to a kernel's time


class Placement(NamedTuple):
    """A value gets `nbytes` of new memory, or the buffer of the value that it `replaces`."""

    value: int
    nbytes: int
    replaces: int | None = None


class Copy(NamedTuple):
    source: Operand
    target: Operand
    dtype: DType


@dataclass
class Memory:
    """One step's part of the plan, in the order that it happens.

    A step `overwrites` when it replaces a value that it also reads.
    """

    placements: list[Placement] = field(default_factory=list)
    copies_before: list[Copy] = field(default_factory=list)
    copies_after: list[Copy] = field(default_factory=list)
    releases: list[int] = field(default_factory=list)
    overwrites: bool = False
    live_bytes: int = 0


@dataclass(eq=False)
class _Buffer:
    """One allocation, from its first step to its last, and the last value to live in it."""

    nbytes: int
    first: int
    last: int
    tenant: int
    memory: str = ""


def plan_memory(
    groups: list[Group], instructions: dict[int, Instruction], results: set[int], donated: frozenset[int]
) -> list[Memory]:
    """Plan the steps in the order given. A write that must be staged is pointed at its staging buffer."""
    return _Planner(groups, instructions, results, donated).run()


def live_bytes(lives: Iterable[tuple[int, int, int]], steps: int) -> list[int]:
    """The bytes alive at each step, given each buffer's size and its first and last step."""
    change = [0] * (steps + 1)
    for nbytes, first, last in lives:
        change[first] += nbytes
        change[last + 1] -= nbytes
    return list(accumulate(change[:steps]))


def eager_peak(program: Program) -> int:
    """The peak of running one operation at a time as NumPy does: views are free, writes are in place."""
    instructions = program.instructions
    owner: list[int] = []
    last_use: dict[int, int] = {}
    for number, (op, _, _, args) in enumerate(instructions):
        owner.append(owner[args[0]] if isinstance(op, View | Update) else number)
        last_use.update({owner[value]: number for value in (*args, number)})
    last_use.update({owner[result]: len(instructions) for result in program.results})
    made = [number for number in last_use if instructions[number].op not in (INPUT, SCALAR)]
    lives = [(instructions[number].nbytes, number, last_use[number]) for number in made]
    return max(live_bytes(lives, len(instructions) + 1))


def _is_long(kernel: KernelGroup, output: Instruction) -> bool:
    """Such a kernel does not work in place: it would hold back Ctrl-C for long, to save little."""
    if prod(kernel.extents) * (kernel.cost + 1) < LONG_COST:
        return False
    points = max(kernel.volume(index) for _, index in kernel.members)
    return points * (kernel.cost + 1) >= LONG_COST and points >= POINTS_PER_COPY * output.size


class _Planner:
    def __init__(
        self,
        groups: list[Group],
        instructions: dict[int, Instruction],
        results: set[int],
        donated: frozenset[int],
    ) -> None:
        self.groups = groups
        self.instructions = instructions
        self.results = results
        self.last_use = {value: step for step, group in enumerate(groups) for value in group.inputs}
        self.steps = [Memory() for _ in groups]
        self.buffers: list[_Buffer] = []
        self.home = {value: _Buffer(0, 0, 0, value) for value in donated}  # inputs add nothing to the peak
        self.spare: list[_Buffer] = []
        self.loads: dict[KernelGroup, dict[int, list[Index | None]] | None] = {}  # of the latest kernel

    def run(self) -> list[Memory]:
        for step, group in enumerate(self.groups):
            dying = [
                value
                for value in group.inputs
                if self.last_use[value] == step and value in self.home and value not in self.results
            ]
            for value in group.outputs:
                op = self.instructions[value].op
                if isinstance(op, Update):
                    self._place_update(step, value, op, dying)
                else:
                    self._place(step, value, dying)
            for value in dying:
                self._retire(step, value)
        for buffer in self.buffers:
            if buffer.tenant in self.results:
                buffer.last = len(self.steps) - 1
            else:
                self.steps[buffer.last].releases.append(buffer.tenant)
        lives = [(buffer.nbytes, buffer.first, buffer.last) for buffer in self.buffers]
        for memory, alive in zip(self.steps, live_bytes(lives, len(self.steps)), strict=True):
            memory.live_bytes = alive
        return self.steps

    def _place(self, step: int, value: int, dying: list[int]) -> None:
        group, output = self.groups[step], self.instructions[value]
        if isinstance(group, KernelGroup) and not _is_long(group, output):
            for old in dying:
                same_layout = (self.instructions[old].size, self.instructions[old].nbytes) == (
                    output.size,
                    output.nbytes,
                )
                if same_layout and self._may_overwrite(group, value, old, whole(output.shape)):
                    self._overwrite(step, value, old, dying)
                    return
        self._allocate(step, value, output.nbytes)

    def _place_update(self, step: int, value: int, op: Update, dying: list[int]) -> None:
        group, memory = self.groups[step], self.steps[step]
        _, shape, dtype, (base, _, *moved_by) = output = self.instructions[value]
        region = whole(shape) if moved_by else op.window
        if base in dying and not (isinstance(group, KernelGroup) and _is_long(group, output)):
            # NumPy sees to overlap in a host step.
            if not isinstance(group, KernelGroup) or self._may_overwrite(group, value, base, region):
                self._overwrite(step, value, base, dying)
                return
            if 2 * region.size < output.size:
                staging = ~value
                self._allocate(step, staging, region.size * dtype.itemsize)
                self._overwrite(step, value, base, dying)
                group.writes = [
                    write._replace(target=staging, at=point)
                    for write, point in zip(group.writes, group.points, strict=True)
                ]
                source = Operand(staging, whole(region.shape))
                memory.copies_after.append(Copy(source, Operand(value, region), dtype))
                dying.append(staging)
                return
        self._allocate(step, value, output.nbytes)
        if self.instructions[base].op is not EMPTY:
            rest = None if moved_by else complement(region, shape)
            for window in [whole(shape)] if rest is None else rest:
                memory.copies_before.append(Copy(Operand(base, window), Operand(value, window), dtype))

    def _may_overwrite(self, kernel: KernelGroup, new: int, old: int, region: Window) -> bool:
        """Whether the kernel cannot fail, and reads each element of the region only where it then writes it."""
        loads = self._loads(kernel)
        if loads is None or None in loads[old]:
            return False
        writes = [write for write in kernel.writes if write.target == new]
        if any(write.stage for write in writes):
            return False
        written, span = {write.at for write in writes if write.moved_by is None}, region.span
        reads = (index.window.span for index in loads[old] if index is not None and index not in written)
        return not any(read.start < span.stop and span.start < read.stop for read in reads)

    def _loads(self, kernel: KernelGroup) -> dict[int, list[Index | None]] | None:
        """Where it reads each value, with None for anywhere; or None if it may fail."""
        if kernel not in self.loads:
            loads: dict[int, list[Index | None]] = defaultdict(list)
            may_fail = False
            for (value, index), member in kernel.members.items():
                op, _, dtype, _ = self.instructions[value]
                loads[value].append(index)
                for each in member.reads:
                    loads[each.value].append(None)
                may_fail |= bool(member.operands) and isinstance(op, Map) and op.operation.may_fail(dtype)
            self.loads = {kernel: None if may_fail else loads}
        return self.loads[kernel]

    def _overwrite(self, step: int, value: int, old: int, dying: list[int]) -> None:
        dying.remove(old)
        self.steps[step].overwrites = True
        buffer = self.home.pop(old)
        if self.instructions[old].op is INPUT:
            self.buffers.append(buffer)
        elif buffer.memory != self.groups[step].runs_in:  # the step works on a transferred copy, of the exact size
            buffer.memory, buffer.nbytes = self.groups[step].runs_in, min(buffer.nbytes, self.instructions[old].nbytes)
        self._move_in(step, value, buffer)

    def _allocate(self, step: int, value: int, nbytes: int) -> None:
        """The best-fitting spare buffer, else a new one. A result is not kept in a larger buffer."""
        here = self.groups[step].runs_in
        largest = nbytes if value in self.results else nbytes + nbytes // 4
        fitting = [buffer for buffer in self.spare if nbytes <= buffer.nbytes <= largest and buffer.memory == here]
        if fitting:
            buffer = min(fitting, key=lambda buffer: buffer.nbytes)
            self.spare.remove(buffer)
            self._move_in(step, value, buffer)
            return
        if nbytes > SMALL_BYTES:
            self.spare.clear()  # kept waiting for a tenant, they would add to the peak
        self.home[value] = buffer = _Buffer(nbytes, step, step, value, here)
        self.buffers.append(buffer)
        self.steps[step].placements.append(Placement(value, nbytes))

    def _move_in(self, step: int, value: int, buffer: _Buffer) -> None:
        self.steps[step].placements.append(Placement(value, buffer.nbytes, buffer.tenant))
        buffer.tenant = value
        self.home[value] = buffer

    def _retire(self, step: int, value: int) -> None:
        buffer = self.home.pop(value)
        buffer.last = step
        if buffer.nbytes:
            self.spare = [*self.spare[-SPARES_TRIED:], buffer]
