"""The lazy arrays and the random generators that a function can reach."""

from __future__ import annotations

import random
from collections.abc import Iterable
from typing import Any

import numpy

from lazyarr.graph.array import Array
from lazyarr.io.reach.surroundings import Surroundings


class Watch:
    def __init__(self, roots: Iterable[Any]) -> None:
        things = Surroundings(roots).things
        self.lazy = [each for each in things if isinstance(each, Array)]
        self.own_generators = list(filter(None, map(generator_in, things)))
        self.generators = [random, numpy.random.mtrand.get_bit_generator(), *self.own_generators]


def generator_in(thing: Any) -> Any:
    """What holds the state, if this draws random numbers."""
    if isinstance(thing, numpy.random.Generator | numpy.random.RandomState):
        return getattr(thing, "bit_generator", None) or getattr(thing, "_bit_generator", None)
    is_seeded = isinstance(thing, random.Random) and not isinstance(thing, random.SystemRandom)
    return thing if is_seeded or isinstance(thing, numpy.random.BitGenerator) else None
