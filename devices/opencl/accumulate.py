"""The GPU's shape for a write through indices that adds. Its work is in proportion to its points.

Each task lists its element and its own number. The list is sorted by element, stably, and one work-item adds up each
element's run. So sums are taken in NumPy's order, the same in each run, and in any dtype. Integers of 32 or 64 bits
give one sum in any order, so they are added atomically instead.
"""

from __future__ import annotations

from collections.abc import Iterator
from enum import IntEnum
from functools import partial

from lazyarr.devices.codegen import abi
from lazyarr.devices.codegen.values import I64, U32, U64, Pointer, Value, Variable, intrinsic
from lazyarr.devices.opencl import flat, radix
from lazyarr.devices.opencl.c import CFunction
from lazyarr.devices.opencl.hardware import Limits
from lazyarr.devices.opencl.queue import Built, DeviceBuffer, Queue
from lazyarr.devices.opencl.radix import Region
from lazyarr.devices.opencl.scatter import place_of, written_place
from lazyarr.devices.opencl.schedule import Dispatch, Interlude, Schedule, partials_allowance, slices
from lazyarr.scheduler.kernel import Kernel, Launch

SORTED_POINTS = 1 << 20  # at once, which also bounds how long one work-item's run can take
NUMBER_BYTES = 3  # the low ones of an entry; its element has the other five
ENTRY_BYTES = 8


class Round(IntEnum):
    LIST = 0
    ADD = 1


def write(kernel: Kernel, function: CFunction, limits: Limits) -> None:
    body, (only,) = flat.FlatBody(kernel, function), kernel.passes
    (store,), number, count = only.stores, function.work_item("global_id"), function.stop - function.start
    if _is_atomic(kernel):
        with function.when(number < count):
            scope, _ = place_of(body, store, function.start + number)
            cursor = scope.cursors[store.access]
            assert isinstance(cursor, Pointer)
            assert store.moved_by is not None
            _add_atomically(function, cursor + scope.real(store.moved_by).to(I64), scope.real(store.value))
        return
    entries, low, shift = function.buffer(None, function.settings[0], I64), function.settings[1], 8 * NUMBER_BYTES
    with function.when(function.phase.eq(Round.LIST) & (number < count)):
        _, place = place_of(body, store, function.start + number)
        (entries + number).store(place - low << shift | number)
    with function.when(function.phase.eq(Round.ADD) & (number < count)):
        element, before = (
            (entries + each).load() >> shift for each in (number, intrinsic("smax", number - 1, number.like(0)))
        )
        position = Variable(number)
        with function.when(number.eq(0) | before.ne(element)), function.repeat() as again:
            task = function.start + ((entries + position.get()).load() & (1 << shift) - 1)
            body.store(place_of(body, store, task)[0], store)
            position.set(following := position.get() + 1)
            again.set(
                (following < count) & ((entries + intrinsic("smin", following, count - 1)).load() >> shift).eq(element)
            )


def _is_atomic(kernel: Kernel) -> bool:
    (store,) = kernel.passes[0].stores
    dtype = kernel.values[store.value].dtype
    return dtype.kind in "iu" and dtype.itemsize >= 4 and store.access not in kernel.swapped


def _add_atomically(function: CFunction, place: Pointer, term: Value) -> None:
    """OpenCL 1.2 promises atomics of 32 bits only, so whoever overflows a low half carries one into the high half."""
    halves, low = place.of(U32), term.to(U32)
    before = function.atomic("add", halves, low)
    if term.dtype.itemsize == 8:
        high = (term >> 32).to(U32) + (before + low < before).to(U32)
        with function.when(high.ne(0)):
            function.atomic("add", halves + 1, high)


def schedule(launch: Launch, target_size: int, built: Built, limits: Limits) -> Schedule:
    words, group = flat.divisors(launch.kernel, launch.extents), flat.group_size(built)
    if _is_atomic(launch.kernel):
        parts = slices(launch.points, launch.cost, limits, group, flat.MAX_ITEMS)
        return Schedule((Dispatch(part, Round.ADD, (), len(part), group) for part in parts), further_words=words)
    offset = written_place(launch).offset
    key_bytes = range(NUMBER_BYTES, NUMBER_BYTES + -(-flat.bits_for(target_size) // 8))
    most = min(launch.points, SORTED_POINTS, max(partials_allowance(limits) // ENTRY_BYTES, 1))
    first, second, table = (abi.FAILURE_BYTES + each * most * ENTRY_BYTES for each in range(3))
    listed = second if len(key_bytes) % 2 else first  # so that the last pass writes to the first

    def sort(count: int, queue: Queue, workspace: DeviceBuffer) -> None:
        source, *targets, counts = (Region(workspace, start) for start in (listed, first, second, table))
        radix.Sorter(queue, U64).sort(1, count, key_bytes, source, (targets[0], targets[1]), counts)

    def dispatches() -> Iterator[Dispatch | Interlude]:
        for part in slices(launch.points, launch.cost, limits, group, most):
            yield Dispatch(part, Round.LIST, (listed, -offset), len(part), group)
            yield partial(sort, len(part))
            yield Dispatch(part, Round.ADD, (first,), len(part), group)

    nbytes = 2 * most * ENTRY_BYTES + radix.table_bytes(1, most, limits)
    return Schedule(dispatches(), workspace_bytes=nbytes, further_words=words)
