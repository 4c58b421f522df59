"""The GPU's shape for a `tiled` kernel. A square work-group makes a tile of rows and columns.

It brings a few terms of each factor into local memory at a time, and each work-item adds up `SHARE` by `SHARE` sums
in registers. With too few tiles to fill the device, the terms are cut into chunks, which a second dispatch combines.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from lazyarr.devices.codegen.abi import WORD_BYTES, Chunks, Phase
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
from lazyarr.scheduler.kernel import Kernel, Launch, Load, Stride, accesses
from lazyarr.scheduler.operations import part_dtype

SHARE = 4
SIDES = 16, 8, 4, 2
GROUPS_PER_UNIT = 2
MIN_CHUNK_TERMS = 256


class Square(NamedTuple):
    """The side of the work-group is a constant of the kernel, so that places in local memory take no registers."""

    side: int

    def fits(self, kernel: Kernel, group_size: int, local_bytes: int) -> bool:
        return self.side**2 <= min(group_size, flat.GROUP_SIZE) and self._local_bytes(kernel) <= local_bytes

    def _local_bytes(self, kernel: Kernel) -> int:
        (left, right, *_), span = Product.of(kernel), SHARE * self.side
        tables = span * len(accesses(left) + accesses(right)) * WORD_BYTES
        return tables + 2 * self.side * (span + 1) * left.dtype.itemsize

    def write(self, kernel: Kernel, function: CFunction, limits: Limits) -> None:
        _Tiles(kernel, function).write(self.side)

    def schedule(self, launch: Launch, target_size: int, built: Built, limits: Limits) -> Schedule:
        kernel, span, group = launch.kernel, SHARE * self.side, self.side**2
        batch, rows, columns = Product.of(kernel).sizes(launch)
        tiles, terms = batch * -(-rows // span) * -(-columns // span), Product.terms(launch)
        filling = GROUPS_PER_UNIT * limits.compute_units
        least = max(MIN_CHUNK_TERMS, -(-terms // max(1, filling // tiles)))
        chunks = Chunks.cutting(launch, terms, least, partials_allowance(limits))
        dispatches = (
            Dispatch(part, phase, (), len(part) * group, group)
            for phase, tasks, cost in chunks.phases(launch)
            for part in slices(tasks // launch.points * tiles, cost, limits, filling, flat.MAX_ITEMS // group)
        )
        return Schedule(dispatches, chunks, 0, self._local_bytes(kernel), flat.divisors(kernel, launch.extents))


def squares(kernel: Kernel, limits: Limits) -> list[Square]:
    """Those that the device allows, the best first."""
    return [each for each in map(Square, SIDES) if each.fits(kernel, limits.group_size, limits.local_bytes)]


class _Tiles(flat.FlatBody):
    def write(self, side: int) -> None:
        function, factors, (only, last) = self.function, Product.of(self.kernel), self.kernel.passes
        self.side, span = side, side * SHARE
        item, task = function.work_item("local_id"), function.start + function.work_item("group_id")
        self.y, self.x = item >> flat.bits_for(side), item & side - 1
        rows, columns, batches = self.volume(factors.rows), self.extents[factors.column], self.volume(factors.batch)
        down, across = (rows - 1) / span + 1, (columns - 1) / span + 1
        top, low = task / across % down * span, task % across * span
        batch, chunk = task / across / down % batches, task / across / down / batches
        scope = self.enter_all(self.outside, self.indices(factors.batch, batch))

        real = part_dtype(factors.left.dtype)
        self.zero = (function.constant(0, real),) * (1 + (factors.left.dtype.kind == "c"))
        left_table = Pointer(function, "shared", I64, "local")
        right_table = left_table + span * len(accesses(factors.left))
        left_tile = (right_table + span * len(accesses(factors.right))).of(real)
        right_tile = left_tile + side * (span + 1) * len(self.zero)
        self._tabulate(factors.left, factors.rows, top, left_table)
        self._tabulate(factors.right, (factors.column,), low, right_table)
        function.barrier()
        first = chunk * self.chunk_extent
        end = intrinsic("smin", first + self.chunk_extent, self.volume(only.loops))
        totals = Results([self.zero] * SHARE**2)
        with function.loop(first, where(function.phase.eq(Phase.COMBINE), first, end), side) as start:
            self._fill(scope, factors.left, left_table, left_tile, start, end)
            self._fill(scope, factors.right, right_table, right_tile, start, end)
            function.barrier()
            totals.set(map(added, totals.get(), self._multiply(left_tile, right_tile)))
            function.barrier()

        points = batches * rows * columns
        partials = self.partial_folds([self.zero], points)
        function.forbid_unrolling()  # which made Intel's compiler spill
        with function.loop(0, SHARE**2) as mine:  # so that what follows is written once
            head, *rest = totals.get()
            totals.set([*rest, head])  # an index would put them on the stack
            row, column = top + self.y + mine / SHARE * side, low + self.x + mine % SHARE * side
            with function.when((row < rows) & (column < columns)):
                point = (batch * rows + row) * columns + column
                total = Results([head])
                with function.when(function.phase.eq(Phase.PART)):
                    self.store_partials(scope, total.get(), partials, chunk * points + point)
                with function.when(function.phase.eq(Phase.COMBINE)):
                    total.set(self.combined(scope, only, partials, points, point))
                with function.when(function.phase.ne(Phase.PART)):
                    inner = self.enter_all(scope, self.indices(factors.rows, row) | {factors.column: column})
                    self.finish(inner, only, total.get())
                    self.step(inner, last)

    def _tabulate(self, load: Load, loops: Sequence[int], first: Value, table: Pointer) -> None:
        """How far each line of a tile moves the load and its guards. In registers, that would be up to 32 of them."""
        function, span = self.function, self.side * SHARE
        with function.loop(function.work_item("local_id"), span, self.side**2) as line:
            indices = self.indices(loops, intrinsic("smin", first + line, self.volume(loops) - 1))
            for row, access in enumerate(accesses(load)):
                moves = (index * self.strides[access][loop] for loop, index in indices.items())
                (table + row * span + line).store(self.in_parts(access, sum(moves, function.index(0))))

    def _fill(self, scope: Scope, load: Load, table: Pointer, tile: Pointer, start: Value, end: Value) -> None:
        """This work-item's part of loading a tile. Neighbours load neighbours, whichever way the factor lies."""
        terms, span = self.kernel.passes[0].loops, self.side * SHARE
        lies_along_terms = self.kernel.accesses[load.access][terms[-1]] is Stride.ONE
        term, first = (self.x, self.y) if lies_along_terms else (self.y, self.x)
        lines = [first + self.side * number for number in range(SHARE)]

        def at(scope: Scope, line: Value) -> State:
            cursors = list(scope.cursors)
            for row, access in enumerate(accesses(load)):
                cursors[access] += (table + row * span + line).load()
            return parts(self.load(replace(scope, cursors=cursors), load))

        loaded = Results([self.zero] * SHARE)
        with self.function.when(start + term < end):
            inner = self.enter_all(scope, self.indices(terms, start + term))
            loaded.set([at(inner, line) for line in lines])
        for line, state in zip(lines, loaded.get(), strict=True):
            for place, part in zip(self._places(tile, term, line), state, strict=True):
                place.store(part)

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
