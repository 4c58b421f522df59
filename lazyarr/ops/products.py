"""Matrix products. BLAS reads each operand through its strides, so a transpose is not copied."""

from __future__ import annotations

from functools import lru_cache
from math import prod

import numpy

from lazyarr.core import Scalar
from lazyarr.core.callers import caller
from lazyarr.devices import settings
from lazyarr.graph import arguments, library
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.graph.conversion import asarray
from lazyarr.graph.recording import node_of, result
from lazyarr.graph.views import moveaxis
from lazyarr.graph.writing import deliver
from lazyarr.ops import reductions
from lazyarr.runtime.cell import view_node
from lazyarr.scheduler.operations import DType
from lazyarr.scheduler.primitives import Library
from lazyarr.scheduler.window import Shape, Window

MAX_BY_BLAS = 1 << 15  # elements of a matrix that multiplies a vector


def matmul(x1: ArrayLike, x2: ArrayLike, /, out: Array | None = None) -> Array:
    origin = caller("matmul", 1)
    a, b = asarray(x1), asarray(x2)
    shape, dtype = _outcome(origin[2], a.shape, b.shape, a.dtype, b.dtype)
    if dtype == numpy.float16:  # NumPy too adds up in float32
        product = matmul(a.astype(numpy.float32), b.astype(numpy.float32)).astype(dtype)
        return deliver(product, out, origin, "same_kind")
    a, b = (x if x.dtype is dtype else asarray(x, dtype) for x in (a, b))
    if not a.size or not b.size:
        node = view_node(Scalar(dtype.type(0)), Window(shape, (0,) * len(shape)), origin)
    elif _is_fused(a, b):
        terms = a * b if b.ndim == 1 else a[:, None] * b
        node = node_of(reductions.sum(terms, -min(b.ndim, 2), dtype), origin)
    else:
        node = library.step(Library("matmul"), (node_of(a, origin), node_of(b, origin)), shape, dtype, origin)
    return deliver(result(node), out, origin, "same_kind")


def _is_fused(a: Array, b: Array) -> bool:
    """A product with a vector reads each element once, so it gains more from its neighbours than from BLAS."""
    return 1 in (a.ndim, b.ndim) and (max(a.size, b.size) > MAX_BY_BLAS or settings.always_compile())


@lru_cache(maxsize=4096)
def _outcome(name: str, a: Shape, b: Shape, *dtypes: DType) -> tuple[Shape, DType]:
    _check_inner_axes(name, a, b)
    batch = arguments.broadcast(name, [a[:-2], b[:-2]])
    return arguments.shape(name, batch + a[-2:-1] + (b[-1:] if len(b) > 1 else ())), numpy.result_type(*dtypes)


def dot(a: ArrayLike, b: ArrayLike, out: Array | None = None) -> Array:
    x, y = asarray(a), asarray(b)
    if not x.ndim or not y.ndim:
        value = x * y
    elif y.ndim <= 2:
        value = matmul(x, y)
    else:
        _check_inner_axes("dot", x.shape, y.shape)
        inner, *others = (columns := moveaxis(y, -2, 0)).shape
        value = matmul(x, columns.reshape(inner, prod(others))).reshape(*x.shape[:-1], *others)
    return deliver(value, out, caller("dot", 1), "no")


def _check_inner_axes(name: str, a: Shape, b: Shape) -> None:
    if not a or not b or a[-1] != b[-2 if len(b) > 1 else 0]:
        raise ValueError(f"{name}: shapes {a} and {b} are not aligned")
