"""`.npy` files. NumPy reads and writes the header; no page of the data stays mapped."""

from __future__ import annotations

import io
import sys
import threading
from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy
from numpy.lib import format

from lazyarr import system
from lazyarr.io.files.audit import READ_EVENT
from lazyarr.io.files.overlapping import at_once
from lazyarr.io.files.urls import RANGE_BYTES, REQUEST_BYTES, Pinned
from lazyarr.runtime.sources import Sink, Source
from lazyarr.scheduler.boxes import Box, volume, within
from lazyarr.scheduler.operations import DType, NDArray
from lazyarr.scheduler.window import Shape, Window, merged, whole

if TYPE_CHECKING:
    from lazyarr.io.files.held import Held

CALL_BYTES = 1 << 14  # that could be copied in the time of a system call
BLOCK_BYTES = 1 << 20  # that are read at once, to pick scattered elements from
MAPPED_BYTES = 8 << 20  # that a thread writes at once
REQUESTS = 3  # at once, for one read of an object

_writing = threading.Lock()  # a file system takes one write to a file at a time, and the others would spin


def _runs(window: Window) -> tuple[Window, int]:
    """The window as runs of elements that are side by side: where they start, and their length."""
    shape, strides, offset = window = merged(window)
    return (Window(shape[:-1], strides[:-1], offset), shape[-1]) if strides[-1:] == (1,) else (window, 1)


def _starts(window: Window) -> Iterator[int]:
    shape, strides, offset = window if window.shape else Window((1,), (1,), window.offset)
    for index in numpy.ndindex(shape[:-1]):
        first = offset + sum(at * stride for at, stride in zip(index, strides, strict=False))
        yield from range(first, first + shape[-1] * strides[-1], strides[-1])


