"""Where the system counts no thread's reads, only what code reaches can show that it has no C library read a file."""

from __future__ import annotations

import sys
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from lazyarr.io.reach.bytecode import imports_in
from lazyarr.io.reach.surroundings import Surroundings, is_users_function
from lazyarr.scheduler.origin import is_users_file

# These read no file but by Python's `open`, and lead to no other module, unless by one of the names below.
_PACKAGES = {
    *("lazyarr", "numpy", "builtins", "math", "cmath", "operator", "_operator", "functools", "_functools", "itertools"),
    *("collections", "dataclasses", "enum", "typing", "types", "json", "re", "pathlib", "time"),
}
_WAYS_OUT = {"__import__", "__builtins__", "__globals__", "eval", "exec", "globals", "ctypeslib", "from_array"}


def is_plain(code: Surroundings) -> bool:
    return _WAYS_OUT.isdisjoint(code.names) and all(map(_is_plain_thing, code.things))


def _is_plain_thing(thing: Any) -> bool:
    if isinstance(thing, FunctionType) and is_users_function(thing):
        packages = {name.partition(".")[0] for name in imports_in(thing.__code__)}
        return all(map(_is_plain_module, packages - {""}))
    if isinstance(thing, ModuleType):
        return _is_plain_module(thing.__name__)
    is_code = isinstance(thing, FunctionType | BuiltinFunctionType | type)
    return _is_plain_module(str(getattr(thing if is_code else type(thing), "__module__", None)))


def _is_plain_module(name: str) -> bool:
    """The user's own Python is, since the search goes on into it."""
    if name.partition(".")[0] in _PACKAGES or name == "__main__":
        return True
    if file := getattr(module := sys.modules.get(name), "__file__", None):
        return str(file).endswith(".py") and is_users_file(file)
    folders = list(getattr(module, "__path__", ()))
    return bool(folders) and all(map(is_users_file, folders))
