"""Elementary functions as vector code: reduce the argument, then a fitted polynomial.

The only branches are for rare arguments, and leave the other lanes as they are.
"""

from __future__ import annotations

import math

import numpy

from lazyarr.devices.codegen import division, emit
from lazyarr.devices.codegen.floats import (
    bits,
    clamp,
    fma,
    horner,
    long_product,
    long_sum,
    mantissa_bits,
    mul_add,
    nearest,
    or_library,
    ordered_sum,
    polynomial,
    power_of_two,
    scaled,
    table,
)
from lazyarr.devices.codegen.trigonometry import arccos, arcsin, arctan, arctan2, cos, sin, tan
from lazyarr.devices.codegen.values import F32, F64, Value, Variable, integer, intrinsic, where


def _expm1_reduced(r: Value) -> Value:
    return mul_add(r * r, polynomial("exp", r), r)


def _reduce_by_ln2(x: Value) -> tuple[Value, Value]:
    k, exponent = nearest(x, 1 / math.log(2))
    high, low = table("ln2", x)
    return mul_add(k, -low, mul_add(k, -high, x)), exponent


def _exp_limit(x: Value) -> float:
    """Beyond this, and its negative, exp is infinite or zero."""
    return 105.0 if x.dtype == F32 else 750.0


def exp(x: Value, tail: Value | None = None) -> Value:
    """exp(x + tail), where `tail` is below x's last bit."""
    r, exponent = _reduce_by_ln2(clamp(x, -_exp_limit(x), _exp_limit(x)))
    return scaled(_expm1_reduced(r if tail is None else r + tail) + 1.0, exponent)


def exp2(x: Value) -> Value:
    x = clamp(x, -1.45 * _exp_limit(x), 1.45 * _exp_limit(x))
    k, exponent = nearest(x, 1.0)
    return scaled(_expm1_reduced((x - k) * math.log(2)) + 1.0, exponent)


def _half_expm1(x: Value) -> Value:
    """expm1(x) / 2, for x from -45 to just past overflow."""
    r, exponent = _reduce_by_ln2(x)
    scale = power_of_two(exponent - 1, x)
    return mul_add(scale, _expm1_reduced(r), scale - 0.5)


def expm1(x: Value) -> Value:
    result = _half_expm1(clamp(x, -45.0, 89.0 if x.dtype == F32 else 710.0)) * 2.0
    return where(abs(x) < 2.0**-60, x, result)


def tanh(x: Value) -> Value:
    size = abs(x)
    half = _half_expm1(where(size > 20.0, 20.0, size) * 2.0)
    return intrinsic("copysign", half / (half + 1.0), x)


def _hyperbolic(x: Value, is_sine: bool) -> Value:
    """Of |x| = k ln 2 + r, by the rule for a sum. It is halved until the end, so that only the result can overflow."""
    size, limit = abs(x), (numpy.finfo(x.dtype).maxexp + 1.2) * math.log(2)
    r, exponent = _reduce_by_ln2(where(size > limit, limit, size))
    rising, falling = power_of_two(exponent - 2, x), where(size > 40.0, 0.0, power_of_two(-2 - exponent, x))
    same, other = (rising - falling, rising + falling)[:: 1 if is_sine else -1]
    z, terms = r * r, table("exp", x)
    rest = mul_add(other * r, horner(terms[1::2], z), same * horner(terms[0::2], z))
    return (same + mul_add(other, r, rest * z)) * 2.0


def sinh(x: Value) -> Value:
    return where(abs(x) < 2.0**-60, x, intrinsic("copysign", _hyperbolic(x, is_sine=True), x))


def cosh(x: Value) -> Value:
    return _hyperbolic(x, is_sine=False)


def _split_normal(x: Value, doublings: Value | None = None) -> tuple[Value, Value]:
    """A positive, normal x, times 2 ** doublings, as 2 ** e * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2)."""
    shift, root = mantissa_bits(x), bits(x.like(math.sqrt(0.5)))
    raised = bits(x) + (bits(x.like(1.0)) - root)
    # The exponent field, set into the mantissa of a large float, converts without an integer conversion.
    field = ((raised >> shift) | bits(x.like(2.0**shift))).bits_as(x.dtype)
    bias = 2.0**shift + numpy.finfo(x.dtype).maxexp - 1
    exponent = field - (bias if doublings is None else bias - doublings)
    return exponent, ((raised & (1 << shift) - 1) + root).bits_as(x.dtype) - 1.0


