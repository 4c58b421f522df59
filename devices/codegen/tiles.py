"""The shape of loops for a `tiled` kernel on a processor: a matrix product whose left factor is never copied.

A task is a block of rows and columns. It packs `DEPTH` terms of the right factor at a time into panels, one vector
wide, and multiplies each by a few rows at once, with the sums in registers.

Terms come in runs along the pass's last loop. For each run a row has a pointer, which points at zeros where its
guards fail. When all terms are in, the kernel's last pass runs over the block, while that is still in cache.
"""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import accumulate
from typing import NamedTuple

from lazyarr.devices.codegen.abi import Chunks, Phase
from lazyarr.devices.codegen.complexes import parts
from lazyarr.devices.codegen.emit import Emitter
from lazyarr.devices.codegen.folds import State
from lazyarr.devices.codegen.products import Product, added, multiply_add
from lazyarr.devices.codegen.scope import Results, Scope
from lazyarr.devices.codegen.values import I64, Function, Pointer, Value, Variable, integer, intrinsic, where
from lazyarr.devices.codegen.vectors import Vectors
from lazyarr.scheduler.kernel import Kernel, Launch, Stride
from lazyarr.scheduler.operations import part_dtype

DEPTH = 384  # a panel then fits in a first-level cache
MAX_RUNS = 48
INDEX_LANES = 8
OUTSIDE = -(1 << 63)
SUM_REGISTERS = 12  # and four for the factors
MAX_WIDTH = 32
BLOCK_ROWS = 384
BLOCK_ROW_BYTES = 1024
TASKS_PER_WORKER = 8  # with fewer, they must come out even
CHUNK_TERMS = 1 << 15
LINE_BYTES = 64


class Blocks(NamedTuple):
    """`words` has a block's rows and columns, and where each part of the scratch starts. They change no result."""

    number: int
    scratch_bytes: int
    words: list[int]


def chunks(launch: Launch, partials_bytes: int) -> Chunks:
    """Of the terms, so that no task is long, and a small result still has tasks for every thread."""
    return Chunks.cutting(launch, Product.terms(launch), CHUNK_TERMS, partials_bytes)


