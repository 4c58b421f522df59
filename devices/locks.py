"""Locks that a forked child can use, and a way to finish a few lines under Ctrl-C."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, ClassVar, Self


def at_fork(**handlers: Callable[[], Any]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**handlers)


_loaded_before_fork: set[str] = set()
at_fork(after_in_child=lambda: _loaded_before_fork.update(sys.modules))

inherited = _loaded_before_fork.__contains__  # whether a module came with a fork


_locks: list[threading.RLock] = []
_held_for_fork: list[threading.RLock] = []


def _acquire_all() -> None:
    for lock in _locks[::-1]:
        lock.acquire()
        _held_for_fork.append(lock)


def _release_all() -> None:
    held, _held_for_fork[:] = _held_for_fork[::-1], []
    for lock in held:
        lock.release()


# Registered first, so that it runs last: a handler that waits for other threads must not hold these.
at_fork(before=_acquire_all, after_in_parent=_release_all, after_in_child=_release_all)


def fork_safe_lock() -> threading.RLock:
    """A lock that no other thread holds at a fork. Make only a fixed number: they are never freed."""
    _locks.append(lock := threading.RLock())
    return lock


class _Gate:
    """Stands in for the handler of Ctrl-C, and passes it on only while it is open."""

    installed: ClassVar[_Gate | None] = None

    def __init__(self, handler: Callable[[int, FrameType | None], Any]) -> None:
        self.handler, self.is_open, self.has_arrived = handler, False, False

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.has_arrived = not self.is_open
        if self.is_open:
            self.is_open = False  # it stays shut if the handler raises, so that nothing cuts the clearing up short
            self.handler(number, frame)
            self.is_open = True

    def set_open(self, is_open: bool) -> None:
        self.is_open = is_open
        if is_open and self.has_arrived:
            self(signal.SIGINT, None)


class uninterrupted:
    """Holds back Ctrl-C until the block has ended, or reaches a part that is `interruptible`.

    It is a class, since a generator could be interrupted between its `yield` and the block.
    """

    _opens = False
    _gate: _Gate | None = None
    _was_open: bool | None = None  # None if this block installed the gate

    def __enter__(self) -> Self:
        if threading.current_thread() is not threading.main_thread():
            return self
        if gate := _Gate.installed:
            self._gate, self._was_open = gate, gate.is_open
            gate.set_open(self._opens)
        elif not self._opens and callable(handler := signal.getsignal(signal.SIGINT)):
            signal.signal(signal.SIGINT, gate := _Gate(handler))
            self._gate = _Gate.installed = gate
        return self

    def __exit__(self, *failure: object) -> None:
        gate = self._gate
        if gate and self._was_open is not None:
            gate.set_open(self._was_open)
        elif gate:
            _Gate.installed = None
            signal.signal(signal.SIGINT, gate.handler)
            if gate.has_arrived:
                signal.raise_signal(signal.SIGINT)


class interruptible(uninterrupted):
    """Lets Ctrl-C into a part of an `uninterrupted` block. However the part ends, what follows is safe again."""

    _opens = True
