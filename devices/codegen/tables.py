"""Tables of what each point of a nest of loops adds to some accesses, so that one flat loop can walk the nest."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from lazyarr.devices.codegen.cursors import Cursors
from lazyarr.devices.codegen.scope import Scope
from lazyarr.devices.codegen.tiling import TABLE_PITCH, TABLE_SLACK
from lazyarr.devices.codegen.values import I64, Pointer, Value, Variable, intrinsic, where

INDEX_LANES = 8


def indices(cursors: Cursors, loops: Sequence[int], position: Value) -> dict[int, Value]:
    """Of each loop, at a flat position in their nest."""
    found = {}
    for loop in loops[:0:-1]:
        found[loop], position = position % cursors.extents[loop], position / cursors.extents[loop]
    return found | dict.fromkeys(loops[:1], position)


class Table:
    """Its last entry repeats through the slack."""

    def __init__(self, cursors: Cursors, loops: Sequence[int], accesses: Iterable[int], home: Pointer) -> None:
        self._cursors, self._loops = cursors, loops
        self.moves = {access: home + TABLE_PITCH * place for place, access in enumerate(accesses)}

    def fill(self, first: Value, count: Value) -> None:
        """With the points from `first` on: a line of the last loop at a time, the others counting like an odometer."""
        function, extents, strides = self._cursors.function, self._cursors.extents, self._cursors.strides
        if not self._loops:
            for moves in self.moves.values():
                moves.store(function.constant(0, I64, TABLE_SLACK))
            return
        *leading, last = self._loops
        counters = {loop: Variable(index) for loop, index in indices(self._cursors, self._loops, first).items()}
        ramps = {access: function.lane_numbers(INDEX_LANES) * strides[access][last] for access in self.moves}
        filled = Variable(function.index(0))
        with function.repeat() as again:
            at, done = {loop: counter.get() for loop, counter in counters.items()}, filled.get()
            starts = {n: sum((at[j] * strides[n][j] for j in self._loops), function.index(0)) for n in self.moves}
            length = intrinsic("smin", extents[last] - at[last], count - done)
            with function.loop(0, length, INDEX_LANES) as step:
                for access, moves in self.moves.items():
                    (moves + (done + step)).store(ramps[access] + (starts[access] + step * strides[access][last]))
            counters[last].set(0)
            carry = function.index(1)
            for loop in reversed(leading):
                is_over = (at[loop] + carry).eq(extents[loop])
                counters[loop].set(where(is_over, 0, at[loop] + carry))
                carry = is_over.to(I64)
            filled.set(done + length)
            again.set(done + length < count)
        for moves in self.moves.values():
            (moves + count).store((moves + (count - 1)).load().spread(TABLE_SLACK))

    def at(self, access: int, point: Value, lanes: int = 1) -> Value:
        return (self.moves[access] + point).load(lanes)

    def enter(self, scope: Scope, point: Value) -> Scope:
        inner = scope.inner()
        inner.cursors, inner.bound = list(scope.cursors), scope.bound | set(self._loops)
        for access in self.moves:
            inner.cursors[access] += self._cursors.in_parts(access, self.at(access, point))
        return inner

    def least(self, access: int) -> Value:
        return self._cursors.least(access, self._loops)
