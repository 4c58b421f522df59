"""The mutable part of an array, and the nodes that hold or look at its data."""

from __future__ import annotations

import numpy

from lazyarr.devices.buffers import HostBuffer, allocate
from lazyarr.scheduler.graph import Node, Scalar
from lazyarr.scheduler.operations import DType, NDArray
from lazyarr.scheduler.origin import Origin
from lazyarr.scheduler.primitives import INPUT, View
from lazyarr.scheduler.program import HOST
from lazyarr.scheduler.window import Shape, Window, whole


class Cell:
    """What an array and its views share: a write points it at a new node of the same shape."""

    __slots__ = ("__weakref__", "node")

    def __init__(self, node: Node) -> None:
        self.node = node


def input_node(buffer: HostBuffer, shape: Shape, dtype: DType) -> Node:
    return Node(INPUT, (), shape, dtype, None).store({HOST: buffer})


def copied_node(data: NDArray, dtype: DType) -> Node:
    if not data.ndim:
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
