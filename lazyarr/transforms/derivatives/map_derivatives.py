"""The derivative of each row of `OPERATIONS`: for each operand, its cotangent given the result's, `g`.

A rule's other parameters say what it needs: the operands `x`, `y` and `z`, and the result `out`. None is a derivative
of zero. At a corner the choice is PyTorch's.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from lazyarr.graph.array import Array
from lazyarr.ops.elementwise import where
from lazyarr.ops.mathematical import imag, real
from lazyarr.ops.ufuncs import (
    conjugate,
    cos,
    cosh,
    degrees,
    exp,
    exp2,
    frexp,
    hypot,
    ldexp,
    log,
    radians,
    rint,
    sign,
    sin,
    sinh,
    sqrt,
)

Rule = Callable[..., Any] | None
PARAMETERS = "x", "y", "z"

LN2 = math.log(2)
ERF_SLOPE = 2 / math.sqrt(math.pi)


def _same(g: Array) -> Array:
    return g


def _shared(g: Array, loses: Array, ties: Array) -> Array:
    return where(loses, 0, where(ties, g / 2, g))


def _over(numerator: Array, divisor: Array) -> Array:
    """Zero where the divisor is, as at the tip of a cone."""
    return where(divisor == 0, 0, numerator / where(divisor == 0, 1, divisor))


def _of_base(g: Array, x: Array, y: Array) -> Array:
    return g * y * where((y == 0) & (x == 0), 1, x) ** (y - 1)


def _of_exponent(g: Array, x: Array, out: Array) -> Array:
    return g * out * log(where(x == 0, 1, x))


def _of_angle(g: Array, other: Array, x: Array, y: Array) -> Array:
    size = hypot(x, y)
    return _over(_over(g * other, size), size)


# These hold for complex numbers as they stand.
LINEAR: dict[str, tuple[Rule, ...]] = {
    **dict.fromkeys(("positive", "cast", "real", "modf_fraction"), (_same,)),
    **dict.fromkeys(("floor", "ceil", "trunc", "rint", "spacing"), (None,)),
    "add": (_same, _same),
    "subtract": (_same, lambda g: -g),
    "negative": (lambda g: -g,),
    "where": (None, lambda g, x: where(x, g, 0), lambda g, x: where(x, 0, g)),
    "conjugate": (lambda g: conjugate(g),),
    "imag": (lambda g: g * 1j,),
    "complex": (lambda g: real(g), lambda g: imag(g)),
    **dict.fromkeys(("absolute", "fabs"), (lambda g, x: g * sign(x),)),
    "sign": (lambda g, x, out: _over(imag(g * conjugate(out)), abs(x)) * out * 1j if x.dtype.kind == "c" else None,),
    **dict.fromkeys(
        ("maximum", "maximum_or_second"),
        (lambda g, x, y: _shared(g, x < y, x == y), lambda g, x, y: _shared(g, y < x, x == y)),
    ),
    **dict.fromkeys(
        ("minimum", "minimum_or_second"),
        (lambda g, x, y: _shared(g, x > y, x == y), lambda g, x, y: _shared(g, y > x, x == y)),
    ),
    "fmax": (lambda g, x, out: where(x == out, g, 0), lambda g, x, out: where(x == out, 0, g)),
    "fmin": (lambda g, x, out: where(x == out, g, 0), lambda g, x, out: where(x == out, 0, g)),
    **dict.fromkeys(("degrees", "rad2deg"), (lambda g: degrees(g),)),
    **dict.fromkeys(("radians", "deg2rad"), (lambda g: radians(g),)),
    "floor_divide": (None, None),
    "remainder": (_same, lambda g, x, y: -g * (x // y)),
    "fmod": (_same, lambda g, x, y, out: -g * rint((x - out) / y)),
    "copysign": (lambda g, x, out: g * sign(x) * sign(out), None),
    "heaviside": (None, lambda g, x: where(x == 0, g, 0)),
    "nextafter": (_same, None),
    "ldexp": (lambda g, y: ldexp(g, y), None),
    "frexp_mantissa": (lambda g, x: ldexp(g, -frexp(x)[1]),),
}

# For complex numbers, these are given the conjugate of `g`, and give the conjugate of the answer.
ANALYTIC: dict[str, tuple[Rule, ...]] = {
    "multiply": (lambda g, y: g * y, lambda g, x: g * x),
    "divide": (lambda g, y: g / y, lambda g, y, out: -(g / y) * out),
    "fma": (lambda g, y: g * y, lambda g, x: g * x, _same),
    **dict.fromkeys(("power", "float_power"), (_of_base, _of_exponent)),
    "square": (lambda g, x: g * (x * 2),),
    "zeroth_power": (None,),
    "cube": (lambda g, x: g * (x * x * 3),),
    "fourth_power": (lambda g, x: g * (x**3 * 4),),
    "reciprocal": (lambda g, out: -g * out * out,),
    "sqrt": (lambda g, out: g / (out * 2),),
    "cbrt": (lambda g, out: g / (out * out * 3),),
    "hypot": (lambda g, x, out: g * _over(x, out), lambda g, y, out: g * _over(y, out)),
    "exp": (lambda g, out: g * out,),
    "exp2": (lambda g, out: g * out * LN2,),
    "expm1": (lambda g, x: g * exp(x),),
    "log": (lambda g, x: g / x,),
    "log2": (lambda g, x: g / (x * LN2),),
    "log10": (lambda g, x: g / (x * math.log(10)),),
    "log1p": (lambda g, x: g / (x + 1),),
    "logaddexp": (lambda g, x, out: g * exp(x - out), lambda g, y, out: g * exp(y - out)),
    "logaddexp2": (lambda g, x, out: g * exp2(x - out), lambda g, y, out: g * exp2(y - out)),
    "sin": (lambda g, x: g * cos(x),),
    "cos": (lambda g, x: -g * sin(x),),
    "tan": (lambda g, out: g * (out * out + 1),),
    "sinh": (lambda g, x: g * cosh(x),),
    "cosh": (lambda g, x: g * sinh(x),),
    "tanh": (lambda g, out: g * (1 - out * out),),
    "arcsin": (lambda g, x: g / (sqrt(1 - x) * sqrt(1 + x)),),
    "arccos": (lambda g, x: -g / (sqrt(1 - x) * sqrt(1 + x)),),
    "arctan": (lambda g, x: g / (x * x + 1),),
    "arctan2": (lambda g, x, y: _of_angle(g, y, x, y), lambda g, x, y: _of_angle(g, -x, x, y)),
    "arcsinh": (lambda g, out: g / cosh(out),),
    "arccosh": (lambda g, x: g / (sqrt(x - 1) * sqrt(x + 1)),),
    "arctanh": (lambda g, x: g / ((1 - x) * (1 + x)),),
    "erf": (lambda g, x: g * (exp(-(x * x)) * ERF_SLOPE),),
    "erfc": (lambda g, x: g * (exp(-(x * x)) * -ERF_SLOPE),),
}

RULES = LINEAR | ANALYTIC


def needed(rule: Callable[..., Any], operands: int) -> list[int]:
    """The positions of a rule's parameters after `g`, among the operands and then the result."""
    names = rule.__code__.co_varnames[1 : rule.__code__.co_argcount]
    return [operands if name == "out" else PARAMETERS.index(name) for name in names]
