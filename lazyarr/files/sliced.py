"""Any object with a shape, a dtype and slicing, as a source."""

from __future__ import annotations

from typing import Any

import numpy

from lazyarr.scheduler.boxes import Box, slices
from lazyarr.scheduler.operations import DType, NDArray
from lazyarr.sources import Source


class SlicedSource(Source):
    def __init__(self, array: Any, dtype: DType) -> None:
        self.array, self.shape, self.dtype = array, tuple(map(int, array.shape)), dtype
        chunks = getattr(array, "chunks", None)
        if isinstance(chunks, tuple) and len(chunks) == len(self.shape) and all(type(n) is int for n in chunks):
            self.chunks = chunks

    def read(self, box: Box, out: NDArray) -> None:
        data = numpy.asarray(self.array[slices(box)])
        if data.shape != out.shape:
            raise ValueError(f"the {type(self.array).__name__} gave the shape {data.shape} for a part of {out.shape}")
        out[...] = data
