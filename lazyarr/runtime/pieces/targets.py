"""What a pass makes: a value that goes to a file or to memory piece by piece, or a reduction of all the pieces."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy

from lazyarr.core import Node
from lazyarr.devices.buffers import allocate
from lazyarr.runtime.chunking import Chunks
from lazyarr.runtime.pieces import regions
from lazyarr.runtime.pieces.regions import Region, is_product, made
from lazyarr.runtime.pieces.selections import Selection
from lazyarr.runtime.pieces.temps import Temp
from lazyarr.runtime.sources import Sink
from lazyarr.scheduler.boxes import Box, all_of, extents, replaced, slices
from lazyarr.scheduler.operations import POSITIONAL, REDUCTIONS, DType, NDArray
from lazyarr.scheduler.primitives import Reduce
from lazyarr.scheduler.window import Shape, whole

# Partial sums are added one after another, so they need more digits than a pairwise sum would.
_WIDER = {numpy.dtype(narrow): numpy.dtype(wide) for narrow, wide in ("fd", "dg", "FD", "DG")}


@dataclass(frozen=True)
class Target:
    """Its pieces are boxes of its `space`. That of a fold also has the axes that are reduced.

    The sink gets the `companions` with the node's values, and `receive` gets what it returns, in order.
    """

    node: Node
    sink: Sink | None = None
    folds: bool = False
    companions: tuple[Node, ...] = ()
    selection: Selection | None = field(default=None, compare=False)
    receive: Callable[[Any], None] | None = field(default=None, compare=False)
    received_bytes: int = 0  # that it may keep

    @property
    def nodes(self) -> tuple[Node, ...]:
        return self.node, *self.companions

    @property
    def accumulates(self) -> bool:
        """In memory. A fold may go to its sink afterwards."""
        return self.sink is None or self.folds

    @property
    def is_written(self) -> bool:
        return not self.accumulates

    @property
    def is_final(self) -> bool:
        """Whether it leaves the job, in pieces."""
        return self.is_written and not isinstance(self.sink, Temp)

    @property
    def is_free(self) -> bool:
        """Whether its pieces may have any sizes, and are boxes of a value."""
        return not self.is_final and self.cut_node.shape == self._own_space

    @property
    def cut_node(self) -> Node:
        return self.node.parents[0] if self.folds else self.node

    @property
    def _own_space(self) -> Shape:
        shape = self.cut_node.shape
        return (shape[-1], *self.node.shape) if self.folds and is_product(self.node) else shape

    @property
    def space(self) -> Shape:
        return self._along_the_rows(self._own_space, self.selection.extent if self.selection else 0)

    def grain(self, chunks: dict[Node, Chunks]) -> Shape | None:
        """The chunks of its space."""
        if self.cut_node not in chunks:
            return None
        sizes = chunks[self.cut_node].sizes
        if self.folds and is_product(self.node):
            return sizes[-1], *self.node.shape
        return self._along_the_rows(sizes, self.selection.grain if self.selection else 0)

    def _along_the_rows(self, sizes: Shape, size: int) -> Shape:
        return tuple([size if self.selection and axis == self.selection.axis else n for axis, n in enumerate(sizes)])

    @property
    def reduction(self) -> Reduce:
        """Of a fold, over its space."""
        return self.node.op if isinstance(self.node.op, Reduce) else Reduce("sum", (0,))

    @property
    def working_dtype(self) -> DType:
        is_sum = self.folds and self.reduction.name == "sum"
        return _WIDER.get(self.node.dtype, self.node.dtype) if is_sum else self.node.dtype

    @property
    def bytes_in_its_pass(self) -> int:
        """Beside its pieces, and beside a result that is kept."""
        is_wider = self.working_dtype != self.node.dtype or self.reduction.name in POSITIONAL
        totals = is_wider * self.node.size * self.working_dtype.itemsize + bool(self.sink) * self.node.nbytes
        return totals if self.folds else self.received_bytes

    def own(self, box: Box) -> Box | None:
        """Its part of a box of the first axes of the space, if it has any."""
        box += all_of(self.space[len(box) :])
        if self.selection is None:
            return box
        rows = self.selection.own(box[self.selection.axis])
        return replaced(box, self.selection.axis, rows) if rows else None

    def cut(self, tile: Shape) -> None:
        """Tell a temporary store which boxes will be written."""
        if isinstance(self.sink, Temp) and not self.folds:
            axes = zip(self.space, tile + self.space[len(tile) :], strict=True)
            edges = self.sink.edges = [[*range(0, extent, step), extent] for extent, step in axes]
            if rows := self.selection:
                edges[rows.axis] = sorted({rows.own(range(edge)).stop for edge in edges[rows.axis]})

    def split(self, own: Box) -> tuple[Box, Box]:
        """A piece's place in the result, and along the reduced axes."""
        axes = self.reduction.axes if self.folds else ()
        return tuple([each for axis, each in enumerate(own) if axis not in axes]), tuple([own[axis] for axis in axes])

    def regions(self, box: Box) -> list[Region]:
        """A piece of a position comes with the extreme that is there."""
        if (own := self.own(box)) is None:
            return []
        node, (place, reduced) = self.node, self.split(own)
        if not self.folds:
            return [regions.as_it_is(each, place) for each in self.nodes]
        if not isinstance(node.op, Reduce):
            return [regions.product(node, place, reduced[0])]
        partial = regions.same_op(node, place, [own])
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

    def add(self, own: Box, values: list[NDArray]) -> None:
        place, reduced = self._target.split(own)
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
        at = numpy.ravel_multi_index(indices, [self._target.cut_node.shape[axis] for axis in axes])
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
        if self._target.sink is not None:
            self._target.sink.write(all_of(self._value.shape), self._value)
        return self._buffer
