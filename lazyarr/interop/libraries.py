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
from lazyarr.interop.patching import numpys, take_numpys


def _know_arrays(pandas: Any) -> None:
    """pandas tests by class. It would take a mask for the positions 0 and 1, miss a label, and not make its copy."""
    common = pandas.core.common
    common.ABCExtensionArray = common.ABCExtensionArray, Array  # which it only gives to `isinstance`
    take_numpys(common, "apply_if_callable")  # which sees each key of a frame or a series
    for kind in (pandas.Series, pandas.DataFrame, pandas.Index, pandas.RangeIndex):
        for name in vars(kind).keys() & {"__new__", "__init__", "groupby"}:
            take_numpys(kind, name)
    for kind in (pandas.Index, pandas.RangeIndex, pandas.CategoricalIndex, pandas.IntervalIndex):
        for name in vars(kind).keys() & {"__contains__", "__getitem__"}:
            take_numpys(kind, name)


def _know_numbers(lib: Any) -> None:
    """pandas knows a number by its C type, and would make a column of objects of lazy ones, which `describe` drops."""
    convert = lib.maybe_convert_objects

    def convert_with_numbers(objects: Any, *args: Any, **options: Any) -> Any:
        converted = convert(objects, *args, **options)
        if converted.dtype != object or Array not in map(type, objects):
            return converted
        numbers = (numpys(x) if isinstance(x, numpy.generic) else x for x in objects)
        return convert(numpy.fromiter(numbers, object, len(objects)), *args, **options)

    lib.maybe_convert_objects = convert_with_numbers


_ADAPTERS: dict[str, Callable[[Any], object]] = {
    "numba": lambda numba: import_module("lazyarr.interop.jitted"),
    "pandas._libs.lib": _know_numbers,
    "pandas": _know_arrays,
    "xarray": lambda xarray: import_module("lazyarr.interop.xarray_patches").apply(xarray),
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
