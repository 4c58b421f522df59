"""How a ragged batch's values are divided into rows, and the sums over those rows.

Offsets are known on the host, as a shape is. The indices that follow from them are made there once, and shared by all
that is computed from the batch.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy

from lazyarr.graph.array import Array
from lazyarr.graph.conversion import array
from lazyarr.ops import reductions
from lazyarr.ops.creation import arange, zeros
from lazyarr.ops.elementwise import where
from lazyarr.ops.indexing import take
from lazyarr.ops.joining import concatenate
from lazyarr.ops.ufuncs import add
from lazyarr.scheduler.operations import DType, NDArray

BLOCK = 8  # floats that are added from left to right; NumPy adds up to 16 so
SPREAD = 4  # the rows that are reduced together differ by less than this factor in length


class _Group(NamedTuple):
    """Rows of at most `width` blocks: a column of the first block of each, and one of their counts."""

    firsts: Array
    counts: Array
    width: int


class _Blocks(NamedTuple):
    """`owners` has each value's block, and `places` each row's position among those of all the groups."""

    owners: Array
    total: int
    groups: list[_Group]
    places: Array


def offsets_of(lengths: NDArray) -> NDArray:
    return numpy.concatenate([[0], numpy.cumsum(lengths)], dtype=numpy.int64)


def indices(data: NDArray) -> Array:
    """Narrow if they can be, which halves what a kernel reads."""
    return array(data, numpy.int32 if data.max(initial=0) < 2**31 else numpy.int64)


class Partition:
    def __init__(self, offsets: NDArray) -> None:
        self.offsets, self.lengths = offsets, numpy.diff(offsets)
        self.offsets.flags.writeable = self.lengths.flags.writeable = False

    def __len__(self) -> int:
        return len(self.lengths)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Partition) and numpy.array_equal(self.offsets, other.offsets))

    def __reduce__(self) -> tuple[type, tuple[NDArray]]:
        return Partition, (self.offsets,)

    @cached_property
    def owners(self) -> Array:
        """The row of each value."""
        return indices(numpy.arange(len(self)).repeat(self.lengths))

    @cached_property
    def _blocks(self) -> _Blocks:
        counts = -(-self.lengths // BLOCK)
        firsts = offsets_of(counts)
        sizes = numpy.full(firsts[-1], BLOCK)
        sizes[firsts[1:][counts > 0] - 1] = (self.lengths[counts > 0] - 1) % BLOCK + 1
        levels = numpy.searchsorted(SPREAD ** numpy.arange(31), counts)
        members = [numpy.flatnonzero(levels == level) for level in numpy.unique(levels)]
        groups = [
            _Group(indices(firsts[rows, None]), indices(counts[rows, None]), int(counts[rows].max(initial=1)))
            for rows in members
        ]
        places = numpy.empty(len(self), numpy.int64)
        places[numpy.concatenate(members)] = numpy.arange(len(self))
        return _Blocks(indices(numpy.arange(len(sizes)).repeat(sizes)), len(sizes), groups, indices(places))

    def sums(self, values: Array, dtype: DType) -> Array:
        """Of each row, in this dtype. The work that makes the values fuses into the first kernel.

        Adding a long row of floats from left to right would lose digits. So that kernel adds short blocks, whose sums
        get the accuracy of any reduction. Rows of like length are reduced together, so none is padded to the longest.
        """
        terms = values.astype(dtype, copy=False)
        if dtype.kind not in "fc" or self.lengths.max(initial=0) <= BLOCK:
            return _added(terms, self.owners, len(self))
        owners, count, groups, places = self._blocks
        partials, totals = _added(terms, owners, count + 1), []  # the last stays zero, for the ends of shorter rows
        for firsts, counts, width in groups:
            steps = arange(width)
            rows = take(partials, where(steps < counts, firsts + steps, count), 0, mode="clip")
            totals.append(reductions.sum(rows, 1))
        return totals[0] if len(totals) == 1 else take(concatenate(totals), places, 0)


def _added(terms: Array, owners: Array, count: int) -> Array:
    totals = zeros((count, *terms.shape[1:]), terms.dtype, device=terms._cell.node.device)
    add.at(totals, owners, terms)
    return totals
