"""How a processor cuts a product: into chunks of terms, blocks for the caches and threads, and tiles of registers.

Only the chunks and a block's depth order the sums, and those follow from the sizes alone.
"""

from __future__ import annotations

from itertools import accumulate
from math import gcd
from typing import Generic, NamedTuple, TypeVar

from lazyarr.devices.codegen.abi import WORD_BYTES, Chunks
from lazyarr.devices.codegen.products import Product
from lazyarr.scheduler.kernel import Kernel, Launch
from lazyarr.scheduler.operations import part_dtype

MAX_TILE_ROWS = 8  # each takes a register for its address, and a lane in a vector of indices
TABLE_SLACK = 16  # entries past a table's end, which a vector may reach
WINDOW = 4096  # elements within which a run stays, so that as many zeros can stand for it

DEPTH = 512
BLOCK_ROWS = 576
TABLE_PITCH = max(DEPTH, BLOCK_ROWS + 2 * MAX_TILE_ROWS) + TABLE_SLACK
PANELS_BYTES = 128 << 10  # these and the sums stay in a second-level cache
SUMS_BYTES = 128 << 10
BLOCK_ROW_BYTES = 4096
SHORT_BLOCK = 96  # rows; with fewer, packing takes a good part of the time
SHARES_PER_WORKER = 8  # the most that a launcher gives
LINE_BYTES = 64

CHUNK_TERMS = 1 << 15
MIN_CHUNK_TERMS = 1 << 10
WANTED_TASKS = 16

T = TypeVar("T")


class Tile(NamedTuple):
    """The sums that are in registers at once: `rows` of so many `vectors`."""

    rows: int
    vectors: int
    lanes: int

    @staticmethod
    def of(kernel: Kernel, register_bytes: int, max_lanes: int) -> Tile:
        dtype, panel = Product.of(kernel).left.dtype, kernel.sliding.panel
        lanes = gcd(panel, register_bytes // part_dtype(dtype).itemsize, max_lanes)
        registers = (32 if register_bytes == 64 else 16) // (2 if dtype.kind == "c" else 1)
        vectors = max(n for n in range(1, registers // 8 + 1) if not panel // lanes % n)
        rows, few = min((registers - vectors - 1) // vectors, MAX_TILE_ROWS), kernel.sliding.few_rows
        return Tile(_pieces(few, _pieces(few, rows)) if few else rows, vectors, lanes)

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes


class Scratch(NamedTuple, Generic[T]):
    """The parts of a worker's memory."""

    zeros: T
    panels: T
    sums: T
    rows: T
    terms: T
    ahead: T
    cuts: T
    segments: T


class Blocks(NamedTuple):
    """`words` has the blocks down, across and through the batch; their most columns and terms; and the `Scratch`."""

    number: int
    scratch_bytes: int
    words: list[int]


def chunks(launch: Launch, partials_bytes: int) -> Chunks:
    """Of the terms, so that no task is long, and a small result still has tasks for every thread."""
    product, terms = Product.of(launch.kernel), Product.terms(launch)
    (batch, rows, columns), panel = product.sizes(launch), launch.kernel.sliding.panel
    wanted = 1 << (WANTED_TASKS // (batch * _pieces(rows, SHORT_BLOCK) * _pieces(columns, panel))).bit_length() >> 1
    while wanted > 1 and terms < wanted * MIN_CHUNK_TERMS:
        wanted //= 2
    number = max(wanted, 1 << (_pieces(terms, CHUNK_TERMS) - 1).bit_length())  # a power of two shares out evenly
    return Chunks.cutting(launch, terms, _pieces(terms, number), partials_bytes)


def blocks(launch: Launch, workers: int, chunks: Chunks, most_bytes: int) -> Blocks:
    kernel, product = launch.kernel, Product.of(launch.kernel)
    (batch, rows, columns), itemsize, panel = product.sizes(launch), product.left.dtype.itemsize, kernel.sliding.panel
    deepest = max(1, min(DEPTH, min(PANELS_BYTES, most_bytes // 4) // (panel * itemsize)))
    steps = _pieces(chunks.extent, deepest)
    depth, panels, has_guards = _pieces(chunks.extent, steps), _pieces(columns, panel), bool(product.left.guards)
    most_panels = max(1, min(PANELS_BYTES // depth, BLOCK_ROW_BYTES) // (panel * itemsize))
    across = _pieces(panels, most_panels)
    tallest = SUMS_BYTES // (_pieces(panels, across) * panel * itemsize) if steps > 1 else BLOCK_ROWS
    down = _pieces(rows, min(tallest, BLOCK_ROWS))
    together = min(most_panels // panels, tallest // _pieces(rows, down) if steps > 1 else batch)
    through = _pieces(batch, max(1, together))
    while True:
        height, width = _pieces(rows, down) + 2 * MAX_TILE_ROWS, _pieces(panels, across) * panel
        sizes = Scratch(
            zeros=(WINDOW + panel) * itemsize * has_guards,
            panels=(depth + 1) * _pieces(batch, through) * width * itemsize,
            sums=(height * _pieces(batch, through) if steps > 1 else MAX_TILE_ROWS) * width * itemsize,
            rows=len(kernel.accesses) * TABLE_PITCH * WORD_BYTES,
            terms=(2 + len(product.left.guards)) * TABLE_PITCH * WORD_BYTES,
            ahead=TABLE_PITCH * WORD_BYTES,
            cuts=(depth + 1 + TABLE_SLACK) * WORD_BYTES * has_guards,
            segments=(depth + 1) * (2 + MAX_TILE_ROWS) * WORD_BYTES * has_guards,
        )
        *starts, end = accumulate((size + -size % LINE_BYTES for size in sizes), initial=0)
        may_lower, may_narrow = rows // (down + 1) >= MAX_TILE_ROWS, across < panels
        count = down * across * through
        is_good = end <= most_bytes and _is_even(count * chunks.number, workers)
        if is_good or not (may_lower or may_narrow or through < batch):
            return Blocks(count, end, [down, across, through, width, depth, *starts])
        wider = _next_divisor(panels, across)
        is_short = end > most_bytes or not may_lower or rows < down * 2 * SHORT_BLOCK
        if is_short and through < batch:
            through = _next_divisor(batch, through)
        elif may_narrow and is_short and (wider <= 2 * across or not may_lower or end > most_bytes):
            across = wider
        else:
            down += 1


def _next_divisor(number: int, after: int) -> int:
    return next((each for each in range(after + 1, number) if not number % each), number)


def _is_even(tasks: int, workers: int) -> bool:
    """Whether the workers would get the same number, as they draw them in shares."""
    shares = SHARES_PER_WORKER * workers
    return workers == 1 or tasks >= 4 * shares or not tasks % (workers if tasks <= shares else shares)


def _pieces(extent: int, size: int) -> int:
    return -(-extent // size)
