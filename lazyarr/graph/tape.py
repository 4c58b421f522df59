"""The record from which derivatives are taken.

A node that depends on a tape's arguments has a mark on that tape. Marks link to each other, and hold only the values
that their derivatives need, so they outlast evaluation and pin little. Every operation makes one, so `Mark`
and `Tape` are in the core.

Nothing can follow a value once it has been *read* as a plain number or a NumPy array. Whatever is marked after that may
have been made from it, and so has no known derivative.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from lazyarr.core import DETACH, Node, Tape, hooks
from lazyarr.core import tapes_of as tapes_of
from lazyarr.core.callers import caller, users_line
from lazyarr.graph.sealing import is_sealed
from lazyarr.runtime.cell import in_buffer
from lazyarr.scheduler.origin import Origin
from lazyarr.scheduler.primitives import EMPTY, INPUT, Map

SAME, CAST = Map("positive"), Map("cast")


def twin(node: Node, origin: Origin, off: Collection[Tape] = ()) -> Node:
    """A new node of the same value, at no cost, which the tapes in `off` do not see."""
    node = in_buffer(node.settled())
    if node.op is INPUT:
        new = Node(EMPTY, (), node.shape, node.dtype, node.origin).store(dict(node.buffers))
        new.device, new.label = node.device, node.label
        new.inherit_marks(SAME, [node])
    else:
        new = Node(CAST, (node,), node.shape, node.dtype, origin)
    if off and new.marks:
        new.marks = tuple([mark for mark in new.marks if mark.tape not in off])
    return new


def detached(node: Node, origin: Origin) -> Node:
    """A twin that no tape sees, even if a template stamps it out for a marked operand."""
    if node.stored:
        return twin(node, origin, tapes_of([node]))
    return Node(DETACH, (node,), node.shape, node.dtype, origin)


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
