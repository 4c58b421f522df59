"""`numpy.linalg` for lazy arrays. What is not defined here falls back to NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy.linalg

from lazyarr.devices.libraries import LAPACK
from lazyarr.graph import arguments
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.graph.conversion import asarray
from lazyarr.graph.views import matrix_transpose as matrix_transpose
from lazyarr.interop.namespaces import back_with, mirror
from lazyarr.ops import creation, grids, linear_algebra
from lazyarr.ops.einsums import einstein
from lazyarr.ops.linear_algebra import matmul as matmul
from lazyarr.ops.linear_algebra import matrix_norm as matrix_norm
from lazyarr.ops.linear_algebra import norm as norm
from lazyarr.ops.linear_algebra import solve as solve
from lazyarr.ops.linear_algebra import tensordot as tensordot
from lazyarr.ops.linear_algebra import vector_norm as vector_norm

globals().update({name: linear_algebra.routine(name) for name in LAPACK if name != "solve"})


def matrix_power(a: ArrayLike, n: int) -> Array:
    x, n = asarray(a), arguments.integer("matrix_power", "the exponent", n)
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise numpy.linalg.LinAlgError(f"matrix_power: an array of shape {x.shape} is no stack of square matrices")
    if not n:
        return creation.full_like(x, creation.eye(x.shape[-1], dtype=x.dtype))
    square, product = x if n > 0 else linear_algebra.routine("inv")(x), None
    if abs(n) == 3:  # in NumPy's order, which decides the bits
        return matmul(matmul(square, square), square)
    for place, bit in enumerate(reversed(f"{abs(n):b}")):
        square = matmul(square, square) if place else square
        if bit == "1":
            product = square if product is None else matmul(product, square)
    assert product is not None
    return product


def multi_dot(arrays: Sequence[ArrayLike], *, out: Array | None = None) -> Array:
    factors = list(map(asarray, arrays))
    chain = [[place, place + 1] for place in range(len(factors))]
    if not 2 <= len(factors) < 50 or {x.ndim for x in factors[1:-1]} - {2} or {x.ndim for x in factors} - {1, 2}:
        raise arguments.Unsupported("multi_dot: only a short chain of matrices, with vectors at its ends, is lazy")
    ends = [chain[0].pop(0)] * (factors[0].ndim - 1), [chain[-1].pop()] * (factors[-1].ndim - 1)
    chain[0], chain[-1] = ends[0] + chain[0], chain[-1] + ends[1]
    for left, right in zip(factors, factors[1:], strict=False):  # noqa: RUF007
        if left.shape[-1] != right.shape[0]:
            raise ValueError(f"multi_dot: shapes {left.shape} and {right.shape} are not aligned")
    operands = [each for pair in zip(factors, chain, strict=True) for each in pair]
    return einstein.einsum(*operands, ends[0] + ends[1], out=out, order="C")


def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Array:
    a, b = asarray(x1), asarray(x2)
    if any(x.shape[arguments.axis("cross", axis, x.ndim)] != 3 for x in (a, b)):
        raise ValueError(f"cross: shapes {a.shape} and {b.shape} must each have 3 elements along axis {axis}")
    return linear_algebra.cross(a, b, axis=axis)


def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Any:
    return asarray(x).diagonal(offset, -2, -1)


def outer(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    a, b = asarray(x1), asarray(x2)
    if (a.ndim, b.ndim) != (1, 1):
        raise ValueError(f"outer: shapes {a.shape} and {b.shape} must each have one axis")
    return linear_algebra.outer(a, b)


def trace(x: ArrayLike, /, *, offset: int = 0, dtype: Any = None) -> Array:
    return grids.trace(x, offset, -2, -1, dtype)


def vecdot(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Array:
    return linear_algebra.vecdot(x1, x2, axis=axis)


__all__ = list(numpy.linalg.__all__)
LAZY = back_with(numpy.linalg, globals(), [name for name in __all__ if name in globals()])
__path__: list[str] = []  # so that `lazyarr.linalg.lapack_lite` can be imported
__getattr__ = mirror(numpy.linalg, globals())
