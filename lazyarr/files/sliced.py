"""Any object with a shape, a dtype and slicing, as a source."""

from __future__ import annotations

import mmap
from typing import Any

import numpy

from lazyarr.running.sources import Source
from lazyarr.scheduler.boxes import Box, replaced, slices
from lazyarr.scheduler.operations import DType, NDArray

MAPPED_BYTES = 8 << 20


class SlicedSource(Source):
    def __init__(self, array: Any, dtype: DType) -> None:
        self.array, self.shape, self.dtype = array, tuple(map(int, array.shape)), dtype
        chunks = getattr(array, "chunks", None)
        if isinstance(chunks, tuple) and len(chunks) == len(self.shape) and all(type(n) is int for n in chunks):
            self.chunks = chunks

    def read(self, box: Box, out: NDArray) -> None:
        data = numpy.asarray(part := self.array[slices(box)])
        if isinstance(part, numpy.ma.MaskedArray) and part.mask.any():
            raise ValueError(f"the {type(self.array).__name__} gave masked values, which a lazy array cannot hold")
        if data.shape != out.shape:
            raise ValueError(f"the {type(self.array).__name__} gave the shape {data.shape} for a part of {out.shape}")
        out[...] = data


class MappedSource(SlicedSource):
    """A shared memory map. Its pages are let go as they are read, or they would all stay resident."""

    def read(self, box: Box, out: NDArray) -> None:
        strides = [abs(stride) for stride in self.array.strides]
        axis = max(range(len(box)), key=lambda each: strides[each] * (len(box[each]) - 1))
        rows = max(1, MAPPED_BYTES // (strides[axis] * box[axis].step or 1))
        for start in range(0, len(box[axis]), rows):
            part = slice(start, start + rows)
            super().read(replaced(box, axis, box[axis][part]), out[(slice(None),) * axis + (part,)])
            if self.array._mmap:  # which a copy from pickle lacks
                self.array._mmap.madvise(mmap.MADV_DONTNEED)


def source_of(array: Any, dtype: DType) -> SlicedSource:
    """A private map would lose what was written to it."""
    is_shared = isinstance(array, numpy.memmap) and array.mode in ("r", "r+", "w+") and hasattr(mmap, "MADV_DONTNEED")
    return (MappedSource if is_shared else SlicedSource)(array, dtype)
