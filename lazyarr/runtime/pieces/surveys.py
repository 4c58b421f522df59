"""The search for the tile of a pass. Each is judged by building a piece, so halos, chunks and layouts need no rules."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cache, cached_property
from itertools import product, takewhile
from math import lcm, prod
from typing import NamedTuple

import numpy

from lazyarr.core import Node, ancestry
from lazyarr.devices import line_batches
from lazyarr.devices.buffers import HostBuffer
from lazyarr.runtime import chunking
from lazyarr.runtime.blocks import BLOCKS, grid_of
from lazyarr.runtime.cell import input_node
from lazyarr.runtime.pieces.cache import Cached, Chunks, chunks_under
from lazyarr.runtime.pieces.cutting import Cutter, Piece, Reads
from lazyarr.runtime.pieces.targets import Target
from lazyarr.runtime.runner import plan_whole
from lazyarr.runtime.sources import READ, Part, Source, part_of, slot
from lazyarr.scheduler.boxes import Box, all_of, leading_axis, replaced, volume
from lazyarr.scheduler.primitives import Library, Slide, Update, View
from lazyarr.scheduler.window import Shape

PIECE_BYTES = 16 << 20  # enough to repay a piece's graph; a larger one falls out of the processor's cache
SMALL_SHARE = 8  # a value of up to one part in so many of the limit may be computed ahead, and kept
TOLERANCE = 1.15  # how much more it may cost to have pieces of that size, than the largest that fit
LEAST_SAVING = 0.9  # the share of the memory that half of a tile may still take
ARITHMETIC_SHARE = 16  # computing a byte costs so many times less than moving it
OVERHEAD_SHARE = 64  # beginning a piece costs as much as moving one part in so many of the usual piece
CHUNK_WEIGHT = 3  # times dearer than plain bytes, since chunks are decoded
WASTE = 2  # times the ideal, from which a temporary store may be better
DOUBT = 3  # times its largest value, that a piece may take beside that
MAX_CACHED_CHUNKS = 4096  # of one piece

_NOTHING = numpy.empty(0, numpy.uint8)


class Budget(NamedTuple):
    """`room` is what the values that are kept leave of the `limit`."""

    limit: int
    room: int
    device: str | None = None

    @property
    def whole_bytes(self) -> int:
        """The size up to which a value is not worth cutting."""
        return min(PIECE_BYTES, self.limit // SMALL_SHARE)

    def is_small(self, node: Node) -> bool:
        return node.nbytes * SMALL_SHARE <= self.limit


class Reading(NamedTuple):
    """The cost and the bytes of a pass's reads. A cache takes `held` for one piece, and `more` for each beside it."""

    cost: float
    nbytes: float
    held: int = 0
    more: int = 0


class Survey(NamedTuple):
    """What a tile comes to, by a piece from the middle. `ahead` are the values that it takes as computed.

    `size` is that of its largest value, and `largest` the node to blame for it. `beside` is what no plan counts.
    """

    tile: Shape
    roots: list[Node]
    wanted: dict[Node, list[Box]]
    reads: Reads
    ahead: set[Node]
    cost: float
    reading: Reading
    size: int
    beside: int
    largest: Node
    peak: int = 0  # of its plan, which is made only if it may not fit

    @property
    def least(self) -> int:
        """A lower bound on the memory."""
        return max(self.size, self.peak) + self.beside + self.reading.held


