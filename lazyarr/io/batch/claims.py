"""Which paths a run may write."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from lazyarr.io.batch.items import Item
from lazyarr.io.files.paths import Place


class Claims:
    """No output may replace an input, or another item's. `earlier` are the outputs that the record has."""

    def __init__(self, items: Iterable[Item]) -> None:
        self.earlier: set[Place] = set()
        self._owners: dict[str, str | None] = {_real(path): None for item in items for path in item.paths}

    def is_input(self, path: Place) -> bool:
        return self._owners.get(_real(path), "") is None

    def claim(self, name: str, path: Place) -> bool:
        """Says whether an earlier run wrote it."""
        owner = self._owners.setdefault(_real(path), name)
        if owner != name:
            what = "an input; choose another folder" if owner is None else f"that of the item {owner!r}"
            raise ValueError(f"the output {path} would replace {what}")
        return path in self.earlier


def _real(path: Place) -> str:
    return os.path.realpath(path) if isinstance(path, Path) else str(path)
