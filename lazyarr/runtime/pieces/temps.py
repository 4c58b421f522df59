"""Temporary stores: values that one pass writes in pieces of one shape, and later passes read in another."""

from __future__ import annotations

import tempfile
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import groupby, pairwise, product
from math import prod
from typing import IO, Any, NamedTuple

import numpy

from lazyarr import system
from lazyarr.devices.buffers import allocate
from lazyarr.runtime.sources import Scratch, Sink, Source
from lazyarr.scheduler.boxes import Box, volume, within
from lazyarr.scheduler.operations import DType, NDArray
from lazyarr.scheduler.window import Shape, whole

CALL_BYTES = 1 << 14  # that could be moved in the time that each block takes in Python
BATCH_BYTES = 1 << 20  # of blocks that are asked for together


class LocalScratch(Scratch):
    """Files with no name, so that not even `kill -9` leaves them behind.

    A file takes one write at a time, so there is one for each thread that writes at once.
    """

    is_private = True

    def __init__(self) -> None:
        self._files, self._idle = list[IO[bytes]](), deque[tuple[int, int]]()  # descriptors, with lengths
        self._entries: dict[int, tuple[int, int]] = {}  # each one's descriptor and place

    def put(self, address: int, data: NDArray) -> None:
        with _naming_the_folder():
            try:
                descriptor, end = self._idle.pop()
            except IndexError:
                self._files.append(file := tempfile.TemporaryFile(buffering=0, prefix="lazyarr-"))  # noqa: SIM115
                descriptor, end = file.fileno(), 0
            self._entries[address] = descriptor, end
            system.write_at(descriptor, data.data, end)
        self._idle.append((descriptor, end + data.nbytes))

    def get(self, parts: Sequence[tuple[int, int, NDArray]]) -> None:
        for address, start, out in parts:
            descriptor, place = self._entries[address]
            if not system.read_at(descriptor, out.data, place + start):
                raise OSError("a temporary store is truncated")

    def close(self) -> None:
        self._entries.clear()
        for file in self._files:
            file.close()


@contextmanager
def _naming_the_folder() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        error.add_note(f"This job keeps a temporary store in {tempfile.gettempdir()}. TMPDIR names another folder.")
        raise


class Staged(Source):
    """A source that can be read once its `sinks` have been written."""

    sinks: Sequence[Sink]

    @property
    def is_private(self) -> bool:  # type: ignore[override]
        return any(isinstance(each, Temp) and each.scratch.is_private for each in self.sinks)


class _Segment(NamedTuple):
    """Along one axis: a block in its piece, and the part of it that a box has."""

    piece_start: int
    piece_extent: int
    start: int  # in the piece
    extent: int
    part: range  # of the block
    place: slice  # in the box


