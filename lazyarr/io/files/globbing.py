"""Patterns in a bucket. Only the folders that could hold a match are listed, and never a Zarr array's."""

from __future__ import annotations

from fnmatch import fnmatchcase
from functools import cache

from lazyarr.io.files import zarr_metadata
from lazyarr.io.files.overlapping import at_once
from lazyarr.io.files.urls import Url, Version

_State = tuple[Url, tuple[str, ...]]  # a folder, and what is left of the pattern


def matches(home: Url, pattern: str, left_out: object) -> dict[Url, Version | None]:
    """The objects and Zarr arrays that `glob` would find, outside the folder `left_out`. An array has no version."""
    is_array, members, found = cache(zarr_metadata.is_array), cache(Url.members), dict[Url, Version | None]()

    def advance(state: _State) -> None:
        folder, parts = state
        if is_array(folder):
            found.update({} if parts else {folder: None})
            return
        if not parts:
            return
        first, rest = parts[0], parts[1:]
        if first == "**":
            waiting.add((folder, rest or ("*",)))
        for name, version in members(folder).items():
            if fnmatchcase(name, first) and (first[0] == "." or name[0] != ".") and folder / name != left_out:
                if version is None:
                    waiting.add((folder / name, parts if first == "**" else rest))
                elif first != "**" and not rest:
                    found[folder / name] = version

    waiting: set[_State] = {(home, tuple(pattern.split("/")))}
    while waiting:
        states, waiting = waiting, set()
        at_once(advance, states)
    return found
