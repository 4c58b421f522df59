"""What the inlined functions are built from: polynomials, the fields of a float, and sums in double length."""

from __future__ import annotations

from collections.abc import Sequence

import numpy

from lazyarr.devices.codegen import coefficients
from lazyarr.devices.codegen.values import F32, Operand, Value, Variable, integer, intrinsic, libm, where


def mul_add(a: Value, b: Operand, c: Operand) -> Value:
    """a * b + c, where the product is exact, or small enough that it may be rounded."""
    return intrinsic("fmuladd", a, b, c)


def fma(a: Value, b: Operand, c: Operand) -> Value:
    """a * b + c, where the product must not be rounded.

    Without the instruction this takes a dozen others, needs a finite product, and is exact only where the sum cancels.
    """
    if a.function.has_fma:
        return intrinsic("fma", a, b, c)
    product, low = long_product(a, b)
    return product + c + low


def numpys_mul_add(a: Value, b: Operand, c: Operand) -> Value:
    """As in NumPy's vector loops: fused on every processor that can."""
    return intrinsic("fma", a, b, c) if a.function.has_fma else a * b + c


def table(name: str, x: Value) -> Sequence[float]:
    return (coefficients.FLOAT32 if x.dtype == F32 else coefficients.FLOAT64)[name]


def polynomial(name: str, x: Value) -> Value:
    """Horner's rule; a long polynomial runs as its even and odd halves, which halves the latency."""
    terms = table(name, x)
    if len(terms) <= 6:
        return horner(terms, x)
    square = x * x
    return mul_add(horner(terms[1::2], square), x, horner(terms[0::2], square))


def horner(terms: Sequence[float], x: Value) -> Value:
    total = x.like(terms[-1])
    for term in terms[-2::-1]:
        total = mul_add(total, x, term)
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
    shifted = mul_add(x, factor, shifter)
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


def long_sum(a: Value, b: Value) -> tuple[Value, Value]:
    """The same where either may be the larger."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def long_product(a: Value, b: Operand) -> tuple[Value, Value]:
    """A product and its rounding error. Without a fused multiply-add, that is Dekker's, from the factors' halves."""
    product = a * b
    if a.function.has_fma:
        return product, intrinsic("fma", a, b, -product)
    # One factor is rounded, so that the low halves' product fits. The other is cut, so that it cannot overflow.
    (a_high, a_low), (b_high, b_low) = _halves(a, is_rounded=True), _halves(a.like(b), is_rounded=False)
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _halves(x: Value, is_rounded: bool) -> tuple[Value, Value]:
    unit = 1 << mantissa_bits(x) // 2 + 1
    high = ((bits(x) + unit // 2 if is_rounded else bits(x)) & -unit).bits_as(x.dtype)
    return high, x - high


def or_library(usual: Value, is_rare: Value, name: str, *args: Value) -> Value:
    """The C library's answer in the rare lanes. The others keep theirs, so no lane depends on its neighbours."""
    result = Variable(usual)
    with usual.function.when(is_rare.any(), rarely=True):
        result.set(where(is_rare, libm(name, *args), usual))
    return result.get()
