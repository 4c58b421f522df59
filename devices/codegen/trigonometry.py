"""The circular functions and their inverses, as vector code."""

from __future__ import annotations

import math

from lazyarr.devices.codegen.floats import bits, fma, mul_add, nearest, or_library, ordered_sum, polynomial, table
from lazyarr.devices.codegen.values import F32, Value, integer, intrinsic, where


def _reduce_by_quarter_turns(x: Value) -> tuple[Value, Value]:
    """What is left, and their number in the low bits of an integer."""
    k, quadrant = nearest(x, 2 / math.pi)
    high, middle, low = table("pi/2", x)
    return mul_add(k, -low, fma(k, -middle, fma(k, -high, x))), quadrant


def _is_huge(x: Value) -> Value:
    """Whether three parts of pi / 2 are too few to reduce it."""
    return abs(x) > (1e5 if x.dtype == F32 else 1e9)


def _is_negative(x: Value) -> Value:
    """By the top bit alone."""
    return x.bits_as(integer("i", x.dtype)) < 0


def _sine(x: Value, quarter_turns: int) -> Value:
    r, quadrant = _reduce_by_quarter_turns(x)
    quadrant += quarter_turns
    z = r * r
    sine = mul_add(r * z, polynomial("sin", z), r)
    cosine = mul_add(z, polynomial("cos", z), 1.0)
    top = 8 * x.dtype.itemsize - 1
    result = (bits(where(_is_negative(quadrant << top), cosine, sine)) ^ (quadrant >> 1 << top)).bits_as(x.dtype)
    return or_library(result, _is_huge(x), "cos" if quarter_turns else "sin", x)


def sin(x: Value) -> Value:
    return where(x.eq(0), x, _sine(x, 0))


def cos(x: Value) -> Value:
    return _sine(x, 1)


def tan(x: Value) -> Value:
    """In an odd quadrant it is -1 / tan(r), corrected by the rounding errors of both."""
    r, quadrant = _reduce_by_quarter_turns(x)
    z = r * r
    tangent, tangent_low = ordered_sum(r, r * z * polynomial("tan", z))
    inverse = x.like(-1.0) / tangent
    inverse = mul_add(mul_add(inverse, tangent_low, fma(inverse, tangent, 1.0)), inverse, inverse)
    odd = _is_negative(quadrant << 8 * x.dtype.itemsize - 1)
    return or_library(where(odd, inverse, where(x.eq(0), x, tangent)), _is_huge(x), "tan", x)


def _arcsin_reduced(x: Value) -> tuple[Value, Value]:
    """Whether |x| > 1/2; and arcsin(|x|) if not, else arcsin(sqrt((1 - |x|) / 2))."""
    size = abs(x)
    large = size > 0.5
    z = where(large, mul_add(size, -0.5, 0.5), x * x)
    s = where(large, intrinsic("sqrt", z), size)
    return large, mul_add(s * z, polynomial("asin", z), s)


def arcsin(x: Value) -> Value:
    large, angle = _arcsin_reduced(x)
    high, low, _ = table("pi/2", x)
    return intrinsic("copysign", where(large, mul_add(angle, -2.0, high) + low, angle), x)


def arccos(x: Value) -> Value:
    large, angle = _arcsin_reduced(x)
    high, low, _ = table("pi/2", x)
    far = where(x < 0, mul_add(angle, -2.0, 2 * low) + 2 * high, angle * 2.0)
    return where(large, far, (low - intrinsic("copysign", angle, x)) + high)


def _angle(eighths: Value, slope: Value) -> Value:
    """So many eighths of a turn, plus the arctangent of a slope of at most 1/2."""
    high, low, _ = table("pi/2", slope)
    z = slope * slope
    return mul_add(eighths, high / 2, slope + mul_add(slope * z, polynomial("atan", z), eighths * (low / 2)))


def arctan(x: Value) -> Value:
    """Measured from the nearest of the two axes and the diagonal."""
    size = abs(x)
    flat, steep = size <= 0.5, size > 2.0
    rise = where(flat, size, where(steep, -1.0, size - 1.0))
    run = where(flat, 1.0, where(steep, size, size + 1.0))
    return intrinsic("copysign", _angle(where(flat, 0.0, where(steep, x.like(2.0), 1.0)), rise / run), x)


def arctan2(y: Value, x: Value) -> Value:
    """Found in the first octant, from the axis or the diagonal, and then mirrored."""
    steep, behind = abs(y) > abs(x), _is_negative(x)
    small, large = where(steep, abs(x), abs(y)), where(steep, abs(y), abs(x))
    diagonal = (small + small > large) | small.eq(math.inf)
    shrink = where(large > 1.0, x.like(0.5), 1.0)  # or the sum might overflow
    rise = where(diagonal, (small - large) * shrink, small)
    run = where(diagonal, mul_add(small, shrink, large * shrink), large)
    slope = where(small.eq(large), 0.0, rise / run)  # also of two zeros, or two infinities
    eighths = where(diagonal, 1.0, where(steep, x.like(2.0), 0.0))
    angle = _angle(where(behind, 4.0 - eighths, eighths), where(steep ^ behind, -slope, slope))
    return intrinsic("copysign", angle, y)
