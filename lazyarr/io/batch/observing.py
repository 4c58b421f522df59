"""What the user's code reads as it runs, by Python's audit events and by the system's count of bytes."""

from __future__ import annotations

import hashlib
import os
import re
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path, PurePath
from typing import Any

from lazyarr.devices import settings
from lazyarr.devices.interrupts import setting
from lazyarr.io.batch.plainness import is_plain
from lazyarr.io.files import audit, hidden
from lazyarr.io.files.paths import Place
from lazyarr.io.files.stamps import stamp
from lazyarr.io.reach.fingerprints import caches_in
from lazyarr.io.reach.surroundings import Surroundings
from lazyarr.scheduler.origin import is_users_file

REREAD_BYTES = 1 << 16  # of a file, that buffers and seeks may read a second time
MISSING = "missing"

# After any of these, data may have come from where no file shows it.
_LEAVING = (
    *("subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn", "os.exec", "os.fork", "builtins.input"),
    *("socket.connect", "socket.sendto", "http.client.send", "sqlite3.connect", audit.REQUEST_EVENT),
)
# No event tells of these calls, by which code learns about a file without opening it.
_LOOKING = {
    *("exists", "lexists", "isfile", "isdir", "is_file", "is_dir", "access"),
    *("stat", "lstat", "getsize", "getmtime", "getctime"),
}
_SYSTEMS = "/proc/", "/sys/", "/dev/null"
_IMPORTERS = "importlib._bootstrap", "_frozen_importlib", "importlib.metadata", "importlib_metadata"
_PACKAGE = str(Path(__file__).resolve().parents[1])
_COUNTS = "/proc/thread-self/io"

COUNTS_READS = sys.platform == "linux" and os.path.exists(_COUNTS)

_current: ContextVar[Observer | None] = ContextVar("lazyarr_observer", default=None)
_at_work: list[Observer] = []  # those that hear of a thread that is no item's, as the user's code may start


class Habits:
    """Of some of the user's code. It `is_unseen` once any later call may depend on what no observer can hear."""

    def __init__(self, code: Any) -> None:
        found = Surroundings([code], thorough=True)
        self.is_unseen, self._has_cache = not _LOOKING.isdisjoint(found.names), bool(caches_in(found.things))
        self._is_plain = not COUNTS_READS and is_plain(found)
        self.cached: dict[str, str] | None = None  # the files that its first call may have put in a cache

    def hides_reads(self, follows_unseen: bool) -> bool:
        """Whether a C library may have read for it with no count to show that. Unseen code may hand it a handle."""
        return not COUNTS_READS and (follows_unseen or not self._is_plain)

    def note(self, name: str, files: dict[str, str], was_unseen: bool) -> None:
        """After the call for an item, which may never get an entry of its own."""
        self.is_unseen |= was_unseen and self._has_cache
        if self.cached is None:
            self.cached = {
                path: old for path, old in files.items() if self._has_cache and not is_named_after(path, name)
            }


def is_named_after(path: str, name: str) -> bool:
    return bool(re.search(rf"(?<![^\W_]){re.escape(PurePath(name).name)}(?![^\W_])", PurePath(path).name))


def present_stamp(name: str) -> str:
    """Of a file or a loaded folder; or if the name ends in a separator, of the names in that folder."""
    try:
        if name.endswith(os.sep):
            return hashlib.sha256(ascii(sorted(os.listdir(name))).encode()).hexdigest()[:32]
        return stamp(Path(name))
    except OSError:
        return MISSING


