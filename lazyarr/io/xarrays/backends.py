"""The arrays of xarray's backends, as sources and sinks."""

from __future__ import annotations

import sys
import weakref
from collections import deque
from math import prod
from typing import Any

from xarray.backends import CachingFileManager
from xarray.core import indexing

from lazyarr.io.files import npy, sliced, turns
from lazyarr.io.xarrays.grids import AUTO_BYTES
from lazyarr.runtime.sources import Sink, Source, Store
from lazyarr.scheduler.boxes import Box, slices, within
from lazyarr.scheduler.operations import DType, NDArray
from lazyarr.scheduler.window import Shape, whole

MAX_REOPENED = 16
RUN_BYTES = 1 << 16  # HDF5 reads so many for a shorter run

_reopened: deque[weakref.ref[Any]] = deque()


def source_of(layer: Any, chunks: Shape) -> Source:
    """Small `chunks` stand for those in the file, if the backend does not tell them."""
    if type(layer).__name__ == "ZarrArrayWrapper":
        from lazyarr.io.xarrays import zarr_arrays

        return zarr_arrays.source_of(layer.get_array())
    return _LayerSource(layer, chunks)


def sink_of(target: Any, shape: Shape, dtype: DType) -> Sink:
    """`shape` is that of what will be written, to which an unlimited dimension grows."""
    if isinstance(target, getattr(sys.modules.get("zarr"), "Array", ())):
        from lazyarr.io.xarrays import zarr_arrays

        return zarr_arrays.sink_of(target)
    return _TargetSink(target, tuple(map(max, target.shape, shape)), dtype)


class _InFile(Store):
    def cost(self, box: Box) -> int:
        """A variable with no chunks lies in C order, as in a .npy file."""
        if self.chunks:
            return self.bytes_moved(box)
        return npy.cost_of_runs(within(whole(self.shape), box), self.dtype.itemsize, RUN_BYTES)

    def workspace(self, box: Box) -> int:
        return 2 * self.bytes_moved(box)


class _LayerSource(_InFile, sliced.SlicedSource):
    def __init__(self, layer: Any, chunks: Shape) -> None:
        super().__init__(indexing.ImplicitToExplicitIndexingAdapter(layer), layer.shape, layer.dtype)
        self._backend = layer
        while isinstance(inner := getattr(self._backend, "array", None), indexing.ExplicitlyIndexed):
            self._backend = inner
        if hasattr(self._backend, "get_array") and self._backend.shape == self.shape:
            self.chunks = _stored_chunks(self._backend)
        elif prod(chunks) * self.dtype.itemsize <= 2 * AUTO_BYTES:
            self.chunks = chunks

    def read(self, box: Box, out: NDArray) -> None:
        with turns.turn():
            _close_older_files(self._backend)
            _drop_chunk_cache(self._backend)
            data = sliced.part(self.array, slices(box))
        sliced.fill(out, data, self._backend)


class _TargetSink(_InFile, Sink):
    is_private = True  # only one process can write to a netCDF file

    def __init__(self, target: Any, shape: Shape, dtype: DType) -> None:
        self._target, self.shape, self.dtype, self.chunks = target, shape, dtype, _stored_chunks(target)

    def write(self, box: Box, data: NDArray) -> None:
        with turns.turn():
            _drop_chunk_cache(self._target)
            self._target[slices(box)] = data


def _stored_chunks(backend: Any) -> Shape | None:
    if not hasattr(backend, "get_array"):
        return sliced.chunks_of(backend)
    with turns.turn():
        return sliced.chunks_of(backend.get_array())


def _close_older_files(backend: Any) -> None:
    """Of those that xarray has closed, and that reads open again. Each takes about 1 MiB from its thread's heap."""
    file = backend.datastore._manager if _is_netcdf4(backend) else None
    if isinstance(file, CachingFileManager) and file._key not in file._cache:
        _reopened.append(weakref.ref(file))
        if len(_reopened) > MAX_REOPENED and (oldest := _reopened.popleft()()):
            oldest.close()


def _is_netcdf4(backend: Any) -> bool:
    return type(backend).__name__ == "NetCDF4ArrayWrapper"


def _drop_chunk_cache(backend: Any) -> None:
    """HDF5 would keep 16 MiB or more for each variable of each open file. xarray may have opened the file anew."""
    if _is_netcdf4(backend):
        with backend.datastore.lock:
            variable = backend.get_array(needs_lock=False)
            if sliced.chunks_of(variable) and not backend.datastore.is_remote and variable.get_var_chunk_cache()[0]:
                variable.set_var_chunk_cache(size=0)
