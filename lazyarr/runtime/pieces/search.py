"""The search for the tile of a pass."""

from __future__ import annotations

from collections.abc import Collection
from math import lcm, prod

from lazyarr.core import Node
from lazyarr.runtime import chunking
from lazyarr.runtime.pieces.budget import Budget
from lazyarr.runtime.pieces.surveys import CHUNK_WEIGHT, Survey, Surveyor
from lazyarr.runtime.pieces.targets import Target
from lazyarr.runtime.runner import plan_whole
from lazyarr.scheduler.boxes import leading_axis
from lazyarr.scheduler.window import Shape

TOLERANCE = 1.15  # how much more it may cost to have pieces of the usual size, than the largest that fit
LEAST_SAVING = 0.9  # the share of the memory that half of a tile may still take
DOUBT = 3  # times its largest value, that a piece may take beside that
WASTE = 2  # times the ideal, from which a temporary store may be better


class Search:
    """`surveys` has ever smaller tiles, each of them half of the last along the axis where that costs least."""

    def __init__(self, targets: list[Target], budget: Budget, ahead: Collection[Node], finds_shared: bool) -> None:
        surveyor = Surveyor(targets, budget, ahead, finds_shared)
        self._targets, self._budget, self._surveyed = targets, budget, surveyor.survey
        self._computed = {*ahead} - {target.node for target in targets if target.accumulates}
        self.space, self.whole = surveyor.space, surveyor.whole
        self._grains = self._find_grains()
        self.surveys = {self.space: self.whole}
        self._descend(avoids_repeats=True)
        if self.is_wasteful:  # one odd piece may have led it astray
            self._descend(avoids_repeats=False)

    @property
    def best(self) -> Survey:
        _, room, device = self._budget
        while not (best := self.from_the_best()[0]).peak and best.least <= room < best.least + DOUBT * best.size:
            peak = plan_whole(best.roots, device, room).peak_bytes
            self.surveys[best.tile] = best._replace(peak=max(peak, 1))
        return best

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
        may_halve = len(usual) > 1 and chunking.has_whole_chunks(usual[1].tile, self.space, self._grains[0])
        best = usual[1] if may_halve and 2 * usual[0].size > self._budget.whole_bytes else usual[0]
        smaller = [each for each in fitting if prod(each.tile) < prod(best.tile)]
        return [best, *sorted(smaller, key=lambda each: each.cost)]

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

    def _find_grains(self) -> list[Shape]:
        """A tile is a multiple of the sinks' chunks, since two pieces must never write to one; and if it can be, of
        those of its values."""
        chunks = chunking.inferred([target.cut_node for target in self._targets], self._computed)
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

    @property
    def is_wasteful(self) -> bool:
        """Whether it reads or writes much more than it would if the whole fitted in memory."""
        whole, best = self.whole, self.best
        once = whole.bytes_if_read_once
        others = whole.cost - whole.reading.cost
        return self.cost > WASTE * (others + CHUNK_WEIGHT * once) or best.reading.nbytes > WASTE * once


def _only_repeats(half: Survey, whole: Survey) -> bool:
    """Whether it saves no memory and does the work again, as across the lines of a sort."""
    return half.size > LEAST_SAVING * whole.size and half.cost > TOLERANCE * whole.cost
