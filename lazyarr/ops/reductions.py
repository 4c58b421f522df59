"""Reductions over any axes."""

from __future__ import annotations

import builtins
import math
from functools import lru_cache, partial
from typing import Any

import numpy

from lazyarr.core import Node, note_summary
from lazyarr.core.callers import caller
from lazyarr.graph import arguments
from lazyarr.graph.arguments import Axes
from lazyarr.graph.array import Array, ArrayLike, as_scalar
from lazyarr.graph.conversion import asarray
from lazyarr.graph.layout import Order, common_order, laid_out
from lazyarr.graph.narrowing import check_element
from lazyarr.graph.recording import cast_node, filled_node, native_node, node_of, result
from lazyarr.graph.sharing import run_in_place
from lazyarr.graph.views import broadcast_to
from lazyarr.graph.writing import deliver
from lazyarr.ops import elementwise, ufuncs
from lazyarr.ops.dispatch import as_mask
from lazyarr.ops.mathematical import squared_magnitude
from lazyarr.scheduler.operations import BOOL, INDEX, POSITIONAL, REDUCTIONS, DType, native, part_dtype
from lazyarr.scheduler.origin import Origin
from lazyarr.scheduler.primitives import Reduce
from lazyarr.scheduler.window import Shape, Window, whole

LONG_SLICE = 1 << 24  # elements
WHOLE_FLOAT32 = 1 << 24  # up to which it has every integer


def sum(
    a: ArrayLike,
    axis: Axes = None,
    dtype: Any = None,
    out: Array | None = None,
    keepdims: bool = False,
    initial: ArrayLike = None,
    where: ArrayLike = True,
) -> Array:
    x = asarray(a)
    return _reduce_part("sum", x, axis, total_dtype("sum", x, dtype, out), out, keepdims, initial, where, identity=0)


def prod(
    a: ArrayLike,
    axis: Axes = None,
    dtype: Any = None,
    out: Array | None = None,
    keepdims: bool = False,
    initial: ArrayLike = None,
    where: ArrayLike = True,
) -> Array:
    x = asarray(a)
    return _reduce_part("prod", x, axis, total_dtype("prod", x, dtype, out), out, keepdims, initial, where, identity=1)


def max(
    a: ArrayLike,
    axis: Axes = None,
    out: Array | None = None,
    keepdims: bool = False,
    initial: ArrayLike = None,
    where: ArrayLike = True,
) -> Array:
    return _reduce_part("max", asarray(a), axis, None, out, keepdims, initial, where)


def min(
    a: ArrayLike,
    axis: Axes = None,
    out: Array | None = None,
    keepdims: bool = False,
    initial: ArrayLike = None,
    where: ArrayLike = True,
) -> Array:
    return _reduce_part("min", asarray(a), axis, None, out, keepdims, initial, where)


def any(
    a: ArrayLike, axis: Axes = None, out: Array | None = None, keepdims: bool = False, *, where: ArrayLike = True
) -> Array:
    return _reduce_part("max", asarray(a), axis, BOOL, out, keepdims, None, where, identity=0)


def all(
    a: ArrayLike, axis: Axes = None, out: Array | None = None, keepdims: bool = False, *, where: ArrayLike = True
) -> Array:
    return _reduce_part("min", asarray(a), axis, BOOL, out, keepdims, None, where, identity=1)


def argmax(a: ArrayLike, axis: int | None = None, out: Array | None = None, *, keepdims: bool = False) -> Array:
    return _reduce("argmax", asarray(a), axis, None, out, keepdims)


def argmin(a: ArrayLike, axis: int | None = None, out: Array | None = None, *, keepdims: bool = False) -> Array:
    return _reduce("argmin", asarray(a), axis, None, out, keepdims)


def mean(
    a: ArrayLike,
    axis: Axes = None,
    dtype: Any = None,
    out: Array | None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
) -> Array:
    x, origin = asarray(a), caller("mean", 1)
    wanted = _mean_dtype(origin[2], x, dtype)
    if dtype is None and isinstance(out, Array):
        wanted = numpy.result_type(wanted, out.dtype)
    working = numpy.float32 if dtype is None and wanted == numpy.float16 else wanted
    _check_freedom(origin[2], x, axis, 0)
    total = sum(x, axis, working, None, keepdims, where=where)
    return delivered(_divided(total, _count(origin[2], x, axis, keepdims, where, total.dtype), wanted), out, origin)


