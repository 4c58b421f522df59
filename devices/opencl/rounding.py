"""Correctly rounded float32 quotients and square roots, on a device whose own may be a few ulp off.

The device's answer for the mantissas is a first guess. Its remainder is small, so integers of 32 bits hold it exactly
though the products wrap, and it says how far to move. No step meets a subnormal number or can overflow.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from lazyarr.devices.codegen.values import F32, I32, Value, intrinsic, where

FRACTION = 23  # bits
ONE = 1 << FRACTION
BIAS = 127
SIGN = -(1 << 31)

Division = Callable[[Value, Value], Value]  # the device's


def quotient(a: Value, b: Value, divide: Division) -> Value:
    (top, top_exponent), (bottom, bottom_exponent) = _unpacked(a), _unpacked(b)
    doubled = (top < bottom).to(I32)  # so that the ratio is from 1 to 2
    top <<= doubled
    inverse = divide(a.like(1), bottom.to(F32))
    whole = (top.to(F32) * inverse * (2 * ONE)).to(I32)
    whole += _nearest(((top << FRACTION + 1) - whole * bottom).to(F32) * inverse)
    rest = (top << FRACTION + 1) - whole * bottom
    digits = (whole - (rest < 0).to(I32)) << 1 | rest.ne(0).to(I32)  # 24, one more, and whether any follow

    exponent = top_exponent - bottom_exponent - doubled + BIAS
    normal = intrinsic("smax", exponent, 1)
    dropped = intrinsic("smin", normal - exponent + 2, FRACTION + 4)  # more for a subnormal result
    rounded = digits + (digits.like(1) << dropped - 1) - 1 + (digits >> dropped & 1) >> dropped  # a tie goes to even
    size = where(exponent > 2 * BIAS, a.like(math.inf).bits_as(I32), (normal - 1 << FRACTION) + rounded)
    signed = size | (a.bits_as(I32) ^ b.bits_as(I32)) & SIGN

    factor = where(b.eq(0), math.inf, where(abs(b).eq(math.inf), 0.0, b.like(1)))
    special = a * where(b.ne(b), b, intrinsic("copysign", factor, b))
    return where(_is_ordinary(abs(a)) & _is_ordinary(abs(b)), signed.bits_as(F32), special)


def root(x: Value, sqrt: Callable[[Value], Value], divide: Division) -> Value:
    """`sqrt` is the device's, which is right for what is not an ordinary positive number."""
    (mantissa, exponent), is_ordinary = _unpacked(x), _is_ordinary(x)
    mantissa <<= ~exponent & 1  # so that the exponent, less its bias, is even
    guess = sqrt(where(is_ordinary, mantissa.to(F32) * ONE, x))
    square, whole = mantissa << FRACTION, where(is_ordinary, guess, ONE).to(I32)
    whole += _nearest(divide((square - whole * whole).to(F32), (whole + whole).to(F32)))
    rest = square - whole * whole
    whole += (rest > whole).to(I32) - (rest <= -whole).to(I32)  # (n ± 1/2)² is n² ± n + 1/4
    bits = ((exponent + BIAS >> 1) - 1 << FRACTION) + whole
    return where(is_ordinary, bits.bits_as(F32), guess)


def _unpacked(x: Value) -> tuple[Value, Value]:
    """A mantissa of 24 bits, and the biased exponent, which for a subnormal number is below 1."""
    bits = x.bits_as(I32) & ~SIGN
    bits = where(bits < ONE, bits.to(F32).bits_as(I32) - (BIAS + FRACTION - 1 << FRACTION), bits)
    return bits & ONE - 1 | ONE, bits >> FRACTION


def _is_ordinary(x: Value) -> Value:
    return (x > 0) & (x < math.inf)


def _nearest(small: Value) -> Value:
    return (small + 128.5).to(I32) - 128
