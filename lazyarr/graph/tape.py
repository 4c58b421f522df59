"""The record from which derivatives are taken.

A node that depends on a tape's arguments has a mark on that tape. Marks link to each other, and hold only the values
that their derivatives need, so they outlast evaluation and pin little.

Nothing can follow a value once it has been *read* as a plain number or a NumPy array. Whatever is marked after that may
have been made from it, and so has no known derivative.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from lazyarr.core import Node, hooks
from lazyarr.core.callers import caller, users_line
from lazyarr.graph.sealing import is_sealed
from lazyarr.runtime.cell import in_buffer
from lazyarr.scheduler.operations import DType, native
from lazyarr.scheduler.origin import Origin
from lazyarr.scheduler.primitives import EMPTY, INPUT, Map, Primitive
from lazyarr.scheduler.window import Shape

_numbers = count()

SAME = Map("positive")

# Of an operation and which operands are marked: the positions of those that its derivative needs, with the result
# last. None if the derivative is zero.
Needs = Callable[[Primitive, tuple[bool, ...]], Collection[int] | None]


@dataclass(eq=False, slots=True)
class Mark:
    """`op` is a primitive; a function `(cotangent, sums)` that passes a cotangent on; or, for a step without a
    derivative, its name."""

    tape: Tape
    op: Any
    shape: Shape
    dtype: DType
    origin: Origin | None
    follows_a_read: bool = False
    parents: tuple[Mark | None, ...] = ()
    values: tuple[Node | None, ...] = ()

    def forget(self) -> None:
        """A mark that is reached even so has escaped from where it was valid."""
        self.op, self.parents, self.values = "a value that leaked from an earlier derivative", (), ()


class Tape:
    def __init__(self, needs: Needs) -> None:
        self._needs = needs
        self.marks: list[Mark] = []
        self.number = next(_numbers)  # a later tape is inside an earlier one
        self.is_recording = False
        self.read_at: Origin | None = None  # where a marked value first became a plain number or array

    def mark_of(self, node: Node) -> Mark | None:
        return next((mark for mark in node.marks if mark.tape is self), None)

    def note(self, node: Node, op: Primitive, operands: Sequence[Node]) -> None:
        """Call this on a new node with a marked operand."""
        parents = tuple(map(self.mark_of, operands))
        needed = self._needs(op, tuple([parent is not None for parent in parents]))
        if needed is not None:
            mark = self.add(node, op)
            mark.parents = parents
            mark.values = tuple([each if place in needed else None for place, each in enumerate((*operands, node))])

    def add(self, node: Node, op: Any) -> Mark:
        mark = Mark(self, op, node.shape, native(node.dtype), node.origin, self.read_at is not None)
        node.marks += (mark,)
        self.marks.append(mark)
        return mark

    def clear(self) -> None:
        for mark in self.marks:
            mark.forget()
        self.marks.clear()


def tapes_of(nodes: Sequence[Node]) -> list[Tape]:
    return list(dict.fromkeys(mark.tape for node in nodes for mark in node.marks if mark.tape.is_recording))


def twin(node: Node, origin: Origin, off: Collection[Tape] = ()) -> Node:
    """A new node of the same value, at no cost, which the tapes in `off` do not see."""
    node = in_buffer(node.settled())
    if node.op is INPUT:
        new = Node(EMPTY, (), node.shape, node.dtype, node.origin).store(dict(node.buffers))
        new.device, new.label = node.device, node.label
        new.inherit_marks(SAME, [node])
    else:
        new = Node(Map("cast"), (node,), node.shape, node.dtype, origin)
    new.marks = tuple([mark for mark in new.marks if mark.tape not in off])
    return new


def without_derivative(node: Node, sources: Sequence[Node], name: str) -> Node:
    """A result that NumPy made from these nodes. A cotangent that reaches it raises an error."""
    recording = tapes_of(sources) if node.dtype.kind in "fc" else []
    if recording:
        node = twin(node, origin := caller(name), recording)
        node.origin = origin
        for tape in recording:
            tape.add(node, f"{name}, which falls back to NumPy,")
    return node


def note_read(nodes: Sequence[Node], name: str | None = None) -> None:
    for tape in tapes_of(nodes):
        if tape.read_at is None:
            code, instruction, _, number = users_line() or caller("read")
            tape.read_at = code, instruction, name or "", number


def note_handed(nodes: Sequence[Node], function: Any, name: str) -> None:
    """Of values that the user's function gets as NumPy's. Its result is for the caller to mark."""
    if tapes_of(nodes) and not is_sealed(function):
        note_read(nodes, name)


hooks.note_read = note_read
