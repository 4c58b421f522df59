"""Copies between windows of two buffers on the device."""

from __future__ import annotations

from functools import cache, lru_cache

import numpy

from lazyarr.devices.base import Frame
from lazyarr.devices.codegen.values import integer
from lazyarr.devices.opencl import launcher
from lazyarr.devices.opencl.queue import DeviceBuffer, Queue
from lazyarr.devices.opencl.schedule import KEPT
from lazyarr.scheduler.group import Operand
from lazyarr.scheduler.kernel import Kernel, Launch, Load, Pass, Place, Store, Stride
from lazyarr.scheduler.memory import Copy
from lazyarr.scheduler.operations import DType, native
from lazyarr.scheduler.window import Window, whole


def run(queue: Queue, copy: Copy, frame: Frame) -> None:
    source, target, dtype = copy
    itemsize = dtype.itemsize
    if source.window.is_contiguous and target.window.is_contiguous:
        start, offset = source.window.offset * itemsize, target.window.offset * itemsize
        queue.copy(
            frame.buffers[source.value], start, frame.buffers[target.value], offset, source.window.size * itemsize
        )
        return
    launcher.prepare(queue, _launch(copy), frame)()


def between(
    queue: Queue, source: DeviceBuffer, read: Window, target: DeviceBuffer, written: Window, dtype: DType
) -> None:
    run(queue, Copy(Operand(0, read), Operand(1, written), dtype), Frame((), {0: source, 1: target}, {}, {}))


def contiguous(queue: Queue, buffer: DeviceBuffer, window: Window, dtype: DType) -> tuple[DeviceBuffer, int]:
    """A buffer with the window's elements in C order, and the byte at which they start."""
    if window.is_contiguous or not window.size:
        return buffer, window.offset * dtype.itemsize
    packed = queue.allocate(window.size * dtype.itemsize)
    between(queue, buffer, window, packed, whole(window.shape), dtype)
    return packed, 0


def resolved(queue: Queue, operand: Operand, frame: Frame) -> tuple[DeviceBuffer, Window]:
    """A routine's operand as a buffer and a window."""
    value, window, moved_by = operand
    if value in frame.scalars:  # as in `ones(n) @ x`
        buffer = queue.allocate(frame.scalars[value].itemsize)
        queue.write(buffer, 0, numpy.array([frame.scalars[value]]).view(numpy.uint8))
        return buffer, window
    moved = 0 if moved_by is None else frame.offsets[moved_by]
    return frame.buffers[value], window._replace(offset=window.offset + moved)


@lru_cache(maxsize=KEPT)
def _launch(copy: Copy) -> Launch:
    source, target, dtype = copy
    axes = [axis for axis, extent in enumerate(source.window.shape) if extent > 1]
    places = tuple(
        Place(side.value, dtype.itemsize, side.window.offset, side.window.pick(axes).strides)
        for side in (source, target)
    )
    bits = native(dtype) if dtype.kind == "c" else integer("u", dtype)
    kernel = _kernel(bits, tuple(tuple(map(Stride.of, place.strides)) for place in places))
    return Launch(kernel, source.window.pick(axes).shape, places, (), 0, 2 * source.window.size, (source.value,))


@cache
def _kernel(bits: DType, accesses: tuple[tuple[Stride, ...], ...]) -> Kernel:
    loops, only = len(accesses[0]), Pass((), (0,), {}, (), (Store(0, 1),))
    return Kernel(loops, loops, accesses, (), (Load(bits, 0),), (only,), across=True, ordered=False)
