"""The order in which a processor adds up a large sum of floats.

It follows from the operand's shape and the axes alone. So the bits are the same whatever the sum is fused with, and
the core gets them too, with no kernel.

- The last reduced axes, if they are short, are added from left to right into one term (`estimate.unrolled_axes`).
- The other reduced axes are loops, which are never merged. The first may be cut into chunks, which are summed apart.
- The last loop goes in blocks of `BLOCK` terms for each lane. A block is added plainly, and then to the lane's total
  with the rounding error kept. Along a row there are `LANES` lanes, which end up folded in halves; across rows, one.
"""

from __future__ import annotations

from functools import lru_cache
from math import prod
from typing import NamedTuple

from lazyarr.scheduler.estimate import short_tail
from lazyarr.scheduler.window import Shape

LANES = 8
BLOCK = 16

CHUNK_ELEMENTS = 1 << 15
CHUNK_ROWS = 16  # across rows: few enough for the processor to prefetch each
MAX_PARTIALS = 1 << 20  # sums of chunks
MAX_STRETCH = 8  # of chunks, so that there are no more than that
MANY_ROWS = 64  # which are work enough for the threads without chunks
LONG_ROW = 1 << 20  # a longer one is cut all the same, so that Ctrl-C is seen soon


class Order(NamedTuple):
    """The axes leave out extents of 1. `inner` are kept, and come after all the loops. With no chunks, `chunk` is 0."""

    outer: tuple[int, ...]
    looped: tuple[int, ...]
    inner: tuple[int, ...]
    unrolled: tuple[int, ...]
    across: bool
    chunk: int


@lru_cache(maxsize=4096)
def order(shape: Shape, axes: tuple[int, ...], unrolls: bool = True) -> Order:
    split = len(axes) - unrolls * short_tail(tuple([shape[axis] for axis in axes]))
    looped, unrolled = (tuple([axis for axis in part if shape[axis] > 1]) for part in (axes[:split], axes[split:]))
    kept = [axis for axis, extent in enumerate(shape) if extent > 1 and axis not in axes]
    inner = tuple([axis for axis in kept if looped and axis > looped[-1]])
    row = tuple([shape[axis] for axis in inner])
    across = short_tail(row) < len(row)
    points, extents = prod([shape[axis] for axis in kept]), [shape[axis] for axis in looped]
    chunk = _chunk(extents, points, prod(row) if across else 0) if looped else 0
    return Order(tuple(kept[: len(kept) - len(inner)]), looped, inner, unrolled, across, chunk)


def least_chunk(extents: list[int], row: int) -> int:
    """Of the first of some loops. `row` is the number of sums side by side, or 0 if each lies along its own."""
    least = max(CHUNK_ROWS, CHUNK_ELEMENTS // 8 // row) if row else CHUNK_ELEMENTS
    return -(-least // prod(extents[1:]))


def _chunk(extents: list[int], points: int, row: int) -> int:
    least = least_chunk(extents, row)
    chunk = max(least, -(-extents[0] // max(1, MAX_PARTIALS // points)))
    if row:
        is_needless = points >= CHUNK_ELEMENTS and chunk > MAX_STRETCH * least
    else:
        is_needless = points >= MANY_ROWS and prod(extents) <= LONG_ROW
    return 0 if is_needless or chunk >= extents[0] else chunk
