"""A Python function as Numba is to see it: with the present values of its globals, and NumPy for lazyarr."""

from __future__ import annotations

import dis
import sys
from collections.abc import Hashable
from functools import lru_cache
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy
from numba.extending import is_jitted

from lazyarr.arguments import Unsupported
from lazyarr.arrays import Access, Array
from lazyarr.dispatch import Ufunc

MAX_CONSTANT_BYTES = 1 << 20  # Numba would not copy a larger array


class Snapshot:
    """`function` is ready for Numba to call. Snapshots with equal keys compute the same."""

    def __init__(self, function: Any) -> None:
        self._seen: list[object] = []
        self._copies: dict[FunctionType, Any] = {}
        self._home = getattr(getattr(function, "py_func", function), "__globals__", None)
        self.function = self._value(function, frozenset())
        self.key = tuple(self._seen)

    def _value(self, value: Any, names: frozenset[str]) -> Any:
        """`names` are those that the code around it may ask a module for."""
        value = _numpys(value)
        if type(value) is tuple:
            self._seen.append(len(value))
            return tuple([self._value(each, names) for each in value])
        if isinstance(value, FunctionType) and value.__globals__ is self._home:
            return self._copy(value, {"boundscheck": True})
        if is_jitted(value) and not value.signatures and value.py_func.__globals__ is self._home:
            return self._copy(value.py_func, value.targetoptions)
        if isinstance(value, ModuleType):
            for name in sorted(names.intersection(vars(value))):
                if not callable(attribute := vars(value)[name]):
                    self._value(attribute, names - {name})
        self._seen.append(_fingerprint(value))
        return value

    def _copy(self, function: FunctionType, options: dict[str, Any]) -> Any:
        code = function.__code__
        self._seen += [code, repr(options)]
        if function not in self._copies:
            names, scope = _names(code), {"__builtins__": function.__builtins__}  # type: ignore[attr-defined]
            cells = tuple([CellType() for _ in code.co_freevars])
            copy = FunctionType(code, scope, function.__name__, function.__defaults__, cells)
            self._copies[function] = numba.jit(**options | {"nopython": True})(copy)
            present = function.__globals__
            scope |= {name: self._value(present[name], names) for name in sorted(names) if name in present}
            for cell, original in zip(cells, function.__closure__ or (), strict=True):
                cell.cell_contents = self._value(original.cell_contents, names)
            self._value(function.__defaults__, names)
        return self._copies[function]


def _numpys(value: Any) -> Any:
    if isinstance(value, Array):
        if value.nbytes > MAX_CONSTANT_BYTES:
            return value
        return value.numpy()[()] if value._access is Access.SCALAR else value.numpy()
    if isinstance(value, ModuleType) and value.__name__.partition(".")[0] == "lazyarr":
        return sys.modules.get("numpy" + value.__name__.removeprefix("lazyarr"), value)
    if isinstance(value, FunctionType | Ufunc) and value.__module__ == "lazyarr":
        return getattr(numpy, value.__name__, value)
    return value


def _fingerprint(value: Any) -> object:
    if isinstance(value, numpy.ndarray | numpy.generic) and value.nbytes <= MAX_CONSTANT_BYTES:
        return type(value), value.dtype, value.shape, value.tobytes()
    if isinstance(value, int | float | complex | str | tuple | None):
        return type(value), repr(value)
    if isinstance(value, ModuleType) or (callable(value) and isinstance(value, Hashable)):
        return value
    return type(value)  # Numba refuses it, unless its name was only an attribute's


@lru_cache(maxsize=256)
def _names(code: CodeType) -> frozenset[str]:
    """The globals and attributes that the code and its inner functions name."""
    for each in dis.get_instructions(code):
        if each.opname == "STORE_DEREF" and each.argval in code.co_freevars:
            raise Unsupported("Numba would drop a write to an outer variable")
        if each.opname.startswith("FORMAT_") or (each.opname == "LOAD_GLOBAL" and each.argval in ("str", "repr")):
            raise Unsupported("Numba does not spell a float as Python does")
    return frozenset(code.co_names).union(*(_names(each) for each in code.co_consts if isinstance(each, CodeType)))
