"""What became of a run's items, and how that is shown as it goes."""

from __future__ import annotations

import logging
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from lazyarr.redacting import redacted
from lazyarr.scheduler.origin import is_users_frame

_log = logging.getLogger("lazyarr")


@dataclass(repr=False)
class Summary:
    """What became of a pipeline's items.

    - `done`, `skipped`: lists of names.
    - `failed`: a dict from names to causes.
    - `stale`: paths of outputs that an earlier run left, and that this one would not give. None is ever deleted.
    - `seconds`: the time that the run took.
    """

    done: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    seconds: float = 0.0
    stale: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        head = f"{len(self.done)} done, {len(self.skipped)} skipped, {len(self.failed)} failed, in {self.seconds:.1f} s"
        causes = [f"  {name}: {cause}" for name, cause in self.failed.items()]
        stale = [f"  {len(self.stale)} stale outputs of earlier runs, such as {path}" for path in self.stale[:1]]
        return "\n".join([head, *causes, *stale])


class Tally:
    def __init__(self, summary: Summary, bar: Any, stops: bool) -> None:
        self.summary, self._bar, self._stops = summary, bar, stops

    def skip(self, name: str) -> None:
        self.summary.skipped.append(name)
        self._bar.update()

    def end(self, name: str, error: Exception | None) -> None:
        self._bar.update()
        if error is None:
            self.summary.done.append(name)
            return
        self.summary.failed[name] = cause = f"{type(error).__name__}: {redacted(str(error))}{_raised_at(error)}"
        if self._stops:
            with naming_item(name):
                raise error
        with self._bar.external_write_mode():
            _log.warning("%s failed: %s", name, cause)


def _raised_at(error: Exception) -> str:
    own = [(frame, line) for frame, line in traceback.walk_tb(error.__traceback__) if is_users_frame(frame)]
    return f" (at {own[-1][0].f_code.co_filename}:{own[-1][1]})" if own else ""


@contextmanager
def naming_item(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(f"in the pipeline's item {name!r}")
        raise


@contextmanager
def tallied(summary: Summary, total: int, stops: bool) -> Iterator[Tally]:
    """With a progress bar, if the error stream is a terminal."""
    from tqdm import tqdm

    began = time.monotonic()
    try:
        with tqdm(total=total, unit="item", disable=None) as bar:
            yield Tally(summary, bar, stops)
    finally:
        summary.seconds = time.monotonic() - began