def _split(x: Value) -> tuple[Value, Value]:
    """The same of any x. For one that is 0, negative or not finite, e is its logarithm, and f is 0.

    The branch keeps the corners out of the longest chain of dependent steps, which sets the speed.
    """
    info, shift = numpy.finfo(x.dtype), mantissa_bits(x)
    least, most = bits(x.like(float(info.smallest_normal))), bits(x.like(math.inf))
    exponent, f = map(Variable, _split_normal(x))
    with x.function.when((bits(x) - least >= most - least).any(), rarely=True):
        subnormal, ordinary = x < float(info.smallest_normal), (x > 0) & (x < math.inf)
        parts = _split_normal(where(subnormal, x * 2.0**shift, x), where(subnormal, x.like(-shift), 0.0))
        exponent.set(_log_corners(x, parts[0]))
        f.set(where(ordinary, parts[1], 0.0))
    return exponent.get(), f.get()


def _log1p_excess(f: Value) -> tuple[Value, Value]:
    """Two factors of log(1 + f) - f, from log(1 + f) = 2 atanh(s) with s = f / (2 + f)."""
    s = f / (f + 2.0)
    z = s * s
    return s, mul_add(z, polynomial("log", z), -f)


def _log1p_reduced(f: Value) -> Value:
    """Arranged so that the exact f leads."""
    return mul_add(*_log1p_excess(f), f)


def _log_corners(x: Value, result: Value) -> Value:
    corner = where(x.eq(0), -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), result, corner)


def _add_multiple(exponent: Value, constant: str, rest: Value) -> Value:
    high, low = table(constant, rest)
    return mul_add(exponent, high, mul_add(exponent, low, rest))


def log(x: Value) -> Value:
    exponent, f = _split(x)
    return _add_multiple(exponent, "ln2", _log1p_reduced(f))


def log2(x: Value) -> Value:
    exponent, f = _split(x)
    return mul_add(_log1p_reduced(f), 1 / math.log(2), exponent)


def log10(x: Value) -> Value:
    """Summed from the smallest part, so that powers of ten give whole numbers."""
    exponent, f = _split(x)
    (high, low), (scale, scale_low), (s, t) = table("log10(2)", x), table("log10(e)", x), _log1p_excess(f)
    rest = mul_add(s * scale, t, mul_add(exponent, low, f * scale_low))
    return mul_add(exponent, high, mul_add(f, scale, rest))


def _corrected_log(x: Value, correction: Value, doublings: Value | None = None) -> Value:
    """log(x * 2 ** doublings) + correction, for a positive, normal x."""
    exponent, f = _split_normal(x, doublings)
    return _add_multiple(exponent, "ln2", _log1p_reduced(f) + correction)


def log1p(x: Value) -> Value:
    rounded = x + 1.0
    return where(x.eq(0), x, _log_corners(rounded, _corrected_log(rounded, (x - (rounded - 1.0)) / rounded)))


def _log_or_log_of_twice(x: Value, total: Value, correction: Value) -> Value:
    """log(total) + correction, for a total of about x + sqrt(x * x). That is 2 x long before the square overflows."""
    huge = x > 2.0**30
    result = _corrected_log(where(huge, x, total), where(huge, 0.0, correction), where(huge, x.like(1.0), 0.0))
    return where(x < math.inf, result, x)


def arcsinh(x: Value) -> Value:
    size = abs(x)
    root = intrinsic("sqrt", mul_add(x, x, 1.0))
    total, total_low = ordered_sum(root, size)
    residual = fma(x, x, fma(-root, root, 1.0))
    correction = mul_add(total_low, root, residual * 0.5) / (root * total)
    return intrinsic("copysign", where(size < 2.0**-30, size, _log_or_log_of_twice(size, total, correction)), x)


def arccosh(x: Value) -> Value:
    total, total_low = ordered_sum(x, intrinsic("sqrt", fma(x, x, -1.0)))
    return where(x < 1.0, math.nan, _log_or_log_of_twice(x, total, total_low / total))


def arctanh(x: Value) -> Value:
    """Half the logarithm of (1 + x) / (1 - x), which is corrected by its residual."""
    size = abs(x)
    (total, total_low), (gap, gap_low) = ordered_sum(x.like(1.0), size), ordered_sum(x.like(1.0), -size)
    ratio = total / gap
    residual = mul_add(-ratio, gap_low, fma(-ratio, gap, total)) + total_low
    result = where(size < 2.0**-30, size, _corrected_log(ratio, residual / total) * 0.5)
    return intrinsic("copysign", where(size < 1.0, result, where(size.eq(1), x.like(math.inf), math.nan)), x)


