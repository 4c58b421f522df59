"""Turns a plan in the host's memory into an `Executable`, which the core runs with no Python in between."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from lazyarr.core import MAX_AXES, Executable, Step
from lazyarr.devices import registry, settings
from lazyarr.devices.base import Device, Frame
from lazyarr.runtime.blocks import BLOCKS
from lazyarr.runtime.sources import READ
from lazyarr.scheduler import check
from lazyarr.scheduler.primitives import Choice, Library
from lazyarr.scheduler.program import HOST, Program
from lazyarr.scheduler.window import whole

if TYPE_CHECKING:
    from lazyarr.scheduler import plan as plans


def of(plan: plans.Plan, name: str, takes_summaries: bool) -> Executable | None:
    """None for a plan that needs Python's care: it moves data, calls an object, or could not go on after a failure."""
    device, program = registry.get(name), plan.program
    ops = [each.op for each in program.instructions]
    if device.memory != HOST or name != registry.current() or any(step.runs_in != HOST for step in plan.steps):
        return None
    if READ in ops or BLOCKS in ops or (program.donated and Choice() in ops):
        return None
    steps = [_step(step, device, program) for step in plan.steps]
    if not all(steps):
        return None
    return Executable(
        plan,
        [step for step in steps if step],
        (registry.in_use, settings.most_threads),
        device=device,
        current=partial(registry.find_open, name),
        takes_summaries=takes_summaries,
        check=partial(check.check_offsets, program) if check.IS_ON else None,
    )


def _step(step: plans.Step, device: Device, program: Program) -> Step | None:
    work: Any = step.work
    copies = [*step.memory.copies_before, *step.memory.copies_after]
    if step.kind == "transfer" or any(len(each.source.window.shape) > MAX_AXES for each in copies):
        return None
    if native := step.kind == "kernel" and device._native(work):
        return Step(step, native)
    if step.memory.overwrites and program.donated:  # Ctrl-C could come between its write and its end
        return None
    if step.kind == "library" and isinstance(work.op, Library) and (routine := device._routine(work.op.name)):
        places = [*work.operands, (work.output, whole(program.instructions[work.output].shape), None)]
        arrays = [(*each, program.instructions[each[0]].dtype) for each in places]
        are_usual = all(len(window.shape) <= MAX_AXES and dtype.isnative for _, window, _, dtype in arrays)
        if are_usual and len(work.operands) <= MAX_AXES:
            return Step(step, routine=routine, arrays=arrays)
    return Step(step, call=_with_copies(step, device, device.runner(work) if step.kind == "kernel" else None))


def _with_copies(step: plans.Step, device: Device, kernel: Callable[[Frame], None] | None) -> Callable[[Frame], None]:
    work: Any = step.work

    def run(frame: Frame) -> None:
        for copy in step.memory.copies_before:
            device.copy(copy, frame)
        kernel(frame) if kernel else device.call(work, frame)
        for copy in step.memory.copies_after:
            device.copy(copy, frame)
        device.finish()

    return run
