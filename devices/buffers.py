"""Buffers in host memory, and NumPy arrays onto them."""

from __future__ import annotations

from typing import Any

import numpy

from lazyarr.devices.pool import Pool
from lazyarr.scheduler.operations import DType, NDArray
from lazyarr.scheduler.window import Window

SMALLEST = 1 << 16  # below this, malloc reuses memory well enough
ALIGNMENT = 64


class HostBuffer:
    """Bytes in host memory. A `borrowed` buffer is the user's, and is never written or pooled."""

    __slots__ = ("_address", "block", "borrowed")

    def __init__(self, block: NDArray, borrowed: bool = False) -> None:
        self.block = block
        self.borrowed = borrowed
        self._address = 0

    @property
    def address(self) -> int:
        if not self._address:
            self._address = self.block.ctypes.data
        return self._address

    def view(self, dtype: DType, window: Window) -> NDArray:
        """A writable array for the engine's own use. It does not keep the memory out of the pool."""
        itemsize = dtype.itemsize
        strides = [stride * itemsize for stride in window.strides]
        return numpy.ndarray(window.shape, dtype, self.block, window.offset * itemsize, strides)

    def export(self, dtype: DType, window: Window) -> NDArray:
        """A read-only array for the user. While it lives, the buffer is neither overwritten nor pooled."""
        return numpy.asarray(_Export(self, self.view(dtype, window).__array_interface__))

    def release(self, dtype: DType, window: Window) -> NDArray:
        """A writable array for the user, of a buffer that the engine has done with."""
        return self.view(dtype, window)


def _new_block(nbytes: int) -> NDArray:
    try:
        padded = numpy.empty(nbytes + ALIGNMENT, numpy.uint8)
    except MemoryError:
        raise MemoryError(f"unable to allocate {nbytes:,} bytes") from None
    start = -padded.ctypes.data % ALIGNMENT
    return padded[start : start + nbytes]


POOL = Pool(_new_block)


class _PooledBuffer(HostBuffer):
    __slots__ = ()

    def __del__(self, give: Any = POOL.give) -> None:  # bound early: globals may be gone at exit
        give(self.block)

    def release(self, dtype: DType, window: Window) -> NDArray:
        return numpy.asarray(_Export(self, self.view(dtype, window).__array_interface__, read_only=False))


class _Export:
    def __init__(self, buffer: HostBuffer, interface: dict[str, Any], read_only: bool = True) -> None:
        self.buffer = buffer
        self.__array_interface__ = interface | {"data": (interface["data"][0], read_only)}


def allocate(nbytes: int) -> HostBuffer:
    return HostBuffer(numpy.empty(nbytes, numpy.uint8)) if nbytes < SMALLEST else _PooledBuffer(POOL.take(nbytes))
