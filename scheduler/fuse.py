"""Fusion: which values are stored, and in which step each of the others is computed.

Values are visited readers first. By then every kernel that needs a value has said at which indices,
so the choice between inlining and storing sees the whole, cumulative fan-out.
"""

from __future__ import annotations

from collections import defaultdict
from math import prod
from typing import NamedTuple

import numpy

from lazyarr.scheduler import estimate as costs
from lazyarr.scheduler import slides
from lazyarr.scheduler.estimate import Estimate
from lazyarr.scheduler.group import (
    FIRST,
    CallGroup,
    Group,
    Index,
    KernelGroup,
    Member,
    Operand,
    Read,
    Term,
    Write,
    offsets,
)
from lazyarr.scheduler.operations import POSITIONAL
from lazyarr.scheduler.primitives import EMPTY, INPUT, SCALAR, Gather, Library, Map, Reduce, Slide, Update, View
from lazyarr.scheduler.program import HOST, RESULT, Assignment, Instruction
from lazyarr.scheduler.window import Shape, Window, coordinates, covers, whole

TALL = 32  # a value with a longer chain behind it is part of a loop, not of one expression
MAX_TEMPORARIES = 6  # large ones that one kernel reads or writes, all of which must be alive at once
LARGE_BYTES = 1 << 20
OVERRUN = 4  # times its limits, up to which a kernel grows in search of a narrow cut
SIBLINGS_TRIED = 4
MAX_RECOMPUTING_KERNELS = 8
FREE_RECOMPUTE = 1.1  # times a value's size: all of it, and a few elements or an edge again

# For one value: the stage of the earliest pass that needs it, by kernel and index.
Demands = dict[tuple[KernelGroup, Index], int]


