"""How a kernel computes each row of `OPERATIONS`, with NumPy's answer in every corner."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial

import numpy

from lazyarr.devices import corners
from lazyarr.devices.codegen.division import float_divmod, integer_divmod, truncated_divmod
from lazyarr.devices.codegen.values import (
    F32,
    I32,
    I64,
    U8,
    U32,
    U64,
    Value,
    Variable,
    integer,
    intrinsic,
    libm,
    where,
)
from lazyarr.scheduler import draws
from lazyarr.scheduler.operations import BOOL, DType

Emitter = Callable[..., Value]


def cast(x: Value, dtype: DType) -> Value:
    if not x.is_float or dtype.kind not in "iu":
        return x.to(dtype)
    # C leaves a float outside the integer's range undefined. These are NumPy's answers for one element.
    if corners.SATURATES:
        return x.function.saturate(x, dtype if dtype.itemsize >= 4 else integer(dtype.kind, I32)).to(dtype)
    if dtype == U64:
        high = x >= 2.0**63 if corners.WRAPS_TO_ZERO else (x >= 2.0**63) & (x < 2.0**64)
        low_bits = cast(where(high, x - 2.0**63, x), I64)
        return where(high, low_bits ^ 1 << 63, low_bits).bits_as(U64)
    through = I64 if dtype in (I64, U32) else I32
    lowest = float(numpy.iinfo(through).min)
    return where(abs(x) < -lowest, x, lowest).to(through).to(dtype)


def by_kind(floats: Emitter, integers: Emitter, booleans: Emitter | None = None) -> Emitter:
    def emit(first: Value, *others: Value) -> Value:
        chosen = floats if first.is_float else booleans if booleans and first.dtype == BOOL else integers
        return chosen(first, *others)

    return emit


def _same(x: Value) -> Value:
    return x


def _always(answer: bool) -> Emitter:
    return lambda x: x.function.constant(answer, BOOL, x.lanes)


def _comparison(compare: Emitter) -> Emitter:
    """NumPy compares int64 with uint64 exactly."""

    def emit(a: Value, b: Value) -> Value:
        if a.dtype == b.dtype:
            return compare(a, b)
        negative = (a if a.is_signed else b) < 0
        if_negative = compare(negative.like(b.is_signed), negative.like(a.is_signed))
        return where(negative, if_negative, compare(a.to(U64), b.to(U64)))

    return emit


def _logical(combine: Emitter) -> Emitter:
    return lambda *args: combine(*(arg.to(BOOL) for arg in args))


def _extreme_or_second(a: Value, b: Value, is_max: bool, keeps_nan: bool = True) -> Value:
    """Of two equal values, such as 0 and -0, the second is taken."""
    chosen = where(a > b if is_max else a < b, a, b)
    return where(a.ne(a) if keeps_nan else b.ne(b), a, chosen) if a.is_float else chosen


def _extreme(a: Value, b: Value, is_max: bool, keeps_nan: bool = True) -> Value:
    if not (a.is_float and corners.ORDERS_ZEROS):
        return _extreme_or_second(a, b, is_max, keeps_nan)
    chosen = a.function.extreme(a, b, is_max)
    return chosen if keeps_nan else where(b.ne(b), a, where(a.ne(a), b, chosen))


def _sign(x: Value) -> Value:
    return where(x > 0, 1, where(x < 0, -1, abs(x)))


def _shift(a: Value, count: Value, left: bool) -> Value:
    width = 8 * a.dtype.itemsize
    inside = count.bits_as(integer("u", a.dtype)) < width
    if not left and a.is_signed:
        return a >> where(inside, count, width - 1)
    return where(inside, a << count if left else a >> count, 0)


def divisions(fmod: Emitter) -> dict[str, Emitter]:
    """The rows that rest on the `fmod` of floats."""
    return {
        "floor_divide": by_kind(lambda a, b: float_divmod(a, b, fmod(a, b))[0], lambda a, b: integer_divmod(a, b)[0]),
        "remainder": by_kind(lambda a, b: float_divmod(a, b, fmod(a, b))[1], lambda a, b: integer_divmod(a, b)[1]),
        "fmod": by_kind(fmod, lambda a, b: truncated_divmod(a, b)[1]),
    }


def exact_inverse(divisor: Value) -> tuple[Value, Value]:
    """One over the divisor, and whether multiplying by that gives the bits of dividing, as for a power of two."""
    inverse, unsigned = divisor.like(1) / divisor, integer("u", divisor.dtype)
    mantissa = (1 << int(numpy.finfo(divisor.dtype).nmant)) - 1
    return inverse, ((divisor.bits_as(unsigned) | inverse.bits_as(unsigned)) & mantissa).eq(0)


def divided(x: Value, divisor: Value, inverse: Value, is_exact: Value) -> Value:
    """The kernel branches, so that it serves every divisor."""
    quotient = Variable(x * inverse)
    with x.function.when(~is_exact):
        quotient.set(x / divisor)
    return quotient.get()


def integer_power(base: Value, exponent: Value) -> Value:
    result, square = Variable(base.like(1)), Variable(base)
    left = Variable(exponent.bits_as(integer("u", base.dtype)))
    with base.function.repeat() as again:
        result.set(where((left.get() & 1).ne(0), result.get() * square.get(), result.get()))
        square.set(square.get() * square.get())
        left.set(left.get() >> 1)
        again.set(left.get().ne(0).any())
    return result.get()


def _integer_reciprocal(x: Value) -> Value:
    """NumPy divides as floats, and casts the result."""
    return where(x.eq(0), cast(x.to(F32).like(math.inf), x.dtype), where(abs(x).eq(1), x, 0))


def _magnitude(x: Value) -> Value:
    return abs(x).bits_as(integer("u", x.dtype))


def _gcd(a: Value, b: Value) -> Value:
    larger, smaller = Variable(_magnitude(a)), Variable(_magnitude(b))
    with a.function.repeat() as again:
        x, y = larger.get(), smaller.get()
        larger.set(where(y.eq(0), x, y))
        smaller.set(truncated_divmod(x, y)[1])
        again.set(smaller.get().ne(0).any())
    return larger.get()


def _lcm(a: Value, b: Value) -> Value:
    return (truncated_divmod(_magnitude(a), _gcd(a, b))[0] * _magnitude(b)).bits_as(a.dtype)


def _log_add_exp(a: Value, b: Value, exp: str, log_of_two: float) -> Value:
    """With the C library's functions, as NumPy's is: the sum may cancel, and magnify any difference."""
    correction = libm("log1p", libm(exp, -abs(a - b))) * (log_of_two / math.log(2))
    return where(a.eq(b), a + log_of_two, where(a > b, a, b) + correction)


def _nextafter(x: Value, target: Value) -> Value:
    """Neighbouring floats of one sign have neighbouring bits."""
    start = where(x.eq(0), intrinsic("copysign", x, target), x).bits_as(integer("u", x.dtype))
    following = where(x.eq(0) | ((x < target) ^ (x < 0)), start + 1, start - 1).bits_as(x.dtype)
    return where(x.ne(x), x, where((x < target) | (x > target), following, target))


def _spacing(x: Value) -> Value:
    return where(abs(x).eq(math.inf), math.nan, _nextafter(x, where(x < 0, x.like(-math.inf), math.inf)) - x)


def _ldexp(x: Value, exponent: Value) -> Value:
    return libm("ldexp", x, intrinsic("smax", intrinsic("smin", exponent, 1 << 16), -(1 << 16)).to(I32))


def _fraction(x: Value) -> Value:
    return intrinsic("copysign", where(abs(x).eq(math.inf), 0.0, x - intrinsic("trunc", x)), x)


def frexp(x: Value) -> tuple[Value, Value]:
    info, unsigned = numpy.finfo(x.dtype), integer("u", x.dtype)
    shift, subnormal = int(info.nmant), abs(x) < float(info.smallest_normal)
    bits = where(subnormal, abs(x) * 2.0**shift, abs(x)).bits_as(unsigned)
    mantissa = ((bits & (1 << shift) - 1) | x.like(0.5).bits_as(unsigned)).bits_as(x.dtype)
    exponent = (bits >> shift).to(I32) - (info.maxexp - 2) - subnormal.to(I32) * shift
    ordinary = x.ne(0) & (is_finite := abs(x) < math.inf)
    exponent = where(is_finite, where(ordinary, exponent, 0), corners.EXPONENT_OF_INFINITY)
    return where(ordinary, intrinsic("copysign", mantissa, x), x), exponent


def _angle(numerator: float, denominator: float) -> Emitter:
    """The ratio is rounded as NumPy's is: from operands of the array's own precision."""
    return lambda x: x * (x.dtype.type(numerator) / x.dtype.type(denominator))


_TOOLS = draws.Tools(Value.to, partial(intrinsic, "sqrt"), frexp, where, lambda x, turn: intrinsic("fshl", x, x, turn))

EMITTERS: dict[str, Emitter] = {
    "add": by_kind(operator.add, operator.add, operator.or_),
    "subtract": operator.sub,
    "multiply": by_kind(operator.mul, operator.mul, operator.and_),
    "divide": operator.truediv,
    **divisions(partial(libm, "fmod")),
    "power": by_kind(partial(libm, "pow"), integer_power),
    "float_power": partial(libm, "pow"),
    "square": lambda x: x * x,
    "zeroth_power": lambda x: x.like(1),
    "cube": lambda x: x * x * x,
    "fourth_power": lambda x: (square := x * x) * square,
    "sqrt": partial(intrinsic, "sqrt"),
    "reciprocal": by_kind(lambda x: x.like(1) / x, _integer_reciprocal),
    "negative": operator.neg,
    "positive": _same,
    "conjugate": _same,
    "absolute": abs,
    "fabs": abs,
    "sign": _sign,
    "heaviside": lambda x, at_zero: where(x.eq(0), at_zero, where(x > 0, 1.0, where(x < 0, 0.0, x))),
    "copysign": partial(intrinsic, "copysign"),
    "gcd": lambda a, b: _gcd(a, b).bits_as(a.dtype),
    "lcm": _lcm,
    "maximum": partial(_extreme, is_max=True),
    "minimum": partial(_extreme, is_max=False),
    "fmax": partial(_extreme, is_max=True, keeps_nan=False),
    "fmin": partial(_extreme, is_max=False, keeps_nan=False),
    "maximum_or_second": partial(_extreme_or_second, is_max=True),
    "minimum_or_second": partial(_extreme_or_second, is_max=False),
    **{name: by_kind(partial(intrinsic, name), _same) for name in ("floor", "ceil", "trunc")},
    "rint": partial(intrinsic, "roundeven"),
    "equal": _comparison(Value.eq),
    "not_equal": _comparison(Value.ne),
    "less": _comparison(operator.lt),
    "less_equal": _comparison(operator.le),
    "greater": _comparison(operator.gt),
    "greater_equal": _comparison(operator.ge),
    "isnan": lambda x: x.ne(x),
    "isinf": by_kind(lambda x: abs(x).eq(math.inf), _always(False)),
    "isfinite": by_kind(lambda x: abs(x) < math.inf, _always(True)),
    "signbit": lambda x: x.bits_as(integer("i", x.dtype)) < 0,
    "logical_and": _logical(operator.and_),
    "logical_or": _logical(operator.or_),
    "logical_xor": _logical(operator.xor),
    "logical_not": _logical(operator.invert),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "left_shift": partial(_shift, left=True),
    "right_shift": partial(_shift, left=False),
    "bitwise_count": lambda x: intrinsic("ctpop", abs(x)).to(U8),
    **{name: partial(libm, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p")},
    **{name: partial(libm, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"arc{name}": partial(libm, f"a{name}") for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{name: partial(libm, name) for name in ("cbrt", "hypot", "erf", "erfc")},
    "nextafter": _nextafter,
    "fma": partial(intrinsic, "fma"),
    **{name: partial(draw, _TOOLS) for name, draw in draws.DISTRIBUTIONS.items()},
    "logaddexp": partial(_log_add_exp, exp="exp", log_of_two=math.log(2)),
    "logaddexp2": partial(_log_add_exp, exp="exp2", log_of_two=1.0),
    **dict.fromkeys(("degrees", "rad2deg"), _angle(180, math.pi)),
    **dict.fromkeys(("radians", "deg2rad"), _angle(math.pi, 180)),
    "spacing": _spacing,
    "ldexp": _ldexp,
    "modf_fraction": _fraction,
    "frexp_mantissa": lambda x: frexp(x)[0],
    "frexp_exponent": lambda x: frexp(x)[1],
    "where": where,
    "checked_index": lambda index, extent, axis: where(index < 0, index + extent, index),
    "checked_position": lambda position, is_all_nan: position,
}

# For the operations that `may_fail`: the lanes in which they do.
FAILURES: dict[str, Emitter] = {
    "power": lambda base, exponent: exponent < 0,
    "checked_index": lambda index, extent, axis: (index < -extent) | (index >= extent),
    "checked_position": lambda position, is_all_nan: is_all_nan.ne(0),
}
