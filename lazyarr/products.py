"""Matrix products. BLAS reads each operand through its strides, so a transpose is not copied."""

from __future__ import annotations

from math import prod

import numpy

from lazyarr import arguments, library
from lazyarr.arrays import Array, ArrayLike
from lazyarr.cell import view_node
from lazyarr.conversion import asarray
from lazyarr.recording import node_of, result
from lazyarr.scheduler.graph import Scalar
from lazyarr.scheduler.origin import caller
from lazyarr.scheduler.primitives import Library
from lazyarr.scheduler.window import Window
from lazyarr.views import moveaxis
from lazyarr.writing import deliver


def matmul(x1: ArrayLike, x2: ArrayLike, /, out: Array | None = None) -> Array:
    origin = caller("matmul", 1)
    a, b = asarray(x1), asarray(x2)
    _check_inner_axes(origin[2], a, b)
    batch = arguments.broadcast(origin[2], [a.shape[:-2], b.shape[:-2]])
    shape = batch + a.shape[-2:-1] + (b.shape[-1:] if b.ndim > 1 else ())
    dtype = numpy.result_type(a.dtype, b.dtype)
    if dtype == numpy.float16:  # NumPy too adds up in float32
        product = matmul(a.astype(numpy.float32), b.astype(numpy.float32)).astype(dtype)
        return deliver(product, out, origin, "same_kind")
    parents = tuple([node_of(asarray(x, dtype), origin) for x in (a, b)])
    if a.size and b.size:
        node = library.step(Library("matmul"), parents, shape, dtype, origin)
    else:
        node = view_node(Scalar(dtype.type(0)), Window(shape, (0,) * len(shape)), origin)
    return deliver(result(node), out, origin, "same_kind")


def dot(a: ArrayLike, b: ArrayLike, out: Array | None = None) -> Array:
    x, y = asarray(a), asarray(b)
    if not x.ndim or not y.ndim:
        value = x * y
    elif y.ndim <= 2:
        value = matmul(x, y)
    else:
        _check_inner_axes("dot", x, y)
        inner, *others = (columns := moveaxis(y, -2, 0)).shape
        value = matmul(x, columns.reshape(inner, prod(others))).reshape(*x.shape[:-1], *others)
    return deliver(value, out, caller("dot", 1), "no")


def _check_inner_axes(name: str, a: Array, b: Array) -> None:
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-2 if b.ndim > 1 else 0]:
        raise ValueError(f"{name}: shapes {a.shape} and {b.shape} are not aligned")