def _blocks(window: Window, out: NDArray, call_bytes: int, block_bytes: int) -> Iterator[tuple[Window, NDArray]]:
    """The parts of a window that are each read by one call, with their places in the flat `out`."""
    (starts, length), spanned = _runs(window), len(window.span) * out.itemsize
    if spanned >= out.nbytes + (starts.size - 1) * call_bytes:
        for start, run in zip(_starts(starts), out.reshape(-1, length), strict=True):
            yield Window((length,), (1,), start), run
    elif spanned <= block_bytes:
        yield window, out
    else:
        rows, step = out.reshape(window.shape[0], -1), max(1, block_bytes // (window.strides[0] * out.itemsize))
        for first in range(0, len(rows), step):
            part = rows[first : first + step]
            inner = Window((len(part), *window.shape[1:]), window.strides, window.offset + first * window.strides[0])
            yield from _blocks(merged(inner), part.reshape(-1), call_bytes, block_bytes)


def _pick(fill: Callable[[int, NDArray], None], window: Window, out: NDArray) -> None:
    """`fill` reads elements that are side by side, from a position on."""
    if window.strides == (1,):
        fill(window.offset, out)
        return
    fill(window.offset, block := numpy.empty(len(window.span), out.dtype))
    strides = [stride * out.itemsize for stride in window.strides]
    out.reshape(window.shape)[...] = numpy.ndarray(window.shape, out.dtype, block, 0, strides)


def cost_of_runs(window: Window, itemsize: int, call_bytes: int) -> int:
    return min(window.size * itemsize + _runs(window)[0].size * call_bytes, len(window.span) * itemsize + call_bytes)


class RemoteNpySource(Source):
    """The data in the order of the object, in which it begins at the byte `start`."""

    is_remote = True

    def __init__(self, file: Pinned, shape: Shape, dtype: DType, start: int) -> None:
        self._file, self.shape, self.dtype, self._start = file, shape, dtype, start

    def stamp(self) -> object:
        return self._file.stamp()

    def cost(self, box: Box) -> int:
        return cost_of_runs(within(whole(self.shape), box), self.dtype.itemsize, REQUEST_BYTES // REQUESTS)

    def workspace(self, box: Box) -> int:
        """An answer's bytes are copied once, and once more if elements are picked from them."""
        window = merged(within(whole(self.shape), box))
        copies = 1 if window.strides == (1,) else 2
        return copies * min(len(window.span) * self.dtype.itemsize, REQUESTS * RANGE_BYTES)

    def read(self, box: Box, out: NDArray) -> None:
        window = merged(within(whole(self.shape), box))

        def fill(start: int, run: NDArray) -> None:
            requests = REQUESTS if run.size == out.size else 1
            self._file.name.fill(self._start + start * run.itemsize, run.view(numpy.uint8), requests)

        blocks = _blocks(window, out.reshape(-1), REQUEST_BYTES // REQUESTS, RANGE_BYTES)
        at_once(lambda block: _pick(fill, *block), blocks, REQUESTS)


class NpySource(Source):
    """The data in the order of the file."""

    def __init__(self, file: Held, mapped: numpy.memmap[Any, Any]) -> None:
        self.shape = mapped.shape if mapped.flags.c_contiguous else mapped.shape[::-1]
        self.dtype, self._file, self._start = mapped.dtype, file, mapped.offset

    def stamp(self) -> object:
        return self._file.stamp()

    def cost(self, box: Box) -> int:
        return cost_of_runs(within(whole(self.shape), box), self.dtype.itemsize, CALL_BYTES)

    def workspace(self, box: Box) -> int:
        return 0

    def read(self, box: Box, out: NDArray) -> None:
        def read(_: Path) -> None:
            with self._file.opened() as descriptor:
                window, fill = merged(within(whole(self.shape), box)), partial(self._fill, descriptor)
                for block in _blocks(window, out.reshape(-1), CALL_BYTES, BLOCK_BYTES):
                    _pick(fill, *block)

        self._file.read(read)

    def _fill(self, descriptor: int, start: int, out: NDArray) -> None:
        if not system.read_at(descriptor, out.view(numpy.uint8).data, self._start + start * out.itemsize):
            raise ValueError(f"{self._file.name} is truncated")
        sys.audit(READ_EVENT, out.nbytes)


def header_of(shape: Shape, dtype: DType, is_fortran: bool) -> bytes:
    """`shape` is in the order of the file."""
    header = {"descr": format.dtype_to_descr(dtype), "fortran_order": is_fortran}
    format.write_array_header_1_0(file := io.BytesIO(), header | {"shape": shape[::-1] if is_fortran else shape})
    return file.getvalue()


class NpySink(Sink):
    """`shape` is in the order of the file."""

    def __init__(self, path: Path, shape: Shape, dtype: DType, is_fortran: bool) -> None:
        self._path, self.shape, self.dtype, self._is_fortran = path, shape, dtype, is_fortran

    def begin(self, tile: Shape) -> None:
        with self._path.open("wb") as file:
            self._start = file.write(header_of(self.shape, self.dtype, self._is_fortran))
            self._may_map = system.resize(file, self._start + prod(self.shape) * self.dtype.itemsize)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_may_map": False}  # two hosts would each write back a page that they share

    def cost(self, box: Box) -> int:
        return volume(box) * self.dtype.itemsize + _runs(within(whole(self.shape), box))[0].size * CALL_BYTES

    def workspace(self, box: Box) -> int:
        return 0

    def write(self, box: Box, data: NDArray) -> None:
        starts, length = _runs(within(whole(self.shape), box))
        runs = zip(_starts(starts), data.reshape(-1, length).view(numpy.uint8), strict=True)
        with self._path.open("rb+") as file:
            for start, run in runs:
                position = self._start + start * data.itemsize
                if len(run) < BLOCK_BYTES:
                    file.seek(position)
                    file.write(run.data)
                    continue
                for done in range(0, len(run), MAPPED_BYTES):
                    self._put(file, position + done, run[done : done + MAPPED_BYTES])

    def _put(self, file: BinaryIO, position: int, block: NDArray) -> None:
        """A map is slower than a plain write, but need not wait for one."""
        if self._may_map and _writing.locked() and system.write_through_map(file, position, block):
            return
        with _writing:
            file.seek(position)
            file.write(block.data)