def blocks(launch: Launch, workers: int, chunks: int, most_bytes: int) -> Blocks:
    product = Product.of(launch.kernel)
    (batch, rows, columns), itemsize = product.sizes(launch), product.left.dtype.itemsize
    down, across, least = -(-rows // BLOCK_ROWS), -(-columns * itemsize // BLOCK_ROW_BYTES), _tile(launch.kernel)[0]
    while True:
        height, width = _piece(rows, down, least), _piece(columns, across, MAX_WIDTH)
        count = batch * -(-rows // height) * -(-columns // width)
        table = I64.itemsize * _piece(height, 1, INDEX_LANES)
        sizes = [DEPTH * itemsize, MAX_RUNS * I64.itemsize, 2 * table, (1 + len(product.left.guards)) * table]
        sizes += [MAX_RUNS * table, (DEPTH + 1) * width * itemsize, height * width * itemsize]
        *starts, end = accumulate((size + -size % LINE_BYTES for size in sizes), initial=0)
        is_even = count * chunks >= TASKS_PER_WORKER * workers or not count * chunks % workers
        if (is_even and end <= most_bytes) or (height, width) == (least, MAX_WIDTH):
            return Blocks(count, end, [height, width, *starts])
        if width > max(height, MAX_WIDTH) or height == least:
            across += 1
        else:
            down += 1


def _tile(kernel: Kernel) -> tuple[int, int]:
    """Its rows, and the registers in each."""
    registers = 1 + kernel.sliding.wide
    return SUM_REGISTERS // registers // (3 if Product.of(kernel).left.dtype.kind == "c" else 1), registers


def _piece(extent: int, count: int, multiple: int) -> int:
    return -(-extent // (count * multiple)) * multiple


def write(kernel: Kernel, function: Function, emitters: Mapping[str, Emitter], register_bytes: int) -> None:
    itemsize = part_dtype(Product.of(kernel).left.dtype).itemsize
    width = min(_tile(kernel)[1] * register_bytes // itemsize, function.max_lanes, MAX_WIDTH)
    _Tiles(kernel, function, emitters, width).write()


class _Tiles(Vectors):
    """`row_moves` has what each row adds to each access in `moving`, and `starts` where each run of each row is."""

    def __init__(self, kernel: Kernel, function: Function, emitters: Mapping[str, Emitter], width: int) -> None:
        super().__init__(kernel, function, emitters, width)
        self.product = product = Product.of(kernel)
        self.moving = (product.left.access, *product.left.guards)
        self.parts = 1 + (product.left.dtype.kind == "c")
        self.tile_rows = _tile(kernel)[0]
        self.real = real = part_dtype(product.left.dtype)
        self.block_rows, self.block_columns = next(self.words), next(self.words)
        self.zeros, self.lengths, self.order, self.row_moves, self.starts, self.panels, self.sums = (
            function.scratch(next(self.words), dtype) for dtype in (real, I64, I64, I64, I64, real, real)
        )
        self.pitch = self.block_rows + (-self.block_rows & INDEX_LANES - 1)
        *self.between_runs, last = kernel.passes[0].loops
        moves = [kernel.accesses[number][last] for number in self.moving]
        self.run_loop: int | None = last
        if len(moves) > 1 and (moves[0] is Stride.OTHER or any(moves[1:])):
            self.between_runs, self.run_loop = [*self.between_runs, last], None

    def write(self) -> None:
        function, product, only = self.function, self.product, self.kernel.passes[0]
        rows, columns = self.volume(product.rows), self.extents[product.column]
        batches = self.volume(product.batch)
        down, across = (rows - 1) / self.block_rows + 1, (columns - 1) / self.block_columns + 1
        with function.loop(0, DEPTH * self.parts, self.width) as place:
            (self.zeros + place).store(function.constant(0, self.real, self.width))
        with function.loop(function.start, function.stop) as task:
            batch, chunk = task / across / down % batches, task / across / down / batches
            scope = self.enter_all(self.outside, self._indices(product.batch, batch))
            self.top, self.low = task / across % down * self.block_rows, task % across * self.block_columns
            self.height = intrinsic("smin", self.block_rows, rows - self.top)
            self.high = intrinsic("smin", self.low + self.block_columns, columns)
            self._order_rows(scope)
            first = chunk * self.chunk_extent
            done, end = Variable(first), intrinsic("smin", first + self.chunk_extent, self.volume(only.loops))
            with function.when(function.phase.ne(Phase.COMBINE)), function.repeat() as again:
                is_first = done.get().eq(first)
                self._multiply(scope, *self._pack(scope, done, end), is_first)
                again.set(done.get() < end)
            self._finish(scope, batch * rows, batches * rows * columns, chunk)

    def _order_rows(self, scope: Scope) -> None:
        """Rows at the same edges go side by side, so that whole tiles can skip a run of padding."""
        function, edges, count = self.function, self.order + self.pitch, Variable(self.function.index(0))
        guards = self.product.left.guards
        with function.loop(0, self.height) as row:
            _, *moves = self._moves(self._indices(self.product.rows, self.top + row))
            fails = (move + self.falls[n] + scope.position(n) < 0 for n, move in zip(guards, moves, strict=True))
            (edges + row).store(sum((each.to(I64) << bit for bit, each in enumerate(fails)), function.index(0)))
        with (
            function.loop(0, 1 << len(guards)) as kind,
            function.loop(0, self.height) as row,
            function.when((edges + row).load().eq(kind)),
        ):
            (self.order + count.get()).store(self.top + row)
            count.set(count.get() + 1)
        with function.loop(0, self.pitch) as row:  # spare rows repeat the last
            for table, move in enumerate(self._moves(self._row_at(intrinsic("smin", row, self.height - 1)))):
                (self.row_moves + self.pitch * table + row).store(move)

    def _pack(self, scope: Scope, done: Variable, end: Value) -> tuple[Value, Value]:
        """Fill the panels and the tables of runs, going on from `done` terms.

        Gives the number of runs, and whether all that was packed is finite, so that zero times it is zero.
        """
        function, loop = self.function, self.run_loop
        extent = function.index(1) if loop is None else self.extents[loop]
        count, depth = Variable(function.index(0)), Variable(function.index(0))
        nans = Variable(function.constant(0, integer("i", self.real), self.width))
        with function.repeat() as again:
            indices, first, filled = (
                self._indices(self.between_runs, done.get() / extent),
                done.get() % extent,
                depth.get(),
            )
            length = intrinsic("smin", intrinsic("smin", extent - first, DEPTH - filled), end - done.get())
            (self.lengths + count.get()).store(length)
            self._note_starts(scope, count.get(), self._moves(indices if loop is None else indices | {loop: first}))
            start = self.enter_all(scope, indices)
            with function.loop(0, length) as term:

                def pack(inner: Scope, column: Value) -> None:
                    place = self._panel(column) + (filled + term) * (self.width * self.parts)
                    factor = parts(self.load(inner, self.product.right).spread(self.width))
                    self._put(place, factor)
                    for part in factor if self.product.left.guards else ():
                        nans.set(nans.get() | (part - part).bits_as(integer("i", self.real)))

                inner = start if loop is None else self.enter(start, loop, first + term)
                self.loop(inner, self.product.column, self.low, self.high, True, pack)
            done.set(done.get() + length)
            count.set(count.get() + 1)
            depth.set(filled + length)
            again.set((depth.get() < DEPTH) & (count.get() < MAX_RUNS) & (done.get() < end))
        return count.get(), ~nans.get().ne(0).any()

    def _multiply(self, scope: Scope, runs: Value, is_finite: Value, is_first: Value) -> None:
        function, width, left = self.function, self.width, self.product.left
        zero = function.constant(0, self.real, width)
        step = function.index(0) if self.run_loop is None else self.strides[left.access][self.run_loop] * self.parts
        with function.loop(self.low, self.high, width) as column, function.loop(0, self.height, self.tile_rows) as top:
            sums, depth = Results([(zero,) * self.parts] * self.tile_rows), Variable(function.index(0))
            with function.loop(0, runs) as run:
                length, table = (self.lengths + run).load(), self.starts + (self.pitch * run + top)
                places = [(table + row).load() for row in range(self.tile_rows)]
                starts, terms = [self._start(scope, place) for place in places], length
                if left.guards:
                    is_padding = reduce(operator.or_, (each ^ OUTSIDE for each in places)).eq(0)
                    terms = where(is_padding & is_finite, 0, length)
                panel = self._panel(column) + depth.get() * (width * self.parts)
                with function.loop(0, terms) as term:
                    right = self._get(panel + term * (width * self.parts))
                    lefts = ([(start + term * step + part).load() for part in range(self.parts)] for start in starts)
                    sums.set(multiply_add(state, each, right) for state, each in zip(sums.get(), lefts, strict=True))
                depth.set(depth.get() + length)
            homes = [self._sum(top + row, column) for row in range(self.tile_rows)]
            for is_overwritten in function.branches(is_first):
                for place, state in zip(homes, sums.get(), strict=True):
                    self._put(place, state if is_overwritten else added(self._get(place), state))

    def _note_starts(self, scope: Scope, run: Value, moves: list[Value]) -> None:
        with self.function.loop(0, self.pitch, INDEX_LANES) as row:
            tables = (self.row_moves + (self.pitch * table + row) for table in range(len(moves)))
            start, *gaps = (table.load(INDEX_LANES) + move for table, move in zip(tables, moves, strict=True))
            if gaps:
                clearance = reduce(operator.or_, map(operator.add, gaps, map(scope.position, self.moving[1:])))
                start = where(clearance < 0, OUTSIDE, start)
            (self.starts + (self.pitch * run + row)).store(start)

    def _start(self, scope: Scope, place: Value) -> Pointer:
        origin = scope.cursors[self.moving[0]]
        assert isinstance(origin, Pointer)
        start = origin + place * self.parts
        if not self.product.left.guards:
            return start
        return Pointer(self.function, self.function.either(place.eq(OUTSIDE), self.zeros, start), self.real)

    def _finish(self, scope: Scope, rows_before: Value, points: Value, chunk: Value) -> None:
        function, phase, (only, last) = self.function, self.function.phase, self.kernel.passes
        with function.loop(0, self.height) as row:
            first = (rows_before + (self.order + row).load()) * self.extents[self.product.column]

            def finish(inner: Scope, column: Value) -> None:
                total = Results([self._get(self._sum(row, column))])
                partials = self.partial_folds(total.get(), points)
                with function.when(phase.eq(Phase.PART), rarely=True):
                    self.store_partials(inner, total.get(), partials, chunk * points + first + column)
                with function.when(phase.eq(Phase.COMBINE), rarely=True):
                    total.set(self.combined(inner, only, partials, points, first + column))
                with function.when(phase.ne(Phase.PART)):
                    self.finish(inner, only, total.get())
                    self.step(inner, last)

            inner = self.enter_all(scope, self._row_at(row))
            self.hoist(inner, [last])
            self.loop(inner, self.product.column, self.low, self.high, True, finish)

    # Where things are.

    def _indices(self, loops: Sequence[int], position: Value) -> dict[int, Value]:
        indices = {}
        for loop in loops[:0:-1]:
            indices[loop], position = position % self.extents[loop], position / self.extents[loop]
        return indices | dict.fromkeys(loops[:1], position)

    def _row_at(self, row: Value) -> dict[int, Value]:
        return self._indices(self.product.rows, (self.order + row).load())

    def _moves(self, indices: dict[int, Value]) -> list[Value]:
        zero = self.function.index(0)
        return [sum((index * self.strides[n][loop] for loop, index in indices.items()), zero) for n in self.moving]

    def _panel(self, column: Value) -> Pointer:
        return self.panels + (column - self.low) * ((DEPTH + 1) * self.parts)  # the 1 spreads them over cache sets

    def _sum(self, row: Value, column: Value) -> Pointer:
        return self.sums + (row * self.block_columns + column - self.low) * self.parts

    def _get(self, place: Pointer) -> State:
        return tuple((place + part * self.width).load(self.width) for part in range(self.parts))

    def _put(self, place: Pointer, state: State) -> None:
        for part, value in enumerate(state):
            (place + part * self.width).store(value)
