"""`Judge`: makes the entry for an item, and says whether running it again would give what an old entry gave."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property
from importlib.metadata import distributions
from typing import Any

from lazyarr.io.batch import formats, libraries
from lazyarr.io.batch.calls import Draws
from lazyarr.io.batch.items import Item
from lazyarr.io.batch.journal import Entry
from lazyarr.io.batch.observing import is_named_after, present_stamp
from lazyarr.io.batch.work import Progress, Work, stamps_of
from lazyarr.io.files import turns
from lazyarr.io.reach.fingerprints import Fingerprint, digest, of_cached
from lazyarr.io.reach.watch import Watch

# What computes a graph, and reads and writes its files.
_ENGINE = "lazyarr", "numpy", "llvmlite", "zarr", "pillow", "imagecodecs", "tifffile", "netpbmfile"


class Judge:
    """`others` are what else a result depends on, beside the work.

    Code may set up its own state on its first item, as a cache does. If it goes on changing it, as a running mean does,
    it `is_stateful`: an item then depends on all before it, and none can be skipped.
    """

    def __init__(self, work: Work, first: Item, others: Sequence[Any] = ()) -> None:
        self._work, self._stamp, self._package = work, cache(present_stamp), cache(libraries.of_package)
        around = [work.reader, work.writer, work.suffix, *others]
        self._roots: dict[str, list[Any]] = {"f": [work.caller.f, work.caller.params], "around": around}
        self._engine, self._libraries = digest(_versions(), work.memory_limit), cache(self._reached)
        self._is_plain = work.reader is None and work.writer is None
        self._ended, self.is_stateful = 0, False
        self._look()
        self._first, self._initial = first.name, self._codes
        with turns.turn():  # no one saw what was read to fill these, so they count by their contents
            self._cached = {role: of_cached(code.things) for role, code in self._codes.items()}

    def draws(self) -> Draws:
        return Draws(self._generators)

    # Old entries.

    def unchanged(
        self, pairs: Iterable[tuple[Entry, Item]], has_outputs: Callable[[str], bool] = bool
    ) -> dict[str, Entry]:
        """By name, those whose files and libraries are as they were.

        A file that is not named after the item that read it may have been cached, and so counts for all of them.
        """
        pairs = [(entry, item) for entry, item in pairs if "inputs" in entry]
        changed = {
            item.name: [path for path, old in entry["loads"].items() if self._stamp(path) != old]
            for entry, item in pairs
        }
        if not all(is_named_after(path, name) for name, paths in changed.items() for path in paths):
            return {}
        pairs = [(entry, item) for entry, item in pairs if not changed[item.name] and has_outputs(item.name)]
        found = {item.name: entry for entry, item in pairs if self._is_current(entry, item)}
        if self._first in found and self._fits(found[self._first]):
            return found
        # Only the first item may set up the code's state, so no other is called unless it is known not to.
        return {name: entry for name, entry in found.items() if entry.get("state") == self._state}

    def to_recompute(self, entries: dict[str, Entry]) -> str | None:
        """The first that the code still fits, as a check on the rest; unless a graph says all that they compute."""
        is_certain = all(
            not entry.get("libraries") and (entry.get("state"), entry.get("engine")) == (self._state, self._engine)
            for entry in entries.values()
        )
        return None if is_certain else next((name for name, entry in entries.items() if self._fits(entry)), None)

    def after_recomputing(self, entries: dict[str, Entry]) -> dict[str, Entry]:
        """If that call has set up the code's state, only those entries can hold that were made in the same."""
        before = self._state
        self._look()
        return {name: entry for name, entry in entries.items() if self._state in (before, entry.get("state"))}

    def has_changed_state(self) -> bool:
        return _state_of(self._fingerprints()) != self._state

    def holds(self, entry: Entry, item: Item) -> bool:
        """For one that is `unchanged`. This may call the function on placeholders, and the reader."""
        try:
            if not self._fits(entry) or ("values" in entry and self._work.values_of(item) != entry["values"]):
                return False
            return _is_by_code(entry) or entry["computes"][0] == self._work.caller.graph(item, entry["signature"])
        except Exception:  # the item is done again, and then says what is wrong
            return False

    def _is_current(self, entry: Entry, item: Item) -> bool:
        try:
            has_same_inputs = not item.fault and list(entry["inputs"].items()) == list(stamps_of(item).items())
        except OSError:
            return False
        if not has_same_inputs or not entry["computes"] or entry["computes"][2] != list(item.keywords):
            return False
        if "engine" not in entry:  # it does not say what the user's code read, and its pictures lacked bits
            has_pictures = self._work.suffix not in ("", *formats.OWN_SUFFIXES) or any(
                map(formats.is_picture, item.paths)
            )
            return self._is_plain and not has_pictures and not _is_by_code(entry)
        if not entry.get("cached", {}).items() <= self._cached.items():
            return False
        names, old = entry["libraries"] or ([], self._of_libraries([]))
        return entry["device"] == self._work.device and bool(self._of_libraries(names) == old)

    def _fits(self, entry: Entry) -> bool:
        f, around, _ = entry["computes"]
        return bool(around == self._codes["around"].whole and (not _is_by_code(entry) or f == self._codes["f"].whole))

    # New entries.

    def entry(self, progress: Progress) -> Entry:
        """The code's state is looked at after the first item, the second, the fourth and so on."""
        self._ended += 1
        if self._ended == 1:
            self._look()
        elif self._ended.bit_count() == 1:
            self.is_stateful |= self.has_changed_state()
        codes = self._initial if progress.item.name == self._first else self._codes
        is_all_graph = bool(progress.graph)
        names = self._libraries(roles := ("around",) if is_all_graph else ("f", "around"))
        optional = {"values": progress.values, "cached": {x: self._cached[x] for x in roles if self._cached[x]}}
        is_unknown = self.is_stateful or progress.unseen - {"reader"} - ({"f"} if progress.graph else set())
        computes = [progress.graph or codes["f"].whole, codes["around"].whole, list(progress.item.keywords)]
        return {
            "name": progress.item.name,
            "inputs": progress.inputs,
            "loads": progress.observer.files,
            "signature": progress.signature if progress.graph else None,
            "computes": None if is_unknown else computes,
            "state": _state_of(codes),
            "engine": self._engine,
            "device": self._work.device,
            "libraries": None if is_all_graph and self._is_plain and not names else [names, self._of_libraries(names)],
            "outputs": progress.outputs,
        } | {key: value for key, value in optional.items() if value}

    def close(self) -> None:
        self.is_stateful |= self._ended > 1 and self.has_changed_state()

    def _look(self) -> None:
        self._codes = self._fingerprints()
        self._state = _state_of(self._codes)

    def _fingerprints(self) -> dict[str, Fingerprint]:
        with turns.turn():
            return {role: Fingerprint(roots) for role, roots in self._roots.items()}

    @cached_property
    def _generators(self) -> list[Any]:
        return Watch(self._roots.values()).generators

    def _reached(self, roles: tuple[str, ...]) -> list[str]:
        return libraries.reached(thing for role in roles for thing in self._codes[role].things)

    def _of_libraries(self, names: list[str]) -> str:
        return digest(*map(self._package, names))


@cache
def _versions() -> list[list[str]]:
    return [[each.version for each in distributions(name=name)][:1] for name in _ENGINE]


def _state_of(codes: dict[str, Fingerprint]) -> str:
    return digest(*(each.state for each in codes.values()))


def _is_by_code(entry: Entry) -> bool:
    return entry["signature"] is None
