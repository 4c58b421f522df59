"""`Job`: one pass as a thread or a worker sees it. It computes any piece, and writes what goes to a file."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy

from lazyarr.core import Node, ancestry
from lazyarr.runtime.elements import export
from lazyarr.runtime.pieces.cache import Chunks
from lazyarr.runtime.pieces.cutting import Cutter, Piece
from lazyarr.runtime.pieces.regions import Region, as_it_is, made
from lazyarr.runtime.pieces.surveys import through_cache, workspace
from lazyarr.runtime.pieces.targets import Target
from lazyarr.runtime.recipes import Recipe, recipe_of
from lazyarr.runtime.runner import OverLimit, evaluate_whole
from lazyarr.scheduler.boxes import Box, extents, leading_axis, relative, replaced, slices
from lazyarr.scheduler.operations import NDArray
from lazyarr.scheduler.primitives import Reduce
from lazyarr.scheduler.window import whole

# For a target, by its place among them: its own box, and its values there or what its sink returned.
Outcome = tuple[int, Box, Any]


@dataclass
class Job:
    """A piece may take `allowance` bytes. With `cache_bytes`, pieces share the chunks that they read."""

    targets: list[Target]
    allowance: int
    cache_bytes: int
    whole_bytes: int
    device: str | None

    def __post_init__(self) -> None:
        self._cutter = Cutter([node for target in self.targets for node in target.nodes], self.whole_bytes)
        self._cache = Chunks(self.cache_bytes)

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
                values = iter(self._values([each for own in regions for each in own]))
            except OverLimit:
                if max(extents(box), default=1) == 1:
                    raise
                part = box[axis := leading_axis(extents(box))]
                waiting += [replaced(box, axis, half) for half in (part[len(part) // 2 :], part[: len(part) // 2])]
                continue
            for place, target in enumerate(self.targets):
                if regions[place] and (own := target.own(box)) is not None:
                    yield place, own, [next(values) for _ in regions[place]]

    def _values(self, regions: Sequence[Region]) -> list[NDArray]:
        roots = Piece(regions, self._cutter, extremes=self._extremes).nodes()
        if self.cache_bytes:
            through_cache(ancestry(roots), self._cache)
        room = self.allowance - workspace(ancestry(roots))
        evaluate_whole(roots, self.device, max(room, 0))
        return [export(root, whole(root.shape)) for root in roots]

    def _extremes(self, node: Node, box: Box, axis: int) -> tuple[NDArray, NDArray]:
        region, others = as_it_is(node, box), tuple([each for each in range(len(box)) if each != axis])
        if not others:
            return (self._values([region])[0],) * 2

        def reduced(name: str, x: Node) -> Node:
            return made(node, Reduce(name, others), [x], (len(box[axis]),))

        least, greatest = self._values([region._replace(build=partial(reduced, name)) for name in ("min", "max")])
        return least, greatest

    def __reduce__(self) -> tuple[Any, ...]:
        recipe, numbers = recipe_of([node for target in self.targets for node in target.nodes])
        targets = [
            ([numbers[node] for node in each.nodes], each.sink, each.folds, each.selection) for each in self.targets
        ]
        return _unpickled, (recipe, targets, self.allowance, self.cache_bytes, self.whole_bytes, self.device)


def _unpickled(recipe: Recipe, described: list[Any], *settings: Any) -> Job:
    nodes, targets = recipe.nodes({}), []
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
