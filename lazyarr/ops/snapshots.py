"""A Python function as Numba is to see it: with the present values of its globals, and NumPy for lazyarr."""

from __future__ import annotations

import builtins
import dis
import sys
from collections import ChainMap
from collections.abc import Hashable
from enum import Enum
from functools import lru_cache, partial
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy
from numba.extending import is_jitted

from lazyarr.core import Access
from lazyarr.devices.cpu.scalar import arithmetic, proving
from lazyarr.graph.arguments import NUMBERS, Unsupported
from lazyarr.graph.array import Array
from lazyarr.interop.counterparts import Counterpart
from lazyarr.runtime import small

MAX_CONSTANT_BYTES = 1 << 20  # Numba would not copy a larger array
_INERT = Exception, Enum  # classes that are only raised, or asked for members


class Snapshot:
    """`function` is ready for Numba to call. Snapshots with equal keys compute the same.

    A plain function gets Python's arithmetic for all that it calls; one that the user gave to Numba keeps Numba's.
    Whatever cannot be followed is `Unsupported`.
    """

    def __init__(self, function: Any) -> None:
        self._seen: list[object] = []
        self._home = getattr(getattr(function, "py_func", function), "__globals__", None)
        self._copies: dict[FunctionType, Any] = {}
        self.has_numpys_scalars = False
        self.function = self._value(function, frozenset(), is_plain=True)
        self.key = tuple(self._seen)

    def _value(self, value: Any, attributes: frozenset[str], is_plain: bool) -> Any:
        """`attributes` are those that the code around it may ask a module for."""
        value = _numpys(value)
        if isinstance(value, tuple):
            self._seen += [type(value), len(value)]
            return getattr(value, "_make", tuple)([self._value(each, attributes, is_plain) for each in value])
        if isinstance(value, FunctionType) and value.__globals__ is self._home and is_plain:
            return self._copy(value, {"boundscheck": True, "pipeline_class": proving.Compiler}, is_plain)
        if is_jitted(value) and not value.signatures and value.py_func.__globals__ is self._home:
            return self._copy(value.py_func, value.targetoptions | {"locals": value.locals}, is_plain=False)
        self._seen.append(_fingerprint(value))
        if isinstance(value, ModuleType):
            names = sorted(attributes.intersection(vars(value)))
            members = {name: self._value(vars(value)[name], attributes - {name}, is_plain) for name in names}
            if is_plain:
                vars(value := ModuleType(value.__name__)).update(members)
            return value
        return self._as_python_has_it(value) if is_plain and not is_jitted(value) else value

    def _as_python_has_it(self, value: Any) -> Any:
        if isinstance(value, numpy.ndarray | numpy.generic):
            self.has_numpys_scalars = True
            if type(value) not in (numpy.ndarray, value.dtype.type) or value.dtype not in (numpy.float64, numpy.int64):
                raise Unsupported(f"{value.dtype} has its own arithmetic")
            if value.dtype.kind == "i" and proving.is_too_large((int(value.min(initial=0)), int(value.max(initial=0)))):
                raise Unsupported("an integer is too large")
        elif isinstance(value, numpy.ufunc):
            self.has_numpys_scalars = True
            if value.signature or not (loop := small.loop(value, (numpy.dtype(float),) * value.nargs)):
                raise Unsupported(f"{value.__name__} does not map floats to a float")
            return arithmetic.numpys_loop(value, *loop.addresses)
        elif callable(value) and value is not len and not (isinstance(value, type) and issubclass(value, _INERT)):
            if value not in arithmetic.FUNCTIONS:
                raise Unsupported(f"Numba's {value} is not known to be Python's")
            return arithmetic.FUNCTIONS[value]
        elif isinstance(value, int | float | complex) and (type(value) not in NUMBERS or proving.is_too_large(value)):
            raise Unsupported("a number is too large, or may have its own arithmetic")
        return value

    def _copy(self, function: FunctionType, options: dict[str, Any], is_plain: bool) -> Any:
        code = function.__code__
        self._seen += [code, repr(options)]
        if function not in self._copies:
            self._copies[function] = None
            (names, attributes), present = _names(code), ChainMap(function.__globals__, vars(builtins))
            found = partial(self._value, attributes=attributes, is_plain=is_plain)
            scope = {name: found(present[name]) for name in sorted(names) if name in present}
            try:
                contents = [cell.cell_contents for cell in function.__closure__ or ()]
            except ValueError as error:
                raise Unsupported(str(error)) from None
            cells = tuple([CellType(found(each)) for each in contents])
            copy = FunctionType(code, scope, function.__name__, found(function.__defaults__), cells)
            self._copies[function] = numba.jit(**options | {"nopython": True})(copy)
        if self._copies[function] is None:
            raise Unsupported("compiled, a recursion that does not end would end the process")
        return self._copies[function]


def _numpys(value: Any) -> Any:
    if isinstance(value, Array):
        if value.nbytes > MAX_CONSTANT_BYTES:
            return value
        return value.numpy()[()] if value._access is Access.SCALAR else value.numpy()
    if isinstance(value, ModuleType) and value.__name__.partition(".")[0] == "lazyarr":
        return sys.modules.get("numpy" + value.__name__.removeprefix("lazyarr"), value)
    return value._numpy if isinstance(value, Counterpart) else value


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
            raise Unsupported("a handler would catch what is meant for Python to decide")
    return frozenset(names), frozenset(code.co_names).union(*(each for _, each in inner))