def _upper_tail(size: Value) -> Value:
    """erfc of a magnitude. Each quotient is corrected by its residual."""
    limit = 10.5 if size.dtype == F32 else 28.0
    x = where(size > limit, limit, size)
    inverse = x.like(1.0) / (x + 2.0)
    t = (x - 2.0) * inverse
    t = mul_add(fma(t, -x, mul_add(t + 1.0, -2.0, x)), inverse, t)
    p, inverse = polynomial("erfc", t), x.like(1.0) / mul_add(x, 2.0, 1.0)
    q = mul_add(p, inverse, inverse)
    q = mul_add(fma(q * -2.0, x, 1.0) + (p - q), inverse, q)
    square, square_low = long_product(x, x)
    return q * exp(-square, -square_low)


def erf(x: Value) -> Value:
    near = mul_add(polynomial("erf", x * x), x, x)
    return where(abs(x) < 1.0, near, intrinsic("copysign", 1.0 - _upper_tail(abs(x)), x))


def erfc(x: Value) -> Value:
    tail = _upper_tail(abs(x))
    return where(x < 0, 2.0 - tail, tail)


def _long_log(x: Value) -> tuple[Value, Value]:
    """log(x) to about 65 bits, as 2 s + (2/3) s**3 + ..., with the two leading terms in double length."""
    exponent, f = _split(x)
    divisor, divisor_low = ordered_sum(f.like(2.0), f)
    inverse = f.like(1.0) / divisor
    s = f * inverse
    s_low = mul_add(-s, divisor_low, fma(-s, divisor, f)) * inverse
    z, z_low = long_product(s, s)
    cube, cube_low = long_product(z, s)
    cube_low = mul_add(z_low, s, cube_low)
    two_thirds, two_thirds_low = table("2/3", x)
    second, second_low = long_product(cube, two_thirds)
    second_low = mul_add(cube_low, two_thirds, mul_add(cube, two_thirds_low, second_low))
    series, series_low = ordered_sum(s * 2.0, second)
    rest = mul_add(cube * z, polynomial("long log", z), second_low + series_low)
    rest = mul_add(s_low, mul_add(z, mul_add(z, 2.0, 2.0), 2.0), rest)
    ln2, ln2_low = table("ln2", x)
    total, total_low = ordered_sum(exponent * ln2, series)
    return ordered_sum(total, mul_add(exponent, ln2_low, rest + total_low))


def _single_power(x: Value, y: Value) -> Value:
    """Of float32, as 2 ** (y log2(x)) in float64, but to no more bits than the result needs."""
    exponent, f = (part.to(F64) for part in _split(x))
    s = f / (f + 2.0)
    logarithm = mul_add(s, polynomial("short log2", s * s), exponent)
    product = clamp(logarithm * y.to(F64), -200.0, 200.0)
    k, whole = nearest(product, 1.0)
    return (polynomial("short exp2", product - k) * power_of_two(whole, product)).to(F32)


def _positive_power(x: Value, y: Value) -> Value:
    if x.dtype == F32:
        return _single_power(x, y)
    logarithm, logarithm_low = _long_log(x)
    product, product_low = long_product(_log_corners(x, logarithm), y)
    return exp(product, where(abs(product) < _exp_limit(x), mul_add(logarithm_low, y, product_low), 0.0))


def power(x: Value, y: Value) -> Value:
    """With C99's corners."""
    size = abs(x)
    result = Variable(_positive_power(size, y))
    with x.function.when((~((x > 0) & (x + abs(y) < math.inf))).any(), rarely=True):
        whole = intrinsic("trunc", y).eq(y)
        odd = whole & intrinsic("trunc", y * 0.5).ne(y * 0.5)
        unsigned = where(y.eq(0) | x.eq(1) | (size.eq(1) & whole), 1.0, result.get())
        signed = where(odd, intrinsic("copysign", unsigned, x), unsigned)
        result.set(where((x < 0) & (x > -math.inf) & ~whole, math.nan, signed))
    return result.get()


