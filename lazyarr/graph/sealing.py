"""Whether what a function is given can leave it only as its result."""

from __future__ import annotations

import dis
from collections.abc import Iterator
from functools import partial
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy

_PACKAGES = {"math", "cmath", "numpy", "scipy", "lazyarr"}
_BUILT_IN = {"abs", "bool", "complex", "float", "int", "len", "max", "min", "pow", "range", "round", "sum", "zip"}
_STORING = {"STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR", "IMPORT_NAME"}
_FILING = ("save", "dump", "tofile", "memmap", "open", "write")


def is_sealed(thing: Any, callers: tuple[FunctionType, ...] = ()) -> bool:
    """It is if it reaches nothing but numbers and mathematics. Anything else might keep a value for later."""
    if isinstance(thing, int | float | complex | str | numpy.number | numpy.ufunc | None):
        return True
    if isinstance(thing, tuple | partial):
        parts = thing if isinstance(thing, tuple) else (thing.func, *thing.args, *thing.keywords.values())
        return all(is_sealed(each, callers) for each in parts)
    if isinstance(thing, ModuleType):
        return thing.__name__.partition(".")[0] in _PACKAGES
    if isinstance(thing, numpy.vectorize):
        return is_sealed(thing.pyfunc, callers)
    is_method = not isinstance(getattr(thing, "__self__", None), ModuleType | None)
    if not callable(thing) or is_method or getattr(thing, "__name__", "").startswith(_FILING):
        return False
    if isinstance(thing, BuiltinFunctionType | type) and thing.__module__ == "builtins":
        return thing.__name__ in _BUILT_IN
    if "<" not in getattr(thing, "__qualname__", "<") and str(thing.__module__).partition(".")[0] in _PACKAGES:
        return True
    return isinstance(thing, FunctionType) and (thing in callers or _reaches_only_sealed(thing, (*callers, thing)))


def _reaches_only_sealed(function: FunctionType, callers: tuple[FunctionType, ...]) -> bool:
    steps, scope = list(_steps(function.__code__)), function.__builtins__ | function.__globals__
    if any(
        step.opname in _STORING or (step.opcode in dis.hasname and step.argval.startswith(_FILING)) for step in steps
    ):
        return False
    try:
        reached = [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:
        return False
    reached += [scope.get(step.argval) for step in steps if step.opname == "LOAD_GLOBAL"]
    return is_sealed((*reached, function.__defaults__, *(function.__kwdefaults__ or {}).values()), callers)


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _steps(inner)
