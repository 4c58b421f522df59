"""Local copies of what is at a URL, for code that needs a path."""

from __future__ import annotations

import shutil
from pathlib import Path

from lazyarr.io.files.overlapping import IN_FLIGHT_BYTES, at_once
from lazyarr.io.files.urls import Url

FILES_AT_ONCE = 4


def download(url: Url, path: Path) -> Path:
    """An object, or a folder of them. Gives the path."""
    try:
        _file(url, path)
    except FileNotFoundError:
        if url.bucket.is_web or not (names := (folder := url.listed()).files()):
            raise
        at_once(lambda name: _file(folder / name, path / name), names, FILES_AT_ONCE)
    return path


def _file(url: Url, path: Path) -> None:
    with url.open() as source:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as target:
            shutil.copyfileobj(source, target, IN_FLIGHT_BYTES)
