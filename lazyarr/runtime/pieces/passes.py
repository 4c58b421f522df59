"""A pass: the targets that are computed together, piece by piece, and what that takes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from math import prod
from typing import NamedTuple

from lazyarr.core import Node, ancestry
from lazyarr.core.callers import at_users_line
from lazyarr.devices import settings
from lazyarr.runtime import chunking
from lazyarr.runtime.pieces import selections
from lazyarr.runtime.pieces.budget import Budget
from lazyarr.runtime.pieces.cutting import Cutter
from lazyarr.runtime.pieces.search import TOLERANCE, Search
from lazyarr.runtime.pieces.surveys import Reading, Survey
from lazyarr.runtime.pieces.targets import Target
from lazyarr.runtime.pieces.temps import Temp
from lazyarr.runtime.runner import OverLimit, plan_whole
from lazyarr.runtime.small import blamed
from lazyarr.runtime.sources import READ, Store, part_of
from lazyarr.scheduler.boxes import extents, leading_axis
from lazyarr.scheduler.primitives import Library
from lazyarr.scheduler.table import format_bytes
from lazyarr.scheduler.window import Shape

MAX_PIECES_AT_ONCE = 8  # more would wait for the interpreter
SLACK = 1.125  # for pieces that take more than the one that was surveyed

_WITH_BLAS = "matmul", "linalg.", "blocks"


class Pass(NamedTuple):
    """`tile` cuts `space`, the first axes that its targets share. One piece takes about `piece_bytes` of the `room`."""

    targets: list[Target]
    space: Shape
    tile: Shape
    piece_bytes: int
    reading: Reading
    room: int

    @property
    def pieces(self) -> int:
        return prod(-(-extent // step) for extent, step in zip(self.space, self.tile, strict=True))

    @property
    def nodes(self) -> list[Node]:
        return ancestry(node for target in self.targets for node in target.nodes)

    @property
    def may_call_blas(self) -> bool:
        return any(isinstance(each.op, Library) and each.op.name.startswith(_WITH_BLAS) for each in self.nodes)

    @property
    def stores(self) -> list[Store]:
        sinks = [target.sink for target in self.targets if target.sink]
        return [*sinks, *(part_of(node).source for node in self.nodes if node.op is READ)]

    def threads(self) -> int:
        """Beside a remote store there are more than cores, so that some compute while others wait."""
        wanted = MAX_PIECES_AT_ONCE if any(store.is_remote for store in self.stores) else settings.thread_count()
        return max(1, min(wanted, self.pieces, self.pieces_that_fit, MAX_PIECES_AT_ONCE))

    def cache_bytes(self, threads: int) -> int:
        """With some of the room that is left, since other pieces may meet more chunks."""
        needed = self.reading.held + (threads - 1) * self.reading.more
        spare = int(self.room - needed - threads * SLACK * self.piece_bytes)
        return needed + max(0, min(needed + self.reading.more, spare // 2))

    def peak_bytes(self) -> int:
        return self.cache_bytes(threads := self.threads()) + threads * self.piece_bytes

    @property
    def pieces_that_fit(self) -> int:
        left = self.room - self.reading.held + self.reading.more
        return int(left / (SLACK * self.piece_bytes + self.reading.more or 1))

    def __str__(self) -> str:
        calls = " ".join(dict.fromkeys(target.node.origin[2] for target in self.targets if target.node.origin))
        cut = f"{self.pieces} pieces of {list(self.tile)}" if self.pieces > 1 else "one piece"
        text = f"{calls} over {list(self.space)}, in {cut} and {format_bytes(self.piece_bytes)}"
        staged = sum(target.node.nbytes for target in self.targets if isinstance(target.sink, Temp))
        text += f"; reads {format_bytes(round(self.reading.nbytes))}" * bool(self.reading.nbytes)
        return text + f"; writes {format_bytes(staged)} to a temporary store" * bool(staged)


class Grouping:
    """Makes passes of targets that do not need each other. The values `ahead` are computed by then."""

    def __init__(self, budget: Budget, ahead: Collection[Node]) -> None:
        self._budget, self._ahead = budget, ahead

    def passes(self, targets: list[Target]) -> Iterator[Pass]:
        """Targets share a pass if their spaces begin alike and, failing that, if those are equal."""
        groups = defaultdict[Shape, list[Target]](list)
        for target in self._aligned(targets):
            groups[target.space[: leading_axis(target.space) + 1]].append(target)
        waiting = list(groups.values())[::-1]
        while waiting:
            group = waiting.pop()
            try:
                yield self._pass(group)
            except OverLimit:
                if len(group) == 1:
                    raise
                alike = [target for target in group if target.space == group[0].space]
                first = alike if len(alike) < len(group) else group[: len(group) // 2]
                waiting += [[target for target in group if target not in first], first]

    def _aligned(self, targets: list[Target]) -> list[Target]:
        """Those that are made from different rows of one value take its space, and so share its chunks."""
        free = [each for each in targets if each.is_free]
        if len(targets) < 2 or not free:
            return targets
        cutter, streamed = Cutter([each.cut_node for each in free], self._budget.whole_bytes), set[Node]()
        for node in cutter.order:
            if node not in self._ahead and (node.op is READ or not streamed.isdisjoint(node.parents)):
                streamed.add(node)
        chunks, found = chunking.inferred(streamed, self._ahead), defaultdict[tuple[Node, int], list[Target]](list)
        for target in free:
            for axis, extent in enumerate(target.cut_node.shape):
                traced = selections.traced(target.cut_node, axis, streamed, cutter.lines) if extent > 1 else None
                if traced and (end := traced[1]).shape[traced[2]] > extent:
                    grain = chunks[end].sizes[traced[2]] if end in chunks else 1
                    selection = selections.Selection(axis, traced[0], end.shape[traced[2]], grain)
                    found[end, traced[2]].append(replace(target, selection=selection))
                    break
        aligned = {each: each for group in found.values() if len(group) > 1 for each in group}
        return [aligned.get(target, target) for target in targets]

    def _pass(self, targets: list[Target]) -> Pass:
        limit, passing = self._budget.limit, sum(target.bytes_in_its_pass for target in targets)
        room = self._budget.room - passing
        if room <= 0 or (len(targets) > 1 and passing > room):
            raise refusal(targets[0].node, limit - room, "for its totals", limit, "Take a part, or raise the limit")
        search = Search(targets, self._budget._replace(room=room), self._ahead, finds_shared=False)
        fitting, needs = list[tuple[Pass, Survey]](), list[tuple[int, Node]]()
        for survey in search.from_the_best():
            if fitting and survey.cost > TOLERANCE * fitting[0][1].cost:
                break
            piece_bytes = plan_whole(survey.roots, self._budget.device, room).peak_bytes + survey.beside
            needs.append((piece_bytes + survey.reading.held, survey.largest))
            if needs[-1][0] <= room:
                fitting.append((Pass(targets, search.space, survey.tile, piece_bytes, survey.reading, room), survey))
                if fitting[-1][0].pieces_that_fit >= min(2, fitting[-1][0].pieces):  # one reads as another computes
                    del fitting[:-1]
                    break
        if not fitting:
            needed, largest = min(needs, key=lambda each: each[0])
            raise refusal(largest, needed + limit - room, "even in the smallest pieces", limit, _way_out(targets, room))
        chosen, survey = fitting[0]
        for target in targets:
            target.cut(survey.tile)
        for node, boxes in survey.wanted.items():
            if node.op is READ and isinstance(temp := part_of(node).source, Temp) and temp.tile is None:
                temp.tile = extents(tuple([range(part[0], part[-1] + 1) for part in boxes[0]]))
        return chosen


def _way_out(targets: list[Target], room: int) -> str:
    for sink in (target.sink for target in targets):
        if sink and sink.chunks and 4 * (nbytes := prod(sink.chunks) * sink.dtype.itemsize) > room:
            return f"Name smaller chunks than {format_bytes(nbytes)} for its output, or raise the limit"
    return "Raise the limit, or give it smaller parts: by slices, smaller chunks or `map_blocks`"


def refusal(node: Node, needed: int, why: str, limit: int, way_out: str) -> Exception:
    text = f"this step needs {format_bytes(needed)} ({needed:,} bytes) {why}"
    error = OverLimit(f"{text}, over the memory limit of {format_bytes(limit)}. {way_out}")
    return blamed(node.origin and at_users_line(node.origin), node.label, error)
