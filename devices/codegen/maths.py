"""Elementary functions as branch-free vector code: reduce the argument, then a fitted polynomial."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy

from lazyarr.devices.codegen import coefficients, emit
from lazyarr.devices.codegen.values import F32, F64, Operand, Value, Variable, integer, intrinsic, libm, where


def _fma(a: Value, b: Operand, c: Operand) -> Value:
    """a * b + c, rounded once."""
    return intrinsic("fma", a, b, c)


def _table(name: str, x: Value) -> Sequence[float]:
    return (coefficients.FLOAT32 if x.dtype == F32 else coefficients.FLOAT64)[name]


def _polynomial(name: str, x: Value) -> Value:
    """Horner's rule; a long polynomial runs as its even and odd halves, which halves the latency."""
    terms = _table(name, x)
    if len(terms) <= 6:
        return _horner(terms, x)
    square = x * x
    return intrinsic("fmuladd", _horner(terms[1::2], square), x, _horner(terms[0::2], square))


def _horner(terms: Sequence[float], x: Value) -> Value:
    total = x.like(terms[-1])
    for term in terms[-2::-1]:
        total = intrinsic("fmuladd", total, x, term)
    return total


def _mantissa_bits(x: Value) -> int:
    return int(numpy.finfo(x.dtype).nmant)


def _bits(x: Value) -> Value:
    return x.bits_as(integer("u", x.dtype))


def _clamp(x: Value, low: float, high: float) -> Value:
    """NaN stays NaN."""
    x = where(x > high, high, x)
    return where(x < low, low, x)


def _nearest(x: Value, factor: float) -> tuple[Value, Value]:
    """The integer nearest to x * factor: as a float, and in the low bits of an integer."""
    shifter = 1.5 * 2.0 ** _mantissa_bits(x)
    shifted = intrinsic("fmuladd", x, factor, shifter)
    return shifted - shifter, _bits(shifted)


def _power_of_two(exponent: Value, like: Value) -> Value:
    """2 ** exponent, for an exponent in the low bits and in the normal range."""
    return ((exponent << _mantissa_bits(like)) + _bits(like.like(1.0))).bits_as(like.dtype)


def _scale(x: Value, exponent: Value) -> Value:
    """x * 2 ** exponent in two steps, so that overflow and subnormal results round properly."""
    half = exponent >> 1
    return x * _power_of_two(half, x) * _power_of_two(exponent - half, x)


def _expm1_reduced(r: Value) -> Value:
    return intrinsic("fmuladd", r * r, _polynomial("exp", r), r)


def _reduce_by_ln2(x: Value) -> tuple[Value, Value]:
    k, exponent = _nearest(x, 1 / math.log(2))
    high, low = _table("ln2", x)
    return _fma(k, -low, _fma(k, -high, x)), exponent


def _exp_limit(x: Value) -> float:
    """Beyond this, and its negative, exp is infinite or zero."""
    return 105.0 if x.dtype == F32 else 750.0


def exp(x: Value, tail: Value | None = None) -> Value:
    """exp(x + tail), where `tail` is below x's last bit."""
    r, exponent = _reduce_by_ln2(_clamp(x, -_exp_limit(x), _exp_limit(x)))
    return _scale(_expm1_reduced(r if tail is None else r + tail) + 1.0, exponent)


def exp2(x: Value) -> Value:
    x = _clamp(x, -1.45 * _exp_limit(x), 1.45 * _exp_limit(x))
    k, exponent = _nearest(x, 1.0)
    return _scale(_expm1_reduced((x - k) * math.log(2)) + 1.0, exponent)


def _half_expm1(x: Value) -> Value:
    """expm1(x) / 2, for x from -45 to just past overflow."""
    r, exponent = _reduce_by_ln2(x)
    scale = _power_of_two(exponent - 1, x)
    return _fma(scale, _expm1_reduced(r), scale - 0.5)


def expm1(x: Value) -> Value:
    result = _half_expm1(_clamp(x, -45.0, 89.0 if x.dtype == F32 else 710.0)) * 2.0
    return where(abs(x) < 2.0**-60, x, result)


def tanh(x: Value) -> Value:
    size = abs(x)
    half = _half_expm1(where(size > 20.0, 20.0, size) * 2.0)
    return intrinsic("copysign", half / (half + 1.0), x)


