"""A progress bar for a job that takes a while, on a terminal or in a notebook."""

from __future__ import annotations

import sys
import threading
import time
from typing import Any

DELAY_SECONDS = 2


class Progress:
    def __init__(self, pieces: list[int]) -> None:
        """For passes of so many pieces."""
        self._pieces, self._done = pieces, 0
        self._bar: Any = None
        is_own_job = threading.current_thread() is threading.main_thread()  # a pipeline has a bar of its own
        self._shown_at = time.monotonic() + DELAY_SECONDS if is_own_job else float("inf")

    def advance(self, number: int) -> None:
        """By one piece of the pass with this number."""
        self._done += 1
        title = f"Pass {number} of {len(self._pieces)}"
        if self._bar is not None:
            self._bar.set_description(title, refresh=False)
            self._bar.update()
        elif time.monotonic() >= self._shown_at:
            from tqdm import tqdm

            hidden = False if "ipykernel" in sys.modules else None  # which lets it ask for a terminal
            self._bar = tqdm(None, title, sum(self._pieces), False, initial=self._done, unit="piece", disable=hidden)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
