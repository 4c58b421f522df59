"""Lazy random arrays. Each draw has a Threefry key of its own, and an element's position is its counter."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from math import prod
from typing import Any

import numpy

from lazyarr.arrays import Array
from lazyarr.conversion import asarray
from lazyarr.creation import arange
from lazyarr.devices import settings
from lazyarr.recording import MAPS, constant, record_map
from lazyarr.scheduler.draws import DISTRIBUTIONS, NUMPY
from lazyarr.scheduler.operations import INDEX
from lazyarr.scheduler.origin import caller
from lazyarr.scheduler.window import Shape
from lazyarr.small import new_small

Key = tuple[numpy.uint64, numpy.uint64]

SMALL_DRAW = 256  # elements
PATIENCE = 8  # small draws in a row that are recorded, before the next ones are taken for a loop's

_logs: ContextVar[tuple[list[Key], ...]] = ContextVar("lazyarr_draws", default=())
_replay: ContextVar[Iterator[Key] | None] = ContextVar("lazyarr_replayed_draws", default=None)


class Stream:
    """Keys come from one of NumPy's bit generators, so its state, seeding and locking serve lazy draws too."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self._streak = 0

    def draw(self, name: str, shape: Shape, parameter: Array) -> Array:
        """A row of `DISTRIBUTIONS`. The parameter broadcasts to the shape, and has the result's dtype."""
        key, size = self._key(), prod(shape)
        self._streak = self._streak + 1 if size <= SMALL_DRAW else 0
        if self._streak > PATIENCE and shape and parameter.evaluated and not settings.always_compile():
            with numpy.errstate(all="ignore"):
                positions = numpy.arange(size).reshape(shape)
                return new_small(DISTRIBUTIONS[name](NUMPY, positions, *key, parameter.numpy()))
        operands = [asarray(arange(size).reshape(shape), INDEX), *map(constant, key), parameter]
        return record_map(MAPS[name], operands, [*(x.dtype for x in operands), parameter.dtype], caller(name))

    def _key(self) -> Key:
        key = next(replay, None) if (replay := _replay.get()) else None
        if key is None:
            words = [word & 0xFFFFFFFF for word in self._source().random_raw(4).tolist()]  # some give only 32 bits
            key = numpy.uint64(words[0] | words[1] << 32), numpy.uint64(words[2] | words[3] << 32)
        for log in _logs.get():
            log.append(key)
        return key


def is_logged() -> bool:
    """Whether draws may have to be made again, and so must all have keys."""
    return bool(_logs.get() or _replay.get())


@contextmanager
def _set(variable: ContextVar[Any], value: Any, yielded: Any = None) -> Iterator[Any]:
    token = variable.set(value)
    try:
        yield yielded
    finally:
        variable.reset(token)


def logged() -> AbstractContextManager[list[Key]]:
    """Collect the keys of the block's draws."""
    log: list[Key] = []
    return _set(_logs, (*_logs.get(), log), log)


def replayed(keys: list[Key]) -> AbstractContextManager[None]:
    """Give the block's draws these keys, and leave their generators as they are."""
    return _set(_replay, iter(keys))
