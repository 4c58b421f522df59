"""The mutable part of an array, and the nodes that hold or look at its data."""

from __future__ import annotations

import numpy

from lazyarr.core import Cell, Node, Scalar
from lazyarr.devices.buffers import HostBuffer, allocate
from lazyarr.scheduler.operations import DType, NDArray, part_dtype
from lazyarr.scheduler.origin import Origin
from lazyarr.scheduler.primitives import EMPTY, Map, View
from lazyarr.scheduler.program import HOST
from lazyarr.scheduler.window import Shape, Window, whole


class PartCell(Cell):
    """The real or the imaginary part of a complex cell. Each sees what is written to the other."""

    __slots__ = ("_latest", "_origin", "name", "whole")

    def __init__(self, whole: Cell, name: str, origin: Origin) -> None:
        self.whole, self.name, self._origin = whole, name, origin
        # Holding the complex node also keeps it from being written in place, which would go unseen here.
        self._latest = (node := whole.node.settled()), part_node(node, name, origin)

    @property
    def node(self) -> Node:
        whole = self.whole.node.settled()
        if self._latest[0] is not whole:
            self._latest = whole, part_node(whole, self.name, self._origin)
        return self._latest[1]

    @node.setter
    def node(self, part: Node) -> None:
        old, origin = self.whole.node, part.origin or self._origin
        parts = tuple([part if name == self.name else part_node(old, name, origin) for name in ("real", "imag")])
        self.whole.node = Node(Map("complex"), parts, old.shape, old.dtype, origin)
        self._latest = self.whole.node, part


def part_node(node: Node, name: str, origin: Origin) -> Node:
    if isinstance(node, Scalar):
        return Scalar(getattr(node.value, name))
    if 0 in node.shape:
        return empty_node(node.shape, part_dtype(node.dtype))
    return Node(Map(name), (node,), node.shape, part_dtype(node.dtype), origin)


def input_node(buffer: HostBuffer, shape: Shape, dtype: DType) -> Node:
    return Node(EMPTY, (), shape, dtype, None).store({HOST: buffer})


def copied_node(data: NDArray, dtype: DType) -> Node:
    if not data.ndim and dtype.isnative:  # NumPy has no scalars in the other byte order
        return Scalar(data.astype(dtype).flat[0])
    buffer = allocate(data.size * dtype.itemsize)
    buffer.view(dtype, whole(data.shape))[...] = data
    return input_node(buffer, data.shape, dtype)


def empty_node(shape: Shape, dtype: DType) -> Node:
    """An array without elements has nothing to compute, so the scheduler never sees one pending."""
    return input_node(allocate(0), shape, dtype)


def in_buffer(node: Node) -> Node:
    """The node, or for a scalar one that can be indexed and written to."""
    if not isinstance(node, Scalar):
        return node
    return input_node(HostBuffer(numpy.array([node.value]).view(numpy.uint8)), (), node.dtype)


def view_node(base: Node, window: Window, origin: Origin | None) -> Node:
    if window == whole(base.shape):
        return base
    if 0 in window.shape:
        return empty_node(window.shape, base.dtype)
    return Node(View(window), (base,), window.shape, base.dtype, origin)
