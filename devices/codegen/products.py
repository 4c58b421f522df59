"""A kernel with a `panel` as a batch of matrix products, for the shapes of loops that run it."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from lazyarr.devices.codegen.folds import State
from lazyarr.devices.codegen.values import Value, intrinsic
from lazyarr.scheduler.kernel import Apply, Fold, Kernel, Launch, Load


class Product(NamedTuple):
    """The last outer loop gives the columns, those along which `right` stays put the rows, and any others a batch."""

    left: Load
    right: Load
    batch: tuple[int, ...]
    rows: tuple[int, ...]
    column: int

    @staticmethod
    def of(kernel: Kernel) -> Product:
        fold = kernel.values[kernel.passes[0].folds[0]]
        assert isinstance(fold, Fold)
        term = kernel.values[fold.args[0]]
        assert isinstance(term, Apply)
        left, right = (kernel.values[arg] for arg in term.args)
        assert isinstance(left, Load) and isinstance(right, Load)
        moves, column = kernel.accesses[right.access], kernel.outer - 1
        batch, rows = (tuple(loop for loop in range(column) if bool(moves[loop]) == kind) for kind in (True, False))
        return Product(left, right, batch, rows, column)

    @property
    def parts(self) -> int:
        """The real numbers in an element."""
        return 1 + (self.left.dtype.kind == "c")

    @staticmethod
    def terms(launch: Launch) -> int:
        return prod(launch.extents[loop] for loop in launch.kernel.passes[0].loops)

    def sizes(self, launch: Launch) -> tuple[int, int, int]:
        """Of the batch, the rows and the columns."""
        batch, rows = (prod(launch.extents[loop] for loop in loops) for loops in (self.batch, self.rows))
        return batch, rows, launch.extents[self.column]


def multiply_add(sums: State, a: Sequence[Value], b: Sequence[Value]) -> State:
    """Of the parts of real or complex numbers."""

    def add(total: Value, x: Value, y: Value) -> Value:
        return intrinsic("fmuladd", x.spread(y.lanes), y, total)

    if len(sums) == 1:
        return (add(sums[0], a[0], b[0]),)
    return add(add(sums[0], a[0], b[0]), -a[1], b[1]), add(add(sums[1], a[0], b[1]), a[1], b[0])


def added(one: State, other: State) -> State:
    return tuple(map(operator.add, one, other))
