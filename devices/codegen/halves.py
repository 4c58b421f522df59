"""float16, which a kernel holds as float32 and rounds after each operation, as NumPy does."""

from __future__ import annotations

import math

import numpy

from lazyarr.devices import corners
from lazyarr.devices.codegen.emit import Emitter
from lazyarr.devices.codegen.values import F32, I32, Value, integer, intrinsic, where
from lazyarr.scheduler.operations import DType

F16, BITS = numpy.dtype("f2"), numpy.dtype("u2")

_SMALLEST_NORMAL = 2.0**-14
_SUBNORMAL_STEP = 2.0**-24
_INFINITY = 0x7C00
_SIGN = 0x8000
_DROPPED = 13  # bits of a float32's mantissa
_REBIAS = 127 - 15 << 10


def held_as(dtype: DType) -> DType:
    return F32 if dtype == F16 else dtype


def stored_as(dtype: DType) -> DType:
    return BITS if dtype == F16 else dtype


def rounded(x: Value) -> Value:
    """The nearest float16, straight from either width: adding a large number pushes the other bits out."""
    size, mantissa_bits = abs(x), int(numpy.finfo(x.dtype).nmant)
    within = where(size < _SMALLEST_NORMAL, _SMALLEST_NORMAL, where(size < 2.0**16, size, 2.0**16))
    octave = (within.bits_as(integer("u", x.dtype)) >> mantissa_bits << mantissa_bits).bits_as(x.dtype)
    shifter = octave * 2.0 ** (mantissa_bits - 10)
    nearest = size + shifter - shifter
    return intrinsic("copysign", where(nearest >= 2.0**16, math.inf, nearest), x).to(F32)


def from_bits(bits: Value) -> Value:
    wide = bits.to(I32)
    size = wide & _SIGN - 1
    normal = (size + where(size >= _INFINITY, size.like(2 * _REBIAS), _REBIAS) << _DROPPED).bits_as(F32)
    magnitude = where(size < 1 << 10, size.to(F32) * _SUBNORMAL_STEP, normal)
    return (magnitude.bits_as(I32) | (wide & _SIGN) << 16).bits_as(F32)


def held(stored: Value, dtype: DType) -> Value:
    return from_bits(stored) if dtype == F16 else stored


def to_bits(x: Value) -> Value:
    """Of a value that has been rounded."""
    size, is_subnormal = abs(x), abs(x) < _SMALLEST_NORMAL
    normal = (size.bits_as(I32) >> _DROPPED) - _REBIAS
    subnormal = (where(is_subnormal, size, 0.0) * (1 / _SUBNORMAL_STEP)).to(I32)
    special = x.bits_as(I32) >> _DROPPED & 0x3FF | _INFINITY  # with a NaN's payload
    magnitude = where(is_subnormal, subnormal, where(size < math.inf, normal, special))
    return (magnitude | x.bits_as(I32) >> 16 & _SIGN).to(BITS)


def _next_after(x: Value, toward: Value) -> Value:
    bits = to_bits(x)
    stepped = from_bits(where((x < toward) ^ (x < 0), bits + 1, bits - 1))
    stepped = where(x.eq(0), intrinsic("copysign", x.like(_SUBNORMAL_STEP), toward), stepped)
    unmoved = toward if corners.HALF_ZERO_TURNS else x
    return where(x.eq(toward), unmoved, where(x.ne(x) | toward.ne(toward), math.nan, stepped))


# Where NumPy's float16 is not its float32, rounded.
EMITTERS: dict[str, Emitter] = {
    "nextafter": _next_after,
    "spacing": lambda x: where(abs(x) < math.inf, _next_after(x, x.like(math.inf)) - x, math.nan),
    "maximum": lambda a, b: where((a >= b) | a.ne(a), a, b),
    "minimum": lambda a, b: where((a <= b) | a.ne(a), a, b),
    "fmax": lambda a, b: where((a >= b) | b.ne(b), a, b),
    "fmin": lambda a, b: where((a <= b) | b.ne(b), a, b),
}
