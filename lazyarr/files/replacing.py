"""Outputs that appear whole or not at all: each is written in a hidden folder beside its place, and then renamed."""

from __future__ import annotations

import ctypes
import errno
import os
import re
import shutil
import socket
import stat
import tempfile
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

import psutil

from lazyarr.devices.interrupts import uninterrupted
from lazyarr.devices.locks import fork_safe_lock

_HOST = f"{zlib.crc32(socket.gethostname().encode()):08x}"
_DRAFTS = re.compile(rf"\.lazyarr-{_HOST}-(\d+)-\w+\.partial")
_AT_CWD, _EXCHANGE = -100, 2  # for Linux's renameat2


class Reader(Protocol):
    def outlive(self, old: Path, keepsake: object) -> None:
        """Its file is about to be at `old`, for as long as anything holds the keepsake."""


_readers: dict[Path, weakref.WeakSet[Reader]] = {}
lock = fork_safe_lock()  # held while an output takes its place


def follow(reader: Reader, path: Path) -> None:
    """Keep what the reader reads, if `publish` replaces it. The path has no links."""
    with lock:
        _readers.setdefault(path, weakref.WeakSet()).add(reader)
    weakref.finalize(reader, _forget, path)


def _forget(path: Path) -> None:
    with lock:
        if not list(_readers.get(path, ())):
            _readers.pop(path, None)


def _hidden_folder(home: Path) -> Path:
    try:
        return Path(tempfile.mkdtemp(".partial", f".lazyarr-{_HOST}-{os.getpid()}-", home))
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(home)) from None


@contextmanager
def drafts(home: Path) -> Iterator[Path]:
    """A folder for what is to be published in `home`. Whatever is left in it is deleted."""
    folder = _hidden_folder(home)
    try:
        yield folder
    finally:
        with uninterrupted():
            shutil.rmtree(folder, ignore_errors=True)


def sweep(home: Path) -> None:
    """Delete the drafts that killed processes of this machine have left in a folder."""
    for name in os.listdir(home):
        if (match := _DRAFTS.fullmatch(name)) and not psutil.pid_exists(int(match[1])):
            shutil.rmtree(home / name, ignore_errors=True)


def check_replaceable(path: Path, by_folder: bool, is_ours: bool = False) -> None:
    """Any folder may be replaced if it `is_ours`."""
    if path.exists() and not path.is_dir() and not path.is_file():
        raise FileExistsError(errno.EEXIST, "a pipe or a device is not replaced; pass an open file", str(path))
    if path.exists() and path.is_dir() != by_folder:
        raise FileExistsError(errno.EEXIST, f"a {'file' if by_folder else 'folder'} is in the way", str(path))
    if path.is_dir() and not is_ours and any(path.iterdir()) and not is_zarr_array(path):
        raise FileExistsError(errno.EEXIST, "this folder is not a Zarr array, and so is not replaced", str(path))
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))


def is_zarr_array(path: Path) -> bool:
    metadata = path / "zarr.json"
    is_third = metadata.is_file() and re.search(rb'"node_type"\s*:\s*"array"', metadata.read_bytes())
    return bool(is_third) or (path / ".zarray").is_file()


def publish(draft: Path, path: Path, is_ours: bool = False) -> None:
    """Put a file or a Zarr folder in its place. Arrays that were loaded from there keep their values."""
    check_replaceable(path, draft.is_dir(), is_ours)
    if not path.exists():
        os.replace(draft, path)
        return
    if draft.is_file():  # so that a power cut cannot take both the old and the new
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
    draft.chmod(stat.S_IMODE(path.stat().st_mode))
    with lock, uninterrupted():
        if draft.is_file():
            for reader in list(_readers.pop(path, ())):
                reader.outlive(path, None)
            os.replace(draft, path)
            return
        keepsake = _Keepsake(path)
        os.replace(draft, keepsake.path)  # first, so that nothing needs room on the disk once the old one has moved
        old = _exchange(keepsake.path, path)
        for reader in list(_readers.pop(path, ())):
            reader.outlive(old, keepsake)


class _Keepsake:
    def __init__(self, replaced: Path) -> None:
        self.path = _hidden_folder(replaced.parent) / replaced.name
        weakref.finalize(self, _discard, self.path.parent, os.getpid())


def _discard(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # and not a forked child
        shutil.rmtree(folder, ignore_errors=True)


def _exchange(new: Path, path: Path) -> Path:
    """Gives the old folder's place. Where two cannot be swapped, the path is empty for a moment."""
    swap = getattr(ctypes.CDLL(None), "renameat2", None) if os.name == "posix" else None
    if swap and swap(_AT_CWD, os.fsencode(new), _AT_CWD, os.fsencode(path), _EXCHANGE) == 0:
        return new
    aside = path.with_name(f"{path.name}.old-{os.getpid()}")  # in sight, and never swept, if this is killed
    os.replace(path, aside)
    try:
        os.replace(new, path)
    except OSError:
        os.replace(aside, path)
        raise
    try:
        os.replace(aside, new)
    except OSError:
        return aside
    return new
