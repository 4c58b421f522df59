"""Machine code and plans on disk. Whatever goes wrong here costs the time to make them, and nothing more."""

from __future__ import annotations

import hashlib
import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Literal

from lazyarr.devices import settings

MAX_ENTRIES = 4096  # of each kind
CHECKSUM_BYTES = 32

Kind = Literal["kernel", "plan"]


def load(kind: Kind, key: str) -> bytes | None:
    path = _path(kind, key)
    try:
        with path.open("rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            checksum, code = file.read(CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    if checksum != _checksum(path, code):
        return None
    with suppress(OSError):
        path.touch()  # the entries used longest ago go first
    return code


def save(kind: Kind, key: str, code: bytes) -> None:
    path = _path(kind, key)
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(dir=path.parent, suffix=path.suffix)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(_checksum(path, code) + code)
            os.replace(partial, path)
        finally:
            Path(partial).unlink(missing_ok=True)
        _prune(path.parent, path.suffix)


def _path(kind: Kind, key: str) -> Path:
    return settings.cache_directory() / f"{kind}s" / f"{hashlib.sha256(key.encode()).hexdigest()}.{kind}"


def _checksum(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()


def _is_private(status: os.stat_result) -> bool:
    """Code that somebody else could have written is not run."""
    if not hasattr(os, "getuid"):
        return True
    return status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _prune(directory: Path, suffix: str) -> None:
    names = [name for name in os.listdir(directory) if name.endswith(suffix)]
    if len(names) > MAX_ENTRIES:
        paths = sorted((directory / name for name in names), key=os.path.getmtime)
        for path in paths[: len(paths) - MAX_ENTRIES * 3 // 4]:
            path.unlink(missing_ok=True)
