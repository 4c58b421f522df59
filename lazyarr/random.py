"""`numpy.random` for lazy arrays: NumPy draws the numbers, so a seed gives NumPy's stream."""

from __future__ import annotations

from typing import Any, TypeVar

import numpy.random

from lazyarr import fallback
from lazyarr.namespaces import mirror

Kind = TypeVar("Kind")


class _StandsForNumPys(type):
    def __instancecheck__(cls, x: object) -> bool:
        return isinstance(x, cls.__base__) if cls.__module__ == __name__ else super().__instancecheck__(x)  # type: ignore[arg-type]


def _with_lazy_results(kind: type[Kind]) -> type[Kind]:
    """Serve each drawing method of the class's base."""
    (numpys,) = kind.__bases__
    for name in dir(numpys):
        if not name.startswith("_") and not name.endswith("_state") and callable(getattr(numpys, name)):
            setattr(kind, name, fallback.served(getattr(numpys, name)))
    return kind


@_with_lazy_results
class Generator(numpy.random.Generator, metaclass=_StandsForNumPys):
    def __reduce__(self) -> tuple[Any, ...]:
        return Generator, (self.bit_generator,)


@_with_lazy_results
class RandomState(numpy.random.RandomState, metaclass=_StandsForNumPys):
    def __reduce__(self) -> tuple[Any, ...]:
        return RandomState, (self._bit_generator,), self.get_state(legacy=False)


def default_rng(seed: Any = None) -> Any:
    if type(seed) is Generator:
        return seed
    return Generator(fallback.call(numpy.random.default_rng, (seed,), {}).bit_generator)


get_state = numpy.random.get_state  # a state is handed back to NumPy, not computed with

__all__ = list(numpy.random.__all__)
__getattr__ = mirror(numpy.random, globals())
