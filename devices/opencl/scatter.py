"""Writes through indices on a GPU, where of several writes to one element the last must stay.

Each task bids its number for its element, in a table in the workspace, and the highest bidder writes.
"""

from __future__ import annotations

from collections.abc import Iterator
from enum import IntEnum

from lazyarr.devices.base import Frame
from lazyarr.devices.codegen.values import U32
from lazyarr.devices.opencl import teams
from lazyarr.devices.opencl.c import CFunction
from lazyarr.devices.opencl.hardware import Limits
from lazyarr.devices.opencl.queue import Built
from lazyarr.devices.opencl.schedule import Dispatch, Schedule, slices
from lazyarr.scheduler.kernel import Kernel, Launch

FEW_TASKS = 256  # one work-item does so many in order, with no table
MAX_TABLE = 1 << 26  # entries; a larger array is written one part at a time


class Round(IntEnum):
    IN_ORDER = 0
    CLEAR = 1
    BID = 2
    WRITE = 3


def write(kernel: Kernel, function: CFunction, limits: Limits) -> None:
    body, (only,) = teams.FlatBody(kernel, function), kernel.passes
    (store,) = only.stores
    assert store.moved_by is not None
    table, (low, entries, _), phase = function.buffer(None, body.partials, U32), function.settings, function.phase
    first = function.start + function.work_item("global_id")
    with function.loop(first, function.stop, function.work_item("global_size")) as task:
        indices = body.indices(range(kernel.outer), task)
        scope = body.enter_all(body.outside, indices)
        body.hoist(scope, [only])
        moves = (index * body.strides[store.access][loop] for loop, index in indices.items())
        place, bid = sum(moves, scope.values[store.moved_by]) - low, (task - function.start).to(U32)
        with function.when(phase.eq(Round.IN_ORDER)):
            body.store(scope, store)
        with function.when((place >= 0) & (place < entries)):
            with function.when(phase.eq(Round.CLEAR)):
                function.atomic("xchg", table + place, bid.like(0))
            with function.when(phase.eq(Round.BID)):
                function.atomic("max", table + place, bid)
            with function.when(phase.eq(Round.WRITE)), function.when((table + place).load().eq(bid)):
                body.store(scope, store)


def schedule(launch: Launch, frame: Frame, built: Built, limits: Limits) -> Schedule:
    target, _, offset, _, _ = launch.places[launch.kernel.passes[0].stores[0].access]
    assert target is not None
    size, words, group = frame.instructions[target].size, teams.reciprocals(launch), teams.group_size(built)
    entries = min(size, MAX_TABLE, limits.allocation_bytes // 8)
    if launch.points <= FEW_TASKS:
        return Schedule([Dispatch(range(launch.points), Round.IN_ORDER, (), 1, 1)], further_words=words)

    def dispatches() -> Iterator[Dispatch]:
        for part in slices(launch.points, launch.cost, limits, group, teams.MAX_ITEMS):
            for low in range(-offset, size - offset, entries):
                for each in Round.CLEAR, Round.BID, Round.WRITE:
                    yield Dispatch(part, each, (low, entries), len(part), group)

    return Schedule(dispatches(), workspace_bytes=4 * entries, further_words=words)
