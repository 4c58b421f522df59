"""Decoded chunks that neighbouring pieces share, as those of a stencil do, so that each is read once."""

from __future__ import annotations

import threading
from collections import OrderedDict
from concurrent.futures import Future
from itertools import product

from lazyarr.core import Node
from lazyarr.devices.buffers import HostBuffer, allocate
from lazyarr.runtime.sources import READ, Part, Source, part_of, slot
from lazyarr.scheduler.boxes import Box, cut_at_multiples, extents, relative, slices, volume
from lazyarr.scheduler.operations import NDArray
from lazyarr.scheduler.window import whole

Key = tuple[Source, Box]


def chunks_under(source: Source, box: Box) -> list[list[tuple[range, range]]]:
    """For each axis: the chunks that the box meets, each with the box's part in it."""
    axes = list[list[tuple[range, range]]]()
    for part, size, extent in zip(box, source.chunks or source.shape, source.shape, strict=True):
        axes.append([])
        for own in cut_at_multiples(part, size):
            start = own[0] - own[0] % size
            axes[-1].append((range(start, min(start + size, extent)), own))
    return axes


class ChunkCache:
    """It holds up to `capacity` bytes. A chunk that one thread is reading is waited for by the others."""

    def __init__(self, capacity: int) -> None:
        self._free, self._lock = capacity, threading.Lock()
        self._held: OrderedDict[Key, Future[HostBuffer]] = OrderedDict()  # the latest last

    def read(self, source: Source, box: Box, out: NDArray) -> None:
        waiting = []

        def copy(chunk: Box, part: Box, future: Future[HostBuffer]) -> None:
            data = future.result().view(source.dtype, whole(extents(chunk)))
            out[slices(relative(part, box))] = data[slices(relative(part, chunk))]

        for pairs in product(*chunks_under(source, box)):
            chunk, part = zip(*pairs, strict=True)
            future = self._fetched((source, chunk))
            copy(chunk, part, future) if future.done() else waiting.append((chunk, part, future))
        for each in waiting:
            copy(*each)

    def _fetched(self, key: Key) -> Future[HostBuffer]:
        with self._lock:
            if key in self._held:
                self._held.move_to_end(key)
                return self._held[key]
            self._free -= _size(key)
            while self._free < 0 and self._held:
                self._free += _size(self._held.popitem(last=False)[0])
            future = self._held[key] = Future()
        try:
            buffer = allocate(_size(key))
            key[0].read(key[1], buffer.view(key[0].dtype, whole(extents(key[1]))))
        except BaseException as error:
            future.set_exception(error)
            with self._lock:  # a worker's next task should try again
                self._free += _size(key) if self._held.pop(key, None) else 0
            raise
        future.set_result(buffer)
        return future


class Cached(Source):
    """A source, through a cache."""

    def __init__(self, source: Source, cache: ChunkCache | None) -> None:
        self._source, self._cache = source, cache
        self.shape, self.dtype, self.chunks = source.shape, source.dtype, source.chunks

    def workspace(self, box: Box) -> int:
        return self._source.workspace(tuple(map(range, map(min, self.chunks or (), self.shape))))

    def read(self, box: Box, out: NDArray) -> None:
        assert self._cache is not None
        self._cache.read(self._source, box, out)


def through_cache(nodes: list[Node], cache: ChunkCache | None) -> None:
    """Have the reads of a piece use it. A sample piece, which never runs, has none."""
    for node in nodes:
        if node.op is READ and (part := part_of(node)).source.chunks:
            node.parents = (slot(Part(Cached(part.source, cache), part.boxes)),)


def _size(key: Key) -> int:
    return volume(key[1]) * key[0].dtype.itemsize
