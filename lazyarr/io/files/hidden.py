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
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from lazyarr import system
from lazyarr.devices.interrupts import uninterrupted
from lazyarr.io.files.paths import Place
from lazyarr.io.files.zarr_metadata import groups_of

_HOST = f"{zlib.crc32(socket.gethostname().encode()):08x}"
NAME = re.compile(rf"\.lazyarr-{_HOST}-(\d+)-\w+\.partial")


def _name(unique: str) -> str:
    return f".lazyarr-{_HOST}-{os.getpid()}-{unique}.partial"


def folder(home: Place) -> Path:
    """A new one, from which a file can be renamed into `home`, or uploaded there."""
    parent = _outside_stores(home) if isinstance(home, Path) else Path(tempfile.gettempdir())
    made = Path(os.path.abspath(parent), _name(os.urandom(6).hex()))
    try:
        made.mkdir(system.PRIVATE_FOLDER)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(home if isinstance(home, Path) else parent)) from None
    return made


def shared_folder(home: Place) -> Place:
    """A new one that all can reach who reach `home`."""
    if isinstance(home, Path):
        return folder(home)
    return home / _name(uuid.uuid4().hex)


@contextmanager
def drafts(home: Place) -> Iterator[Path]:
    """A folder for what is to be published in `home`. Whatever is left in it is deleted."""
    made = folder(home)
    try:
        yield made
    finally:
        remove(made)


def write(path: Place, data: Any, makes_folders: bool = True) -> None:
    """A file in such a folder. It appears whole, since a task may be killed, or run twice at once."""
    if not isinstance(path, Path):
        path.write_bytes(data)
        return
    if makes_folders:
        path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
    partial.write_bytes(data)
    system.replace(partial, path)


def remove(made: Place) -> None:
    """As far as can be. The rest is left for `sweep`."""
    with uninterrupted(), suppress(OSError):
        shutil.rmtree(made, ignore_errors=True) if isinstance(made, Path) else made.remove(made.files())


def sweep(home: Place) -> None:
    """Delete those that killed processes of this machine have left."""
    members: list[Place] = [*_outside_stores(home).iterdir()] if isinstance(home, Path) else [*home.iterdir()]
    for each in members:
        if (match := NAME.fullmatch(each.name)) and not psutil.pid_exists(int(match[1])):
            remove(each)


def _outside_stores(home: Path) -> Path:
    """Zarr warns of a stranger among a group's members."""
    for group in groups_of(home):
        if os.path.ismount(group) or not os.access(group.parent, os.W_OK):
            break
        home = group.parent
    return home
