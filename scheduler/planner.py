"""The scheduler's stages in order, and the cache of their plans."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import lru_cache

from lazyarr.scheduler import check
from lazyarr.scheduler.collector import uncollected
from lazyarr.scheduler.estimate import estimate
from lazyarr.scheduler.fuse import fuse
from lazyarr.scheduler.group import CallGroup, Group, KernelGroup
from lazyarr.scheduler.lower import lower
from lazyarr.scheduler.memory import Memory, eager_peak, plan_memory
from lazyarr.scheduler.order import order
from lazyarr.scheduler.plan import Call, Plan, Step
from lazyarr.scheduler.primitives import Choice
from lazyarr.scheduler.program import Assignment, Instruction, Program
from lazyarr.scheduler.simplify import choose, simplify

SMALL_PROGRAM = 100

Through = Callable[[Callable[..., Plan], Program, Assignment, bool], Plan]


def plan(
    program: Program, assignment: Assignment, memory_limit: int | None = None, through: Through = operator.call
) -> Plan:
    """The plan of a program, made once. Large ones have a smaller cache, which bounds its memory.

    The scheduler is called `through` a function that may keep plans for longer.
    """
    cached = _small_plans if len(program.instructions) <= SMALL_PROGRAM else _large_plans
    quickest = cached(through, program, assignment, False)
    if memory_limit is None or quickest.peak_bytes <= memory_limit:
        return quickest
    # Only a `Choice` can make a frugal plan differ.
    return cached(through, program, assignment, any(isinstance(each.op, Choice) for each in program.instructions))


def _schedule(program: Program, assignment: Assignment, frugal: bool) -> Plan:
    program = choose(program, frugal)
    instructions, stands_for = simplify(program)
    results = {stands_for[result] for result in program.results}
    estimates = estimate(instructions)
    groups = order(fuse(instructions, estimates, results, assignment), instructions, estimates)
    memories = plan_memory(groups, instructions, results, program.donated)
    steps = tuple(_step(group, memory, instructions) for group, memory in zip(groups, memories, strict=True))
    peak_bytes = max((memory.live_bytes for memory in memories), default=0)
    return Plan(program, steps, tuple(stands_for), peak_bytes, eager_peak(program))


def _step(group: Group, memory: Memory, instructions: dict[int, Instruction]) -> Step:
    inputs = tuple(group.inputs)
    if isinstance(group, KernelGroup):
        computed = {value for (value, _), member in group.members.items() if member.operands or member.reads}
        values = tuple(sorted(computed | set(group.outputs)))
        return Step("kernel", lower(group, instructions), inputs, group.outputs, values, memory, group.runs_in)
    assert isinstance(group, CallGroup)
    (output,) = group.outputs
    op = instructions[output].op
    call = Call(op, tuple(group.operands), output)
    return Step(
        "library" if group.is_library else "host", call, inputs, group.outputs, (output,), memory, group.runs_in
    )


def _checked(through: Through, program: Program, assignment: Assignment, frugal: bool) -> Plan:
    with uncollected():
        made = through(_schedule, program, assignment, frugal)
    if check.IS_ON:
        check.check(made)
    return made


_small_plans = lru_cache(maxsize=1024)(_checked)
_large_plans = lru_cache(maxsize=16)(_checked)
