"""Ways to finish a few lines under Ctrl-C."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, ClassVar, Self

from lazyarr.devices.locks import at_fork

Handler = Callable[[int, FrameType | None], Any]


class _Gate:
    """Stands in for the handler of Ctrl-C, and passes it on only while it is open."""

    installed: ClassVar[_Gate | None] = None

    def __init__(self, handler: Handler) -> None:
        self.handler, self.is_open, self.has_arrived = handler, False, False
        signal.signal(signal.SIGINT, self)
        _Gate.installed = self

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.has_arrived = not self.is_open
        if self.is_open:
            try:
                self.handler(number, frame)
            finally:
                if (successor := signal.getsignal(signal.SIGINT)) is not self and callable(successor):
                    self.handler = successor  # as in "press again to quit"
                    signal.signal(signal.SIGINT, self)

    def set_open(self, is_open: bool) -> None:
        self.is_open = is_open
        if is_open and self.has_arrived:
            self(signal.SIGINT, None)

    def remove(self) -> None:
        _Gate.installed = None
        if isinstance(signal.getsignal(signal.SIGINT), _Gate):
            signal.signal(signal.SIGINT, self.handler)


def _remove_gate() -> None:
    """The thread that would have left the block may not exist in a child."""
    if _Gate.installed:
        _Gate.installed.remove()


at_fork(after_in_child=_remove_gate)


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
            try:
                gate.set_open(self._opens)
            except BaseException:
                gate.is_open = self._was_open
                raise
        elif not self._opens and callable(handler := signal.getsignal(signal.SIGINT)):
            self._gate = _Gate(handler)
        return self

    def __exit__(self, *failure: object) -> None:
        gate = self._gate
        if gate and self._was_open is not None:
            gate.set_open(self._was_open)
        elif gate:
            gate.remove()
            if gate.has_arrived:
                signal.raise_signal(signal.SIGINT)


class interruptible(uninterrupted):
    """Lets Ctrl-C into a part of an `uninterrupted` block."""

    _opens = True
