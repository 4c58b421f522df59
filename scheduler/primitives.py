"""The kinds of node. Every node's value is C-ordered; only a `Window` says anything about layout.

The common kinds are tuples, which are hashed without any Python code. Their fields keep them from being equal.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

import numpy

from lazyarr.scheduler.operations import OPERATIONS, DType, Operation, UsersOperation
from lazyarr.scheduler.window import Shape, Window


class Source(Enum):
    """Nodes without parents."""

    INPUT = "input"  # stored in a buffer
    SCALAR = "scalar"  # one number, passed to kernels as an argument
    IOTA = "iota"  # 0, 1, 2, ...
    EMPTY = "empty"  # no values yet

    __hash__ = object.__hash__  # Enum's own is Python code, and plans are looked up by hash


INPUT, SCALAR, IOTA, EMPTY = Source.INPUT, Source.SCALAR, Source.IOTA, Source.EMPTY


class Map(NamedTuple):
    """A row of `OPERATIONS` or the user's own, element by element. Each parent has the node's shape, or is 0-d."""

    name: str
    users: UsersOperation | None = None

    @property
    def operation(self) -> Operation:
        return self.users or OPERATIONS[self.name]


class View(NamedTuple):
    """A window onto the parent. In a program, a `movable` one takes its offset from the run."""

    window: Window
    movable: bool = False


class Reduce(NamedTuple):
    """A row of `REDUCTIONS` over some ascending axes, which are dropped. The parent is not empty."""

    name: str
    axes: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Slide:
    """A reduction of the product of its one or two parents, each read at affine indices: a convolution, or pooling.

    Its loops are the node's axes, and then the `folded` ones. `indices` has, for each axis of each parent, a window
    over those loops. Outside its bounds a parent is `padding`. As in BLAS, a product may be fused with its sum.
    """

    name: str
    folded: Shape
    indices: tuple[tuple[Window, ...], ...]

    def padding(self, dtype: DType) -> complex:
        if self.name == "sum" or dtype.kind in "bu":
            return 0
        return {"f": -math.inf, "c": complex(-math.inf, -math.inf)}.get(dtype.kind) or int(numpy.iinfo(dtype).min)


@dataclass(frozen=True, slots=True)
class Choice:
    """Its two parents are equal. The first is quicker to compute, and the second takes less memory."""


class Gather(NamedTuple):
    """A window onto the first parent, each element of it moved on by the second parent's."""

    window: Window


class Update(NamedTuple):
    """The first parent, with the second written to a window of it.

    A third parent moves each element's place, as in `Gather`; where places repeat, the last write stays.
    With a ufunc to `combine` them, every write counts, as in `numpy.add.at`. Only adding runs in a kernel.
    """

    window: Window
    combine: numpy.ufunc | None = None


@dataclass(frozen=True, slots=True)
class Library:
    """A routine that is called and never fused, such as `matmul`.

    An expensive one's value is kept the first time that it is computed, if anything can still reach it.
    """

    name: str
    options: tuple[tuple[str, Any], ...] = ()
    is_expensive: bool = False
    spelling: str = ""  # of options that may be equal and yet differ, as 1 and float32(1) do
    # For each matrix of a product. BLAS rounds by the layout, which must not depend on which views are still pending.
    by_columns: tuple[bool, ...] = ()


Primitive = Source | Map | View | Reduce | Slide | Choice | Gather | Update | Library
