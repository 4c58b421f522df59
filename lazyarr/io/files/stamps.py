"""Telling from its size and times that a file has changed. Times are compared with each other, never with a clock."""

from __future__ import annotations

import hashlib
import os
import time
import uuid
from pathlib import Path

from lazyarr import system
from lazyarr.io.files.paths import Place
from lazyarr.io.files.zarr_metadata import is_array, is_group

SECOND = 1_000_000_000
COARSE_TICK_NS = 2 * SECOND + system.CLOCK_TICK_NS  # of a file system that keeps whole seconds
WRITEBACK_NS = 120 * SECOND  # after which Linux has written a changed page to the disk


def stamp(path: Place, settled: bool = True) -> str:
    """Text that changes whenever the file does, or anything in the folder."""
    if not isinstance(path, Path):
        is_unknown = path.bucket.is_web and (is_array(path) or is_group(path))  # since its chunks cannot be listed
        return uuid.uuid4().hex if is_unknown else path.stamp()
    names = sorted(path.rglob("*")) if path.is_dir() else [path]
    facts = [(os.path.relpath(name, path), *_size_and_times(name)) for name in names]
    if settled:
        settle(path, max((changed_ns for *_, changed_ns in facts), default=0))
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]


def _size_and_times(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns, system.changed_ns(path, status)


def settle(path: Path, changed_ns: int) -> None:
    """See to it that any further write gives the file, or any in the folder, a later time than this."""
    age, tick = time.time_ns() - changed_ns, system.CLOCK_TICK_NS if changed_ns % SECOND else COARSE_TICK_NS
    if -tick < age < tick:
        time.sleep((tick - age) / SECOND)
    if age < WRITEBACK_NS and path.is_file():
        system.flush_maps(path)
