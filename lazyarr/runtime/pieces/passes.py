"""Plans an evaluation in pieces: which small values are computed ahead, in which passes, and by what tiles."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import takewhile
from math import lcm, prod
from typing import NamedTuple

import numpy

from lazyarr.core import Node, ancestry
from lazyarr.devices.buffers import HostBuffer
from lazyarr.runtime.cell import input_node
from lazyarr.runtime.pieces import gathers
from lazyarr.runtime.pieces.regions import Piece, reduced_axes
from lazyarr.runtime.pieces.targets import Target
from lazyarr.runtime.runner import OverLimit, plan_whole
from lazyarr.runtime.small import blamed
from lazyarr.runtime.sources import READ, Sink, part_of
from lazyarr.scheduler.boxes import Box, all_of, leading_axis
from lazyarr.scheduler.primitives import Library, Reduce, Slide, Update, View
from lazyarr.scheduler.table import format_bytes
from lazyarr.scheduler.window import Shape

PIECE_BYTES = 16 << 20  # enough to repay a piece's graph; a larger one falls out of the processor's cache
SMALL_SHARE = 8  # a value of up to one part in so many of the limit may be computed ahead, and kept
TOLERANCE = 1.15  # how much more it may cost to have pieces of that size, than the largest that fit
LEAST_SAVING = 0.9  # the share of the memory that half of a tile may still take
ARITHMETIC_SHARE = 16  # computing a byte costs so many times less than moving it


class Pass(NamedTuple):
    """`tile` cuts `space`, the first axes that its targets share. One piece takes about `piece_bytes`."""

    targets: list[Target]
    space: Shape
    tile: Shape
    piece_bytes: int

    @property
    def pieces(self) -> int:
        return _count(self.space, self.tile)

    def __str__(self) -> str:
        calls = " ".join(dict.fromkeys(target.node.origin[2] for target in self.targets if target.node.origin))
        cut = f"{self.pieces} pieces of {list(self.tile)}" if self.pieces > 1 else "one piece"
        return f"{calls} over {list(self.space)}, in {cut} and {format_bytes(self.piece_bytes)}"


class _Survey(NamedTuple):
    """What a tile comes to, by a piece from the middle. `ahead` are the values that it takes as computed.

    `least` is a lower bound on the piece's memory, and `largest` the node to blame for it.
    """

    tile: Shape
    roots: list[Node]
    ahead: set[Node]
    cost: int
    least: int
    largest: Node


class Schedule:
    """The passes that store the roots or write them to their sinks, and the `room` that is left for their pieces.

    `whole_bytes` is the size up to which a value is not worth cutting.
    """

    def __init__(self, roots: Sequence[tuple[Node, Sink | None]], limit: int, device: str | None) -> None:
        self._limit, self._device = limit, device
        self.whole_bytes = min(PIECE_BYTES, limit // SMALL_SHARE)
        self._order = ancestry(node for node, _ in roots)
        self._ahead = self._long_folds()
        self._stand_ins: dict[Node, Node] = {}
        targets = [Target(node, sink) if sink else self._in_memory(node) for node, sink in roots]
        self.room = self._room(targets)
        needs = self._needs(targets)
        self.room = self._room(list(needs))
        self.passes = [each for level in self._levels(needs) for each in self._grouped(level)]

    # Which values are computed ahead?

    def _is_small(self, node: Node) -> bool:
        return node.nbytes * SMALL_SHARE <= self._limit

    def _long_folds(self) -> set[Node]:
        """Small reductions and products that run down a large value. No piece could hold all of their terms."""
        heavy, folds = set[Node](), set[Node]()
        for node in self._order:
            is_fed = not heavy.isdisjoint(node.parents)
            if is_fed and self._is_small(node) and self._is_long(node):
                folds.add(node)
            elif is_fed or node.nbytes > self.whole_bytes:
                heavy.add(node)
        return folds

    def _is_long(self, node: Node) -> bool:
        operand = node.parents[0]
        if isinstance(node.op, Reduce):
            return leading_axis(operand.shape) in node.op.axes or operand.nbytes > node.size * self.whole_bytes
        return _is_product(node) and operand.shape[-1] > max(node.shape, default=1)

    def _in_memory(self, node: Node) -> Target:
        may_fold = isinstance(node.op, Reduce) and self._is_small(node)
        return Target(node, folds=may_fold or (_is_product(node) and self._is_long(node)))

    def _needs(self, roots: list[Target]) -> dict[Target, set[Node]]:
        """Every target, with the values that must be there before its pass."""
        needs, waiting = dict[Target, set[Node]](), roots[::-1]
        while waiting:
            target = waiting.pop()
            if target in needs:
                continue
            surveys = list(self._surveys([target], finds_shared=True))
            if surveys[-1].least > self.room:  # the last resort is a pass for every small value made from a large one
                self._ahead |= set(filter(self._is_summary, ancestry([target.node], self._ahead - {target.node})))
                surveys = list(self._surveys([target], finds_shared=True))
            needs[target] = surveys[self._best(surveys)].ahead
            self._ahead |= needs[target]
            waiting += map(self._in_memory, sorted(needs[target], key=self._order.index))
        return needs

    def _is_summary(self, node: Node) -> bool:
        is_of_large = any(parent.nbytes > max(node.nbytes, self.whole_bytes) for parent in node.parents)
        return is_of_large and 2 * node.nbytes <= self._limit

    def _room(self, targets: list[Target]) -> int:
        kept = sum(target.bytes_kept for target in targets)
        if kept >= self._limit:
            raise self._refusal(max(targets, key=lambda target: target.bytes_kept).node, kept, "to keep its result")
        return self._limit - kept

    def _levels(self, needs: dict[Target, set[Node]]) -> list[list[Target]]:
        """Each target comes as early as it can, so that those which read the same files meet in one pass."""
        self._ahead = set[Node]().union(*needs.values())
        position = {node: place for place, node in enumerate(self._order)}
        level_of, levels = dict[Node, int](), defaultdict[int, list[Target]](list)
        for target in sorted(needs, key=lambda each: (position[each.node], each.sink is not None)):
            # Another target may have put a value ahead since, so this looks again.
            below = ancestry([target.node] if target.sink else target.node.parents, self._ahead)
            level = 1 + max((level_of[node] for node in below if node in self._ahead), default=-1)
            level_of.setdefault(target.node, level)
            levels[level].append(target)
        return [levels[level] for level in sorted(levels)]

    # Which tiles?

    def _grouped(self, targets: list[Target]) -> Iterator[Pass]:
        """Targets share a pass if their spaces begin alike and, failing that, if those are equal."""
        groups = defaultdict[Shape, list[Target]](list)
        for target in targets:
            groups[target.space[: leading_axis(target.space) + 1]].append(target)
        waiting = list(groups.values())
        while waiting:
            group = waiting.pop()
            try:
                yield self._pass(group)
            except OverLimit:
                if len(group) == 1:
                    raise
                alike = [target for target in group if target.space == group[0].space]
                first = alike if len(alike) < len(group) else group[: len(group) // 2]
                waiting += [first, [target for target in group if target not in first]]

    def _pass(self, targets: list[Target]) -> Pass:
        surveys = list(self._surveys(targets, finds_shared=False))
        for survey in surveys[self._best(surveys) :]:
            plan = plan_whole(survey.roots, self._device, self.room)
            needed = plan.peak_bytes + self._workspace(targets, survey)
            if needed <= self.room:
                return Pass(targets, _space(targets), survey.tile, needed)
        raise self._refusal(survey.largest, needed + self._limit - self.room, "even in the smallest pieces")

    def _best(self, surveys: list[_Survey]) -> int:
        fitting = [place for place, each in enumerate(surveys) if each.least <= self.room] or [len(surveys) - 1]
        cheap = [place for place in fitting if surveys[place].cost <= TOLERANCE * surveys[fitting[0]].cost]
        return next((place for place in cheap if surveys[place].least <= self.whole_bytes), cheap[-1])

    def _surveys(self, targets: list[Target], finds_shared: bool) -> Iterator[_Survey]:
        """Ever smaller tiles, each of them half of the last along the axis where that costs least."""
        space, order = _space(targets), ancestry([target.node for target in targets])
        survey_of = partial(self._survey, targets, order, finds_shared)
        grains, survey = _grains(targets, space, order), survey_of(space)
        yield survey
        while survey.least * 4 > min(self.whole_bytes, self.room):
            halves = next(filter(None, (_halves(survey.tile, grain) for grain in grains)), [])
            if not halves:
                return
            # A half that saves no memory, as across the lines of a sort, would only repeat the work.
            enough = survey.least * LEAST_SAVING
            survey = min(map(survey_of, halves), key=lambda each: (each.least > enough, each.cost))
            yield survey

    def _survey(self, targets: list[Target], order: list[Node], finds_shared: bool, tile: Shape) -> _Survey:
        space, ahead = _space(targets), set[Node]()
        own = {target.node for target in targets if target.sink is None}
        count, other = _count(space, tile), dict[Node, list[Box]]()

        def stand_in(node: Node, boxes: list[Box]) -> Node | None:
            is_shared = boxes == other.get(node) == [all_of(node.shape)] and self._is_small(node)
            if node in own or not (node in self._ahead or is_shared):
                return None
            ahead.add(node)
            return self._stand_ins.setdefault(node, input_node(HostBuffer(_NOTHING, True), node.shape, node.dtype))

        def piece(box: Box) -> Piece:
            gather = partial(gathers.region, whole_bytes=self.whole_bytes, extremes=None)
            return Piece([each for target in targets for each in target.regions(box)], order, stand_in, gather)

        if finds_shared and count > 1:
            other = piece(all_of(tile)).wanted
            ahead.clear()
        box = _middle(space, tile)
        roots = piece(box).nodes()
        nodes = [node for node in ancestry(roots) if not node.stored]
        parts = [part_of(node) for node in nodes if node.op is READ]
        cost = sum(part.source.cost(each) for part in parts for each in part.boxes)
        cost += sum(target.sink.cost(target.completed(box)) for target in targets if target.sink)
        cost += sum(node.nbytes for node in nodes if not isinstance(node.op, View)) // ARITHMETIC_SHARE
        stored = [node for node in nodes if isinstance(node.op, Library | Update | Slide)]
        stored += [parent for node in stored for parent in node.parents if not isinstance(parent.op, View)]
        pending = [node for node in (*stored, *roots) if not node.stored] or roots
        survey = _Survey(tile, roots, ahead, cost * count, 0, max(pending, key=_weight))
        least = max(sum(root.nbytes for root in roots), *(node.nbytes for node in pending))
        return survey._replace(least=least + self._workspace(targets, survey))

    def _workspace(self, targets: list[Target], survey: _Survey) -> int:
        box = _middle(_space(targets), survey.tile)
        written = [target.sink.workspace(target.completed(box)) for target in targets if target.sink]
        return max([workspace(survey.roots), *written])

    def _refusal(self, node: Node, needed: int, why: str) -> Exception:
        text = f"this step needs {format_bytes(needed)} ({needed:,} bytes) {why}"
        return blamed(
            node.origin, node.label, OverLimit(f"{text}, over the memory limit of {format_bytes(self._limit)}")
        )


_NOTHING = numpy.empty(0, numpy.uint8)


def workspace(roots: list[Node]) -> int:
    """The most that a reader or a routine takes for itself, which no plan counts."""
    most = 0
    for node in ancestry(roots):
        if node.op is READ:
            most = max(most, *map(part_of(node).source.workspace, part_of(node).boxes))
        elif isinstance(node.op, Library) and node.op.name != "matmul":
            most = max(most, sum(parent.nbytes for parent in node.parents) * (1 + bool(reduced_axes(node))))
    return most


def _weight(node: Node) -> int:
    """A routine that needs its operand whole is to blame before the read of that operand is."""
    is_routine = isinstance(node.op, Library) and node.op is not READ
    return node.nbytes + is_routine * sum(parent.nbytes for parent in node.parents if not parent.stored)


def _space(targets: list[Target]) -> Shape:
    axes = zip(*(target.space for target in targets), strict=False)
    return tuple([extents[0] for extents in takewhile(lambda extents: len(set(extents)) == 1, axes)])


def _count(space: Shape, tile: Shape) -> int:
    return prod(-(-extent // step) for extent, step in zip(space, tile, strict=True))


def _middle(space: Shape, tile: Shape) -> Box:
    starts = [-(-extent // step) // 2 * step for extent, step in zip(space, tile, strict=True)]
    return tuple([range(min(at, n - step), min(at + step, n)) for at, step, n in zip(starts, tile, space, strict=True)])


def _grains(targets: list[Target], space: Shape, order: list[Node]) -> list[Shape]:
    """A tile is a multiple of the sinks' chunks, since two pieces must never write to one; and if it can be, of the
    chunks of the sources that have this space."""
    sources = [part_of(node).source for node in order if node.op is READ and node.shape[: len(space)] == space]
    written = [target.sink.chunks for target in targets if target.sink and target.sink.chunks]
    read = [source.chunks for source in sources if source.chunks]
    axes = range(len(space))
    return [tuple([lcm(*(each[axis] for each in chunks)) for axis in axes]) for chunks in (written + read, written)]


def _halves(tile: Shape, grain: Shape) -> list[Shape]:
    halved = [-(-extent // (2 * step)) * step for extent, step in zip(tile, grain, strict=True)]
    return [(*tile[:axis], half, *tile[axis + 1 :]) for axis, half in enumerate(halved) if half < tile[axis]]


def _is_product(node: Node) -> bool:
    return isinstance(node.op, Library) and node.op.name == "matmul"
