"""Paths that differ only in case or in Unicode form. Most disks of macOS and Windows take them for one file.

That is a matter of each folder, on Linux too, so the file system is asked whenever two such paths meet.
"""

from __future__ import annotations

import os
import threading
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from unicodedata import normalize

from lazyarr.io.files import hidden
from lazyarr.io.files.paths import Place


def folded(path: Path) -> str:
    """Equal for all spellings of a path. Windows compares capitals, and macOS small letters."""
    return normalize("NFD", normalize("NFD", str(path)).upper().casefold())


def is_same(one: Path, other: Path) -> bool:
    """Whether both exist, as one file or folder."""
    try:
        return os.path.samestat(os.lstat(one), os.lstat(other))
    except (FileNotFoundError, NotADirectoryError):
        return False


class Spellings:
    """Gives each file one name: the first that it was asked about, without links."""

    def __init__(self) -> None:
        self._known, self._lock = defaultdict[str, list[Path]](list), threading.Lock()

    def __reduce__(self) -> tuple[object, ...]:
        return Spellings, (), {"_known": self._known}

    def first(self, place: Place) -> str:
        if not isinstance(place, Path):
            return str(place)
        path = Path(os.path.realpath(place))
        with self._lock:
            known = self._known[folded(path)]
            if (found := next((each for each in known if _would_be_same(each, path)), None)) is None:
                known.append(found := path)
        return str(found)


def share_a_file(places: Sequence[Place]) -> bool:
    """Whether to write one of them would be to write another."""
    return len(places) > 1 and len({*map(Spellings().first, places)}) < len(places)


def _would_be_same(one: Path, other: Path) -> bool:
    pairs = enumerate(zip(one.parts[1:], other.parts[1:], strict=True), 1)
    return all(a == b or _takes_for_one(Path(*one.parts[:depth]), a, b) for depth, (a, b) in pairs)


def _takes_for_one(folder: Path, a: str, b: str) -> bool:
    """If neither is there yet, a trial tells. A new folder follows the rules of the one that it is in."""
    if os.path.lexists(folder / a) or os.path.lexists(folder / b):
        return is_same(folder / a, folder / b)
    with hidden.drafts(next(each for each in (folder, *folder.parents) if each.is_dir())) as trial:
        (trial / a).mkdir()
        return (trial / b).exists()
