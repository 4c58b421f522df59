"""`Watch`: tells whether a function's surroundings are as they were."""

from __future__ import annotations

import array
import io
import pickle
import random
from collections import deque
from collections.abc import Iterable, Iterator
from operator import call, is_
from typing import Any

import numpy

from lazyarr.arrays.array import Array
from lazyarr.compiler.surroundings import Surroundings

_MAKING_GENERATORS = {"default_rng", "RandomState", "Generator", "SeedSequence"}


class Watch:
    """The function `may_make_generators` of NumPy's own, and `takes_from_iterators`: no watch could see either."""

    def __init__(self, roots: Iterable[Any]) -> None:
        found = Surroundings(roots)
        things = found.things
        self.lazy = [each for each in things if isinstance(each, Array)]
        self.eager = [each for each in things if isinstance(each, numpy.ndarray)]
        self.own_generators = list(filter(None, map(generator_in, things)))
        self.generators = [random, numpy.random.mtrand.get_bit_generator(), *self.own_generators]
        makers = [getattr(numpy.random, name) for name in found.names & _MAKING_GENERATORS]
        ways = set(map(id, [numpy, numpy.random, *makers] if makers else []))
        self.may_make_generators = not ways.isdisjoint(map(id, things))
        self.takes_from_iterators = "next" in found.names and any(map(_is_iterator, things))
        self._getters = [get for name, get in found.getters if found.is_read(name)]
        self._containers = [each for name, each in found.containers if found.is_read(name)]
        self._values, self._lengths = list(map(call, self._getters)), list(map(len, self._containers))
        self._states = [(x, x._cell.node, x._window) for x in self.lazy]
        self._contents = [(x, x.shape, x.tobytes()) for x in map(_writable_behind, self.eager) if x is not None]
        data = [each for each in things if _is_other_data(each) and found.is_read(found.name_of(each))]
        self._pickles = [(each, pickled) for each in data if (pickled := _pickled(each))]
        self._has_arrays = bool(self._states or self._contents or self._pickles)

    def holds(self) -> bool:
        if self._containers and list(map(len, self._containers)) != self._lengths:
            return False
        try:
            is_bound_alike = all(map(is_, map(call, self._getters), self._values))
        except LookupError:
            return False
        if not is_bound_alike or not self._has_arrays:
            return is_bound_alike
        return self.arrays_hold() and all(_pickled(each) == pickled for each, pickled in self._pickles)

    def arrays_hold(self) -> bool:
        for x, node, window in self._states:
            if x._cell.node is not node or x._window is not window:
                return False
        return all(x.shape == shape and data.startswith(_bytes_of(x)) for x, shape, data in self._contents)


def _writable_behind(x: Any) -> Any:
    """The array itself, or the one of which it is a read-only view."""
    while isinstance(x, numpy.ndarray) and not x.flags.writeable:
        x = x.base
    return numpy.asarray(x) if isinstance(x, numpy.ndarray) else None


def _bytes_of(x: Any) -> Any:
    """With no copy, where that can be."""
    return x.data if x.flags.c_contiguous and x.dtype.kind in "biufc" else x.tobytes()


def _is_other_data(thing: Any) -> bool:
    """Such as a set, a masked array, a data frame or a sparse matrix."""
    if isinstance(thing, Array | numpy.generic) or type(thing) in (numpy.ndarray, numpy.memmap):
        return False
    return isinstance(thing, set | deque | bytearray | array.array) or hasattr(type(thing), "__array_priority__")


def _pickled(thing: Any) -> bytes:
    try:
        return pickle.dumps(thing)
    except Exception:  # a class may raise anything
        return b""


def _is_iterator(thing: Any) -> bool:
    return isinstance(thing, Iterator) and not isinstance(thing, io.IOBase)


def generator_in(thing: Any) -> Any:
    """What holds the state, if this draws random numbers."""
    if isinstance(thing, numpy.random.Generator | numpy.random.RandomState):
        return getattr(thing, "bit_generator", None) or getattr(thing, "_bit_generator", None)
    is_seeded = isinstance(thing, random.Random) and not isinstance(thing, random.SystemRandom)
    return thing if is_seeded or isinstance(thing, numpy.random.BitGenerator) else None
