"""The kinds of node. Every node's value is C-ordered; only a `Window` says anything about layout."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy

from lazyarr.scheduler.operations import OPERATIONS, Operation, UsersOperation
from lazyarr.scheduler.window import Window


class Source(Enum):
    """Nodes without parents."""

    INPUT = "input"  # stored in a buffer
    SCALAR = "scalar"  # one number, passed to kernels as an argument
    IOTA = "iota"  # 0, 1, 2, ...
    EMPTY = "empty"  # no values yet

    __hash__ = object.__hash__  # Enum's own is Python code, and plans are looked up by hash


INPUT, SCALAR, IOTA, EMPTY = Source.INPUT, Source.SCALAR, Source.IOTA, Source.EMPTY


@dataclass(frozen=True, slots=True)
class Map:
    """A row of `OPERATIONS` or the user's own, element by element. Each parent has the node's shape, or is 0-d."""

    name: str
    users: UsersOperation | None = None

    @property
    def operation(self) -> Operation:
        return self.users or OPERATIONS[self.name]


@dataclass(frozen=True, slots=True)
class View:
    """A window onto the parent. In a program, a `movable` one takes its offset from the run."""

    window: Window
    movable: bool = False


@dataclass(frozen=True, slots=True)
class Reduce:
    """A row of `REDUCTIONS` over some ascending axes, which are dropped. The parent is not empty."""

    name: str
    axes: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Gather:
    """A window onto the first parent, each element of it moved on by the second parent's."""

    window: Window


@dataclass(frozen=True, slots=True)
class Update:
    """The first parent, with the second written to a window of it.

    A third parent moves each element's place, as in `Gather`; where places repeat, the last write stays.
    With a ufunc to `combine` them, every write counts, as in `numpy.add.at`. Only adding runs in a kernel.
    """

    window: Window
    combine: numpy.ufunc | None = None


@dataclass(frozen=True, slots=True)
class Library:
    """A routine that is called and never fused, such as `matmul`. The user's own is a host step.

    A `dear` one's value is kept the first time that it is computed, if anything can still reach it.
    """

    name: str
    options: tuple[tuple[str, Any], ...] = ()
    is_users: bool = False
    is_dear: bool = False
    spelling: str = ""  # of options that may be equal and yet differ, as 1 and float32(1) do


Primitive = Source | Map | View | Reduce | Gather | Update | Library
