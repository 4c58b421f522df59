"""Files that are read later than they were loaded. Each read gives the bytes of that moment, or raises.

Before this process deletes, replaces or truncates such a file, it keeps a copy: a hard link where that is enough.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from lazyarr import system
from lazyarr.devices.interrupts import atomic
from lazyarr.devices.locks import finalize_here, fork_safe_lock
from lazyarr.io.files import audit, hidden, spellings, stamps

MAX_OPEN = 128  # further files are opened for each read, to stay far from the system's limit

_lock = fork_safe_lock()
_held: dict[Path, weakref.WeakSet[Held]] = {}  # by the `_key` of their paths
_below = Counter[Path]()  # by that of a folder: how many of those are in it, at any depth
_open: weakref.WeakSet[Held] = weakref.WeakSet()


class _State(NamedTuple):
    """The last two tell a write that put back the old time from a new link, mode or owner."""

    size: int
    modified_ns: int
    changed_ns: int
    access: int


def _key(path: Path) -> Path:
    return Path(spellings.folded(path))


def _state(path: str | Path, status: os.stat_result) -> _State:
    access = hash((status.st_nlink, status.st_mode, status.st_uid, status.st_gid))
    return _State(status.st_size, status.st_mtime_ns, system.changed_ns(path, status), access)


def _states(path: Path) -> Iterator[tuple[str, _State]]:
    """Of a file, by the name "."; or of each file below a folder."""
    if not path.is_dir():
        yield ".", _state(path, path.stat())
    for home, _, names in os.walk(path, followlinks=True):
        prefix = Path(home).relative_to(path).as_posix() + "/"
        for name in names:
            with suppress(FileNotFoundError):  # a writer's temporary file
                yield (prefix + name).removeprefix("./"), _state(file := os.path.join(home, name), os.stat(file))


class Held:
    """A file or a folder, whose path has no links. One that `is_map` is not copied for a write in place."""

    def __init__(self, path: Path, is_map: bool) -> None:
        self.name = self._path = path
        self._is_map = is_map
        self._copy: _Copy | None = None
        self._checksums: dict[str, bytes] = {}
        self._descriptor: int | None = None
        if system.REPLACES_OPEN_FILES and len(_open) < MAX_OPEN and path.is_file():  # so it outlasts others' deletes
            self._descriptor = os.open(path, system.READING)
            weakref.finalize(self, os.close, self._descriptor)
            _open.add(self)
        self._states = dict(_states(path))
        stamps.settle(path, max((state.changed_ns for state in self._states.values()), default=0))
        self._follow()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_descriptor": None, "_copy": None}

    def stamp(self) -> object:
        return str(self.name), hashlib.sha256(ascii(sorted(self._states.items())).encode()).hexdigest()

    def read(self, read: Callable[[Path], Any], names: Iterable[str] = (".",)) -> Any:
        """What `read` gives for the path at which the data is now. It uses the files with these `names` below that."""
        while True:
            path, result, failure = self._path, None, None
            try:
                result = read(path)
            except Exception as error:
                failure = error
            with atomic(), _lock:
                if path is not self._path:
                    continue  # it was being replaced meanwhile
                if not all(map(self._is_unchanged, names)):
                    raise ValueError(f"{self.name} has been rewritten or removed since it was loaded; load it again")
            if failure:
                raise failure
            return result

    @contextmanager
    def opened(self) -> Iterator[int]:
        """A descriptor of the file, for `read`."""
        with atomic(), _lock:
            kept = self._descriptor
            descriptor = os.open(self._path, system.READING) if kept is None else os.dup(kept)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def _is_unchanged(self, name: str) -> bool:
        old, path = self._states.get(name), self._path / name
        try:
            new = _state(path, status := os.stat(path if self._descriptor is None else self._descriptor))
        except (FileNotFoundError, NotADirectoryError):
            return old is None
        if old is None or old == new:
            return old is not None
        is_moved = self._path != self.name or not path.exists() or not os.path.samestat(status, path.stat())
        is_same = old[:2] == new[:2] and (is_moved or old.access != new.access)
        if is_same or (name in self._checksums and self._checksums.pop(name) == self._checksum(name)):
            self._states[name] = new
            return True
        self._states[name] = old._replace(size=-1)  # for good, since a later move would explain its times
        return False

    def _checksum(self, name: str) -> bytes:
        with open(self._path / name, "rb") as file:
            return hashlib.file_digest(file, "sha256").digest()

    def _expect_new_times(self, name: str) -> None:
        self._checksums[name] = self._checksum(name)

    def _expect_a_new_mode(self, name: str) -> None:
        """Which may look like the old one, as on Windows nearly all do."""
        self._states[name] = self._states[name]._replace(access=0)

    def _follow(self) -> None:
        with atomic(), _lock:
            key = _key(self._path)
            _below.update(() if key in _held else key.parents)
            _held.setdefault(key, weakref.WeakSet()).add(self)
        weakref.finalize(self, _forget, key)

    def _meets(self, path: Path) -> bool:
        """Whether the shorter of two paths whose keys begin alike is indeed the beginning of the other."""
        mine, theirs = Path(*self._path.parts[: len(path.parts)]), Path(*path.parts[: len(self._path.parts)])
        return mine == theirs or spellings.is_same(mine, theirs)

    def _name_of(self, path: Path) -> str:
        return "/".join(path.parts[len(self._path.parts) :]) or "."

    def _loses_data(self, path: Path, in_place: bool) -> bool:
        if in_place:
            return not self._is_map and self._name_of(path) in self._states and self._is_unchanged(self._name_of(path))
        if self._descriptor is not None:
            self._is_unchanged(".")  # while that can still be told
        return self._descriptor is None and self._path.exists()

    def _move_to(self, copy: _Copy) -> None:
        """A file that had changed keeps its old state, and so still raises."""
        for name in [name for name in self._states if self._is_unchanged(name)]:
            self._states[name] = _state(copy.path / name, (copy.path / name).stat())
        _held[_key(self._path)].discard(self)
        self._path, self._copy, self._descriptor = copy.path, copy, None
        self._follow()


class _Copy:
    """It lasts as long as anything holds it."""

    def __init__(self, original: Path, home: Path, in_place: bool) -> None:
        self.path = hidden.folder(home) / original.name
        finalize_here(self, _discard, self.path)
        copy = shutil.copy2 if in_place else _link
        if original.is_dir():
            shutil.copytree(original, self.path, copy_function=copy, ignore=shutil.ignore_patterns("*.partial"))
        else:
            copy(original, self.path)


def _link(original: Any, copy: Any) -> None:
    try:
        os.link(original, copy)
    except OSError:  # not every file system has hard links
        shutil.copy2(original, copy)


def _discard(copy: Path) -> None:
    _held.get(_key(copy), weakref.WeakSet()).clear()  # at exit it is still held, and would be copied again
    shutil.rmtree(copy.parent, ignore_errors=True)


def _forget(key: Path) -> None:
    with atomic(), _lock:
        if key in _held and not list(_held[key]):
            del _held[key]
            for folder in key.parents:
                _below[folder] -= 1
                if not _below[folder]:
                    del _below[folder]


def _touching(path: Path) -> dict[Path, list[Held]]:
    """What is held at the path, around it, or inside it."""
    key, found = _key(path), dict[Path, list[Held]]()
    inside = [each for each in list(_held) if each.is_relative_to(key)] if key in _below else []
    for each in (each for place in (*key.parents, key, *inside) for each in list(_held.get(place, ()))):
        if each._meets(path):
            found.setdefault(each._path, []).append(each)
    return found


def keep(path: Path, in_place: bool = False) -> None:
    """Before the file or folder is deleted or replaced, or else truncated `in_place`."""
    with atomic(), _lock:
        for place, holders in _touching(path).items():
            if holders := [each for each in holders if each._loses_data(path, in_place)]:
                try:
                    copy = _Copy(place, min(place, path, key=_key).parent, in_place)
                except OSError as error:
                    error.add_note(f"An array still reads {place}, of which no copy could be kept. Delete that first.")
                    raise
                for each in holders:
                    each._move_to(copy)


def _before_removal(path: Any, folder: int | None) -> None:
    """`rmtree`, whose own event came first, goes on by the descriptor of a `folder`."""
    if _held and folder in (None, -1):
        home, name = os.path.split(os.path.abspath(os.fsdecode(path)))
        keep(Path(os.path.realpath(home), name))


def _before_renaming(source: Any, target: Any, source_folder: int, target_folder: int) -> None:
    _before_removal(source, source_folder)
    _before_removal(target, target_folder)


def _before_truncation(path: Any, *_: object) -> None:
    if _held and not isinstance(path, int):
        keep(Path(os.path.realpath(os.fsdecode(path))), in_place=True)


def _before_opening(path: Any, mode: str | None, flags: int) -> None:
    if flags & os.O_TRUNC:
        _before_truncation(path)


def _before_copying(source: Any, target: Any, flags: int) -> None:
    """On Windows, `shutil.copy2` leaves it to the system to open the target."""
    _before_truncation(target)


def _before_changing_status(prepare: Callable[[Held, str], None], path: Any, *_: object) -> None:
    """Of a file, whose new time of change would look like a write."""
    if _held and not isinstance(path, int):
        path = Path(os.path.realpath(os.fsdecode(path)))
        with atomic(), _lock:
            for each in (each for holders in _touching(path).values() for each in holders):
                if (name := each._name_of(path)) in each._states and each._is_unchanged(name) and path.is_file():
                    prepare(each, name)


audit.listen(
    dict.fromkeys(["os.remove", "shutil.rmtree"], _before_removal)
    | {
        "os.rename": _before_renaming,
        "os.truncate": _before_truncation,
        "open": _before_opening,
        "_winapi.CopyFile2": _before_copying,
        "os.utime": partial(_before_changing_status, Held._expect_new_times),
        "os.chmod": partial(_before_changing_status, Held._expect_a_new_mode),
    }
)
