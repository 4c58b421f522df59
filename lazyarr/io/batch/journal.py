"""What a run has done, so that the next one can skip it. `docs/pipelines.md` gives the formats."""

from __future__ import annotations

import json
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from lazyarr.io.files import replacing
from lazyarr.io.files.stamps import stamp

FORMAT = 1
JOURNAL = ".lazyarr-record.jsonl"

Entry = dict[str, Any]


def check_format(header: Any, path: Path) -> None:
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
    """A line for each item as it ends. One that a crash has cut short is ignored."""

    def __init__(self, folder: Path, resume: bool) -> None:
        self._folder, self._path, self._lock = folder, folder / JOURNAL, threading.Lock()
        self.entries: dict[str, Entry] = {}
        lines = self._path.read_bytes().splitlines() if self._path.exists() else []
        for number, line in enumerate(lines if resume or _has_our_format(lines) else []):
            with suppress(json.JSONDecodeError, UnicodeDecodeError, TypeError):
                found = json.loads(line)
                if not number:
                    check_format(found, self._path)
                elif "name" in found:
                    self.entries[found["name"]] = found
        rows = [{"format": FORMAT}, *self.entries.values()]  # without what later lines have replaced
        replacing.publish_text("".join(json.dumps(row) + "\n" for row in rows), self._path)

    def add(self, entry: Entry) -> None:
        """It keeps in mind the item's earlier outputs that it no longer has."""
        stale = [path for path in self.written(entry["name"]) if path not in entry["outputs"]]
        self._append([entry | ({"stale": stale} if stale else {})])

    def void(self, names: Iterable[str]) -> None:
        """These items must be done again, whatever becomes of this run."""
        known = [name for name in names if self.entries.get(name, {}).get("outputs")]
        self._append([{"name": name, "outputs": {}, "stale": self.written(name)} for name in known])

    def distrust(self, names: Iterable[str]) -> None:
        """Their outputs are right, but could not be told to be so."""
        self._append([self.entries[name] | {"computes": None} for name in names if name in self.entries])

    def written(self, name: str) -> list[str]:
        """By any run."""
        entry = self.entries.get(name, {})
        return [*entry.get("outputs", ()), *entry.get("stale", ())]

    def has_outputs(self, name: str) -> bool:
        """Whether they are as the run left them."""
        try:
            outputs = self.entries[name]["outputs"].items()
            return bool(outputs) and all(stamp(self._folder / path, settled=False) == old for path, old in outputs)
        except (KeyError, OSError):
            return False

    def _append(self, entries: list[Entry]) -> None:
        with self._lock, self._path.open("a") as file:
            file.writelines(json.dumps(entry) + "\n" for entry in entries)
            self.entries |= {entry["name"]: entry for entry in entries}
