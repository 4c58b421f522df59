"""Telling from its size and times that a file has changed. Times are compared with each other, never with a clock."""

from __future__ import annotations

import hashlib
import os
import signal
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

from lazyarr.io.files.paths import Place
from lazyarr.io.files.zarr_metadata import is_array, is_group

SECOND = 1_000_000_000
TICK_NS = 11_000_000  # a file system's clock may move only this often
COARSE_TICK_NS = 2 * SECOND + TICK_NS  # and one that keeps whole seconds, this often
WRITEBACK_NS = 120 * SECOND  # after which Linux has written a changed page to the disk


def stamp(path: Place, settled: bool = True) -> str:
    """Text that changes whenever the file does, or anything in the folder."""
    if not isinstance(path, Path):
        is_unknown = path.bucket.is_web and (is_array(path) or is_group(path))  # since its chunks cannot be listed
        return uuid.uuid4().hex if is_unknown else path.stamp()
    names = sorted(path.rglob("*")) if path.is_dir() else [path]
    statuses = [(os.path.relpath(name, path), name.stat()) for name in names]
    if settled:
        settle(path, max((status.st_ctime_ns for _, status in statuses), default=0))
    facts = [(name, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for name, status in statuses]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]


def settle(path: Path, changed_ns: int) -> None:
    """See to it that any further write gives the file, or any in the folder, a later time than this."""
    age, tick = time.time_ns() - changed_ns, TICK_NS if changed_ns % SECOND else COARSE_TICK_NS
    if -tick < age < tick:
        time.sleep((tick - age) / SECOND)
    if age < WRITEBACK_NS and path.is_file():
        _flush_maps(path)


def _flush_maps(path: Path) -> None:
    """A write through a memory map changes a file's times only if it is the first since its page was flushed."""
    if sys.platform != "linux":
        return
    import fcntl

    with suppress(OSError), path.open("rb", buffering=0) as file:
        try:  # a lease is refused while anyone has the file open for writing, which spares most files the flush
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # the usual signal of a lease would end the process
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        except OSError:
            os.fdatasync(file)
