"""What is noted while a function is recorded to stand for its later calls."""

from __future__ import annotations

import pickle
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from lazyarr.scheduler.graph import Node, Scalar, ancestry
from lazyarr.scheduler.origin import Origin, site, users_line
from lazyarr.scheduler.primitives import Map

MAX_DEPTH = 20_000  # of a recording, which nothing flushes
NEEDS_A_VALUE = "needs a value of its arguments or draws: for a branch, a mask, a print or a fallback"
DRAWN_ELSEWHERE = "draws random numbers outside kernels, or sets a seed"
READS_A_FILE = "loads a file"


class NeedsData(BaseException):
    """Ends a recording that has no data. No handler of the user's should take it for an error."""


class Draw(NamedTuple):
    """`nodes` are the words of its key, and `source` gives the bit generator of its stream."""

    stream: weakref.ref[Any]
    source: Callable[[], Any]
    nodes: list[Node]


class Capture:
    """It is `spoiled`, with the reason, once the graph alone no longer says what the function does.

    `numbers` has the run-time number behind some 0-d nodes, and `pinned` those that must not change.
    """

    def __init__(self, has_data: bool) -> None:
        self.arguments: list[Node] = []
        self.numbers: dict[Node, Any] = {}
        self.pinned: dict[int, Any] = {}
        self.draws: list[Draw] = []
        self.seeded: list[Any] = []  # bit generators that the function made from a seed
        self.spoiled: str | None = None
        self._has_data = has_data
        self._states: dict[int, tuple[Any, bytes]] = {}

    def spoil(self, why: str) -> None:
        line = users_line()
        self.spoiled = self.spoiled or (f"{why} (at {site(line).location})" if line else why)
        if not self._has_data:
            raise NeedsData

    def note_evaluation(self, roots: Sequence[Node], why: str = NEEDS_A_VALUE) -> None:
        nodes = set(ancestry(roots))
        if not nodes.isdisjoint(self.varying):
            self.spoil(why)
        for node in nodes & self.numbers.keys():
            self.numbers[node].pin()

    @property
    def varying(self) -> list[Node]:
        return self.arguments + [node for draw in self.draws for node in draw.nodes]

    def expect(self, generators: Iterable[Any]) -> None:
        """From now on, these should change only by recorded draws."""
        self._states |= {id(each): (each, state_of(each)) for each in generators}

    def has_drawn_elsewhere(self) -> bool:
        return any(state_of(generator) != state for generator, state in self._states.values())


current: ContextVar[Capture | None] = ContextVar("lazyarr_capture", default=None)


def active() -> Capture | None:
    capture = current.get()
    return capture if capture and not capture.spoiled else None


def slot_node(value: Any, origin: Origin) -> Node:
    """A number that is pending, so that nothing is computed from it at once."""
    return Node(Map("cast"), (Scalar(value),), (), value.dtype, origin)


def state_of(generator: Any) -> bytes:
    return pickle.dumps(generator.getstate() if hasattr(generator, "getstate") else generator.state)


def restore(generator: Any, state: bytes) -> None:
    if hasattr(generator, "setstate"):
        generator.setstate(pickle.loads(state))
    else:
        generator.state = pickle.loads(state)
