"""How each algorithm records each form of a convolution, for any rank and dtype.

They differ in what they store before the product. `im2col` *unfolds* every axis: it has a copy of the input for each
tap. `mec` unfolds all but the first, along which the rows of its matrix overlap. `direct` stores nothing.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import product
from math import gcd, prod
from typing import NamedTuple

from lazyarr.core import Cell, Node
from lazyarr.graph.array import Array
from lazyarr.graph.recording import filled_node, node_of
from lazyarr.ops.convolving.sliding import Axis, Formula, Line, Loop, collected, formula, picked
from lazyarr.runtime.cell import view_node
from lazyarr.scheduler.estimate import SHORT_AXIS
from lazyarr.scheduler.origin import Origin
from lazyarr.scheduler.primitives import EMPTY, Choice, Update
from lazyarr.scheduler.window import Shape, Window, whole

ALGORITHMS = "auto", "direct", "im2col", "mec"

LONG_RUN = 16  # channels
MAX_GROWTH = 3
MANY_PHASES = 8  # each is a step
MAX_PHASES = 256  # that are recorded just in case


class Problem(NamedTuple):
    """`channels` and `filters` are those of one group."""

    batch: int
    axes: tuple[Axis, ...]
    groups: int
    channels: int
    filters: int

    @property
    def shapes(self) -> dict[str, Shape]:
        inputs, taps, *_, outputs = zip(*self.axes, strict=True)
        return {
            "x": (self.batch, *inputs, self.groups * self.channels),
            "w": (*taps, self.channels, self.groups * self.filters),
            "y": (self.batch, *outputs, self.groups * self.filters),
        }

    @property
    def is_in_patches(self) -> bool:
        """Whether windows of several taps lie side by side, and cover the input."""
        fit = (a.taps == a.stride and a.dilation == 1 and not a.before and a.reach == a.inputs for a in self.axes)
        return self.groups == 1 and all(fit) and self.axes[-1].taps > 1


def forward(problem: Problem, algorithm: str, x: Node, w: Node, origin: Origin) -> Node:
    found = _over_windows(problem, algorithm, False, x, w, origin)
    if algorithm != "auto" or not 1 < problem.groups * problem.filters <= SHORT_AXIS or problem.channels < LONG_RUN:
        return found
    # Vectors then run along the channels, so it pays to have each filter's weights side by side.
    shape, named = problem.shapes["w"], _named(origin, "direct")
    *others, f = map(Loop, shape)
    turned = formula([f, *others], [], [*others, f]).of(named, w)
    w = view_node(turned, whole(turned.shape).pick([*range(1, len(shape)), 0]), named)
    return _choice(_over_windows(problem, "direct", False, x, w, origin), found)


def backward_kernel(problem: Problem, algorithm: str, x: Node, dy: Node, origin: Origin) -> Node:
    return _over_windows(problem, algorithm, True, x, dy, origin)


def backward_input(problem: Problem, algorithm: str, dy: Node, w: Node, origin: Origin) -> Node:
    if algorithm in ("auto", "direct") and problem.is_in_patches:
        return _by_patches(problem, dy, w, _named(origin, "direct"))
    if algorithm == "auto":
        by, phases = partial(backward_input, problem, dy=dy, w=w, origin=origin), prod(map(_phase_count, problem.axes))
        is_mostly_padding = prod(axis.inputs / (axis.outputs * axis.stride) for axis in problem.axes) > MAX_GROWTH
        if phases <= MANY_PHASES and not is_mostly_padding:
            return by("direct")
        return by("im2col") if phases > MAX_PHASES else _choice(by("im2col"), by("direct"))
    sliding, origin = _sliding_axes(problem, algorithm), _named(origin, algorithm)
    unfolded, kernel_shape = problem.axes[sliding:], problem.shapes["w"]
    w = view_node(w, whole((*kernel_shape[:sliding], prod(kernel_shape[sliding:-1]), kernel_shape[-1])), origin)
    lowered = _by_phases(problem, sliding, dy, w, origin)
    if not unfolded:
        return lowered
    lead, taps = 1 + sliding, [axis.taps for axis in unfolded]
    shape = *lowered.shape[: 1 + len(problem.axes)], problem.groups, *taps, problem.channels
    *places, group = range(2 + len(problem.axes))
    columns = Array(Cell(lowered), whole(shape).pick([*places, *range(group + 1, len(shape) - 1), group, -1]))
    return node_of(collected(unfolded, lead, 2, lambda o, k: picked(columns, lead, [*o, *k], origin)), origin)


def _named(origin: Origin, method: str) -> Origin:
    code, instruction, name, number = origin
    return code, instruction, name if name.startswith("grad(") else f"{name}[{method}]", number


def _choice(quick: Node, lean: Node) -> Node:
    parents = view_node(quick, whole(lean.shape), quick.origin), lean
    return Node(Choice(), parents, lean.shape, lean.dtype, quick.origin)


def _sliding_axes(problem: Problem, method: str) -> int:
    """How many axes, from the first, are not unfolded."""
    first, rank = problem.axes[0], len(problem.axes)
    overlaps = first.reach <= first.outputs * first.taps
    return {"direct": rank, "mec": int(overlaps), "im2col": 0}[method]


def _in_groups(group: Loop, member: Loop) -> list[Loop]:
    return [group, member] if group.extent > 1 else [member]


# The forward form and the kernel's, which both read windows of the input.


def _over_windows(problem: Problem, method: str, is_backward: bool, x: Node, other: Node, origin: Origin) -> Node:
    method = "direct" if method == "auto" else method
    (lowering, multiplying), origin = _formulas(problem, method, is_backward), _named(origin, method)
    return multiplying.of(origin, lowering.of(origin, x) if lowering else x, other)


@lru_cache(maxsize=1024)
def _formulas(problem: Problem, method: str, is_backward: bool) -> tuple[Formula | None, Formula]:
    """Of the matrix that the method stores, if any, and of the product."""
    axes = problem.axes
    n, g, c, f = map(Loop, (problem.batch, problem.groups, problem.channels, problem.filters))
    o, k = [Loop(axis.outputs) for axis in axes], [Loop(axis.taps) for axis in axes]
    places = [o[j] * axis.stride + k[j] * axis.dilation for j, axis in enumerate(axes)]

    def in_input(padded: Sequence[Line]) -> list[Line]:
        return [n, *(place + -axis.before for place, axis in zip(padded, axes, strict=True)), g * c.extent + c]

    lowering, windows = None, in_input(places)
    if method != "direct":
        cut = _sliding_axes(problem, method)
        rows = [Loop(axis.reach) for axis in axes[:cut]]
        lowering = formula([n, *o[cut:], *rows, *k[cut:], g, c], [], in_input([*rows, *places[cut:]]))
        windows = [n, *o[cut:], *places[:cut], *k[cut:], g, c]
    filters = g * f.extent + f
    if is_backward:
        return lowering, formula([*k, c, *_in_groups(g, f)], [n, *o], windows, [n, *o, filters])
    return lowering, formula([n, *o, *_in_groups(g, f)], [*k, c], windows, [*k, c, filters])


# The input's form.


def _by_patches(problem: Problem, dy: Node, w: Node, origin: Origin) -> Node:
    """Each output makes its own patch, so one product does it all. The last axis's taps count as channels."""
    *leading, last = problem.axes
    n, c, f = map(Loop, (problem.batch, last.taps * problem.channels, problem.filters))
    o, k = [Loop(axis.outputs) for axis in problem.axes], [Loop(axis.taps) for axis in leading]
    places = [loop for pair in zip(o, [*k, c], strict=True) for loop in pair]
    w = view_node(w, whole(tuple([loop.extent for loop in (*k, c, f)])), origin)
    return formula([n, *places], [f], [n, *o, f], [*k, c, f]).of(origin, dy, w)


