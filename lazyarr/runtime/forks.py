"""A fork waits until no evaluation has a claim, since its thread would not be there to end it in the child."""

from __future__ import annotations

import threading
import time
from functools import partial

from lazyarr.core import claimed, graph_lock
from lazyarr.devices.locks import at_fork

_waiting: set[int] = set()  # by thread


def is_due() -> bool:
    """A fork that could go ahead goes first, or a loop of evaluations would starve it."""
    return bool(_waiting) and not claimed


def give_way() -> None:
    time.sleep(0.001)


def _before_fork() -> None:
    graph_lock.__enter__()
    try:
        _waiting.add(threading.get_ident())
        while claimed:
            next(iter(claimed.values())).wait()
    finally:
        _waiting.discard(threading.get_ident())


_unlock = partial(graph_lock.__exit__, None, None, None)
at_fork(before=_before_fork, after_in_parent=_unlock, after_in_child=_unlock)
at_fork(after_in_child=_waiting.clear)
