"""How threads share a scatter of long rows. `lazyarr/core/scatters.pxi` does the same with no plan.

The destination is cut into blocks, and a hash gives each block an owner. Every owner walks all the rows in order, and
computes and writes only what lands in its blocks. So each element sees its writes in order, however many owners there
are, and however the rows overlap.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from lazyarr.devices.codegen.values import Value, Variable, intrinsic
from lazyarr.scheduler.kernel import OWNED_ROW_BYTES, Launch

BLOCK_BYTES = 1 << 15
LEAST_BYTES = 1 << 20  # less is in one core's cache
MOST_COST = 10**10  # an owner's walk is one call, in which Ctrl-C is not seen
GOLDEN = 40503  # of 2¹⁶, which spreads blocks at any stride evenly


def most(launch: Launch) -> int:
    """Of owners. Each pays for every row, so a longer row repays more of them."""
    if not launch.kernel.owned or launch.cost > MOST_COST:
        return 1
    itemsize = launch.places[launch.kernel.passes[0].stores[0].access].itemsize
    return 1 + launch.extents[-1] * itemsize // OWNED_ROW_BYTES if launch.points * itemsize >= LEAST_BYTES else 1


@contextmanager
def runs(
    row: Value, low: Value, high: Value, itemsize: int, owner: Value, owners: Value
) -> Iterator[tuple[Value, Value]]:
    """A loop over the owner's parts of the range from `low` to `high` in a row. All count elements."""
    function, shift, done = row.function, (BLOCK_BYTES // itemsize).bit_length() - 1, Variable(low)
    with function.repeat() as again:
        start = done.get()
        block = row + start >> shift
        end = intrinsic("smin", (block + 1) * (1 << shift) - row, high)
        with function.when(((block * GOLDEN & 0xFFFF) * owners >> 16).eq(owner)):
            yield start, end
        done.set(end)
        again.set(end < high)