def var(
    a: ArrayLike,
    axis: Axes = None,
    dtype: Any = None,
    out: Array | None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
    correction: float | None = None,
) -> Array:
    x, origin = asarray(a), caller("var", 1)
    if correction is not None and ddof:
        raise ValueError(f"{origin[2]}: give ddof or correction, but not both")
    wanted = _mean_dtype(origin[2], x, dtype)
    _check_freedom(origin[2], x, axis, correction or ddof)
    count = _count(origin[2], x, axis, True, where, wanted)
    centre = _divided(sum(x, axis, wanted, None, True, where=where), count, wanted)
    # What is left out becomes zero before it is squared, or its NaN would reach a derivative.
    squares = squared_magnitude(x - centre if where is True else elementwise.where(where, x - centre, 0))
    total = sum(squares, axis, part_dtype(wanted) if dtype is None else wanted, None, keepdims, where=where)
    ddof = float(correction or ddof)
    freedom = _count(origin[2], x, axis, keepdims, where, total.dtype, ddof) - ddof
    freedom = ufuncs.maximum(freedom, 0) if isinstance(freedom, Array) else builtins.max(freedom, 0)
    return delivered(_divided(total, freedom, total.dtype), out, origin)


def std(
    a: ArrayLike,
    axis: Axes = None,
    dtype: Any = None,
    out: Array | None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
    correction: float | None = None,
) -> Array:
    variance = var(a, axis, dtype, None, ddof, keepdims, where=where, correction=correction)
    if variance.dtype.kind not in "fc":
        raise arguments.Unsupported("std: only a float result is lazy")
    return delivered(elementwise.root(variance), out, caller("std", 1))


def delivered(value: Array, out: Array | None, origin: Origin) -> Array:
    """NumPy keeps partial results in `out`, so its dtype changes more than the last rounding."""
    if isinstance(out, Array) and native(out.dtype) != value.dtype:
        raise arguments.Unsupported(f"{origin[2]}: out holds {out.dtype}, and the result is {value.dtype}")
    return deliver(value, out, origin)


def total_dtype(name: str, x: Array, dtype: Any, out: Array | None) -> DType:
    if dtype is not None:
        return arguments.native_dtype(name, dtype)
    if isinstance(out, Array):
        return numpy.result_type(x.dtype, out.dtype)
    return native(x.dtype) if x.dtype.kind in "fc" else numpy.dtype(numpy.uint64 if x.dtype.kind == "u" else INDEX)


def _mean_dtype(name: str, x: Array, dtype: Any) -> DType:
    return arguments.native_dtype(name, native(x.dtype) if dtype is None and x.dtype.kind in "fc" else dtype)


def _check_freedom(name: str, x: Array, axis: Axes, ddof: float) -> None:
    if _terms(name, x, axis) <= ddof and not x._cell.node.marks:
        raise arguments.Unsupported(f"{name}: NumPy warns that there are too few elements")


def _terms(name: str, x: Array, axis: Axes) -> int:
    return math.prod(x.shape[each] for each in arguments.axes(name, axis, x.ndim))


def _count(
    name: str, x: Array, axis: Axes, keepdims: bool, where: ArrayLike, divided: DType, ddof: float = 0
) -> Array | int:
    if where is True:
        return _terms(name, x, axis)
    return divisor(broadcast_to(as_mask(name, where), x.shape), axis, keepdims, divided, ddof)


def divisor(mask: Array, axis: Axes, keepdims: bool, divided: DType, ddof: float = 0) -> Array:
    """The count of true elements, which less `ddof` is to divide a total of the dtype `divided`.

    NumPy divides a float32 by it in float64, which some devices lack. A count that float32 holds gives the same bits.
    """
    count = sum(mask, axis, keepdims=keepdims)
    is_exact = ddof % 1 == 0 and _terms("sum", mask, axis) + abs(ddof) <= WHOLE_FLOAT32
    return count.astype(divided) if divided == numpy.float32 and is_exact else count


def _divided(total: Array, count: Array | float, dtype: DType) -> Array:
    quotient = (total.astype(float) if total.dtype == numpy.float16 else total) / count
    return quotient if quotient.dtype == dtype else as_scalar(quotient.astype(dtype))


