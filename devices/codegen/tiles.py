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

from lazyarr.devices.codegen.body import Results, Scope
from lazyarr.devices.codegen.complexes import joined, parts
from lazyarr.devices.codegen.emit import Emitter
from lazyarr.devices.codegen.folds import State
from lazyarr.devices.codegen.products import Product, added, multiply_add
from lazyarr.devices.codegen.values import I64, Function, Pointer, Value, Variable, integer, intrinsic, where
from lazyarr.devices.codegen.vectors import REGISTERS_PER_VALUE, Vectors
from lazyarr.scheduler.kernel import Kernel, Launch, Stride
from lazyarr.scheduler.operations import part_dtype

DEPTH = 384  # a panel then fits in a first-level cache
MAX_RUNS = 48
INDEX_LANES = 8
OUTSIDE = -(1 << 63)
TILE_ROWS = 6  # twelve sums, and four registers for the factors
COMPLEX_TILE_ROWS = 2
MAX_WIDTH = 32
BLOCK_ROWS = 384
BLOCK_ROW_BYTES = 1024
TASKS_PER_WORKER = 8  # with fewer, they must come out even
LINE_BYTES = 64


class Blocks(NamedTuple):
    """`words` has a block's rows and columns, and where each part of the scratch starts. They change no result."""

    tasks: int
    scratch_bytes: int
    words: list[int]


def blocks(launch: Launch, workers: int) -> Blocks:
    product = Product.of(launch.kernel)
    (batch, rows, columns), itemsize = product.sizes(launch), product.left.dtype.itemsize
    down, across = -(-rows // BLOCK_ROWS), -(-columns * itemsize // BLOCK_ROW_BYTES)
    while True:
        height, width = _piece(rows, down, TILE_ROWS), _piece(columns, across, MAX_WIDTH)
        tasks = batch * -(-rows // height) * -(-columns // width)
        if tasks >= TASKS_PER_WORKER * workers or not tasks % workers or (height, width) == (TILE_ROWS, MAX_WIDTH):
            break
        if width > max(height, MAX_WIDTH) or height == TILE_ROWS:
            across += 1
        else:
            down += 1
    table = I64.itemsize * _piece(height, 1, INDEX_LANES)
    sizes = [DEPTH * itemsize, MAX_RUNS * I64.itemsize, 2 * table, (1 + len(product.left.guards)) * table]
    sizes += [MAX_RUNS * table, (DEPTH + 1) * width * itemsize, height * width * itemsize]
    *starts, end = accumulate((size + -size % LINE_BYTES for size in sizes), initial=0)
    return Blocks(tasks, end, [height, width, *starts])


def _piece(extent: int, count: int, multiple: int) -> int:
    return -(-extent // (count * multiple)) * multiple


def write(kernel: Kernel, function: Function, emitters: Mapping[str, Emitter], register_bytes: int) -> None:
    itemsize = part_dtype(Product.of(kernel).left.dtype).itemsize
    width = min(REGISTERS_PER_VALUE * register_bytes // itemsize, function.max_lanes, MAX_WIDTH)
    _Tiles(kernel, function, emitters, width).write()


class _Tiles(Vectors):
    """`row_moves` has what each row adds to each access in `moving`, and `starts` where each run of each row is."""

    def __init__(self, kernel: Kernel, function: Function, emitters: Mapping[str, Emitter], width: int) -> None:
        super().__init__(kernel, function, emitters, width)
        self.product = product = Product.of(kernel)
        self.moving = (product.left.access, *product.left.guards)
        self.parts = 1 + (product.left.dtype.kind == "c")
        self.tile_rows = TILE_ROWS if self.parts == 1 else COMPLEX_TILE_ROWS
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
        function, product = self.function, self.product
        rows, columns = self.volume(product.rows), self.extents[product.column]
        down, across = (rows - 1) / self.block_rows + 1, (columns - 1) / self.block_columns + 1
        with function.loop(0, DEPTH * self.parts, self.width) as place:
            (self.zeros + place).store(function.constant(0, self.real, self.width))
        with function.loop(function.start, function.stop) as task:
            scope = self.enter_all(self.outside, self._indices(product.batch, task / across / down))
            self.top, self.low = task / across % down * self.block_rows, task % across * self.block_columns
            self.height = intrinsic("smin", self.block_rows, rows - self.top)
            self.high = intrinsic("smin", self.low + self.block_columns, columns)
            self._order_rows(scope)
            run, done, is_first = (Variable(function.index(n)) for n in (0, 0, 1))
            with function.repeat() as again:
                self._multiply(scope, *self._pack(scope, run, done), is_first.get().ne(0))
                is_first.set(0)
                again.set(run.get() < self.volume(self.between_runs))
            self._finish(scope)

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

    def _pack(self, scope: Scope, run: Variable, done: Variable) -> tuple[Value, Value]:
        """Fill the panels and the tables of runs, going on from `done` terms into a run.

        Gives the number of runs, and whether all that was packed is finite, so that zero times it is zero.
        """
        function, loop = self.function, self.run_loop
        extent = function.index(1) if loop is None else self.extents[loop]
        count, depth = Variable(function.index(0)), Variable(function.index(0))
        nans = Variable(function.constant(0, integer("i", self.real), self.width))
        with function.repeat() as again:
            indices, first, filled = self._indices(self.between_runs, run.get()), done.get(), depth.get()
            length = intrinsic("smin", extent - first, DEPTH - filled)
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
            is_finished = (first + length).eq(extent)
            run.set(run.get() + is_finished.to(I64))
            done.set(where(is_finished, 0, first + length))
            count.set(count.get() + 1)
            depth.set(filled + length)
            has_room = (depth.get() < DEPTH) & (count.get() < MAX_RUNS)
            again.set(has_room & (run.get() < self.volume(self.between_runs)))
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

    def _finish(self, scope: Scope) -> None:
        only, last = self.kernel.passes
        with self.function.loop(0, self.height) as row:

            def finish(inner: Scope, column: Value) -> None:
                inner.values[only.folds[0]] = joined(self._get(self._sum(row, column)))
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
