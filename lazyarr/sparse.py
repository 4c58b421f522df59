"""Products of a SciPy sparse matrix with a lazy dense one. Only the stored entries are ever touched."""

from __future__ import annotations

from typing import Any

import numpy

from lazyarr.core.callers import caller
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.graph.conversion import asarray
from lazyarr.graph.writing import deliver
from lazyarr.ops.creation import zeros
from lazyarr.ops.elementwise import result_type
from lazyarr.ops.indexing import add_into, gathered
from lazyarr.scheduler.window import Window

__all__ = ["smm", "sspaddmm"]
__dir__ = __all__.copy


def smm(s: Any, dense: ArrayLike, *, out: Array | None = None) -> Array:
    """`s @ dense` as a dense array, by one kernel. `s` is a SciPy sparse matrix, and `dense` a matrix or a vector."""
    origin, right = caller("smm", 1), asarray(dense)
    rows, columns, values = _entries(origin[2], s)
    if right.ndim not in (1, 2) or right.shape[0] != s.shape[1]:
        raise ValueError(f"{origin[2]}: shapes {s.shape} and {right.shape} are not aligned")
    product = zeros((s.shape[0], *right.shape[1:]), result_type(values, right), device=right._cell.node.device)
    if len(values) and product.size:
        shape, spread = (len(values), *right.shape[1:]), (..., *[None] * (right.ndim - 1))
        step, *across = right._layout.strides
        window = Window(shape, (0, *across), right._layout.offset)
        picked = gathered(right, window, asarray(columns)[spread] * step, tuple(range(right.ndim)), origin)
        step, *across = product._layout.strides
        add_into(product, Window(shape, (0, *across)), asarray(values)[spread] * picked, asarray(rows)[spread] * step)
    return deliver(product, out, origin, "same_kind")


def sspaddmm(
    input: Any, s: Any, dense: ArrayLike, beta: ArrayLike = 1, alpha: ArrayLike = 1, *, out: Array | None = None
) -> Array:
    """`beta * input + alpha * (s @ dense)` as a dense array. `input` and `s` are SciPy sparse matrices.

    As in PyTorch, a `beta` of 0 ignores `input`, even its NaNs.
    """
    rows, columns, values = _entries("sspaddmm", input)
    product, terms = smm(s, dense) * alpha, asarray(values) * beta
    if product.shape != input.shape:
        raise ValueError(f"sspaddmm: the input has shape {input.shape}, but the product has shape {product.shape}")
    total = product.astype(result_type(product, terms))
    if isinstance(beta, Array) or beta != 0:
        add_into(total, Window(terms.shape, (0,)), terms, asarray(rows * total.shape[1] + columns))
    return deliver(total, out, caller("sspaddmm", 1), "same_kind")


def _entries(name: str, s: Any) -> tuple[Any, Any, Any]:
    """Rows, columns and values. Kernels follow these indices unchecked."""
    if not hasattr(s, "tocoo") or len(s.shape) != 2:
        raise TypeError(f"{name}: takes a SciPy sparse matrix with two axes, not {type(s).__name__}")
    entries = s.tocoo()
    places = [numpy.asarray(each, numpy.int64) for each in (entries.row, entries.col)]
    if any(
        each.size and not 0 <= each.min() <= each.max() < extent for each, extent in zip(places, s.shape, strict=True)
    ):
        raise ValueError(f"{name}: the sparse matrix has an index outside its shape {s.shape}")
    return *places, entries.data  # type: ignore[return-value]
