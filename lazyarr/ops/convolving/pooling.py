"""Max and average pooling in one to three dimensions, channels last. Padding takes no part in either."""

from __future__ import annotations

from functools import lru_cache
from math import prod

import numpy

from lazyarr.core.callers import caller
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.graph.conversion import asarray
from lazyarr.graph.ducks import overridable
from lazyarr.graph.recording import native_node, node_of, result
from lazyarr.ops.convolving.sliding import (
    MAX_RANK,
    Axis,
    Formula,
    Loop,
    Padding,
    PerAxis,
    formula,
    geometry,
    per_axis,
    remembered,
)
from lazyarr.ops.creation import arange
from lazyarr.ops.ufuncs import maximum, minimum
from lazyarr.runtime.cell import empty_node
from lazyarr.scheduler.operations import POSITIONAL, DType, native, part_dtype
from lazyarr.scheduler.primitives import Library
from lazyarr.scheduler.window import Shape

SEPARATE_FROM = 25  # windows that hold each element


@overridable()
def max_pool(x: ArrayLike, window: PerAxis, stride: PerAxis | None = None, padding: Padding = "valid") -> Array:
    """The greatest element of each window of `x[batch, *space, channels]`, or its NaN.

    `window` and `stride` are one integer or one for each axis of space, and the stride is by default the window's size.
    `padding` is as for `conv`.
    """
    x = asarray(x)
    return pooled("max", x, _geometry("max_pool", x.shape, window, stride, padding))


@overridable()
def avg_pool(x: ArrayLike, window: PerAxis, stride: PerAxis | None = None, padding: Padding = "valid") -> Array:
    """The mean of each window of `x`, in which padding is not counted. The arguments are as for `max_pool`."""
    x = asarray(x)
    axes, dtype = _geometry("avg_pool", x.shape, window, stride, padding), numpy.result_type(x.dtype, 1.0)
    sums = pooled("sum", asarray(x, numpy.result_type(dtype, numpy.float32)), axes)
    counts: Array | int = 1
    for number in range(len(axes)):
        counts = counts * _counts(axes, number, part_dtype(sums.dtype))
    return asarray(sums / counts, dtype)


def pooled(name: str, x: Array, axes: tuple[Axis, ...]) -> Array:
    origin, passes = caller("pool"), _formulas(name, x.shape[0], axes, x.shape[-1])
    if not x.size:
        return result(empty_node(passes[-1].shape, native(x.dtype)))
    node = operand = native_node(node_of(x, origin), origin)
    for each in passes:
        node = each.of(origin, node)
    node.marks = ()
    node.inherit_marks(Library(f"pool.{name}", (("axes", axes),)), [operand])
    return result(node)


@lru_cache(maxsize=1024)
def _formulas(name: str, batch: int, axes: tuple[Axis, ...], channels: int) -> list[Formula]:
    """Windows that overlap much are taken one axis at a time."""
    if name in POSITIONAL or prod(axis.taps / axis.stride for axis in axes) < SEPARATE_FROM:
        return [_formula(name, batch, axes, channels)]
    before = [Axis(axis.inputs, 1, 1, 1, 0, axis.inputs) for axis in axes]
    after = [Axis(axis.outputs, 1, 1, 1, 0, axis.outputs) for axis in axes]
    return [_formula(name, batch, (*after[:j], axis, *before[j + 1 :]), channels) for j, axis in enumerate(axes)]


def _formula(name: str, batch: int, axes: tuple[Axis, ...], channels: int) -> Formula:
    n, c, o, k = Loop(batch), Loop(channels), [Loop(axis.outputs) for axis in axes], [Loop(axis.taps) for axis in axes]
    places = [o[j] * axis.stride + k[j] + -axis.before for j, axis in enumerate(axes)]
    return formula([n, *o, c], k, [n, *places, c], name=name)


def starts(axes: tuple[Axis, ...], number: int) -> Array:
    """Of the windows along an axis. It broadcasts to the result."""
    axis = axes[number]
    return arange(axis.outputs)[(..., *[None] * (len(axes) - number))] * axis.stride - axis.before


def _counts(axes: tuple[Axis, ...], number: int, dtype: DType) -> Array | int:
    """Of the taps that are inside the input, for each output."""
    axis = axes[number]
    if not axis.is_padded:
        return axis.taps
    first = starts(axes, number)
    return asarray(minimum(first + axis.taps, axis.inputs) - maximum(first, 0), dtype)


@remembered
def _geometry(name: str, shape: Shape, window: PerAxis, stride: PerAxis | None, padding: Padding) -> tuple[Axis, ...]:
    if not 1 <= len(shape) - 2 <= MAX_RANK:
        raise ValueError(f"{name}: takes [batch, *space, channels], with 1 to {MAX_RANK} axes of space, not {shape}")
    taps = per_axis(name, f"input {shape}", "window", window, len(shape) - 2)
    shapes = f"input {shape}, window {taps}"
    axes = geometry(name, shapes, shape[1:-1], taps, taps if stride is None else stride, padding, 1)
    if any(each.before >= each.taps or each.reach - each.taps >= each.before + each.inputs for each in axes):
        raise ValueError(f"{name}: with padding {padding!r}, a window would hold nothing but padding ({shapes})")
    return axes
