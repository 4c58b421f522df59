"""Local copies of what is at a URL, for code that needs a path."""

from __future__ import annotations

import shutil
from collections.abc import Iterable
from pathlib import Path

from lazyarr.devices.locks import finalize_here
from lazyarr.io.files import hidden
from lazyarr.io.files.overlapping import IN_FLIGHT_BYTES, at_once
from lazyarr.io.files.paths import Place, below
from lazyarr.io.files.spellings import share_a_file
from lazyarr.io.files.urls import Url

FILES_AT_ONCE = 4


class Copies:
    """`paths` has a local one for each place, with its name. A copy lasts until this is closed or dropped."""

    def __init__(self, places: Iterable[Place]) -> None:
        folders: list[Path] = []
        self.close = finalize_here(self, _discard, folders)

        def copy(url: Url) -> Path:
            folders.append(hidden.folder(url))
            return download(url, below(folders[-1], url.name))

        try:
            self.paths = [each if isinstance(each, Path) else copy(each) for each in places]
        except BaseException:
            self.close()
            raise


def _discard(folders: list[Path]) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


def download(url: Url, path: Path) -> Path:
    """An object, or a folder of them. Gives the path."""
    try:
        _file(url, path)
    except FileNotFoundError:
        if url.bucket.is_web or not (names := (folder := url.listed()).files()):
            raise
        if share_a_file([below(path, name) for name in names]):
            raise ValueError(f"two of the objects in {url} would be one file on this disk") from None
        at_once(lambda name: _file(folder / name, path / name), names, FILES_AT_ONCE)
    return path


def _file(url: Url, path: Path) -> None:
    with url.open() as source:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as target:
            shutil.copyfileobj(source, target, IN_FLIGHT_BYTES)
