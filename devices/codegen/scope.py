"""What a kernel knows at one place in its loops, and what it carries out of a branch."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from lazyarr.devices.codegen.access import Lanes
from lazyarr.devices.codegen.complexes import Number
from lazyarr.devices.codegen.folds import State
from lazyarr.devices.codegen.values import (
    Pointer,
    Value,
    Variable,
)


@dataclass
class Scope:
    """What is known at one depth of the loops: values, and each access moved along the `bound` loops."""

    values: dict[int, Number]
    cursors: list[Pointer | Value]
    bound: frozenset[int] = frozenset()
    lanes: Lanes | None = None
    is_guarded: bool = True  # if not, every guard is known to hold

    def inner(self) -> Scope:
        """For a block, whose values are not seen after it."""
        return Scope(dict(self.values), self.cursors, self.bound, self.lanes, self.is_guarded)

    def real(self, number: int) -> Value:
        value = self.values[number]
        assert isinstance(value, Value)
        return value

    def position(self, access: int) -> Value:
        cursor = self.cursors[access]
        assert isinstance(cursor, Value)
        return cursor

    def pointer(self, access: int) -> Pointer:
        cursor = self.cursors[access]
        assert isinstance(cursor, Pointer)
        return cursor

    @property
    def width(self) -> int:
        return self.lanes.width if self.lanes else 1


class Results:
    """The states of a pass's folds, which may be set in a branch."""

    def __init__(self, first: Iterable[State]) -> None:
        self._variables = [list(map(Variable, state)) for state in first]

    def get(self) -> list[State]:
        return [tuple(variable.get() for variable in each) for each in self._variables]

    def set(self, states: Iterable[State]) -> None:
        for variables, state in zip(self._variables, states, strict=True):
            for variable, part in zip(variables, state, strict=True):
                variable.set(part)
