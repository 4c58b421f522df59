"""Any object with a shape, a dtype and slicing, as a source."""

from __future__ import annotations

import mmap
import sys
from contextlib import nullcontext
from typing import Any

import numpy

from lazyarr.devices.interrupts import atomic
from lazyarr.devices.quiet import quiet
from lazyarr.io.files import turns
from lazyarr.runtime.sources import Source
from lazyarr.scheduler.boxes import Box, replaced, slices, tiles
from lazyarr.scheduler.operations import DType, NDArray
from lazyarr.scheduler.window import Shape

MAPPED_BYTES = 8 << 20
SEARCHED_SIZE = 1 << 20  # elements that are searched for a missing value at once


def part(array: Any, key: Any) -> Any:
    """`array[key]`, as NumPy's array or masked array."""
    if isinstance(array, numpy.ndarray):
        return numpy.asanyarray(array[key])
    with turns.turn(), _clear_of_zarr():
        return numpy.asanyarray(array[key])


def _clear_of_zarr() -> Any:
    if "zarr" not in sys.modules:
        return nullcontext()
    with atomic():
        from lazyarr.io.files.zarrs import on_a_free_loop
    return on_a_free_loop()


def dtype_of(array: Any, shape: Shape) -> DType:
    """What indexing gives, which for packed data is not the stated one; and a float's, if an element is missing."""
    sample = part(array, (slice(0, 1),) * len(shape))
    dtype: DType = numpy.dtype(array.dtype) if sample is numpy.ma.masked else sample.dtype
    if isinstance(sample, numpy.ma.MaskedArray) and dtype.kind in "biu":
        parts = (part(array, slices(box)) for box in tiles(shape, _block(array, shape))) if sample.size else ()
        if any(map(numpy.ma.is_masked, parts)):
            return numpy.promote_types(dtype, numpy.float32)
    return dtype


def _block(array: Any, shape: Shape) -> Shape:
    """Whole chunks, and as many along the last axes as `SEARCHED_SIZE` allows."""
    block = list(chunks_of(array) or (1,) * len(shape))
    for axis in reversed(range(len(shape))):
        block[axis] = min(shape[axis], block[axis] * max(1, SEARCHED_SIZE // int(numpy.prod(block))))
    return tuple(block)


def chunks_of(array: Any) -> Shape | None:
    """By the attribute of h5py and Zarr, or the method of netCDF4."""
    with turns.turn():
        chunks = array.chunking() if hasattr(type(array), "chunking") else getattr(array, "chunks", None)
        is_grid = isinstance(chunks, tuple | list) and len(chunks) == len(array.shape)
    return tuple(chunks) if is_grid and all(type(n) is int for n in chunks) else None  # type: ignore[arg-type, union-attr]


def fill(out: NDArray, data: Any, array: Any) -> None:
    """With a part of the array, and NaN for what is missing from it. No value may change on the way."""
    name, is_missing = type(array).__name__, numpy.ma.getmask(data)
    if data.shape != out.shape:
        raise ValueError(f"the {name} gave the shape {data.shape} for a part of {out.shape}")
    if is_missing.any() and out.dtype.kind not in "fc":
        raise ValueError(f"the {name} gave masked values, but not at first, and {out.dtype} has no NaN for them")
    values = numpy.ma.filled(data, 0)
    with quiet():
        out[...] = values
        if values.dtype != out.dtype and not numpy.array_equal(out.astype(values.dtype), values, equal_nan=True):
            raise ValueError(f"the {name} gave values of {values.dtype} that {out.dtype} cannot hold exactly")
    if is_missing.any():
        out[is_missing] = numpy.nan


class SlicedSource(Source):
    def __init__(self, array: Any, shape: Shape, dtype: DType) -> None:
        self.array, self.shape, self.dtype, self.chunks = array, shape, dtype, chunks_of(array)

    def read(self, box: Box, out: NDArray) -> None:
        fill(out, part(self.array, slices(box)), self.array)


class MappedSource(SlicedSource):
    """A shared memory map. Its pages are let go as they are read, or they would all stay resident."""

    def read(self, box: Box, out: NDArray) -> None:
        strides = [abs(stride) for stride in self.array.strides]
        axis = max(range(len(box)), key=lambda each: strides[each] * (len(box[each]) - 1))
        rows = max(1, MAPPED_BYTES // (strides[axis] * box[axis].step or 1))
        for start in range(0, len(box[axis]), rows):
            block = slice(start, start + rows)
            super().read(replaced(box, axis, box[axis][block]), out[(slice(None),) * axis + (block,)])
            if self.array._mmap:  # which a copy from pickle lacks
                self.array._mmap.madvise(mmap.MADV_DONTNEED)


def source_of(array: Any, shape: Shape, dtype: DType) -> SlicedSource:
    """A private map would lose what was written to it."""
    is_shared = isinstance(array, numpy.memmap) and array.mode in ("r", "r+", "w+") and hasattr(mmap, "MADV_DONTNEED")
    return (MappedSource if is_shared else SlicedSource)(array, shape, dtype)
