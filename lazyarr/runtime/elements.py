"""Reads and writes stored values from the host, moving no more of a device's data than is asked for."""

from __future__ import annotations

import numpy

from lazyarr.core import Node, Scalar, graph_lock
from lazyarr.devices import registry, transfers
from lazyarr.devices.buffers import HostBuffer
from lazyarr.runtime.cell import in_buffer
from lazyarr.runtime.runner import drop_stray_copies
from lazyarr.scheduler.operations import NDArray
from lazyarr.scheduler.program import HOST
from lazyarr.scheduler.window import Window


def element(node: Node, position: int) -> numpy.generic:
    if isinstance(node, Scalar):
        return node.value
    buffer, window = _on_host(node, Window((), (), position))
    value: numpy.generic = buffer.view(node.dtype, window).flat[0]
    return value


def export(node: Node, window: Window) -> NDArray:
    """A read-only NumPy array."""
    if 0 in window.shape:
        return HostBuffer(numpy.empty(0, numpy.uint8)).export(
            node.dtype, Window(window.shape, (0,) * len(window.shape))
        )
    buffer, window = _on_host(in_buffer(node), window)
    return buffer.export(node.dtype, window)


def set_element(node: Node, position: int, number: numpy.generic) -> None:
    """Write to a node that nothing else may see, on its device and on the host."""
    if len(node.buffers) > 1:
        drop_stray_copies(node, node.device or registry.current())
    for memory, buffer in node.buffers.items():
        if memory != HOST:
            transfers.upload(
                memory, buffer, position * number.itemsize, numpy.array([number], node.dtype).view(numpy.uint8)
            )
    if HOST in node.buffers:
        node.buffers[HOST].view(node.dtype, Window((), (), position))[()] = number


def _on_host(node: Node, window: Window) -> tuple[HostBuffer, Window]:
    """A read of the whole value brings it to the host for good."""
    buffers = node.buffers
    if HOST not in buffers:
        memory, buffer = next(iter(buffers.items()))
        if min(len(window.span), window.unbroadcast.size) < node.size:
            return transfers.download_window(memory, buffer, node.dtype, window)
        copy = transfers.copied(buffer, node.nbytes, memory, HOST)
        with graph_lock:
            node.add_buffers({HOST: copy})
        drop_stray_copies(node, node.device)
    return node.buffers[HOST], window
