"""What a tile costs. It is judged by building a piece, so halos, chunks and layouts need no rules of their own."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cache
from itertools import product, takewhile
from math import prod
from typing import NamedTuple

import numpy

from lazyarr.core import Node, ancestry
from lazyarr.devices.buffers import HostBuffer
from lazyarr.runtime.cell import input_node
from lazyarr.runtime.pieces.budget import Budget, workspace
from lazyarr.runtime.pieces.cache import chunks_under, through_cache
from lazyarr.runtime.pieces.cutting import Cutter, Piece, Reads
from lazyarr.runtime.pieces.targets import Target
from lazyarr.runtime.sources import READ, Source
from lazyarr.scheduler.boxes import Box, all_of, replaced, volume
from lazyarr.scheduler.primitives import Library, Slide, Update, View
from lazyarr.scheduler.window import Shape

ARITHMETIC_SHARE = 16  # computing a byte costs so many times less than moving it
OVERHEAD_SHARE = 64  # beginning a piece costs as much as moving one part in so many of the usual piece
CHUNK_WEIGHT = 3  # times dearer than plain bytes, since chunks are decoded
MAX_CACHED_CHUNKS = 4096  # of one piece

_NOTHING = numpy.empty(0, numpy.uint8)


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
    peak: int = 0  # of its plan, which is made only if it is chosen and may not fit

    @property
    def bytes_if_read_once(self) -> int:
        return sum(_distinct(*each) for each in self.reads.items())

    @property
    def least(self) -> int:
        """A lower bound on the memory."""
        return max(self.size, self.peak) + self.beside + self.reading.held


class Surveyor:
    """The nodes `ahead` are taken as computed; with `finds_shared`, so are small ones that each piece needs whole."""

    def __init__(self, targets: list[Target], budget: Budget, ahead: Collection[Node], finds_shared: bool) -> None:
        self._targets, self._budget, self._ahead, self._finds_shared = targets, budget, ahead, finds_shared
        self._cutter = Cutter([node for target in targets for node in target.nodes], budget.whole_bytes)
        self._own = {target.node for target in targets if target.accumulates}
        self._stand_ins: dict[Node, Node] = {}
        self.survey, self._swept = cache(self._survey), cache(self._sweep)
        self.space, self._places = _shared_space(targets), self._sample_places()
        self.whole = self.survey(self.space)

    def _survey(self, tile: Shape) -> Survey:
        """The worst of its samples."""
        surveys = [self._sample(tile, box) for box in dict.fromkeys(self._at(tile, each) for each in self._places)]
        return max(surveys, key=lambda each: (each.least > self._budget.room, each.cost))

    def _sample_places(self) -> list[float]:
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
        return Survey(tile, roots, piece.wanted, reads, ahead, total, reading, size, beside, largest)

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
        is_known = tile == self.space and ahead <= self.whole.ahead
        reads = self.whole.reads if is_known else self._piece(box, {}, set(ahead)).reads()
        return self._count(box) * sum(_distinct(*each) for each in reads.items() if each[0].chunks)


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


def _weight(node: Node) -> int:
    """A routine that needs its operand whole is to blame before the read of that operand is."""
    is_routine = isinstance(node.op, Library) and node.op is not READ
    return node.nbytes + is_routine * sum(parent.nbytes for parent in node.parents if not parent.stored)


def _shared_space(targets: Sequence[Target]) -> Shape:
    axes = zip(*(target.space for target in targets), strict=False)
    return tuple([extents[0] for extents in takewhile(lambda extents: len(set(extents)) == 1, axes)])


def _neighbour(box: Box, tile: Shape, space: Shape) -> Box | None:
    """The piece before or after it along the last axis that is cut."""
    for axis in reversed(range(len(box))):
        if tile[axis] < space[axis]:
            start = box[axis].start + (-tile[axis] if box[axis].start >= tile[axis] else tile[axis])
            return replaced(box, axis, range(start, min(start + tile[axis], space[axis])))
    return None
