"""The usual large draws, with NumPy's very numbers, by the core's loops. Whatever is unusual is left to NumPy."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from math import copysign, isfinite, prod
from typing import Any

import numpy.random
from numpy.random import MT19937, PCG64, Generator, RandomState

from lazyarr.core import MAX_AXES, Cell, Twister, fill_from_pcg64
from lazyarr.devices.buffers import allocate
from lazyarr.graph.array import Array
from lazyarr.runtime.cell import input_node
from lazyarr.scheduler.operations import NDArray
from lazyarr.scheduler.window import whole

# Numbers, from which a draw repays reading and setting a twister's state.
LEAST_UNIFORM = 1 << 14
LEAST_OTHER = 1 << 13

_LONG = numpy.iinfo(numpy.long)  # of the legacy integers

Stream = Any  # a `Generator` or a `RandomState`


class _UnusualError(Exception):
    pass


def in_bulk(numpys: Callable[..., Any]) -> tuple[Callable[..., Array | None] | None, int]:
    """For the gate of a method of NumPy's generators, or of a function of its module."""
    if numpys.__name__ not in _BY_NAME:
        return None, 0
    (bulk, parameters), stream = _BY_NAME[numpys.__name__], getattr(numpys, "__self__", None)
    return partial(_attempt, bulk if stream is None else partial(bulk, stream)), parameters + (stream is None)


def _attempt(bulk: Callable[..., Array], args: tuple[Any, ...], options: dict[str, Any]) -> Array | None:
    try:
        return bulk(*args, **options)
    except (_UnusualError, TypeError, OverflowError):
        return None


def _require(condition: bool) -> None:
    if not condition:
        raise _UnusualError


@cache
def rounds_as_numpy() -> bool:
    """The compiler that built NumPy may have fused products with sums, as Clang does on Arm."""
    stream, ours = RandomState(0), numpy.empty((2, 256))
    with _twister(RandomState(0)) as (twister, _):
        twister.uniform(0.1, 0.8 - 0.1, ours[0])
        twister.normal_pairs(0.1, 0.7, ours[1])
    return bool((ours == [stream.uniform(0.1, 0.8, 256), stream.normal(0.1, 0.7, 256)]).all())


def _result(size: Any, least: int, kind: type = float) -> tuple[Array, NDArray]:
    """An array that nobody else sees yet, and its memory as a line."""
    shape = size if type(size) in (tuple, list) else (size,)
    _require(all(type(extent) in (int, numpy.int64) and extent > 0 for extent in shape))
    shape, dtype = tuple(map(int, shape)), numpy.dtype(kind)
    _require(least <= prod(shape) < 1 << 48 and len(shape) <= MAX_AXES)
    buffer = allocate(prod(shape) * dtype.itemsize)
    return Array(Cell(input_node(buffer, shape, dtype))), buffer.view(dtype, whole((prod(shape),)))


def _number(x: Any) -> float:
    _require(type(x) in (int, float, numpy.float64) and isfinite(x))
    return float(x)


def _bits_of(stream: Stream) -> Any:
    return stream.bit_generator if isinstance(stream, Generator) else stream._bit_generator


@contextmanager
def _twister(stream: Stream) -> Iterator[tuple[Twister, bool]]:
    """Also gives whether the stream holds the second of a pair of normal numbers."""
    bits = _bits_of(stream)
    _require(isinstance(stream, RandomState) and type(bits) is MT19937)
    with bits.lock:
        state: Any = RandomState.get_state(stream, legacy=False)
        twister = Twister(state["state"]["key"], state["state"]["pos"])
        yield twister, bool(state["has_gauss"])
        bits.state = {"bit_generator": "MT19937", "state": {"key": twister.key, "pos": twister.position}}


def _fractions(stream: Stream, start: float, length: float, size: Any) -> Array:
    bits = _bits_of(stream)
    if type(bits) is PCG64:
        drawn, out = _result(size, 1)
        with bits.lock:
            state: Any = bits.state
            words = state["state"]
            words["state"] = fill_from_pcg64(words["state"], words["inc"], start, length, out)
            bits.state = state
        return drawn
    drawn, out = _result(size, LEAST_UNIFORM)
    with _twister(stream) as (twister, _):
        twister.uniform(start, length, out)
    return drawn


def _random(stream: Stream, /, size: Any = None, *others: Any) -> Array:
    if others:
        dtype, out = others if len(others) == 2 else (None, None)
        _require(isinstance(stream, Generator) and dtype is numpy.float64 and out is None)
    return _fractions(stream, 0.0, 1.0, size)


def _uniform(stream: Stream, /, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Array:
    length = _number(_number(high) - _number(low))
    _require(rounds_as_numpy() and length > 0)
    return _fractions(stream, float(low), length, size)


def _normal(stream: Stream, /, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Array:
    """They come in pairs. NumPy hands out a half that it holds, and draws a last one that has no partner."""
    mean, spread = _number(loc), _number(scale)
    _require(rounds_as_numpy() and isinstance(stream, RandomState) and copysign(1, spread) > 0)
    drawn, out = _result(size, LEAST_OTHER)
    with _twister(stream) as (twister, first):
        end = out.size - (out.size - first) % 2
        twister.normal_pairs(mean, spread, out[first:end])
    for place in [0] * first + [*range(end, out.size)]:
        out[place] = RandomState.normal(stream, mean, spread)
    return drawn


def _standard_normal(stream: Stream, /, size: Any = None) -> Array:
    return _normal(stream, size=size)


def _randint(stream: Stream, /, low: Any, high: Any = None, size: Any = None) -> Array:
    first, stop = (0, low) if high is None else (low, high)
    _require(type(first) is int is type(stop) and abs(first) < 1 << 62 and 1 < stop - first <= 1 << 32)
    _require(_LONG.min <= first and stop - 1 <= _LONG.max)
    drawn, out = _result(size, LEAST_UNIFORM, numpy.long)
    with _twister(stream) as (twister, _):
        twister.integers(first, stop - first - 1, out)
    return drawn


# Each with the number of parameters before its size.
_BY_NAME: dict[str, tuple[Callable[..., Array], int]] = {
    "random": (_random, 0),
    "random_sample": (_random, 0),
    "rand": (lambda stream, /, *shape: _random(stream, shape), 0),
    "uniform": (_uniform, 2),
    "normal": (_normal, 2),
    "standard_normal": (_standard_normal, 0),
    "randn": (lambda stream, /, *shape: _normal(stream, size=shape), 0),
    "randint": (_randint, 2),
}
