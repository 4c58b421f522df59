"""The shape for a device that is a processor: a few work-items, each running vector loops over a range of tasks."""

from __future__ import annotations

from collections.abc import Iterator

from lazyarr.devices.base import Frame
from lazyarr.devices.codegen import abi, emit, maths, vectors
from lazyarr.devices.codegen.values import intrinsic
from lazyarr.devices.opencl.c import CFunction
from lazyarr.devices.opencl.hardware import Limits
from lazyarr.devices.opencl.queue import Built
from lazyarr.devices.opencl.schedule import Dispatch, Schedule, partials_allowance, slices
from lazyarr.scheduler.kernel import Kernel, Launch

ITEM_COST = 100_000  # the least that is worth a work-item of its own
ITEMS_PER_UNIT = 8
SCRATCH_BYTES = 64 << 20  # for all work-items together, unless one for each compute unit takes more


def write(kernel: Kernel, function: CFunction, limits: Limits) -> None:
    share, scratch_start, scratch_bytes = function.settings
    item = function.work_item("global_id")
    function.start += item * share
    function.stop = intrinsic("smin", function.start + share, function.stop)
    function.scratch_start = scratch_start + item * scratch_bytes
    emitters = maths.EMITTERS if limits.float64 else emit.EMITTERS  # the inlined `power` works in float64
    vectors.write(kernel, function, emitters, limits.register_bytes)


def schedule(launch: Launch, frame: Frame, built: Built, limits: Limits) -> Schedule:
    chunks = vectors.chunks(launch, partials_allowance(limits))
    items = 1 if launch.kernel.ordered else min(limits.compute_units * ITEMS_PER_UNIT, 1 + launch.cost // ITEM_COST)
    if launch.scratch_bytes:
        affordable = max(limits.compute_units, SCRATCH_BYTES // launch.scratch_bytes)
        items = max(1, min(items, launch.points, affordable, limits.allocation_bytes // 2 // launch.scratch_bytes))
    scratch = abi.FAILURE_BYTES + chunks.partial_bytes(launch), launch.scratch_bytes

    def dispatches() -> Iterator[Dispatch]:
        for phase, tasks, cost in chunks.phases(launch):
            for part in slices(tasks, cost, limits, limits.compute_units, tasks):
                share = vectors.share_size(len(part), items)
                yield Dispatch(part, phase, (share, *scratch), -(-len(part) // share), 1)

    return Schedule(dispatches(), chunks, items * launch.scratch_bytes)