class Observer:
    """`files` has a stamp by path, from before each was first read. What is in the `known` paths is left out."""

    def __init__(self, known: Iterable[Place]) -> None:
        self.files: dict[str, str] = {}
        paths = [path for path in (*known, settings.cache_directory()) if isinstance(path, Path)]
        self._known = {*map(os.path.realpath, paths), _PACKAGE}
        self._is_hearing = self._has_left = False
        self._explained = self._thread = 0

    def attached(self) -> AbstractContextManager[None]:
        """What happens in the block is this item's, though only that within `hearing` counts."""
        return setting({_current: self})

    @contextmanager
    def hearing(self, unseen: set[str], role: str) -> Iterator[None]:
        """Adds the `role` to `unseen` if the block may have read more than the `files`, as a C library can."""
        _listen()
        self._has_left, self._explained, before = False, 0, _bytes_read()
        self._is_hearing, self._thread = True, threading.get_ident()
        _at_work.append(self)
        try:
            yield
        finally:
            self._is_hearing = False
            _at_work.remove(self)
            after = _bytes_read()
            if self._has_left or before is None or after is None or after[0] > sum(before) + self._explained:
                unseen.add(role)

    def _opened(self, path: str, flags: int, is_import: bool) -> None:
        is_made = flags & os.O_TRUNC or flags & os.O_EXCL or (flags & os.O_CREAT and not os.path.exists(path))
        if is_made:
            self._known.add(path)
        if flags & os.O_WRONLY or os.path.isdir(path):
            return
        size = REREAD_BYTES if path.startswith(_SYSTEMS) else os.path.getsize(path) if os.path.isfile(path) else 0
        self._explain(size + min(3 * size, REREAD_BYTES))
        with suppress(ValueError):  # a module that is imported by a computed name or path counts as a file
            path = source_from_cache(path) if is_import else path
        if not self._is_known(path):
            self._has_left |= os.path.exists(path) and not os.path.isfile(path)  # a pipe or a device
            self.files[path] = present_stamp(path)

    def _explain(self, nbytes: int) -> None:
        self._explained += nbytes * (threading.get_ident() == self._thread)

    def _listed(self, path: str, flags: int, is_import: bool) -> None:
        if not is_import and not self._is_known(path) and (name := os.path.join(path, "")) not in self.files:
            self.files[name] = present_stamp(name)

    def _loaded(self, path: str, flags: int, is_import: bool) -> None:
        if not self._is_known(path):
            self.files[path] = present_stamp(path)

    def _is_known(self, path: str) -> bool:
        """A library's files count with its code."""
        places = [path, *map(str, Path(path).parents)]
        is_seen = not self._known.isdisjoint(places) or not self.files.keys().isdisjoint(places)
        return bool(is_seen or hidden.NAME.search(path) or path.startswith(_SYSTEMS) or not is_users_file(path))


def unheard() -> AbstractContextManager[None]:
    """For a run's own bookkeeping, which would be taken for a thread of the user's."""
    return Observer(()).attached()


def _bytes_read() -> tuple[int, int] | None:
    """By this thread so far, and by this call; nothing, where the system does not count that."""
    if not COUNTS_READS:
        return 0, 0
    try:
        with open(_COUNTS, "rb", buffering=0) as file:
            text = file.read(1024)
    except OSError:
        return None
    return int(text.split()[1]), len(text)


def _hearers() -> list[Observer]:
    own = _current.get()
    return [each for each in (_at_work[:] if own is None else [own]) if each._is_hearing]


def _tell(method: Any, path: Any, flags: int = 0) -> None:
    if isinstance(path, int) or _is_telling.get() or not (hearers := _hearers()):
        return
    caller = sys._getframe(2).f_back  # beyond the listener and the hook
    is_import = caller is not None and str(caller.f_globals.get("__name__")).startswith(_IMPORTERS)
    with setting({_is_telling: True}):
        real = os.path.realpath(given := os.fsdecode("." if path is None else path))
        for each in hearers:
            method(each, real, flags, is_import)
            for end in ("", os.sep):  # by its given name too, since a link or the working folder may change
                if real + end in each.files:
                    each.files.setdefault(given + end, each.files[real + end])


_is_telling = ContextVar("lazyarr_telling", default=False)  # taking a stamp has events of its own


def _on_leaving(*_: object) -> None:
    if (own := _current.get()) is not None:
        own._has_left = True


def _on_read(nbytes: int) -> None:
    if (own := _current.get()) is not None:
        own._explain(nbytes)


@cache
def _listen() -> None:
    audit.listen(
        dict.fromkeys(_LEAVING, _on_leaving)
        | dict.fromkeys(["os.listdir", "os.scandir"], lambda path: _tell(Observer._listed, path))
        | {
            "open": lambda path, mode, flags: _tell(Observer._opened, path, flags),
            audit.LOAD_EVENT: lambda path: _tell(Observer._loaded, path),
            audit.READ_EVENT: _on_read,
        }
    )
