"""Padding in a processor's tiles, with no padded copy and no test in the innermost loop.

A block's terms are cut into *runs*, along which no row's guards change their sign. A tile at an edge makes *segments*
of those: it joins the runs that all its rows read, and drops those that none does. In the rest, a row that is outside
reads zeros instead.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import reduce

from lazyarr.devices.codegen.products import Product
from lazyarr.devices.codegen.scope import Scope
from lazyarr.devices.codegen.tables import INDEX_LANES, Table
from lazyarr.devices.codegen.tiling import WINDOW, Scratch, Tile
from lazyarr.devices.codegen.values import I64, Pointer, Value, Variable, where


class Edges:
    """A segment has its first term, its end, and for each of the tile's rows whether that is outside."""

    def __init__(self, product: Product, rows: Table, terms: Table, scratch: Scratch[Pointer], height: int) -> None:
        load, self.parts = product.left, product.parts
        self.load, self.rows, self.terms, self.height = load, rows, terms, height
        self.zeros, self.cuts, self.segments = scratch.zeros, scratch.cuts.of(I64), scratch.segments.of(I64)
        self.function = function = self.zeros.function
        # For each guard, the least that any row adds to it, and the least that any term does.
        self.least = {guard: (rows.least(guard), terms.least(guard)) for guard in load.guards}
        self.surveyed = function.reserve(I64, INDEX_LANES * len(load.guards))  # the rows that the segments are for
        self.runs, self.count = Variable(function.index(0)), Variable(function.index(0))

    def clear(self, tile: Tile) -> None:
        with self.function.loop(0, (WINDOW + tile.columns) * self.parts, tile.lanes) as place:
            (self.zeros + place).store(self.function.constant(0, self.zeros.dtype, tile.lanes))

    def cut(self, scope: Scope, depth: Value) -> None:
        """Into runs. `cuts` first says which terms differ from the one before, and then lists those."""
        function, cuts = self.function, self.cuts

        def marks(term: Value) -> Iterator[Value]:
            yield self.terms.at(self.load.access, term, INDEX_LANES) & -WINDOW
            for guard, (by_rows, _) in self.least.items():
                yield _below_zero(self.terms.at(guard, term, INDEX_LANES) + (scope.position(guard) + by_rows))

        with function.loop(1, depth, INDEX_LANES) as term:
            (cuts + term).store(_either(map(operator.xor, marks(term - 1), marks(term))))
        self.surveyed.store(function.constant(1, I64, INDEX_LANES))  # which no rows match
        cuts.store(function.index(0))
        self.runs.set(1)
        with function.loop(1, depth) as term:
            differs = (cuts + term).load().ne(0)
            (cuts + self.runs.get()).store(term)
            self.runs.set(self.runs.get() + differs.to(I64))
        (cuts + self.runs.get()).store(depth)

    def _gaps(self, scope: Scope, top: Value) -> dict[int, Value]:
        """Each guard's position at the rows of a tile. Spare lanes repeat the first."""
        picks = [lane * (lane < self.height) for lane in range(INDEX_LANES)]
        gaps = {guard: self.rows.at(guard, top, INDEX_LANES) + scope.position(guard) for guard in self.least}
        return {guard: self.function.shuffle(gap, gap, picks) for guard, gap in gaps.items()}

    def touches(self, scope: Scope, top: Value) -> Value:
        """Whether the tile that starts at a row reads any padding."""
        return (_either(gap + self.least[guard][1] for guard, gap in self._gaps(scope, top).items()) < 0).any()

    def survey(self, scope: Scope, top: Value, may_skip: Value) -> None:
        """List the tile's segments, unless the last tile's serve."""
        function, count, gaps = self.function, self.count, self._gaps(scope, top)
        worsts = [_below_zero(gap + self.least[guard][1]) for guard, gap in gaps.items()]
        homes = [self.surveyed + INDEX_LANES * number for number in range(len(worsts))]
        with function.when(_either(a ^ b.load(INDEX_LANES) for a, b in zip(worsts, homes, strict=True)).ne(0).any()):
            for home, worst in zip(homes, worsts, strict=True):
                home.store(worst)
            count.set(0)
            is_open, opened = Variable(function.index(0)), Variable(function.index(0))
            with function.loop(0, self.runs.get()) as run:
                first, end = (self.cuts + run).load(), (self.cuts + (run + 1)).load()
                outside = _either(gap + self.terms.at(guard, first) for guard, gap in gaps.items()) >> 63
                is_whole, is_read = (~(outside < 0).any()).to(I64), (outside >= 0).any()
                joins = is_open.get() & is_whole
                opened.set(where(joins.ne(0), opened.get(), first))
                self._note(count.get() - joins, opened.get(), end, outside)
                count.set(count.get() - joins + (is_read | ~may_skip).to(I64))
                is_open.set(is_whole)

    def _note(self, number: Value, first: Value, end: Value, outside: Value) -> None:
        segment = self.segments + number * (2 + INDEX_LANES)
        segment.store(first)
        (segment + 1).store(end)
        (segment + 2).store(outside)

    @contextmanager
    def each_segment(self, starts: Callable[[], list[Pointer]]) -> Iterator[tuple[Value, Value, list[Pointer]]]:
        """Gives its terms, and for each row the pointer to which their moves are added."""
        function = self.function
        with function.loop(0, self.count.get()) as number:
            segment = self.segments + number * (2 + INDEX_LANES)
            first, end, *outside = ((segment + word).load() for word in range(2 + self.height))
            zeros = self.zeros + -(self.terms.at(self.load.access, first) & -WINDOW) * self.parts
            names = (function.either(a.ne(0), zeros, b) for a, b in zip(outside, starts(), strict=True))
            yield first, end, [Pointer(function, name, zeros.dtype) for name in names]


def _below_zero(x: Value) -> Value:
    return where(x < 0, x, 0)


def _either(values: Iterable[Value]) -> Value:
    return reduce(operator.or_, values)
