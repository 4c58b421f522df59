"""`numpy.random` for lazy arrays, with NumPy's streams. Large uniform draws from PCG64 are lazy; NumPy draws the rest.

`threefry(seed)` has other streams, whose normal and integer arrays are lazy too.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial, update_wrapper
from math import prod
from operator import index
from typing import Any, Self, TypeVar

import numpy.random

from lazyarr.core import LegacyIntegers
from lazyarr.core.callers import caller, known_as
from lazyarr.devices.quiet import quiet
from lazyarr.graph import arguments, gates
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.graph.conversion import array, asarray
from lazyarr.graph.writing import deliver
from lazyarr.interop import fallback
from lazyarr.interop.classes import taking_lazy_arrays
from lazyarr.interop.counterparts import served
from lazyarr.interop.namespaces import mirror
from lazyarr.ops.bulk_draws import in_bulk, rounds_as_numpy
from lazyarr.ops.logic import side_by_side
from lazyarr.ops.sampling import Distributions, OneNumber, pcg64_draw
from lazyarr.scheduler import draws
from lazyarr.scheduler.operations import native

Kind = TypeVar("Kind")

LARGE_DRAW = 1 << 21  # elements, from which a kernel is quicker than NumPy even if the draw is only stored

_AT = 0xA7 << 24  # sets the streams of `at` apart from those of `spawn`
# These call other methods, and must get NumPy's arrays from them.
_COMPOSITE = "bytes", "choice", "permutation", "permuted", "random_integers", "Generator.multivariate_normal"


def _served(numpys: Callable[..., Any], binds: bool = False) -> Callable[..., Any]:
    """A draw is no fallback. Shuffling a lazy array is one, since that is copied and written back."""
    if numpys.__name__ == "randint":
        return served(update_wrapper(LegacyIntegers(numpys), numpys, updated=()), binds, False, in_bulk(numpys))
    return served(numpys, binds, is_counted=numpys.__name__ == "shuffle", in_bulk=in_bulk(numpys))


_numpys_random = numpy.random.Generator.random
_random, _uniform = _served(_numpys_random, True), _served(numpy.random.Generator.uniform, True)


class _StandsForNumPys(type):
    def __instancecheck__(cls, x: object) -> bool:
        (base,) = cls.__bases__[-1:]
        return isinstance(x, base) if cls.__module__ == __name__ != base.__module__ else super().__instancecheck__(x)


def _with_lazy_results(kind: type[Kind]) -> type[Kind]:
    """Serve each drawing method of the class's base that the class does not define."""
    (base,) = kind.__bases__
    for name in dir(base):
        if name.startswith("_") or name.endswith("_state") or name == "spawn" or not callable(getattr(base, name)):
            continue
        numpys = getattr(base, name)
        if name in vars(kind):
            vars(kind)[name].__doc__ = gates.documented(numpys)
        else:
            is_composite = name in _COMPOSITE or f"{kind.__name__}.{name}" in _COMPOSITE
            setattr(kind, name, _served(_on_numpys_generator(numpys) if is_composite else numpys, binds=True))
    return kind


def _on_numpys_generator(numpys: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Generator | RandomState, *args: Any, **options: Any) -> Any:
        return numpys(self._numpys, *args, **options)

    return update_wrapper(method, numpys)


@_with_lazy_results
class RandomState(numpy.random.RandomState, metaclass=_StandsForNumPys):
    def __reduce__(self) -> tuple[Any, ...]:
        return RandomState, (self._bit_generator,), self.get_state(legacy=False)

    @cached_property
    def _numpys(self) -> numpy.random.RandomState:
        return numpy.random.RandomState(self._bit_generator)


