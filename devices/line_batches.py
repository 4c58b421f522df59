"""Routines along an axis that is not the last. NumPy walks each line by itself, and misses the cache at each step."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod
from typing import Any

import numpy

from lazyarr.scheduler.operations import NDArray

BATCH_BYTES = 1 << 18
CACHE_LINE = 64
LONG_ROW = 512  # elements that repay a call of a ufunc


def batches(lines: NDArray) -> Iterator[tuple[slice, slice]]:
    """Of an array whose lines lie along the second of three axes: parts of the other two that stay in the cache."""
    before, length, after = lines.shape
    count = max(1, BATCH_BYTES // (length * lines.itemsize))
    width = min(after, max(count, CACHE_LINE // lines.itemsize))
    height = max(1, count // width)
    for outer in range(0, before, height):
        yield from ((slice(outer, outer + height), slice(inner, inner + width)) for inner in range(0, after, width))


def gathered(batch: NDArray) -> NDArray:
    """A copy with its lines along the last axis. It is made compact first, since strides of a power of two collide."""
    return numpy.ascontiguousarray(batch).transpose(0, 2, 1).copy()


def sort(x: NDArray, out: NDArray, axis: int, **options: Any) -> None:
    if axis % x.ndim == x.ndim - 1 or x.nbytes <= BATCH_BYTES or not (x.flags.c_contiguous and out.flags.c_contiguous):
        out[...] = x
        out.sort(axis, **options)
        return
    lines, results = (each.reshape(prod(x.shape[:axis]), x.shape[axis], -1) for each in (x, out))
    for outer, inner in batches(lines):
        rows = gathered(lines[outer, :, inner])
        rows.sort(**options)
        results[outer, :, inner] = rows.transpose(0, 2, 1).copy()


def accumulate(x: NDArray, out: NDArray, ufunc: numpy.ufunc, axis: int) -> None:
    """Real sums and products have the same bits row by row."""
    if prod(x.shape[axis + 1 :]) < LONG_ROW or ufunc not in (numpy.add, numpy.multiply) or x.dtype.kind == "c":
        ufunc.accumulate(x, axis, out.dtype, out)
        return
    rows, results = numpy.moveaxis(x, axis, 0), numpy.moveaxis(out, axis, 0)
    results[0] = rows[0]
    for last, row, result in zip(results, rows[1:], results[1:], strict=False):
        ufunc(last, row, result)
