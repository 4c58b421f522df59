"""The data of Zarr arrays. The Zarr package has their metadata, and the chunks that are not plain.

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
from lazyarr.io.files import hidden
from lazyarr.io.files.overlapping import MAX_REQUESTS, at_once, requests_for
from lazyarr.io.files.paths import Place
from lazyarr.io.files.urls import REQUEST_BYTES, Changed, Pinned
from lazyarr.io.files.zarr_chunks import Chunks, chunks_of
from lazyarr.io.files.zarr_metadata import ARRAY_FILES
from lazyarr.runtime.pieces import ahead
from lazyarr.runtime.sources import Sink, Source, Store
from lazyarr.scheduler.boxes import Box, cut_at_multiples, extents, relative, slices
from lazyarr.scheduler.operations import NDArray
from lazyarr.scheduler.window import Shape

if TYPE_CHECKING:
    from lazyarr.io.files.held import Held

EVERY_CHUNK = {"write_empty_chunks": True}  # as Zarr's `config`
MAX_CHUNK_BYTES = 64 << 20  # a larger piece is cut into several, for the sake of its readers
INNER_BYTES = 1 << 20  # of the chunks in a shard, as Zarr would aim for
MAX_FACTOR = 16  # of one such cut
COPIES_BY_ZARR = 4  # of what it reads or writes at once

_spare_loop: list[Any] = [None, None]  # and its thread


def _awaited(call: Callable[[], Awaitable[Any]]) -> Any:
    """In a new thread, since this one may have a loop. Nothing of the call goes on afterwards, even after a failure."""

    async def main() -> None:
        results.append(await call())  # `asyncio.run` may take the `repr` of what is returned

    results: list[Any] = []
    with uninterrupted(), ThreadPoolExecutor(1, "lazyarr_zarr") as pool:
        pool.submit(copy_context().run, asyncio.run, main()).result()
    return results[0]


def is_loop_waiting() -> bool:
    """Whether Zarr's own loop waits for this thread."""
    from zarr.core import sync

    return sync.iothread[0] in (*ahead.waiting.get(), threading.current_thread())


@contextmanager
def on_a_free_loop() -> Iterator[None]:
    """For other libraries' calls of Zarr, which cannot be given a loop. Zarr has no public way to change its own."""
    from zarr.core import sync

    if not is_loop_waiting():
        yield
        return
    busy = [sync.loop[0], sync.iothread[0]]
    sync.loop[0], sync.iothread[0] = _spare_loop
    try:
        yield
    finally:
        _spare_loop[:] = sync.loop[0], sync.iothread[0]
        sync.loop[0], sync.iothread[0] = busy  # type: ignore[assignment]


def _store(path: Place) -> Any:
    import zarr

    if isinstance(path, Path):
        return zarr.storage.LocalStore(path)
    from lazyarr.io.files.zarr_urls import UrlStore

    return UrlStore(path)


def opened(path: Place) -> Any:
    """As an `AsyncArray`."""
    zarr = extras.needed("zarr", "zarr", f"load: {path}")
    store = _store(path).with_read_only(True)
    try:
        return _awaited(lambda: zarr.api.asynchronous.open_array(store=store, mode="r"))
    except Exception as error:  # Zarr's errors have no common class
        if _is_of_the_store(error):
            raise
        raise ValueError(f"load: {path} is not a Zarr array: {error}") from None


def _is_of_the_store(error: Exception) -> bool:
    """Or of memory. Each codec has its own errors, and gzip's is an `OSError` with no number."""
    return isinstance(error, MemoryError | Changed) or (isinstance(error, OSError) and bool(error.errno))


def read(array: Any, key: Any, name: Place) -> NDArray:
    with _naming(name):
        return numpy.asarray(_awaited(lambda: array.getitem(key)))


@contextmanager
def _naming(name: Place) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if _is_of_the_store(error):
            raise
        raise ValueError(f"{name} is damaged: {error}") from error


def _at(path: Place, metadata: Any, config: Any = None) -> Any:
    import zarr

    return zarr.AsyncArray(metadata, zarr.storage.StorePath(_store(path)), config)


