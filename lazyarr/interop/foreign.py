"""Other libraries' arrays as operands, which must keep their kind."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy

from lazyarr.graph.array import Array
from lazyarr.interop import fallback

LEAVES = frozenset({int, float, complex, bool, Array, numpy.ndarray, str, type(None)})
_PLAIN = LEAVES | {tuple, list}


def is_foreign(x: object) -> bool:
    """Whether NumPy would let it keep its kind: a masked array must not lose its mask, nor a series its index."""
    if type(x) in _PLAIN or isinstance(x, type):
        return False
    own = getattr(type(x), "__array_ufunc__", numpy.ndarray.__array_ufunc__) is not numpy.ndarray.__array_ufunc__
    return own or getattr(x, "__array_priority__", 0) > 0


def has_foreign(x: Any) -> bool:
    if type(x) is list or type(x) is tuple:
        return not _PLAIN.issuperset(map(type, x)) and any(map(is_foreign, x))
    return type(x) not in _PLAIN and is_foreign(x)


def has_own_operators(x: object) -> bool:
    """By NumPy's two conventions. A masked array, for one, must not lose its mask."""
    return type(x) not in _PLAIN and (
        getattr(x, "__array_ufunc__", 0) is None or getattr(x, "__array_priority__", 0) > 0
    )


def overrides_ufuncs(x: object) -> bool:
    own = getattr(type(x), "__array_ufunc__", None)
    return not isinstance(x, Array) and own not in (None, numpy.ndarray.__array_ufunc__)


def foreign_operation(operator: Callable[..., Any], operands: tuple[Any, Any]) -> Array:
    """With an operand that has its own operators. One that knows NumPy's protocols will come back to ours; any other,
    such as a sparse matrix, knows only NumPy's arrays."""
    if any(map(overrides_ufuncs, operands)):
        return NotImplemented  # type: ignore[no-any-return]
    return fallback.call(operator, operands, {})  # type: ignore[no-any-return]
