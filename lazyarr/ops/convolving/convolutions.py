"""Convolution in one to three dimensions, channels last, and its two transposes."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy

from lazyarr.core import Node, note_summary
from lazyarr.core.callers import caller
from lazyarr.graph import arguments
from lazyarr.graph.arguments import ShapeLike
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.graph.conversion import asarray
from lazyarr.graph.ducks import overridable
from lazyarr.graph.gates import templated
from lazyarr.graph.recording import cast_node, filled_node, node_of, placed_node, result
from lazyarr.ops.convolving import convolution_methods
from lazyarr.ops.convolving.convolution_methods import ALGORITHMS, Problem
from lazyarr.ops.convolving.sliding import MAX_RANK, Padding, PerAxis, geometry, remembered
from lazyarr.scheduler.operations import DType
from lazyarr.scheduler.origin import Origin
from lazyarr.scheduler.primitives import Library
from lazyarr.scheduler.window import Shape, whole


class Form(NamedTuple):
    name: str
    operands: tuple[str, str]
    method: Callable[[Problem, str, Node, Node, Origin], Node]


# By which of the input, the kernel and the output it makes.
FORMS: dict[str, Form] = {
    "y": Form("conv", ("x", "w"), convolution_methods.forward),
    "x": Form("conv_backward_input", ("y", "w"), convolution_methods.backward_input),
    "w": Form("conv_backward_kernel", ("x", "y"), convolution_methods.backward_kernel),
}


@templated
@overridable()
def conv(
    x: ArrayLike,
    w: ArrayLike,
    stride: PerAxis = 1,
    padding: Padding = "same",
    dilation: PerAxis = 1,
    groups: int = 1,
    algorithm: str = "auto",
) -> Array:
    """The convolution of `x[batch, *space, channels]` with `w[*taps, channels / groups, filters]`, channels last.

    `y[n, o, f]` is the sum over `k` and `c` of `x[n, o * stride + k * dilation - before, c] * w[k, c, f]`, so the
    kernel is not flipped. Space has one to three axes.

    - `stride`, `dilation`: one integer, or one for each axis.
    - `padding`: "same", "valid", a count of zeros, or a count or a (before, after) pair for each axis.
    - `groups`: each share of the filters sees only its share of the channels.
    - `algorithm`: "auto", "direct", "im2col" or "mec", which differ in speed and in what they store.
    """
    x, w = asarray(x), asarray(w)
    problem = _problem("conv", x.shape, w.shape, stride, padding, dilation, groups, algorithm)
    return record("y", {"x": x, "w": w}, problem, algorithm)


@templated
def conv_backward_input(
    dy: ArrayLike,
    w: ArrayLike,
    input_shape: ShapeLike,
    stride: PerAxis = 1,
    padding: Padding = "same",
    dilation: PerAxis = 1,
    groups: int = 1,
    algorithm: str = "auto",
) -> Array:
    """The transpose of `conv(x, w)` as a function of `x`, without conjugation; so a transposed convolution.

    `dy` is shaped like that call's result, and the options are that call's. It gives an array of `input_shape`.
    """
    name, dy, w = "conv_backward_input", asarray(dy), asarray(w)
    problem = _problem(name, arguments.shape(name, input_shape), w.shape, stride, padding, dilation, groups, algorithm)
    _check_output(name, problem, dy)
    return record("x", {"y": dy, "w": w}, problem, algorithm)


@templated
def conv_backward_kernel(
    x: ArrayLike,
    dy: ArrayLike,
    kernel_shape: ShapeLike,
    stride: PerAxis = 1,
    padding: Padding = "same",
    dilation: PerAxis = 1,
    groups: int = 1,
    algorithm: str = "auto",
) -> Array:
    """The transpose of `conv(x, w)` as a function of `w`, without conjugation.

    `dy` is shaped like that call's result, and the options are that call's. It gives an array of `kernel_shape`.
    """
    name, x, dy = "conv_backward_kernel", asarray(x), asarray(dy)
    problem = _problem(name, x.shape, arguments.shape(name, kernel_shape), stride, padding, dilation, groups, algorithm)
    _check_output(name, problem, dy)
    return record("w", {"x": x, "y": dy}, problem, algorithm)


def record(made: str, known: dict[str, Array], problem: Problem, algorithm: str) -> Array:
    """To a derivative it is one step, whatever the method records."""
    (name, sides, method), shape = FORMS[made], problem.shapes[made]
    a, b = (known[side] for side in sides)
    code, instruction, called, number = caller(name)
    origin = code, instruction, called if called.startswith("grad(") else name, number
    dtype, working = _dtypes(a.dtype, b.dtype)
    operands = [cast_node(node_of(each, origin), working, origin) for each in (a, b)]
    if not (a.size and b.size) or 0 in shape:
        zeros = filled_node(0, shape, dtype, origin)
        return result(placed_node(zeros, a._cell.node.device or b._cell.node.device, origin))
    node = method(problem, algorithm, operands[0], operands[1], origin)
    node.marks = ()
    node.inherit_marks(Library(name, (("problem", problem), ("algorithm", algorithm))), operands)
    note_summary(node)
    return result(cast_node(node, dtype, origin), None if node.shape == shape else whole(shape))


@lru_cache
def _dtypes(a: DType, b: DType) -> tuple[DType, DType]:
    """Of the result and of the work."""
    dtype = numpy.result_type(a, b, 1.0)
    return dtype, numpy.result_type(dtype, numpy.float32)


@remembered
def _problem(
    name: str, x: Shape, w: Shape, stride: PerAxis, padding: Padding, dilation: PerAxis, groups: Any, algorithm: Any
) -> Problem:
    shapes = f"input {x}, kernel {w}"
    if not isinstance(algorithm, str) or algorithm not in ALGORITHMS:
        raise ValueError(f"{name}: algorithm must be one of {', '.join(map(repr, ALGORITHMS))}, not {algorithm!r}")
    if not 1 <= len(w) - 2 <= MAX_RANK or len(x) != len(w):
        raise ValueError(
            f"{name}: the input must be [batch, *space, channels] and the kernel [*taps, channels, filters], "
            f"with the same 1 to {MAX_RANK} axes of space ({shapes})"
        )
    groups = arguments.integer(name, "groups", groups)
    if groups < 1 or w[-1] % groups:
        raise ValueError(f"{name}: groups must be positive and divide the {w[-1]} filters, not {groups} ({shapes})")
    if x[-1] != groups * w[-2]:
        each = f" in each of {groups} groups" * (groups > 1)
        raise ValueError(
            f"{name}: the input has {x[-1]} channels, but the kernel takes {w[-2]}{each} ({shapes}); the input is "
            "[batch, *space, channels], and the kernel [*taps, channels / groups, filters]"
        )
    if 0 in w[:-2]:
        raise ValueError(f"{name}: the kernel has no taps ({shapes})")
    axes = geometry(name, shapes, x[1:-1], w[:-2], stride, padding, dilation)
    problem = Problem(x[0], axes, groups, w[-2], w[-1] // groups)
    arguments.shape(name, problem.shapes["y"], 16)
    return problem


def _check_output(name: str, problem: Problem, dy: Array) -> None:
    x, w, y = problem.shapes.values()
    if dy.shape != y:
        raise ValueError(f"{name}: dy has shape {dy.shape}, but input {x} and kernel {w} give {y}")
