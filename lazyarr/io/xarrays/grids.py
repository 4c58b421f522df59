"""xarray's and Dask's ways to name chunks, as the regular grids that lazy arrays have."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from math import prod
from numbers import Real
from typing import Any

import numpy

from lazyarr.graph.array import Array
from lazyarr.ops import chunks as regular
from lazyarr.runtime import limits
from lazyarr.scheduler.window import Shape

AUTO_BYTES = 8 << 20  # several such chunks fit under a small memory limit

Grid = tuple[tuple[int, ...], ...]


def get_auto_chunk_size() -> int:
    return AUTO_BYTES


def normalize_chunks(
    chunks: Any, shape: Shape, limit: int | None = None, dtype: Any = None, previous_chunks: Any = None
) -> Grid:
    axes = zip(shape, chunk_shape(chunks, shape, dtype, previous_chunks, limit), strict=True)
    return tuple([tuple([min(size, extent - at) for at in range(0, extent or 1, size)]) for extent, size in axes])


def chunk_shape(chunks: Any, shape: Shape, dtype: Any, previous: Any = None, limit: int | None = None) -> Shape:
    """None keeps an axis as it was. "auto", or a size such as "16MiB", takes multiples of the `previous` chunks."""
    if isinstance(chunks, Mapping):
        chunks = [chunks.get(axis) for axis in range(len(shape))]
    elif not isinstance(chunks, tuple | list):
        chunks = [chunks] * len(shape)
    elif len(shape) == 1 and len(chunks) > 1:
        chunks = [chunks]
    if len(chunks) != len(shape):
        raise ValueError(f"chunks: {chunks} does not have an entry for each axis of the shape {shape}")
    before = list(map(_size, previous or shape, shape))
    free = [axis for axis, each in enumerate(chunks) if isinstance(each, str)]
    sizes = [
        old if each is None or isinstance(each, str) else _size(each, extent)
        for each, old, extent in zip(chunks, before, shape, strict=True)
    ]
    named = [limits.byte_count("chunks", chunks[axis]) for axis in free if chunks[axis] != "auto"]
    room = max(1, min(named, default=limit or AUTO_BYTES) // max(numpy.dtype(dtype).itemsize, 1)) if free else 0
    for axis in free:
        sizes[axis] = min(sizes[axis], max(1, room * sizes[axis] // prod(sizes)))
    for axis in reversed(free):
        sizes[axis] = min(max(shape[axis], 1), sizes[axis] * max(1, room // prod(sizes)))
    return tuple(sizes)


def _size(given: Any, extent: int) -> int:
    """Of the chunks along one axis. Where they are irregular, that of the largest."""
    if isinstance(given, tuple | list):
        if sum(given) != extent:
            raise ValueError(f"chunks: {given} do not add up to the length of their axis, {extent}")
        given = max(given, default=0)
    if not isinstance(given, Real) or given != int(size := float(given)) or (size < 1 and size != -1 and extent):
        raise ValueError(f'chunks: a size must be a positive integer, -1, or text such as "auto", not {given!r}')
    return max(1, extent if size == -1 else min(int(size), extent))


def rechunk(data: Array, chunks: Any) -> Array:
    return regular.rechunk(data, chunk_shape(chunks, data.shape, data.dtype, getattr(data, "chunks", None)))


def unify_chunks(*args: Any) -> tuple[dict[Hashable, tuple[int, ...]], list[Array]]:
    """Each array is followed by the names of its axes. An axis gets the smallest chunks that any array has along it."""
    pairs = list(zip(args[::2], args[1::2], strict=True))
    smallest: dict[Hashable, tuple[int, ...]] = {}
    for x, names in pairs:
        for name, sizes in zip(names, x.chunks, strict=True):
            smallest[name] = min(sizes, smallest.get(name, sizes))
    return smallest, [rechunk(x, [smallest[name] for name in names]) for x, names in pairs]


def shuffle(x: Array, indexer: Sequence[Sequence[int]], axis: int, chunks: Any) -> Array:
    """The groups of places in `indexer`, one after another."""
    return rechunk(x.take(numpy.concatenate(indexer), axis), {axis: chunks or max(map(len, indexer))})


class _Namespace:
    """lazyarr's, in which xarray expects a `full` that takes chunks."""

    def __getattr__(self, name: str) -> Any:
        return getattr(Array._np, name)

    def full(self, shape: Shape, fill_value: Any, dtype: Any = None, chunks: Any = -1) -> Any:
        x = Array._np.full(shape, fill_value, dtype)
        return rechunk(x, chunks) if isinstance(x, Array) else x


array_api = _Namespace()
