"""What a run has done, so that the next one can skip it. `docs/formats.md` gives the formats."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from lazyarr.io.batch.observing import unheard
from lazyarr.io.files import replacing
from lazyarr.io.files.paths import Place
from lazyarr.io.files.stamps import stamp

FORMAT = 1
JOURNAL = ".lazyarr-record.jsonl"
PATIENCE = 20  # so many times the time that saving a record or a value took passes before it is done again
LEAST_SECONDS = 1.0  # between two writes of one object, which is all that Google's store allows

Entry = dict[str, Any]


def check_format(header: Any, path: Place) -> None:
    found = header.get("format") if isinstance(header, dict) else None
    if found != FORMAT:
        raise ValueError(
            f"Pipeline: {path} has the format {found!r}, and this release reads {FORMAT}; use resume=False"
        )


def _has_our_format(lines: list[bytes]) -> bool:
    with suppress(ValueError, LookupError, TypeError):
        return bool(json.loads(lines[0])["format"] == FORMAT)
    return False


class Journal:
    """A line for each item as it ends. One that a crash has cut short is ignored.

    Nothing can be added to an object, so at a URL all is written again, a little after an item has ended.
    """

    def __init__(self, folder: Place, resume: bool) -> None:
        self._folder, self._path, self._lock = folder, folder / JOURNAL, threading.Lock()
        self.entries: dict[str, Entry] = {}
        self._timer: threading.Timer | None = None
        self._writing, self._is_behind = threading.Lock(), True
        self._began = self._seconds = 0.0  # of the latest flush
        lines = self._path.read_bytes().splitlines() if self._path.is_file() else []
        for number, line in enumerate(lines if resume or _has_our_format(lines) else []):
            with suppress(json.JSONDecodeError, UnicodeDecodeError, TypeError):
                found = json.loads(line)
                if not number:
                    check_format(found, self._path)
                elif "name" in found:
                    self.entries[found["name"]] = found
        self.flush()  # without what later lines have replaced

    def flush(self) -> None:
        """All that has been noted is in the record afterwards."""
        with self._writing:
            with self._lock:
                if self._timer:
                    self._timer.cancel()
                is_behind, self._is_behind, self._timer = self._is_behind, False, None
                if not is_behind:
                    return
                rows, self._began = [{"format": FORMAT}, *self.entries.values()], time.monotonic()
            try:
                replacing.publish_text("".join(json.dumps(row) + "\n" for row in rows), self._path)
            except BaseException:
                self._is_behind = True
                raise
            self._seconds = time.monotonic() - self._began

    def add(self, entry: Entry) -> None:
        """It keeps in mind the item's earlier outputs that it no longer has."""
        stale = [path for path in self.written(entry["name"]) if path not in entry["outputs"]]
        self._append([entry | ({"stale": stale} if stale else {})])

    def void(self, names: Iterable[str]) -> None:
        """These items must be done again, whatever becomes of this run."""
        known = [name for name in names if self.entries.get(name, {}).get("outputs")]
        self._append([{"name": name, "outputs": {}, "stale": self.written(name)} for name in known])
        self.flush()

    def distrust(self, names: Iterable[str]) -> None:
        """Their outputs are right, but could not be told to be so."""
        self._append([self.entries[name] | {"computes": None} for name in names if name in self.entries])
        self.flush()

    def written(self, name: str) -> list[str]:
        """By any run."""
        entry = self.entries.get(name, {})
        return [*entry.get("outputs", ()), *entry.get("stale", ())]

    def has_outputs(self, name: str) -> bool:
        """Whether they are as the run left them. It is asked before any is written again."""
        try:
            outputs = self.entries[name]["outputs"].items()
            return bool(outputs) and all(stamp(self._as_found / path, settled=False) == old for path, old in outputs)
        except (KeyError, OSError):
            return False

    @cached_property
    def _as_found(self) -> Place:
        """One listing stands for a request about each output."""
        return self._folder if isinstance(self._folder, Path) else self._folder.listed()

    def _append(self, entries: list[Entry]) -> None:
        with self._lock:
            if isinstance(self._path, Path):
                with self._path.open("ab") as file:
                    file.writelines(json.dumps(entry).encode() + b"\n" for entry in entries)
            elif entries:
                self._is_behind = True
                if self._timer is None:
                    due = self._began + max(LEAST_SECONDS, PATIENCE * self._seconds)
                    self._timer = threading.Timer(due - time.monotonic(), self._flush_if_it_can)
                    self._timer.start()
            self.entries |= {entry["name"]: entry for entry in entries}

    def _flush_if_it_can(self) -> None:
        with unheard(), suppress(OSError):  # the run's last flush raises it
            self.flush()
