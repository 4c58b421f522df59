"""A Python function as Numba is to see it: with the present values of its globals, and NumPy for lazyarr."""

from __future__ import annotations

import dis
import sys
from collections.abc import Hashable
from enum import Enum
from functools import lru_cache
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy
from numba.extending import is_jitted

from lazyarr.core import Access
from lazyarr.graph.arguments import Unsupported
from lazyarr.graph.array import Array
from lazyarr.ops.dispatch import Ufunc

MAX_CONSTANT_BYTES = 1 << 20  # Numba would not copy a larger array


class Snapshot:
    """`function` is ready for Numba to call, and `copies` are those that it will compile for that.

    Snapshots with equal keys compute the same. Whatever that cannot be said of is `Unsupported`.
    """

    def __init__(self, function: Any) -> None:
        self._seen: list[object] = []
        self._home = getattr(getattr(function, "py_func", function), "__globals__", None)
        self.copies: dict[FunctionType, Any] = {}
        self.function = self._value(function, frozenset())
        self.key = tuple(self._seen)

    def _value(self, value: Any, attributes: frozenset[str]) -> Any:
        """`attributes` are those that the code around it may ask a module for."""
        value = _numpys(value)
        if isinstance(value, tuple):
            self._seen += [type(value), len(value)]
            return getattr(value, "_make", tuple)([self._value(each, attributes) for each in value])
        if isinstance(value, FunctionType) and value.__globals__ is self._home:
            return self._copy(value, {"boundscheck": True})
        if is_jitted(value) and not value.signatures and value.py_func.__globals__ is self._home:
            return self._copy(value.py_func, value.targetoptions)
        if isinstance(value, ModuleType):
            for name in sorted(attributes.intersection(vars(value))):
                self._value(vars(value)[name], attributes - {name})
        self._seen.append(_fingerprint(value))
        return value

    def _copy(self, function: FunctionType, options: dict[str, Any]) -> Any:
        code = function.__code__
        self._seen += [code, repr(options)]
        if function not in self.copies:
            self.copies[function] = None
            (names, attributes), present = _names(code), function.__globals__
            scope = {name: self._value(present[name], attributes) for name in sorted(names) if name in present}
            try:
                contents = [cell.cell_contents for cell in function.__closure__ or ()]
            except ValueError as error:
                raise Unsupported(str(error)) from None
            cells = tuple([CellType(self._value(each, attributes)) for each in contents])
            copy = FunctionType(code, scope, function.__name__, self._value(function.__defaults__, attributes), cells)
            self.copies[function] = numba.jit(**options | {"nopython": True})(copy)
        if self.copies[function] is None:
            raise Unsupported("compiled, a recursion that does not end would end the process")
        return self.copies[function]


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
    if isinstance(value, Enum | ModuleType) or (callable(value) and isinstance(value, Hashable)):
        return type(value), value
    if isinstance(value, int | float | complex | str | bytes | numpy.dtype | None):
        return type(value), repr(value)
    raise Unsupported(f"a change to a {type(value).__name__} would go unseen")


@lru_cache(maxsize=256)
def _names(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The globals, and the attributes, that the code and its inner functions name."""
    inner = [_names(each) for each in code.co_consts if isinstance(each, CodeType)]
    names = set[str]().union(*(each for each, _ in inner))
    for each in dis.get_instructions(code):
        names |= {each.argval} if each.opname == "LOAD_GLOBAL" else set()
        if each.opname == "STORE_DEREF" and each.argval in code.co_freevars:
            raise Unsupported("Numba would drop a write to an outer variable")
        if each.opname == "PUSH_EXC_INFO":
            raise Unsupported("Numba gives NaN where Python raises, so a handler would not run")
        if each.opname.startswith("FORMAT_") or not names.isdisjoint(("str", "repr", "round")):
            raise Unsupported("Numba does not find a float's digits as Python does")
    return frozenset(names), frozenset(code.co_names).union(*(each for _, each in inner))
