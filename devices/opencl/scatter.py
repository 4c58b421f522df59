"""The GPU's shape for a write through indices, where of several writes to one element the last must stay.

Each task bids its number for its element, and the highest bidder writes. The bids are kept in a hash table in
the workspace, whose entries are a key (0 for none) and a bid, of 32 bits each.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from lazyarr.devices.codegen.scope import Scope
from lazyarr.devices.codegen.values import I64, U32, Pointer, Value, Variable
from lazyarr.devices.opencl import flat
from lazyarr.devices.opencl.c import CFunction
from lazyarr.devices.opencl.hardware import Limits
from lazyarr.devices.opencl.queue import Built
from lazyarr.devices.opencl.schedule import Dispatch, Schedule, partials_allowance, slices
from lazyarr.scheduler.kernel import Kernel, Launch, Place, Store

ENTRY_BYTES = 8
KEYS = (1 << 32) - 1  # a larger array is written one part at a time
SCRAMBLE = 0x9E3779B1  # near 2**32 over the golden ratio, which spreads runs of keys evenly


class Round(IntEnum):
    CLEAR = 0
    BID = 1
    WRITE = 2


def write(kernel: Kernel, function: CFunction, limits: Limits) -> None:
    body, (only,) = flat.FlatBody(kernel, function), kernel.passes
    (store,) = only.stores
    table, (low, keys, bits), phase = function.buffer(None, body.partials, U32), function.settings, function.phase
    number = function.work_item("global_id")
    task = function.start + number
    with function.when(phase.eq(Round.CLEAR) & (task < function.stop)):
        for half in range(2):
            (table + task * 2 + half).store(function.constant(0, U32))
    with function.when(phase.ne(Round.CLEAR) & (task < function.stop)):
        scope, place = place_of(body, store, task)
        place, bid = place - low, number.to(U32)
        with function.when((place >= 0) & (place < keys)), _highest_bid(function, table, bits, place) as highest:
            with function.when(phase.eq(Round.BID)):
                function.atomic("max", highest, bid)
            with function.when(phase.eq(Round.WRITE)), function.when(highest.load().eq(bid)):
                body.store(scope, store)


def place_of(body: flat.FlatBody, store: Store, task: Value) -> tuple[Scope, Value]:
    """A task's values, and its element, counted from the start of the store's access."""
    assert store.moved_by is not None
    indices = body.indices(range(body.kernel.outer), task)
    scope = body.enter_all(body.outside, indices)
    body.hoist(scope, body.kernel.passes)
    moves = (index * body.strides[store.access][loop] for loop, index in indices.items())
    return scope, sum(moves, scope.real(store.moved_by).to(I64))


def written_place(launch: Launch) -> Place:
    return launch.places[launch.kernel.passes[0].stores[0].access]


@contextmanager
def _highest_bid(function: CFunction, table: Pointer, bits: Value, place: Value) -> Iterator[Pointer]:
    """Run the block on the place's entry, or on the first free one after its home, which it then takes."""
    key = place.to(U32) + 1
    slot = Variable((key * SCRAMBLE).to(I64) >> 32 - bits)
    with function.repeat() as again:
        entry = table + (slot.get() & (function.index(1) << bits) - 1) * 2
        found = function.atomic("cmpxchg", entry, key.like(0), key)
        is_taken = found.ne(0) & found.ne(key)
        with function.when(~is_taken):
            yield entry + 1
        slot.set(slot.get() + 1)
        again.set(is_taken)


def schedule(launch: Launch, target_size: int, built: Built, limits: Limits) -> Schedule:
    offset, group = written_place(launch).offset, flat.group_size(built)
    affordable = max(partials_allowance(limits) // ENTRY_BYTES, 2).bit_length() - 1
    bits = min(flat.bits_for(2 * launch.points), affordable)
    entries = 1 << bits  # never over half full

    def dispatches() -> Iterator[Dispatch]:
        for part in slices(launch.points, launch.cost, limits, group, entries // 2):
            for low in range(-offset, target_size - offset, KEYS):
                for each, tasks in (Round.CLEAR, range(entries)), (Round.BID, part), (Round.WRITE, part):
                    yield Dispatch(tasks, each, (low, KEYS, bits), len(tasks), group)

    words = flat.divisors(launch.kernel, launch.extents)
    return Schedule(dispatches(), workspace_bytes=ENTRY_BYTES * entries, further_words=words)
