"""The GPU's shape for a write through indices that adds. Each element has one work-item as its owner.

Every work-item walks all the points, and adds those that land on its own elements. So sums are taken in NumPy's order,
the same in each run, and in any dtype; atomic additions would be faster, and none of that.
"""

from __future__ import annotations

from lazyarr.devices.base import Frame
from lazyarr.devices.opencl import flat
from lazyarr.devices.opencl.c import CFunction
from lazyarr.devices.opencl.hardware import Limits
from lazyarr.devices.opencl.queue import Built
from lazyarr.devices.opencl.scatter import place_of
from lazyarr.devices.opencl.schedule import Dispatch, Schedule
from lazyarr.scheduler.kernel import Kernel, Launch

POINTS_PER_OWNER = 256
DISPATCH_POINTS = 1 << 20


def write(kernel: Kernel, function: CFunction, limits: Limits) -> None:
    body, (only,) = flat.FlatBody(kernel, function), kernel.passes
    (store,), owner, last_owner = only.stores, function.work_item("global_id"), function.settings[0]
    with function.when(owner <= last_owner), function.loop(function.start, function.stop) as task:
        scope, place = place_of(body, store, task)
        with function.when((place & last_owner).eq(owner)):
            body.store(scope, store)


def schedule(launch: Launch, frame: Frame, built: Built, limits: Limits) -> Schedule:
    wanted = min(-(-launch.points // POINTS_PER_OWNER), limits.compute_units * flat.GROUP_SIZE)
    owners = 1 << wanted.bit_length() - 1
    parts = (range(launch.points)[start:][:DISPATCH_POINTS] for start in range(0, launch.points, DISPATCH_POINTS))
    dispatches = (Dispatch(part, 0, (owners - 1,), owners, flat.group_size(built)) for part in parts)
    return Schedule(dispatches, further_words=flat.divisors(launch.kernel, launch.extents))
