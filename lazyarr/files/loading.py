"""`load` and `from_array`: arrays whose data is read when it is needed, and only as far as it is."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy

from lazyarr.arrays import arguments
from lazyarr.arrays.array import Access, Array
from lazyarr.arrays.conversion import asarray
from lazyarr.bridge import fallback
from lazyarr.files import stamps
from lazyarr.files.sliced import source_of
from lazyarr.operations.creation import empty
from lazyarr.running.cell import Cell
from lazyarr.running.sources import Source, source_node
from lazyarr.scheduler.origin import caller

_LAZY_MODES = None, "r", "readonly", "c", "copyonwrite"


def load(file: Any = None, mmap_mode: Any = None, *args: Any, path: Any = None, **options: Any) -> Any:
    """NumPy's `load`, which also opens a Zarr folder. `path` is another name for `file`.

    Of a Zarr folder or a `.npy` file it reads only the header, and gives a lazy array. That keeps its value when `save`
    replaces the file; reading one that was rewritten in place raises an error.
    """
    file = path if file is None else file
    if not isinstance(file, str | bytes | os.PathLike) or mmap_mode not in _LAZY_MODES:
        return _by_numpy(file, mmap_mode, *args, **options)
    place = Path(os.path.realpath(os.fsdecode(file)))
    if (noted := stamps.loaded.get()) is not None and place.exists():
        noted[str(place)] = stamps.stamp(place)
    x = _from_zarr(place) if place.is_dir() else _from_npy(file, place, args, options)
    if x is None:
        with naming(file):
            return _by_numpy(file, mmap_mode, *args, **options)
    if isinstance(x, Array) and mmap_mode in ("r", "readonly"):
        x._access = Access.READ_ONLY
    return x


class NpzFile(numpy.lib.npyio.NpzFile):
    """NumPy's archive, with lazy members."""

    def __getitem__(self, key: str) -> Any:
        member = super().__getitem__(key)
        return (
            asarray(member, copy=False)
            if type(member) is numpy.ndarray and member.dtype in arguments.DTYPES
            else member
        )


def _by_numpy(*args: Any, **options: Any) -> Any:
    return _with_lazy_members(fallback.call(numpy.load, args, options))


def _with_lazy_members(loaded: Any) -> Any:
    if type(loaded) is numpy.lib.npyio.NpzFile:
        loaded.__class__ = NpzFile
    return loaded


def from_array(source: Any) -> Array:
    """A lazy array of anything with a `shape`, a `dtype` and slicing, such as an HDF5 dataset or a memory map.

    The source is asked for tuples of slices, from several threads at once, on your word that it stays unchanged.
    """
    if isinstance(source, Array):
        return source
    if not all(hasattr(source, name) for name in ("shape", "dtype", "__getitem__")):
        raise TypeError(
            f"from_array: a source needs a shape, a dtype and slicing, which a {type(source).__name__} lacks"
        )
    shape, dtype = arguments.shape("from_array", source.shape), arguments.dtype("from_array", source.dtype)
    if 0 in shape:
        return empty(shape, dtype)
    return _lazy(source_of(source, dtype)) if shape else asarray(numpy.asarray(source[()]), dtype)


@contextmanager
def naming(file: Any) -> Iterator[None]:
    """Put the file's name in the errors of NumPy's reader."""
    try:
        yield
    except (ValueError, EOFError, OverflowError, BadZipFile) as error:
        is_short = isinstance(error, OverflowError) or any(text in str(error) for text in ("mmap length", "too big"))
        cause = "it is truncated: its header claims more data than it holds" if is_short else error
        if "pickled (object) data" in str(error):  # which NumPy says of any file that it does not know
            cause = "it is no .npy or .npz file, or is truncated; if it is a pickle, that needs allow_pickle=True"
        raise (EOFError if isinstance(error, EOFError) else ValueError)(f"load: {os.fsdecode(file)}: {cause}") from None


def _lazy(source: Source) -> Array:
    return Array(Cell(source_node(source, caller("load"))))


def _from_npy(file: Any, place: Path, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """None for what NumPy should read: objects, or a dtype that lazyarr does not hold."""
    from lazyarr.files.npy import NpySource

    if not place.is_file() or not hasattr(os, "preadv"):
        return None
    status = place.stat()
    with naming(file), numpy.errstate(all="ignore"):
        try:
            mapped = numpy.load(place, "r", *args, **options)
        except ValueError as error:
            if "Python objects" in str(error):
                return None
            raise
    if not isinstance(mapped, numpy.memmap):
        return _with_lazy_members(mapped)
    if not arguments.is_held(mapped.dtype):
        return None
    if not mapped.ndim or not mapped.size:
        return asarray(numpy.array(mapped))
    x = _lazy(NpySource(place, status, mapped))
    return x if mapped.flags.c_contiguous else x.T


def _from_zarr(place: Path) -> Any:
    from lazyarr.files import zarrs

    array = zarrs.opened(place)
    if not arguments.is_held(array.dtype):
        return numpy.asarray(array[...])
    if not array.ndim or not array.size:
        return from_array(array)
    return _lazy(zarrs.ZarrSource(place, array, array.dtype.newbyteorder("=")))
