"""Zarr arrays in folders, through the Zarr package."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from lazyarr import extras
from lazyarr.devices.interrupts import uninterrupted
from lazyarr.files import replacing, stamps
from lazyarr.files.sliced import SlicedSource
from lazyarr.running.sources import Sink
from lazyarr.scheduler.boxes import Box, relative, slices
from lazyarr.scheduler.operations import DType, NDArray
from lazyarr.scheduler.window import Shape


def opened(path: Path) -> Any:
    zarr = extras.needed("zarr", "zarr", f"load: {path}")
    try:
        return zarr.open_array(zarr.storage.LocalStore(path, read_only=True), mode="r")
    except Exception as error:  # Zarr's errors have no common class
        raise ValueError(f"load: {path} is not a Zarr array: {error}") from None


def created(draft: Path, path: Path, shape: Shape, dtype: DType, options: dict[str, Any]) -> Any:
    """It has the version of the group that it is for; and what still fits of the array that it is to replace."""
    zarr = extras.needed("zarr", "zarr", f"save: {path.name}")
    usual: dict[str, Any] = {"zarr_format": 2} if (path.parent / ".zgroup").is_file() else {}
    with suppress(ValueError):
        old = opened(path)
        usual = {"zarr_format": old.metadata.zarr_format, "attributes": dict(old.attrs)}
        if old.shape == shape and not options.keys() & {"chunks", "shards", "zarr_format"}:
            usual |= {"chunks": old.chunks, "shards": old.shards}
            usual |= {"dimension_names": getattr(old.metadata, "dimension_names", None)}
    return zarr.create_array(zarr.storage.LocalStore(draft), shape=shape, dtype=dtype, **usual | options)


class ZarrSource(SlicedSource):
    """Each chunk's file is checked as it is read, since listing them all could take long."""

    def __init__(self, path: Path, array: Any, dtype: DType) -> None:
        super().__init__(array, dtype)
        self._name = self._path = path
        self._keepsake: object = None
        self._metadata, self._loaded_ns = self._layout(), time.time_ns()
        stamps.settle(self._loaded_ns)
        replacing.follow(self, path)

    def outlive(self, old: Path, keepsake: object) -> None:
        self._path, self._keepsake, self.array = old, keepsake, opened(old)

    def stamp(self) -> object:
        return str(self._path), stamps.stamp(self._path)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_keepsake": None}

    def read(self, box: Box, out: NDArray) -> None:
        path, failure = self._path, None
        try:
            super().read(box, out)
        except Exception as error:  # each codec has its own
            failure = error
        with replacing.lock:
            if path == self._path:
                self._check(box)
        if path != self._path:  # it was replaced meanwhile
            self.read(box, out)
        elif failure:
            raise ValueError(f"{self._name} is damaged: {failure}") from failure

    def _layout(self) -> list[Any]:
        """Its metadata, but for the attributes."""
        files = [self._path / name for name in ("zarr.json", ".zarray")]
        return [
            json.dumps(json.loads(file.read_bytes()) | {"attributes": None}, sort_keys=True)
            for file in files
            if file.exists()
        ]

    def _check(self, box: Box) -> None:
        grid = self.array.shards or self.array.chunks
        places = product(*(range(each[0] // n, each[-1] // n + 1) for each, n in zip(box, grid, strict=True)))
        files = (self._path / self.array.metadata.encode_chunk_key(place) for place in places)
        if self._layout() != self._metadata or any(map(self._is_newer, files)):
            raise ValueError(f"{self._name} has been rewritten or removed since it was loaded; load it again")

    def _is_newer(self, file: Path) -> bool:
        """A chunk that has come to hold only the fill value is deleted, which shows in its folder's time."""
        while not file.exists():
            file = file.parent
        return self._loaded_ns < file.stat().st_mtime_ns <= time.time_ns()


class ZarrSink(Sink):
    chunks: Shape

    def __init__(self, array: Any) -> None:
        self._array, self.shape, self.dtype = array, array.shape, array.dtype
        self.chunks = array.shards or array.chunks

    def workspace(self, box: Box) -> int:
        return 3 * prod(self.chunks) * self.dtype.itemsize

    def write(self, box: Box, data: NDArray) -> None:
        """One chunk at a time: after a failure, Zarr would go on writing the others, into a folder that must go."""
        for part in _by_chunks(box, self.chunks):
            with uninterrupted():
                self._array[slices(part)] = data[slices(relative(part, box))]


def _by_chunks(box: Box, chunks: Shape) -> Iterator[Box]:
    def parts(line: range, size: int) -> list[range]:
        starts = range(line.start - line.start % size, line.stop, size)
        return [range(max(start, line.start), min(start + size, line.stop)) for start in starts]

    return product(*map(parts, box, chunks))
