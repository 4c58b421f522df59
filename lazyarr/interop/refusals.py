"""A call that a recipe refuses goes to NumPy, which has the last word: its own error, or else its answer."""

from __future__ import annotations

from traceback import walk_tb
from typing import Any

from numpy.linalg import LinAlgError

from lazyarr import trees
from lazyarr.devices import settings
from lazyarr.graph.array import Array
from lazyarr.graph.evaluation import WHOLE_BYTES
from lazyarr.graph.tape import tapes_of
from lazyarr.interop import fallback
from lazyarr.interop.fallback import Function
from lazyarr.runtime.sources import is_streamed

REFUSALS = TypeError, ValueError, IndexError, AttributeError, OverflowError, ZeroDivisionError


def ask_numpy(refusal: Exception, numpys: Function, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """NumPy's error gets the recipe's as a note, since that mostly names more of the shapes."""
    if isinstance(refusal, LinAlgError) or settings.refuse_fallbacks() or not _is_own(refusal):
        raise refusal
    if not _can_ask((args, options)):
        raise refusal
    try:
        return fallback.instead(numpys, args, options)
    except REFUSALS as error:
        if error.__context__ is refusal:
            error.__context__ = None
        if str(error) not in str(refusal):
            error.add_note(str(refusal))
        raise


def _is_own(error: Exception) -> bool:
    """Not if it comes from the user's code, which must not run twice, or from a signal's handler."""
    homes = {str(frame.f_globals.get("__name__")).partition(".")[0] for frame, _ in walk_tb(error.__traceback__)}
    return homes <= {"lazyarr", "numpy", "inspect", "functools"}


def _can_ask(given: Any) -> bool:
    """Not if that would lose a derivative, or evaluate much, most likely just for the wording of an error."""
    try:
        nodes = {x._cell.node for x in trees.leaves(given) if isinstance(x, Array)}
    except ValueError:  # a list that holds itself
        return False
    if tapes_of(list(nodes)) or any(map(is_streamed, nodes)):
        return False
    return sum(node.nbytes for node in nodes if not node.stored) <= WHOLE_BYTES
