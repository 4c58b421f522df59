"""Builds a kernel in the shape that suits the device, binds it to its buffers, and dispatches it.

A kernel cannot stop at a bad index, since its group must reach every barrier. It reports it, and reads element 0.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple, Protocol

import numpy

from lazyarr.devices.base import Frame
from lazyarr.devices.codegen import abi
from lazyarr.devices.opencl import accumulate, maps, ranges, scatter, teams, tiles
from lazyarr.devices.opencl.c import CFunction
from lazyarr.devices.opencl.hardware import Limits
from lazyarr.devices.opencl.pocl import PoCLFunction
from lazyarr.devices.opencl.queue import Built, Queue
from lazyarr.devices.opencl.schedule import KEPT, Dispatch, Interlude, Schedule
from lazyarr.devices.opencl.source import Source
from lazyarr.scheduler.kernel import Kernel, Launch


class Shape(Protocol):
    """`target_size` is that of the array which a write through indices goes to."""

    def write(self, kernel: Kernel, function: CFunction, limits: Limits) -> None: ...

    def schedule(self, launch: Launch, target_size: int, built: Built, limits: Limits) -> Schedule: ...


class _Ready(NamedTuple):
    """All of a launch that does not depend on its buffers and scalars."""

    built: Built
    dispatches: list[Dispatch | Interlude]
    words: Callable[[Frame, int], bytes]
    values: list[int]
    nbytes: int
    local_bytes: int


def source(launch: Launch, limits: Limits, shape: Shape | None = None) -> Source:
    function = (PoCLFunction if limits.is_pocl and limits.is_processor else CFunction)(limits, _slots(launch))
    (shape or _shapes(launch.kernel, limits)[0]).write(launch.kernel, function, limits)
    return function.source()


def prepare(queue: Queue, launch: Launch, frame: Frame) -> Callable[[], None]:
    target = scatter.written_place(launch).value if launch.kernel.ordered else None
    ready = _ready(queue, launch, 0 if target is None else frame.instructions[target].size)
    words, may_fail = ready.words(frame, abi.FAILURE_BYTES), launch.kernel.may_fail
    workspace = queue.allocate(abi.FAILURE_BYTES + ready.nbytes) if ready.nbytes or may_fail else None
    buffers = [workspace, *map(frame.buffers.__getitem__, ready.values)]

    def run() -> None:
        for each in ready.dispatches:
            if isinstance(each, Dispatch):
                queue.launch(ready.built, each.head + words, buffers, ready.local_bytes, each.items, each.group)
            else:
                assert workspace
                each(queue, workspace)

    def run_and_check() -> None:
        assert workspace
        report = numpy.zeros(abi.FAILURE_BYTES // 8, numpy.int64)
        queue.write(workspace, 0, report)
        run()
        queue.read(workspace, 0, report)
        if report[0]:
            raise abi.failure(launch, report[0] - 1, report[1:])

    return run_and_check if may_fail else run


@lru_cache(maxsize=KEPT)
def _ready(queue: Queue, launch: Launch, target_size: int) -> _Ready:
    """Kept, since working it out again was much of the time that a repeated evaluation spent on the host."""
    kernel, limits = launch.kernel, queue.limits
    for shape in _shapes(kernel, limits):
        built = queue.built((kernel.digest, shape, *_slots(launch).values()), partial(source, launch, limits, shape))
        if not isinstance(shape, tiles.Square) or shape.fits(kernel, built.group_size, built.local_bytes):
            break
    dispatches, chunks, nbytes, local_bytes, further_words = shape.schedule(launch, target_size, built, limits)
    words = abi.packer(launch, chunks, further_words, has_addresses=False)
    return _Ready(built, list(dispatches), words, _values(launch), chunks.partial_bytes(launch) + nbytes, local_bytes)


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
