"""Arrays that lie outside memory. In a graph, such a value is a library step that reads a part of its source."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, ClassVar, cast

import numpy

from lazyarr.core import Node, Scalar, ancestry
from lazyarr.runtime import limits
from lazyarr.scheduler.boxes import Box, all_of, extents, leading_axis
from lazyarr.scheduler.operations import DType, NDArray
from lazyarr.scheduler.origin import Origin
from lazyarr.scheduler.primitives import Library
from lazyarr.scheduler.window import Shape

READ = Library("read")
MAX_HELD_BYTES = 256 << 20  # a larger source is too large to hold


class Store(ABC):
    """An array that is read or written by boxes. Several threads may use one at once, and a copy from pickle too."""

    shape: Shape
    dtype: DType
    chunks: Shape | None = None  # if it is kept in blocks, each of which is read or written whole
    is_remote = False  # so that a thread mostly waits for it, and more of them should
    is_private = False  # to this process, so that no worker can reach it

    def cost(self, box: Box) -> int:
        """Of moving a box, in bytes."""
        return self.bytes_moved(box)

    def bytes_moved(self, box: Box) -> int:
        axes = zip(box, self.chunks or (1,) * len(box), self.shape, strict=True)
        touched = (min(min(len(each), each[-1] // n - each[0] // n + 1) * n, extent) for each, n, extent in axes)
        return prod(touched) * self.dtype.itemsize

    def workspace(self, box: Box) -> int:
        """The bytes that moving a box takes, beside the box itself."""
        return 2 * self.cost(box)


class Source(Store):
    def stamp(self) -> object:
        """What changes whenever its contents do, if there is such a thing."""
        return None

    @abstractmethod
    def read(self, box: Box, out: NDArray) -> None:
        """Raises a `ValueError` that names the source, if that has changed or is damaged."""


class Sink(Store):
    is_sequential = False  # if so, each box is one run in C order

    def begin(self, tile: Shape) -> None:
        """Called once, before any write or pickle, with the shape of the boxes. One with no `chunks` may take it."""

    @abstractmethod
    def write(self, box: Box, data: NDArray) -> object:
        """The box has no steps. Writing it again changes nothing."""


class Scratch(ABC):
    """Room for bytes that a job needs again. Several threads may use it at once."""

    is_remote = is_private = False

    @abstractmethod
    def put(self, address: int, data: NDArray) -> None:
        """Bytes, as one entry. Addresses are at least an entry's length apart, and a task may put its own again."""

    @abstractmethod
    def get(self, parts: Sequence[tuple[int, int, NDArray]]) -> None:
        """Each part is an entry's address, a place in that entry, and the bytes to fill from there."""

    @abstractmethod
    def close(self) -> None:
        """Delete all entries."""


@dataclass(frozen=True)
class Part:
    """Boxes of a source, joined along its leading axis. It is a plan's scalar, so plans serve any part of any file."""

    source: Source
    boxes: tuple[Box, ...]

    dtype: ClassVar[DType] = numpy.dtype(object)
    any_made: ClassVar[bool] = False  # until then, no graph is searched for one

    def __post_init__(self) -> None:
        Part.any_made = True

    @property
    def shape(self) -> Shape:
        shape, axis = extents(self.boxes[0]), leading_axis(self.source.shape)
        return shape and (*shape[:axis], sum(len(box[axis]) for box in self.boxes), *shape[axis + 1 :])

    def read(self, out: NDArray) -> None:
        axis, start = leading_axis(self.source.shape), 0
        for box in self.boxes:
            self.source.read(box, out[(slice(None),) * axis + (slice(start, start := start + len(box[axis])),)])


def source_node(source: Source, origin: Origin) -> Node:
    """The source has axes and elements."""
    return Node(READ, (slot(Part(source, (all_of(source.shape),))),), source.shape, source.dtype, origin)


def slot(part: Part) -> Scalar:
    return Scalar(cast(Any, part))


def part_of(node: Node) -> Part:
    """What a `READ` node reads."""
    return cast(Part, cast(Scalar, node.parents[0]).value)


def has_reads(nodes: list[Node]) -> bool:
    return Part.any_made and any(node.op is READ for node in nodes)


def is_streamed(node: Node) -> bool:
    """Whether the value is still to be computed from a source."""
    return Part.any_made and has_reads(ancestry([node]))


def reads_too_much_to_hold(node: Node) -> bool:
    """Only such a value may raise its error later than its line, since finding that takes a long pass."""
    sources = {part_of(each).source for each in ancestry([node]) if each.op is READ} if Part.any_made else ()
    return sum(prod(each.shape) * each.dtype.itemsize for each in sources) > limits.kept(MAX_HELD_BYTES)
