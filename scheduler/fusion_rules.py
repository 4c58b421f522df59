"""The rules of fusion: why a value cannot be computed inside the kernels that need it, or should not be."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

import numpy

from lazyarr.scheduler import estimate as costs
from lazyarr.scheduler import sums
from lazyarr.scheduler.estimate import Estimate
from lazyarr.scheduler.group import (
    Demands,
    Group,
    Index,
    KernelGroup,
)
from lazyarr.scheduler.primitives import EMPTY, INPUT, SCALAR, Gather, Library, Map, Reduce, Slide, Update, View
from lazyarr.scheduler.program import HOST, Assignment, Instruction
from lazyarr.scheduler.window import Window, coordinates, covers, whole

MAX_TEMPORARIES = 6  # large ones that one kernel reads or writes, all of which must be alive at once
LARGE_BYTES = 1 << 20
OVERRUN = 4  # times its limits, up to which a kernel grows in search of a narrow cut
MAX_RECOMPUTING_KERNELS = 8
FREE_RECOMPUTE = 1.1  # times a value's size: all of it, and a few elements or an edge again


class Reduction(NamedTuple):
    """A reduction at one index: where its rows start, what its loops walk, and what is unrolled.

    If the order of its terms is laid down, it has a `chunk`, as in `sums.Order`.
    """

    start: Index
    looped: Window
    unrolled: Window
    across: bool
    chunk: int | None


class Rules:
    """Questions about one program's values. Asking changes nothing."""

    def __init__(
        self, instructions: dict[int, Instruction], estimates: dict[int, Estimate], assignment: Assignment
    ) -> None:
        self.instructions = instructions
        self.estimates = estimates
        self.assignment = assignment
        self.limits = dict(assignment.devices)
        self.overwritten = {each.args[0] for each in instructions.values() if isinstance(each.op, Update)}

    def obstacle(self, number: int, demands: Demands) -> str | None:
        """Why the value cannot be computed inside the kernels that need it."""
        instruction = self.instructions[number]
        op, estimate = instruction.op, self.estimates[number]
        if isinstance(op, Library):
            return "computed by a library"
        if isinstance(op, Update):
            return "written to"
        if not self.is_supported(number):
            return "the device has no kernel for it"
        if self.outlives_a_write(number, demands):
            return "read before its array is written to"
        if isinstance(op, Slide) and demands and not self._is_read_once_in_order(number, demands):
            return "a window's result that is not read once, in order"
        may_fail = isinstance(op, Map) and op.operation.may_fail(instruction.dtype)
        if may_fail and not any(covers(index.window, instruction.size) for _, index in demands):
            return "read in part, but checked as a whole"
        for (kernel, index), stage in demands.items():
            if kernel.runs_in != self.assignment.memory(number) and not self._is_made_anywhere(number, kernel):
                return "read on another device"
            if not kernel.limits.fuses and isinstance(op, Map | Reduce | Slide | Gather):
                return "the device does not fuse"
            if not self.has_room(kernel, number, stored=False):
                return "its reader has reached the device's limit of buffers"
            if not self._is_affine(number, index):
                return "reshaped across its rows"
            if estimate.cost > costs.CHEAP and not isinstance(op, View) and (full := self._cut(kernel)):
                return full
            if refusal := self.refusal(number, kernel, index, stage):
                return refusal
        if isinstance(op, Reduce) and estimate.cost >= costs.EXPENSIVE:
            passes = {(kernel, index.loops, stage) for (kernel, index), stage in demands.items()}
            if len(passes) > len({kernel for kernel, _ in demands}):
                return "a reduction that is read in several ways"
        return None

    def waste(self, number: int, demands: Demands) -> str | None:
        """Why computing the value wherever it is needed would cost more than storing it."""
        instruction, cost = self.instructions[number], self.estimates[number].cost
        is_index = self.estimates[number].generated and instruction.dtype.kind in "bi"
        if cost <= (costs.STORE if is_index else costs.CHEAP) and len(demands) <= costs.STORE:
            return None
        if isinstance(instruction.op, View) or not instruction.args:
            return None
        readers = {kernel for kernel, _ in demands}
        if len(readers) > MAX_RECOMPUTING_KERNELS:
            return f"read by {len(readers)} kernels"
        if sum(kernel.volume(index) for kernel, index in demands) <= instruction.size * FREE_RECOMPUTE:
            return None
        if any(kernel.nest(index) != index.loops for kernel, index in demands):
            return "broadcast, and costly to recompute"
        # Where short axes are unrolled, it takes that many indices to read the value once.
        tail = prod(instruction.shape[len(instruction.shape) - costs.short_tail(instruction.shape) :])
        shares = sum(tail if any(abs(s) < tail for s in index.window.strides) else 1 for _, index in demands)
        times = -(-shares // tail)
        is_costly = (times - 1) * self.estimates[number].own_cost > costs.RECOMPUTE
        return f"read {times} times, and costly to recompute" if is_costly else None

    def _is_read_once_in_order(self, number: int, demands: Demands) -> bool:
        kernel, _ = next(iter(demands))
        is_whole = prod(kernel.shape) == self.instructions[number].size
        return is_whole and set(demands.items()) == {((kernel, point), 0) for point in kernel.points}

    def _is_made_anywhere(self, number: int, kernel: KernelGroup) -> bool:
        """Whether this is a value such as `arange`'s, which is cheaper to make again than to move."""
        estimate = self.estimates[number]
        return estimate.generated and estimate.cost <= costs.STORE and self.is_supported(number, kernel.runs_in)

    def is_supported(self, number: int, memory: str | None = None) -> bool:
        op, _, dtype, args = self.instructions[number]
        memory = memory or self.assignment.memory(number)
        limits = self.limits[memory]
        if isinstance(op, Library) and (memory == HOST or op.name not in limits.libraries):
            return memory == HOST
        if isinstance(op, Update) and self.is_called(number):
            return memory == HOST
        if isinstance(op, Slide) and not limits.slides:
            return False
        if isinstance(op, Map) and op.users and not limits.links:
            return False
        if isinstance(op, Map | Library) and (op.name, dtype) in limits.lacks:
            return False
        return dtype in limits.dtypes and all(self.instructions[arg].dtype in limits.dtypes for arg in args)

    def is_called(self, number: int) -> bool:
        op, _, dtype, args = self.instructions[number]
        if not isinstance(op, Update) or op.combine is None:
            return isinstance(op, Library)
        is_plain_sum = op.combine is numpy.add and self.instructions[args[1]].dtype == dtype
        return not (is_plain_sum and self.limits[self.assignment.memory(number)].accumulates)

    def has_room(self, kernel: KernelGroup, number: int, stored: bool) -> bool:
        """Whether the kernel may compute the value, even if all of its operands end up in buffers."""
        args = self.instructions[number].args
        if len(kernel.buffers) + len(args) < kernel.limits.max_buffers:
            return True
        arrays = {arg for arg in args if self.instructions[arg].op is not SCALAR}
        return len((kernel.buffers - {number}) | arrays) + stored <= kernel.limits.max_buffers

    def outlives_a_write(self, number: int, demands: Demands | None) -> bool:
        """Whether this is a small view that, read late, would force a copy of its whole array."""
        view = self.instructions[number]
        if not isinstance(view.op, View) or view.args[0] not in self.overwritten:
            return False
        base = self.instructions[view.args[0]]
        if base.op is EMPTY or 4 * view.size > base.size:
            return False
        return demands is None or not all(self._updates(kernel, view.args[0]) for kernel, _ in demands)

    def _updates(self, group: Group, base: int) -> bool:
        root = self.instructions[next(iter(group.outputs))]
        return isinstance(root.op, Update) and root.args[0] == base

    def _is_affine(self, number: int, index: Index) -> bool:
        op, shape, _, _ = self.instructions[number]
        if self.estimates[number].flat:
            return True
        if isinstance(op, View):
            return index.through(op.window) is not None
        return coordinates(index.window, shape) is not None

    def fullness(self, kernel: KernelGroup, stretch: int = 1) -> str | None:
        if kernel.cost >= stretch * kernel.limits.max_cost:
            return "its reader has reached the limit of operations"
        if kernel.arguments >= stretch * kernel.limits.max_arguments:
            return "its reader has reached the limit of arguments"
        if kernel.temporaries >= MAX_TEMPORARIES:
            return "its reader would keep too many temporaries alive"
        return None

    def _cut(self, kernel: KernelGroup) -> str | None:
        """Why the kernel ends here. A full one goes on for a while if many large values would be stored for it."""
        full = self.fullness(kernel)
        if not full or len(kernel.buffers) >= kernel.limits.max_arguments:
            return full
        crossing = (self.instructions[number] for number in kernel.buffers)
        large = sum(each.op is not INPUT and each.nbytes >= LARGE_BYTES for each in crossing)
        return self.fullness(kernel, OVERRUN) if large > MAX_TEMPORARIES else full

    def refusal(self, number: int, kernel: KernelGroup, index: Index, stage: int) -> str | None:
        op = self.instructions[number].op
        if not isinstance(op, Reduce | Slide):
            return None
        reduction = self.reduction(number, index) if isinstance(op, Reduce) else None
        if reduction and not reduction.looped.shape:
            return None
        if any(write.moved_by for write in kernel.writes):
            return "read by a write through indices"
        if reduction is None:
            return "its reader has a pass already" if kernel.passes else None
        return kernel.refusal(index, stage + 1, reduction.looped.shape, reduction.across, reduction.chunk)

    def reduction(self, number: int, index: Index) -> Reduction:
        op, _, dtype, (arg,) = self.instructions[number]
        assert isinstance(op, Reduce)
        source = whole(self.instructions[arg].shape)
        unrolled = costs.unrolled_axes(op, self.instructions[arg], self.estimates[arg].flat)
        looped = [axis for axis in op.axes if axis not in unrolled and source.shape[axis] > 1]
        start = index.through(source.pick([axis for axis in range(len(source.shape)) if axis not in op.axes]))
        assert start is not None
        rows, chunk = start.window.strides, None
        across = bool(rows and looped) and min(map(abs, rows)) < source.strides[looped[-1]]
        if self.limits[self.assignment.memory(number)].orders_sums:  # other folds follow, to share a pass with sums
            order = sums.order(source.shape, op.axes, bool(unrolled))
            across, chunk = order.across, order.chunk if op.name == "sum" and dtype.kind in "fc" else None
        return Reduction(start, source.pick(looped), source.pick(unrolled), across, chunk)
