"""`Job`: one pass as a thread or a worker sees it. It computes any piece, and writes what goes to a file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from lazyarr.core import Node, ancestry
from lazyarr.runtime.elements import export
from lazyarr.runtime.pieces import gathers
from lazyarr.runtime.pieces.passes import workspace
from lazyarr.runtime.pieces.regions import Piece, Region, as_it_is, made
from lazyarr.runtime.pieces.targets import Target
from lazyarr.runtime.recipes import Recipe, recipe_of
from lazyarr.runtime.runner import OverLimit, evaluate_whole
from lazyarr.scheduler.boxes import Box, extents, leading_axis, replaced
from lazyarr.scheduler.operations import NDArray
from lazyarr.scheduler.primitives import Reduce
from lazyarr.scheduler.window import whole

# A box, and each target's values for it: none if they went to a file.
Outcome = tuple[Box, list[list[NDArray]]]


@dataclass
class Job:
    """A piece may take `allowance` bytes."""

    targets: list[Target]
    allowance: int
    whole_bytes: int
    device: str | None

    def __post_init__(self) -> None:
        self._order = ancestry(target.node for target in self.targets)

    def __call__(self, box: Box) -> list[Outcome]:
        """A piece that takes more than was foreseen, as indices can make it, is done by halves."""
        outcomes, waiting = [], [box]
        while waiting:
            box = waiting.pop()
            try:
                outcomes.append(self._outcome(box))
            except OverLimit:
                if max(extents(box), default=1) == 1:
                    raise
                part = box[axis := leading_axis(extents(box))]
                waiting += [replaced(box, axis, half) for half in (part[len(part) // 2 :], part[: len(part) // 2])]
        return outcomes

    def _outcome(self, box: Box) -> Outcome:
        regions = [target.regions(box) for target in self.targets]
        values = iter(self._values([each for own in regions for each in own]))
        found = [[next(values) for _ in own] for own in regions]
        for target, own in zip(self.targets, found, strict=True):
            if target.sink is not None:
                target.sink.write(target.completed(box), own.pop())
        return box, found

    def _values(self, regions: Sequence[Region]) -> list[NDArray]:
        gather = partial(gathers.region, whole_bytes=self.whole_bytes, extremes=self._extremes)
        roots = Piece(regions, self._order, lambda node, boxes: None, gather).nodes()
        evaluate_whole(roots, self.device, max(self.allowance - workspace(roots), 0))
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
        recipe, numbers = recipe_of([target.node for target in self.targets])
        targets = [(numbers[target.node], target.sink, target.folds) for target in self.targets]
        return _unpickled, (recipe, targets, self.allowance, self.whole_bytes, self.device)


def _unpickled(recipe: Recipe, targets: list[Any], *settings: Any) -> Job:
    nodes = recipe.nodes({})
    return Job([Target(nodes[value], *rest) for value, *rest in targets], *settings)
