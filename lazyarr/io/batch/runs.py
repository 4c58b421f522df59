"""A run to files, and a reduction: which items to skip, and what to keep of the others."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any

from lazyarr.io.batch.claims import Claims
from lazyarr.io.batch.folding import Fold
from lazyarr.io.batch.items import Item
from lazyarr.io.batch.journal import Entry, Journal
from lazyarr.io.batch.judge import Judge
from lazyarr.io.batch.observing import unheard
from lazyarr.io.batch.summary import Tally, naming_item
from lazyarr.io.batch.work import Progress, Work
from lazyarr.io.files import hidden, replacing, turns
from lazyarr.io.files.downloads import Copies
from lazyarr.io.files.paths import Place
from lazyarr.io.files.stamps import stamp
from lazyarr.io.reach.fingerprints import of_code

if TYPE_CHECKING:
    from lazyarr.io.cluster import Cluster

COMPARED_BYTES = 8 << 20  # at one time


class FileRun:
    def __init__(self, work: Work, items: list[Item], cluster: Cluster | None, resume: bool, tally: Tally) -> None:
        assert work.output is not None
        self._work, self._items, self._cluster, self._tally, self._folder = work, items, cluster, tally, work.output
        work.claims = Claims(items)
        for path in (self._folder / (item.name + work.suffix) for item in items):
            if work.claims.is_input(path):
                raise ValueError(f"Pipeline: the output {path} would replace an input; choose another folder")
        self._folder.mkdir(parents=True, exist_ok=True)
        _sweep(self._folder)
        self._journal, self._judge, self._lock = Journal(self._folder, resume), Judge(work, items[0]), Lock()
        self._resume = resume
        work.claims.earlier = {
            self._folder / path for name in self._journal.entries for path in self._journal.written(name)
        }

    def run(self) -> None:
        with turns.apart(), unheard(), self._recording():
            waiting = self._waiting() if self._resume else self._items
            self._journal.void(item.name for item in waiting)
            with closing(self._work.over(waiting, self._cluster, self._ended)) as ends:
                for progress in ends:
                    self._tally.end(progress.item.name, progress.error)
            self._judge.close()
        if self._judge.is_stateful:
            self._journal.distrust(item.name for item in self._items)
        stale = (path for item in self._items for path in self._journal.entries.get(item.name, {}).get("stale", ()))
        self._tally.summary.stale = [str(self._folder / path) for path in stale if (self._folder / path).exists()]

    @contextmanager
    def _recording(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            with suppress(OSError):
                self._journal.flush()
            raise
        self._journal.flush()

    def _ended(self, progress: Progress) -> None:
        if progress.error is None:
            with self._lock:
                was_stateful = self._judge.is_stateful
                entry = self._judge.entry(progress)
                if self._judge.is_stateful and not was_stateful:
                    self._journal.distrust(item.name for item in self._items)
                self._journal.add(entry)

    def _waiting(self) -> list[Item]:
        """Skips the others."""
        journal, judge, items = self._journal, self._judge, self._items
        pairs = ((journal.entries[item.name], item) for item in items if item.name in journal.entries)
        entries = judge.unchanged(pairs, journal.has_outputs)
        if checked := judge.to_recompute(entries):
            entries, items = self._after_a_check(next(item for item in items if item.name == checked), entries)
        waiting: list[Item] = []
        for item in items:
            draws = judge.draws()
            # After an item that is still to draw, the others would get other numbers.
            if item.name in entries and judge.holds(entries[item.name], item) and not (waiting and draws.were_made()):
                self._skip(item)
            else:
                draws.take_back()
                waiting.append(item)
        return waiting

    def _skip(self, item: Item) -> None:
        self._work.claim_outputs(Progress(item, outputs=self._journal.entries[item.name]["outputs"]))
        self._tally.skip(item.name)

    def _after_a_check(self, item: Item, entries: dict[str, Entry]) -> tuple[dict[str, Entry], list[Item]]:
        """Compute an item again, beside its outputs. Gives the entries that may still hold, and the items left."""
        draws, others = self._judge.draws(), [each for each in self._items if each is not item]
        with ExitStack() as stack:
            stack.callback(hidden.remove, folder := hidden.shared_folder(self._folder))
            (progress,) = replace(self._work, output=folder, claims=Claims([])).over([item], self._cluster)
            old = entries[item.name]["outputs"]
            is_same = progress.outputs.keys() == old.keys() and all(
                _are_same(folder / x, self._folder / x) for x in old
            )
            is_first = item is self._items[0]
            if is_same and (not draws.were_made() or (is_first and progress.graph)):
                self._skip(item)
                return self._judge.after_recomputing(entries), others
            if not is_first or progress.error or not self._judge.has_changed_state():
                draws.take_back()
                return {}, self._items
            self._journal.void(each.name for each in self._items)
            for name in progress.outputs:  # a second call would not give the same
                (path := self._folder / name).parent.mkdir(parents=True, exist_ok=True)
                with closing(Copies([folder / name])) as copies:
                    replacing.publish(copies.paths[0], path, self._work.claims.claim(item.name, path))
                progress.outputs[name] = stamp(path, settled=False)
        self._ended(progress)
        self._tally.end(item.name, None)
        return {}, others


def _sweep(folder: Place) -> None:
    """At a URL, only a check's outputs are drafted in the folder, at its top."""
    if not isinstance(folder, Path):
        hidden.sweep(folder)
        return
    for home, below, _ in os.walk(folder):
        below[:] = [name for name in below if not name.endswith((".zarr", ".partial"))]
        hidden.sweep(Path(home))


