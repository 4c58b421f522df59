"""`load`, which reads a file that fits at once, and any other when its values are needed; and `from_array`."""

from __future__ import annotations

import io
import os
import sys
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO
from zipfile import BadZipFile

import numpy

from lazyarr.core import Access, Cell
from lazyarr.core.callers import caller
from lazyarr.devices.buffers import HostBuffer
from lazyarr.devices.interrupts import atomic
from lazyarr.devices.quiet import quiet
from lazyarr.graph import arguments
from lazyarr.graph.array import Array
from lazyarr.graph.conversion import asarray
from lazyarr.interop import fallback
from lazyarr.io.files import paths, zarr_metadata
from lazyarr.io.files.audit import LOAD_EVENT
from lazyarr.ops.chunks import rechunk, sizes_from
from lazyarr.runtime import limits
from lazyarr.runtime.cell import input_node
from lazyarr.runtime.sources import MAX_HELD_BYTES, Source, source_node

if TYPE_CHECKING:
    from lazyarr.io.files.urls import Url

MAX_SNAPSHOT_BYTES = MAX_HELD_BYTES  # of an array that `load` reads at once

_LAZY_MODES = None, "r", "readonly", "c", "copyonwrite"
_NPY = numpy.lib.format.MAGIC_PREFIX
_snapshots: dict[object, int] = {}  # the bytes of each large one that is still in use
_MAP_TOO_LONG = 8  # Windows' error for a map that reaches past the end of its file
_TRUNCATED = "it is truncated: its header claims more data than it holds"
_LARGE_BYTES = 1 << 20
_MAX_GUESSED_CHUNK_BYTES = 16 << 20