def _split(x: Value) -> tuple[Value, Value]:
    """A positive x as 2 ** e * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2)."""
    shift, info = _mantissa_bits(x), numpy.finfo(x.dtype)
    subnormal = x < float(info.smallest_normal)
    root = _bits(x.like(math.sqrt(0.5)))
    raised = _bits(where(subnormal, x * 2.0**shift, x)) + (_bits(x.like(1.0)) - root)
    # The exponent field, set into the mantissa of a large float, converts without an integer conversion.
    field = ((raised >> shift) | _bits(x.like(2.0**shift))).bits_as(x.dtype)
    bias = 2.0**shift + info.maxexp - 1
    exponent = field - where(subnormal, x.like(bias + shift), bias)
    return exponent, ((raised & (1 << shift) - 1) + root).bits_as(x.dtype) - 1.0


def _log1p_reduced(f: Value) -> Value:
    """log(1 + f) = 2 atanh(s) with s = f / (2 + f), arranged so that the exact f leads."""
    s = f / (f + 2.0)
    z = s * s
    return intrinsic("fmuladd", s, intrinsic("fmuladd", z, _polynomial("log", z), -f), f)


def _log_corners(x: Value, result: Value) -> Value:
    corner = where(x.eq(0), -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), result, corner)


def _add_multiple(exponent: Value, constant: str, rest: Value) -> Value:
    high, low = _table(constant, rest)
    return _fma(exponent, high, _fma(exponent, low, rest))


def log(x: Value) -> Value:
    exponent, f = _split(x)
    return _log_corners(x, _add_multiple(exponent, "ln2", _log1p_reduced(f)))


def log2(x: Value) -> Value:
    exponent, f = _split(x)
    return _log_corners(x, _fma(_log1p_reduced(f), 1 / math.log(2), exponent))


def log10(x: Value) -> Value:
    """Summed in two parts, so that powers of ten give whole numbers."""
    exponent, f = _split(x)
    natural = _log1p_reduced(f)
    high, low = _table("log10(2)", x)
    rest = _fma(exponent, low, natural * _table("log10(e)", x)[1])
    return _log_corners(x, _fma(exponent, high, _fma(natural, _table("log10(e)", x)[0], rest)))


def log1p(x: Value) -> Value:
    rounded = x + 1.0
    exponent, f = _split(rounded)
    lost = (x - (rounded - 1.0)) / rounded
    result = _log_corners(rounded, _add_multiple(exponent, "ln2", _log1p_reduced(f) + lost))
    return where(x.eq(0), x, result)


def _sine(x: Value, quarter_turns: int) -> Value:
    k, quadrant = _nearest(x, 2 / math.pi)
    r = x
    for part in _table("pi/2", x):
        r = _fma(k, -part, r)
    quadrant += quarter_turns
    z = r * r
    sine = intrinsic("fmuladd", r * z, _polynomial("sin", z), r)
    cosine = intrinsic("fmuladd", z, _polynomial("cos", z), 1.0)
    top = 8 * x.dtype.itemsize - 1
    odd = (quadrant << top).bits_as(integer("i", x.dtype)) < 0
    result = Variable((_bits(where(odd, cosine, sine)) ^ (quadrant >> 1 << top)).bits_as(x.dtype))
    # Three parts of pi / 2 are too few for a huge argument.
    huge = abs(x) > (1e5 if x.dtype == F32 else 1e9)
    with x.function.when(huge.any(), rarely=True):
        result.set(where(huge, libm("cos" if quarter_turns else "sin", x), result.get()))
    return result.get()


def sin(x: Value) -> Value:
    return where(x.eq(0), x, _sine(x, 0))


def cos(x: Value) -> Value:
    return _sine(x, 1)


def _arcsin_reduced(x: Value) -> tuple[Value, Value]:
    """Whether |x| > 1/2; and arcsin(|x|) if not, else arcsin(sqrt((1 - |x|) / 2))."""
    size = abs(x)
    large = size > 0.5
    z = where(large, _fma(size, -0.5, 0.5), x * x)
    s = where(large, intrinsic("sqrt", z), size)
    return large, intrinsic("fmuladd", s * z, _polynomial("asin", z), s)


def arcsin(x: Value) -> Value:
    large, angle = _arcsin_reduced(x)
    high, low, _ = _table("pi/2", x)
    return intrinsic("copysign", where(large, _fma(angle, -2.0, high) + low, angle), x)


