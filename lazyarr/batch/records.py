"""What a run has done, so that the next one can skip it. `docs/pipelines.md` gives the formats."""

from __future__ import annotations

import json
import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from lazyarr.batch.items import Item
from lazyarr.batch.work import Progress, Work, stamps_of
from lazyarr.compiler.fingerprints import of_code
from lazyarr.files import replacing
from lazyarr.files.stamps import stamp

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


class Judge:
    """Makes the entry for an item, and says whether an old one still holds.

    Code may change what it reaches as it runs, as a counter does. `aliases` lead from its fingerprint after a run to
    the one from before.
    """

    def __init__(self, work: Work, aliases: dict[str, str], others: Iterable[Any] = ()) -> None:
        self._caller, self._stamp = work.caller, cache(stamp)
        self._roots = {
            "around": [work.reader, work.writer, work.suffix, *others],
            "f": [work.caller.f, work.caller.params],
        }
        self._codes = {part: aliases.get(code, code) for part, code in self._present().items()}

    def _present(self) -> dict[str, str]:
        return {part: of_code(roots) for part, roots in self._roots.items()}

    def aliases(self) -> dict[str, str]:
        return {code: self._codes[part] for part, code in self._present().items() if code != self._codes[part]}

    def entry(self, progress: Progress) -> Entry:
        return {
            "name": progress.item.name,
            "inputs": progress.inputs,
            "loads": progress.loads,
            "signature": progress.signature,
            "computes": self._computes(progress.item, progress.graph),
            "outputs": progress.outputs,
        }

    def holds(self, entry: Entry | None, item: Item) -> bool:
        if entry is None or item.fault:
            return False
        try:
            if list(entry["inputs"].items()) != list(stamps_of(item).items()):
                return False
            if any(self._stamp(Path(path)) != old for path, old in entry["loads"].items()):
                return False
            holds = entry["computes"] == self._computes(item, self._caller.graph(item, entry["signature"]))
        except Exception:  # the item is done again, and then says what is wrong
            holds = False
        if not holds:  # it will draw again, and should get what a first run would
            self._caller.take_back_draws()
        return bool(holds)

    def _computes(self, item: Item, graph: str | None) -> list[Any]:
        return [graph or self._codes["f"], self._codes["around"], list(item.keywords)]


class Journal:
    """A line for each item as it ends. One that a crash has cut short is ignored."""

    def __init__(self, folder: Path, resume: bool) -> None:
        self._folder, self._path, self._lock = folder, folder / JOURNAL, threading.Lock()
        self.entries: dict[str, Entry] = {}
        self.aliases: dict[str, str] = {}
        lines = self._path.read_bytes().splitlines() if self._path.exists() else []
        for number, line in enumerate(lines if resume or _has_our_format(lines) else []):
            with suppress(json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
                found = json.loads(line)
                if not number:
                    check_format(found, self._path)
                elif "name" in found:
                    self.entries[found["name"]] = found
                self.aliases |= found["aliases"]
        with replacing.drafts(folder) as drafts:  # written again, without what later lines have replaced
            rows = [{"format": FORMAT, "aliases": self.aliases}, *self.entries.values()]
            (drafts / JOURNAL).write_text("".join(json.dumps(row) + "\n" for row in rows))
            replacing.publish(drafts / JOURNAL, self._path)

    def add(self, row: dict[str, Any]) -> None:
        with self._lock, self._path.open("a") as file:
            file.write(json.dumps(row) + "\n")

    def has_outputs(self, name: str) -> bool:
        """Whether they are as the run left them."""
        try:
            outputs = self.entries[name]["outputs"].items()
            return all(stamp(self._folder / path, settled=False) == old for path, old in outputs)
        except (KeyError, OSError):
            return False
