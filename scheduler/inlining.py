"""Puts a value into the kernels that need it, and passes their demands on to its operands."""

from __future__ import annotations

from collections import defaultdict

from lazyarr.scheduler import estimate as costs
from lazyarr.scheduler import slides
from lazyarr.scheduler.fusion_rules import LARGE_BYTES, Rules
from lazyarr.scheduler.group import (
    FIRST,
    CallGroup,
    Demands,
    Group,
    Index,
    KernelGroup,
    Member,
    Operand,
    Read,
    Term,
    offsets,
)
from lazyarr.scheduler.operations import POSITIONAL
from lazyarr.scheduler.primitives import EMPTY, INPUT, SCALAR, Gather, Map, Reduce, Slide, View
from lazyarr.scheduler.window import Window, whole


class Inliner:
    """Keeps what is asked of the values that the fuser has not reached yet."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.instructions = rules.instructions
        self.demands: dict[int, Demands] = defaultdict(dict)
        self.readers: dict[int, dict[Group, str]] = defaultdict(dict)  # steps that need a buffer, and why

    def load(self, number: int, demands: Demands, readers: dict[Group, str]) -> None:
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

    def inline(self, number: int, demands: Demands) -> None:
        op, _, _, args = self.instructions[number]
        for (kernel, index), stage in demands.items():
            kernel.buffers.discard(number)
            if isinstance(op, Map):
                kernel.cost += op.operation.cost(self.instructions[args[-1]].dtype)
                member = Member(tuple([self.demand(arg, kernel, index, stage) for arg in args]))
            elif isinstance(op, Reduce):
                member = self._inline_reduction(number, op, kernel, index, stage)
            elif isinstance(op, Slide):
                operands = [self.operand(arg, kernel, "read through a window") for arg in args]
                kernel.buffers.update(operand.value for operand in operands)
                member = slides.inline(op, self.instructions[number].dtype, operands, kernel, index)
            elif isinstance(op, View | Gather):
                inner = index.through(op.window)
                assert inner is not None
                if isinstance(op, Gather):
                    kernel.cost += costs.LOAD if self._is_constant_along_rows(args[1]) else costs.GATHER
                    self.readers[args[0]][kernel] = "read through indices"
                    kernel.buffers.add(args[0])
                    member = Member((self.demand(args[1], kernel, index, stage),), reads=(Read(args[0], inner),))
                else:
                    inner = inner._replace(moved_by=number) if op.movable else inner
                    member = Member((self.demand(args[0], kernel, inner, stage),))
            else:
                member = Member(position=index)
            kernel.members[number, index] = member

    def _is_constant_along_rows(self, number: int) -> bool:
        op = self.instructions[number].op
        return isinstance(op, View) and op.window.strides[-1:] == (0,)

    def _inline_reduction(self, number: int, op: Reduce, kernel: KernelGroup, index: Index, stage: int) -> Member:
        start, looped, unrolled, across, chunk = self.rules.reduction(number, index)
        loops: tuple[int, ...] = ()
        if looped.shape:
            stage += 1
            loops = kernel.add_pass(index, stage, looped.shape, across, chunk)
        row = Window(start.window.shape + looped.shape, start.window.strides + looped.strides)
        arg = self.instructions[number].args[0]
        operands = tuple(
            self.demand(arg, kernel, Index(start.loops + loops, row._replace(offset=start.window.offset + k)), stage)
            for k in offsets(unrolled)
        )
        kernel.cost += len(operands) + costs.CHEAP
        position = Index(loops, whole(looped.shape)) if op.name in POSITIONAL else None
        return Member(operands, stage, loops=loops, position=position)

    def demand(self, number: int, kernel: KernelGroup, index: Index, stage: int) -> Term:
        if not self.instructions[number].shape and index.moved_by is None:
            index = FIRST
        if self.instructions[number].op is not SCALAR:
            kernel.buffers.add(number)
        demands = self.demands[number]
        demands[kernel, index] = max(stage, demands.get((kernel, index), 0))
        return number, index

    def operand(self, number: int, reader: Group, reason: str, needs_whole: bool = False) -> Operand:
        """A value that is read from memory. A view is read where it lies, though a kernel cannot so read a scalar."""
        op, shape, _, args = self.instructions[number]
        operand = Operand(number, whole(shape))
        if (
            isinstance(op, View)
            and not needs_whole
            and not self.rules.outlives_a_write(number, None)
            and (isinstance(reader, CallGroup) or self.instructions[args[0]].op is not SCALAR)
        ):
            operand = Operand(args[0], op.window, number if op.movable else None)
        self.readers[operand.value][reader] = reason
        return operand

    def keep_base(self, base: int, group: Group) -> None:
        if self.instructions[base].op is not EMPTY:
            self.readers[base][group] = "written to in part"
