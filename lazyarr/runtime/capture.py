"""What is noted while a function is recorded, so that its graph may stand for its later calls."""

from __future__ import annotations

from collections.abc import Sequence

from lazyarr.core import Node, ancestry, capturing


class NeedsData(BaseException):
    """Ends a recording that has no data. No handler of the user's should take it for an error."""


class Capture:
    """It `is_spoiled` once the graph alone no longer says what the function does."""

    def __init__(self, arguments: list[Node], has_data: bool, is_template: bool = False) -> None:
        self.arguments = arguments
        self.summaries: list[Node] = []
        self.is_spoiled, self._has_data, self.is_template = False, has_data, is_template

    def spoil(self) -> None:
        self.is_spoiled = True
        if not self._has_data:
            raise NeedsData

    def note_evaluation(self, roots: Sequence[Node]) -> None:
        if not set(ancestry(roots)).isdisjoint(self.arguments):
            self.spoil()


def active() -> Capture | None:
    capture: Capture | None = capturing.get()
    return capture if capture and not capture.is_spoiled else None
