"""The GPU's shape for a `tiled` kernel. A square work-group makes a tile of rows and columns.

It brings a few terms of each factor into local memory at a time, and each work-item adds up `SHARE` by `SHARE` sums
in registers. With too few tiles to fill the device, the terms are cut into chunks, which a second dispatch combines.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import product

from lazyarr.devices.base import Frame
from lazyarr.devices.codegen.abi import Chunks, Phase
from lazyarr.devices.codegen.complexes import parts
from lazyarr.devices.codegen.folds import State
from lazyarr.devices.codegen.products import Product, added, multiply_add
from lazyarr.devices.codegen.scope import Results, Scope
from lazyarr.devices.codegen.values import I64, Pointer, Value, intrinsic, where
from lazyarr.devices.opencl import flat
from lazyarr.devices.opencl.c import CFunction
from lazyarr.devices.opencl.hardware import Limits
from lazyarr.devices.opencl.queue import Built
from lazyarr.devices.opencl.schedule import Dispatch, Schedule, partials_allowance, slices
from lazyarr.scheduler.kernel import Kernel, Launch, Load, Stride
from lazyarr.scheduler.operations import part_dtype

SHARE = 4
MAX_SIDE = 16
GROUPS_PER_UNIT = 2
MIN_CHUNK_TERMS = 256


def write(kernel: Kernel, function: CFunction, limits: Limits) -> None:
    _Tiles(kernel, function).write()


def schedule(launch: Launch, frame: Frame, built: Built, limits: Limits) -> Schedule:
    factors, side = Product.of(launch.kernel), MAX_SIDE

    def local_bytes() -> int:
        return 2 * side * (SHARE * side + 1) * factors.left.dtype.itemsize

    while side > 1 and (side * side > flat.group_size(built) or local_bytes() > built.local_bytes):
        side //= 2
    batch, rows, columns = factors.sizes(launch)
    tiles = batch * -(-rows // (SHARE * side)) * -(-columns // (SHARE * side))
    filling = GROUPS_PER_UNIT * limits.compute_units
    terms, group = Product.terms(launch), side * side
    least = max(MIN_CHUNK_TERMS, -(-terms // max(1, filling // tiles)))
    chunks = Chunks.cutting(launch, terms, least, partials_allowance(limits))
    dispatches = (
        Dispatch(part, phase, (side,), len(part) * group, group)
        for phase, tasks, cost in chunks.phases(launch)
        for part in slices(tasks // launch.points * tiles, cost, limits, filling, flat.MAX_ITEMS // group)
    )
    return Schedule(dispatches, chunks, 0, local_bytes(), flat.divisors(launch.kernel, launch.extents))


class _Tiles(flat.FlatBody):
    def write(self) -> None:
        function, factors, (only, last) = self.function, Product.of(self.kernel), self.kernel.passes
        self.side = side = function.settings[0]
        item, task, span = function.work_item("local_id"), function.start + function.work_item("group_id"), side * SHARE
        self.y, self.x = item / side, item % side
        rows, columns, batches = self.volume(factors.rows), self.extents[factors.column], self.volume(factors.batch)
        down, across = (rows - 1) / span + 1, (columns - 1) / span + 1
        top, low = task / across % down * span, task % across * span
        batch, chunk = task / across / down % batches, task / across / down / batches
        scope = self.enter_all(self.outside, self.indices(factors.batch, batch))

        real = part_dtype(factors.left.dtype)
        self.zero = (function.constant(0, real),) * (1 + (factors.left.dtype.kind == "c"))
        left_tile = Pointer(function, "shared", I64, "local").of(real)
        right_tile = left_tile + side * (span + 1) * len(self.zero)
        fillers = [
            self._filler(scope, factors.left, factors.rows, top, left_tile),
            self._filler(scope, factors.right, (factors.column,), low, right_tile),
        ]
        first = chunk * self.chunk_extent
        end = intrinsic("smin", first + self.chunk_extent, self.volume(only.loops))
        totals = Results([self.zero] * SHARE**2)
        with function.loop(first, where(function.phase.eq(Phase.COMBINE), first, end), side) as start:
            for fill in fillers:
                fill(start, end)
            function.barrier()
            totals.set(map(added, totals.get(), self._multiply(left_tile, right_tile)))
            function.barrier()

        kept = [function.reserve(real, SHARE**2) for _ in self.zero]  # so that what follows is written once
        for number, state in enumerate(totals.get()):
            for home, part in zip(kept, state, strict=True):
                (home + number).store(part)
        points = batches * rows * columns
        partials = self.partial_folds([self.zero], points)
        with function.loop(0, SHARE**2) as mine:
            row, column = top + self.y + mine / SHARE * side, low + self.x + mine % SHARE * side
            with function.when((row < rows) & (column < columns)):
                point = (batch * rows + row) * columns + column
                total = Results([tuple((home + mine).load() for home in kept)])
                with function.when(function.phase.eq(Phase.PART)):
                    self.store_partials(scope, total.get(), partials, chunk * points + point)
                with function.when(function.phase.eq(Phase.COMBINE)):
                    total.set(self.combined(scope, only, partials, points, point))
                with function.when(function.phase.ne(Phase.PART)):
                    inner = self.enter_all(scope, self.indices(factors.rows, row) | {factors.column: column})
                    self.finish(inner, only, total.get())
                    self.step(inner, last)

    def _filler(
        self, scope: Scope, load: Load, loops: Sequence[int], first: Value, tile: Pointer
    ) -> Callable[[Value, Value], None]:
        """Writes this work-item's part of loading a tile. Neighbours load neighbours, whichever way the factor lies."""
        function, terms = self.function, self.kernel.passes[0].loops
        lies_along_terms = self.kernel.accesses[load.access][terms[-1]] is Stride.ONE
        term, line = (self.x, self.y) if lies_along_terms else (self.y, self.x)
        lines = [line + self.side * number for number in range(SHARE)]
        last = self.volume(loops) - 1
        scopes = [self.enter_all(scope, self.indices(loops, intrinsic("smin", first + each, last))) for each in lines]

        def fill(start: Value, end: Value) -> None:
            loaded = Results([self.zero] * SHARE)
            with function.when(start + term < end):
                indices = self.indices(terms, start + term)
                loaded.set([parts(self.load(self.enter_all(each, indices), load)) for each in scopes])
            for each, state in zip(lines, loaded.get(), strict=True):
                for place, part in zip(self._places(tile, term, each), state, strict=True):
                    place.store(part)

        return fill

    def _multiply(self, left_tile: Pointer, right_tile: Pointer) -> list[State]:
        """Apart from the totals, which keeps a long sum accurate."""
        sums = Results([self.zero] * SHARE**2)
        with self.function.loop(0, self.side) as term:
            lefts, rights = (
                [[each.load() for each in self._places(tile, term, line + self.side * n)] for n in range(SHARE)]
                for tile, line in ((left_tile, self.y), (right_tile, self.x))
            )
            pairs = product(lefts, rights)
            sums.set([multiply_add(state, *pair) for state, pair in zip(sums.get(), pairs, strict=True)])
        return sums.get()

    def _places(self, tile: Pointer, term: Value, line: Value) -> list[Pointer]:
        """The 1 keeps a line's terms out of one bank of local memory."""
        first = tile + (term * (self.side * SHARE + 1) + line) * len(self.zero)
        return [first + part for part in range(len(self.zero))]
