"""Every other name of NumPy's, made for lazy arrays when it is first asked for."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy

from lazyarr import fallback, shadows

OWN_MODULES = ("fft", "linalg", "random")
MIRRORED = ("numpy.lib", "numpy.lib.scimath", "numpy.lib.stride_tricks")  # others are handed over as they are
CONVERTING = ("array", "asarray", "ascontiguousarray", "ndim", "shape", "size")


def back_with(source: ModuleType, names: dict[str, Any], public: Iterable[str]) -> frozenset[str]:
    """Put NumPy's functions behind those of the module with these globals, and give the names that are lazy."""
    lazy = [name for name in public if hasattr(source, name) and names[name] is not getattr(source, name)]
    backed: dict[Any, Any] = {}  # so that two names of one function stay that
    for name in lazy:
        if inspect.isfunction(native := names[name]):
            function = fallback.backed(native, getattr(source, name), names["__name__"], name in CONVERTING)
            names[name] = backed.setdefault(native, function)
    return frozenset(lazy)


def mirror(source: ModuleType, names: dict[str, Any]) -> Callable[[str], Any]:
    """A `__getattr__` for the module with these globals."""

    def find(name: str) -> Any:
        if name.startswith("_") and name not in getattr(source, "__all__", ()):
            raise AttributeError(f"module {names['__name__']!r} has no attribute {name!r}")
        if source is numpy and name in OWN_MODULES:
            return import_module(f"lazyarr.{name}")
        return names.setdefault(name, for_lazy_arrays(getattr(source, name), names["__name__"]))

    return find


def for_lazy_arrays(thing: Any, home: str) -> Any:
    if isinstance(thing, ModuleType) and thing.__name__ in MIRRORED:
        module = ModuleType(thing.__name__.replace("numpy", "lazyarr"), thing.__doc__)
        vars(module)["__getattr__"] = mirror(thing, vars(module))
        return module
    if inspect.isroutine(thing) or isinstance(thing, numpy.ufunc):
        return shadows.for_numpy(thing) or fallback.served(thing, home)
    return _Indexed(thing) if thing is numpy.r_ or thing is numpy.c_ else thing


class _Indexed:
    def __init__(self, numpys: Any) -> None:
        self._numpys = numpys

    def __getitem__(self, key: Any) -> Any:
        return fallback.call(self._numpys.__getitem__, (key,), {})
