"""Runs a plan's steps on their devices."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy

from lazyarr.devices import timing, transfers
from lazyarr.devices.base import DataError, Device, Frame
from lazyarr.devices.counters import count
from lazyarr.devices.interrupts import Block
from lazyarr.scheduler import check

if TYPE_CHECKING:
    from lazyarr.scheduler.plan import Plan, Step, Transfer


class Slots(NamedTuple):
    """What one run binds, by value number. A stored value has a buffer in each memory that holds it."""

    stored: dict[int, dict[str, Any]]
    scalars: dict[int, numpy.generic]
    offsets: dict[int, int]


def execute(plan: Plan, devices: Mapping[str, Device], slots: Slots, pause: Block) -> None:
    """Run the plan with a device for each memory, adding each step's values to `slots.stored` as that step ends.

    If the plan may overwrite inputs, then however this ends, every buffer left there holds its
    value, and they are enough to go on from. Otherwise that holds for the results among them.
    The caller holds back signals, and `pause` lets them in: only where that is true, and stays true until it ends.
    """
    if check.IS_ON:
        check.check_offsets(plan.program, slots.offsets)
    for step in plan.steps:
        try:
            if timing.is_on():
                _run_timed(step, plan, devices, slots, pause)
            else:
                _run(step, plan, devices, slots, pause)
        except MemoryError as error:
            raise DataError(max(step.outputs), MemoryError(str(error) or "out of memory")) from None
        if step.kind == "kernel":
            count("kernels_launched")
        elif step.kind == "host":
            count("host_steps")
    with pause:
        for device in devices.values():
            device.finish()


def _transfer(transfer: Transfer, plan: Plan, slots: Slots) -> None:
    value, source, target = transfer
    copies = slots.stored[value]
    copies[target] = transfers.copied(copies[source], plan.program.instructions[value].nbytes, source, target)


def _run_timed(step: Step, plan: Plan, devices: Mapping[str, Device], slots: Slots, pause: Block) -> None:
    kind: timing.Kind = "fallback" if step.kind == "host" else "transfer" if step.kind == "transfer" else "run"
    with timing.span(kind, step.kind, (plan, step)):
        _run(step, plan, devices, slots, pause)
        if step.kind != "transfer":  # or queued work would count for a later step
            devices[step.runs_in].finish()


def _run(step: Step, plan: Plan, devices: Mapping[str, Device], slots: Slots, pause: Block) -> None:
    task: Any = step.work
    is_in_place = step.memory.overwrites and bool(plan.program.donated)
    if is_in_place or step.kind == "transfer":
        with pause:  # before the step, since it cannot be during it
            pass
    if step.kind == "transfer":
        _transfer(task, plan, slots)
        return
    memory, here, stored, device = step.memory, step.runs_in, slots.stored, devices[step.runs_in]
    buffers = {value: stored[value][here] for value in step.inputs}
    for value, nbytes, replaces in memory.placements:
        buffers[value] = device.allocate(nbytes) if replaces is None else stored[replaces][here]
    frame = Frame(plan.program.instructions, buffers, slots.scalars, slots.offsets)
    if step.kind != "kernel":
        work: Callable[[], None] = partial(device.call, task, frame)
    elif timing.is_on():
        with timing.span("plan", "prepare"):
            work = device.prepare(task, frame)
    else:
        work = device.prepare(task, frame)
    for _, _, replaces in memory.placements:
        if replaces is not None and replaces not in step.inputs:
            del stored[replaces]
    # From here on, a step that overwrites its input can fail only before its first write to it.
    with nullcontext() if is_in_place else pause:
        for copy in memory.copies_before:
            device.copy(copy, frame)
        work()
        for copy in memory.copies_after:
            device.copy(copy, frame)
    for value, _, replaces in memory.placements:
        if replaces is not None:
            stored.pop(replaces, None)
        stored[value] = {here: buffers[value]}
    for value in memory.releases:
        del stored[value]
