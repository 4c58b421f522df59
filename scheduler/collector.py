"""Keeps Python's garbage collector out of work that makes many objects, and frees none."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def uncollected() -> Iterator[None]:
    """It would walk a growing plan again and again, for up to 40% of the time; and during an import, everything."""
    restore = gc.enable if gc.isenabled() else lambda: None  # another thread may have paused it
    try:
        gc.disable()
        yield
        restore()
    except BaseException:  # not `finally`, which Ctrl-C could cut short
        restore()
        raise
