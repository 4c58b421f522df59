"""Adds the copies between memories to a plan. Where inputs are changes from run to run, so this is not cached."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from lazyarr.scheduler import check
from lazyarr.scheduler.memory import Memory
from lazyarr.scheduler.plan import Plan, Step, Transfer
from lazyarr.scheduler.program import HOST


def with_transfers(plan: Plan, held_in: Mapping[int, Iterable[str]], wanted_in: Sequence[tuple[int, str]]) -> Plan:
    """`held_in` has each input's memories, and `wanted_in` those in which results are to end up."""
    held = {value: list(memories) for value, memories in held_in.items()}
    steps: list[Step] = []

    def bring(value: int, memory: str, reason: str) -> None:
        if memory in held[value]:
            return
        # Devices reach each other through the host.
        way = dict.fromkeys([HOST if HOST in held[value] else held[value][0], HOST, memory])
        for source, target in pairwise(way):
            live = Memory(live_bytes=steps[-1].memory.live_bytes if steps else 0)
            steps.append(Step("transfer", Transfer(value, source, target), (value,), {value: reason}, (), live, target))
            held[value].append(target)

    for step in plan.steps:
        for value in step.inputs:
            bring(value, step.runs_in, f"read by a {step.kind} step on {step.runs_in}")
        steps.append(step)
        held |= {value: [step.runs_in] for value in step.outputs}
    for value, memory in wanted_in:
        bring(plan.stands_for[value], memory, f"wanted on {memory}")
    if len(steps) > len(plan.steps):
        plan = replace(plan, steps=tuple(steps))
    if check.IS_ON:
        check.check_memories(plan, held_in)
    return plan
