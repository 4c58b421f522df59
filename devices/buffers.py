"""Buffers in host memory, and NumPy arrays onto them."""

from __future__ import annotations

import ctypes
from typing import Any, Protocol, cast

import numpy

from lazyarr.scheduler.operations import DType, NDArray
from lazyarr.scheduler.window import Window

SMALLEST = 1 << 16  # below this, malloc reuses memory well enough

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


class Export:
    def __init__(self, buffer: HostBuffer, interface: dict[str, Any]) -> None:
        self.buffer = buffer
        self.__array_interface__ = interface


class _HostPool(Protocol):
    def allocate(self, nbytes: int) -> HostBuffer: ...


host_pool = cast(_HostPool, None)  # the core hands it down as it is imported


def allocate(nbytes: int) -> HostBuffer:
    return HostBuffer(numpy.empty(nbytes, numpy.uint8)) if nbytes < SMALLEST else host_pool.allocate(nbytes)