class _Chunked(Store):
    """An array in files. Each holds a chunk or a shard, of the shape `_step`."""

    def _take(self, array: Any) -> None:
        self._metadata, self._step, self._plain = array.metadata, array.shards or array.chunks, chunks_of(array)

    def cost(self, box: Box) -> int:
        files = self._count(box, self._step) if self.chunks else 1
        return super().cost(box) + self.is_remote * files * REQUEST_BYTES // self._at_once(self._step, files)

    def _count(self, box: Box, step: Shape) -> int:
        return prod(min(len(each), each[-1] // n - each[0] // n + 1) for each, n in zip(box, step, strict=True))

    def _at_once(self, step: Shape, files: int) -> int:
        return min(files, requests_for(prod(step) * self.dtype.itemsize)) if self.is_remote else 1

    def _each(self, work: Callable[[Box], None], box: Box) -> None:
        at_once(work, self._parts(box), self._at_once(self._step, MAX_REQUESTS))

    def _parts(self, box: Box) -> Iterator[Box]:
        """The box, cut where the files meet."""
        return product(*map(cut_at_multiples, box, self._step))

    def _key(self, part: Box) -> str:
        place = tuple([each[0] // size for each, size in zip(part, self._step, strict=True)])
        return str(self._metadata.encode_chunk_key(place))

    def _inside(self, part: Box) -> tuple[Any, ...]:
        """Where a part lies in its chunk."""
        pairs = zip(part, self._step, strict=True)
        return (*(slice(each[0] % size, each[-1] % size + 1, each.step) for each, size in pairs), ...)

    def _plain_workspace(self, plain: Chunks, box: Box, step: Shape) -> int:
        """For one chunk of this shape. It is copied unless each is a run of the box's own memory."""
        is_aligned = all(
            (each.step == 1 or size == 1) and not each[0] % size and not len(each) % size
            for each, size in zip(box, step, strict=True)
        )
        first = next((axis for axis, size in enumerate(step) if size > 1), len(step))
        are_runs = is_aligned and extents(box)[first + 1 :] == step[first + 1 :]
        is_copied = not are_runs or plain.is_fortran or plain.dtype != self.dtype
        return plain.workspace(prod(step) * self.dtype.itemsize, is_copied, self.is_remote)


class ZarrSource(_Chunked, Source):
    chunks: Shape

    def __init__(self, folder: Held | Pinned) -> None:
        self._take(array := folder.read(opened, ARRAY_FILES))
        self.shape, self.dtype, self.chunks = array.shape, array.dtype, array.chunks
        self._folder, self.is_remote = folder, isinstance(folder, Pinned)

    def stamp(self) -> object:
        return self._folder.stamp()

    def workspace(self, box: Box) -> int:
        if self._plain:
            each = self._plain_workspace(self._plain, box, self._step)
        else:
            each = COPIES_BY_ZARR * min(self.bytes_moved(box), prod(self._step) * self.dtype.itemsize)
        return each * self._at_once(self._step, self._count(box, self._step))

    def read(self, box: Box, out: NDArray) -> None:
        """The metadata is that of the load, so only the chunks must be as they were."""

        def fill(folder: Place) -> None:
            self._each(lambda part: self._read(folder, part, out[slices(relative(part, box))]), box)

        self._folder.read(fill, map(self._key, self._parts(box)))

    def _read(self, folder: Place, part: Box, out: NDArray) -> None:
        if (plain := self._plain) is None:
            out[...] = read(_at(folder, self._metadata), slices(part), self._folder.name)
            return
        chunk = out if plain.lies_like(out) else plain.spare()
        with _naming(self._folder.name):
            plain.read(folder / self._key(part), chunk)
        if chunk is not out:
            out[...] = chunk[self._inside(part)]


class ZarrSink(_Chunked, Sink):
    """`options` are for `zarr.create_array`. Chunks and shards that they leave open follow the pieces.

    The metadata goes to `path`. So do the chunks, unless they have a `folder` of their own.
    """

    def __init__(self, path: Path, options: dict[str, Any], folder: Place | None = None) -> None:
        self._path, self._options, self._folder = path, options, folder or path
        self.shape, self.dtype = options["shape"], options["dtype"]
        self.is_remote = not isinstance(self._folder, Path)
        self._lay_out((1,) * len(self.shape))  # so that a bad option is refused before any work
        self.chunks = None if leaves_chunks_open(options) else self._step

    def begin(self, tile: Shape) -> None:
        for name, contents in self._lay_out(tile + self.shape[len(tile) :]).items():
            hidden.write(self._path / name, contents.to_bytes())
        self.chunks = self._step

    def _lay_out(self, tile: Shape) -> dict[str, Any]:
        """Gives the files of the metadata."""
        zarr, options = extras.needed("zarr", "zarr", f"save: {self._path.name}"), dict(self._options)
        if options.get("chunks") is None:
            shards = self._step_for(tile) if options.get("shards") == "auto" else options.get("shards")
            shard = tuple(numpy.ravel(shards["shape"] if isinstance(shards, dict) else shards or ()).tolist())
            chunks = _divided(shard, (), INNER_BYTES // (self.dtype.itemsize or 1)) if shard else self._step_for(tile)
            options |= {"chunks": chunks, "shards": shards}
        store = zarr.storage.MemoryStore(files := dict[str, Any]())
        self._take(_awaited(lambda: zarr.api.asynchronous.create_array(store, name=None, **options)))
        if options.get("config") != EVERY_CHUNK:  # Zarr knows which it may leave out
            self._plain = None
        return files

    def _step_for(self, tile: Shape) -> Shape:
        return _divided(tile, self.shape, MAX_CHUNK_BYTES // (self.dtype.itemsize or 1))

    def workspace(self, box: Box) -> int:
        """A box at the array's edge is padded to a chunk, and so counts for all boxes."""
        step = self.chunks or self._step_for(extents(box))
        if self._plain:
            each = max(self._plain_workspace(self._plain, one, step) for one in (box, _last(box, self.shape)))
        else:
            each = COPIES_BY_ZARR * prod(step) * self.dtype.itemsize
        return each * self._at_once(step, self._count(box, step))

    def write(self, box: Box, data: NDArray) -> None:
        self._each(lambda part: self._write(part, data[slices(relative(part, box))] if box else data), box)

    def _write(self, part: Box, data: NDArray) -> None:
        if (plain := self._plain) is None:
            array = _at(self._folder, self._metadata, self._options.get("config"))
            _awaited(lambda: array.setitem(slices(part), data))
            return
        path, chunk = self._folder / self._key(part), data
        if not plain.lies_like(data):
            chunk, axes = plain.spare(), zip(part, self._step, self.shape, strict=True)
            if any(each.start % size or (each.stop % size and each.stop < extent) for each, size, extent in axes):
                plain.read(path, chunk)  # another box has the rest
            elif data.shape != chunk.shape:
                chunk[...] = plain.fill_value
            chunk[self._inside(part)] = data
        plain.write(path, chunk)


def leaves_chunks_open(options: dict[str, Any]) -> bool:
    return options.get("chunks") is None and options.get("shards") in (None, "auto")


def _last(box: Box, shape: Shape) -> Box:
    """Of the boxes of this size that tile the shape."""
    return tuple([range((n - 1) // len(each) * len(each), n) for each, n in zip(box, shape, strict=True)])


def _divided(block: Shape, whole: Shape, most: int) -> Shape:
    """A shape of up to `most` elements, as far as one divides the block. Where that spans the `whole`, any does."""
    sizes = [max(size, 1) for size in block]
    while prod(sizes) > most:
        cuts = [
            (size, axis, -(-size // factor))
            for axis, size in enumerate(sizes)
            for factor in range(2, min(size, MAX_FACTOR) + 1)
            if not size % factor or block[axis : axis + 1] == whole[axis : axis + 1]
        ]
        if not cuts:
            break
        _, axis, sizes[axis] = max(cuts)
    return tuple(sizes)
