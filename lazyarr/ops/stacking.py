"""Concatenations that first give their pieces the axes they lack."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lazyarr.graph.array import Array, ArrayLike
from lazyarr.graph.conversion import array, asarray
from lazyarr.ops.joining import concatenate


def vstack(tup: Sequence[ArrayLike], *, dtype: Any = None, casting: Any = "same_kind") -> Array:
    return concatenate(_pieces("vstack", tup, 2), 0, dtype=dtype, casting=casting)


def hstack(tup: Sequence[ArrayLike], *, dtype: Any = None, casting: Any = "same_kind") -> Array:
    pieces = _pieces("hstack", tup, 1)
    return concatenate(pieces, 1 if pieces and pieces[0].ndim > 1 else 0, dtype=dtype, casting=casting)


def dstack(tup: Sequence[ArrayLike]) -> Array:
    return concatenate([x[..., None] if x.ndim == 2 else x for x in _pieces("dstack", tup, 2)], 2)


def column_stack(tup: Sequence[ArrayLike]) -> Array:
    return concatenate([x[:, None] if x.ndim == 1 else x for x in _pieces("column_stack", tup, 1)], 1)


def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Array:
    return concatenate([asarray(arr), asarray(values)], axis)


def _pieces(name: str, given: Sequence[ArrayLike], ndmin: int) -> list[Array]:
    if not hasattr(given, "__getitem__") or getattr(given, "ndim", 1) == 0:
        raise TypeError(f"{name}: the arrays must come as a sequence, not as a single {type(given).__name__}")
    return [array(each, copy=None, ndmin=ndmin) for each in given]
