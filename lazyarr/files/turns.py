"""Other people's code is called from one thread at a time: netCDF4, for one, crashes on two calls at once."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from lazyarr.devices.locks import at_fork

_own: ContextVar[threading.Lock | None] = ContextVar("lazyarr_turns", default=None)
_shared = threading.Lock()


@contextmanager
def apart() -> Iterator[None]:
    """The block, and the threads that get its context, take turns only with each other."""
    token = _own.set(threading.Lock())
    try:
        yield
    finally:
        _own.reset(token)


@contextmanager
def turn() -> Iterator[None]:
    """The block may evaluate arrays, whose reads then take turns within its own."""
    with _own.get() or _shared, apart():
        yield


def _start_afresh() -> None:
    """The thread whose turn it was does not exist in a child."""
    global _shared
    _shared = threading.Lock()
    _own.set(None)


at_fork(after_in_child=_start_afresh)
