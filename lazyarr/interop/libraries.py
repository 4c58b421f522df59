"""Where Numba, pandas and xarray have no protocol for other arrays, each is adapted once it is imported."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import update_wrapper
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

import numpy

from lazyarr.graph.array import Array


def _numpys(x: Any) -> Any:
    if type(x) is not Array:
        return x
    return x._number("pandas") if isinstance(x, numpy.generic) else numpy.asarray(x)


def _take_numpys(owner: Any, name: str) -> None:
    """From now on the function gets NumPy's arrays and scalars for lazy ones. It shows in no traceback or warning."""
    function = getattr(owner, name)

    def converting(*args: Any, **options: Any) -> Any:
        if options or Array in map(type, args):
            args, options = tuple(map(_numpys, args)), {key: _numpys(x) for key, x in options.items()}
        try:
            return function(*args, **options)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise

    converting.__code__ = converting.__code__.replace(co_filename=function.__code__.co_filename)
    update_wrapper(converting, function)
    setattr(owner, name, staticmethod(converting) if name == "__new__" else converting)


def _know_arrays(pandas: Any) -> None:
    """pandas tests by class. It would take a mask for the positions 0 and 1, miss a label, and not make its copy."""
    common = pandas.core.common
    common.ABCExtensionArray = common.ABCExtensionArray, Array  # which it only gives to `isinstance`
    _take_numpys(common, "apply_if_callable")  # which sees each key of a frame or a series
    for kind in (pandas.Series, pandas.DataFrame, pandas.Index, pandas.RangeIndex):
        for name in vars(kind).keys() & {"__new__", "__init__", "groupby"}:
            _take_numpys(kind, name)
    for kind in (pandas.Index, pandas.RangeIndex, pandas.CategoricalIndex, pandas.IntervalIndex):
        for name in vars(kind).keys() & {"__contains__", "__getitem__"}:
            _take_numpys(kind, name)


def _know_numbers(lib: Any) -> None:
    """pandas knows a number by its C type, and would make a column of objects of lazy ones, which `describe` drops."""
    convert = lib.maybe_convert_objects

    def convert_with_numbers(objects: Any, *args: Any, **options: Any) -> Any:
        converted = convert(objects, *args, **options)
        if converted.dtype != object or Array not in map(type, objects):
            return converted
        numbers = (_numpys(x) if isinstance(x, numpy.generic) else x for x in objects)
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
    _take_numpys(common.ArrayWriter, "add")


_ADAPTERS: dict[str, Callable[[Any], object]] = {
    "numba": lambda numba: import_module("lazyarr.interop.jitted"),
    "pandas._libs.lib": _know_numbers,
    "pandas": _know_arrays,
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
