"""The one kernel form that every device runs.

    for each point of the outer loops, in parallel:
        for each pass, in order:
            for each point of the pass's loops: compute, fold, store
        compute and store what is left

A `Kernel` is structure alone. A `Launch` adds extents, strides and the slots to read, so one
compiled kernel serves every size, offset and scalar.
"""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from enum import IntEnum
from math import prod
from typing import NamedTuple

from lazyarr.scheduler.cached import cached_property
from lazyarr.scheduler.operations import OPERATIONS, DType, Operation, UsersOperation

OWNED_ROW_BYTES = 4096  # for each thread beyond the first; shorter rows took longer in two threads than in one


class Stride(IntEnum):
    """All that a kernel knows, when it is compiled, of how an access moves along a loop."""

    ZERO = 0
    ONE = 1
    OTHER = 2

    @staticmethod
    def of(stride: int) -> Stride:
        return Stride(stride) if stride in (0, 1) else Stride.OTHER


@dataclass(frozen=True)
class Load:
    """An element of an access; `moved_by` names a value to add to its position.

    Where the position of one of the accesses in `guards` is negative, nothing is read, and the value is `padding`.
    """

    dtype: DType
    access: int
    moved_by: int | None = None
    guards: tuple[int, ...] = ()
    padding: complex = 0


@dataclass(frozen=True)
class Position:
    """An access's position itself, as an integer."""

    dtype: DType
    access: int


@dataclass(frozen=True)
class Argument:
    dtype: DType
    scalar: int


@dataclass(frozen=True)
class Apply:
    """A row of `OPERATIONS`, or for a device that `links` them, a function of the user's."""

    dtype: DType
    name: str
    args: tuple[int, ...]
    users: UsersOperation | None = None

    @property
    def operation(self) -> Operation:
        return self.users or OPERATIONS[self.name]


@dataclass(frozen=True)
class Fold:
    """A row of `REDUCTIONS` over one pass: of a value, and for `argmax` or `argmin` its position too."""

    dtype: DType
    name: str
    args: tuple[int, ...]


Value = Load | Position | Argument | Apply | Fold


def operands(value: Value) -> tuple[int, ...]:
    """The values that must be at hand where this one is computed. A fold's are met in its pass."""
    if isinstance(value, Load) and value.moved_by is not None:
        return (value.moved_by,)
    return value.args if isinstance(value, Apply) else ()


def accesses(value: Value) -> tuple[int, ...]:
    """Those that move the value along their loops."""
    if isinstance(value, Load):
        return value.access, *value.guards
    return (value.access,) if isinstance(value, Position) else ()


class Store(NamedTuple):
    value: int
    access: int
    moved_by: int | None = None


class Pass(NamedTuple):
    """Nested loops; a kernel's last pass has none.

    `values` are those that it needs, operands first. It `recalls` some from the scratch access
    to which an earlier pass stored them.
    """

    loops: tuple[int, ...]
    values: tuple[int, ...]
    recalls: dict[int, int]
    folds: tuple[int, ...]
    stores: tuple[Store, ...]


class Sliding(NamedTuple):
    """Hints about the pass of a convolution or of pooling, which shares its kernel with no other.

    A `brief` one is too short to cut, or to lose accuracy in. In a `wide` one, rows lie side by side in long runs.
    One with a `panel` sums the product of two loads, of which the second has no guards, and stays put along some outer
    loop. The last outer loop is best taken that many points at a time. Along it the first load stays put, which makes
    a `tiled` kernel; or else it moves by one, and the loop is a whole number of panels. If the second stays put
    for only a few points, `few_rows` says how many.
    """

    brief: bool = False
    wide: bool = False
    tiled: bool = False
    panel: int = 0
    few_rows: int = 0


PLAIN = Sliding()


@dataclass(frozen=True)
class Kernel:
    """Loops are numbered, the `outer` ones first; `accesses` has a `Stride` for each.

    In a kernel that works `across` rows, neighbouring points of the last outer loop are neighbours in
    memory; otherwise those of each pass's last loop are. An `ordered` one must keep its stores in order,
    and if it `accumulates`, they add to what is there. Accesses in `scratch` are private to a row.
    As a hint, `interleaved` has an access, a loop and its stride, where that steps over an array's short last axis.
    Values are always in the machine's byte order, and the memory of a `swapped` access is in the other.
    One that `orders_sums` adds floats as `sums` lays down. An `owned` one is ordered, and its one store writes long,
    contiguous rows along the last loop, each moved as a whole; so threads can share it by where the rows land.
    """

    loops: int
    outer: int
    accesses: tuple[tuple[Stride, ...], ...]
    scratch: tuple[int, ...]
    values: tuple[Value, ...]
    passes: tuple[Pass, ...]
    across: bool
    ordered: bool
    accumulates: bool = False
    sliding: Sliding = PLAIN
    interleaved: tuple[tuple[int, int, int], ...] = ()
    swapped: tuple[int, ...] = ()
    orders_sums: bool = False
    owned: bool = False

    @property
    def divisible(self) -> bool:
        """Whether the one pass may be cut into chunks, each folded apart and then combined."""
        return len(self.passes) == 2 and bool(self.passes[0].folds) and not self.sliding.brief

    @property
    def scalar_dtypes(self) -> list[DType]:
        """In the order of a launch's `scalars`."""
        dtypes = {value.scalar: value.dtype for value in self.values if isinstance(value, Argument)}
        return [dtypes[number] for number in range(len(dtypes))]

    @cached_property
    def may_fail(self) -> bool:
        return any(isinstance(value, Apply) and value.operation.may_fail(value.dtype) for value in self.values)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(repr(self).encode()).hexdigest()


class Place(NamedTuple):
    """Where an access points, in elements: into a value's buffer, or nowhere for a position or scratch.

    `moved_by` names the movable view whose offset is to be added.
    """

    value: int | None
    itemsize: int
    offset: int
    strides: tuple[int, ...]
    moved_by: int | None = None


@dataclass(frozen=True, eq=False)
class Launch:
    """A kernel with its sizes and slots. Scratch places count from the start of `scratch_bytes`.

    `cost` estimates the whole launch in additions. `sources` has the program's value behind each of the
    kernel's, to name the operation that failed. A kernel that `orders_sums` takes its `chunk` from here.
    """

    kernel: Kernel
    extents: tuple[int, ...]
    places: tuple[Place, ...]
    scalars: tuple[int, ...]
    scratch_bytes: int
    cost: int
    sources: tuple[int, ...]
    chunk: int = 0

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        """The extents, and then each stride of class OTHER."""
        return *self.extents, *(stride for place in self.places for stride in place.strides if stride not in (0, 1))

    @cached_property
    def points(self) -> int:
        """Of the outer loops."""
        return prod(self.extents[: self.kernel.outer])
