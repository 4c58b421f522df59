"""A kernel's loads and stores: with guards, through indices, and adding to what is there."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from functools import reduce
from typing import cast

from lazyarr.devices.codegen import access, emit, halves
from lazyarr.devices.codegen.access import Lanes, Spacing
from lazyarr.devices.codegen.complexes import Complex, Number, joined, parts
from lazyarr.devices.codegen.cursors import Cursors
from lazyarr.devices.codegen.halves import F16
from lazyarr.devices.codegen.scope import Results, Scope
from lazyarr.devices.codegen.values import (
    I64,
    Pointer,
    Value,
    integer,
    intrinsic,
    on_stack,
    where,
)
from lazyarr.scheduler.kernel import (
    Load,
    Store,
    Stride,
)
from lazyarr.scheduler.operations import DType, part_dtype

FAR_BYTES = 1 << 20  # between a scatter's places, from which they mostly miss the cache


class Memory(Cursors):
    def _locate(self, scope: Scope, number: int, moved_by: int | None) -> tuple[Pointer, Spacing | None, bool]:
        """An access's pointer, the spacing of its lanes, and whether they all are the same element."""
        pointer = scope.cursors[number]
        assert isinstance(pointer, Pointer)
        moved = None if moved_by is None else scope.real(moved_by)
        if moved is not None and moved.lanes == 1:
            pointer, moved = pointer + self.in_parts(number, moved.to(I64)), None
        if not scope.lanes:
            return pointer, None, True
        kind, stride = self.kernel.accesses[number][scope.lanes.loop], self.strides[number][scope.lanes.loop]
        if moved is not None:
            return pointer, lambda lane: stride * lane + moved.lane(lane).to(I64), False
        if known := self.interleaved.get((number, scope.lanes.loop)):
            return pointer, access.Interleaved(self.function, known), False
        return pointer, None if kind is Stride.ONE else lambda lane: stride * lane, kind is Stride.ZERO

    def clearance(self, scope: Scope, load: Load, lane: Value | int | None = None) -> Value:
        """A number that is negative if one of the load's guards is, here or in a lane."""
        positions = []
        for guard in load.guards:
            position = scope.position(guard)
            if lane is not None and scope.lanes:
                position += self.strides[guard][scope.lanes.loop] * lane
            positions.append(position)
        return reduce(operator.or_, positions)

    def load(self, scope: Scope, load: Load) -> Number:
        if not load.guards or not scope.is_guarded:
            return self._load(scope, load.access, load.moved_by, load.dtype)
        function, lanes, dtype = self.function, scope.lanes, load.dtype
        pointer, spacing, uniform = self._locate(scope, load.access, None)
        differs = lanes and any(self.kernel.accesses[guard][lanes.loop] for guard in load.guards)
        fills = (load.padding.real, load.padding.imag)[: 1 + (dtype.kind == "c")]
        width = 1 if uniform and not differs else scope.width
        loaded = Results([tuple(function.constant(fill, halves.held_as(part_dtype(dtype)), width) for fill in fills)])
        if not lanes or not differs:
            with function.when(self.clearance(scope, load) >= 0):
                loaded.set([parts(read(pointer, dtype, None if uniform else lanes, spacing))])
            return joined(loaded.get()[0])
        count = function.index(lanes.width) if lanes.left is None else lanes.left
        at_both_ends = self.clearance(scope, load) | self.clearance(scope, load, count - 1)
        for is_at_an_edge in function.branches(at_both_ends < 0):
            if not is_at_an_edge:
                loaded.set([parts(read(pointer, dtype, lanes, spacing))])
                continue
            staged = list(map(on_stack, loaded.get()[0]))
            with function.loop(0, count) as lane, function.when(self.clearance(scope, load, lane) >= 0):
                place = pointer + self.in_parts(load.access, self.strides[load.access][lanes.loop] * lane)
                for home, part in zip(staged, parts(read(place, dtype, None, None)), strict=True):
                    (home + lane).store(part)
            loaded.set([tuple(home.load(width) for home in staged)])
        return joined(loaded.get()[0])

    def _load(self, scope: Scope, number: int, moved_by: int | None, dtype: DType) -> Number:
        pointer, spacing, uniform = self._locate(scope, number, moved_by)
        lanes, is_swapped = scope.lanes, number in self.kernel.swapped
        if uniform or not lanes:
            return read(pointer, dtype, None, None, is_swapped)
        if moved_by is None or scope.values[moved_by].lanes == 1:
            return read(pointer, dtype, lanes, spacing, is_swapped)
        return self._gather(scope, number, scope.real(moved_by), dtype, pointer, spacing)

    def _gather(
        self, scope: Scope, number: int, moved: Value, dtype: DType, pointer: Pointer, spacing: Spacing | None
    ) -> Number:
        """Indices often come in runs, as those of `roll` and `pad` do, or stay the same, as in a draw's table."""
        function, lanes, is_swapped = self.function, scope.lanes, number in self.kernel.swapped
        assert lanes
        gap = (self.strides[number][lanes.loop] - 1).to(moved.dtype)
        starts = function.lane_numbers(lanes.width, moved.dtype) * gap + moved  # of the run that each lane lies in
        zero = function.constant(0, halves.held_as(part_dtype(dtype)), lanes.width)
        loaded = Results([(zero,) * (1 + (dtype.kind == "c"))])

        def take(start: Value | None, taken: Lanes | None) -> Number:
            place = pointer if start is None else pointer + self.in_parts(number, start.to(I64))
            return read(place, dtype, taken, spacing if start is None else None, is_swapped)

        def unless(is_other: Value) -> Iterator[bool]:
            return function.branches((is_other if lanes.mask is None else is_other & lanes.mask).any())

        def one_run() -> Iterator[Number | None]:
            for is_other in unless(starts.ne(starts.lane(0))):
                yield None if is_other else take(starts.lane(0), lanes)

        def two_runs() -> Iterator[Number | None]:
            ends = starts.lane(0), starts.lane(lanes.width - 1 if lanes.left is None else lanes.left - 1)
            first, second = (starts.eq(end) if lanes.mask is None else starts.eq(end) & lanes.mask for end in ends)
            for is_other in unless(~(first | second)):
                if is_other:
                    yield None
                else:
                    masked = (Lanes(lanes.loop, lanes.width, mask=mask) for mask in (first, second))
                    yield where(first, *(cast(Value, each) for each in map(take, ends, masked)))

        def one_element() -> Iterator[Number | None]:
            for is_other in unless(moved.ne(moved.lane(0))):
                yield None if is_other else take(moved.lane(0), None).spread(lanes.width)

        def try_each(ways: list[Callable[[], Iterator[Number | None]]]) -> None:
            for found in ways[0]() if ways else [take(None, lanes)]:
                try_each(ways[1:]) if found is None else loaded.set([parts(found)])

        is_tail = lanes.left is not None and not lanes.may_be_full
        has_masks = dtype.kind != "c" and function.can_mask(pointer.dtype)
        is_table = self.kernel.accesses[number][lanes.loop] is Stride.ZERO
        try_each([one_run] * (not is_tail) + [two_runs] * has_masks + [one_element] * (is_table and not is_tail))
        return joined(loaded.get()[0])

    def store(self, scope: Scope, store: Store) -> None:
        pointer, spacing, _ = self._locate(scope, store.access, store.moved_by)
        value, dtype, lanes = scope.values[store.value], self.kernel.values[store.value].dtype, scope.lanes
        is_swapped = store.access in self.kernel.swapped
        if not self.kernel.accumulates:
            write(pointer, value, dtype, lanes, spacing, is_swapped)
        elif lanes is None or spacing is None:
            self._add_to(pointer, value, dtype, lanes, is_swapped)
        else:  # one by one, since places may repeat
            for lane in self._each_lane(lanes):
                place = pointer + self.in_parts(store.access, spacing(lane))
                self._add_to(place, joined([part.lane(lane) for part in parts(value)]), dtype, None, is_swapped)

    def _each_lane(self, lanes: Lanes) -> Iterator[Value | int]:
        """A whole vector's are unrolled, since a lane that varies is read through the stack."""
        if lanes.left is None:
            yield from range(lanes.width)
        else:
            with self.function.loop(0, lanes.left) as lane:
                yield lane

    def prefetch_if_far(self, scope: Scope, store: Store) -> None:
        pointer, spacing, _ = self._locate(scope, store.access, store.moved_by)
        assert spacing
        far = FAR_BYTES // self.kernel.values[store.value].dtype.itemsize
        gaps = (abs(spacing(lane) - spacing(0)) for lane in range(1, min(scope.width, 4)))
        with self.function.when(reduce(operator.or_, gaps, self.function.index(0)) >= far):
            for lane in range(scope.width):
                self.function.prefetch(pointer + self.in_parts(store.access, spacing(lane)))

    def _add_to(self, pointer: Pointer, value: Number, dtype: DType, lanes: Lanes | None, is_swapped: bool) -> None:
        before = read(pointer, dtype, lanes, None, is_swapped)
        pairs = zip(parts(before), parts(value), strict=True)
        sums = [emit.EMITTERS["add"](old, new.spread(old.lanes)) for old, new in pairs]
        write(pointer, halves.rounded(sums[0]) if dtype == F16 else joined(sums), dtype, lanes, None, is_swapped)