def load(
    file: Any = None,
    mmap_mode: Any = None,
    *args: Any,
    path: Any = None,
    storage_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> Any:
    """NumPy's `load`, which also opens a Zarr folder, and takes URLs. `path` is another name for `file`.

    What happens to the file afterwards does not change the array. One that is too large to hold, or is opened with
    `mmap_mode` "r" or "c", is read in parts as they are needed; a read raises if another program has changed them.
    `storage_options` are obstore's for a URL, such as the endpoint and the credentials.
    """
    file = path if file is None else file
    if not paths.is_place(file):
        return _by_numpy(file, mmap_mode, *args, **options)
    if isinstance(place := paths.place("load", file, storage_options), Path):
        file, place = place if str(file).lower().startswith("file:///") else file, Path(os.path.realpath(place))
        if mmap_mode not in _LAZY_MODES or not (place.is_file() or place.is_dir()):
            return _by_numpy(file, mmap_mode, *args, **options)
        sys.audit(LOAD_EVENT, file)
    elif mmap_mode not in _LAZY_MODES:
        raise ValueError(f"load: {place} cannot be written through mmap_mode={mmap_mode!r}; use 'c', and then `save`")
    with atomic():
        if not isinstance(place, Path):
            x = _from_url(place, mmap_mode is not None, args, options)
        elif place.is_dir():
            x = _from_zarr(place, is_map=mmap_mode is not None)
        else:
            with naming(os.fsdecode(file)):
                x = _from_file(place, mmap_mode, args, options)
    if isinstance(x, Array) and mmap_mode in ("r", "readonly"):
        x._access = Access.READ_ONLY
    return x


def from_array(source: Any, chunks: Any = None) -> Array:
    """A lazy array of anything with a `shape`, a `dtype` and slicing, such as a netCDF variable or an HDF5 dataset.

    It has the values and the dtype that indexing gives, with NaN for masked values; integers become floats if any is
    masked. The source is asked for tuples of slices, by one thread at a time, on your word that it stays unchanged.
    `chunks` are as for `rechunk`. Small ones also stand for the source's own, if it does not tell those.
    """
    from lazyarr.io.files import sliced

    if isinstance(source, Array):
        return source if chunks is None else rechunk(source, chunks)
    if not all(hasattr(source, name) for name in ("shape", "dtype", "__getitem__")):
        raise TypeError(
            f"from_array: a source needs a shape, a dtype and slicing, which a {type(source).__name__} lacks"
        )
    shape = arguments.shape("from_array", source.shape)
    if not arguments.is_held(dtype := sliced.dtype_of(source, shape)):
        raise TypeError(f"from_array: lazyarr holds booleans and numbers of up to double precision, not {dtype}")
    if shape and 0 not in shape:
        read = sliced.source_of(source, shape, dtype)
        if chunks is None:
            return _lazy(read)
        sizes = sizes_from("from_array", chunks, shape, dtype.itemsize, read.chunks or shape)
        if read.chunks is None and prod(sizes) * dtype.itemsize <= _MAX_GUESSED_CHUNK_BYTES:
            read.chunks = sizes
        return rechunk(_lazy(read), sizes)
    data = numpy.empty(shape, dtype)
    if data.size:
        sliced.fill(data, sliced.part(source, ()), source)
    return asarray(data)


class NpzFile(numpy.lib.npyio.NpzFile):
    """NumPy's archive, with lazy members."""

    def __getitem__(self, key: str) -> Any:
        return _taken_over(super().__getitem__(key))


@contextmanager
def naming(file: Any) -> Iterator[None]:
    """Put the file's name in the errors of NumPy's reader."""
    try:
        yield
    except (ValueError, EOFError, OverflowError, BadZipFile) as error:
        signs = "mmap length", "too big", "Failed to read all data", "Maximum allowed"
        is_short = isinstance(error, OverflowError) or any(text in str(error) for text in signs)
        cause = _TRUNCATED if is_short else error
        if "pickled (object) data" in str(error):  # which NumPy says of any file that it does not know
            cause = "it is no .npy or .npz file, or is truncated; if it is a pickle, that needs allow_pickle=True"
        kind = next((kind for kind in (EOFError, UnicodeError) if isinstance(error, kind)), ValueError)
        raise kind(f"load: {file}: {cause}") from None


def _can_hold(nbytes: int) -> bool:
    """All that is loaded together leaves most of the memory to compute in."""
    if nbytes > MAX_SNAPSHOT_BYTES:
        return False
    if nbytes < _LARGE_BYTES:
        return True
    total = nbytes + sum(list(_snapshots.values()))
    if (limit := limits.chosen()) is not None:
        return total <= limit // 4
    return total <= MAX_SNAPSHOT_BYTES or total <= limits.usual_limits()[0]


def _taken_over(loaded: Any) -> Any:
    """What NumPy has just read, as lazyarr's and with no copy."""
    if type(loaded) is numpy.lib.npyio.NpzFile:
        loaded.__class__ = NpzFile
    if type(loaded) is not numpy.ndarray or not arguments.is_held(loaded.dtype):
        return loaded
    if not loaded.ndim or not loaded.size or not loaded.flags.forc:
        return asarray(loaded)
    data = loaded if loaded.flags.c_contiguous else loaded.T
    block = data.reshape(-1).view(numpy.uint8)
    if block.size >= _LARGE_BYTES:
        _snapshots[key := object()] = block.size
        weakref.finalize(block, _snapshots.pop, key)
    node = input_node(HostBuffer(block), data.shape, data.dtype)
    node.origin = caller("load")
    return Array(Cell(node)) if data is loaded else Array(Cell(node)).T


def _by_numpy(*args: Any, **options: Any) -> Any:
    loaded = fallback.call(numpy.load, args, options)
    return loaded if isinstance(loaded, numpy.ndarray) else _taken_over(loaded)


def _lazy(source: Source) -> Array:
    return Array(Cell(source_node(source, caller("load"))))


def _from_file(place: Path, mmap_mode: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    with place.open("rb") as file, quiet():
        is_npy, fits = file.peek(len(_NPY)).startswith(_NPY), _can_hold(os.fstat(file.fileno()).st_size)
        if fits and not is_npy:  # NumPy would keep an archive open, and read its members later
            contents = io.BytesIO(file.read())
            contents.name = str(place)
            return _taken_over(numpy.load(contents, None, *args, **options))
        if fits and mmap_mode is None:
            try:
                return _taken_over(numpy.load(file, None, *args, **options))
            except MemoryError:
                _mapped(place)  # which raises if the header claims too much
                raise
        x = _in_parts(place, mmap_mode is not None, args, options) if is_npy else None
    return _taken_over(numpy.load(place, mmap_mode, *args, **options)) if x is None else x


def _mapped(path: Path, *args: Any, **options: Any) -> Any:
    try:
        return numpy.load(path, "r", *args, **options)
    except OSError as error:
        if getattr(error, "winerror", None) == _MAP_TOO_LONG:
            raise ValueError("mmap length is greater than file size") from None  # as Python says elsewhere
        raise


def _in_parts(place: Path, is_map: bool, args: tuple[Any, ...], options: dict[str, Any]) -> Array | None:
    """None for what NumPy should read: objects, or a dtype that lazyarr does not hold."""
    from lazyarr.io.files.held import Held
    from lazyarr.io.files.npy import NpySource

    file = Held(place, is_map)
    try:
        mapped = file.read(lambda path: _mapped(path, *args, **options))
    except ValueError as error:
        if "Python objects" in str(error):
            return None
        raise
    if not arguments.is_held(mapped.dtype):
        return None
    if not mapped.ndim or not mapped.size:
        return asarray(numpy.array(mapped))
    x = _lazy(NpySource(file, mapped))
    return x if mapped.flags.c_contiguous else x.T


def _from_url(url: Url, is_map: bool, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """A web server may answer for a folder with a page, so Zarr is looked for first."""
    from lazyarr.io.files import uploads

    if url.suffix not in (".npy", ".npz") and (zarr_metadata.is_array(url) or zarr_metadata.is_group(url)):
        return _from_zarr(url, is_map)
    try:
        file = (url := url.pinned()).open()
    except FileNotFoundError:
        uploads.check_finished(url)
        raise
    with naming(url), quiet():
        is_npy, size = file.read(len(_NPY)) == _NPY, file.seek(0, os.SEEK_END)
        file.seek(0)
        if is_npy and (x := _from_object(url, file, size, is_map)) is not None:
            return x
        file.seek(0)
        if not is_npy and _can_hold(size):
            file = io.BytesIO(file.read())
            file.name = str(url)
        return _taken_over(numpy.load(file, None, *args, **options))


def _from_object(url: Url, file: BinaryIO, size: int, is_map: bool) -> Any:
    """None for what NumPy should read."""
    from lazyarr.io.files.npy import RemoteNpySource
    from lazyarr.io.files.urls import Pinned

    format = numpy.lib.format
    if (version := format.read_magic(file)) not in ((1, 0), (2, 0), (3, 0)):
        return None
    read_header = format.read_array_header_1_0 if version == (1, 0) else format.read_array_header_2_0
    shape, is_fortran, dtype = read_header(file)
    if not arguments.is_held(dtype) or not shape or min(shape) < 1:
        return None
    if file.tell() + prod(shape) * dtype.itemsize > size:
        raise ValueError(_TRUNCATED)
    shape = shape[::-1] if is_fortran else shape
    if is_map or not _can_hold(size):
        x = _lazy(RemoteNpySource(Pinned(url), shape, dtype, file.tell()))
    else:
        data = numpy.empty(shape, dtype)
        file.readinto(data.reshape(-1).view(numpy.uint8))  # type: ignore[attr-defined]
        x = _taken_over(data)
    return x.T if is_fortran else x


def _from_zarr(place: paths.Place, is_map: bool) -> Any:
    from lazyarr.io.files import zarrs
    from lazyarr.io.files.urls import Pinned

    if zarr_metadata.is_group(place):
        if len(names := zarr_metadata.data_variables(place) or []) != 1:
            members = ", ".join(zarr_metadata.variables(place))
            raise ValueError(f"load: {place} is not a Zarr array but a group; add one of its names to it: {members}")
        place /= names[0]
    if not isinstance(place, Path):
        place = place.listed()
    array = zarrs.opened(place)
    if (
        not arguments.is_held(array.dtype)
        or not array.ndim
        or not array.size
        or (not is_map and _can_hold(array.nbytes))
    ):
        return _taken_over(zarrs.read(array, ..., place))
    if not isinstance(place, Path):
        return _lazy(zarrs.ZarrSource(Pinned(place, has_stamp=not place.bucket.is_web)))
    from lazyarr.io.files.held import Held

    return _lazy(zarrs.ZarrSource(Held(place, is_map)))