def _are_same(new: Place, old: Place) -> bool:
    if not (new.is_file() and old.is_file()):
        mine, theirs = (sorted(each.name for each in path.iterdir()) if path.is_dir() else None for path in (new, old))
        return mine is not None and mine == theirs and all(_are_same(new / name, old / name) for name in mine)
    with new.open("rb") as first, old.open("rb") as second:
        while (block := first.read(COMPARED_BYTES)) == second.read(COMPARED_BYTES):
            if not block:
                return True
    return False


def reduced(work: Work, items: list[Item], cluster: Cluster | None, fold: Fold, tally: Tally) -> list[Any]:
    """The value, or nothing if there is none."""
    with turns.apart(), unheard():
        judge = Judge(work, items[0], [fold.combine, fold.initial])
        begun, errors = _resumed(work, items, cluster, fold, judge)
        for entry in fold.entries:
            if entry["name"] in errors:
                tally.end(entry["name"], errors[entry["name"]])
            else:
                tally.skip(entry["name"])
        try:
            with closing(work.over(items[len(fold.entries) + len(begun) :], cluster)) as ends:
                for progress in chain(begun, ends):
                    tally.end(progress.item.name, progress.error)
                    with naming_item(progress.item.name), fold.changing():
                        fold.entries.append(_folded(progress, work, fold, judge))
            judge.close()
        finally:
            if judge.is_stateful:
                fold.entries = [entry | {"computes": None} for entry in fold.entries]
            with suppress(OSError):
                fold.save()
    return fold.values


def _folded(progress: Progress, work: Work, fold: Fold, judge: Judge) -> Entry:
    """The first result's digest is kept, for a later run to check."""
    if progress.error is not None:
        return {"name": progress.item.name}
    is_first = not any("inputs" in entry for entry in fold.entries)
    result = {"result": of_code([progress.value])} if is_first else {}
    with work.calling(progress, "combine", fold.combine):
        fold.take(progress.value)
    return judge.entry(progress) | result


def _resumed(
    work: Work, items: list[Item], cluster: Cluster | None, fold: Fold, judge: Judge
) -> tuple[list[Progress], dict[str, Exception | None]]:
    """A value cannot be taken apart, so if anything in it has changed, or a failed item now works, it starts again.

    Gives the first item if that has been computed for the new start, or else the errors of those that still fail.
    """
    old, draws = list(zip(fold.entries, items, strict=False)), judge.draws()
    done = {item.name: item for entry, item in old if "inputs" in entry}
    is_valid = len(old) == len(fold.entries) and all(entry["name"] == item.name for entry, item in old)
    entries, begun = judge.unchanged(old) if is_valid else {}, []
    is_valid = is_valid and entries.keys() == done.keys()
    if is_valid and (name := judge.to_recompute(entries)):
        (progress,) = work.over([done.pop(name)], cluster)
        result = entries[name].get("result")
        is_valid = progress.error is None and (progress.graph is not None or not draws.were_made())
        is_valid = is_valid and (
            of_code([progress.value]) == result if result else progress.graph in entries[name]["computes"]
        )
        if progress.item is items[0]:
            begun, draws = [progress], judge.draws()
        entries = judge.after_recomputing(entries)
    is_valid = is_valid and all(name in entries and judge.holds(entries[name], item) for name, item in done.items())
    failed = [item for entry, item in old if is_valid and "inputs" not in entry]
    errors = {each.item.name: each.error for each in work.over(failed, cluster)}
    if is_valid and None not in errors.values():
        return [], errors
    draws.take_back()
    fold.restart()
    return begun, {}
