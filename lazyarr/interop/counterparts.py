"""The type of the functions and ufuncs that stand for NumPy's."""

from __future__ import annotations

from functools import update_wrapper
from typing import Any

import numpy

from lazyarr.core import Gate
from lazyarr.graph.gates import documented, undispatched
from lazyarr.interop import fallback
from lazyarr.interop.fallback import Function

_WRITING_IN_C = "at", "copyto", "putmask", "shuffle"  # to their first argument, with no Python code meanwhile


class Counterpart(Gate):
    """It equals NumPy's function, since that is what `__array_ufunc__` and `__array_function__` are told was called."""

    _numpy: Any

    def __init__(self, numpys: Function, recipe: Function, **options: Any) -> None:
        super().__init__(recipe, **options)
        self._numpy = numpys

    def __eq__(self, other: object) -> bool:
        return self._numpy is (other._numpy if isinstance(other, Counterpart) else other)

    def __hash__(self) -> int:
        return hash(self._numpy)

    def __getattr__(self, name: str) -> Any:
        """A ufunc's attributes, such as `identity`; and those of its methods that fall back."""
        if name.startswith("_") or not isinstance(self._numpy, numpy.ufunc):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        found = getattr(self._numpy, name)
        return served(found) if callable(found) and name != "identity" else found


def served(
    function: Function, binds: bool = False, is_counted: bool = True, in_bulk: tuple[Function | None, int] = (None, 0)
) -> Function:
    """NumPy's function, for lazy arrays; or if it `binds`, its method. One that is not counted is no fallback."""

    def _call(*args: Any, **options: Any) -> Any:
        return fallback.call(function, args, options, is_counted=is_counted)

    writes = function.__name__ in _WRITING_IN_C
    is_quick = writes or function.__name__ not in fallback.WRITING
    options = {"at_once": undispatched(function) if writes else function, "falls_back": True} if is_quick else {}
    gate = Counterpart(function, _call, binds=binds, writes=writes, is_counted=is_counted, in_bulk=in_bulk, **options)
    update_wrapper(gate, function, ("__name__", "__qualname__"), ())
    gate.__doc__, gate.__module__ = documented(function, is_lazy=False) if is_counted else function.__doc__, "lazyarr"
    return gate
