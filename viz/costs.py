"""Estimates of work, and counts of the bytes that are read and written."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from lazyarr.scheduler.estimate import CHEAP
from lazyarr.scheduler.group import Operand
from lazyarr.scheduler.kernel import Launch, Load
from lazyarr.scheduler.plan import Call, Plan, Step
from lazyarr.scheduler.primitives import SCALAR, Gather, Library, Map, Reduce, Slide, Source, Update, View
from lazyarr.scheduler.program import Instruction
from lazyarr.scheduler.table import distinct_inputs

FACTORING = 10  # times the work of an elimination

Instructions = Sequence[Instruction]


def work(instructions: Instructions, value: int) -> int:
    """In additions."""
    op, shape, dtype, args = instructions[value]
    if isinstance(op, Map):
        return prod(shape) * op.operation.cost(dtype)
    if isinstance(op, Slide):
        return prod(shape) * prod(op.folded)
    if isinstance(op, Gather | Update):
        return op.window.size
    if not isinstance(op, Reduce | Library):
        return 0
    size, sides = max(prod(shape), *(instructions[arg].size for arg in args)), instructions[args[0]].shape or (1,)
    name = op.name if isinstance(op, Library) else ""
    if name == "matmul":
        return prod(shape) * sides[-1]
    if name.startswith("linalg."):
        return (
            size * min(sides[-2:]) * (FACTORING if name.startswith(("linalg.eig", "linalg.svd", "linalg.pinv")) else 1)
        )
    is_halving = name.startswith(("fft.", "sort", "argsort", "searchsorted", "statistic", "histogram"))
    return size * (CHEAP * max(sides).bit_length() if is_halving else 1)


class Traffic(NamedTuple):
    """Bytes by value. An element counts once, however often a step reads it."""

    reads: dict[int, int]
    writes: dict[int, int]

    @property
    def total(self) -> int:
        return sum(self.reads.values()) + sum(self.writes.values())


def traffic(plan: Plan, step: Step) -> Traffic:
    instructions, elements = plan.program.instructions, Counter[int]()
    if isinstance(step.work, Launch):
        elements = _touched(step.work)
    elif isinstance(step.work, Call):
        op, operands, output = step.work
        for operand in operands:
            elements[operand.value] += operand.window.unbroadcast.size
        elements[output] = op.window.size if isinstance(op, Update) else instructions[output].size
    else:
        return Traffic({step.work.value: instructions[step.work.value].nbytes}, {})
    for copy in (*step.memory.copies_before, *step.memory.copies_after):
        elements.update(dict.fromkeys(map(_value_of, (copy.source, copy.target)), copy.source.window.size))

    firsts = {plan.twins.get(value, value): value for value in distinct_inputs(plan, step)}
    for value in step.inputs:
        if (first := firsts[plan.twins.get(value, value)]) != value:
            elements[first] += elements.pop(value, 0)

    def nbytes(value: int) -> int:
        return min(elements[value], instructions[value].size) * instructions[value].dtype.itemsize

    return Traffic({value: nbytes(value) for value in step.inputs}, {value: nbytes(value) for value in step.outputs})


def _value_of(operand: Operand) -> int:
    return ~operand.value if operand.value < 0 else operand.value


def _touched(launch: Launch) -> Counter[int]:
    """An access through indices may reach another element at each point of its loops."""
    moved: dict[int, int] = {}
    for each in launch.kernel.passes:
        points = launch.points * prod(launch.extents[loop] for loop in each.loops)
        loads = (value for number in each.values if isinstance(value := launch.kernel.values[number], Load))
        moved |= {load.access: points for load in loads if load.moved_by is not None}
        moved |= {store.access: points for store in each.stores if store.moved_by is not None}
    distinct = {
        place: moved.get(access) or prod(n for n, stride in zip(launch.extents, place.strides, strict=True) if stride)
        for access, place in enumerate(launch.places)
    }
    elements = Counter[int]()
    for place, count in distinct.items():
        if place.value is not None:
            elements[place.value] += count
    return elements


def eager_traffic(instructions: Instructions) -> int:
    """Of one operation at a time, as in NumPy: views are free, and writes are in place."""
    total = 0
    for op, shape, dtype, args in instructions:
        if not isinstance(op, Source | View):
            is_indexed = isinstance(op, Gather | Update)
            total += sum(distinct_bytes(instructions, arg) for arg in args[is_indexed:])
            written = op.window.size if isinstance(op, Update) else prod(shape)
            total += written * dtype.itemsize * (1 + isinstance(op, Gather))
    return total


def distinct_bytes(instructions: Instructions, value: int) -> int:
    op, _, dtype, args = each = instructions[value]
    if isinstance(op, View):
        return min(op.window.unbroadcast.size * dtype.itemsize, instructions[args[0]].nbytes)
    return 0 if op is SCALAR else each.nbytes
