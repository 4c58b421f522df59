"""The data of Zarr arrays in folders, through the Zarr package.

Zarr runs its calls on one event loop, and evaluates there a lazy array that it is given to write. A read that then
waited for that loop would never end, so each call here has a loop of its own.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from itertools import product
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy

from lazyarr import extras
from lazyarr.devices.interrupts import uninterrupted
from lazyarr.io.files.zarr_metadata import ARRAY_FILES
from lazyarr.runtime.pieces import ahead
from lazyarr.runtime.sources import Sink, Source
from lazyarr.scheduler.boxes import Box, relative, slices
from lazyarr.scheduler.operations import NDArray
from lazyarr.scheduler.window import Shape

if TYPE_CHECKING:
    from lazyarr.io.files.held import Held

_spare_loop: list[Any] = [None, None]  # and its thread


def _awaited(call: Callable[[], Awaitable[Any]]) -> Any:
    """In a new thread, since this one may have a loop. Nothing of the call goes on afterwards, even after a failure."""

    async def main() -> None:
        results.append(await call())  # `asyncio.run` may take the `repr` of what is returned

    results: list[Any] = []
    with uninterrupted(), ThreadPoolExecutor(1, "lazyarr_zarr") as pool:
        pool.submit(copy_context().run, asyncio.run, main()).result()
    return results[0]


@contextmanager
def on_a_free_loop() -> Iterator[None]:
    """For other libraries' calls of Zarr, which cannot be given a loop. Zarr has no public way to change its own."""
    from zarr.core import sync

    if sync.iothread[0] not in (*ahead.waiting.get(), threading.current_thread()):
        yield
        return
    busy = [sync.loop[0], sync.iothread[0]]
    sync.loop[0], sync.iothread[0] = _spare_loop
    try:
        yield
    finally:
        _spare_loop[:] = sync.loop[0], sync.iothread[0]
        sync.loop[0], sync.iothread[0] = busy  # type: ignore[assignment]


def opened(path: Path) -> Any:
    """As an `AsyncArray`."""
    zarr = extras.needed("zarr", "zarr", f"load: {path}")
    store = zarr.storage.LocalStore(path, read_only=True)
    try:
        return _awaited(lambda: zarr.api.asynchronous.open_array(store=store, mode="r"))
    except Exception as error:  # Zarr's errors have no common class
        raise ValueError(f"load: {path} is not a Zarr array: {error}") from None


def created(path: Path, **options: Any) -> Any:
    zarr = extras.needed("zarr", "zarr", f"save: {path.name}")
    return _awaited(lambda: zarr.api.asynchronous.create_array(zarr.storage.LocalStore(path), **options))


def read(array: Any, key: Any, name: Path) -> NDArray:
    try:
        return numpy.asarray(_awaited(lambda: array.getitem(key)))
    except (MemoryError, OSError):
        raise
    except Exception as error:  # each codec has its own
        raise ValueError(f"{name} is damaged: {error}") from error


class ZarrSource(Source):
    def __init__(self, folder: Held) -> None:
        self._folder, self._array = folder, folder.read(opened, ARRAY_FILES)
        self.shape, self.dtype, self.chunks = self._array.shape, self._array.dtype, self._array.chunks

    def stamp(self) -> object:
        return self._folder.stamp()

    def read(self, box: Box, out: NDArray) -> None:
        """The metadata is that of the load, so only the chunks must be as they were."""
        import zarr

        def values(path: Path) -> NDArray:
            store = zarr.storage.StorePath(zarr.storage.LocalStore(path, read_only=True))
            return read(zarr.AsyncArray(self._array.metadata, store), slices(box), self._folder.name)

        grid = self._array.shards or self._array.chunks
        places = product(*(range(each[0] // n, each[-1] // n + 1) for each, n in zip(box, grid, strict=True)))
        out[...] = self._folder.read(values, map(self._array.metadata.encode_chunk_key, places))


class ZarrSink(Sink):
    chunks: Shape

    def __init__(self, array: Any) -> None:
        self._array, self.shape, self.dtype = array, array.shape, array.dtype
        self.chunks = array.shards or array.chunks

    def workspace(self, box: Box) -> int:
        return 3 * prod(self.chunks) * self.dtype.itemsize

    def write(self, box: Box, data: NDArray) -> None:
        async def chunk_by_chunk() -> None:
            for part in _by_chunks(box, self.chunks):
                await self._array.setitem(slices(part), data[slices(relative(part, box))])

        _awaited(chunk_by_chunk)


def _by_chunks(box: Box, chunks: Shape) -> Iterator[Box]:
    def parts(line: range, size: int) -> list[range]:
        starts = range(line.start - line.start % size, line.stop, size)
        return [range(max(start, line.start), min(start + size, line.stop)) for start in starts]

    return product(*map(parts, box, chunks))