def _reduce_part(
    row: str,
    x: Array,
    axis: Axes,
    dtype: DType | None,
    out: Array | None,
    keepdims: bool,
    initial: ArrayLike,
    where: ArrayLike,
    identity: int | None = None,
) -> Array:
    """A reduction of the elements that `where` picks, and of `initial`."""
    if initial is None and where is True:
        return _reduce(row, x, axis, dtype, out, keepdims, identity)
    if identity == 0 and type(initial) in arguments.NUMBERS and initial == 0 and numpy.signbit(initial.real):
        raise arguments.Unsupported(f"{row}: a kernel starts from +0")
    origin, x = caller(row), asarray(x, dtype)
    if identity is None and initial is None:
        raise ValueError(f"{origin[2]}: it has no identity, so where needs an initial value")
    check_element(initial, x.dtype, origin[2])
    first = asarray(identity if initial is None else initial, x.dtype)
    if first.ndim:
        raise ValueError(f"{origin[2]}: initial must be one number, not of shape {first.shape}")
    if where is not True:
        mask = broadcast_to(as_mask(origin[2], where), x.shape)
        x = elementwise.where(mask, x, first if identity is None else asarray(identity, x.dtype))
    is_half = identity is not None and x.dtype == numpy.float16  # a total is rounded once, with `initial` in it
    value = _reduce(row, x, axis, numpy.dtype(numpy.float32) if is_half else dtype, None, keepdims, identity or 0)
    if initial is not None:
        if identity is None and not x.size:
            value = broadcast_to(first, value.shape)
        value = getattr(ufuncs, REDUCTIONS[row])(first, value)
    return delivered(value.astype(x.dtype) if is_half else value, out, origin)


def _reduce(
    row: str,
    x: Array,
    axis: Axes,
    dtype: DType | None,
    out: Array | None,
    keepdims: bool,
    identity: int | None = None,
) -> Array:
    origin = caller(row)
    return delivered(run_in_place(partial(_reduced, row, axis, dtype, keepdims, identity, origin), x), out, origin)


def _reduced(
    row: str, axis: Axes, dtype: DType | None, keepdims: bool, identity: int | None, origin: Origin, x: Array
) -> Array:
    """The operand is read in its memory order, which the result keeps. A position counts in C order."""
    name, shape, positional = origin[2], x.shape, row in POSITIONAL
    if positional and axis is not None:
        axis = arguments.integer(name, "an axis", axis)
    axes = arguments.axes(
        name, None if not shape and not getattr(axis, "ndim", 0) and axis in (0, -1) else axis, len(shape)
    )
    in_c_order = (positional and len(axes) > 1) or not x._cell.node.size  # NumPy gives empty memory no strides
    order, reduced, node_shape, window = _geometry(x._layout[:2], axes, bool(keepdims), in_c_order)
    operand = node_of(x, origin, order=order)
    operand = native_node(operand, origin) if dtype is None else cast_node(operand, dtype, origin)
    dtype = INDEX if positional else operand.dtype
    if 0 not in shape:
        working = numpy.dtype(numpy.float32) if dtype == numpy.float16 else dtype  # it is rounded once, at the end
        operand = operand if positional else cast_node(operand, working, origin)
        node = _folded(row, reduced, operand, working, origin)
        note_summary(node)
        node = cast_node(node, dtype, origin)
    elif identity is None and 0 in [shape[each] for each in axes]:
        raise ValueError(f"{name}: an empty axis of shape {shape} has no extreme")
    else:
        node = filled_node(identity or 0, node_shape, dtype, origin)
    value = result(node, window)
    return asarray(value, order="C") if positional and value.ndim else value


def _folded(row: str, axes: tuple[int, ...], operand: Node, dtype: DType, origin: Origin) -> Node:
    """Threads share a sum of floats along its first axis, so one with very long slices sums those first."""
    is_long = math.prod([operand.shape[axis] for axis in axes[1:]]) > LONG_SLICE
    if is_long and row == "sum" and dtype.kind in "fc":
        operand, axes = _folded(row, axes[1:], operand, dtype, origin), axes[:1]
    shape = tuple([extent for axis, extent in enumerate(operand.shape) if axis not in axes])
    return Node(Reduce(row, axes), (operand,), shape, dtype, origin)


@lru_cache(maxsize=4096)
def _geometry(
    layout: tuple[Shape, tuple[int, ...]], axes: tuple[int, ...], keepdims: bool, in_c_order: bool
) -> tuple[Order | None, tuple[int, ...], Shape, Window | None]:
    """The order to read in unless C, the reduced axes in that order, the node's shape, and the result's window."""
    shape, c_order = layout[0], tuple(range(len(layout[0])))
    order = c_order if in_c_order else common_order([Window(*layout)])
    kept = [each for each in order if each not in axes]
    node_shape = tuple([shape[each] for each in kept])
    window = laid_out(tuple([1 if each in axes else extent for each, extent in enumerate(shape)]), order)
    if not keepdims:
        window = window.pick(sorted(kept))
    reduced = tuple([position for position, each in enumerate(order) if each in axes])
    return None if order == c_order else order, reduced, node_shape, None if window == whole(node_shape) else window
