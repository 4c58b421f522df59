"""`Job`: one pass as a thread or a worker sees it. It computes any piece, and writes what goes to a file."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy

from lazyarr.core import ancestry
from lazyarr.runtime.elements import export
from lazyarr.runtime.frozen import FrozenGraph, freeze
from lazyarr.runtime.pieces.budget import workspace
from lazyarr.runtime.pieces.cache import ChunkCache, through_cache
from lazyarr.runtime.pieces.cutting import Cutter, Piece
from lazyarr.runtime.pieces.gathers import Evaluator
from lazyarr.runtime.pieces.regions import Region
from lazyarr.runtime.pieces.targets import Target
from lazyarr.runtime.runner import OverLimit, evaluate_whole
from lazyarr.scheduler.boxes import Box, extents, leading_axis, relative, replaced, slices
from lazyarr.scheduler.operations import NDArray
from lazyarr.scheduler.window import whole

# For a target, by its place among them: its own box, and its values there or what its sink returned.
Outcome = tuple[int, Box, Any]


@dataclass
class Job:
    """So many `threads` share the `room`. With `cache_bytes` beside that, pieces share the chunks that they read."""

    targets: list[Target]
    room: int
    threads: int
    cache_bytes: int
    whole_bytes: int
    device: str | None

    def __post_init__(self) -> None:
        self._cutter = Cutter([node for target in self.targets for node in target.nodes], self.whole_bytes)
        self._cache = ChunkCache(self.cache_bytes)
        self._shares = _Shares(self.threads)

    def __call__(self, box: Box) -> list[Outcome]:
        parts = defaultdict[int, list[tuple[Box, list[NDArray]]]](list)
        for place, own, values in self._computed(box):
            parts[place].append((own, values))
        outcomes: list[Outcome] = []
        for place in list(parts):
            target = self.targets[place]
            if target.sink is None or target.folds or (mine := target.own(box)) is None:
                outcomes += [(place, *each) for each in parts.pop(place)]
            else:
                outcomes.append((place, mine, target.sink.write(mine, *_assembled(mine, parts.pop(place)))))
        return outcomes

    def _computed(self, box: Box) -> Iterator[Outcome]:
        """A piece that takes more than was foreseen, as indices can make it, is done by halves."""
        waiting = [box]
        while waiting:
            box = waiting.pop()
            regions = [target.regions(box) for target in self.targets]
            try:
                values = iter(self._values_in_turn([each for own in regions for each in own]))
            except OverLimit:
                if max(extents(box), default=1) == 1:
                    raise
                part = box[axis := leading_axis(extents(box))]
                waiting += [replaced(box, axis, half) for half in (part[len(part) // 2 :], part[: len(part) // 2])]
                continue
            for place, target in enumerate(self.targets):
                if regions[place] and (own := target.own(box)) is not None:
                    yield place, own, [next(values) for _ in regions[place]]

    def _values_in_turn(self, regions: Sequence[Region]) -> list[NDArray]:
        """A piece that needs more than its share waits until it can have all."""
        if self.threads == 1:
            return self._values(self.room, regions)
        with suppress(OverLimit), self._shares.taken(1):
            return self._values(self.room // self.threads, regions)
        with self._shares.taken(self.threads):
            return self._values(self.room, regions)

    def _values(self, allowance: int, regions: Sequence[Region]) -> list[NDArray]:
        roots = Piece(regions, self._cutter, evaluator=Evaluator(partial(self._values, allowance), allowance)).nodes()
        nodes = ancestry(roots)
        if self.cache_bytes:
            through_cache(nodes, self._cache)
        room = allowance - workspace(nodes)
        del nodes  # or they would keep every temporary
        evaluate_whole(roots, self.device, max(room, 0))
        return [export(root, whole(root.shape)) for root in roots]

    def __reduce__(self) -> tuple[Any, ...]:
        frozen, numbers = freeze([node for target in self.targets for node in target.nodes])
        targets = [
            ([numbers[node] for node in each.nodes], each.sink, each.folds, each.selection) for each in self.targets
        ]
        return _unpickled, (frozen, targets, self.room, self.threads, self.cache_bytes, self.whole_bytes, self.device)


class _Shares:
    def __init__(self, count: int) -> None:
        self._free, self._asking = threading.Semaphore(count), threading.Lock()

    @contextmanager
    def taken(self, count: int) -> Iterator[None]:
        with self._asking:  # or two that want all would each hold some
            for _ in range(count):
                self._free.acquire()
        try:
            yield
        finally:
            self._free.release(count)


def _unpickled(frozen: FrozenGraph, described: list[Any], *settings: Any) -> Job:
    nodes, targets = frozen.nodes({}), []
    for (first, *others), sink, folds, selection in described:
        targets.append(Target(nodes[first], sink, folds, tuple([nodes[each] for each in others]), selection))
    return Job(targets, *settings)


def _assembled(box: Box, parts: list[tuple[Box, list[NDArray]]]) -> list[NDArray]:
    """A sink gets each of its boxes whole."""
    if len(parts) == 1:
        return parts[0][1]
    wholes = [numpy.empty(extents(box), each.dtype) for each in parts[0][1]]
    for own, values in parts:
        for each, part in zip(wholes, values, strict=True):
            each[slices(relative(own, box))] = part
    return wholes
