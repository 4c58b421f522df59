"""Lazy random arrays. Each draw has a Threefry key of its own, and an element's position is its counter."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from math import prod
from typing import Any

import numpy

from lazyarr.arrays.array import Array
from lazyarr.arrays.conversion import asarray
from lazyarr.arrays.recording import MAPS, constant, record_map
from lazyarr.core import Cell
from lazyarr.core.callers import caller
from lazyarr.devices import settings
from lazyarr.operations.creation import arange
from lazyarr.running import capture
from lazyarr.scheduler.draws import DISTRIBUTIONS, NUMPY
from lazyarr.scheduler.operations import INDEX
from lazyarr.scheduler.window import Shape

Key = tuple[numpy.uint64, numpy.uint64]

SMALL_DRAW = 256  # elements
PATIENCE = 8  # small draws in a row that are recorded, before the next ones are taken for a loop's


class Stream:
    """Keys come from one of NumPy's bit generators, so its state, seeding and locking serve lazy draws too."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self._streak = 0

    def draw(self, name: str, shape: Shape, parameter: Array) -> Array:
        """A row of `DISTRIBUTIONS`. The parameter broadcasts to the shape, and has the result's dtype."""
        if noted := capture.active():
            return self._recorded(name, shape, self._key_in(noted), parameter)
        key, size = next_key(self._source), prod(shape)
        self._streak = self._streak + 1 if size <= SMALL_DRAW else 0
        if self._streak > PATIENCE and shape and parameter.evaluated and not settings.always_compile():
            with numpy.errstate(all="ignore"):
                positions = numpy.arange(size).reshape(shape)
                return new_small(DISTRIBUTIONS[name](NUMPY, positions, *key, parameter.numpy()))
        return self._recorded(name, shape, list(map(constant, key)), parameter)

    def _recorded(self, name: str, shape: Shape, key: list[Array], parameter: Array) -> Array:
        operands = [asarray(arange(prod(shape)).reshape(shape), INDEX), *key, parameter]
        return record_map(MAPS[name], operands, [*(x.dtype for x in operands), parameter.dtype], caller(name))

    def _key_in(self, noted: capture.Capture) -> list[Array]:
        """A key that each replay of the recording draws anew."""
        if noted.has_drawn_elsewhere():
            noted.spoil(capture.DRAWN_ELSEWHERE)
        nodes = [capture.slot_node(word, caller("random")) for word in next_key(self._source)]
        noted.expect([self._source()])
        noted.draws.append(capture.Draw(weakref.ref(self), self._source, nodes))
        return [Array(Cell(node)) for node in nodes]


def next_key(source: Callable[[], Any]) -> Key:
    words = [word & 0xFFFFFFFF for word in source().random_raw(4).tolist()]  # some give only 32 bits
    return numpy.uint64(words[0] | words[1] << 32), numpy.uint64(words[2] | words[3] << 32)
