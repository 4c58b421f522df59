"""Hidden folders beside the user's files, for outputs that are not whole yet and for copies of inputs."""

from __future__ import annotations

import os
import re
import shutil
import socket
import tempfile
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil

from lazyarr.devices.interrupts import uninterrupted
from lazyarr.io.files.zarr_metadata import groups_of

_HOST = f"{zlib.crc32(socket.gethostname().encode()):08x}"
NAME = re.compile(rf"\.lazyarr-{_HOST}-(\d+)-\w+\.partial")


def folder(home: Path) -> Path:
    """A new one, from which a file can be renamed into `home`."""
    try:
        return Path(tempfile.mkdtemp(".partial", f".lazyarr-{_HOST}-{os.getpid()}-", _outside_stores(home)))
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(home)) from None


@contextmanager
def drafts(home: Path) -> Iterator[Path]:
    """A folder for what is to be published in `home`. Whatever is left in it is deleted."""
    made = folder(home)
    try:
        yield made
    finally:
        with uninterrupted():
            shutil.rmtree(made, ignore_errors=True)


def write(path: Path, data: Any) -> None:
    """A file in such a folder. It appears whole, since a task may be killed, or run twice at once."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
    partial.write_bytes(data)
    partial.replace(path)


def sweep(home: Path) -> None:
    """Delete those that killed processes of this machine have left."""
    home = _outside_stores(home)
    for name in os.listdir(home):
        if (match := NAME.fullmatch(name)) and not psutil.pid_exists(int(match[1])):
            shutil.rmtree(home / name, ignore_errors=True)


def _outside_stores(home: Path) -> Path:
    """Zarr warns of a stranger among a group's members."""
    for group in groups_of(home):
        if os.path.ismount(group) or not os.access(group.parent, os.W_OK):
            break
        home = group.parent
    return home
