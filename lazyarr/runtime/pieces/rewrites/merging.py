"""Any part of a sorted line, from sorted runs of it that lie in a temporary store.

Every `spacing`-th element of each run is a sample. The order of the samples tells, to within a spacing, where in each
run a rank begins. So a part is read and sorted by itself, on any worker, and a median reads next to nothing.
"""

from __future__ import annotations

from bisect import bisect_left
from functools import lru_cache
from itertools import product
from math import prod
from typing import Any

import numpy

from lazyarr.devices import order_statistics
from lazyarr.runtime.pieces.temps import Staged, Temp
from lazyarr.scheduler.boxes import Box, extents, replaced
from lazyarr.scheduler.operations import DType, NDArray

ORDER_BYTES = 12  # that a stable `argsort` takes for an element
POSITION_BYTES = ORDER_BYTES + 8  # and with its position


class Merged(Staged):
    """The sorted values; or their `positions`, if those lie beside the runs. Equal values keep their order."""

    def __init__(
        self, runs: Temp, samples: Temp, positions: Temp | None, axis: int, length: int, spacing: int, is_stable: bool
    ) -> None:
        self._runs, self._samples, self._positions, self.axis = runs, samples, positions, axis
        self.sinks = [each for each in (runs, samples, positions) if each]
        self.shape, self.dtype = runs.shape, (positions or runs).dtype
        self._length, self._spacing, self._is_stable = length, spacing, is_stable
        self._count = -(-runs.shape[axis] // length)  # of runs
        self._runs_of_samples = lru_cache(1)(self._sort_samples)

    def __reduce__(self) -> tuple[Any, ...]:
        temps = self._runs, self._samples, self._positions
        return Merged, (*temps, self.axis, self._length, self._spacing, self._is_stable)

    def cost(self, box: Box) -> int:
        lines = prod(extents(box)) // len(box[self.axis])
        return lines * self._elements(box[self.axis][-1] - box[self.axis][0] + 1) * self.dtype.itemsize

    def workspace(self, box: Box) -> int:
        itemsize, ranks = self._runs.dtype.itemsize, box[self.axis]
        sorting = self._elements(min(ranks[-1] - ranks[0] + 1, self._length)) * (
            itemsize + POSITION_BYTES * bool(self._positions)
        )
        return sorting + self._samples.shape[self.axis] * (itemsize + ORDER_BYTES)

    def _elements(self, ranks: int) -> int:
        """That are read for so many."""
        return min(ranks + 2 * self._count * self._spacing, self.shape[self.axis])

    def read(self, box: Box, out: NDArray) -> None:
        lines = numpy.moveaxis(out, self.axis, -1)
        for index, line in zip(numpy.ndindex(lines.shape[:-1]), _lines(box, self.axis), strict=True):
            ranks, step = box[self.axis], max(1, self._length // box[self.axis].step)
            for start in range(0, len(ranks), step):
                lines[index][start : start + step] = self.part(line, ranks[start : start + step])

    def part(self, line: Box, ranks: range) -> NDArray:
        order, spacing = self._runs_of_samples(line), self._spacing
        before = numpy.bincount(order[: ranks[0] // spacing], minlength=self._count)
        upto = before + numpy.bincount(
            order[ranks[0] // spacing : ranks[-1] // spacing + 1 + self._count], minlength=self._count
        )
        starts, skipped = numpy.arange(self._count) * self._length, numpy.maximum(before - 1, 0) * spacing
        stops = numpy.minimum(starts + upto * spacing, self.shape[self.axis])
        parts = list(filter(None, map(range, (starts + skipped).tolist(), stops.tolist())))
        wanted = slice(ranks[0] - int(skipped.sum()), ranks[-1] + 1 - int(skipped.sum()), ranks.step)
        values = self._joined(self._runs, line, parts)
        if self._positions:
            return self._joined(self._positions, line, parts)[values.argsort(stable=True)[wanted]]
        values.sort(stable=self._is_stable)
        return values[wanted]

    def _sort_samples(self, line: Box) -> NDArray:
        """The run of each, in their order."""
        order = self._joined(self._samples, line, [range(self._samples.shape[self.axis])]).argsort(stable=True)
        order //= self._length // self._spacing
        return order

    def _joined(self, temp: Temp, line: Box, parts: list[range]) -> NDArray:
        values, start = numpy.empty(sum(map(len, parts)), temp.dtype), 0
        boxes = [replaced(line, self.axis, part) for part in parts]
        temp.read_all(
            [(box, values[start : (start := start + len(box[self.axis]))].reshape(extents(box))) for box in boxes]
        )
        return values


class Statistics(Staged):
    """Medians or quantiles of lines along the last axis. That axis then has one element for each quantile."""

    def __init__(self, merged: Merged, count: int, dtype: DType, options: dict[str, Any]) -> None:
        self._merged, self._options = merged, options
        self.sinks, self.shape, self.dtype = merged.sinks, (*merged.shape[:-1], count), dtype

    def workspace(self, box: Box) -> int:
        return self._merged.workspace(replaced(box, len(box) - 1, range(1)))

    def read(self, box: Box, out: NDArray) -> None:
        for index, line in zip(numpy.ndindex(out.shape[:-1]), _lines(box, len(box) - 1), strict=True):
            out[index] = self._of(line)[0, box[-1]]

    def _of(self, line: Box) -> NDArray:
        def at(rank: int) -> Any:
            return self._merged.part(line, range(rank, rank + 1))[0]

        def picked(ranks: NDArray) -> NDArray:
            return numpy.array([list(map(at, ranks.reshape(-1).tolist()))], self._merged.dtype)

        count = length = self._merged.shape[-1]
        if numpy.isnan(at(length - 1)):
            count = bisect_left(range(length), True, key=lambda rank: numpy.isnan(at(rank)))
        return order_statistics.of_sorted(picked, length, numpy.array([[count]]), self.dtype, **self._options)


def _lines(box: Box, axis: int) -> product[Box]:
    """Each as a box of one element."""
    return product(*([range(at, at + 1) for at in part] for part in replaced(box, axis, range(1))))
