"""`checkpoint`. A pending graph is its own recipe, so the tape gets a second copy of it, which only the backward
pass evaluates. The function itself runs once, whatever it reads, writes or draws."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

from lazyarr import trees
from lazyarr.core import Mark, Node, ancestry
from lazyarr.core import tapes as in_use
from lazyarr.graph.array import Array
from lazyarr.runtime import flush
from lazyarr.scheduler.operations import BOOL
from lazyarr.transforms.derivatives.stretches import PAUSE

WORTH_DROPPING = 1 << 18  # bytes of the values that a call's derivatives need


def checkpoint(f: Callable[..., Any]) -> Callable[..., Any]:
    """A function like `f`, whose inner values are not kept for the backward pass, but computed again there.

    That trades time for memory under `grad`. `f` itself runs once for each call, and its arguments and results are
    evaluated when it returns. A call whose inner values take under 256 KiB is left as it is.
    """

    @wraps(f)
    def checkpointed(*args: Any, **options: Any) -> Any:
        tape = next((each for each in reversed(in_use.get()) if each.is_recording), None)
        if tape is None:
            return f(*args, **options)
        start = len(tape.marks)
        result = f(*args, **options)
        if _detach(tape.marks[start:]):
            tape.marks.insert(start, Mark(tape, PAUSE, (), BOOL, None))
            flush.try_to_store(*(x._cell.node for x in trees.leaves((result, args, options)) if isinstance(x, Array)))
        return result

    return checkpointed


def _detach(marks: list[Mark]) -> bool:
    """Give the marks pending copies of their values, unless those are small."""
    needed = list(dict.fromkeys(node for mark in marks for node in mark.values if node))
    if sum(node.nbytes for node in needed) < WORTH_DROPPING:
        return False
    copies: dict[Node, Node] = {}
    for node in ancestry(needed):
        copies[node] = node if node.stored else node.again(tuple([copies[parent] for parent in node.parents]))
    for mark in marks:
        mark.values = tuple([node and copies[node] for node in mark.values])
    return True
