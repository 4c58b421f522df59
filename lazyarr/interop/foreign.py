"""Other libraries' arrays as operands, which must keep their kind."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy

from lazyarr.graph.array import Array
from lazyarr.interop import fallback

LEAVES = frozenset({int, float, complex, bool, Array, numpy.ndarray, str, type(None)})
_PLAIN = LEAVES | {tuple, list, numpy.memmap}  # what is computed from a memory map is a plain array
_PROTOCOLS = "__array_ufunc__", "__array_function__", "__array_wrap__"
_NO_VALUE = vars(numpy)["_NoValue"]  # the default of `keepdims` and the like, which wrappers pass on


def is_foreign(x: object) -> bool:
    """Whether NumPy would let it keep its kind: a masked array must not lose its mask, nor a series its index."""
    kind = type(x)
    if kind in _PLAIN or issubclass(kind, type | numpy.generic | numpy.dtype):
        return False
    return any(hasattr(kind, name) for name in _PROTOCOLS) or hasattr(x, "__array_priority__") or x is _NO_VALUE


def has_foreign(x: Any) -> bool:
    if type(x) is list or type(x) is tuple:
        return not _PLAIN.issuperset(map(type, x)) and any(map(is_foreign, x))
    return type(x) not in _PLAIN and is_foreign(x)


def _has_priority(x: object) -> bool:
    return isinstance(priority := getattr(x, "__array_priority__", 0), int | float) and priority > 0


def overrides_ufuncs(x: object) -> bool:
    own = getattr(type(x), "__array_ufunc__", None)
    return not isinstance(x, Array) and own not in (None, numpy.ndarray.__array_ufunc__)


def foreign_operation(operator: Callable[..., Any], operands: tuple[Any, Any]) -> Array:
    """An operand with its own operators that knows NumPy's protocols will come back to ours. Any other, such as a
    sparse matrix, gets NumPy's arrays."""
    if any(_has_priority(x) and overrides_ufuncs(x) and not isinstance(x, numpy.ndarray) for x in operands):
        return NotImplemented  # type: ignore[no-any-return]
    return fallback.call(operator, operands, {})  # type: ignore[no-any-return]
