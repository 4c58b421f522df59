"""The graph of one piece, built from what each box needs of the nodes before it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from heapq import heappop, heappush
from itertools import pairwise
from math import inf, prod

import numpy

from lazyarr.core import Node, ancestry
from lazyarr.runtime.pieces import gathers, lookups
from lazyarr.runtime.pieces.regions import MAX_BOXES, Region, as_it_is, region, viewed
from lazyarr.runtime.sources import Source
from lazyarr.scheduler.boxes import Box, all_of, holds, hull, relative, volume, within
from lazyarr.scheduler.operations import NDArray
from lazyarr.scheduler.primitives import Gather, Update
from lazyarr.scheduler.window import coordinates, whole

LONG_CHAIN = 8  # writes
FEW_BOXES = 8

Reads = dict[Source, list[Box]]


class Cutter:
    """What all the pieces of a graph share, so that each takes time only for the nodes that it needs.

    An array of up to `whole_bytes` is not cut for a gather. If it `evaluates` small indices, the graph must be private.
    """

    def __init__(self, roots: Sequence[Node], whole_bytes: int, evaluates: bool = True) -> None:
        self._whole_bytes, self.order = whole_bytes, ancestry(roots)
        self.position = {node: place for place, node in enumerate(self.order)}
        every = [node for node in self.order if isinstance(node.op, Gather)]
        large = [node for node in every if gathers.is_cut(node.parents[0], whole_bytes)]
        self.lines = {node: lines for node in large if evaluates and (lines := lookups.lines_of(node, whole_bytes))}
        self._chains: dict[Node, tuple[list[Node], NDArray]] = {}
        for node in reversed(self.order):
            if isinstance(node.op, Update) and node not in self._chains:
                self._index_chain(node)

    def region(self, node: Node, box: Box, evaluator: gathers.Evaluator | None) -> Region:
        if node in self.lines and (found := lookups.region(node, box, self.lines[node], self._whole_bytes)):
            return found
        if isinstance(node.op, Gather):
            return gathers.region(node, box, self._whole_bytes, evaluator)
        if node in self._chains and (latest := self._last_write(node, box)) is not node:
            return as_it_is(latest, box)
        return region(node, box)

    def _index_chain(self, node: Node) -> None:
        """A concatenation of many files is a long chain of writes, of which a piece meets few."""
        writes, spans = [], []
        while isinstance(node.op, Update) and len(node.parents) == 2 and node.shape:
            along = coordinates(node.op.window, node.shape)
            writes.append(node)
            spans.append([(each[0], each[-1]) for each in ([i.span for i in along] if along else all_of(node.shape))])
            node = node.parents[0]
        if len(writes) >= LONG_CHAIN:
            nodes, bounds = [node, *writes[::-1]], numpy.array(spans[::-1])
            self._chains |= {each: (nodes, bounds[:count]) for count, each in enumerate(nodes) if count}

    def _last_write(self, node: Node, box: Box) -> Node:
        """That reaches the box; or else the chain's base."""
        nodes, bounds = self._chains[node]
        first, last = [each[0] for each in box], [each[-1] for each in box]
        reaching = numpy.flatnonzero(((bounds[..., 0] <= last) & (bounds[..., 1] >= first)).all(1))
        return nodes[reaching[-1] + 1 if len(reaching) else 0]


class Piece:
    """The graph that computes some regions.

    `stand_in` gives the stored node to use for one that is wanted in these boxes, if there is any.
    """

    def __init__(
        self,
        regions: Sequence[Region],
        cutter: Cutter,
        stand_in: Callable[[Node, list[Box]], Node | None] = lambda node, boxes: None,
        evaluator: gathers.Evaluator | None = None,
    ) -> None:
        self.wanted: dict[Node, list[Box]] = defaultdict(list)
        self._regions, self._computed = regions, dict[Node, list[Region]]()
        self._made: dict[Node, list[tuple[Box, Node]]] = {}
        self._cutter, self._waiting = cutter, list[int]()
        self._want(regions)
        while self._waiting:
            node = cutter.order[-heappop(self._waiting)]
            self.wanted[node] = _merged(self.wanted[node])
            stored = node if node.stored else stand_in(node, self.wanted[node])
            if stored is not None:
                self._made[node] = [(all_of(node.shape), stored)]
                continue
            computed = self._computed[node] = []
            for box in self.wanted[node]:
                if not any(holds(each.box, box) for each in computed):
                    computed.append(cutter.region(node, box, evaluator))
            self._want(computed)

    def nodes(self) -> list[Node]:
        """One for each region. Nothing else holds the graph, so its buffers can be reused."""
        for node, regions in reversed(self._computed.items()):
            self._made[node] = [(each.box, self._built(each)) for each in regions]
        built = list(map(self._built, self._regions))
        self._made.clear()
        return built

    def reads(self) -> Reads:
        found = defaultdict[Source, list[Box]](list)
        for part in filter(None, (each.part for regions in self._computed.values() for each in regions)):
            found[part.source] += part.boxes
        return found

    def _want(self, regions: Iterable[Region]) -> None:
        for node, box in (need for each in regions for need in each.needs):
            if node not in self.wanted:
                heappush(self._waiting, -self._cutter.position[node])
            self.wanted[node].append(box)

    def _built(self, region: Region) -> Node:
        return region.build(*(self._part(node, box) for node, box in region.needs))

    def _part(self, node: Node, box: Box) -> Node:
        outer, computed = next(each for each in self._made[node] if holds(each[0], box))
        return computed if box == outer else viewed(computed, within(whole(computed.shape), relative(box, outer)))


def _merged(boxes: list[Box]) -> list[Box]:
    """Boxes that overlap, as those of a stencil do, become one. Many are compared only with their neighbours."""
    boxes = list(dict.fromkeys(boxes))
    if len(boxes) <= FEW_BOXES:
        return reduce(_with, boxes, [])
    boxes.sort(key=lambda box: [part.start for part in box])
    wastes = [_waste(*pair, may_skip=False) for pair in pairwise(boxes)]
    allowed, merged = sorted(wastes)[-MAX_BOXES] if len(wastes) >= MAX_BOXES else -inf, boxes[:1]
    for box, waste in zip(boxes[1:], wastes, strict=True):
        if waste <= allowed or _waste(merged[-1], box, may_skip=False) <= volume(box) // 8:
            box = hull(merged.pop(), box)
        merged.append(box)
    return reduce(_with, merged, []) if len(merged) <= 4 * FEW_BOXES else merged


def _with(boxes: list[Box], new: Box) -> list[Box]:
    while boxes:
        waste, place = min([(_waste(box, new, may_skip=True), place) for place, box in enumerate(boxes)])
        if waste > volume(new) // 8:
            break
        new = hull(boxes.pop(place), new)
    return [*boxes, new]


def _waste(first: Box, second: Box, may_skip: bool) -> int:
    """The elements that their hull adds. Unless it `may_skip`, it is taken to have no steps."""
    both = hull(first, second)
    size = volume(both) if may_skip else prod(part[-1] + 1 - part[0] for part in both)
    return size - volume(first) - volume(second)