class Search:
    """`surveys` has ever smaller tiles, each of them half of the last along the axis where that costs least.

    The nodes `ahead` are taken as computed; and with `finds_shared`, so are small ones that each piece needs whole.
    """

    def __init__(self, targets: list[Target], budget: Budget, ahead: Collection[Node], finds_shared: bool) -> None:
        self._targets, self._budget, self._ahead, self._finds_shared = targets, budget, ahead, finds_shared
        self._cutter = Cutter([node for target in targets for node in target.nodes], budget.whole_bytes)
        self._own = {target.node for target in targets if target.accumulates}
        self._stand_ins: dict[Node, Node] = {}
        self._surveyed, self._swept = cache(self._survey), cache(self._sweep)
        self.space = shared_space(targets)
        self.whole = self._surveyed(self.space)
        self.surveys = {self.space: self.whole}
        self._descend(avoids_repeats=True)
        if self.is_wasteful:  # one odd piece may have led it astray
            self._descend(avoids_repeats=False)

    @property
    def best(self) -> Survey:
        return self.from_the_best()[0]

    @property
    def cost(self) -> float:
        return self.best.cost if self.best.least <= self._budget.room else float("inf")

    def from_the_best(self) -> list[Survey]:
        """And then the smaller ones, in case its plan should take more memory than it seems."""
        surveys = sorted(self.surveys.values(), key=lambda each: -prod(each.tile))
        fitting = [each for each in surveys if each.least <= self._budget.room]
        if not fitting:
            return [min(surveys, key=lambda each: each.least)]
        enough = TOLERANCE * min(each.cost for each in fitting)
        cheap = [each for each in fitting if each.cost <= enough]
        # Half of the usual size is better still, but is not worth cutting a chunk for.
        usual = [each for each in cheap if each.size <= self._budget.whole_bytes] or cheap[-1:]
        is_smaller = (
            2 * usual[0].size > self._budget.whole_bytes and usual[1:] and self._has_whole_chunks(usual[1].tile)
        )
        best = usual[1] if is_smaller else usual[0]
        smaller = [each for each in fitting if prod(each.tile) < prod(best.tile)]
        return [best, *sorted(smaller, key=lambda each: each.cost)]

    def _has_whole_chunks(self, tile: Shape) -> bool:
        return all(
            size == n or not size % step for size, n, step in zip(tile, self.space, self._grains[0], strict=True)
        )

    def _leap(self) -> Survey:
        """Past tiles that are far too large, if there is only one way to go. Those take the longest to survey."""
        tile, size = self.space, self.whole.size
        while size > 2 * self._budget.whole_bytes and len(halves := self._halves(tile, self._grains[0])) == 1:
            tile, size = halves[0], size // 2
        if (survey := self._surveyed(tile)).size > 4 * size:
            return self.whole
        self.surveys[tile] = survey
        return survey

    def _descend(self, avoids_repeats: bool) -> None:
        survey, room = self._leap() if avoids_repeats else self.whole, self._budget.room
        while survey.size * 4 > min(self._budget.whole_bytes, room) or survey.least * 2 > room:
            halves = list[tuple[bool, float, Shape]]()
            for grain in self._grains:
                for half in map(self._surveyed, self._halves(survey.tile, grain)):
                    halves.append((avoids_repeats and _only_repeats(half, survey), half.cost, half.tile))
                if halves and not min(halves)[0]:
                    break
            if not halves:
                return
            tile = min(halves)[2]
            survey = self.surveys[tile] = self._surveyed(tile)

    @cached_property
    def _grains(self) -> list[Shape]:
        """A tile is a multiple of the sinks' chunks, since two pieces must never write to one; and if it can be, of
        those of its values."""
        chunks = chunking.inferred([target.cut_node for target in self._targets], {*self._ahead} - self._own)
        written = [target.sink.chunks for target in self._targets if target.sink and target.sink.chunks]
        read = [grain for target in self._targets if (grain := target.grain(chunks))]
        axes = range(len(self.space))
        fine = tuple([lcm(*(each[axis] for each in written)) for axis in axes])
        return [tuple([lcm(fine[axis], min((each[axis] for each in read), default=1)) for axis in axes]), fine]

    def _halves(self, tile: Shape, grain: Shape) -> list[Shape]:
        halved = [-(-extent // (2 * step)) * step for extent, step in zip(tile, grain, strict=True)]
        is_in_order = any(target.sink and target.sink.is_sequential for target in self._targets)
        axes = [leading_axis(tile)] if is_in_order and tile else range(len(tile))
        return [(*tile[:axis], halved[axis], *tile[axis + 1 :]) for axis in axes if halved[axis] < tile[axis]]

    def _survey(self, tile: Shape) -> Survey:
        """The worst of its samples."""
        surveys = [self._sample(tile, box) for box in dict.fromkeys(self._at(tile, each) for each in self._places)]
        return max(surveys, key=lambda each: (each.least > self._budget.room, each.cost))

    @cached_property
    def _places(self) -> list[float]:
        """As shares of each axis. The parts of a concatenation may differ much if they come from large routines."""
        nodes, usual = self._cutter.order, self._budget.whole_bytes
        routines = [node for node in nodes if isinstance(node.op, Library) and node.op is not READ]
        parts = [node.parents[1] for node in nodes if isinstance(node.op, Update)]
        is_mixed = not {node for node in routines if node.nbytes > usual}.isdisjoint(ancestry(parts))
        return [0.5, 0.1, 0.9] if is_mixed else [0.5]

    def _sample(self, tile: Shape, box: Box) -> Survey:
        count = self._count(box)
        neighbour = _neighbour(box, tile, self.space)
        other = self._piece(neighbour, {}, set()) if neighbour else None
        piece = self._piece(box, other.wanted if other and self._finds_shared else {}, ahead := set[Node]())
        roots = piece.nodes()
        nodes = [node for node in ancestry(roots) if not node.stored]
        reads = piece.reads()
        if neighbour and not ahead.issubset(self._ahead):
            other = self._piece(neighbour, {}, set(ahead))
        near = other.reads() if other and any(source.chunks for source in reads) else {}
        reading = self._reading(tile, count, reads, near, ahead)
        if reading.held:
            through_cache(nodes, None)
        written = [(each.sink, own) for each in self._targets if each.is_written and (own := each.own(box)) is not None]
        cost = sum(sink.cost(own) for sink, own in written if sink) + self._budget.whole_bytes // OVERHEAD_SHARE
        cost += sum(node.nbytes for node in nodes if not isinstance(node.op, View)) // ARITHMETIC_SHARE
        stored = [node for node in nodes if isinstance(node.op, Library | Update | Slide)]
        stored += [parent for node in stored for parent in node.parents if not isinstance(parent.op, View)]
        pending = [node for node in (*stored, *roots) if not node.stored] or roots
        size = max(sum(root.nbytes for root in roots), *(node.nbytes for node in pending))
        beside = max([workspace(nodes), *(sink.workspace(own) for sink, own in written if sink)])
        total, largest = cost * count + reading.cost, max(pending, key=_weight)
        survey = Survey(tile, roots, piece.wanted, reads, ahead, total, reading, size, beside, largest)
        _, room, device = self._budget
        is_close = survey.least <= room < survey.least + DOUBT * size
        return survey._replace(peak=plan_whole(roots, device, room).peak_bytes) if is_close else survey

    def _piece(self, box: Box, other: dict[Node, list[Box]], ahead: set[Node]) -> Piece:
        """`other` is what another piece wants. It adds to `ahead`, and takes those that are in there as computed."""

        def stand_in(node: Node, boxes: list[Box]) -> Node | None:
            is_shared = boxes == other.get(node) == [all_of(node.shape)] and self._budget.is_small(node)
            if node in self._own or not (node in self._ahead or node in ahead or is_shared):
                return None
            ahead.add(node)
            if node not in self._stand_ins:
                self._stand_ins[node] = input_node(HostBuffer(_NOTHING, True), node.shape, node.dtype)
            return self._stand_ins[node]

        return Piece([each for target in self._targets for each in target.regions(box)], self._cutter, stand_in)

    def _count(self, piece: Box) -> float:
        """How many pieces like this one would do all the work."""
        volumes = [[target.own(box) for target in self._targets] for box in ((), piece)]
        total, own = (sum(volume(box) for box in boxes if box is not None) for boxes in volumes)
        return total / own

    def _at(self, tile: Shape, share: float) -> Box:
        """The piece that lies so far along each axis."""
        centre = [int((extent - 1) * share + 0.5) for extent in self.space]
        if (selection := self._targets[len(self._targets) // 2].selection) and selection.axis < len(centre):
            centre[selection.axis] = int(selection.rows[len(selection.rows) // 2])
        starts = [at - at % step for at, step in zip(centre, tile, strict=True)]
        box = tuple([range(at, min(at + step, n)) for at, step, n in zip(starts, tile, self.space, strict=True)])
        full = tuple([part if len(part) == step else range(step) for part, step in zip(box, tile, strict=True)])
        return full if any(target.own(full) is not None for target in self._targets) else box

    # What is read, with a cache of chunks or without.

    def _reading(self, tile: Shape, count: float, reads: Reads, near: Reads, ahead: set[Node]) -> Reading:
        """`near` are the reads of the next piece."""
        chunked = {each: reads[each] for each in reads if each.chunks}
        cost = count * sum(source.cost(box) for source in reads.keys() - chunked for box in reads[source])
        nbytes = count * sum(source.bytes_moved(box) for source in reads.keys() - chunked for box in reads[source])
        boxes = [(source, box) for source in chunked for box in chunked[source]]
        touched = sum(source.bytes_moved(box) for source, box in boxes)
        wanted = sum(volume(box) * source.dtype.itemsize for source, box in boxes)
        needed = _chunks(chunked, self._budget.room // 2)
        shared = needed.keys() & _chunks({source: near.get(source, []) for source in chunked}, self._budget.room)
        if not needed or (not shared and wanted == touched == sum(needed.values())):
            return Reading(cost + CHUNK_WEIGHT * count * touched, nbytes + count * touched)
        # Chunks are shared only along the last axis that is cut, so a sweep along that reads all of its own.
        cut = [axis for axis, extent in enumerate(self.space) if tile[axis] < extent]
        sweep = (*tile[: cut[-1]], *self.space[cut[-1] :]) if cut else tile
        new, chunk = sum(needed[key] for key in needed.keys() - shared), max(needed.values())
        swept = self._swept(sweep, frozenset(ahead)) if cut else new
        read = swept if shared and new <= 2 * chunk + swept / count else max(count * new, swept)
        cost += CHUNK_WEIGHT * read + count * wanted / ARITHMETIC_SHARE
        return Reading(cost, nbytes + read, sum(needed.values()), max(new, chunk))

    def _sweep(self, tile: Shape, ahead: frozenset[Node]) -> float:
        """The bytes of chunks that tiles of this shape read in all, if each reads a chunk once."""
        box = self._at(tile, 0.5)
        reads = (
            self.whole.reads
            if tile == self.space and ahead <= self.whole.ahead
            else self._piece(box, {}, set(ahead)).reads()
        )
        return self._count(box) * sum(_distinct(*each) for each in reads.items() if each[0].chunks)

    @property
    def is_wasteful(self) -> bool:
        """Whether it reads or writes much more than it would if the whole fitted in memory."""
        whole, best = self.whole, self.best
        once = sum(_distinct(*each) for each in whole.reads.items())
        others = whole.cost - whole.reading.cost
        return self.cost > WASTE * (others + CHUNK_WEIGHT * once) or best.reading.nbytes > WASTE * once


def _only_repeats(half: Survey, whole: Survey) -> bool:
    """Whether it saves no memory and does the work again, as across the lines of a sort."""
    return half.size > LEAST_SAVING * whole.size and half.cost > TOLERANCE * whole.cost


def _distinct(source: Source, boxes: list[Box]) -> int:
    """About the bytes of the chunks that the boxes meet."""
    sizes = source.chunks or (1,) * len(source.shape)
    keys = (tuple([(part[0] // n, part[-1] // n) for part, n in zip(box, sizes, strict=True)]) for box in boxes)
    total = sum(map(source.bytes_moved, dict(zip(keys, boxes, strict=True)).values()))
    return min(total, prod(source.shape) * source.dtype.itemsize)


def _chunks(reads: Reads, most: int) -> dict[tuple[Source, Box], int]:
    """Each chunk with its bytes; or none if they are too many to hold."""
    found, total = dict[tuple[Source, Box], int](), 0
    for source, box in ((source, box) for source, boxes in reads.items() for box in boxes):
        if source.bytes_moved(box) > min(most, MAX_CACHED_CHUNKS * prod(source.chunks or ()) * source.dtype.itemsize):
            return {}
        for chunk in product(*([chunk for chunk, _ in axis] for axis in chunks_under(source, box))):
            if (source, chunk) not in found:
                total += found.setdefault((source, chunk), volume(chunk) * source.dtype.itemsize)
        if total > most or len(found) > MAX_CACHED_CHUNKS:
            return {}
    return found


def through_cache(nodes: list[Node], chunks: Chunks | None) -> None:
    """Have the reads of a piece use it."""
    for node in nodes:
        if node.op is READ and (part := part_of(node)).source.chunks:
            node.parents = (slot(Part(Cached(part.source, chunks), part.boxes)),)


def workspace(nodes: list[Node]) -> int:
    """The most that a reader or a routine takes for itself."""
    most = 0
    for node in nodes:
        if node.op is READ:
            most = max(most, *map(part_of(node).source.workspace, part_of(node).boxes))
        elif node.op is BLOCKS:
            most = max(most, grid_of(node).workspace([each.dtype.itemsize for each in node.parents[1:]]))
        elif isinstance(node.op, Library) and node.op.name != "matmul":
            most = max(most, _appetite(node, node.op))
    return most


def _appetite(node: Node, op: Library) -> int:
    operand, nbytes, options = node.parents[0], sum(parent.nbytes for parent in node.parents), dict(op.options)
    if op.name.startswith("linalg."):  # NumPy copies its operands, and LAPACK again, in double precision
        return 3 * max(1, 8 // operand.dtype.itemsize) * nbytes
    axes = options.get("axes") or [options.get("axis")]
    if op.name in ("sort", "statistic") and len(axes) == 1 and operand.dtype.kind in "iuf":
        line = operand.shape[axes[0]]
        return min(2 * nbytes, 3 * max(line_batches.BATCH_BYTES, line * line_batches.CACHE_LINE))
    return 0 if op.name in ("cumsum", "cumprod", "accumulate") else nbytes


def _weight(node: Node) -> int:
    """A routine that needs its operand whole is to blame before the read of that operand is."""
    is_routine = isinstance(node.op, Library) and node.op is not READ
    return node.nbytes + is_routine * sum(parent.nbytes for parent in node.parents if not parent.stored)


def shared_space(targets: Sequence[Target]) -> Shape:
    axes = zip(*(target.space for target in targets), strict=False)
    return tuple([extents[0] for extents in takewhile(lambda extents: len(set(extents)) == 1, axes)])


def piece_count(space: Shape, tile: Shape) -> int:
    return prod(-(-extent // step) for extent, step in zip(space, tile, strict=True))


def _neighbour(box: Box, tile: Shape, space: Shape) -> Box | None:
    """The piece before or after it along the last axis that is cut."""
    for axis in reversed(range(len(box))):
        if tile[axis] < space[axis]:
            start = box[axis].start + (-tile[axis] if box[axis].start >= tile[axis] else tile[axis])
            return replaced(box, axis, range(start, min(start + tile[axis], space[axis])))
    return None
