"""A `.npy` object from several workers. Each piece is an object of its own, and the client streams them into one."""

from __future__ import annotations

from contextlib import closing
from itertools import chain
from math import prod

import numpy

from lazyarr.io.files import npy
from lazyarr.io.files.overlapping import at_once
from lazyarr.io.files.urls import PART_BYTES, REQUEST_BYTES, Url
from lazyarr.runtime.chunking import slabs
from lazyarr.runtime.pieces import ahead
from lazyarr.runtime.sources import Sink
from lazyarr.scheduler.boxes import Box, extents, relative, slices, tiles, volume, within
from lazyarr.scheduler.operations import DType, NDArray
from lazyarr.scheduler.window import Shape, whole

BLOCKS_AT_ONCE = 2  # that are fetched ahead of the upload


class NpyParts(Sink):
    """`shape` is in the order of the file. Each piece lies in the `folder`, under the name of its box."""

    is_remote = True

    def __init__(self, folder: Url, shape: Shape, dtype: DType, is_fortran: bool) -> None:
        self._folder, self.shape, self.dtype, self._is_fortran = folder, shape, dtype, is_fortran

    def cost(self, box: Box) -> int:
        return volume(box) * self.dtype.itemsize + REQUEST_BYTES

    def workspace(self, box: Box) -> int:
        return 0

    def write(self, box: Box, data: NDArray) -> None:
        (self._folder / _name(box)).write_bytes(data.reshape(-1).view(numpy.uint8))

    def join(self, target: Url) -> None:
        """A block that is one run of the file is also one run of each piece that it meets."""
        names, itemsize = self._folder.files(), self.dtype.itemsize
        bounds = numpy.array([name.split("-")[1:] for name in names], int).reshape(len(names), len(self.shape), 2)
        starts, stops = bounds[..., 0], bounds[..., 1]

        def block(box: Box) -> NDArray:
            out, is_filled = numpy.empty(extents(box), self.dtype), numpy.zeros(extents(box), bool)
            firsts = numpy.maximum(starts, [each.start for each in box])
            ends = numpy.minimum(stops, [each.stop for each in box])

            def fetch(at: int) -> None:
                piece = tuple(map(range, starts[at], stops[at]))
                common = tuple(map(range, firsts[at], ends[at]))
                span = within(whole(extents(piece)), relative(common, piece)).span
                data = (self._folder / _name(piece)).fetch(range(span.start * itemsize, span.stop * itemsize))
                place = slices(relative(common, box))
                out[place], is_filled[place] = data.view(self.dtype).reshape(extents(common)), True

            at_once(fetch, numpy.flatnonzero((firsts < ends).all(1)).tolist())
            if not is_filled.all():
                raise ValueError(f"save: {target} lacks a piece, which has been removed from {self._folder}")
            return out.reshape(-1).view(numpy.uint8)

        header = npy.header_of(self.shape, self.dtype, self._is_fortran)
        tile = slabs(self.shape, PART_BYTES // itemsize)
        with closing(ahead.threaded(block, tiles(self.shape, tile), BLOCKS_AT_ONCE)) as blocks:
            target.write_parts(chain([header], blocks), len(header) + prod(self.shape) * itemsize)


def _name(box: Box) -> str:
    return "piece" + "".join(f"-{each.start}-{each.stop}" for each in box)
