"""Zarr arrays that xarray has opened or made. Plain chunks in a folder take the quick way, and Zarr has the rest."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy
import zarr.storage

from lazyarr.io.files import sliced, zarrs
from lazyarr.io.files.zarr_chunks import chunks_of
from lazyarr.runtime.sources import Sink, Source, Store
from lazyarr.scheduler.boxes import Box, extents, slices
from lazyarr.scheduler.operations import NDArray


def source_of(array: Any) -> Source:
    folder = _plain_folder(array)
    return _Source(array) if folder is None else _PlainSource(array, folder)


def sink_of(array: Any) -> Sink:
    folder = _plain_folder(array)
    return _Sink(array) if folder is None else _PlainSink(array, folder)


def _plain_folder(array: Any) -> Path | None:
    is_plain = type(array.store) is zarr.storage.LocalStore and chunks_of(array) is not None
    return array.store.root.absolute() / array.path if is_plain else None


class _ByZarr(Store):
    """Through the user's own store, with its options and credentials."""

    def __init__(self, array: Any) -> None:
        self._array, self.shape, self.dtype, self.chunks = array, array.shape, array.dtype, array.chunks
        self.is_remote = _is_remote(array.store)
        self.is_private = not self.is_remote and type(array.store) is not zarr.storage.LocalStore

    def workspace(self, box: Box) -> int:
        return zarrs.COPIES_BY_ZARR * self.bytes_moved(box)


def _is_remote(store: Any) -> bool:
    """Whether it is known to lie outside this process."""
    if isinstance(store, zarr.storage.FsspecStore):
        return "memory" not in getattr(store.fs, "sync_fs", store.fs).protocol
    return isinstance(store, zarr.storage.ObjectStore) and type(store.store).__name__ != "MemoryStore"


class _Source(_ByZarr, Source):
    def read(self, box: Box, out: NDArray) -> None:
        out[...] = sliced.part(self._array, slices(box)) if zarrs.is_loop_waiting() else self._array[slices(box)]


class _Sink(_ByZarr, Sink):
    def __init__(self, array: Any) -> None:
        super().__init__(array)
        self.chunks = array.shards or array.chunks

    def write(self, box: Box, data: NDArray) -> None:
        self._array[slices(box)] = data


class _Folder:
    """As xarray has it, each read sees the chunks as they are then."""

    def __init__(self, path: Path) -> None:
        self.name = path

    def stamp(self) -> None:
        return None

    def read(self, use: Callable[[Path], Any], keys: Any) -> Any:
        return use(self.name)


class _PlainSource(zarrs.ZarrSource):
    def __init__(self, array: Any, folder: Path) -> None:
        self._take(array)
        self.shape, self.dtype, self.chunks = array.shape, array.dtype, array.chunks
        self._folder: Any = _Folder(folder)


class _PlainSink(zarrs.ZarrSink):
    """The store is no draft, and may have values already. So each chunk appears whole, as when Zarr writes it."""

    def __init__(self, array: Any, folder: Path) -> None:
        self._take(array)
        self.shape, self.dtype, self.chunks = array.shape, array.dtype, array.chunks
        self._array, self._folder = array, folder

    def begin(self, tile: Any) -> None:
        pass

    def _write(self, part: Box, data: NDArray) -> None:
        assert self._plain
        if extents(part) != self._step or not part or self._is_left_out(data):
            self._array[slices(part)] = data
            return
        chunk = data
        if not self._plain.lies_like(data):
            (chunk := self._plain.spare())[...] = data
        self._plain.write(self._folder / self._key(part), chunk)

    def _is_left_out(self, data: NDArray) -> bool:
        """Whether Zarr may keep no file for it."""
        fill = self._array.fill_value
        is_fill = numpy.isnan if fill != fill else lambda x: x == (fill or 0)
        keeps_all = hasattr(self._array, "config") and self._array.config.write_empty_chunks  # if Zarr tells
        return not keeps_all and bool(is_fill(data.flat[0]) and is_fill(data).all())
