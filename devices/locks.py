"""Locks that a forked child can use, and finalizers that it leaves alone."""

from __future__ import annotations

import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any


def at_fork(**handlers: Callable[[], Any]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**handlers)


_loaded_before_fork: set[str] = set()
at_fork(after_in_child=lambda: _loaded_before_fork.update(sys.modules))

inherited = _loaded_before_fork.__contains__  # whether a module came with a fork


def finalize_here(thing: object, function: Callable[..., Any], *args: Any) -> Callable[[], Any]:
    """`weakref.finalize`, for what the parent may still need when a forked child drops it."""
    owner = os.getpid()
    return weakref.finalize(thing, lambda: os.getpid() == owner and function(*args))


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