def arccos(x: Value) -> Value:
    large, angle = _arcsin_reduced(x)
    high, low, _ = _table("pi/2", x)
    far = where(x < 0, _fma(angle, -2.0, 2 * low) + 2 * high, angle * 2.0)
    return where(large, far, (low - intrinsic("copysign", angle, x)) + high)


def _upper_tail(size: Value) -> Value:
    """erfc of a magnitude. Each quotient is corrected by its residual."""
    limit = 10.5 if size.dtype == F32 else 28.0
    x = where(size > limit, limit, size)
    inverse = x.like(1.0) / (x + 2.0)
    t = (x - 2.0) * inverse
    t = _fma(_fma(t, -x, _fma(t + 1.0, -2.0, x)), inverse, t)
    p, inverse = _polynomial("erfc", t), x.like(1.0) / _fma(x, 2.0, 1.0)
    q = _fma(p, inverse, inverse)
    q = _fma(_fma(q * -2.0, x, 1.0) + (p - q), inverse, q)
    square, square_low = _product(x, x)
    return q * exp(-square, -square_low)


def erf(x: Value) -> Value:
    near = _fma(_polynomial("erf", x * x), x, x)
    return where(abs(x) < 1.0, near, intrinsic("copysign", 1.0 - _upper_tail(abs(x)), x))


def erfc(x: Value) -> Value:
    tail = _upper_tail(abs(x))
    return where(x < 0, 2.0 - tail, tail)


def _ordered_sum(large: Value, small: Value) -> tuple[Value, Value]:
    """A sum and its rounding error."""
    total = large + small
    return total, (large - total) + small


def _product(a: Value, b: Operand) -> tuple[Value, Value]:
    """A product and its rounding error."""
    product = a * b
    return product, _fma(a, b, -product)


def _long_log(x: Value) -> tuple[Value, Value]:
    """log(x) to about 65 bits, as 2 s + (2/3) s**3 + ..., with the two leading terms in double length."""
    exponent, f = _split(x)
    divisor, divisor_low = _ordered_sum(f.like(2.0), f)
    inverse = f.like(1.0) / divisor
    s = f * inverse
    s_low = _fma(-s, divisor_low, _fma(-s, divisor, f)) * inverse
    z, z_low = _product(s, s)
    cube, cube_low = _product(z, s)
    cube_low = _fma(z_low, s, cube_low)
    two_thirds, two_thirds_low = _table("2/3", x)
    second, second_low = _product(cube, two_thirds)
    second_low = _fma(cube_low, two_thirds, _fma(cube, two_thirds_low, second_low))
    series, series_low = _ordered_sum(s * 2.0, second)
    rest = _fma(cube * z, _polynomial("long log", z), second_low + series_low)
    rest = _fma(s_low, _fma(z, _fma(z, 2.0, 2.0), 2.0), rest)
    ln2, ln2_low = _table("ln2", x)
    octaves, octaves_low = _product(exponent, ln2)
    total, total_low = _ordered_sum(octaves, series)
    return _ordered_sum(total, rest + total_low + _fma(exponent, ln2_low, octaves_low))


def _positive_power(x: Value, y: Value) -> Value:
    if x.dtype == F32:
        return exp(log(x.to(F64)) * y.to(F64)).to(F32)
    logarithm, logarithm_low = _long_log(x)
    product, product_low = _product(_log_corners(x, logarithm), y)
    return exp(product, where(abs(product) < _exp_limit(x), _fma(logarithm_low, y, product_low), 0.0))


def power(x: Value, y: Value) -> Value:
    """With C99's corners."""
    size = abs(x)
    result = _positive_power(size, y)
    whole = intrinsic("trunc", y).eq(y)
    odd = whole & intrinsic("trunc", y * 0.5).ne(y * 0.5)
    result = where(y.eq(0) | x.eq(1) | (size.eq(1) & whole), 1.0, result)
    result = where(odd, intrinsic("copysign", result, x), result)
    return where((x < 0) & (x > -math.inf) & ~whole, math.nan, result)


_INLINED = exp, exp2, expm1, log, log2, log10, log1p, sin, cos, tanh, arcsin, arccos, erf, erfc

EMITTERS: dict[str, emit.Emitter] = {
    **emit.EMITTERS,
    **{function.__name__: function for function in _INLINED},
    "power": emit.by_kind(power, emit.integer_power),
    "float_power": power,
}
