"""The GPU's shape for a kernel without passes. Neighbouring work-items take neighbouring points.

If an operand lies across the result's order, the points are taken in square patches, so that a work-group
reads whole runs of that operand too.
"""

from __future__ import annotations

import operator
from functools import reduce
from math import prod

from lazyarr.devices.codegen.values import Value
from lazyarr.devices.opencl import flat
from lazyarr.devices.opencl.c import CFunction
from lazyarr.devices.opencl.hardware import Limits
from lazyarr.devices.opencl.queue import Built
from lazyarr.devices.opencl.schedule import Dispatch, Schedule, slices
from lazyarr.scheduler.kernel import Kernel, Launch, Stride

POINTS_PER_ITEM = 4  # of a light kernel, since it takes several loads at once to keep memory busy
PATCH_BITS = 8


def write(kernel: Kernel, function: CFunction, limits: Limits) -> None:
    body, (only,) = flat.FlatBody(kernel, function), kernel.passes
    group, count = function.work_item("local_size"), _points_per_item(kernel)
    first = function.start + function.work_item("group_id") * group * count + function.work_item("local_id")

    def run(tasks: list[Value]) -> Value:
        """Run the tasks if they all exist."""
        points = [_point(body, task) for task in tasks]
        exist = reduce(operator.and_, [exists for _, exists in points])
        with function.when(exist):
            body.step_together([body.enter_all(body.outside, indices) for indices, _ in points], only)
        return exist

    ran = run([first + group * number for number in range(count)])
    if count > 1:
        with function.when(~ran), function.loop(0, count) as number:
            run([first + group * number])


def schedule(launch: Launch, target_size: int, built: Built, limits: Limits) -> Schedule:
    kernel, extents, group = launch.kernel, list(launch.extents), flat.group_size(built)
    tasks, settings = launch.points, [0, 0]
    if (crossing := _crossing_loop(kernel)) is not None:
        # A square, unless one side is too short for that.
        across = min(max(PATCH_BITS // 2, PATCH_BITS - flat.bits_for(extents[crossing])), flat.bits_for(extents[-1]))
        settings = [across, PATCH_BITS - across]
        for loop, bits in zip((kernel.outer - 1, crossing), settings, strict=True):
            extents[loop] = max(-(-extents[loop] >> bits), 2 if loop else 1)
        tasks = prod(extents) << PATCH_BITS
    per_group = group * _points_per_item(kernel)
    dispatches = (
        Dispatch(part, 0, tuple(settings), -(-len(part) // per_group) * group, group)
        for part in slices(tasks, launch.cost, limits, limits.compute_units * flat.ITEMS_PER_UNIT, flat.MAX_ITEMS)
    )
    return Schedule(dispatches, further_words=flat.divisors(kernel, extents))


def _points_per_item(kernel: Kernel) -> int:
    return POINTS_PER_ITEM if len(kernel.values) <= flat.LIGHT_VALUES and kernel.outer else 1


def _crossing_loop(kernel: Kernel) -> int | None:
    """A loop, other than the last, along which an access that strides over the last has its neighbours."""
    crossing = (each for each in kernel.accesses if Stride.ONE in each and each[-1] is Stride.OTHER)
    return next((strides.index(Stride.ONE) for strides in crossing), None)


def _point(body: flat.FlatBody, task: Value) -> tuple[dict[int, Value], Value]:
    """A task's index in each loop, and whether there is such a point."""
    function, loops, crossing = body.function, range(body.kernel.outer), _crossing_loop(body.kernel)
    exists = task < function.stop
    if crossing is None:
        return body.indices(loops, task), exists
    indices = body.indices(loops, task >> PATCH_BITS)
    for loop, bits in zip((loops[-1], crossing), function.settings, strict=False):
        indices[loop] = indices[loop] << bits | task & (function.index(1) << bits) - 1
        exists &= indices[loop] < body.extents[loop]
        task >>= bits
    return indices, exists