class _Phase(NamedTuple):
    """The inputs along an axis that one set of taps reads, every `step`-th from `first`."""

    first: int
    step: int
    places: Loop
    taps: Loop
    output: Line
    tap: Line


def _phase_count(axis: Axis) -> int:
    return min(axis.stride // gcd(axis.stride, axis.dilation), axis.taps)


def _phases_along(axis: Axis) -> Iterator[_Phase]:
    period = axis.stride // gcd(axis.stride, axis.dilation)
    for tap in range(_phase_count(axis)):
        output, first = divmod(tap * axis.dilation - axis.before, axis.stride)
        q, t = Loop(len(range(first, axis.inputs, axis.stride))), Loop(len(range(tap, axis.taps, period)))
        if q.extent:
            back = period * axis.dilation // axis.stride
            yield _Phase(first, axis.stride, q, t, q + t * -back + -output, t * period + tap)


@lru_cache(maxsize=128)
def _phases(problem: Problem, sliding: int) -> list[tuple[Formula, Window]]:
    """With a stride, each set of taps makes its own part of the result, so no product is with a zero between outputs.

    Along an unfolded axis the result has a place for each output, and the taps count as channels.
    """
    unfolded, strides = problem.axes[sliding:], whole(_lowered_shape(problem, sliding)).strides
    n, g, f = map(Loop, (problem.batch, problem.groups, problem.filters))
    c, o = Loop(prod(axis.taps for axis in unfolded) * problem.channels), [Loop(axis.outputs) for axis in unfolded]
    filters, found = g * f.extent + f, []
    for phases in product(*map(_phases_along, problem.axes[:sliding])):
        part = formula(
            [n, *(each.places for each in phases), *o, *_in_groups(g, c)],
            [*(each.taps for each in phases), f],
            [n, *(each.output for each in phases), *o, filters],
            [*(each.tap for each in phases), c, filters],
        )
        steps = [stride * each.step for stride, each in zip(strides[1:], phases, strict=False)]
        offset = sum(stride * each.first for stride, each in zip(strides[1:], phases, strict=False))
        found.append((part, Window(part.shape, (strides[0], *steps, *strides[1 + sliding :]), offset)))
    return found


def _lowered_shape(problem: Problem, sliding: int) -> Shape:
    places = (axis.inputs if number < sliding else axis.outputs for number, axis in enumerate(problem.axes))
    channels = prod(axis.taps for axis in problem.axes[sliding:]) * problem.channels
    return problem.batch, *places, *[problem.groups] * (problem.groups > 1), channels


def _by_phases(problem: Problem, sliding: int, dy: Node, w: Node, origin: Origin) -> Node:
    shape, phases = _lowered_shape(problem, sliding), _phases(problem, sliding)
    if len(phases) == 1 and phases[0][0].shape == shape:
        return phases[0][0].of(origin, dy, w)
    if sum(region.size for _, region in phases) == prod(shape):
        node = Node(EMPTY, (), shape, dy.dtype, origin)
    else:
        node = filled_node(0, shape, dy.dtype, origin)
    for part, region in phases:
        node = Node(Update(region), (node, part.of(origin, dy, w)), shape, dy.dtype, origin)
    return node
