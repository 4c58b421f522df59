"""Generated arrays. They are expressions like any other, and are stored only when they must be."""

from __future__ import annotations

import math
from typing import Any

import numpy

from lazyarr.core import Cell, Node
from lazyarr.core.callers import caller
from lazyarr.devices.quiet import quiet
from lazyarr.graph import arguments
from lazyarr.graph.arguments import ShapeLike
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.graph.conversion import asarray, placed
from lazyarr.graph.layout import Order, order_like
from lazyarr.graph.recording import node_of, result, result_in_order, unborrowed
from lazyarr.graph.views import moveaxis
from lazyarr.ops.elementwise import where
from lazyarr.ops.ufuncs import floor
from lazyarr.runtime.cell import empty_node
from lazyarr.scheduler.operations import INDEX, DType, native
from lazyarr.scheduler.primitives import EMPTY, IOTA
from lazyarr.scheduler.window import whole

_UNSET: Any = object()


def empty(shape: ShapeLike, dtype: Any = None, order: str = "C", *, device: str | None = None) -> Array:
    return _new(shape, _UNSET, _or_float(dtype), order, device)


def zeros(shape: ShapeLike, dtype: Any = None, order: str = "C", *, device: str | None = None) -> Array:
    return _new(shape, 0, _or_float(dtype), order, device)


def ones(shape: ShapeLike, dtype: Any = None, order: str = "C", *, device: str | None = None) -> Array:
    return _new(shape, 1, _or_float(dtype), order, device)


def full(
    shape: ShapeLike, fill_value: ArrayLike, dtype: Any = None, order: str = "C", *, device: str | None = None
) -> Array:
    return _new(shape, fill_value, dtype, order, device)


def empty_like(
    a: ArrayLike,
    dtype: Any = None,
    order: str = "K",
    *,
    shape: ShapeLike | None = None,
    device: str | None = None,
) -> Array:
    return full_like(a, _UNSET, dtype, order, shape=shape, device=device)


def zeros_like(
    a: ArrayLike,
    dtype: Any = None,
    order: str = "K",
    *,
    shape: ShapeLike | None = None,
    device: str | None = None,
) -> Array:
    return full_like(a, 0, dtype, order, shape=shape, device=device)


def ones_like(
    a: ArrayLike,
    dtype: Any = None,
    order: str = "K",
    *,
    shape: ShapeLike | None = None,
    device: str | None = None,
) -> Array:
    return full_like(a, 1, dtype, order, shape=shape, device=device)


def full_like(
    a: ArrayLike,
    fill_value: ArrayLike,
    dtype: Any = None,
    order: str = "K",
    *,
    shape: ShapeLike | None = None,
    device: str | None = None,
) -> Array:
    name = caller("full_like", 1)[2]
    model = asarray(a) if isinstance(a, Array) else asarray(numpy.asarray(a))
    letter = arguments.order(name, order, "KACF")
    shape = model.shape if shape is None else arguments.shape(name, shape)
    if letter == "A":
        letter = "F" if model.flags.fnc else "C"
    axes = order_like(model._layout, letter) if len(shape) == model.ndim else "F" if letter == "F" else "C"
    return _new(shape, fill_value, model.dtype if dtype is None else dtype, axes, device or model._cell.node.device)


def _new(shape: ShapeLike, fill_value: ArrayLike, dtype: Any, order: str | Order, device: str | None) -> Array:
    origin = caller("full")
    name = origin[2]
    if type(fill_value) in (float, complex):  # NumPy casts these, where an assignment would refuse some
        fill_value = asarray(fill_value)
    fill = asarray(0 if fill_value is _UNSET else fill_value, dtype)
    extents = arguments.shape(name, shape, fill.itemsize)
    if not isinstance(order, tuple):
        order = order_like(whole(extents), arguments.order(name, order, "CF"))
    if not arguments.broadcasts_to(fill.shape, extents):
        raise ValueError(f"{name}: could not broadcast a value of shape {fill.shape} into shape {extents}")
    node = node_of(fill, origin, extents, order)
    if fill_value is _UNSET and not node.stored:
        node = Node(EMPTY, (), node.shape, node.dtype, origin)
    return placed(result_in_order(unborrowed(node, origin), extents, order), device)


def iota(count: int) -> Array:
    origin = caller("arange")
    shape = arguments.shape(origin[2], count)
    return Array(Cell(Node(IOTA, (), shape, INDEX, origin) if count else empty_node(shape, INDEX)))


def _number(value: Any) -> Any:
    if isinstance(value, Array) and value._cell.node.marks:
        raise arguments.Unsupported("arange: its bounds have no derivative")
    return value.numpy()[()] if isinstance(value, Array) else value


