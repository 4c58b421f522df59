"""Dispatching a hand-written kernel whose tasks are independent, in the shape that suits the device.

On a GPU a work-item has one task, so that neighbours have neighbouring ones. On a processor it has a long run of them.
The body goes from `FIRST_TASK` to `STOP_TASK`, and its own words are `ARGUMENT(0)`, `ARGUMENT(1)` and so on.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from lazyarr.devices.codegen import abi
from lazyarr.devices.opencl import flat, ranges
from lazyarr.devices.opencl.hardware import Limits
from lazyarr.devices.opencl.queue import Built, DeviceBuffer, Queue
from lazyarr.devices.opencl.schedule import slices
from lazyarr.devices.opencl.source import Source, fixed_source

HEAD_WORDS = 3  # start, stop, and the tasks of a work-item


def source(file: str, names: Mapping[str, object], words: int, buffers: int, limits: Limits) -> Source:
    share = "WORD(2)" if limits.is_processor else "1"
    common = {
        "FIRST_TASK": f"(WORD(0) + (long)get_global_id(0) * {share})",
        "STOP_TASK": f"min(FIRST_TASK + {share}, WORD(1))",
        "ARGUMENT(n)": f"WORD({HEAD_WORDS} + (n))",
    }
    return fixed_source(file, {**common, **names}, HEAD_WORDS + words, buffers, limits)


def run(
    queue: Queue, built: Built, tasks: int, cost: int, words: Sequence[int], buffers: Sequence[DeviceBuffer | None]
) -> None:
    """`cost` is that of one task, in additions. The first buffer is the workspace."""
    limits = queue.limits
    for part in slices(tasks, tasks * cost, limits, limits.compute_units * flat.ITEMS_PER_UNIT, flat.MAX_ITEMS):
        share, group = 1, flat.group_size(built)
        if limits.is_processor:
            items = min(limits.compute_units * ranges.ITEMS_PER_UNIT, 1 + len(part) * cost // ranges.ITEM_COST)
            share, group = -(-len(part) // items), 1
        queue.launch(built, abi.pack([part.start, part.stop, share, *words]), buffers, 0, -(-len(part) // share), group)
