"""What a pass makes: a value that goes to a file or to memory piece by piece, or a reduction of all the pieces."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy

from lazyarr.core import Node
from lazyarr.devices.buffers import allocate
from lazyarr.runtime.pieces import regions
from lazyarr.runtime.pieces.regions import Region, made
from lazyarr.runtime.sources import Sink
from lazyarr.scheduler.boxes import Box, all_of, extents, slices
from lazyarr.scheduler.operations import POSITIONAL, REDUCTIONS, DType, NDArray
from lazyarr.scheduler.primitives import Reduce
from lazyarr.scheduler.window import Shape, whole

# Partial sums are added one after another, so they need more digits than a pairwise sum would.
_WIDER = {numpy.dtype(narrow): numpy.dtype(wide) for narrow, wide in ("fd", "dg", "FD", "DG")}


@dataclass(frozen=True)
class Target:
    """Its pieces are boxes of its `space`. That of a fold also has the axes that are reduced."""

    node: Node
    sink: Sink | None = None
    folds: bool = False

    @property
    def space(self) -> Shape:
        if not self.folds:
            return self.node.shape
        operand = self.node.parents[0].shape
        return operand if isinstance(self.node.op, Reduce) else (operand[-1], *self.node.shape)

    @property
    def reduction(self) -> Reduce:
        """Of a fold, over its space."""
        return self.node.op if isinstance(self.node.op, Reduce) else Reduce("sum", (0,))

    @property
    def working_dtype(self) -> DType:
        is_sum = self.folds and self.reduction.name == "sum"
        return _WIDER.get(self.node.dtype, self.node.dtype) if is_sum else self.node.dtype

    @property
    def bytes_kept(self) -> int:
        if self.sink is not None:
            return 0
        return self.node.nbytes + self.folds * self.node.size * self.working_dtype.itemsize

    def completed(self, box: Box) -> Box:
        """A box of the first axes of the space, with all of the others."""
        return box + all_of(self.space[len(box) :])

    def split(self, box: Box) -> tuple[Box, Box]:
        """A piece's place in the result, and along the reduced axes."""
        axes, box = self.reduction.axes if self.folds else (), self.completed(box)
        return tuple([each for axis, each in enumerate(box) if axis not in axes]), tuple([box[axis] for axis in axes])

    def regions(self, box: Box) -> list[Region]:
        """A piece of a position comes with the extreme that is there."""
        node, (place, reduced) = self.node, self.split(box)
        if not self.folds:
            return [regions.as_it_is(node, place)]
        if not isinstance(node.op, Reduce):
            return [regions.product(node, place, reduced[0])]
        partial = regions.same_op(node, place, [self.completed(box)])
        if node.op.name not in POSITIONAL:
            return [partial]
        extreme = Reduce(node.op.name.removeprefix("arg"), node.op.axes)
        return [partial, partial._replace(build=lambda x: made(node, extreme, [x], extents(place), x.dtype))]


class Result:
    """A target's value in memory. The pieces of a fold must come in C order."""

    def __init__(self, target: Target) -> None:
        self._target, node = target, target.node
        self._buffer = allocate(node.nbytes)
        self._value = self._buffer.view(node.dtype, whole(node.shape))
        is_wider = target.working_dtype != node.dtype
        self._total = numpy.empty(node.shape, target.working_dtype) if is_wider else self._value
        self._extremes = numpy.empty(node.shape, node.parents[0].dtype) if self._is_positional else self._value

    @property
    def _is_positional(self) -> bool:
        return self._target.folds and self._target.reduction.name in POSITIONAL

    def add(self, box: Box, values: list[NDArray]) -> None:
        place, reduced = self._target.split(box)
        key: Any = (*slices(place), ...)
        is_first = not any(each.start for each in reduced)
        if self._is_positional:
            self._add_positions(key, reduced, is_first, *values)
        elif is_first:
            self._total[key] = values[0]
        else:
            getattr(numpy, REDUCTIONS[self._target.reduction.name])(self._total[key], values[0], out=self._total[key])

    def _add_positions(self, key: Any, reduced: Box, is_first: bool, at: NDArray, new: NDArray) -> None:
        name, axes = self._target.reduction.name, self._target.reduction.axes
        own = numpy.unravel_index(at, extents(reduced))
        indices = [index + each.start for index, each in zip(own, reduced, strict=True)]
        at = numpy.ravel_multi_index(indices, [self._target.space[axis] for axis in axes])
        positions, extremes = self._value[key], self._extremes[key]
        if is_first:
            positions[...], extremes[...] = at, new
            return
        # NumPy picks the first of equals, and the first NaN, so each pair is put in the order of its positions.
        is_earlier = at < positions
        pairs = numpy.where(is_earlier, [new, extremes], [extremes, new])
        wins = (getattr(pairs, name)(0) == 0) == is_earlier
        positions[...], extremes[...] = numpy.where(wins, at, positions), numpy.where(wins, new, extremes)

    def finished(self) -> object:
        """The buffer."""
        if self._total is not self._value:
            self._value[...] = self._total
        return self._buffer
