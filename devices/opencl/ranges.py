"""The shape for a device that is a processor: a few work-items, each running vector loops over a range of tasks."""

from __future__ import annotations

from collections.abc import Iterator

from lazyarr.devices.codegen import abi, processors, vectors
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
    processors.write(kernel, function, function.emitters, limits.register_bytes)


def schedule(launch: Launch, target_size: int, built: Built, limits: Limits) -> Schedule:
    items = 1 if launch.kernel.ordered else min(limits.compute_units * ITEMS_PER_UNIT, 1 + launch.cost // ITEM_COST)
    workers = min(items, limits.compute_units)
    chunks, phases, scratch_bytes, further_words = processors.work(launch, workers, partials_allowance(limits))
    if scratch_bytes:
        affordable = max(limits.compute_units, SCRATCH_BYTES // scratch_bytes)
        items = max(1, min(items, phases[0][1], affordable, limits.allocation_bytes // 2 // scratch_bytes))
    scratch = abi.FAILURE_BYTES + chunks.partial_bytes(launch), scratch_bytes

    def dispatches() -> Iterator[Dispatch]:
        for phase, tasks, cost in phases:
            for part in slices(tasks, cost, limits, limits.compute_units, tasks):
                share = vectors.share_size(len(part), items)
                yield Dispatch(part, phase, (share, *scratch), -(-len(part) // share), 1)

    return Schedule(dispatches(), chunks, items * scratch_bytes, further_words=further_words)
