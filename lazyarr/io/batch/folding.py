"""The state of `Pipeline.reduce`: the value so far, and the items in it, in one file that is replaced whole."""

from __future__ import annotations

import json
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy

from lazyarr.io.batch import formats
from lazyarr.io.batch.journal import FORMAT, PATIENCE, Entry, check_format
from lazyarr.io.files import hidden, replacing
from lazyarr.io.files.loading import naming
from lazyarr.io.files.paths import Place


class Fold:
    """`entries` has one for each item so far, in order; that of a failed one has only its name."""

    def __init__(self, path: Place, combine: Callable[[Any, Any], Any], initial: list[Any]) -> None:
        """`initial` has the first value, or is empty."""
        self._path, self.combine, self.initial = path, combine, initial
        self._due, self._can_save = 0.0, True
        self.restart()

    def restart(self) -> None:
        self.entries: list[Entry] = []
        # A copy, since `combine` may write to it.
        self.values: list[Any] = formats.eagerly(formats.lazily(self.initial), None)

    def restore(self) -> None:
        if self._path.exists():
            with naming(self._path), self._path.open("rb") as file, numpy.lib.npyio.NpzFile(file) as archive:
                if "header" not in archive:
                    raise ValueError("it is not the state of a reduction")
                check_format(header := json.loads(archive["header"].tobytes()), self._path)
                self.entries = header["entries"]
                self.values = _decoded(header["values"], archive)

    @contextmanager
    def changing(self) -> Iterator[None]:
        """A block that fails may have left the value and the entries out of step, so nothing is saved after that."""
        could_save, self._can_save = self._can_save, False
        yield
        self._can_save = could_save
        if time.monotonic() >= self._due:
            self.save()

    def take(self, value: Any) -> None:
        self.values = [formats.eagerly(self.combine(self.values[0], value), None) if self.values else value]

    def save(self) -> None:
        if not self._can_save:
            return
        began, arrays = time.monotonic(), dict[str, Any]()
        try:
            values = _encoded(self.values, arrays)
        except TypeError as error:
            self._can_save = False
            warnings.warn(f"Pipeline: this reduction cannot be resumed, since {error}", RuntimeWarning, stacklevel=2)
            return
        header = {"format": FORMAT, "entries": self.entries, "values": values}
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with hidden.drafts(self._path.parent) as folder:
            with (folder / "state").open("wb") as file:
                numpy.savez(file, header=numpy.frombuffer(json.dumps(header).encode(), numpy.uint8), **arrays)
            replacing.publish(folder / "state", self._path)
        self._due = time.monotonic() + PATIENCE * (time.monotonic() - began)


def _encoded(value: Any, arrays: dict[str, Any]) -> Any:
    """As JSON, in which an object of one key stands for each container and array."""
    kind = type(value)
    if kind in (int, float, bool, str, type(None)):
        return value
    if kind in (list, tuple, dict):
        return {kind.__name__: [_encoded(each, arrays) for each in (value.items() if kind is dict else value)]}
    if (kind is numpy.ndarray or isinstance(value, numpy.generic)) and not value.dtype.hasobject:
        arrays[name := str(len(arrays))] = value
        return {"array" if kind is numpy.ndarray else "scalar": name}
    raise TypeError(f"its value holds a {kind.__name__}")


def _decoded(value: Any, archive: Any) -> Any:
    if not isinstance(value, dict):
        return value
    ((kind, contents),) = value.items()
    if kind in ("array", "scalar"):
        return archive[contents] if kind == "array" else archive[contents][()]
    return {"list": list, "tuple": tuple, "dict": dict}[kind](_decoded(each, archive) for each in contents)
