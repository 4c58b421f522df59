"""Products, factorisations and norms. BLAS reads an operand through its strides, so a transpose is not copied."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial, update_wrapper
from inspect import signature
from math import inf, prod
from typing import Any

import numpy

from lazyarr.core import SMALL, UNPLANNED
from lazyarr.core.callers import caller
from lazyarr.devices import settings
from lazyarr.graph import arguments, evaluation, library
from lazyarr.graph.arguments import Axes
from lazyarr.graph.array import Array, ArrayLike, as_scalar
from lazyarr.graph.conversion import array, asarray
from lazyarr.graph.recording import filled_node, node_of, result
from lazyarr.graph.sharing import run_in_place
from lazyarr.graph.views import expand_dims, moveaxis, transpose
from lazyarr.graph.writing import deliver
from lazyarr.ops import reductions
from lazyarr.ops.elementwise import root
from lazyarr.ops.logic import side_by_side
from lazyarr.ops.mathematical import conjugated, real, squared_magnitude
from lazyarr.ops.ufuncs import multiply
from lazyarr.scheduler.operations import DType
from lazyarr.scheduler.origin import Origin
from lazyarr.scheduler.primitives import Library
from lazyarr.scheduler.window import Shape

MAX_BY_BLAS = UNPLANNED  # elements of a matrix that multiplies a vector


def matmul(x1: ArrayLike, x2: ArrayLike, /, out: Array | None = None) -> Array:
    origin = caller("matmul", 1)
    return deliver(run_in_place(partial(_product, origin), asarray(x1), asarray(x2)), out, origin, "same_kind")


def _product(origin: Origin, a: Array, b: Array) -> Array:
    shape, dtype = _outcome(origin[2], a.shape, b.shape, a.dtype, b.dtype)
    if dtype == numpy.float16:  # NumPy too adds up in float32
        return matmul(a.astype(numpy.float32), b.astype(numpy.float32)).astype(dtype)
    a, b = (x if x.dtype is dtype else asarray(x, dtype) for x in (a, b))
    if not a.size or not b.size:
        node = filled_node(0, shape, dtype, origin)
    elif a.ndim == b.ndim == 2 and a.shape[1] == 1 and dtype.kind == "f" and prod(shape) > SMALL:
        node = node_of(a * b + 0, origin)  # a column times a row fuses; a sum of one term starts at +0
    elif _is_fused(a, b):
        terms = a * b if b.ndim == 1 else a[:, None] * b
        node = node_of(reductions.sum(terms, -min(b.ndim, 2), dtype), origin)
    else:
        op = Library("matmul", by_columns=(_is_by_columns(a), _is_by_columns(b)))
        node = library.step(op, (node_of(a, origin), node_of(b, origin)), shape, dtype, origin)
    return result(node)


def _is_by_columns(x: Array) -> bool:
    shape, strides, _ = x._layout
    return x.ndim > 1 and min(shape[-2:]) > 1 and 0 < abs(strides[-2]) < abs(strides[-1])


def _is_fused(a: Array, b: Array) -> bool:
    """A product with a vector reads each element once, so it gains more from its neighbours than from BLAS."""
    return 1 in (a.ndim, b.ndim) and (max(a.size, b.size) > MAX_BY_BLAS or settings.always_compile())


@lru_cache(maxsize=4096)
def _outcome(name: str, a: Shape, b: Shape, *dtypes: DType) -> tuple[Shape, DType]:
    _check_inner_axes(name, a, b)
    batch = arguments.broadcast(name, [a[:-2], b[:-2]])
    return arguments.shape(name, batch + a[-2:-1] + (b[-1:] if len(b) > 1 else ())), numpy.result_type(*dtypes)


def dot(a: ArrayLike, b: ArrayLike, out: Array | None = None) -> Array:
    x, y = _factors(a, b)
    if not x.ndim or not y.ndim:
        value = x * y
    elif y.ndim <= 2:
        value = matmul(x, y)
    else:
        _check_inner_axes("dot", x.shape, y.shape)
        inner, *others = (columns := moveaxis(y, -2, 0)).shape
        value = matmul(x, columns.reshape(inner, prod(others))).reshape(*x.shape[:-1], *others)
    return deliver(value, out, caller("dot", 1), "no")


def _factors(a: ArrayLike, b: ArrayLike) -> tuple[Array, Array]:
    x, y = asarray(a), asarray(b)
    if (not x.size and isinstance(a, list | tuple)) or (not y.size and isinstance(b, list | tuple)):
        raise arguments.Unsupported("an empty list may take the other factor's dtype")
    return x, y


def _check_inner_axes(name: str, a: Shape, b: Shape) -> None:
    if not a or not b or a[-1] != b[-2 if len(b) > 1 else 0]:
        raise ValueError(f"{name}: shapes {a} and {b} are not aligned")


def outer(a: ArrayLike, b: ArrayLike, out: Array | None = None) -> Array:
    return multiply(asarray(a).reshape(-1, 1), asarray(b).reshape(1, -1), out=out)


def inner(a: ArrayLike, b: ArrayLike, /) -> Array:
    x, y = _factors(a, b)
    if not x.ndim or not y.ndim:
        return x * y
    return as_scalar(_contracted("inner", x, y, [x.ndim - 1], [y.ndim - 1]))


def vdot(a: ArrayLike, b: ArrayLike, /) -> Array:
    x, y = _factors(a, b)
    if x.size != y.size:
        raise ValueError(f"vdot: shapes {x.shape} and {y.shape} differ in size")
    return sum_of_products(conjugated(x), y.reshape(x.shape), range(x.ndim))


def vecdot(x1: ArrayLike, x2: ArrayLike, /, out: Array | None = None, *, axis: int = -1) -> Array:
    x, y = asarray(x1), asarray(x2)
    if not x.ndim or not y.ndim:
        raise ValueError(f"vecdot: shapes {x.shape} and {y.shape} must each have an axis")
    x, y = (moveaxis(each, arguments.axis("vecdot", axis, each.ndim), -1) for each in (x, y))
    if x.shape[-1] != y.shape[-1]:
        raise ValueError(f"vecdot: the vectors have {x.shape[-1]} and {y.shape[-1]} elements")
    return deliver(sum_of_products(conjugated(x), y, [-1]), out, caller("vecdot", 1), "same_kind")


def tensordot(a: ArrayLike, b: ArrayLike, axes: Any = 2) -> Array:
    x, y = asarray(a), asarray(b)
    return _contracted("tensordot", x, y, *summed_axes(axes, x.ndim, y.ndim))


def summed_axes(axes: Any, x_rank: int, y_rank: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Of each operand of `tensordot`."""
    if isinstance(axes, Iterable) and getattr(axes, "ndim", 1) != 0:
        sides = [arguments.integers("tensordot", "an axis", side) for side in axes]
    else:
        count = arguments.integer("tensordot", "axes", axes)
        sides = [tuple(range(-count, 0)), tuple(range(count))]
    if len(sides) != 2 or len(sides[0]) != len(sides[1]):
        raise ValueError(f"tensordot: axes must be a count or two lists of one length, not {axes}")
    return arguments.axes("tensordot", sides[0], x_rank), arguments.axes("tensordot", sides[1], y_rank)


