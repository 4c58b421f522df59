"""Runs a plan's steps on a device."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING

from lazyarr.devices.base import DataError, Device, Frame
from lazyarr.devices.counters import count
from lazyarr.devices.locks import uninterrupted

if TYPE_CHECKING:
    from lazyarr.scheduler.plan import Plan, Step


def execute(plan: Plan, device: Device, frame: Frame, count_host_steps: bool = True) -> None:
    """Run the plan, adding each step's values to `frame.buffers` as that step finishes.

    If the plan may overwrite inputs, then however this ends, every buffer left there holds its
    value, and they are enough to go on from. Otherwise that holds for the results among them.
    """
    for step in plan.steps:
        try:
            _run(step, device, frame, careful=bool(plan.program.spendable))
        except MemoryError:
            nbytes = sum(placement.nbytes for placement in step.memory.placements if placement.replaces is None)
            raise DataError(max(step.outputs), MemoryError(f"unable to allocate {nbytes:,} bytes")) from None
        if step.kind == "kernel":
            count("kernels_launched")
        elif step.kind == "host" and count_host_steps:
            count("host_steps")


def _run(step: Step, device: Device, frame: Frame, careful: bool) -> None:
    memory, buffers = step.memory, frame.buffers
    placed = {
        value: device.allocate(nbytes) if replaces is None else buffers[replaces]
        for value, nbytes, replaces in memory.placements
    }
    working = Frame(frame.instructions, {value: buffers[value] for value in step.inputs} | placed, *frame[2:])
    if isinstance(step.work, tuple):  # a `Call`; naming it would load the scheduler at import
        work: Callable[[], None] = partial(device.call, step.work, working)
    else:
        work = device.prepare(step.work, working)
    replaced = [placement.replaces for placement in memory.placements if placement.replaces is not None]
    for value in replaced:
        if value not in step.inputs:
            del buffers[value]
    # From here on, a step that overwrites its input can fail only before its first write to it.
    with uninterrupted() if careful and memory.overwrites else nullcontext():
        for copy in memory.copies_before:
            device.copy(copy, working)
        work()
        for copy in memory.copies_after:
            device.copy(copy, working)
        for value in replaced:
            buffers.pop(value, None)
        buffers.update(placed)
    for value in memory.releases:
        del buffers[value]
