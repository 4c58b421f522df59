"""Linux and macOS."""

from __future__ import annotations

import ctypes
import fcntl
import mmap
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import numpy

from lazyarr.scheduler.operations import NDArray

assert sys.platform != "win32"

CLOCK_TICK_NS = 11_000_000  # a file system's clock may move only this often
REPLACES_OPEN_FILES = True
PRIVATE_FOLDER = 0o700  # the mode of one for drafts
READING = os.O_RDONLY

_COPIED_BYTES = 1 << 20  # at once, where a read cannot go straight to its place
_AT_CWD, _POPULATE_WRITE = -100, 23  # Linux's, for renameat2 and madvise
_EXCHANGE = 2  # Linux's RENAME_EXCHANGE, and macOS's RENAME_SWAP

_libc = ctypes.CDLL(None)


def read_some(descriptor: int, out: memoryview, position: int) -> int:
    if hasattr(os, "preadv"):  # a Python that was built for macOS before 11 lacks it
        return os.preadv(descriptor, [out], position)
    data = os.pread(descriptor, min(len(out), _COPIED_BYTES), position)
    out[: len(data)] = data
    return len(data)


def write_some(descriptor: int, data: memoryview, position: int) -> int:
    return os.pwrite(descriptor, data, position)


def check_name(name: str) -> None:
    """Raises if no file can have it."""


def changed_ns(path: str | Path, status: os.stat_result) -> int:
    """The time of the last change of any kind, which a program cannot put back."""
    return status.st_ctime_ns


def resize(file: BinaryIO, nbytes: int) -> bool:
    """Says whether its blocks are reserved, which takes a third off the time to write them."""
    file.truncate(nbytes)
    whole_file = ctypes.c_int64(0), ctypes.c_int64(nbytes)
    return sys.platform == "linux" and not _libc.fallocate(file.fileno(), 0, *whole_file)  # posix_fallocate may write


def write_through_map(file: BinaryIO, position: int, block: NDArray) -> bool:
    """To reserved blocks; says whether it could. The pages are made ready first, or a failure would be a signal."""
    before = position % mmap.ALLOCATIONGRANULARITY
    try:
        pages = numpy.frombuffer(mmap.mmap(file.fileno(), before + len(block), offset=position - before), numpy.uint8)
    except OSError:
        return False
    if _libc.madvise(ctypes.c_void_p(pages.ctypes.data), ctypes.c_size_t(len(pages)), _POPULATE_WRITE):
        return False
    pages[before:] = block
    return True


def flush(files: Sequence[Path]) -> None:
    """So that they outlast a power cut. They are on one drive."""
    for path in files:
        with path.open("rb+") as file:
            os.fsync(file.fileno())
            if sys.platform == "darwin" and path is files[-1]:  # there `fsync` leaves them in the drive's cache
                with suppress(OSError):  # not every file system can empty that
                    fcntl.fcntl(file, fcntl.F_FULLFSYNC)


def flush_maps(path: Path) -> None:
    """A write through a memory map changes a file's times only if it is the first since its page was flushed."""
    if sys.platform != "linux":
        return
    with suppress(OSError), path.open("rb", buffering=0) as file:
        try:  # a lease is refused while anyone has the file open for writing, which spares most files the flush
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # the usual signal of a lease would end the process
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        except OSError:
            os.fdatasync(file)


def replace(source: Path, target: Path) -> None:
    os.replace(source, target)


def exchange(one: Path, other: Path) -> bool:
    """In one step. Says whether it could."""
    first, second = os.fsencode(one), os.fsencode(other)
    if sys.platform == "darwin":
        return not _libc.renamex_np(first, second, _EXCHANGE)
    return hasattr(_libc, "renameat2") and not _libc.renameat2(_AT_CWD, first, _AT_CWD, second, _EXCHANGE)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Against other threads and processes that ask for the same."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems have no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