def kron(a: ArrayLike, b: ArrayLike) -> Array:
    x, y = _factors(a, b)
    if not x.ndim or not y.ndim:
        return x * y
    ndim = max(x.ndim, y.ndim)
    x, y = (array(each, copy=None, ndmin=ndim) for each in (x, y))
    blocks = expand_dims(x, range(1, 2 * ndim, 2)) * expand_dims(y, range(0, 2 * ndim, 2))
    return blocks.reshape([coarse * fine for coarse, fine in zip(x.shape, y.shape, strict=True)])


def cross(
    a: ArrayLike, b: ArrayLike, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Array:
    x, y = _factors(a, b)
    if not x.ndim or not y.ndim:
        raise ValueError(f"cross: shapes {x.shape} and {y.shape} must each have an axis")
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    dtype = numpy.result_type(x.dtype, y.dtype)
    x, y = asarray(moveaxis(x, axisa, -1), dtype), asarray(moveaxis(y, axisb, -1), dtype)
    if (x.shape[-1], y.shape[-1]) != (3, 3):
        raise arguments.Unsupported("cross: only vectors of 3 elements are lazy")
    pairs = (1, 2), (2, 0), (0, 1)
    parts = [x[..., i, None] * y[..., j, None] - x[..., j, None] * y[..., i, None] for i, j in pairs]
    return moveaxis(asarray(side_by_side(parts), order="C"), -1, axisc)


def sum_in_own_dtype(x: Array, axes: Sequence[int]) -> Array:
    """A sum as products take it: small integers wrap, and booleans are joined by "or"."""
    return reductions.any(x, tuple(axes)) if x.dtype.kind == "b" else reductions.sum(x, tuple(axes), x.dtype.type)


def sum_of_products(x: Array, y: Array, axes: Sequence[int]) -> Array:
    """Unlike a library call, this fuses with what computes the operands."""
    if numpy.result_type(x.dtype, y.dtype) == numpy.float16:  # NumPy rounds only the total
        return sum_of_products(x.astype(numpy.float32), y, axes).astype(numpy.float16)
    return sum_in_own_dtype(x * y, axes)


def _contracted(name: str, x: Array, y: Array, x_axes: Sequence[int], y_axes: Sequence[int]) -> Array:
    shared = [x.shape[axis] for axis in x_axes]
    if shared != [y.shape[axis] for axis in y_axes]:
        raise ValueError(f"{name}: shapes {x.shape} and {y.shape} differ along axes {x_axes} and {y_axes}")
    x = transpose(x, [*(axis for axis in range(x.ndim) if axis not in x_axes), *x_axes])
    y = transpose(y, [*y_axes, *(axis for axis in range(y.ndim) if axis not in y_axes)])
    rows, columns = x.shape[: x.ndim - len(shared)], y.shape[len(shared) :]
    return matmul(x.reshape(prod(rows), prod(shared)), y.reshape(prod(shared), prod(columns))).reshape(rows + columns)


def solve(a: ArrayLike, b: ArrayLike) -> Array:
    matrix, right = asarray(a), asarray(b)
    if right.ndim == 1:
        return solve(matrix, right[:, None])[..., 0]
    solution: Array = _on_stacks("solve", [matrix, right], {})
    return solution


def routine(name: str) -> Callable[..., Any]:
    """The lazy form of a function of one stack of matrices."""
    numpys = getattr(numpy.linalg, name)

    def _function(*args: Any, **options: Any) -> Any:
        try:
            (_, a), *others = signature(numpys).bind(*args, **options).arguments.items()
        except TypeError as error:
            raise arguments.renamed(error, name) from None
        x = asarray(a)
        if name in ("eig", "eigvals") and x.dtype.kind != "c":
            raise arguments.Unsupported(f"{name}: the values decide whether a real matrix's eigenvalues are complex")
        return _on_stacks(name, [x], dict(others))

    return update_wrapper(_function, numpys, ("__name__", "__qualname__", "__doc__"), ())


def _on_stacks(name: str, stacks: list[Array], options: dict[str, Any]) -> Any:
    if any(x.ndim < 2 or not x.size for x in stacks) or any(map(numpy.ndim, options.values())):
        raise arguments.Unsupported(f"{name}: only matrices with elements, and options that are numbers, are lazy")
    ndim = max(x.ndim for x in stacks)
    arguments.work_in_rank(name, ndim + 1)
    stand_ins = [numpy.empty((0, *[1] * (ndim - x.ndim), *x.shape), x.dtype) for x in stacks]
    results = library.like_numpy(f"linalg.{name}", stacks, stand_ins, dropped=1, **options)
    if name not in ("det", "slogdet"):
        evaluation.raise_errors_now(*(results if isinstance(results, tuple) else [results]))
    return results


def norm(x: ArrayLike, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Array:
    values = _inexact(x)
    if isinstance(axis, list):
        raise TypeError(f"norm: axis must be an integer or a tuple, not {axis}")
    axes = arguments.axes("norm", axis, values.ndim)
    if len(axes) not in (1, 2) and not (axis is None and ord is None):
        raise ValueError(f"norm: a norm is over one axis or two, not {len(axes)}")
    if ord is None or (len(axes) == 2 and ord in ("fro", "f")):
        return _vector_norm(values, 2, axes, keepdims)
    if len(axes) == 1:
        return _vector_norm(values, ord, axes, keepdims)
    if ord in (2, -2, "nuc"):
        singular = routine("svdvals")(moveaxis(values, axes, (-2, -1)))
        size = singular.sum(-1) if ord == "nuc" else _extreme(singular, ord, (-1,), keepdims=False)
        return expand_dims(size, axes) if keepdims else size
    if ord not in (1, -1, inf, -inf):
        raise ValueError(f"norm: matrices have no norm of order {ord!r}")
    sums = reductions.sum(abs(values), axes[0] if abs(ord) == 1 else axes[1], keepdims=True)
    return _extreme(sums, ord, axes, keepdims)


def vector_norm(x: ArrayLike, /, *, axis: Axes = None, keepdims: bool = False, ord: Any = 2) -> Array:
    values = _inexact(x)
    return _vector_norm(values, 2 if ord is None else ord, arguments.axes("vector_norm", axis, values.ndim), keepdims)


def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    return norm(x, ord, (-2, -1), keepdims)


def _inexact(x: ArrayLike) -> Array:
    values = asarray(x)
    return values if values.dtype.kind in "fc" else values.astype(float)


def _vector_norm(x: Array, ord: Any, axes: tuple[int, ...], keepdims: bool) -> Array:
    if isinstance(ord, str):
        raise ValueError(f"norm: vectors have no norm of order {ord!r}")
    power = float(ord)
    if power == 2:
        return root(reductions.sum(squared_magnitude(x), axes, keepdims=keepdims))
    if abs(power) == inf:
        return _extreme(abs(x), power, axes, keepdims)
    if power == 0:
        return reductions.sum(x != 0, axes, real(x).dtype.type, keepdims=keepdims)
    if power == 1:
        return reductions.sum(abs(x), axes, keepdims=keepdims)
    return reductions.sum(abs(x) ** power, axes, keepdims=keepdims) ** (1 / power)


def _extreme(sizes: Array, sign: float, axes: tuple[int, ...], keepdims: bool) -> Array:
    if sign < 0:
        return reductions.min(sizes, axes, keepdims=keepdims)
    # The largest of no sizes is 0, as is their sum.
    return reductions.max(sizes, axes, keepdims=keepdims) if sizes.size else sizes.sum(axes, keepdims=keepdims)