class Temp(Staged, Sink):
    """Each piece is one entry of the scratch, between the `edges`. In it lie blocks, cut as the reader's `tile` is.

    So every read and write moves long runs, whichever axes the two passes cut.
    """

    scratch: Scratch
    address: int

    def __init__(self, shape: Shape, dtype: DType) -> None:
        self.shape, self.dtype, self.sinks = shape, dtype, (self,)
        self.edges: list[Sequence[int]] = [(0, extent) for extent in shape]
        self.tile: Shape | None = None

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    def cost(self, box: Box) -> int:
        """Until it has a tile, the box is taken for it."""
        axes = list(zip(box, self.edges, self.tile or (1,) * len(box), strict=True))
        pieces = prod(bisect_right(edges, part[-1]) - bisect_right(edges, part[0]) + 1 for part, edges, _ in axes)
        spans = [min((part[-1] // size - part[0] // size + 1) * size, edges[-1]) for part, edges, size in axes[1:]]
        return len(box[0]) * prod(spans) * self.dtype.itemsize + (pieces - 1) * CALL_BYTES

    def workspace(self, box: Box) -> int:
        return volume(box) * self.dtype.itemsize

    def write(self, box: Box, data: NDArray) -> None:
        segments = self._segments(box)
        if any(len(each) > 1 for each in segments):
            entry = allocate(data.nbytes).view(self.dtype, whole((data.size,)))
            for blocks, parts in _blocks_and_parts(entry, data, segments):
                blocks[...] = parts
            data = entry
        self.scratch.put(self._place([each[0] for each in segments])[0], data.reshape(-1).view(numpy.uint8))

    def read(self, box: Box, out: NDArray) -> None:
        """A box of whole blocks takes no Python for each of them but its call."""
        segments = self._segments(box)
        if not out.flags.c_contiguous or any(len(each.part) < each.extent for axis in segments for each in axis):
            return self.read_all([(box, out)])
        is_in_order = all(len(each) == 1 for each in segments[1:])
        entry = out.reshape(-1) if is_in_order else allocate(out.nbytes).view(self.dtype, whole((out.size,)))
        fields = [numpy.ix_(*([each[field] for each in axis] for axis in segments)) for field in range(4)]
        addresses, starts, sizes = numpy.broadcast_arrays(
            *self._place(list(zip(*fields, strict=True))), prod(fields[3])
        )
        plain, ends = entry.view(numpy.uint8), (sizes.cumsum() * self.dtype.itemsize).tolist()
        targets = [plain[start:stop] for start, stop in pairwise([0, *ends])]
        self.scratch.get(list(zip(addresses.ravel().tolist(), starts.ravel().tolist(), targets, strict=True)))
        for blocks, parts in () if is_in_order else _blocks_and_parts(entry, out, segments):
            parts[...] = blocks
        return None

    def read_all(self, boxes: Sequence[tuple[Box, NDArray]]) -> None:
        """Each box comes with the array to fill. A remote scratch fetches many parts side by side."""
        asked, copies = list[tuple[int, int, NDArray]](), list[tuple[NDArray, NDArray]]()
        held, itemsize = 0, self.dtype.itemsize

        def fetch() -> None:
            self.scratch.get(asked)
            for target, source in copies:
                target[...] = source
            asked.clear()
            copies.clear()

        for block, out in ((block, out) for box, out in boxes for block in product(*self._segments(box))):
            (address, start), (_, _, _, shape, parts, places) = self._place(block), zip(*block, strict=True)
            target = out[places]
            if target.shape == shape and target.flags.c_contiguous:
                asked.append((address, start, target.reshape(-1).view(numpy.uint8)))
                continue
            window = within(whole(shape), parts)
            span = numpy.empty(len(window.span) * itemsize, numpy.uint8)
            asked.append((address, start + window.offset * itemsize, span))
            strides = [stride * itemsize for stride in window.strides]
            copies.append((target, numpy.ndarray(window.shape, self.dtype, span, 0, strides)))
            if (held := held + len(span)) > BATCH_BYTES:
                fetch()
                held = 0
        fetch()

    def _place(self, block: Sequence[Any]) -> tuple[Any, Any]:
        """The address of its piece, and its place in there. Boxes that tile another lie in it in C order."""
        piece, own, pieces_before, blocks_before = 0, 0, 1, 1
        for (piece_start, piece_extent, start, extent, *_), whole_extent in zip(block, self.shape, strict=True):
            piece = piece * whole_extent + pieces_before * piece_start
            own = own * piece_extent + blocks_before * start
            pieces_before, blocks_before = pieces_before * piece_extent, blocks_before * extent
        return self.address + piece * self.dtype.itemsize, own * self.dtype.itemsize

    def _segments(self, box: Box) -> list[list[_Segment]]:
        """A part of the first axis is a run anyway, so that is not cut."""
        sizes = self.shape[:1] + (self.tile or self.shape)[1:]
        return list(map(_segments, box, map(tuple, self.edges), sizes))


def _blocks_and_parts(
    entry: NDArray, data: NDArray, segments: Sequence[list[_Segment]]
) -> Iterator[tuple[NDArray, NDArray]]:
    """Matching views of blocks that lie one after the other, and of the box that they tile: a few for any number.

    Each axis that is cut puts one for its blocks in front of both.
    """
    if not segments:
        yield entry.reshape(data.shape, copy=False), data
        return
    axis, start = data.ndim - len(segments), 0
    step = entry.shape[-1] // data.shape[axis]
    for extent, alike in groupby(each.extent for each in segments[0]):
        count = len(list(alike))
        part = data[(slice(None),) * axis + (slice(start, start + count * extent),)]
        part = part.reshape(*data.shape[:axis], count, extent, *data.shape[axis + 1 :], copy=False)
        blocks = entry[..., start * step : (start := start + count * extent) * step]
        blocks = blocks.reshape(*entry.shape[:-1], count, -1, copy=False)
        yield from _blocks_and_parts(blocks, numpy.moveaxis(part, axis, entry.ndim - 1), segments[1:])


@lru_cache(maxsize=16)  # each piece of a reader has all of a long axis
def _segments(part: range, edges: Sequence[int], size: int) -> list[_Segment]:
    found, done = [], 0
    for low, high in pairwise(edges[bisect_right(edges, part[0]) - 1 : bisect_right(edges, part[-1]) + 1]):
        while part and part[0] < high:
            start, stop = max(low, part[0] - part[0] % size), min(high, part[0] - part[0] % size + size)
            count = min(len(part), -(-(stop - part[0]) // part.step))
            own = range(part[0] - start, part[count - 1] - start + 1, part.step)
            found.append(_Segment(low, high - low, start - low, stop - start, own, slice(done, done := done + count)))
            part = part[count:]
    return found