class _Reduction(NamedTuple):
    """A reduction at one index: where its rows start, what its loops walk, and what is unrolled."""

    start: Index
    looped: Window
    unrolled: Window

    @property
    def across(self) -> bool:
        rows = self.start.window.strides
        return bool(rows) and min(map(abs, rows)) < self.looped.strides[-1]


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
        self.results = results
        self.assignment = assignment
        self.limits = dict(assignment.devices)
        self.estimates = estimates
        self.overwritten = {each.args[0] for each in instructions.values() if isinstance(each.op, Update)}
        self.demands: dict[int, Demands] = defaultdict(dict)
        self.readers: dict[int, dict[Group, str]] = defaultdict(dict)  # steps that need a buffer, and why
        self.groups: list[Group] = []
        self.by_shape: dict[Shape, list[KernelGroup]] = defaultdict(list)

    def run(self) -> list[Group]:
        for number in self._readers_first():
            op = self.instructions[number].op
            demands, readers = self.demands.pop(number, {}), self.readers.pop(number, {})
            if op is INPUT or op is SCALAR:
                self._load(number, demands, readers)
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
        obstacle = self._obstacle(number, demands)
        reason = RESULT if number in self.results else next(iter(readers.values()), None)
        reason = reason or obstacle or self._waste(number, demands)
        if reason is None:
            self._inline(number, demands)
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
            self._inline(number, own)
            host.writes += [Write((number, index), number, index, stage) for (_, index), stage in own.items()]
        group.outputs[number] = reason
        if isinstance(group, KernelGroup):
            group.buffers.add(number)
        self._load(number, demands, readers)

    # Store or inline?

    def _obstacle(self, number: int, demands: Demands) -> str | None:
        """Why the value cannot be computed inside the kernels that need it."""
        instruction = self.instructions[number]
        op, estimate = instruction.op, self.estimates[number]
        if isinstance(op, Library):
            return "computed by a library"
        if isinstance(op, Update):
            return "written to"
        if not self._is_supported(number):
            return "the device has no kernel for it"
        if self._outlives_a_write(number, demands):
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
            if not self._has_room(kernel, number, stored=False):
                return "its reader has reached the device's limit of buffers"
            if not self._is_affine(number, index):
                return "reshaped across its rows"
            if estimate.cost > costs.CHEAP and not isinstance(op, View) and (full := self._cut(kernel)):
                return full
            if refusal := self._refusal(number, kernel, index, stage):
                return refusal
        if isinstance(op, Reduce) and estimate.cost >= costs.DEAR:
            passes = {(kernel, index.loops, stage) for (kernel, index), stage in demands.items()}
            if len(passes) > len({kernel for kernel, _ in demands}):
                return "a reduction that is read in several ways"
        return None

    def _waste(self, number: int, demands: Demands) -> str | None:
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
        return estimate.generated and estimate.cost <= costs.STORE and self._is_supported(number, kernel.runs_in)

    def _is_supported(self, number: int, memory: str | None = None) -> bool:
        op, _, dtype, args = self.instructions[number]
        memory = memory or self.assignment.memory(number)
        limits = self.limits[memory]
        if isinstance(op, Library) and (memory == HOST or op.name not in limits.libraries):
            return memory == HOST and not op.is_users
        if isinstance(op, Update) and self._is_called(number):
            return memory == HOST
        if isinstance(op, Slide) and not limits.slides:
            return False
        if isinstance(op, Map) and op.users and not limits.links:
            return False
        if isinstance(op, Map | Library) and (op.name, dtype) in limits.lacks:
            return False
        return dtype in limits.dtypes and all(self.instructions[arg].dtype in limits.dtypes for arg in args)

    def _is_called(self, number: int) -> bool:
        op, _, dtype, args = self.instructions[number]
        if not isinstance(op, Update) or op.combine is None:
            return isinstance(op, Library)
        is_plain_sum = op.combine is numpy.add and self.instructions[args[1]].dtype == dtype
        return not (is_plain_sum and self.limits[self.assignment.memory(number)].accumulates)

    def _has_room(self, kernel: KernelGroup, number: int, stored: bool) -> bool:
        """Whether the kernel may compute the value, even if all of its operands end up in buffers."""
        args = self.instructions[number].args
        if len(kernel.buffers) + len(args) < kernel.limits.max_buffers:
            return True
        arrays = {arg for arg in args if self.instructions[arg].op is not SCALAR}
        return len((kernel.buffers - {number}) | arrays) + stored <= kernel.limits.max_buffers

    def _outlives_a_write(self, number: int, demands: Demands | None) -> bool:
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

    def _fullness(self, kernel: KernelGroup, stretch: int = 1) -> str | None:
        if kernel.cost >= stretch * kernel.limits.max_cost:
            return "its reader has reached the limit of operations"
        if kernel.arguments >= stretch * kernel.limits.max_arguments:
            return "its reader has reached the limit of arguments"
        if kernel.temporaries >= MAX_TEMPORARIES:
            return "its reader would keep too many temporaries alive"
        return None

    def _cut(self, kernel: KernelGroup) -> str | None:
        """Why the kernel ends here. A full one goes on for a while if many large values would be stored for it."""
        full = self._fullness(kernel)
        if not full or len(kernel.buffers) >= kernel.limits.max_arguments:
            return full
        crossing = (self.instructions[number] for number in kernel.buffers)
        large = sum(each.op is not INPUT and each.nbytes >= LARGE_BYTES for each in crossing)
        return self._fullness(kernel, OVERRUN) if large > MAX_TEMPORARIES else full

    def _refusal(self, number: int, kernel: KernelGroup, index: Index, stage: int) -> str | None:
        op = self.instructions[number].op
        if not isinstance(op, Reduce | Slide):
            return None
        reduction = self._reduction(number, index) if isinstance(op, Reduce) else None
        if reduction and not reduction.looped.shape:
            return None
        if any(write.moved_by for write in kernel.writes):
            return "read by a write through indices"
        if reduction is None:
            return "its reader has a pass already" if kernel.passes else None
        return kernel.refusal(index, stage + 1, reduction.looped.shape, reduction.across)

    def _reduction(self, number: int, index: Index) -> _Reduction:
        op, _, _, (arg,) = self.instructions[number]
        assert isinstance(op, Reduce)
        source = whole(self.instructions[arg].shape)
        unrolled = costs.unrolled_axes(op, source.shape, self.estimates[arg].flat)
        looped = [axis for axis in op.axes if axis not in unrolled and source.shape[axis] > 1]
        start = index.through(source.pick([axis for axis in range(len(source.shape)) if axis not in op.axes]))
        assert start is not None
        return _Reduction(start, source.pick(looped), source.pick(unrolled))

    # Which step stores it?

    def _host(self, number: int, demands: Demands, readers: dict[Group, str]) -> KernelGroup | None:
        """A kernel that computes all of the value anyway, before any other step needs it."""
        if not demands:
            return None
        host = max((kernel for kernel, _ in demands), key=lambda kernel: kernel.level)
        others = [kernel for kernel, _ in demands if kernel is not host] + list(readers)
        if not self._takes_outputs(host) or any(other.level >= host.level for other in others):
            return None
        if not host.limits.fuses or not self._has_room(host, number, stored=True):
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
        if self._is_called(number) or not self._is_supported(number):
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
        kernel.readers |= loaders
        kernel.writes += [Write((number, point), number, point) for point in kernel.points]
        self._inline(number, {(kernel, point): 0 for point in kernel.points})
        return kernel

    def _sibling(self, number: int, level: int, loaders: set[Group]) -> KernelGroup | None:
        """A kernel with inputs in common, if joining it keeps nothing large alive for longer."""
        instruction = self.instructions[number]
        costs_no_memory = number in self.results or isinstance(instruction.op, Reduce)
        for kernel in self.by_shape[instruction.shape][: -SIBLINGS_TRIED - 1 : -1]:
            if (
                (costs_no_memory or instruction.nbytes < LARGE_BYTES or kernel.readers & loaders)
                and self._may_join(kernel, number, level)
                and not any(self._refusal(number, kernel, point, 0) for point in kernel.points)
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
                self._inline(number, {(kernel, index): stage})
                return kernel
        return None

    def _may_join(self, kernel: KernelGroup, number: int, level: int) -> bool:
        return (
            kernel.level >= level
            and kernel.runs_in == self.assignment.memory(number)
            and kernel.limits.fuses
            and bool(kernel.sources & self.estimates[number].sources)
            and not self._fullness(kernel)
            and self._has_room(kernel, number, stored=True)
            and not self._outlives_a_write(number, None)
        )

    def _new_kernel(self, number: int, level: int, shape: Shape, flat: bool) -> KernelGroup:
        short = costs.short_tail(shape)
        unrolled = 0 if flat or prod(shape[: len(shape) - short]) == 1 else short
        memory = self.assignment.memory(number)
        kernel = KernelGroup(level, memory, self.limits[memory], shape, unrolled)
        self.groups.append(kernel)
        return kernel

    def _start_update(self, number: int, op: Update, level: int) -> KernelGroup:
        base, value, *moved_by = self.instructions[number].args
        # A scatter is not unrolled, which would reorder its stores.
        flat = bool(moved_by) or (self.estimates[value].flat and op.window.is_contiguous)
        kernel = self._new_kernel(number, level, op.window.shape, flat)
        self._keep_base(base, kernel)
        for point in kernel.points:
            target = point.through(op.window)
            assert target is not None
            terms = [self._demand(arg, kernel, point, 0) for arg in (value, *moved_by)]
            kernel.writes.append(Write(terms[0], number, target, 0, terms[1] if moved_by else None))
        kernel.accumulates = op.combine is not None
        if moved_by and not kernel.accumulates and self.estimates[value].cost > costs.LOAD:
            self.readers[value][kernel] = "written through indices"
        return kernel

    def _start_call(self, number: int, level: int) -> CallGroup:
        op, _, _, args = self.instructions[number]
        is_library = self._is_called(number) and self._is_supported(number)
        call = CallGroup(level, self.assignment.memory(number) if is_library else HOST, is_library=is_library)
        self.groups.append(call)
        if isinstance(op, Update):
            self._keep_base(args[0], call)
            args = args[1:]
        reason = "read by " + (op.name if isinstance(op, Library) else "at" if is_library else "a host step")
        for position, arg in enumerate(args):
            needs_whole = isinstance(op, View | Gather) and not position
            call.operands.append(self._operand(arg, call, reason, needs_whole))
        return call

    def _operand(self, number: int, reader: Group, reason: str, needs_whole: bool = False) -> Operand:
        """A value that is read from memory. A view is read where it lies, though a kernel cannot so read a scalar."""
        op, shape, _, args = self.instructions[number]
        operand = Operand(number, whole(shape))
        if (
            isinstance(op, View)
            and not needs_whole
            and not self._outlives_a_write(number, None)
            and (isinstance(reader, CallGroup) or self.instructions[args[0]].op is not SCALAR)
        ):
            operand = Operand(args[0], op.window, number if op.movable else None)
        self.readers[operand.value][reader] = reason
        return operand

    def _keep_base(self, base: int, group: Group) -> None:
        if self.instructions[base].op is not EMPTY:
            self.readers[base][group] = "written to in part"

    # Passing demands on.

    def _load(self, number: int, demands: Demands, readers: dict[Group, str]) -> None:
        instruction = self.instructions[number]
        kernels = dict.fromkeys(kernel for kernel, _ in demands)
        for kernel, index in demands:
            kernel.members[number, index] = Member()
            kernel.arguments += 1
        for kernel in kernels:
            kernel.temporaries += instruction.op is not INPUT and instruction.nbytes >= LARGE_BYTES
        if instruction.op is not SCALAR:
            for group in (*kernels, *readers):
                group.inputs[number] = None

    def _inline(self, number: int, demands: Demands) -> None:
        op, _, _, args = self.instructions[number]
        for (kernel, index), stage in demands.items():
            kernel.buffers.discard(number)
            if isinstance(op, Map):
                kernel.cost += op.operation.cost(self.instructions[args[-1]].dtype)
                member = Member(tuple([self._demand(arg, kernel, index, stage) for arg in args]))
            elif isinstance(op, Reduce):
                member = self._inline_reduction(number, op, kernel, index, stage)
            elif isinstance(op, Slide):
                operands = [self._operand(arg, kernel, "read through a window") for arg in args]
                kernel.buffers.update(operand.value for operand in operands)
                member = slides.inline(op, self.instructions[number].dtype, operands, kernel, index)
            elif isinstance(op, View | Gather):
                inner = index.through(op.window)
                assert inner is not None
                if isinstance(op, Gather):
                    kernel.cost += costs.LOAD if self._is_constant_along_rows(args[1]) else costs.GATHER
                    self.readers[args[0]][kernel] = "read through indices"
                    kernel.buffers.add(args[0])
                    member = Member((self._demand(args[1], kernel, index, stage),), reads=(Read(args[0], inner),))
                else:
                    inner = inner._replace(moved_by=number) if op.movable else inner
                    member = Member((self._demand(args[0], kernel, inner, stage),))
            else:
                member = Member(position=index)
            kernel.members[number, index] = member

    def _is_constant_along_rows(self, number: int) -> bool:
        op = self.instructions[number].op
        return isinstance(op, View) and op.window.strides[-1:] == (0,)

    def _inline_reduction(self, number: int, op: Reduce, kernel: KernelGroup, index: Index, stage: int) -> Member:
        start, looped, unrolled = reduction = self._reduction(number, index)
        loops: tuple[int, ...] = ()
        if looped.shape:
            stage += 1
            loops = kernel.add_pass(index, stage, looped.shape, reduction.across)
        row = Window(start.window.shape + looped.shape, start.window.strides + looped.strides)
        arg = self.instructions[number].args[0]
        operands = tuple(
            self._demand(arg, kernel, Index(start.loops + loops, row._replace(offset=start.window.offset + k)), stage)
            for k in offsets(unrolled)
        )
        kernel.cost += len(operands) + costs.CHEAP
        position = Index(loops, whole(looped.shape)) if op.name in POSITIONAL else None
        return Member(operands, stage, loops=loops, position=position)

    def _demand(self, number: int, kernel: KernelGroup, index: Index, stage: int) -> Term:
        if not self.instructions[number].shape and index.moved_by is None:
            index = FIRST
        if self.instructions[number].op is not SCALAR:
            kernel.buffers.add(number)
        demands = self.demands[number]
        demands[kernel, index] = max(stage, demands.get((kernel, index), 0))
        return number, index
