"""A run to files, and a reduction: which items to skip, and what to keep of the others."""

from __future__ import annotations

import os
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lazyarr.batch.folding import Fold
from lazyarr.batch.items import Item
from lazyarr.batch.records import Journal, Judge
from lazyarr.batch.summary import Tally
from lazyarr.batch.work import Progress, Work
from lazyarr.files import replacing

if TYPE_CHECKING:
    from lazyarr.cluster import Cluster


def to_files(work: Work, items: list[Item], cluster: Cluster | None, resume: bool, tally: Tally) -> None:
    folder = work.output
    assert folder is not None
    _check_inputs_survive(items, folder, work.suffix)
    folder.mkdir(parents=True, exist_ok=True)
    for home, below, _ in os.walk(folder):
        below[:] = [name for name in below if not name.endswith((".zarr", ".partial"))]
        replacing.sweep(Path(home))
    journal, waiting = Journal(folder, resume), []
    judge = Judge(work, journal.aliases)
    for item in items:
        if journal.has_outputs(item.name) and judge.holds(journal.entries[item.name], item):
            tally.skip(item.name)
        else:
            waiting.append(item)

    def ended(progress: Progress) -> None:
        if progress.error is None:
            journal.add(judge.entry(progress))

    try:
        with closing(work.over(waiting, cluster, ended)) as ends:
            for progress in ends:
                tally.end(progress.item.name, progress.error)
    finally:
        with suppress(OSError):  # without them, items are only done again
            journal.add({"aliases": judge.aliases()})


def _check_inputs_survive(items: list[Item], folder: Path, suffix: str) -> None:
    inputs = {os.path.realpath(path) for item in items for path in item.paths}
    for item in items:
        if os.path.realpath(path := folder / (item.name + suffix)) in inputs:
            raise ValueError(f"Pipeline: the output {path} would replace an input; choose another folder")


def reduced(
    work: Work, items: list[Item], cluster: Cluster | None, fold: Fold, others: list[Any], tally: Tally
) -> list[Any]:
    """The value, or nothing if there is none. `others` are what else the value depends on.

    A value cannot be taken apart, so if anything in it has changed, or a failed item now works, it starts again.
    """
    judge = Judge(work, fold.aliases, others)
    old = list(zip(fold.entries, items, strict=False))
    is_valid = len(old) == len(fold.entries) and all(entry["name"] == item.name for entry, item in old)
    is_valid = is_valid and all(judge.holds(entry, item) for entry, item in old if "inputs" in entry)
    failed = [item for entry, item in old if is_valid and "inputs" not in entry]
    errors = {each.item.name: each.error for each in work.over(failed, cluster, lambda progress: None)}
    if not is_valid or None in errors.values():
        fold.restart()
    for entry in fold.entries:
        if entry["name"] in errors:
            tally.end(entry["name"], errors[entry["name"]])
        else:
            tally.skip(entry["name"])
    try:
        with closing(work.over(items[len(fold.entries) :], cluster, lambda progress: None)) as ends:
            for progress in ends:
                tally.end(progress.item.name, progress.error)
                if progress.error is None:
                    fold.add(judge.entry(progress), progress.value)
                else:
                    fold.add({"name": progress.item.name})
    finally:
        fold.aliases |= judge.aliases()
        with suppress(OSError):
            fold.save()
    return fold.values
