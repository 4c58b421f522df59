"""A run to files, and a reduction: which items to skip, and what to keep of the others."""

from __future__ import annotations

import os
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lazyarr.batch.claims import Claims
from lazyarr.batch.folding import Fold
from lazyarr.batch.items import Item
from lazyarr.batch.records import Journal, Judge
from lazyarr.batch.summary import Tally, naming_item
from lazyarr.batch.work import Progress, Work
from lazyarr.files import replacing

if TYPE_CHECKING:
    from lazyarr.cluster import Cluster


def to_files(work: Work, items: list[Item], cluster: Cluster | None, resume: bool, tally: Tally) -> None:
    folder = work.output
    assert folder is not None
    work.claims = Claims(items)
    for path in (folder / (item.name + work.suffix) for item in items):
        if work.claims.is_input(path):
            raise ValueError(f"Pipeline: the output {path} would replace an input; choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    for home, below, _ in os.walk(folder):
        below[:] = [name for name in below if not name.endswith((".zarr", ".partial"))]
        replacing.sweep(Path(home))
    journal, waiting = Journal(folder, resume), []
    judge = Judge(work, journal.aliases)
    work.claims.earlier = {folder / path for entry in journal.entries.values() for path in entry.get("outputs", ())}
    for item in items:
        if resume and journal.has_outputs(item.name) and judge.holds(journal.entries[item.name], item):
            work.claim_outputs(Progress(item, outputs=journal.entries[item.name]["outputs"]))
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
                    with naming_item(progress.item.name):
                        fold.add(judge.entry(progress), progress.value)
                else:
                    fold.add({"name": progress.item.name})
    finally:
        fold.aliases |= judge.aliases()
        with suppress(OSError):
            fold.save()
    return fold.values
