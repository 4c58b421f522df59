"""The claims by which an evaluation keeps other threads off some nodes while it runs.

Nobody else may compute with an input that is being overwritten, or with a result on its way from one. Inputs that are
being moved are claimed too, so that threads do not each make a copy.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence

from lazyarr.core import Node, claimed, graph_lock, hooks
from lazyarr.devices.interrupts import uninterrupted
from lazyarr.devices.locks import at_fork

_changed = threading.Condition(graph_lock)  # never entered itself: Ctrl-C could come between it and its lock
_waiting_forks: set[int] = set()  # by thread


class Claim:
    """Made under the lock. It holds back Ctrl-C, since one that was left behind would hold up every later eval."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes, self._shield = nodes, uninterrupted().__enter__()
        claimed.update(nodes)

    def release(self) -> None:
        with graph_lock:
            claimed.difference_update(self._nodes)
            _changed.notify_all()
        self._shield.__exit__()


def are_free(nodes: Sequence[Node]) -> bool:
    """A fork that could go ahead goes first, or a loop of evaluations would starve it."""
    return claimed.isdisjoint(nodes) if claimed else not _waiting_forks


wait, release = _changed.wait, _changed.notify_all
hooks.wait_for = wait


def _before_fork() -> None:
    graph_lock.acquire()
    try:
        _waiting_forks.add(threading.get_ident())
        _changed.wait_for(lambda: not claimed)
    finally:
        _waiting_forks.discard(threading.get_ident())
        _changed.notify_all()


def _in_child() -> None:
    _waiting_forks.clear()
    graph_lock.release()


at_fork(before=_before_fork, after_in_parent=graph_lock.release, after_in_child=_in_child)
