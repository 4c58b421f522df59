"""Arrays that are too large to hand to NumPy: a fallback then takes a form that works in pieces, or is refused."""

from __future__ import annotations

from typing import Any

from lazyarr.core.callers import at_users_line, caller
from lazyarr.graph import evaluation
from lazyarr.graph.arguments import Unsupported
from lazyarr.graph.array import Array
from lazyarr.interop.forms import IN_PIECES, are_plain
from lazyarr.runtime import limits
from lazyarr.runtime.runner import OverLimit
from lazyarr.runtime.small import blamed
from lazyarr.runtime.sources import is_streamed
from lazyarr.scheduler.table import format_bytes

APPETITE = 3  # times its arguments, that a function of NumPy's is taken to need under a limit that the user has set
SHARE = 8  # of such a limit, that an argument may take before pieces are better


def is_too_large(x: Array, nbytes: int | None = None) -> bool:
    """To be read whole; or for so many bytes to be made from it."""
    node, limit = x._cell.node, limits.chosen()
    most = evaluation.WHOLE_BYTES if limit is None else min(evaluation.WHOLE_BYTES, limit // SHARE)
    return (x.nbytes if nbytes is None else nbytes) > most and not node.marks and is_streamed(node)


def in_pieces(function: Any, args: tuple[Any, ...], options: dict[str, Any], lazy: list[Array]) -> list[Any]:
    """The result in a list, or none if NumPy is to run the call."""
    pending = [x for x in lazy if not x.evaluated]
    if not any(map(is_too_large, pending)):
        return []
    if function in IN_PIECES and are_plain(args, options, lazy):
        try:
            return [IN_PIECES[function](*args, **options)]
        except Unsupported:
            pass
    needed = sum(x.nbytes for x in pending) * (1 if limits.chosen() is None else APPETITE)
    if needed > (limit := limits.usual_limits()[1]):
        why = f"it falls back to NumPy, which takes its arguments whole and needs about {format_bytes(needed)}"
        way = "Run it block by block with `map_blocks`, give it a part of the array, or raise the limit"
        error = OverLimit(f"{why} ({needed:,} bytes), over the memory limit of {format_bytes(limit)}. {way}")
        code, instruction, _, number = at_users_line(caller(function.__name__))
        raise blamed((code, instruction, function.__name__, number), None, error)
    return []
