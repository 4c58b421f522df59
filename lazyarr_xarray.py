"""The entry points of xarray's chunk manager, which is in `lazyarr/io/xarrays/`.

xarray loads every installed manager when it needs any. This file lies outside the package, so that a program that uses
another manager never imports lazyarr.
"""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import find_spec
from typing import Any

from xarray.namedarray.parallelcompat import ChunkManagerEntrypoint

GROUP, DASKS = "xarray.chunkmanagers", "xarray.namedarray.daskmanager"


def _forwarded(module: str, name: str) -> Any:
    return property(lambda _: getattr(import_module(f"lazyarr.io.xarrays.{module}"), name))


class Manager(ChunkManagerEntrypoint[Any]):
    """What `chunked_array_type="lazyarr"` names."""

    def __init__(self) -> None:
        pass

    @property
    def array_cls(self) -> Any:  # type: ignore[override]
        return import_module("lazyarr").Array

    def is_chunked_array(self, data: Any) -> bool:
        return type(data) is getattr(sys.modules.get("lazyarr"), "Array", None) and hasattr(data, "chunks")

    def chunks(self, data: Any) -> Any:
        return data.chunks

    from_array = _forwarded("opening", "from_array")
    map_blocks = _forwarded("functions", "map_blocks")
    apply_gufunc = _forwarded("functions", "apply_gufunc")
    reduction = _forwarded("functions", "reduction")
    compute = _forwarded("computing", "compute")
    persist = _forwarded("computing", "persist")
    store = _forwarded("storing", "store")
    normalize_chunks = _forwarded("grids", "normalize_chunks")
    get_auto_chunk_size = _forwarded("grids", "get_auto_chunk_size")
    rechunk = _forwarded("grids", "rechunk")
    unify_chunks = _forwarded("grids", "unify_chunks")
    shuffle = _forwarded("grids", "shuffle")
    array_api = _forwarded("grids", "array_api")


class Bystander(Manager):
    """xarray makes a lone manager its default, even for `open_zarr(store)`. With this one, lazyarr's is never alone."""

    available = not find_spec("dask") and {each.module for each in entry_points(group=GROUP)} <= {__name__, DASKS}

    def is_chunked_array(self, data: Any) -> bool:
        return False
