"""Fusion: which values are stored, and in which step each of the others is computed.

Values are visited readers first. By then every kernel that needs a value has said at which indices,
so the choice between inlining and storing sees the whole, cumulative fan-out.
"""

from __future__ import annotations

from collections import defaultdict
from math import prod

from lazyarr.scheduler import estimate as costs
from lazyarr.scheduler.estimate import Estimate
from lazyarr.scheduler.fusion_rules import LARGE_BYTES, Rules
from lazyarr.scheduler.group import (
    CallGroup,
    Demands,
    Group,
    KernelGroup,
    Write,
)
from lazyarr.scheduler.inlining import Inliner
from lazyarr.scheduler.primitives import INPUT, SCALAR, Gather, Library, Map, Reduce, Slide, Update, View
from lazyarr.scheduler.program import HOST, RESULT, Assignment, Instruction
from lazyarr.scheduler.window import Shape, covers

TALL = 32  # a value with a longer chain behind it is part of a loop, not of one expression
SIBLINGS_TRIED = 4


def fuse(
    instructions: dict[int, Instruction], estimates: dict[int, Estimate], results: set[int], assignment: Assignment
) -> list[Group]:
    return _Fuser(instructions, estimates, results, assignment).run()


class _Fuser:
    def __init__(
        self,
        instructions: dict[int, Instruction],
        estimates: dict[int, Estimate],
        results: set[int],
        assignment: Assignment,
    ) -> None:
        self.instructions = instructions
        self.estimates = estimates
        self.results = results
        self.assignment = assignment
        self.rules = Rules(instructions, estimates, assignment)
        self.inliner = Inliner(self.rules)
        self.groups: list[Group] = []
        self.by_shape: dict[Shape, list[KernelGroup]] = defaultdict(list)

    def run(self) -> list[Group]:
        for number in self._readers_first():
            op = self.instructions[number].op
            demands, readers = self.inliner.demands.pop(number, {}), self.inliner.readers.pop(number, {})
            if op is INPUT or op is SCALAR:
                self.inliner.load(number, demands, readers)
            elif demands or readers or number in self.results:
                self._place(number, demands, readers)
        return self.groups

    def _readers_first(self) -> list[int]:
        """An order in which a full kernel is cut where few values cross.

        Short expressions come right after their readers; the chains of a loop advance side by side. A short
        expression that ends in a reduction goes early, so that other results can join its pass.
        """
        time: dict[int, int] = {}
        for number in reversed(self.instructions):
            height = self.estimates[number].height
            if height > TALL:
                time[number] = height
            elif number not in time:
                time[number] = height + TALL * self.estimates[number].reduces
            for arg in self.instructions[number].args:
                time[arg] = min(time.get(arg, time[number]), time[number] - 1)
        return sorted(self.instructions, key=lambda number: (-time[number], -number))

    def _place(self, number: int, demands: Demands, readers: dict[Group, str]) -> None:
        obstacle = self.rules.obstacle(number, demands)
        reason = RESULT if number in self.results else next(iter(readers.values()), None)
        reason = reason or obstacle or self.rules.waste(number, demands)
        if reason is None:
            self.inliner.inline(number, demands)
            return
        host = None if obstacle else self._host(number, demands, readers)
        group: Group
        if host is None:
            loaders = {kernel for kernel, _ in demands} | set(readers)
            group = self._start(number, loaders)
        else:
            group = host
            host.temporaries += number not in self.results and self.instructions[number].nbytes >= LARGE_BYTES
            own = {key: demands.pop(key) for key in list(demands) if key[0] is host}
            self.inliner.inline(number, own)
            host.writes += [Write((number, index), number, index, stage) for (_, index), stage in own.items()]
        group.outputs[number] = reason
        if isinstance(group, KernelGroup):
            group.buffers.add(number)
        self.inliner.load(number, demands, readers)

    def _host(self, number: int, demands: Demands, readers: dict[Group, str]) -> KernelGroup | None:
        """A kernel that computes all of the value anyway, before any other step needs it."""
        if not demands:
            return None
        host = max((kernel for kernel, _ in demands), key=lambda kernel: kernel.level)
        others = [kernel for kernel, _ in demands if kernel is not host] + list(readers)
        if not self._takes_outputs(host) or any(other.level >= host.level for other in others):
            return None
        if not host.limits.fuses or not self.rules.has_room(host, number, stored=True):
            return None
        indices = [index for kernel, index in demands if kernel is host]
        size = self.instructions[number].size
        if set(indices) == set(host.points) and size == prod(host.shape):
            return host
        if len(indices) == 1 and host.is_storable(indices[0]) and covers(indices[0].window, size):
            return host
        return None

    def _takes_outputs(self, kernel: KernelGroup) -> bool:
        return not isinstance(self.instructions[next(iter(kernel.outputs))].op, Update)

    def _start(self, number: int, loaders: set[Group]) -> Group:
        """A step that computes the value from scratch: a new one, or a sibling over the same shape."""
        op, shape, _, _ = self.instructions[number]
        level = 1 + max((loader.level for loader in loaders), default=-1)
        if self.rules.is_called(number) or not self.rules.is_supported(number):
            return self._start_call(number, level)
        if isinstance(op, Update):
            return self._start_update(number, op, level)
        kernel = None if isinstance(op, Slide) else self._sibling(number, level, loaders)
        if kernel is None and (kernel := self._join_pass(number, level)):
            return kernel
        if kernel is None:
            kernel = self._new_kernel(number, level, shape, self.estimates[number].flat)
            self.by_shape[shape].append(kernel)
        kernel.sources |= self.estimates[number].sources
        kernel.work |= self.estimates[number].work
        kernel.readers |= loaders
        kernel.writes += [Write((number, point), number, point) for point in kernel.points]
        self.inliner.inline(number, {(kernel, point): 0 for point in kernel.points})
        return kernel

    def _sibling(self, number: int, level: int, loaders: set[Group]) -> KernelGroup | None:
        """A kernel with inputs in common, if joining it keeps nothing large alive for longer."""
        instruction = self.instructions[number]
        costs_no_memory = number in self.results or isinstance(instruction.op, Reduce)
        for kernel in self.by_shape[instruction.shape][: -SIBLINGS_TRIED - 1 : -1]:
            if (
                (costs_no_memory or instruction.nbytes < LARGE_BYTES or kernel.readers & loaders)
                and self._may_join(kernel, number, level)
                and not any(self.rules.refusal(number, kernel, point, 0) for point in kernel.points)
            ):
                return kernel
        return None

    def _join_pass(self, number: int, level: int) -> KernelGroup | None:
        """Store a costly result from the pass of a reduction over its shape, as a gradient is beside its loss."""
        (op, shape, _, _), estimate = self.instructions[number], self.estimates[number]
        if number not in self.results or not isinstance(op, Map) or estimate.reduces or estimate.cost <= costs.STORE:
            return None
        for kernel in self.groups[: -SIBLINGS_TRIED - 1 : -1]:
            place = kernel.only_pass(shape) if isinstance(kernel, KernelGroup) else None
            if place and isinstance(kernel, KernelGroup) and self._may_join(kernel, number, level):
                index, stage = place
                kernel.writes.append(Write((number, index), number, index, stage))
                self.inliner.inline(number, {(kernel, index): stage})
                return kernel
        return None

    def _may_join(self, kernel: KernelGroup, number: int, level: int) -> bool:
        return (
            kernel.level >= level
            and kernel.runs_in == self.assignment.memory(number)
            and kernel.limits.fuses
            and bool(kernel.sources & self.estimates[number].sources)
            and not self._is_long_and_apart(kernel, number)
            and not self.rules.fullness(kernel)
            and self.rules.has_room(kernel, number, stored=True)
            and not self.rules.outlives_a_write(number, None)
        )

    def _is_long_and_apart(self, kernel: KernelGroup, number: int) -> bool:
        """Such expressions would fill a kernel side by side, and each be cut and stored."""
        work = self.estimates[number].work
        own, shared = work.bit_count(), (work & kernel.work).bit_count()
        return own > TALL and 4 * shared < own and (work | kernel.work).bit_count() > 4 * TALL

    def _new_kernel(self, number: int, level: int, shape: Shape, flat: bool) -> KernelGroup:
        short = costs.short_tail(shape)
        unrolled = 0 if flat or prod(shape[: len(shape) - short]) == 1 else short
        memory = self.assignment.memory(number)
        kernel = KernelGroup(level, memory, self.rules.limits[memory], shape, unrolled)
        self.groups.append(kernel)
        return kernel

    def _start_update(self, number: int, op: Update, level: int) -> KernelGroup:
        base, value, *moved_by = self.instructions[number].args
        # A scatter is not unrolled, which would reorder its stores.
        flat = bool(moved_by) or (self.estimates[value].flat and op.window.is_contiguous)
        kernel = self._new_kernel(number, level, op.window.shape, flat)
        self.inliner.keep_base(base, kernel)
        for point in kernel.points:
            target = point.through(op.window)
            assert target is not None
            terms = [self.inliner.demand(arg, kernel, point, 0) for arg in (value, *moved_by)]
            kernel.writes.append(Write(terms[0], number, target, 0, terms[1] if moved_by else None))
        kernel.accumulates = op.combine is not None
        if moved_by and not kernel.accumulates and self.estimates[value].cost > costs.LOAD:
            self.inliner.readers[value][kernel] = "written through indices"
        return kernel

    def _start_call(self, number: int, level: int) -> CallGroup:
        op, _, _, args = self.instructions[number]
        is_library = self.rules.is_called(number) and self.rules.is_supported(number)
        call = CallGroup(level, self.assignment.memory(number) if is_library else HOST, is_library=is_library)
        self.groups.append(call)
        if isinstance(op, Update):
            self.inliner.keep_base(args[0], call)
            args = args[1:]
        reason = "read by " + (op.name if isinstance(op, Library) else "at" if is_library else "a host step")
        for position, arg in enumerate(args):
            needs_whole = isinstance(op, View | Gather) and not position
            call.operands.append(self.inliner.operand(arg, call, reason, needs_whole))
        return call
