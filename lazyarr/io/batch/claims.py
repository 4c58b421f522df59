"""Which paths a run may write."""

from __future__ import annotations

from collections.abc import Iterable

from lazyarr.io.batch.items import Item
from lazyarr.io.files.paths import Place
from lazyarr.io.files.spellings import Spellings


class Claims:
    """No output may replace an input, or another item's. `earlier` are the outputs that the record has."""

    def __init__(self, items: Iterable[Item]) -> None:
        self.earlier: set[Place] = set()
        self._name_of = Spellings().first
        self._owners: dict[str, str | None] = {self._name_of(path): None for item in items for path in item.paths}

    def is_input(self, path: Place) -> bool:
        return self._owners.get(self._name_of(path), "") is None

    def claim(self, name: str, path: Place) -> bool:
        """Says whether an earlier run wrote it."""
        owner = self._owners.setdefault(self._name_of(path), name)
        if owner != name:
            what = "an input; choose another folder" if owner is None else f"that of the item {owner!r}"
            raise ValueError(f"the output {path} would replace {what}")
        return path in self.earlier
