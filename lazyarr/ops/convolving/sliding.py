"""Sliding windows, which convolution and pooling share: their geometry, and the nodes that read through them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, ParamSpec, TypeVar, cast

from lazyarr.core import Node
from lazyarr.graph import arguments
from lazyarr.graph.array import Array
from lazyarr.graph.conversion import asarray
from lazyarr.ops.creation import arange
from lazyarr.ops.elementwise import where
from lazyarr.ops.indexing import gathered
from lazyarr.scheduler.operations import INDEX, POSITIONAL
from lazyarr.scheduler.origin import Origin
from lazyarr.scheduler.primitives import Slide
from lazyarr.scheduler.window import Shape, Window

MAX_RANK = 3

P = ParamSpec("P")
T = TypeVar("T")
PerAxis = int | Sequence[int]
Padding = str | int | Sequence[int | Sequence[int]]


class Axis(NamedTuple):
    """Tap `k` of output `o` reads input `o * stride + k * dilation - before`."""

    inputs: int
    taps: int
    stride: int
    dilation: int
    before: int
    outputs: int

    @property
    def reach(self) -> int:
        """From the first place that is read to the last, padding included."""
        return (self.outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    @property
    def is_padded(self) -> bool:
        return self.before > 0 or self.reach - self.before > self.inputs


def remembered(check: Callable[P, T]) -> Callable[P, T]:
    """For a check of options, which takes as long as a small layer does to run."""
    cached: Any = lru_cache(maxsize=1024, typed=True)(check)

    def recall(*args: P.args, **options: P.kwargs) -> T:
        if all(type(n) is int for each in args if type(each) is tuple for n in each):  # since 2.0 == 2
            with suppress(TypeError):  # as from a list, which is no key
                return cast(T, cached(*args, **options))
        return check(*args, **options)

    return recall


def geometry(
    name: str, shapes: str, inputs: Shape, taps: Shape, stride: PerAxis, padding: Padding, dilation: PerAxis
) -> tuple[Axis, ...]:
    """`shapes` names the operands, for errors."""
    strides = per_axis(name, shapes, "stride", stride, len(taps))
    dilations = per_axis(name, shapes, "dilation", dilation, len(taps))
    spans = tuple([(count - 1) * step + 1 for count, step in zip(taps, dilations, strict=True)])
    if isinstance(padding, str) and padding == "same":
        totals = [max((n - 1) // s * s + span - n, 0) for n, s, span in zip(inputs, strides, spans, strict=True)]
        pairs = [(total // 2, total - total // 2) for total in totals]
    else:
        pairs = _pairs(name, shapes, padding, len(taps))
    padded = tuple([n + before + after for n, (before, after) in zip(inputs, pairs, strict=True)])
    if any(span > n for span, n in zip(spans, padded, strict=True)):
        raise ValueError(f"{name}: a window that spans {spans} is larger than the padded input, {padded} ({shapes})")
    arguments.shape(name, padded)
    strides = tuple(map(min, strides, padded))  # a step that is never taken must not overflow
    dilations = tuple(map(min, dilations, padded))
    return tuple(
        Axis(inputs[j], taps[j], strides[j], dilations[j], pairs[j][0], (padded[j] - spans[j]) // strides[j] + 1)
        for j in range(len(taps))
    )


def per_axis(name: str, shapes: str, what: str, given: PerAxis, rank: int) -> Shape:
    numbers = arguments.integers(name, what, given)
    if len(numbers) not in (1, rank) or min(numbers) < 1:
        raise ValueError(f"{name}: {what} must be a positive integer, or {rank} of them, not {given!r} ({shapes})")
    return numbers * (rank // len(numbers))


def _pairs(name: str, shapes: str, padding: Any, rank: int) -> list[tuple[int, int]]:
    entries: list[Any] = [padding] * rank
    if isinstance(padding, str):
        entries = [0] * rank if padding == "valid" else []
    elif isinstance(padding, tuple | list) or getattr(padding, "ndim", None):
        entries = [padding] if (rank, len(padding)) == (1, 2) else list(padding)
    given = [arguments.integers(name, "a count of padding", entry) for entry in entries]
    if len(given) != rank or any(len(each) not in (1, 2) or min(each) < 0 for each in given):
        raise ValueError(
            f"{name}: padding must be 'same', 'valid', a count of zeros, or for each of {rank} axes a count or a "
            f"(before, after) pair, not {padding!r} ({shapes})"
        )
    return [(each[0], each[-1]) for each in given]


@dataclass(frozen=True, eq=False)
class Line:
    """An affine index: a multiple of each of some loops, and an offset."""

    steps: dict[Loop, int]
    offset: int = 0

    def __add__(self, other: Line | int) -> Line:
        other = other if isinstance(other, Line) else Line({}, other)
        steps = {loop: self.steps.get(loop, 0) + other.steps.get(loop, 0) for loop in self.steps | other.steps}
        return Line(steps, self.offset + other.offset)

    def __mul__(self, factor: int) -> Line:
        return Line({loop: step * factor for loop, step in self.steps.items()}, self.offset * factor)


class Loop(Line):
    def __init__(self, extent: int) -> None:
        super().__init__({self: 1})
        self.extent = extent


class Formula(NamedTuple):
    op: Slide
    shape: Shape

    def of(self, origin: Origin, *parents: Node) -> Node:
        return Node(self.op, parents, self.shape, INDEX if self.op.name in POSITIONAL else parents[0].dtype, origin)


def formula(kept: Sequence[Loop], folded: Sequence[Loop], *reads: Sequence[Line], name: str = "sum") -> Formula:
    """For each point of the `kept` loops, a reduction over the `folded` ones of the product of the `reads`."""
    loops = [*kept, *folded]
    extents = tuple([loop.extent for loop in loops])
    indices = tuple(
        tuple(Window(extents, tuple([line.steps.get(loop, 0) for loop in loops]), line.offset) for line in lines)
        for lines in reads
    )
    return Formula(Slide(name, extents[len(kept) :], indices), extents[: len(kept)])


def collected(axes: Sequence[Axis], lead: int, trail: int, term: Callable[[list[Array], list[Array]], Array]) -> Array:
    """For each input, the sum of `term(outputs, taps)` over the windows that read it: the transpose of sliding.

    The result has `lead` axes before those of the inputs, and `trail` after them. The terms have further axes, just
    after the inputs', and the index arrays broadcast to them. Each input gathers, so nothing is written twice.
    """
    rank, outputs, taps, is_real = len(axes), [], [], asarray(True)
    for number, axis in enumerate(axes):
        step, after = axis.stride if axis.dilation == 1 else 1, rank - 1 - number + trail
        places = arange(axis.before, axis.before + axis.inputs)[(..., *[None] * (rank + after))]
        if axis.outputs * step < axis.taps:  # whichever are fewer are tried
            output = arange(axis.outputs)[(..., *[None] * after)]
            tap, rest = divmod(places - output * axis.stride, axis.dilation)
        else:
            tap = places % step + arange(0, axis.taps, step)[(..., *[None] * after)]
            output, rest = divmod(places - tap * axis.dilation, axis.stride)
        exists = (rest == 0) & (tap >= 0) & (tap < axis.taps) & (output >= 0) & (output < axis.outputs)
        outputs.append(where(exists, output, 0))
        taps.append(where(exists, tap, 0))
        is_real = is_real & exists if number else exists
    total: Array = where(is_real, term(outputs, taps), 0).sum(tuple(range(lead + rank, lead + 2 * rank)))
    return total


def picked(x: Array, lead: int, indices: Sequence[Array], origin: Origin) -> Array:
    """`x` at these indices along the axes after the first `lead`. They are those of `collected`, and so are inside."""
    (shape, strides, offset), end = x._layout, lead + len(indices)
    moved_by = sum(index * stride for index, stride in zip(indices, strides[lead:end], strict=True))
    assert isinstance(moved_by, Array)
    middle = moved_by.shape[: moved_by.ndim - (x.ndim - end)]
    window = Window(shape[:lead] + middle + shape[end:], strides[:lead] + (0,) * len(middle) + strides[end:], offset)
    return gathered(x, window, moved_by, tuple(range(len(window.shape))), origin)
