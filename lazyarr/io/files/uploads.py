"""Zarr at a URL, where nothing can be renamed. An array exists from the moment that its metadata does.

A save keeps a hidden folder inside its target, with a mark by which another knows of it. Chunks go straight to an empty
target. Otherwise they go to that folder, and the store copies them into place once all are there.
"""

from __future__ import annotations

import errno
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import groupby
from pathlib import Path, PurePosixPath

from lazyarr.devices.interrupts import uninterrupted
from lazyarr.io.files import zarr_metadata
from lazyarr.io.files.overlapping import at_once
from lazyarr.io.files.urls import Url
from lazyarr.io.files.zarr_metadata import SAVING

_MARK, _NEW = "mark", "new"
UPLOADS_AT_ONCE = 8


def check_finished(url: Url) -> None:
    """For a place that is neither an array nor a group."""
    for name in () if url.bucket.is_web else filter(SAVING.fullmatch, url.members()):
        is_whole = zarr_metadata.is_array(new := url / name / _NEW) or zarr_metadata.is_group(new)
        whole = f"; its values are whole at {new}" if is_whole else ""
        raise ValueError(f"load: a save to {url} is under way, or was cut short{whole}")


class Upload:
    """A context for one save to the `target`. Its chunks are written to `folder`, and then it is published."""

    def __init__(self, target: Url) -> None:
        self._target, self._name = target, f".lazyarr-{uuid.uuid4().hex}.saving"
        self._hidden = target / self._name
        self._is_in_place = not target.is_dir()
        self.folder = target if self._is_in_place else self._hidden / _NEW
        self._has_touched = self._is_in_place  # the target
        self._is_done = False

    def __enter__(self) -> Upload:
        (self._hidden / _MARK).write_bytes(b"")
        return self

    def publish(self, draft: Path) -> None:
        """`draft` has the metadata, and any other file that is not in the `folder` yet."""
        own = [path.relative_to(draft).as_posix() for path in draft.rglob("*") if path.is_file()]
        metadata = list(filter(zarr_metadata.is_metadata, own))
        self._check_mark()
        _in_order(partial(_upload, draft, self.folder), {*own} - {*metadata} if self._is_in_place else own)
        with uninterrupted():
            if not self._is_in_place:
                self._copy_into_place()
            self._target.remove(name for name in self._files() if _is_of_a_save(name))
            self._check_mark()
            _in_order(partial(_upload, draft, self._target), metadata)
            self._is_done = True
            if zarr_metadata.is_array(draft):
                self._relist(draft)

    def _copy_into_place(self) -> None:
        old = self._files()
        new = {name for name in self.folder.files() if not zarr_metadata.is_metadata(name)}
        self._check_mark()
        self._has_touched = True
        self._withdraw(old)
        self._target.remove(name for name in old if name not in new and not zarr_metadata.is_metadata(name))
        at_once(lambda name: (self.folder / name).copy_to(self._target / name), new)

    def _files(self) -> list[str]:
        """In the target, but for this save's hidden ones."""
        return [name for name in self._target.files() if not name.startswith(self._name)]

    def _withdraw(self, names: Iterable[str]) -> None:
        """From here on, no reader takes the target for an array."""
        if zarr_metadata.is_array(self._target):
            self._relist(None)
        for _, alike in groupby(sorted(filter(zarr_metadata.is_metadata, names), key=_rank, reverse=True), _rank):
            self._target.remove(alike)

    def _relist(self, draft: Path | None) -> None:
        """In the consolidated metadata of its groups, which other saves may be changing too."""

        def change(file: Url, old: bytes) -> bytes | None:
            new = zarr_metadata.relisted(file, old, self._target, draft)
            return None if new is None else new.encode()

        for file in zarr_metadata.copies_of(self._target):
            with suppress(FileNotFoundError):
                file.update(partial(change, file))

    def _check_mark(self) -> None:
        if not (self._hidden / _MARK).is_file():
            raise OSError(errno.EBUSY, "another save wrote here at the same time", str(self._target))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """What cannot be deleted now is deleted by the next save to the target."""
        is_only_copy = self._has_touched and not self._is_in_place and not self._is_done
        with uninterrupted(), suppress(OSError):
            if self._has_touched and not self._is_done and not (self._hidden / _MARK).is_file():
                (self._hidden / _MARK).write_bytes(b"")
                self._withdraw(self._files())  # the other save's array may have chunks of this one
                return
            if self._is_in_place and not self._is_done:
                self._withdraw(written := [name for name in self._files() if not _is_of_a_save(name)])
                self._target.remove(name for name in written if not zarr_metadata.is_metadata(name))
            if not is_only_copy:
                self._hidden.remove(self._hidden.files())
                return
        if is_only_copy and error is not None:
            error.add_note(f"{self._target} was being replaced. The new values are whole at {self.folder}")


def _is_of_a_save(name: str) -> bool:
    return bool(SAVING.fullmatch(name.partition("/")[0]))


def _rank(name: str) -> tuple[int, ...]:
    """Chunks come before metadata, members before their group, and last the file that makes a folder Zarr's."""
    if not zarr_metadata.is_metadata(name):
        return (0,)
    return 1, -name.count("/"), PurePosixPath(name).name in zarr_metadata.NODE_FILES


def _in_order(work: Callable[[str], None], names: Iterable[str]) -> None:
    for _, alike in groupby(sorted(names, key=_rank), _rank):
        at_once(work, alike, UPLOADS_AT_ONCE)


def _upload(draft: Path, folder: Url, name: str) -> None:
    (folder / name).upload(draft / name)
