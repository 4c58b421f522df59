"""Spans of time, for profiles and for the report on a run. While neither is on, none is made."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from time import perf_counter
from typing import TYPE_CHECKING, Any, Literal

from lazyarr.scheduler.origin import Origin

if TYPE_CHECKING:
    from lazyarr.scheduler.plan import Plan, Step

Kind = Literal["plan", "compile", "run", "fallback", "transfer"]

listeners: list[Callable[[Span], None]] = []  # each is called as a span ends, in its thread
stopwatch: Any = None  # the core's `Stopwatch`, while one runs


class _Open(threading.local):
    innermost: Span | None = None


_open, _NO_SPAN = _Open(), nullcontext()


class Span:
    """`own_seconds` leave out the spans inside it.

    That of an evaluation has the `origins` of its program's values; and that of a step, the `step` and its plan.
    """

    began: float
    seconds: float
    own_seconds: float
    parent: Span | None

    def __init__(self, kind: Kind, name: str, step: tuple[Plan, Step] | None) -> None:
        self.kind, self.name, self.step = kind, name, step
        self.origins: Sequence[Origin | None] = ()
        self._inner_seconds = 0.0

    def __enter__(self) -> Span:
        self.parent, _open.innermost = _open.innermost, self
        if stopwatch and self.step:
            stopwatch.go_to_step(self.step[1])
        elif stopwatch:
            stopwatch.begin(self.kind, self.name)
        self.began = perf_counter()
        return self

    def __exit__(self, *failure: object) -> None:
        self.seconds = perf_counter() - self.began
        if stopwatch and not self.step:
            stopwatch.end()
        self.own_seconds, _open.innermost = self.seconds - self._inner_seconds, self.parent
        for listener in tuple(listeners):
            listener(self)
        if self.parent:
            self.parent._inner_seconds += perf_counter() - self.began


def is_on() -> bool:
    return bool(listeners or stopwatch)


def span(kind: Kind, name: str, step: tuple[Plan, Step] | None = None) -> AbstractContextManager[Span | None]:
    return Span(kind, name, step) if listeners or stopwatch else _NO_SPAN


def batch(plan: Plan, nodes: list[Any]) -> AbstractContextManager[object]:
    """Around the steps of a plan."""
    if not stopwatch:
        return _NO_SPAN
    stopwatch.begin_batch(plan, nodes)
    (stack := ExitStack()).callback(stopwatch.end)
    return stack


@contextmanager
def listening(listener: Callable[[Span], None]) -> Iterator[None]:
    listeners.append(listener)
    try:
        yield
    finally:
        listeners.remove(listener)
