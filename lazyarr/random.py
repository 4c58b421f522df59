"""`numpy.random` for lazy arrays. Uniform, normal and integer arrays are drawn in kernels, and the rest by NumPy.

`Generator(bit_generator)` and `RandomState(seed)` give NumPy's own streams.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any, TypeVar

import numpy.random

from lazyarr.arrays import arguments
from lazyarr.arrays.array import Array, ArrayLike
from lazyarr.arrays.conversion import asarray
from lazyarr.bridge import fallback
from lazyarr.bridge.namespaces import mirror
from lazyarr.core.callers import known_as
from lazyarr.operations.choices import side_by_side
from lazyarr.operations.distributions import Distributions, OneNumber
from lazyarr.running import capture
from lazyarr.scheduler import draws
from lazyarr.scheduler.operations import native

Kind = TypeVar("Kind")

_AT = 0xA7 << 24  # sets the streams of `at` apart from those of `spawn`


class _StandsForNumPys(type):
    def __instancecheck__(cls, x: object) -> bool:
        (base,) = cls.__bases__[-1:]
        return isinstance(x, base) if cls.__module__ == __name__ != base.__module__ else super().__instancecheck__(x)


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
        return type(self), (self.bit_generator,)


@_with_lazy_results
class RandomState(numpy.random.RandomState, metaclass=_StandsForNumPys):
    def __reduce__(self) -> tuple[Any, ...]:
        return RandomState, (self._bit_generator,), self.get_state(legacy=False)


def _drawn(lazy: Callable[..., Array], numpys: Callable[..., Any] | None, args: Any, options: Any) -> Any:
    args, options = pinned((args, options)) if capture.current.get() else (args, options)
    if numpys is None:
        return lazy(*args, **options)
    try:
        return lazy(*args, **options)
    except OneNumber:
        if noted := capture.active():
            noted.spoil(capture.DRAWN_ELSEWHERE)
        return numpys(*args, **options)
    except arguments.Unsupported:
        return fallback.call(numpys, args, options)


def _named(function: Any, name: str, lazy: Any, numpys: Any) -> Any:
    known_as(lazy.__name__, function)
    function.__name__ = function.__qualname__ = name
    function.__doc__ = fallback.documented(numpys, lazy.__doc__) if numpys else lazy.__doc__
    function.__wrapped__ = lazy
    return function


def _method(name: str) -> Any:
    def method(self: LazyGenerator, *args: Any, **options: Any) -> Any:
        is_legacy = name in ("rand", "randn", "randint")
        numpys = getattr(numpy.random.RandomState(self.bit_generator) if is_legacy else self._numpys, name, None)
        return _drawn(getattr(self._lazy, name), numpys, args, options)

    numpys = getattr(numpy.random.Generator, name, None) or getattr(numpy.random, name, None)
    return _named(method, name, getattr(Distributions, name), numpys)


def _by_numpy(name: str) -> Any:
    """NumPy's methods call each other, and must not meet the lazy ones."""

    def method(self: LazyGenerator, *args: Any, **options: Any) -> Any:
        return fallback.call(getattr(self._numpys, name), args, options)

    return update_wrapper(method, getattr(numpy.random.Generator, name), ("__name__", "__doc__"), ())


def _function(name: str, lazy_name: str) -> Any:
    def function(*args: Any, **options: Any) -> Any:
        return _drawn(getattr(_global, lazy_name), getattr(numpy.random, name, None), args, options)

    return _named(function, name, getattr(_global, lazy_name), getattr(numpy.random, name, None))


class LazyGenerator(Generator):
    """What `default_rng(seed)` gives. It has the methods of NumPy's `Generator`, and these."""

    def __init__(self, bit_generator: numpy.random.BitGenerator) -> None:
        super().__init__(bit_generator)
        self._lazy = Distributions(lambda: bit_generator)
        self._numpys = numpy.random.Generator(bit_generator)

    def at(self, counter: int) -> LazyGenerator:
        """A new generator that depends only on this one's seed and the integer `counter`, whatever has been drawn."""
        seed: Any = self.bit_generator.seed_seq
        number = arguments.integer("at", "the counter", counter)
        if not 0 <= number < 2**64:
            raise ValueError(f"at: the counter must be from 0 up to 2**64, not {number}")
        path = (*seed.spawn_key, _AT, number & 0xFFFFFFFF, number >> 32)
        return LazyGenerator(_seeded(numpy.random.PCG64(numpy.random.SeedSequence(seed.entropy, spawn_key=path))))


