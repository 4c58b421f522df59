"""Whole quotients and remainders, with NumPy's bits."""

from __future__ import annotations

import numpy

from lazyarr.devices.codegen.floats import bits, fma, mantissa_bits, mul_add, or_library
from lazyarr.devices.codegen.values import F32, F64, I32, I64, U32, Value, intrinsic, where


def _narrow_quotient(a: Value, b: Value) -> Value:
    """The inverse is a little too large: enough that a whole quotient stays whole, and too little to make one."""
    real, excess = (F64, 2.0**-50) if a.dtype.itemsize == 4 else (F32, 2.0**-21)
    divisor = b.to(real)
    return (a.to(real) * (divisor.like(1 + excess) / divisor)).to(I64 if a.dtype == U32 else I32).to(a.dtype)


def _long_division(a: Value, b: Value) -> tuple[Value, Value]:
    """Of 64 bits, in two steps: all but 16 bits of the quotient, and then those. The rest is smaller than the divisor.

    The inverse is a little too small, so that no rest overflows. A signed rest may have either sign.
    """
    shifter = (1.5 if a.is_signed else 1.0) * 2.0**52

    def whole(x: Value, factor: Value) -> Value:
        """In the low bits, as only AVX-512 could convert it in vectors."""
        if x.is_signed:
            return bits(mul_add(x.to(F64), factor, shifter)).bits_as(I64)
        return bits(intrinsic("trunc", x.to(F64) * factor) + shifter)

    real = b.to(F64)
    inverse = real.like(1 - 2.0**-50) / real
    first = whole(a, inverse * 2.0**-13) << 13
    rest = a - first * b
    second = whole(rest, inverse) - real.like(shifter).bits_as(a.dtype)
    quotient, rest = first + second, rest - second * b
    if a.is_signed:
        return quotient, rest
    return where(rest >= b, quotient + 1, quotient), where(rest >= b, rest - b, rest)


def _is_long(a: Value) -> bool:
    return a.function.divides_as_floats and a.dtype.itemsize == 8 and a.lanes > 1


def _divmod(a: Value, b: Value) -> tuple[Value, Value]:
    """Truncated, unless it `_is_long`.

    Dividing by 0 gives 0, and the smallest integer over -1 wraps; the machine would trap on both.
    """
    if _is_long(a):
        return _long_division(where(b.eq(0), 0, a), where(b.eq(0), 1, b))
    by_minus_one = b.eq(-1) & b.is_signed
    divisor = where(b.eq(0) | by_minus_one, 1, b)
    quotient = _narrow_quotient(a, divisor) if a.function.divides_as_floats and a.dtype.itemsize < 8 else a / divisor
    return where(b.eq(0), 0, where(by_minus_one, -a, quotient)), a - quotient * divisor


def _is_opposed(rest: Value, other: Value) -> Value:
    return rest.ne(0) & ((rest ^ other) < 0)


def truncated_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    quotient, rest = _divmod(a, b)
    if not (_is_long(a) and a.is_signed):
        return quotient, rest
    crossed, unlike = _is_opposed(rest, a), (a ^ b) < 0
    return (
        where(crossed, quotient - where(unlike, a.like(-1), 1), quotient),
        where(crossed, rest + where(unlike, -b, b), rest),
    )


def integer_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    quotient, rest = _divmod(a, b)
    crossed = _is_opposed(rest, b)
    return where(crossed, quotient - 1, quotient), where(crossed, rest + b, rest)


def fmod(a: Value, b: Value) -> Value:
    """While floats hold every integer up to the quotient, it is right or 1 too large, and `fma` is exact."""
    size, divisor = abs(a), abs(b)
    quotient = intrinsic("trunc", size / divisor)
    rest = fma(-quotient, divisor, size)
    rest = intrinsic("copysign", where(size < divisor, size, where(rest < 0, rest + divisor, rest)), a)
    is_rare = quotient >= 2.0 ** (mantissa_bits(a) + 1)
    if not a.function.has_fma:  # the product might overflow
        is_rare |= size > float(numpy.finfo(a.dtype).max) / 2
    return or_library(rest, is_rare, "fmod", a, b)


def float_divmod(a: Value, b: Value, rest: Value) -> tuple[Value, Value]:
    """`rest` is their `fmod`."""
    crossed = rest.ne(0) & ((rest < 0) ^ (b < 0))
    quotient = (a - rest) / b - crossed.to(a.dtype)
    floor = intrinsic("floor", quotient)
    floor = where(quotient - floor > 0.5, floor + 1.0, floor)
    floor = where(quotient.eq(0), intrinsic("copysign", a.like(0.0), a / b), floor)
    rest = where(rest.eq(0), intrinsic("copysign", rest, b), where(crossed, rest + b, rest))
    return where(b.eq(0), a / b, floor), rest
