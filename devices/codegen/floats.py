"""What the inlined functions are built from: polynomials, the fields of a float, and sums in double length."""

from __future__ import annotations

from collections.abc import Sequence

import numpy

from lazyarr.devices.codegen import coefficients
from lazyarr.devices.codegen.values import F32, Operand, Value, Variable, integer, intrinsic, libm, where


def fma(a: Value, b: Operand, c: Operand) -> Value:
    """a * b + c, rounded once."""
    return intrinsic("fma", a, b, c)


def table(name: str, x: Value) -> Sequence[float]:
    return (coefficients.FLOAT32 if x.dtype == F32 else coefficients.FLOAT64)[name]


def polynomial(name: str, x: Value) -> Value:
    """Horner's rule; a long polynomial runs as its even and odd halves, which halves the latency."""
    terms = table(name, x)
    if len(terms) <= 6:
        return horner(terms, x)
    square = x * x
    return intrinsic("fmuladd", horner(terms[1::2], square), x, horner(terms[0::2], square))


def horner(terms: Sequence[float], x: Value) -> Value:
    total = x.like(terms[-1])
    for term in terms[-2::-1]:
        total = intrinsic("fmuladd", total, x, term)
    return total


def mantissa_bits(x: Value) -> int:
    return int(numpy.finfo(x.dtype).nmant)


def bits(x: Value) -> Value:
    return x.bits_as(integer("u", x.dtype))


def clamp(x: Value, low: float, high: float) -> Value:
    """NaN stays NaN."""
    x = where(x > high, high, x)
    return where(x < low, low, x)


def nearest(x: Value, factor: float) -> tuple[Value, Value]:
    """The integer nearest to x * factor: as a float, and in the low bits of an integer."""
    shifter = 1.5 * 2.0 ** mantissa_bits(x)
    shifted = intrinsic("fmuladd", x, factor, shifter)
    return shifted - shifter, bits(shifted)


def power_of_two(exponent: Value, like: Value) -> Value:
    """2 ** exponent, for an exponent in the low bits and in the normal range."""
    return ((exponent << mantissa_bits(like)) + bits(like.like(1.0))).bits_as(like.dtype)


def scaled(x: Value, exponent: Value) -> Value:
    """x * 2 ** exponent in two steps, so that overflow and subnormal results round properly."""
    half = exponent >> 1
    return x * power_of_two(half, x) * power_of_two(exponent - half, x)


def ordered_sum(large: Value, small: Value) -> tuple[Value, Value]:
    """A sum and its rounding error."""
    total = large + small
    return total, (large - total) + small


def long_product(a: Value, b: Operand) -> tuple[Value, Value]:
    """A product and its rounding error."""
    product = a * b
    return product, fma(a, b, -product)


def or_library(usual: Value, is_rare: Value, name: str, *args: Value) -> Value:
    """The C library's answer in the rare lanes. The others keep theirs, so no lane depends on its neighbours."""
    result = Variable(usual)
    with usual.function.when(is_rare.any(), rarely=True):
        result.set(where(is_rare, libm(name, *args), usual))
    return result.get()
