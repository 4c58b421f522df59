"""Other people's code is called from one thread at a time: netCDF4, for one, crashes on two calls at once."""

from __future__ import annotations

import gc
import sys
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from lazyarr.devices.interrupts import atomic, setting
from lazyarr.devices.locks import at_fork, fork_safe_lock

COLLECTION_SECONDS = 2  # the longest wait for one, whose finalizers may be waiting for this thread

_own: ContextVar[threading.Lock | None] = ContextVar("lazyarr_turns", default=None)
_shared = threading.Lock()

_pausing = fork_safe_lock()
_pauses: list[bool] = []  # for each that is under way: whether the collector was on before it
_phases = OrderedDict.fromkeys(["start", "stop"])  # of the collector, with its latest last
_note_phase: Any = _phases.move_to_end  # a callback that is written in Python would swallow a Ctrl-C


def apart() -> AbstractContextManager[None]:
    """The block, and the threads that get its context, take turns only with each other."""
    return setting({_own: threading.Lock()})


@contextmanager
def turn() -> Iterator[None]:
    """The block may evaluate arrays, whose reads then take turns within its own."""
    with ExitStack() as stack:
        with atomic():  # until the block is apart, a handler that read a source would wait for this very turn
            stack.enter_context(_own.get() or _shared)
            stack.enter_context(apart())
            if "netCDF4" in sys.modules:
                stack.enter_context(_uncollected())
        try:
            yield
        finally:
            with atomic():
                stack.close()


@contextmanager
def _uncollected() -> Iterator[None]:
    """The garbage collector closes a netCDF file that was left open, in any thread and out of turn."""
    with _pausing:
        if _note_phase not in gc.callbacks:
            gc.callbacks.append(_note_phase)
        _pauses.append(gc.isenabled())
        gc.disable()
    try:
        deadline = time.monotonic() + COLLECTION_SECONDS
        while list(_phases)[-1] == "start" and time.monotonic() < deadline:
            time.sleep(0.001)
        yield
    finally:
        with _pausing:
            if _pauses and _pauses.pop():
                gc.enable()


def _start_afresh() -> None:
    """The thread whose turn it was does not exist in a child."""
    global _shared
    _shared = threading.Lock()
    _own.set(None)
    if any(_pauses):
        gc.enable()
    _pauses.clear()


at_fork(after_in_child=_start_afresh)