@_with_lazy_results
class Generator(numpy.random.Generator, metaclass=_StandsForNumPys):
    """What `default_rng(seed)` gives. It has the methods of NumPy's `Generator`, and `at`.

    It also has the module's `rand`, `randn`, `randint` and their `_like` forms.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.bit_generator,)

    @cached_property
    def _numpys(self) -> numpy.random.Generator:
        return numpy.random.Generator(self.bit_generator)

    def random(self, size: Any = None, dtype: Any = numpy.float64, out: Any = None) -> Any:
        if size is None and out is None:
            return _numpys_random(self, None, dtype)
        if (out is not None or _count(size) >= LARGE_DRAW) and (shape := _lazy_shape(self, size, dtype, out)):
            return deliver(pcg64_draw(self.bit_generator, shape, numpy.dtype(dtype)), out, caller("random"))
        return _random(self, size, dtype, out)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        is_large = size is not None and _count(size) >= LARGE_DRAW and rounds_as_numpy()
        if is_large and (shape := _lazy_shape(self, size, float, None)) and (line := _line(low, high, shape)):
            return pcg64_draw(self.bit_generator, shape, numpy.dtype(float)) * line[1] + line[0]
        return _uniform(self, low, high, size)

    def at(self, counter: int) -> Self:
        """A new generator that depends only on this one's seed and the integer `counter`, whatever has been drawn."""
        seed: Any = self.bit_generator.seed_seq
        number = arguments.integer("at", "the counter", counter)
        if not 0 <= number < 2**64:
            raise ValueError(f"at: the counter must be from 0 up to 2**64, not {number}")
        path = (*seed.spawn_key, _AT, number & 0xFFFFFFFF, number >> 32)
        with quiet():  # as in `_default_rng`
            return type(self)(numpy.random.PCG64(numpy.random.SeedSequence(seed.entropy, spawn_key=path)))

    def rand(self, *shape: int) -> Any:
        """`random(shape)`."""
        return self.random(shape or None)

    def randn(self, *shape: int) -> Any:
        """`standard_normal(shape)`."""
        return self.standard_normal(shape or None)

    def randint(self, low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> Any:
        """`integers`, of which a single one is Python's."""
        drawn = self.integers(low, high, size, dtype)
        return int(drawn) if dtype is int and isinstance(drawn, numpy.integer) else drawn

    def rand_like(self, x: ArrayLike, dtype: Any = None) -> Array:
        """Floats drawn uniformly from 0 up to 1, with the shape and device of `x`, and by default its dtype."""
        return _floats_like("rand_like", self.random, asarray(x), dtype)

    def randn_like(self, x: ArrayLike, dtype: Any = None) -> Array:
        """Standard normal floats, with the shape and device of `x`, and by default its dtype."""
        return _floats_like("randn_like", self.standard_normal, asarray(x), dtype)

    def randint_like(self, x: ArrayLike, low: int, high: int | None = None, dtype: Any = None) -> Array:
        """Integers from `low` up to `high`, with the shape and device of `x`, and by default its dtype.

        Without `high`, they are from 0 up to `low`. The upper bound is never drawn.
        """
        model = asarray(x)
        wanted = model.dtype if dtype is None else arguments.dtype("randint_like", dtype)
        drawn = self.integers(low, high, model.shape, wanted.type if wanted.kind in "biu" else int)
        return asarray(drawn, wanted, device=model._cell.node.device)


def _count(size: Any) -> int:
    """0 for a size that is left to NumPy to judge."""
    try:
        return prod(map(index, size)) if isinstance(size, (tuple, list)) else index(size)
    except TypeError:
        return 0


def _lazy_shape(rng: Generator, size: Any, dtype: Any, out: Any) -> tuple[int, ...] | None:
    """None unless a kernel can draw this, so that NumPy reports what is wrong with the dtype or with `out`."""
    if type(rng.bit_generator) is not numpy.random.PCG64 or numpy.dtype(dtype) not in (numpy.float32, numpy.float64):
        return None
    if out is None:
        return arguments.shape("random", size)
    is_large = isinstance(out, Array) and out.size >= LARGE_DRAW
    fits = is_large and out.dtype == numpy.dtype(dtype) and out.flags.c_contiguous and out.flags.writeable
    return out.shape if fits and (size is None or arguments.shape("random", size) == out.shape) else None


def _line(low: Any, high: Any, shape: tuple[int, ...]) -> tuple[Any, Any] | None:
    """The start and the length of `uniform`'s range, or None if NumPy may refuse it."""
    bounds = [x if isinstance(x, Array) else numpy.asarray(x) for x in (low, high)]
    if not all(x.dtype.kind in "biuf" and x.itemsize <= 8 and arguments.broadcasts_to(x.shape, shape) for x in bounds):
        return None
    start, stop = (array(x, float) if isinstance(x, Array) or x.ndim else float(x) for x in bounds)
    length = stop - start
    if isinstance(length, Array):
        length.eval()  # the check would compute it anyway
    return (start, length) if (numpy.isfinite(length) & ~numpy.signbit(length)).all() else None


def _floats_like(name: str, draw: Callable[..., Any], model: Array, dtype: Any) -> Array:
    wanted = model.dtype if dtype is None else arguments.dtype(name, dtype)
    if wanted.kind != "f":
        raise TypeError(f"{name}: draws real floats, not {wanted}")
    drawn = draw(model.shape, numpy.result_type(wanted, "f4"))
    if wanted.type is numpy.float16 and name == "rand_like":  # rounding to the nearest could give 1
        drawn = drawn * 2048 // 1 / 2048
    return asarray(drawn, wanted, device=model._cell.node.device)


def _by_threefry(name: str) -> Any:
    lazy, is_legacy = getattr(Distributions, name), name in ("rand", "randn", "randint")

    def method(self: ThreefryGenerator, *args: Any, **options: Any) -> Any:
        try:
            return lazy(Distributions(self.bit_generator), *args, **options)
        except arguments.Unsupported as reason:
            numpys = getattr(numpy.random.RandomState(self.bit_generator) if is_legacy else self._numpys, name)
            is_one_number = isinstance(reason, OneNumber)
        return numpys(*args, **options) if is_one_number else fallback.call(numpys, args, options, is_counted=False)

    update_wrapper(known_as(name, method), lazy, ("__name__", "__qualname__"))
    method.__doc__ = getattr(Generator, name).__doc__
    return method


class ThreefryGenerator(Generator):
    """What `threefry(seed)` gives."""


for _name in vars(Distributions):
    if not _name.startswith("_"):
        setattr(ThreefryGenerator, _name, _by_threefry(_name))

LazyGenerator = ThreefryGenerator  # its name in older pickles
_numpys_default_rng = _served(numpy.random.default_rng)


def _default_rng(seed: Any) -> Any:
    with quiet():  # NumPy seeds under an `errstate`, which Ctrl-C could leave in force
        return _numpys_default_rng(seed)


def default_rng(seed: Any = None) -> Any:
    """A generator that gives the numbers of NumPy's for this `seed`. Its large uniform draws are lazy."""
    if isinstance(seed, Generator) and type(seed) is not numpy.random.Generator:
        return seed
    return Generator(_default_rng(seed).bit_generator)


def threefry(seed: Any = None) -> ThreefryGenerator:
    """A generator whose uniform, normal and integer arrays are lazy at every size, and are not NumPy's numbers.

    `seed` is whatever `default_rng` takes. NumPy draws other distributions, single numbers, and integers with array
    bounds.
    """
    return ThreefryGenerator(_default_rng(seed).bit_generator)


def _on_global_stream(name: str) -> Callable[..., Array]:
    def function(*args: Any, **options: Any) -> Any:
        return getattr(Generator(numpy.random.mtrand.get_bit_generator()), name)(*args, **options)

    update_wrapper(function, getattr(default_rng(0), name), ("__name__", "__doc__"), ())
    return known_as(name, function)


_LIKE = "rand_like", "randn_like", "randint_like"
_DRAWS = [name for name in numpy.random.__all__ if name in vars(RandomState) or name in ("ranf", "sample")]

for _name in (*_DRAWS, *_LIKE):
    globals()[_name] = _function = _on_global_stream(_name) if _name in _LIKE else _served(getattr(numpy.random, _name))
    _function.__module__, _function.__qualname__ = __name__, _name  # where pickle looks for it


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


for _name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64", "SeedSequence"):
    globals()[_name] = taking_lazy_arrays(getattr(numpy.random, _name), __name__)

get_state = numpy.random.get_state  # a state is handed back to NumPy, not computed with

__all__ = [*numpy.random.__all__, *_LIKE, "bits_to_uniform", "threefry", "threefry4x32"]
__path__: list[str] = []  # so that `lazyarr.random.mtrand` and the like can be imported
__getattr__ = mirror(numpy.random, globals())
