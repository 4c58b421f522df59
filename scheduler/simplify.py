"""Rewrites that change no bit of any result: equal values are shared, and views of views are folded."""

from __future__ import annotations

from typing import NamedTuple

from lazyarr.scheduler.primitives import EMPTY, INPUT, SCALAR, Choice, Map, Update, View
from lazyarr.scheduler.program import Instruction, Program
from lazyarr.scheduler.window import compose, whole


class Simplified(NamedTuple):
    """The instructions still needed, under their old numbers, and the value that stands for each old one."""

    instructions: dict[int, Instruction]
    stands_for: list[int]


def choose(program: Program, frugal: bool) -> Program:
    """Each `Choice` becomes a view of one of its operands, and what only the other needed becomes nothing."""
    instructions, needed = list(program.instructions), set(program.results)
    for number in reversed(range(len(instructions))):
        op, shape, dtype, args = instructions[number]
        if number not in needed and args:
            instructions[number] = Instruction(EMPTY, (0,), dtype, ())
        elif isinstance(op, Choice):
            instructions[number] = Instruction(View(whole(shape)), shape, dtype, (args[frugal],))
        needed.update(instructions[number].args)
    return Program(tuple(instructions), program.results, program.donated)


def simplify(program: Program) -> Simplified:
    kept: dict[int, Instruction] = {}
    seen: dict[Instruction, int] = {}
    stands_for: list[int] = []
    overwritten: set[int] = {each.args[0] for each in program.instructions if isinstance(each.op, Update)}
    for number, original in enumerate(program.instructions):
        args = tuple([stands_for[arg] for arg in original.args])
        instruction = _fold_views(Instruction(original.op, original.shape, original.dtype, args), kept, overwritten)
        if _is_identity(instruction, kept):
            same = instruction.args[0]
        elif _has_slot(instruction):
            same = number
        else:
            same = seen.setdefault(instruction, number)
        stands_for.append(same)
        if same == number:
            kept[number] = instruction
    needed = {stands_for[result] for result in program.results}
    for number in reversed(kept):
        if number in needed:
            needed.update(kept[number].args)
    return Simplified({number: kept[number] for number in kept if number in needed}, stands_for)


def _has_slot(instruction: Instruction) -> bool:
    """Slots are never merged: the next run may bind different values to them."""
    op = instruction.op
    return op is INPUT or op is SCALAR or (isinstance(op, View) and op.movable)


def _fold_views(instruction: Instruction, kept: dict[int, Instruction], overwritten: set[int]) -> Instruction:
    """A view of a value that is written to stays, since it may have to be stored before that write."""
    op = instruction.op
    if isinstance(op, View):
        parent = kept[instruction.args[0]]
        if isinstance(parent.op, View) and not parent.op.movable and parent.args[0] not in overwritten:
            window = compose(op.window, parent.op.window)
            if window is not None:
                return instruction._replace(op=View(window), args=parent.args)
    return instruction


def _is_identity(instruction: Instruction, kept: dict[int, Instruction]) -> bool:
    """Whether the instruction repeats a value that the plan computes anyway."""
    op = instruction.op
    if not isinstance(op, View | Map):
        return False
    parent = kept[instruction.args[0]]
    if _has_slot(parent) or (parent.shape, parent.dtype) != (instruction.shape, instruction.dtype):
        return False
    return op.name in ("cast", "positive") if isinstance(op, Map) else op.window == whole(parent.shape)
