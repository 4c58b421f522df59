"""Where Numba, pandas and xarray have no protocol for other arrays, each is adapted once it is imported."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

import numpy

from lazyarr.graph.array import Array


def _know_masks(common: Any) -> None:
    """pandas knows a mask by its class, and would take any other for the positions 0 and 1."""
    common.ABCExtensionArray = common.ABCExtensionArray, Array  # which it only gives to `isinstance`


def _know_numbers(lib: Any) -> None:
    """pandas knows a number by its C type, and would make a column of objects of lazy ones, which `describe` drops."""
    convert = lib.maybe_convert_objects

    def convert_with_numbers(objects: Any, *args: Any, **options: Any) -> Any:
        converted = convert(objects, *args, **options)
        if converted.dtype != object or Array not in map(type, objects):
            return converted
        numbers = (x._number("pandas") if type(x) is Array and isinstance(x, numpy.generic) else x for x in objects)
        return convert(numpy.fromiter(numbers, object, len(objects)), *args, **options)

    lib.maybe_convert_objects = convert_with_numbers


def _index_by_arrays(indexing: Any) -> None:
    """xarray assumes that an array with the Array API has no index arrays."""

    def with_index_arrays(name: str) -> None:
        standard, numpys = (getattr(kind, name) for kind in (adapter, indexing.NdArrayLikeIndexingAdapter))

        def method(self: Any, *args: Any) -> Any:
            if type(self.array) is Array:
                return numpys(indexing.NdArrayLikeIndexingAdapter(self.array), *args)
            return standard(self, *args)

        setattr(adapter, name, method)

    adapter = indexing.ArrayApiIndexingAdapter
    with_index_arrays("_vindex_get")
    with_index_arrays("_vindex_set")


def _write_values(common: Any) -> None:
    """xarray hands any array on to netCDF4, which takes only NumPy's."""
    add = common.ArrayWriter.add

    def add_values(self: Any, source: Any, *args: Any, **options: Any) -> Any:
        return add(self, numpy.asarray(source) if type(source) is Array else source, *args, **options)

    common.ArrayWriter.add = add_values


_ADAPTERS: dict[str, Callable[[Any], object]] = {
    "numba": lambda numba: import_module("lazyarr.interop.jitted"),
    "pandas._libs.lib": _know_numbers,
    "pandas.core.common": _know_masks,
    "xarray.core.indexing": _index_by_arrays,
    "xarray.backends.common": _write_values,
}


def _adapt(module: ModuleType) -> None:
    """These are private names. If a release moves them, its own import must still work."""
    with suppress(AttributeError):
        _ADAPTERS[module.__name__](module)


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name in _ADAPTERS else None
        if spec and spec.loader:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: execute(module) or _adapt(module)  # type: ignore
        return spec


sys.meta_path.insert(0, _Finder())
for _name in _ADAPTERS.keys() & sys.modules.keys():
    _adapt(sys.modules[_name])
