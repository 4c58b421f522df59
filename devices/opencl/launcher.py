"""Builds a kernel in the shape that suits the device, binds it to its buffers, and dispatches it.

A kernel cannot stop at a bad index, since its group must reach every barrier. It reports it, and reads element 0.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Protocol

import numpy

from lazyarr.devices.base import Frame
from lazyarr.devices.codegen import abi
from lazyarr.devices.opencl import accumulate, maps, ranges, scatter, teams, tiles
from lazyarr.devices.opencl.c import CFunction
from lazyarr.devices.opencl.hardware import Limits
from lazyarr.devices.opencl.pocl import PoCLFunction
from lazyarr.devices.opencl.queue import Built, Queue
from lazyarr.devices.opencl.schedule import Dispatch, Schedule
from lazyarr.devices.opencl.source import Source
from lazyarr.scheduler.kernel import Kernel, Launch


class Shape(Protocol):
    def write(self, kernel: Kernel, function: CFunction, limits: Limits) -> None: ...

    def schedule(self, launch: Launch, frame: Frame, built: Built, limits: Limits) -> Schedule: ...


def source(launch: Launch, limits: Limits, shape: Shape | None = None) -> Source:
    function = (PoCLFunction if limits.is_pocl and limits.is_processor else CFunction)(limits, _slots(launch))
    (shape or _shapes(launch.kernel, limits)[0]).write(launch.kernel, function, limits)
    return function.source()


def prepare(queue: Queue, launch: Launch, frame: Frame) -> Callable[[], None]:
    kernel, limits = launch.kernel, queue.limits
    for shape in _shapes(kernel, limits):
        built = queue.built((kernel.digest, shape, *_slots(launch).values()), partial(source, launch, limits, shape))
        if not isinstance(shape, tiles.Square) or shape.fits(kernel, built.group_size, built.local_bytes):
            break
    schedule = shape.schedule(launch, frame, built, limits)
    words = abi.packer(launch, schedule.chunks, schedule.further_words, has_addresses=False)(frame, abi.FAILURE_BYTES)
    nbytes = schedule.chunks.partial_bytes(launch) + schedule.workspace_bytes
    workspace = queue.allocate(abi.FAILURE_BYTES + nbytes) if nbytes or kernel.may_fail else None
    buffers = [workspace, *(frame.buffers[value] for value in _values(launch))]

    def run() -> None:
        report = numpy.zeros(abi.FAILURE_BYTES // 8, numpy.int64)
        if workspace and kernel.may_fail:
            queue.write(workspace, 0, report)
        for each in schedule.dispatches:
            if isinstance(each, Dispatch):
                queue.launch(built, each.head + words, buffers, schedule.local_bytes, each.items, each.group)
            else:
                assert workspace
                each(queue, workspace)
        if workspace and kernel.may_fail:
            queue.read(workspace, 0, report)
        if report[0]:
            raise abi.failure(launch, report[0] - 1, report[1:])

    return run


def _shapes(kernel: Kernel, limits: Limits) -> list[Shape]:
    """The best first. A built kernel may allow less than its device does, and the last shape fits any."""
    if limits.is_processor:
        return [ranges]
    if kernel.sliding.tiled:
        return [*tiles.squares(kernel, limits), teams]
    if kernel.ordered:
        return [accumulate if kernel.accumulates else scatter]
    return [teams if len(kernel.passes) > 1 else maps]


def _values(launch: Launch) -> list[int]:
    return list(dict.fromkeys(place.value for place in launch.places if place.value is not None))


def _slots(launch: Launch) -> dict[int, int]:
    """Accesses to one value share an argument."""
    slot = {value: number for number, value in enumerate(_values(launch))}
    return {access: slot[place.value] for access, place in enumerate(launch.places) if place.value is not None}
