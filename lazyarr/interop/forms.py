"""Forms of NumPy's functions that a fallback tries first, where NumPy cannot well have the arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy

from lazyarr.graph.array import Array

Form = TypeVar("Form", bound=Callable[..., Any])


class Forms(dict[Any, Callable[..., Any]]):
    """By NumPy's function. Each raises `Unsupported` for what it lacks."""

    def add(self, form: Form) -> Form:
        self[getattr(numpy, form.__name__)] = form
        return form


IN_PIECES = Forms()  # filled by `lazyarr/ops/streaming.py` and `masks.py`
ON_DEVICE = Forms()  # filled by `lazyarr/ops/counting.py` and `masks.py`


def are_plain(args: tuple[Any, ...], options: dict[str, Any], lazy: list[Array]) -> bool:
    """Whether a form may take them. It would drop a mask, or a derivative."""
    kinds = {type(x) for x in (*args, *options.values()) if hasattr(type(x), "__array_ufunc__")}
    return kinds <= {Array, numpy.ndarray} and not any(x._cell.node.marks for x in lazy)
