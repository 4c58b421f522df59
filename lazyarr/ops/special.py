"""Elementwise functions of Owl, OCANNL and libtorch that NumPy has no ufunc for."""

from __future__ import annotations

from math import inf, pi

from lazyarr.core.callers import caller
from lazyarr.graph.array import Array
from lazyarr.graph.recording import MAPS, record_map
from lazyarr.ops.dispatch import operand
from lazyarr.ops.elementwise import on_floats, where
from lazyarr.ops.ufuncs import arctan, arctan2, copysign, floor, frexp, isfinite, power, rint, sin, sqrt, trunc


def _row(name: str, *operands: Array) -> Array:
    return record_map(MAPS[name], operands, [operands[0].dtype] * (len(operands) + 1), caller(name))


@on_floats()
def erf(x: Array) -> Array:
    """The error function of each element."""
    return _row("erf", x)


@on_floats()
def erfc(x: Array) -> Array:
    """`1 - erf(x)`, accurate far into the tail."""
    return _row("erfc", x)


@on_floats(3)
def fma(a: Array, b: Array, c: Array) -> Array:
    """`a * b + c`, rounded once. The three broadcast."""
    return _row("fma", a, b, c)


@on_floats(kinds="fc")
def exp10(x: Array) -> Array:
    """`10 ** x`, as floats."""
    return power(10, x)


@on_floats(kinds="fc")
def rsqrt(x: Array) -> Array:
    """`1 / sqrt(x)`."""
    return 1 / sqrt(x)


def _half_turns(x: Array) -> tuple[Array, Array]:
    """What is left after the nearest integer, exactly; and 1 if that integer is even, -1 if it is odd."""
    nearest = rint(x)
    return x - nearest, 1 - (nearest * 0.5 - floor(nearest * 0.5)) * 4


@on_floats()
def sinpi(x: Array) -> Array:
    """`sin(pi * x)`, exact at integers and halves. At an integer it is a zero of `x`'s sign."""
    side = copysign(1, x)
    rest, parity = _half_turns(x * side)
    return (sin(rest * pi) * parity + 0.0) * side


@on_floats()
def cospi(x: Array) -> Array:
    """`cos(pi * x)`, exact at integers and halves. Half way between integers it is +0."""
    rest, parity = _half_turns(x)
    return sin((0.5 - where(rest < 0, -rest, rest)) * pi) * parity + 0.0


@on_floats()
def tanpi(x: Array) -> Array:
    """`tan(pi * x)`: zero at an integer, and infinite half way between two."""
    return sinpi(x) / cospi(x)


@on_floats()
def atanpi(x: Array) -> Array:
    """`arctan(x) / pi`: the angle in half turns."""
    return arctan(x) / pi


@on_floats(2)
def atan2pi(y: Array, x: Array) -> Array:
    """`arctan2(y, x) / pi`: the angle in half turns."""
    return arctan2(y, x) / pi


@on_floats()
def logb(x: Array) -> Array:
    """The binary exponent, `floor(log2(abs(x)))`, exactly and as a float. For 0 it is -inf."""
    exponent = (frexp(x)[1] - 1).astype(x.dtype)
    return where(x == 0, -inf, where(isfinite(x), exponent, abs(floor(x))))


@on_floats()
def round_away(x: Array) -> Array:
    """The nearest whole number, as a float. Halves go away from zero."""
    whole = trunc(x)
    return whole + copysign((abs(x - whole) >= 0.5).astype(x.dtype), x)


@on_floats(kinds="fc")
def _sinc(x: Array) -> Array:
    """Near zero by its series, whose derivatives do not cancel."""
    angle = x * pi
    is_small = abs(angle) < 1e-3
    square, divisor = where(is_small, angle, 0) ** 2, where(is_small, 1, angle)
    return where(is_small, 1 + square * (square / 120 - 1 / 6), sin(divisor) / divisor)


def sinc(x: Array, out: Array | None = None) -> Array:
    return _sinc(operand(x) * 1.0, out=out)
