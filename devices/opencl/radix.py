"""A stable radix sort of contiguous lines, a byte of the keys at a time. It allocates nothing."""

from __future__ import annotations

from enum import IntFlag
from functools import partial
from typing import NamedTuple

from lazyarr.devices.codegen import abi
from lazyarr.devices.opencl import flat, ordering
from lazyarr.devices.opencl.hardware import Limits
from lazyarr.devices.opencl.queue import Built, DeviceBuffer, Queue
from lazyarr.devices.opencl.schedule import partials_allowance, slices
from lazyarr.devices.opencl.source import Source, fixed_source
from lazyarr.scheduler.operations import DType

WORDS = 10
DIGITS = 256
ROW_BYTES = 8 * DIGITS
GROUPS_PER_UNIT = 4
MIN_SEGMENT = 4096
MAX_SEGMENT = 1 << 22  # which a work-group gets through well within a watchdog's time
ELEMENT_COST = 20


class Phase(IntFlag):
    COUNTING = 1
    MOVING = 2
    SUMMING = 4


class Region(NamedTuple):
    buffer: DeviceBuffer
    start: int = 0  # in bytes


def table_bytes(lines: int, length: int, limits: Limits) -> int:
    segments = _segments(lines, length, limits)
    return lines * (segments + 1) * ROW_BYTES if segments > 1 else 0


def _segments(lines: int, length: int, limits: Limits) -> int:
    filling = min(limits.compute_units * GROUPS_PER_UNIT // lines, length // MIN_SEGMENT)
    affordable = partials_allowance(limits) // (lines * ROW_BYTES) - 1
    return max(1, min(max(filling, -(-length // MAX_SEGMENT)), affordable))


class Sorter:
    """If it `has_indices`, each element's first position in its line moves with it."""

    def __init__(self, queue: Queue, dtype: DType, has_indices: bool = False) -> None:
        def built(is_alone: bool) -> Built:
            key = dtype, has_indices, is_alone
            return queue.built(("radix", *key), partial(_source, *key, queue.limits))

        self._queue, self._group, self._local_bytes = queue, 1, 0
        if not queue.limits.is_processor:
            self._built = built(is_alone=False)
            words = (self._built.local_bytes - ROW_BYTES) // (4 * DIGITS)  # of 32 work-items' bits, for each digit
            if words > 0:
                self._group = min(flat.group_size(self._built), 32 << words.bit_length() - 1)
                self._local_bytes = ROW_BYTES + 4 * DIGITS * -(-self._group // 32)
        if not self._local_bytes:
            self._built = built(is_alone=True)

    def sort(
        self,
        lines: int,
        length: int,
        key_bytes: range,
        source: Region,
        targets: tuple[Region, Region],
        table: Region,
        indices: tuple[DeviceBuffer, ...] = (),
    ) -> None:
        """The passes take turns at the two `targets` and the two `indices`. The last writes to the first of each."""
        limits = self._queue.limits
        segments = _segments(lines, length, limits)
        phases = [(Phase.COUNTING | Phase.MOVING, lines)]
        if segments > 1:
            summing = Phase.SUMMING, -(-lines * DIGITS // self._group)
            phases = [(Phase.COUNTING, lines * segments), summing, (Phase.MOVING, lines * segments)]
        cost, filling = lines * length * ELEMENT_COST, limits.compute_units * GROUPS_PER_UNIT
        for byte in key_bytes:
            turn = (key_bytes[-1] - byte) % 2
            target = targets[turn]
            words = [length, segments, -(-length // segments), byte, source.start, target.start, table.start, lines]
            buffers = [table.buffer, source.buffer, target.buffer, *(indices if turn else indices[::-1])]
            for phase, groups in phases:
                for part in slices(groups, cost, limits, filling, max(flat.MAX_ITEMS // self._group, 1)):
                    packed, items = abi.pack([part.start, phase, *words]), len(part) * self._group
                    self._queue.launch(self._built, packed, buffers, self._local_bytes, items, self._group)
            source = target


def _source(dtype: DType, has_indices: bool, is_alone: bool, limits: Limits) -> Source:
    """A work-item that `is_alone` in its group keeps its counts in private memory."""
    names = {
        "HAS_INDICES": int(has_indices),
        "IS_ALONE": int(is_alone),
        **{str(each.name): each.value for each in Phase},
    }
    return fixed_source("radix.cl", {**ordering.macros(dtype), **names}, WORDS, 2 + 2 * has_indices, limits)