_LIKE = "rand_like", "randn_like", "randint_like"
_SHARED = "random", "standard_normal", "uniform", "normal", "permutation", "rand", "randn", "randint", *_LIKE
_global = Distributions(numpy.random.mtrand.get_bit_generator)

for _name in vars(Generator).keys() - {"spawn"}:
    if not _name.startswith("_"):
        setattr(LazyGenerator, _name, _by_numpy(_name))
for _name in (*_SHARED, "integers"):
    setattr(LazyGenerator, _name, _method(_name))
globals().update({name: _function(name, name) for name in _SHARED})
globals().update({name: _function(name, "random") for name in ("random_sample", "ranf", "sample")})


def default_rng(seed: Any = None) -> Any:
    """A generator for this `seed`, whose uniform, normal and integer arrays are lazy, and are not NumPy's numbers.

    Given a bit generator or one of NumPy's generators, it goes on with NumPy's own stream.
    """
    if isinstance(seed, Generator) and type(seed) is not numpy.random.Generator:
        return seed
    kind = Generator if isinstance(seed, Generator | RandomState | numpy.random.BitGenerator) else LazyGenerator
    bit_generator = fallback.call(numpy.random.default_rng, (pinned(seed),), {}).bit_generator
    return kind(bit_generator if seed is None else _seeded(bit_generator))


def _seeded(bit_generator: Any) -> Any:
    """Inside a compiled function, it gives the same numbers at each call."""
    if noted := capture.active():
        noted.seeded.append(bit_generator)
    return bit_generator


def threefry4x32(key: ArrayLike, counter: ArrayLike) -> Array:
    """The cipher Threefry-4x32-20, as a uint32 array `[..., 4]`.

    `key` and `counter` are such arrays too, and their other axes broadcast.
    """
    words = draws.threefry(draws.NUMPY, *(_words("threefry4x32", x) for x in (key, counter)))
    return side_by_side(words)


def bits_to_uniform(bits: ArrayLike, dtype: Any, packed: bool = True) -> Array:
    """Floats of `dtype` from 0 up to 1, for the blocks of `bits`, a uint32 array `[..., 4]`.

    A block gives four float32 or two float64 along the last axis, or if not `packed` just the first, without the axis.
    """
    words, wanted = _words("bits_to_uniform", bits), arguments.dtype("bits_to_uniform", dtype)
    if wanted.char not in "fd":
        raise TypeError(f"bits_to_uniform: gives float32 or float64, not {wanted}")
    pairs = zip(words, words, strict=True) if wanted.char == "f" else (words[:2], words[2:])
    floats = list(map(partial(_fraction, native(wanted)), pairs))
    return asarray(side_by_side(floats) if packed else floats[0][..., 0], wanted)


def _fraction(dtype: Any, pair: Any) -> Any:
    return draws.fraction(draws.NUMPY, pair[0], pair[1], dtype)


def _words(name: str, given: ArrayLike) -> list[Array]:
    x = asarray(given, None if hasattr(given, "dtype") else numpy.uint32)
    if (x.dtype.kind, x.itemsize) != ("u", 4):
        raise TypeError(f"{name}: words must be uint32, not {x.dtype}")
    if x.shape[-1:] != (4,):
        raise ValueError(f"{name}: the last axis must have 4 words, but the shape is {x.shape}")
    return [x[..., place, None] for place in range(4)]


get_state = numpy.random.get_state  # a state is handed back to NumPy, not computed with

__all__ = [*numpy.random.__all__, *_LIKE, "bits_to_uniform", "threefry4x32"]
__getattr__ = mirror(numpy.random, globals())
