"""Outputs that appear whole or not at all: each is written in a hidden folder and then renamed or uploaded."""

from __future__ import annotations

import errno
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from lazyarr import system
from lazyarr.devices.interrupts import uninterrupted
from lazyarr.io.files import hidden, zarr_metadata
from lazyarr.io.files.paths import Place
from lazyarr.io.files.uploads import Upload


def check_replaceable(path: Place, by_folder: bool, is_ours: bool = False) -> None:
    """Any folder may be replaced if it `is_ours`, and so may what a killed save has left at a URL."""
    if isinstance(path, Path):
        system.check_name(path.name)
        if path.exists() and not path.is_dir() and not path.is_file():
            raise FileExistsError(errno.EEXIST, "a pipe or a device is not replaced; pass an open file", str(path))
        if path.is_dir() and not by_folder:
            raise FileExistsError(errno.EEXIST, "a folder is in the way", str(path))
    else:
        path.check_writable()
    if by_folder and path.is_file():
        raise FileExistsError(errno.EEXIST, "a file is in the way", str(path))
    if by_folder and not is_ours and path.is_dir() and not zarr_metadata.is_array(path):
        names, is_group = [each.name for each in path.iterdir()], zarr_metadata.is_group(path)
        if names and (is_group or not any(map(zarr_metadata.SAVING.fullmatch, names))):
            cause = "this folder is not a Zarr array, and so is not replaced"
            raise FileExistsError(errno.EEXIST, cause + "; add a variable's name to the path" * is_group, str(path))
    if isinstance(path, Path) and path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))


def publish(draft: Path, path: Place, is_ours: bool = False, upload: Upload | None = None) -> None:
    """Put a file or a folder in its place. What was there may be left at the draft's.

    `upload` has the rest of a folder for a URL.
    """
    check_replaceable(path, draft.is_dir(), is_ours)
    if isinstance(path, Path):
        return _rename(draft, path)
    if not draft.is_dir():
        return path.upload(draft)
    with nullcontext(upload) if upload else Upload(path) as begun:
        return begun.publish(draft)


def _rename(draft: Path, path: Path) -> None:
    if path.exists():  # so that a power cut cannot take both the old and the new
        system.flush([*filter(Path.is_file, [draft, *draft.rglob("*")])])
        draft.chmod(stat.S_IMODE(path.stat().st_mode))
    if not draft.is_dir():
        system.replace(draft, path)
        return
    with _consolidating(draft, path), uninterrupted():
        if path.exists():
            _exchange(draft, path)
        else:
            system.replace(draft, path)


def publish_text(text: str, path: Place) -> None:
    with hidden.drafts(path.parent) as folder:
        (folder / path.name).write_bytes(text.encode())
        publish(folder / path.name, path)


@contextmanager
def _consolidating(draft: Path, path: Path) -> Iterator[None]:
    """While an array changes, its groups have no consolidated metadata, which a kill would leave out of step."""
    groups = list(zarr_metadata.groups_of(path.parent))
    if not groups or not zarr_metadata.is_array(draft):
        yield
        return
    with system.locked(groups[-1]), hidden.drafts(path.parent) as folder, uninterrupted():
        copies = list(zarr_metadata.consolidated(draft, path))
        for number, copy in enumerate(copies):  # first, since the disk may be full
            (folder / str(number)).write_bytes(copy.updated.encode())
        for copy in copies:
            publish_text(copy.without, copy.path) if copy.without else copy.path.unlink()
        yield
        for number, copy in enumerate(copies):
            publish(folder / str(number), copy.path)


def _exchange(new: Path, path: Path) -> None:
    """Where two folders cannot be swapped, the path is empty for a moment."""
    sys.audit("os.rename", new, path, -1, -1)  # which Python cannot know of
    if system.exchange(new, path):
        return
    aside = path.with_name(f"{path.name}.old-{os.getpid()}")  # in sight, and never swept, if this is killed
    system.replace(path, aside)
    try:
        system.replace(new, path)
    except OSError:
        system.replace(aside, path)
        raise
    with suppress(OSError):
        system.replace(aside, new)
