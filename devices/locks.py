"""Locks that a forked child can use, and a way to finish a few lines under Ctrl-C."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


def at_fork(**handlers: Callable[[], Any]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**handlers)


_loaded_before_fork: set[str] = set()
at_fork(after_in_child=lambda: _loaded_before_fork.update(sys.modules))

inherited = _loaded_before_fork.__contains__  # whether a module came with a fork


def fork_safe_lock() -> threading.RLock:
    """A lock that no other thread holds at a fork. Make only a fixed number: they are never freed."""
    lock = threading.RLock()
    at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold back Ctrl-C until the block has ended."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGINT) is None:
        yield
        return
    arrived: list[int] = []
    handler = signal.signal(signal.SIGINT, lambda number, frame: arrived.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if arrived:
            signal.raise_signal(signal.SIGINT)
