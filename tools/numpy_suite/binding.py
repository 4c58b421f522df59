"""Makes the imports of NumPy's test modules give lazyarr's object wherever they would give a public one of NumPy's."""

import builtins
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

# Tests import some public functions from the private modules that define them. These are searched for those.
HOMES = "", ".linalg", ".fft", ".random", ".lib", ".lib.stride_tricks", ".lib.array_utils"

# NumPy's C helpers for its tests that take any object for an `ndarray` unchecked, and so crash on a list too.
UNCHECKED = {"incref_elide"}

bound_files: set[str] = set()
_plain_import = builtins.__import__


def bind() -> None:
    import_module("lazyarr")
    builtins.__import__ = _import


def _import(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> ModuleType:
    module = _plain_import(name, globals, locals, fromlist, level)
    importer = (globals or {}).get("__file__") or ""
    if "/tests/test_" not in importer or not _is_numpys(module):
        return module
    bound_files.add(importer)
    return _bound(module)


def _refuse(*args: Any) -> None:
    raise TypeError("this C helper would read a lazy array as an ndarray, unchecked")


def _is_numpys(thing: object) -> bool:
    return isinstance(thing, ModuleType) and thing.__name__.split(".")[0] == "numpy" and ".tests" not in thing.__name__


@cache
def _bound(numpys: ModuleType) -> ModuleType:
    """A module with lazyarr's public names, and NumPy's private ones."""
    is_public = "._" not in numpys.__name__

    def find(name: str) -> Any:
        thing = getattr(numpys, name)
        if _is_numpys(thing):
            return _bound(thing)
        if name in UNCHECKED:
            return _refuse
        if is_public and not name.startswith("_"):
            return getattr(import_module(numpys.__name__.replace("numpy", "lazyarr", 1)), name)
        place = _public_places().get(id(thing))
        return getattr(import_module(place[0]), place[1]) if place else thing

    module = ModuleType(numpys.__name__)
    plain = [name for name, thing in vars(numpys).items() if name[:2] != "__" and not isinstance(thing, ModuleType)]
    vars(module).update({name: find(name) for name in plain}, __getattr__=find, __dir__=lambda: dir(numpys))
    return module


@cache
def _public_places() -> dict[int, tuple[str, str]]:
    """By the identity of NumPy's function or class, lazyarr's module and name for it."""
    places = {}
    for home in reversed(HOMES):
        numpys = import_module("numpy" + home)
        for name in getattr(numpys, "__all__", ()) or dir(numpys):
            if not name.startswith("_") and callable(thing := getattr(numpys, name)):
                places[id(thing)] = "lazyarr" + home, name
    return places
