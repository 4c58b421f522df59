"""Every other name and sub-package of NumPy's, made for lazy arrays when it is first asked for."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterable
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, cast

import numpy

from lazyarr.interop import backing, fallback, shadows
from lazyarr.interop.counterparts import served

OWN_MODULES = "nn", "signal", "sparse", "viz"  # that NumPy lacks
UNCHANGED = ("numpy.ctypeslib", "numpy.f2py")  # their arrays must be NumPy's own


def back_with(source: ModuleType, names: dict[str, Any], public: Iterable[str]) -> frozenset[str]:
    """Put NumPy's functions behind those of the module with these globals, and give the names that are lazy."""
    lazy = [name for name in public if hasattr(source, name) and names[name] is not getattr(source, name)]
    backed: dict[Any, Any] = {}  # so that two names of one function stay that
    for name in sorted(lazy, key=lambda name: getattr(names[name], "__name__", "") != name):  # `max` before `amax`
        if inspect.isfunction(native := names[name]):
            if native not in backed:
                backed[native] = backing.public(native, getattr(source, name), names["__name__"])
            names[name] = backed[native]
    return frozenset(lazy)


def mirror(source: ModuleType, names: dict[str, Any]) -> Callable[[str], Any]:
    """A `__getattr__` for the module with these globals. Its `dir` then has the public names, made or not."""
    home = names["__name__"]

    def public() -> list[str]:
        listed = names.get("__all__") or getattr(source, "__all__", None) or dir(source)
        special = [name for name in names if name.startswith("__")]
        return list({*special, *(name for name in listed if name[0] != "_"), *OWN_MODULES * (home == "lazyarr")})

    def find(name: str) -> Any:
        if name.startswith("_") and name not in ("__all__", *getattr(source, "__all__", ())):
            raise AttributeError(f"module {home!r} has no attribute {name!r}")
        if home == "lazyarr" and name in OWN_MODULES:
            return import_module(f"lazyarr.{name}")
        thing = getattr(source, name)
        if isinstance(thing, ModuleType) and thing.__name__.startswith("numpy."):
            thing = import_module("lazyarr" + thing.__name__.removeprefix("numpy"))
        elif _is_function(thing) and source.__name__ not in UNCHANGED:
            thing = shadows.for_numpy(thing) or served(thing)
            thing.__module__, thing.__qualname__ = home, name  # where pickle looks for it
        elif thing is numpy.r_ or thing is numpy.c_:
            thing = _Indexed(thing)
        return names.setdefault(name, thing)

    names["__dir__"] = public
    return find


def _is_function(thing: object) -> bool:
    is_wrapper = type(thing).__module__ == "numpy.ma.extras" and callable(thing)  # as `ma.hsplit` is in NumPy 2.3
    return inspect.isroutine(thing) or isinstance(thing, numpy.ufunc) or is_wrapper


class _Indexed:
    def __init__(self, numpys: Any) -> None:
        self._numpys = numpys

    def __getitem__(self, key: Any) -> Any:
        return fallback.call(self._numpys.__getitem__, (key,), {})


class _Mirrors:
    """Imports `lazyarr.x.y` as a mirror of `numpy.x.y`, if lazyarr has no such module."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not name.startswith("lazyarr.") or "._" in name:
            return None
        try:
            source = import_module("numpy" + name.removeprefix("lazyarr"))
        except ModuleNotFoundError:
            return None
        return ModuleSpec(name, cast(Any, self), loader_state=source, is_package=True)

    def create_module(self, spec: ModuleSpec) -> None:
        pass

    def exec_module(self, module: Any) -> None:
        module.__getattr__ = mirror(module.__spec__.loader_state, vars(module))


sys.meta_path.append(_Mirrors())
