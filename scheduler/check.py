"""A checker of plans, which shares no reasoning with the stages that make them. `LAZYARR_CHECK_PLANS=1` turns it on.

It follows the buffers through the steps: none is read before it is written, or given away while it is needed.
`check_accesses.py` looks inside each step.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING

from lazyarr.scheduler.primitives import INPUT, View
from lazyarr.scheduler.program import Instruction, Program

if TYPE_CHECKING:
    from lazyarr.scheduler.plan import Plan, Step

IS_ON = os.environ.get("LAZYARR_CHECK_PLANS", "0") not in ("", "0")  # read once: every run of a plan asks


def check(plan: Plan) -> None:
    """Raise `AssertionError` if a plan that has no transfers yet is faulty."""
    from lazyarr.scheduler.check_accesses import access_faults

    buffers = _Buffers(plan)
    for number, step in enumerate(plan.steps, 1):
        for fault in chain(buffers.follow(step), access_faults(step, plan)):
            raise AssertionError(f"faulty plan: step {number} {fault}")
    for value in buffers.results - buffers.nbytes.keys():
        raise AssertionError(f"faulty plan: it ends without its result {value}")


def check_memories(plan: Plan, held_in: Mapping[int, Iterable[str]]) -> None:
    """With its transfers, each step finds its buffers in its own memory. `held_in` has those of the inputs."""
    held = {(value, memory) for value, memories in held_in.items() for memory in memories}
    for number, step in enumerate(plan.steps, 1):
        source, placements = getattr(step.work, "source", step.runs_in), step.memory.placements
        for value in (*step.inputs, *(each.replaces for each in placements if each.replaces is not None)):
            if (value, source) not in held:
                raise AssertionError(f"faulty plan: step {number} needs {value} in {source!r}, where it is not")
        held.update((value, step.runs_in) for value in (*step.outputs, *(each.value for each in placements)))


def check_offsets(program: Program, offsets: Mapping[int, int]) -> None:
    """What one run adds to the plan: each movable view lies inside its array."""
    for value, offset in offsets.items():
        op, _, _, args = program.instructions[value]
        if not isinstance(op, View):  # it lay on a way that the plan did not take
            continue
        span = op.window._replace(offset=offset).span
        if op.window.size and (span.start < 0 or span.stop > program.instructions[args[0]].size):
            raise AssertionError(f"faulty plan: the view {value} is moved outside its array")


def _needed_bytes(value: int, step: Step, instructions: Sequence[Instruction]) -> int:
    """A staging buffer has a negative number, and holds what is copied out of it."""
    if value >= 0:
        return instructions[value].nbytes
    copies = [copy for copy in step.memory.copies_after if copy.source.value == value]
    return max((copy.source.window.span.stop * copy.dtype.itemsize for copy in copies), default=0)


class _Buffers:
    """The size of each value's buffer, for those that have one now."""

    def __init__(self, plan: Plan) -> None:
        self.instructions = plan.program.instructions
        inputs = [value for value, each in enumerate(self.instructions) if each.op is INPUT]
        self.results = {plan.stands_for[result] for result in plan.program.results}
        self.kept = self.results | set(inputs) - plan.program.donated
        self.nbytes = {value: self.instructions[value].nbytes for value in inputs}

    def follow(self, step: Step) -> Iterable[str]:
        for value in step.inputs:
            if value not in self.nbytes:
                yield f"reads {value}, which has not been written or has been given up"
        placements = step.memory.placements
        if {value for value, _, _ in placements if value >= 0} != step.outputs.keys():
            yield "does not place exactly its outputs"
        for value, nbytes, replaces in placements:
            if replaces is not None:
                nbytes = self.nbytes.get(replaces, 0)
                yield from self._give_up(replaces)
                if replaces in step.inputs and not step.memory.overwrites:
                    yield f"overwrites {replaces} without saying so"
            if value < 0 and not any(copy.source.value == value for copy in step.memory.copies_after):
                yield f"stages {~value}, and does not copy it back"
            if nbytes < _needed_bytes(value, step, self.instructions):
                yield f"puts {value} in a buffer that is too small"
            if value in self.nbytes:
                yield f"writes {value} a second time"
            self.nbytes[value] = nbytes
        for value in step.memory.releases:
            yield from self._give_up(value)

    def _give_up(self, value: int) -> Iterable[str]:
        if value in self.kept:
            yield f"gives up the buffer of {value}, which outlives the plan"
        if self.nbytes.pop(value, None) is None:
            yield f"gives up the buffer of {value}, which has none"