def arange(
    start: Any = None,
    stop: Any = None,
    step: Any = None,
    dtype: Any = None,
    *,
    device: str | None = None,
    endpoint: bool = False,
) -> Array:
    """NumPy's `arange`. With `endpoint=True`, `stop` is included if a step lands on it."""
    if stop is None:
        start, stop = None, start
    if stop is None:
        raise TypeError("arange: a stop is required")
    start, stop, step = (
        0 if start is None else _number(start),
        _number(stop),
        1 if step is None else _number(step),
    )
    if dtype is None:
        dtype = numpy.result_type(INDEX, *map(numpy.asarray, (start, stop, step)))
    dtype = arguments.dtype("arange", dtype)
    if dtype.kind == "c":
        raise arguments.Unsupported("arange: a complex range is not lazy")
    count = _steps(start, stop, step, endpoint)
    if endpoint:
        return placed(asarray(iota(max(count, 0)) * step + start, dtype), device)
    if count <= 2:  # NumPy takes the first two as they are, and steps on by their difference
        return asarray(numpy.arange(start, stop, step, dtype=dtype), device=device)
    if dtype.kind == "b":
        raise TypeError(f"arange: a boolean range has at most 2 elements, not {count}")
    working: DType = numpy.dtype(numpy.float32) if dtype.type is numpy.float16 else native(dtype)
    try:
        ends = numpy.array([start, start + step], dtype).astype(working)
    except OverflowError as error:
        raise arguments.renamed(error, "arange") from None
    difference = numpy.diff(ends)
    values = iota(count).astype(working, copy=False)
    if working.kind == "f" or ends.tolist() != [0, 1]:
        values = values * difference[0] + ends[0]
    if (ends[:1] + difference)[0] != ends[1]:
        values = where(iota(count) == 1, ends[1], values)
    return placed(asarray(values, dtype), device)


def _steps(start: Any, stop: Any, step: Any, endpoint: bool) -> int:
    if step == 0:
        raise ZeroDivisionError("arange: the step is 0")
    with quiet():
        steps = (stop - start) / step
    if not math.isfinite(steps):
        raise ValueError(f"arange: cannot count from {start} to {stop} by {step}")
    return math.floor(float(steps)) + 1 if endpoint else math.ceil(float(steps))


def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: str | None = None,
) -> Any:
    """An array, and with `retstep` also the spacing."""
    num = arguments.integer("linspace", "num", num)
    if num < 0:
        raise ValueError(f"linspace: the number of samples must not be negative, but is {num}")
    ends = [end if type(end) in (int, float, complex) else asarray(end) for end in (start, stop)]
    working = numpy.result_type(*(getattr(end, "dtype", end) for end in ends), 1.0)
    arrays = [end for end in ends if isinstance(end, Array)]
    if dtype is None and len(arrays) == 1 and native(arrays[0].dtype) == working:
        dtype = arrays[0].dtype  # NumPy keeps the byte order of a lone array
    first, last = (asarray(end, working) for end in ends)
    distance = last - first
    index = iota(num).reshape((num,) + (1,) * distance.ndim)
    intervals = num - 1 if endpoint else num
    if intervals > 0:
        step = distance / intervals
        values = index.astype(working)
        if step.evaluated and not step.ndim and step:
            values = values * step
        else:  # a step may have underflowed
            values = where((step == 0).any(), values / intervals * distance, values * step)
    else:
        step = result(asarray(math.nan)._cell.node)
        values = index.astype(working) * distance
    values = values + first
    if endpoint and num > 1:
        values = where(index == num - 1, last, values)
    if dtype is not None and arguments.dtype("linspace", dtype).kind in "iu":
        values = floor(values)
    values = placed(asarray(moveaxis(values, 0, axis), dtype), device)
    return (values, step) if retstep else values


def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: Any = None,
    order: str = "C",
    *,
    device: str | None = None,
) -> Array:
    rows, columns = arguments.shape("eye", (N, N if M is None else M))
    shift = max(-rows, min(arguments.integer("eye", "k", k), columns))
    diagonal = iota(rows)[:, None] + shift == iota(columns)
    return placed(asarray(diagonal, _or_float(dtype), arguments.order("eye", order, "CF")), device)


def offsets(shape: ShapeLike, dtype: Any = INDEX, *, device: str | None = None) -> Array:
    """An array of this `shape` in which each element is its own position in C order."""
    extents = arguments.shape("offsets", shape)
    return placed(asarray(iota(math.prod(extents)).reshape(extents), dtype), device)


def _or_float(dtype: Any) -> Any:
    return float if dtype is None else dtype
