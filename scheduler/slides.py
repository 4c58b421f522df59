"""A `Slide` inside a kernel: where it reads, and which shape of loops suits it."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from lazyarr.scheduler.group import Index, KernelGroup, Member, Operand, Read
from lazyarr.scheduler.kernel import Sliding
from lazyarr.scheduler.operations import POSITIONAL, DType
from lazyarr.scheduler.primitives import Slide
from lazyarr.scheduler.window import Window, compose, guards, located, whole

BRIEF_TERMS = 512
WIDE = 32
FEW_ROWS = 32
VECTOR = 8  # elements in a loop that fills a vector

# By a panel's columns, the time for each: a narrow one loads more for a product, or leaves lanes empty.
PANELS = {64: 1.0, 48: 1.02, 32: 1.05, 16: 1.3, 8: 2.5}


def inline(op: Slide, dtype: DType, operands: Sequence[Operand], kernel: KernelGroup, index: Index) -> Member:
    """`index` is one of the kernel's points."""
    rank = len(op.indices[0][0].shape) - len(op.folded)
    looped = [rank + axis for axis, extent in enumerate(op.folded) if extent > 1]
    extents = tuple([extent for extent in op.folded if extent > 1])

    def over_loops(window: Window) -> Window:
        start = compose(index.window, window.pick(range(rank)))
        assert start is not None
        return Window(start.shape + extents, start.strides + window.pick(looped).strides, start.offset)

    sides = list(zip([each.window for each in operands], op.indices, strict=True))
    places = [over_loops(located(window, along)) for window, along in sides]
    bounds = [list(map(over_loops, guards(window.shape, along))) for window, along in sides]
    loops: tuple[int, ...] = ()
    if extents:
        may_tile = dtype.kind in "fc" and len(kernel.points) == 1 and len(places) == 2 and not bounds[1]
        across, kernel.sliding = _sliding(places, bounds[0], kernel.rank, may_tile, dtype)
        loops = kernel.add_pass(index, 1, extents, across)
    nest = index.loops + loops
    reads = tuple(
        Read(each.value, Index.of(nest, place)._replace(moved_by=each.moved_by), tuple(Index.of(nest, b) for b in own))
        for each, place, own in zip(operands, places, bounds, strict=True)
    )
    return Member((), 1, reads, loops, Index(loops, whole(extents)) if op.name in POSITIONAL else None)


def _sliding(
    places: list[Window], bounds: list[Window], rank: int, may_tile: bool, dtype: DType
) -> tuple[bool, Sliding]:
    """Also gives whether the kernel works across rows."""
    shape, column = places[0].shape, rank - 1
    brief = prod(shape[rank:]) <= BRIEF_TERMS
    if not rank:
        return False, Sliding(brief)
    panel, few_rows = _product(places, bounds, column, dtype) if may_tile else (0, 0)
    if panel and not places[0].strides[column]:
        return True, Sliding(tiled=True, panel=panel, few_rows=few_rows)

    def merit(loop: int) -> tuple[int, int]:
        """Of a loop as the one that fills vectors."""
        return min(shape[loop], VECTOR), -max(1, *(abs(each.strides[loop]) for each in places))

    is_wide = merit(column) == (VECTOR, -1) and (not shape[column] % WIDE or shape[column] > 4 * WIDE)
    across = merit(column) >= merit(-1)
    if not across:  # the lanes share the terms
        brief = prod(shape[rank:]) <= BRIEF_TERMS * min(shape[-1], VECTOR)
    return across, Sliding(brief, is_wide, panel=panel, few_rows=few_rows)


def _product(places: list[Window], bounds: list[Window], column: int, dtype: DType) -> tuple[int, int]:
    """The hints `panel` and `few_rows`."""
    (left, right), columns = places, places[0].shape[column]
    rows = [loop for loop in range(column) if not right.strides[loop]]
    if not rows or any(each.strides[loop] for each in bounds for loop in range(column + 1) if loop not in rows):
        return 0, 0
    if not left.strides[column]:
        panel = min(PANELS, key=lambda each: (columns + -columns % each) * PANELS[each])
    elif left.strides[column] == 1 and right.strides[column] and dtype.kind == "f":
        panel = next((each for each in PANELS if not columns % each), 0)
    else:
        return 0, 0
    count = left.pick(rows).size
    return panel, count if panel and count <= FEW_ROWS else 0
