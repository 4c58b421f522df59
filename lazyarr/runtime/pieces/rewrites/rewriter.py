"""What the rules for rewriting a routine have in common."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from lazyarr.core import Node
from lazyarr.runtime import chunking
from lazyarr.runtime.blocks import Cuts, blocks_node, cut, of_sizes
from lazyarr.runtime.pieces.budget import Budget
from lazyarr.runtime.pieces.targets import Target
from lazyarr.runtime.pieces.temps import Temp
from lazyarr.runtime.sources import Sink, Source, source_node
from lazyarr.scheduler.operations import DType, NDArray
from lazyarr.scheduler.primitives import Library, View
from lazyarr.scheduler.window import Shape, whole

Makers = dict[Sink, Target]  # of what earlier passes write


class Rewriter:
    """For one library step. `readers` is None if all of its value is asked for."""

    def __init__(self, node: Node, readers: list[Node] | None, budget: Budget, makers: Makers) -> None:
        assert isinstance(node.op, Library)
        self.node, self.operand, self.readers, self.budget, self.makers = node, node.parents[0], readers, budget, makers
        self.name, self.options = node.op.name, dict[str, Any](node.op.options)

    def fits(self, nbytes: int) -> bool:
        """Whether a call that takes so much leaves room for its piece's reads and writes."""
        return 2 * nbytes <= self.budget.limit

    def blocks(
        self,
        function: Callable[..., NDArray],
        result: Sequence[Cuts],
        operands: Sequence[tuple[Node, Sequence[Cuts]]],
        dtype: DType,
        appetite: float = 2,
    ) -> Node:
        return blocks_node(function, result, operands, dtype, self.node.origin, appetite)

    def read(self, source: Source) -> Node:
        return source_node(source, self.node.origin)  # type: ignore[arg-type]

    def stage(self, node: Node) -> Temp:
        temp = Temp(node.shape, node.dtype)
        self.makers[temp] = Target(node, temp)
        return temp

    def staged(self, node: Node) -> Node:
        return self.read(self.stage(node))


def become(node: Node, equal: Node) -> None:
    """The other has its elements in the same order."""
    node.op, node.parents = View(whole(node.shape)), (equal,)


def block_shape(node: Node, size: int) -> Shape:
    """Of up to so many elements: whole chunks, or a run of one."""
    chunks = chunking.inferred([node]).get(node)
    sizes = chunking.slabs(chunks.sizes if chunks else node.shape, size)
    counts = tuple([-(-extent // each) for extent, each in zip(node.shape, sizes, strict=True)])
    return tuple(map(min, node.shape, map(int.__mul__, sizes, chunking.slabs(counts, size // prod(sizes)))))


def cuts_of(shape: Shape, sizes: Shape) -> list[Cuts]:
    return [cut(axis, extent, size) for axis, (extent, size) in enumerate(zip(shape, sizes, strict=True))]


def runs_along(shape: Shape, axis: int, length: int) -> list[Cuts]:
    """Blocks that are parts of single lines."""
    return cuts_of(shape, tuple([length if each == axis else 1 for each in range(len(shape))]))


def shortened(cuts: Cuts, most: int) -> Cuts:
    """Each block has at most so many elements along this axis."""
    return of_sizes(cuts.axis, [min(size, most) for size in cuts.sizes])


def with_axis(cuts: Sequence[Cuts], axis: int, new: Cuts) -> list[Cuts]:
    return [*cuts[:axis], new, *cuts[axis + 1 :]]
