"""A call that a recipe refuses goes to NumPy, which has the last word: its own error, or else its answer."""

from __future__ import annotations

from traceback import walk_tb
from typing import Any

from numpy.linalg import LinAlgError

from lazyarr import trees
from lazyarr.devices import settings
from lazyarr.graph.array import Array
from lazyarr.graph.tape import tapes_of
from lazyarr.interop import fallback
from lazyarr.interop.fallback import Function
from lazyarr.runtime.sources import is_streamed

REFUSALS = TypeError, ValueError, IndexError, AttributeError, OverflowError, ZeroDivisionError
MAX_ASKED_BYTES = 64 << 20


def ask_numpy(refusal: Exception, numpys: Function, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """The error has NumPy's type. It has the recipe's words and NumPy's, which programs may look for."""
    is_final = isinstance(refusal, LinAlgError) or hasattr(refusal, "is_past_a_limit") or settings.refuse_fallbacks()
    if is_final or not _is_own(refusal) or not _can_ask((args, options)):
        raise refusal
    try:
        return fallback.instead(numpys, args, options)
    except REFUSALS as error:
        chosen = refusal if isinstance(refusal, type(error)) else error
        ours, theirs = str(refusal), str(error)
        chosen.args = (ours if theirs in ours else f"{ours}\nNumPy: {theirs}",)
    raise chosen from chosen.__cause__


def _is_own(error: Exception) -> bool:
    """Not if it comes from the user's code, which must not run twice, or from a signal's handler."""
    homes = {str(frame.f_globals.get("__name__")).partition(".")[0] for frame, _ in walk_tb(error.__traceback__)}
    return homes <= {"lazyarr", "numpy", "inspect", "functools"}


def _can_ask(given: Any) -> bool:
    """Not if that would lose a derivative, or evaluate much, most likely just for the wording of an error."""
    try:
        arrays = [x for x in trees.leaves(given) if isinstance(x, Array)]
    except ValueError:  # a list that holds itself
        return False
    nodes = {x._cell.node for x in arrays}
    if tapes_of(list(nodes)) or any(map(is_streamed, nodes)):
        return False
    return sum(max(x.nbytes, x._cell.node.nbytes) for x in arrays) <= MAX_ASKED_BYTES
