"""Buffers in host memory, and NumPy arrays onto them."""

from __future__ import annotations

import ctypes
from sys import getrefcount
from typing import Any

import numpy

from lazyarr.devices.pool import Pool
from lazyarr.scheduler.operations import DType, NDArray
from lazyarr.scheduler.window import Shape, Window

SMALLEST = 1 << 16  # below this, malloc reuses memory well enough
ALIGNMENT = 64

# In NumPy's C interface, an array's first field is the address of its data. `ctypes.data` takes ten times as long.
_DATA_FIELD, _word_at = object.__basicsize__, ctypes.c_size_t.from_address


class HostBuffer:
    """Bytes in host memory. A `borrowed` buffer is the user's, and is never written or pooled."""

    __slots__ = ("address", "block", "borrowed")

    def __init__(self, block: NDArray, borrowed: bool = False) -> None:
        self.block = block
        self.borrowed = borrowed
        self.address = _word_at(id(block) + _DATA_FIELD).value

    def view(self, dtype: DType, window: Window) -> NDArray:
        """A writable array for the engine's own use. It does not keep a plan from overwriting the buffer."""
        itemsize = dtype.itemsize
        strides = [stride * itemsize for stride in window.strides]
        return numpy.ndarray(window.shape, dtype, self.block, window.offset * itemsize, strides)

    def export(self, dtype: DType, window: Window) -> NDArray:
        """A read-only array for the user. While it lives, the buffer is neither overwritten nor pooled."""
        interface = self.view(dtype, window).__array_interface__
        return numpy.asarray(Export(self, interface | {"data": (interface["data"][0], True)}))

    def release(self, dtype: DType, shape: Shape) -> NDArray:
        """A writable array for the user, of a buffer that the engine has done with."""
        return numpy.ndarray(shape, dtype, self.block)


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
        if hasattr(self, "block"):  # Ctrl-C may have cut `__init__` short
            give(self.block)

    def release(self, dtype: DType, shape: Shape) -> NDArray:
        interface = {"version": 3, "shape": shape, "typestr": dtype.str, "data": (self.address, False)}
        return numpy.asarray(Export(self, interface))


class Export:
    def __init__(self, buffer: HostBuffer, interface: dict[str, Any]) -> None:
        self.buffer = buffer
        self.__array_interface__ = interface


def allocate(nbytes: int) -> HostBuffer:
    if nbytes < SMALLEST:
        return HostBuffer(numpy.empty(nbytes, numpy.uint8))
    block = POOL.take(nbytes)
    while getrefcount(block.base) > _ONLY_IN_BLOCK:  # a view outlives its buffer, and a thread may be reading it
        block = POOL.take(nbytes)
    return _PooledBuffer(block)


_probe = _new_block(1)
_ONLY_IN_BLOCK = getrefcount(_probe.base)
