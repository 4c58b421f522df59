"""Telling from its size and times that a file has changed."""

from __future__ import annotations

import hashlib
import os
import time
from contextvars import ContextVar
from pathlib import Path

TICK_NS = 11_000_000  # a file system's clock may move only this often

# If it is set, `load` adds the stamp of each path.
loaded: ContextVar[dict[str, str] | None] = ContextVar("lazyarr_loaded", default=None)


def settle(changed_ns: int) -> None:
    """Wait until any further write would give a file a later time than this."""
    left = changed_ns + TICK_NS - time.time_ns()
    if 0 < left <= 2 * TICK_NS:
        time.sleep(left / 1e9)


def stamp(path: Path, settled: bool = True) -> str:
    """Text that changes whenever the file does, or anything in the folder."""
    names = sorted(path.rglob("*")) if path.is_dir() else [path]
    statuses = [(os.path.relpath(name, path), name.stat()) for name in names]
    if settled:
        settle(max((status.st_ctime_ns for _, status in statuses), default=0))
    facts = [(name, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for name, status in statuses]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]