def read(
    pointer: Pointer, dtype: DType, lanes: Lanes | None, spacing: Spacing | None, is_swapped: bool = False
) -> Number:
    if dtype.kind == "c":
        pair = access.load_complex(pointer, lanes, spacing) if lanes else Complex(pointer.load(), (pointer + 1).load())
        return Complex(_byte_swapped(pair.re), _byte_swapped(pair.im)) if is_swapped else pair
    stored = access.load(pointer, lanes, spacing) if lanes else pointer.load()
    return halves.held(_byte_swapped(stored) if is_swapped else stored, dtype)


def write(
    pointer: Pointer,
    value: Number,
    dtype: DType,
    lanes: Lanes | None,
    spacing: Spacing | None,
    is_swapped: bool = False,
) -> None:
    if isinstance(value, Value) and dtype == F16:
        value = halves.to_bits(value)
    if is_swapped:
        value = joined([_byte_swapped(part) for part in parts(value)])
    if isinstance(value, Value):
        access.store(pointer, value, lanes, spacing) if lanes else pointer.store(value)
    elif lanes:
        access.store_complex(pointer, value.spread(lanes.width), lanes, spacing)
    else:
        pointer.store(value.re)
        (pointer + 1).store(value.im)


def _byte_swapped(x: Value) -> Value:
    return intrinsic("bswap", x.bits_as(integer("u", x.dtype))).bits_as(x.dtype)
