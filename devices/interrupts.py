"""Says where the handlers of signals may run. One that is held back runs as soon as it may.

The compiled core does the work (`core/signals.pxi`), since Python code could itself be interrupted at any line. The
blocks must nest, so a generator may yield only inside an `uninterrupted` one, and only to a `with` statement.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, TypeAlias

Block: TypeAlias = AbstractContextManager[None, None]


class _Blocks:
    """The core hands these down as it is imported."""

    atomic: Block
    uninterrupted: Block
    interruptible: Block
    setting: Callable[[dict[ContextVar[Any], Any]], Block]


blocks = _Blocks()


def atomic() -> Block:
    """Holds back the program's own handlers, which might call lazyarr. Python's for Ctrl-C only raises, and may run."""
    return blocks.atomic


def uninterrupted() -> Block:
    """Holds back every handler."""
    return blocks.uninterrupted


def interruptible() -> Block:
    """Lets handlers into a long part of such a block, in which no lock is held and every array can be had."""
    return blocks.interruptible


def setting(values: dict[ContextVar[Any], Any]) -> Block:
    """Sets context variables for a block. With `try` and `finally`, Ctrl-C could leave one set for good."""
    return blocks.setting(values)
