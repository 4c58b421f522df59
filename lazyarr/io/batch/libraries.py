"""The installed packages that the user's code reaches, and a digest of their files."""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from lazyarr.io.reach.bytecode import imports_in
from lazyarr.io.reach.fingerprints import digest
from lazyarr.io.reach.surroundings import is_users_function
from lazyarr.scheduler.origin import is_users_file

MAX_HASHED_BYTES = 1 << 18  # a larger file counts by its size and its ends, which hold a binary's build id
_UNREACHED = {"__pycache__", "tests"}


def reached(things: Iterable[Any]) -> list[str]:
    """With those that their loaded modules use in turn. lazyarr's own are a matter of the engine."""
    things = list(things)
    functions = [each for each in things if isinstance(each, FunctionType) and is_users_function(each)]
    waiting = {_package(each) for each in things} | {
        name.partition(".")[0] for each in functions for name in imports_in(each.__code__)
    }
    modules: dict[str, list[Any]] = {}
    for name, module in list(sys.modules.items()):
        modules.setdefault(name.partition(".")[0], []).append(module)
    found, seen = [], {"", "lazyarr", *sys.stdlib_module_names}
    while waiting := waiting - seen:
        seen.add(name := waiting.pop())
        if (spec := _spec(name)) and spec.name != name:  # Cython's second name, which is found only once imported
            waiting.add(spec.name.partition(".")[0])
        elif any(_is_library(place) for place in _places(name)):
            found.append(name)
            members = (each for module in modules.get(name, ()) for each in list(_namespace(module).values()))
            waiting |= {_package(each) for each in members if issubclass(type(each), _CODE)}
    return sorted(found)


def of_package(name: str) -> str:
    """By contents, so that installing the same release again changes nothing."""
    return digest([_of_file(file) for place in _places(name) for file in _files(place)])


_CODE = ModuleType, FunctionType, BuiltinFunctionType, type


def _namespace(module: Any) -> dict[str, Any]:
    return dict(object.__getattribute__(module, "__dict__")) if issubclass(type(module), ModuleType) else {}


def _package(thing: Any) -> str:
    if issubclass(type(thing), ModuleType):
        return str(_namespace(thing).get("__name__")).partition(".")[0]
    return str(getattr(thing if issubclass(type(thing), _CODE) else type(thing), "__module__", "")).partition(".")[0]


def _spec(name: str) -> ModuleSpec | None:
    with suppress(ImportError, ValueError):
        return find_spec(name)
    return None


def _places(name: str) -> list[str]:
    spec = _spec(name)
    return list(spec.submodule_search_locations or [str(spec.origin)] * spec.has_location) if spec else []


def _is_library(place: str) -> bool:
    """The user's own Python counts by its bytecode, but compiled code has none."""
    suffixes = tuple(EXTENSION_SUFFIXES)
    return not is_users_file(place) or any(file.endswith(suffixes) for file in _files(place))


def _files(place: str) -> Iterator[str]:
    if os.path.isfile(place):
        yield place
    for home, below, names in os.walk(place):
        below[:] = sorted(set(below) - _UNREACHED)
        yield from (os.path.join(home, name) for name in sorted(names) if not name.endswith(".pyi"))


def _of_file(path: str) -> object:
    try:
        with open(path, "rb", buffering=0) as file:
            contents = file.read(MAX_HASHED_BYTES)
            if (size := file.seek(0, os.SEEK_END)) > len(contents):
                file.seek(len(contents) if path.endswith(".py") else max(len(contents), size - MAX_HASHED_BYTES))
                contents += file.read()
    except OSError:
        return None
    return Path(path).name, size, hashlib.sha256(contents).digest()
