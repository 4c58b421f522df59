"""A step in the making: its loops, and each value that it computes at each index."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import product
from math import prod
from typing import NamedTuple

from lazyarr.scheduler.kernel import Sliding
from lazyarr.scheduler.program import Capabilities
from lazyarr.scheduler.window import Shape, Window, compose, whole


class Index(NamedTuple):
    """A flat position in a value, as a window whose axes are a kernel's `loops`.

    It leaves out loops that do not move it. `moved_by` names a movable view whose offset adds to it.
    """

    loops: tuple[int, ...]
    window: Window
    moved_by: int | None = None

    @staticmethod
    def of(loops: tuple[int, ...], window: Window) -> Index:
        if 0 not in window.strides:
            return Index(loops, window)
        moving = [axis for axis, stride in enumerate(window.strides) if stride]
        return Index(tuple([loops[axis] for axis in moving]), window.pick(moving))

    def through(self, beneath: Window) -> Index | None:
        """The position in what a view looks at, or None if that is not affine."""
        window = compose(self.window, beneath)
        return None if window is None else Index.of(self.loops, window)


FIRST = Index((), Window((), ()))

Term = tuple[int, Index]  # a value at an index


class Read(NamedTuple):
    """A load that is no term of its own. Where one of its `guards` is negative, it gives padding instead."""

    value: int
    at: Index
    guards: tuple[Index, ...] = ()


class Member(NamedTuple):
    """How a kernel gets a term.

    With no `operands` or `reads` a stored value is loaded. A fold has the `loops` of its pass, and the `position`
    in them if it reports one.
    """

    operands: tuple[Term, ...] = ()
    stage: int = 0
    reads: tuple[Read, ...] = ()
    loops: tuple[int, ...] = ()
    position: Index | None = None


class Write(NamedTuple):
    """A store of `term` `at` an index of the buffer of value `target`, moved by another term in a scatter."""

    term: Term
    target: int
    at: Index
    stage: int = 0
    moved_by: Term | None = None


class Operand(NamedTuple):
    """What a called routine reads or writes: a window onto a stored value or a scalar."""

    value: int
    window: Window
    moved_by: int | None = None


@dataclass(eq=False)
class Group:
    """What all steps have. A step may only read what steps of a higher `level` write."""

    level: int
    runs_in: str  # a memory
    outputs: dict[int, str] = field(default_factory=dict)  # each with the reason that it is stored
    inputs: dict[int, None] = field(default_factory=dict)  # an ordered set


@dataclass(eq=False)
class CallGroup(Group):
    is_library: bool = False
    operands: list[Operand] = field(default_factory=list)


class KernelGroup(Group):
    """A kernel over a shape. Its first `rank` loops are the axes of that shape, but for unrolled ones.

    The first fold to arrive says how many of those are `outer`; the rest become the last pass. Passes
    count their `stage` backwards from that one, which is 0. Passes of equal extents share loops.
    """

    def __init__(self, level: int, runs_in: str, limits: Capabilities, shape: Shape, unrolled: int) -> None:
        super().__init__(level, runs_in)
        self.limits = limits
        self.shape = shape
        looped = len(shape) - unrolled
        axes = whole(shape).pick([axis for axis in range(looped) if shape[axis] > 1])
        self.extents = list(axes.shape)
        self.rank = len(self.extents)
        loops = tuple(range(self.rank))
        self.points = [Index(loops, axes._replace(offset=k)) for k in range(prod(shape[looped:]))]
        self.nests = [loops[: loop + 1] for loop in loops]  # each loop, with those around it
        self.outer: int | None = None
        self.spaces: dict[Shape, tuple[int, ...]] = {}
        self.passes: dict[tuple[int, Shape], bool] = {}  # by stage and extents: whether it works across rows
        self.ordered_loops: set[int] = set()  # of sums whose order is laid down
        self.chunk: int | None = None  # which those have
        self.single_pass = self.accumulates = False
        self.sliding: Sliding | None = None
        self.members: dict[Term, Member] = {}
        self.writes: list[Write] = []
        self.cost = self.arguments = self.temporaries = self.sources = self.work = 0
        self.buffers: set[int] = set()  # the values that it would read or write if no more were inlined
        self.readers: set[Group] = set()

    def nest(self, index: Index) -> tuple[int, ...]:
        """The loops that run around a term, once it is hoisted as far as it goes."""
        return self.nests[index.loops[-1]] if index.loops else ()

    def volume(self, index: Index) -> int:
        return prod(self.extents[loop] for loop in self.nest(index))

    def refusal(self, index: Index, stage: int, extents: Shape, across: bool, chunk: int | None) -> str | None:
        """Why a fold at this index cannot be a pass of this kernel, if it cannot."""
        outer = len(index.loops)
        if self.sliding:
            return "its reader has a window's pass"
        if any(loop >= self.rank for loop in index.loops):
            return "a reduction inside another"
        if index.loops != tuple(range(outer)):
            return "a reduction over a leading axis, then broadcast"
        if self.outer not in (None, outer):
            return "reduced over other axes than the rest of its reader"
        one_pass = outer == self.rank and all(other == ((stage, extents), across) for other in self.passes.items())
        if one_pass and (chunk is None or self.chunk in (None, chunk)):
            return None
        if not outer:
            return "a reduction of a whole array"
        if across:
            return "a reduction over a leading axis"
        longest = max(prod(extents), prod(self.extents[outer : self.rank]))
        if self.single_pass or chunk or longest > self.limits.max_row:
            return "rows too long or too strided to pass over twice"
        return None

    def add_pass(
        self, index: Index, stage: int, extents: Shape, across: bool, chunk: int | None = None
    ) -> tuple[int, ...]:
        """Make room for a fold that `refusal` allows, and give the loops of its pass."""
        outer = len(index.loops)
        if self.outer is None:
            self.outer = outer
            if outer < self.rank:
                self.spaces[tuple(self.extents[outer:])] = tuple(range(outer, self.rank))
        if extents not in self.spaces:
            loops = tuple(range(len(self.extents), len(self.extents) + len(extents)))
            self.spaces[extents] = loops
            self.extents += extents
            self.nests += [index.loops + loops[: k + 1] for k in range(len(loops))]
        self.passes[stage, extents] = across
        self.single_pass |= across or not outer or bool(chunk) or prod(extents) > self.limits.max_row
        if chunk is not None:
            self.chunk = chunk
            self.ordered_loops.update(self.spaces[extents])
        return self.spaces[extents]

    def only_pass(self, shape: Shape) -> tuple[Index, int] | None:
        """The index and stage of its one pass, if that and the outer loops walk this shape in order."""
        if self.sliding or len(self.passes) != 1 or self.outer != self.rank or len(self.points) > 1:
            return None
        (((stage, extents), across),) = self.passes.items()
        axes = whole(shape).pick([axis for axis, extent in enumerate(shape) if extent > 1])
        if across or axes.shape != (*self.extents[: self.rank], *extents):
            return None
        return Index((*range(self.rank), *self.spaces[extents]), axes), stage

    def is_storable(self, index: Index) -> bool:
        """Whether a store at this index runs once for each element, in a pass or after the last."""
        if index.loops == tuple(range(self.rank)):
            return True
        if self.outer is None:
            return False
        rows = tuple(range(self.outer))
        return any(index.loops == rows + loops for loops in ((), *self.spaces.values()))


# For one value: the stage of the earliest pass that needs it, by kernel and index.
Demands = dict[tuple[KernelGroup, Index], int]


def offsets(window: Window) -> list[int]:
    """Every position of a small window."""
    steps = [range(0, extent * stride, stride) for extent, stride in zip(window.shape, window.strides, strict=True)]
    return [sum(each) for each in product(*steps)]
