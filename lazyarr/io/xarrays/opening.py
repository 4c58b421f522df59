"""A variable of xarray's as a lazy array.

xarray keeps one that is still in its file as layers around the backend's array: selections, and steps of decoding. The
usual layers are recorded as operations, so that they fuse. xarray itself reads through any other.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any, cast

import numpy
from xarray.core import indexing
from xarray.core.utils import emit_user_level_warning

from lazyarr.core import Cell
from lazyarr.core.callers import caller
from lazyarr.graph import arguments
from lazyarr.graph.array import Array
from lazyarr.graph.conversion import array
from lazyarr.io.files import loading
from lazyarr.io.xarrays import backends, grids
from lazyarr.ops.elementwise import where
from lazyarr.runtime.sources import source_node
from lazyarr.scheduler.table import format_bytes
from lazyarr.scheduler.window import Shape

QUIET_BYTES = 16 << 20


def from_array(data: Any, chunks: Any, name: Any = None, lock: Any = None, inline_array: Any = None) -> Any:
    """The last three are Dask's, and xarray passes them to any manager."""
    is_in_layers = isinstance(data, indexing.ImplicitToExplicitIndexingAdapter)
    if not isinstance(data.dtype, numpy.dtype) or not arguments.is_held(data.dtype) or not prod(data.shape):
        if is_in_layers:
            warn_if_large(data.shape, data.dtype)
        return data.array if is_in_layers else data
    sizes = grids.chunk_shape(chunks, data.shape, data.dtype)
    if is_in_layers:
        if sizes == data.shape and prod(sizes) * data.dtype.itemsize > QUIET_BYTES:  # it is stored with no chunks
            sizes = grids.chunk_shape("auto", data.shape, data.dtype, (1,) * len(sizes))
        return grids.rechunk(_recorded(data.array, sizes), sizes)
    return grids.rechunk(array(data) if type(data) in (numpy.ndarray, Array) else loading.from_array(data), sizes)


def warn_if_large(shape: Shape, dtype: Any) -> None:
    """Of a variable that cannot be lazy."""
    if (nbytes := prod(shape) * getattr(dtype, "itemsize", 0)) > QUIET_BYTES:
        emit_user_level_warning(
            f"lazyarr holds only booleans and numbers, so a variable of {dtype} with shape {shape} has no chunks, and "
            f"work on it may hold all of its {format_bytes(nbytes)}. With decode_times=False, times stay numbers."
        )


def _recorded(layer: Any, chunks: Shape) -> Array:
    kind, inner = type(layer).__name__, cast(Any, getattr(layer, "array", None))
    is_layer = isinstance(inner, indexing.ExplicitlyIndexed)
    if kind == "NumpyIndexingAdapter":
        return array(inner)
    if is_layer and arguments.is_held(inner.dtype) and prod(inner.shape):
        if kind in ("CopyOnWriteArray", "MemoryCachedArray"):
            return _recorded(inner, chunks)
        if kind == "LazilyIndexedArray" and isinstance(layer.key, indexing.BasicIndexer) and inner.shape:
            whole = _recorded(inner, chunks if inner.shape == layer.shape else inner.shape)
            return whole[(*layer.key.tuple, ...)]
        if kind == "_ElementwiseFunctionArray" and is_decoding(layer.func):
            return decoded(layer.func, _recorded(inner, chunks))
    return Array(Cell(source_node(backends.source_of(layer, chunks), caller("open_dataset"))))


def is_decoding(function: Any) -> bool:
    return isinstance(function, partial) and _name(function) in _DECODERS


def decoded(function: Any, x: Array) -> Array:
    return _DECODERS[_name(function)](x, **function.keywords)


def _name(function: partial[Any]) -> tuple[Any, ...]:
    """With those of its options, so that a release of xarray that changes them gets its own function."""
    return getattr(function.func, "__name__", None), *sorted(function.keywords)


def _masked(x: Array, encoded_fill_values: Any, decoded_fill_value: Any, dtype: Any) -> Array:
    values = x = x.astype(dtype)
    for fill in encoded_fill_values:
        x = where(values == fill, x.dtype.type(decoded_fill_value), x)
    return x


def _unpacked(x: Array, scale_factor: Any, add_offset: Any, dtype: Any) -> Array:
    x = x.astype(dtype)
    if scale_factor is not None:
        x *= scale_factor
    if add_offset is not None:
        x += add_offset
    return x


_DECODERS: dict[tuple[Any, ...], Callable[..., Array]] = {
    ("_apply_mask", "decoded_fill_value", "dtype", "encoded_fill_values"): _masked,
    ("_scale_offset_decoding", "add_offset", "dtype", "scale_factor"): _unpacked,
}
