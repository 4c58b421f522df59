"""Moves bytes between the host and a device with memory of its own, and counts them."""

from __future__ import annotations

from typing import Any

from lazyarr.devices import buffers, registry, timing
from lazyarr.devices.base import Frame
from lazyarr.devices.buffers import HostBuffer
from lazyarr.devices.counters import count
from lazyarr.scheduler.operations import DType, NDArray
from lazyarr.scheduler.program import HOST
from lazyarr.scheduler.window import Window, whole


def upload(memory: str, buffer: Any, offset: int, data: NDArray) -> None:
    if data.size:
        with timing.span("transfer", f"to {memory}"):
            registry.owner(memory).upload(buffer, offset, data)
        count("bytes_transferred", data.nbytes)


def download(memory: str, buffer: Any, offset: int, nbytes: int) -> HostBuffer:
    copy = buffers.allocate(nbytes)
    if nbytes:
        with timing.span("transfer", f"from {memory}"):
            registry.owner(memory).download(buffer, offset, copy.block[:nbytes])
        count("bytes_transferred", nbytes)
    return copy


def copied(buffer: Any, nbytes: int, source: str, target: str) -> Any:
    """A buffer's bytes in another memory. One of the two is the host's."""
    if target == HOST:
        return download(source, buffer, 0, nbytes)
    copy = registry.owner(target).allocate(nbytes)
    upload(target, copy, 0, buffer.block[:nbytes])
    return copy


def download_window(memory: str, buffer: Any, dtype: DType, window: Window) -> tuple[HostBuffer, Window]:
    """Only the window's elements, and how they lie. Scattered ones are first packed on the device."""
    span, distinct, itemsize = window.span, window.unbroadcast, dtype.itemsize
    if len(span) <= distinct.size:
        copy = download(memory, buffer, span.start * itemsize, len(span) * itemsize)
        return copy, window._replace(offset=window.offset - span.start)
    from lazyarr.scheduler.group import Operand  # the scheduler's stages are imported when first needed
    from lazyarr.scheduler.memory import Copy

    device, packed, nbytes = registry.owner(memory), whole(distinct.shape), distinct.size * itemsize
    frame = Frame((), {0: buffer, 1: device.allocate(nbytes)}, {}, {})
    device.copy(Copy(Operand(0, distinct), Operand(1, packed), dtype), frame)
    return download(memory, frame.buffers[1], 0, nbytes), packed.broadcast(window.shape)