def _rough_inverse_cbrt(x: Value) -> Value:
    """Within 3.5%, since a float's bits are nearly its logarithm. Their top part is divided by 3 as a float."""
    info = numpy.finfo(x.dtype)
    dropped, shifter = int(info.nexp) + 1, 2.0 ** mantissa_bits(x)
    field = ((bits(x) >> dropped) | bits(x.like(shifter))).bits_as(x.dtype)
    bias = (info.maxexp - 1.05) * shifter / 2**dropped
    return (bits(mul_add(field, -1 / 3, (shifter + bias) * 4 / 3)) << dropped).bits_as(x.dtype)


def cbrt(x: Value) -> Value:
    """To half the bits, and then a step of Newton's with the exact residual. So the root of a cube is exact."""
    bound, step = (2.0**60, 2.0**30) if x.dtype == F32 else (2.0**600, 2.0**300)
    size, least, most = abs(x), bits(x.like(1 / bound)), bits(x.like(bound))
    in_range, factor = Variable(size), Variable(intrinsic("copysign", x.like(1.0), x))
    with x.function.when((bits(size) - least > most - least).any(), rarely=True):
        down, up = (where(size > bound, 1 / by, where(size < 1 / bound, x.like(by), 1.0)) for by in (step**3, 1 / step))
        ordinary = (size > 0) & (size < math.inf)
        in_range.set(where(ordinary, size * down, 1.0))
        factor.set(where(ordinary, factor.get() * up, x))
    cube = in_range.get()
    rough = _rough_inverse_cbrt(cube)
    inverse_square = rough * rough * polynomial("cbrt", mul_add(cube * rough, rough * rough, -1.0))
    root = cube * inverse_square
    square, square_low = long_product(root, root)
    return mul_add(mul_add(-square_low, root, fma(-square, root, cube)), inverse_square * (1 / 3), root) * factor.get()


def hypot(x: Value, y: Value) -> Value:
    """Scaled, where a square would overflow or lose bits."""
    swapped = abs(x) < abs(y)
    large, small = where(swapped, abs(y), abs(x)), where(swapped, abs(x), abs(y))
    bound, step = (2.0**40, 2.0**90) if x.dtype == F32 else (2.0**400, 2.0**600)
    down, up = (where(large > bound, 1 / by, where(large < 1 / bound, x.like(by), 1.0)) for by in (step, 1 / step))
    a, b = large * down, small * down
    return where(large.eq(math.inf) | small.eq(math.inf), math.inf, intrinsic("sqrt", mul_add(a, a, b * b)) * up)


def ldexp(x: Value, exponent: Value) -> Value:
    mantissa, own = emit.frexp(x)
    limit = 2 * numpy.finfo(x.dtype).maxexp - 4  # far past overflow, and still two normal powers of two
    total = clamp(own + clamp(exponent, -2 * limit, 2 * limit).to(own.dtype), -limit, limit)
    return scaled(mantissa, total.to(integer("i", x.dtype)).bits_as(integer("u", x.dtype)))


def rounded_once(a: Value, b: Value, c: Value) -> Value:
    """The public `fma`. Without the instruction, the last sum but one is rounded to odd, after Boldo and Melquiond."""
    if a.function.has_fma:
        return fma(a, b, c)
    if a.dtype == F32:
        return _sum_rounded_to_odd(a.to(F64) * b.to(F64), c.to(F64)).to(F32)
    product, product_low = long_product(a, b)
    total, total_low = long_sum(product, c)
    result = where(total_low.eq(-product_low), total, total + _sum_rounded_to_odd(total_low, product_low))
    underflows = (abs(product) < 2.0**-900) & a.ne(0) & b.ne(0)
    return or_library(result, underflows | ~(abs(result) < math.inf), "fma", a, b, c)


def _sum_rounded_to_odd(a: Value, b: Value) -> Value:
    """Its last bit says whether any were lost, so rounding it again is as rounding once."""
    total, lost = long_sum(a, b)
    truncated = bits(total) - ((bits(total) ^ bits(lost)) >> 63)
    return where(abs(lost) > 0, (truncated | 1).bits_as(F64), total)


_INLINED = (
    *(exp, exp2, expm1, log, log2, log10, log1p, erf, erfc, cbrt, hypot, ldexp),
    *(sin, cos, tan, arcsin, arccos, arctan, arctan2, sinh, cosh, tanh, arcsinh, arccosh, arctanh),
)

EMITTERS: dict[str, emit.Emitter] = {
    **emit.EMITTERS,
    **{function.__name__: function for function in _INLINED},
    **emit.divisions(division.fmod),
    "power": emit.by_kind(power, emit.integer_power),
    "float_power": power,
    "fma": rounded_once,
}
