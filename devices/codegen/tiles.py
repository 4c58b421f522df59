"""The shape of loops for a product on a processor, whose left factor is never copied.

A task is a block of rows and columns. It packs some terms of the right factor at a time into panels, and multiplies
each by a few rows at once, with the sums in registers. An element of the left factor lies at its row's move plus its
term's, both from tables, so the innermost loop is the same for any rank, stride and dilation. It is one number for all
columns, or in a depthwise layer a vector of them.

As soon as a tile's rows have all their terms, the kernel's last pass runs over them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from lazyarr.devices.codegen.abi import Phase
from lazyarr.devices.codegen.edges import Edges
from lazyarr.devices.codegen.emit import Emitter
from lazyarr.devices.codegen.folds import State
from lazyarr.devices.codegen.panels import Panels, get, put
from lazyarr.devices.codegen.products import Product, added, multiply_add
from lazyarr.devices.codegen.scope import Results, Scope
from lazyarr.devices.codegen.tables import INDEX_LANES, Table, indices
from lazyarr.devices.codegen.tiling import LINE_BYTES, Scratch, Tile
from lazyarr.devices.codegen.values import I64, Function, Pointer, Value, Variable, intrinsic, where
from lazyarr.devices.codegen.vectors import Vectors
from lazyarr.scheduler.kernel import Kernel
from lazyarr.scheduler.operations import BOOL, part_dtype

TILES_AHEAD = 2  # that are prefetched


def write(kernel: Kernel, function: Function, emitters: Mapping[str, Emitter], register_bytes: int) -> None:
    _Tiles(kernel, function, emitters, Tile.of(kernel, register_bytes, function.max_lanes)).write()


class _Strip(NamedTuple):
    """A tile's rows, from `row` of the block on, across the block's columns in one product of the batch."""

    scope: Scope
    row: Value
    panels: Panels
    sums: Pointer


class _Tiles(Vectors):
    """The task's block has the rows from `top` to `bottom`, the columns from `low` to `high`, and some `batches`."""

    def __init__(self, kernel: Kernel, function: Function, emitters: Mapping[str, Emitter], tile: Tile) -> None:
        super().__init__(kernel, function, emitters, tile.lanes)
        self.tile, self.product = tile, Product.of(kernel)
        left, right, _, rows, _ = self.product
        self.parts, real = self.product.parts, part_dtype(left.dtype)
        self.zero = (function.constant(0, real, tile.lanes),) * self.parts
        self.offsets = range(0, tile.columns * self.parts, tile.lanes * self.parts)  # of the vectors in a tile's row
        self.down, self.across, self.through, self.block_columns, self.depth = (next(self.words) for _ in range(5))
        self.scratch = scratch = Scratch(*(function.scratch(next(self.words), real) for _ in Scratch._fields))
        moving = (access for access, kinds in enumerate(kernel.accesses) if any(kinds[loop] for loop in rows))
        self.rows = Table(self, rows, sorted({*moving, left.access, *left.guards}), scratch.rows.of(I64))
        self.terms = Table(
            self, kernel.passes[0].loops, (left.access, right.access, *left.guards), scratch.terms.of(I64)
        )
        self.ahead = scratch.ahead.of(I64)
        self.edges = Edges(self.product, self.rows, self.terms, scratch, tile.rows) if left.guards else None

    def write(self) -> None:
        function, product, panel = self.function, self.product, self.kernel.sliding.panel
        self.hoist(self.outside, self.kernel.passes[1:])
        if self.edges:
            self.edges.clear(self.tile)
        with function.loop(function.start, function.stop) as task:
            side, block = task % (self.across * self.through), task / (self.across * self.through)
            self.low, self.high = _share(self.extents[product.column], panel, side % self.across, self.across)
            self.batches = _share(self.volume(product.batch), 1, side / self.across, self.through)
            self.top, self.bottom = _share(self.volume(product.rows), self.tile.rows, block % self.down, self.down)
            self.rows.fill(self.top, self.bottom - self.top)
            self.chunk = block / self.down
            first = self.chunk * self.chunk_extent
            end = intrinsic("smin", first + self.chunk_extent, self.volume(self.kernel.passes[0].loops))
            end = where(function.phase.eq(Phase.COMBINE), first + 1, end)  # one brief step, whose sums are replaced
            with function.loop(first, end, self.depth) as done:
                depth = intrinsic("smin", self.depth, end - done)
                self.terms.fill(done, depth)
                self._add_terms(depth, done.eq(first), (done + depth).eq(end))

    def _add_terms(self, depth: Value, is_first: Value, is_last: Value) -> None:
        """Those in the table, to the whole block."""
        function, tile, edges = self.function, self.tile, self.edges
        self._look_ahead(depth)
        is_finite = Variable(function.constant(True, BOOL))
        with self._each_product() as (scope, _, panels):
            is_finite.set(is_finite.get() & panels.pack(scope, self.terms, depth))
        if edges:
            edges.cut(self.outside, depth)
        # If one step has all the terms, every strip keeps its sums in the same place.
        pitch = where(self.chunk_extent > self.depth, self.block_columns * self.parts, 0)
        with function.loop(0, self.bottom - self.top, tile.rows) as row:
            ways: dict[Edges | None, Value] = {None: function.constant(True, BOOL)}
            if edges:
                touches = edges.touches(self.outside, row)
                ways = {None: ~touches, edges: touches}
                with function.when(touches):
                    edges.survey(self.outside, row, is_finite.get())
            with self._each_product() as (scope, batch, panels):
                rows_before = row * (self.batches[1] - self.batches[0]) + (batch - self.batches[0]) * tile.rows
                strip = _Strip(scope, row, panels, self.scratch.sums + rows_before * pitch)
                with function.loop(self.low, self.high, tile.columns) as column:
                    self._prefetch_results(strip, column)
                    sums = Results([self.zero] * (tile.rows * tile.vectors))
                    for way, is_taken in ways.items():  # neither is rare, or its pointers would not get registers
                        with function.when(is_taken):
                            self._multiply(strip, column, depth, way, sums)
                    self._keep(strip, column, sums.get(), is_first)
                with function.when(is_last):
                    self._finish(strip, batch)

    @contextmanager
    def _each_product(self) -> Iterator[tuple[Scope, Value, Panels]]:
        """Of the block's part of the batch."""
        function, loops, pitch = self.function, self.product.batch, self.depth + 1  # the 1 spreads them over a cache
        with function.loop(*self.batches) if loops else nullcontext(self.batches[0]) as batch:
            home = self.scratch.panels + (batch - self.batches[0]) * self.block_columns * pitch * self.parts
            panels = Panels(self, home, self.tile.columns, pitch, self.low, self.high)
            yield self.enter_all(self.outside, indices(self, loops, batch)), batch, panels

    def _multiply(self, strip: _Strip, column: Value, depth: Value, edges: Edges | None, sums: Results) -> None:
        function, tile, access = self.function, self.tile, self.product.left.access
        origin = self.enter(strip.scope, self.product.column, column).pointer(access)
        panel = strip.panels.at(function.index(0), column)

        def row_starts() -> list[Pointer]:
            return [origin + self.rows.at(access, strip.row + row) * self.parts for row in range(tile.rows)]

        def vectors(place: Pointer) -> list[State]:
            return [get(place + offset, tile.lanes, self.parts) for offset in self.offsets]

        def lefts(place: Pointer) -> list[State]:
            if not self.kernel.sliding.tiled:
                return vectors(place)
            return [tuple(part.spread(tile.lanes) for part in get(place, 1, self.parts))] * tile.vectors

        segments = edges.each_segment(row_starts) if edges else nullcontext((function.index(0), depth, row_starts()))
        with segments as (first, end, starts), _at_least_once(first, end) as term:
            function.prefetch(starts[0] + (self.ahead + term).load() * self.parts)
            move, rights = self.terms.at(access, term) * self.parts, vectors(panel + term * (tile.columns * self.parts))
            pairs = (pair for start in starts for pair in zip(lefts(start + move), rights, strict=True))
            sums.set(multiply_add(state, *pair) for state, pair in zip(sums.get(), pairs, strict=True))

    def _keep(self, strip: _Strip, column: Value, sums: list[State], is_first: Value) -> None:
        rows = [self._home(strip, row, column) for row in range(self.tile.rows)]
        homes = [row + offset for row in rows for offset in self.offsets]
        for is_added in self.function.branches(~is_first):
            for home, state in zip(homes, sums, strict=True):
                put(home, added(get(home, self.width, self.parts), state) if is_added else state)

    def _home(self, strip: _Strip, row: Value | int, column: Value) -> Pointer:
        return strip.sums + (self.block_columns * row + column - self.low) * self.parts

    def _finish(self, strip: _Strip, batch: Value) -> None:
        function, phase, (only, last) = self.function, self.function.phase, self.kernel.passes
        rows, columns, top = self.volume(self.product.rows), self.extents[self.product.column], self.top + strip.row
        points = self.volume(range(self.kernel.outer))
        partials = self.partial_folds([self.zero], points)

        def each_vector(visit: Callable[[Scope, Pointer, Value], None]) -> None:
            with function.loop(0, intrinsic("smin", self.bottom - top, self.tile.rows)) as row:
                outer = self.rows.enter(strip.scope, strip.row + row)
                self.hoist(outer, [last])

                def vector(inner: Scope, column: Value) -> None:
                    visit(inner, self._home(strip, row, column), (batch * rows + top + row) * columns + column)

                self.loop(outer, self.product.column, self.low, self.high, True, vector)

        def save(inner: Scope, home: Pointer, point: Value) -> None:
            self.store_partials(inner, [get(home, self.width, self.parts)], partials, self.chunk * points + point)

        def combine(inner: Scope, home: Pointer, point: Value) -> None:
            put(home, *self.combined(inner, only, partials, points, point))

        def deliver(inner: Scope, home: Pointer, _: Value) -> None:
            self.finish(inner, only, [get(home, self.width, self.parts)])
            self.step(inner, last)

        with function.when(phase.eq(Phase.COMBINE), rarely=True):
            each_vector(combine)
        for is_partial in function.branches(phase.eq(Phase.PART)):
            each_vector(save if is_partial else deliver)

    # A processor does not foresee the reads and writes of so many rows at once.

    def _look_ahead(self, depth: Value) -> None:
        """For each term, an element to prefetch: in the rows of a later tile, by turns."""
        function, left, rows = self.function, self.product.left, self.product.rows
        step = self.strides[left.access][rows[-1]] if rows else function.index(0)
        later = (function.lane_numbers(INDEX_LANES) + TILES_AHEAD * self.tile.rows) * step
        with function.loop(0, depth, INDEX_LANES) as term:
            moves = self.terms.at(left.access, term, INDEX_LANES) + LINE_BYTES // left.dtype.itemsize
            (self.ahead + term).store(moves + later)

    def _prefetch_results(self, strip: _Strip, column: Value) -> None:
        """Those of the next tile."""
        with self.function.loop(self.tile.rows, 2 * self.tile.rows) as row:
            scope = self.enter(self.rows.enter(strip.scope, strip.row + row), self.product.column, column)
            for store in self.kernel.passes[1].stores:
                for offset in self.offsets:
                    self.function.prefetch(scope.pointer(store.access) + offset)


@contextmanager
def _at_least_once(first: Value, end: Value) -> Iterator[Value]:
    """With a way around the loop, LLVM may copy every sum to another register and back in each turn."""
    counter = Variable(first)
    with first.function.repeat() as again:
        yield (index := counter.get())
        counter.set(index + 1)
        again.set(index + 1 < end)


def _share(extent: Value, multiple: int, number: Value, count: Value) -> tuple[Value, Value]:
    """The bounds of one of `count` even shares."""
    units = (extent - 1) / multiple + 1
    return units * number / count * multiple, intrinsic("smin", units * (number + 1) / count * multiple, extent)
