"""A function of blocks: a library step whose value is a grid, each block of it computed from a box of each operand."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, product
from typing import Any, ClassVar, NamedTuple, cast

import numpy

from lazyarr.core import Node, Scalar
from lazyarr.scheduler.boxes import Box, relative, slices, volume
from lazyarr.scheduler.operations import DType, NDArray
from lazyarr.scheduler.origin import Origin
from lazyarr.scheduler.primitives import Library

BLOCKS = Library("blocks")

Place = tuple[int, ...]  # of a block in its grid


class Cuts(NamedTuple):
    """Along one axis of an array, what the block at each place along the grid's `axis` has. With no axis, all."""

    axis: int | None
    starts: Sequence[int]
    stops: Sequence[int]

    @property
    def sizes(self) -> list[int]:
        return list(map(int.__sub__, self.stops, self.starts))

    def spanned(self, places: Box) -> range:
        own = range(1) if self.axis is None else places[self.axis]
        return range(self.starts[own[0]], self.stops[own[-1]])


def cut(axis: int, extent: int, size: int) -> Cuts:
    starts = range(0, extent or 1, size)
    return Cuts(axis, starts, [*starts[1:], extent])


def of_sizes(axis: int | None, sizes: Iterable[int]) -> Cuts:
    edges = [0, *accumulate(sizes)]
    return Cuts(axis, edges[:-1], edges[1:])


def uncut(extent: int) -> Cuts:
    return Cuts(None, (0,), (extent,))


@dataclass(frozen=True, eq=False)
class Grid:
    """`function(place, *parts)` gives a block. It is a plan's scalar, so plans serve any function and any `places`.

    The grid has the result's axes. A call takes `appetite` times the bytes of its parts, beside those.
    """

    function: Callable[..., NDArray]
    result: tuple[Cuts, ...]
    operands: tuple[tuple[Cuts, ...], ...]
    places: Box
    appetite: float

    dtype: ClassVar[DType] = numpy.dtype(object)

    def around(self, box: Box) -> Grid:
        """The blocks that hold a box of the result."""
        axes = zip(self.result, box, strict=True)
        places = [
            range(bisect_right(cuts.stops, part[0]), bisect_left(cuts.starts, part[-1] + 1)) for cuts, part in axes
        ]
        return replace(self, places=tuple(places))

    def boxes(self) -> list[Box]:
        """Of the result, and then of each operand."""
        return [tuple([cuts.spanned(self.places) for cuts in axes]) for axes in (self.result, *self.operands)]

    def workspace(self, itemsizes: Sequence[int]) -> int:
        """Of a call, with operands of such elements."""
        _, *boxes = replace(self, places=tuple([each[len(each) // 2 - 1 :][:1] for each in self.places])).boxes()
        return int(self.appetite * sum(volume(box) * size for box, size in zip(boxes, itemsizes, strict=True)))

    def run(self, operands: Sequence[NDArray], out: NDArray) -> None:
        outer, operands = self.boxes(), [each.view() for each in operands]
        for each in operands:
            each.flags.writeable = False
        for place in product(*self.places):
            inner = replace(self, places=tuple([range(at, at + 1) for at in place])).boxes()
            if all(inner[0]):
                keys: list[Any] = [(*slices(box), ...) for box in map(relative, inner, outer)]
                out[keys[0]] = self.function(place, *map(numpy.ndarray.__getitem__, operands, keys[1:]))


def blocks_node(
    function: Callable[..., NDArray],
    result: Sequence[Cuts],
    operands: Sequence[tuple[Node, Sequence[Cuts]]],
    dtype: DType,
    origin: Origin | None,
    appetite: float = 2,
) -> Node:
    """The result and the operands have elements. The function's parts are read-only, and its block is cast."""
    places = tuple([range(len(cuts.starts)) for cuts in result])
    grid = Grid(function, tuple(result), tuple([tuple(axes) for _, axes in operands]), places, appetite)
    parents = slot(grid), *(node for node, _ in operands)
    return Node(BLOCKS, parents, tuple([cuts.stops[-1] for cuts in result]), dtype, origin)


def slot(grid: Grid) -> Scalar:
    return Scalar(cast(Any, grid))


def grid_of(node: Node) -> Grid:
    return cast(Grid, cast(Scalar, node.parents[0]).value)
