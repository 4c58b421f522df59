"""Elementary functions of complex numbers, with C99's branch cuts, signed zeros and infinities.

None overflows unless its result does. The inverse functions follow Kahan's "Branch cuts for complex elementary
functions".
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import numpy

from lazyarr.devices.codegen import complexes
from lazyarr.devices.codegen.complexes import (
    Complex,
    ComplexVariable,
    Emitter,
    by_size,
    choose,
    divide,
    magnitude,
    ratio,
)
from lazyarr.devices.codegen.floats import long_product
from lazyarr.devices.codegen.values import I32, Operand, Value, Variable, intrinsic, libm, where

LN2 = math.log(2)
MULTIPLIED_OUT = 100  # NumPy's bound on the whole exponents that it takes by repeated squaring
FLAT = 22.0  # beyond this, the real tanh is 1 in every precision


def emitters(real: Mapping[str, Emitter]) -> dict[str, Emitter]:
    """All operations on complex numbers, for a device with these real ones."""
    maths = _Maths(real)
    return complexes.EMITTERS | {
        **{name: getattr(maths, name) for name in ("exp", "expm1", "log", "sinh", "cosh", "tanh", "arctanh", "power")},
        "sqrt": _sqrt,
        "float_power": maths.power,
        "exp2": lambda z: maths.exp(z.scaled(LN2)),
        "log2": lambda z: maths.log(z).scaled(1 / LN2),
        "log10": lambda z: maths.log(z).scaled(1 / math.log(10)),
        # With the C library's `hypot`, as NumPy's is: near 1, the logarithm magnifies any difference.
        "log1p": lambda z: Complex(real["log"](libm("hypot", z.re + 1.0, z.im)), real["arctan2"](z.im, z.re + 1.0)),
        "sin": _mirrored(maths.sinh),
        "cos": lambda z: maths.cosh(Complex(-z.im, z.re)),
        "tan": _mirrored(maths.tanh),
        "arcsin": maths.arcsin,
        "arccos": maths.arccos,
        "arctan": _mirrored(maths.arctanh),
        "arcsinh": _mirrored(maths.arcsin),
        "arccosh": maths.arccosh,
    }


def _mirrored(function: Callable[[Complex], Complex]) -> Emitter:
    """In the line re = im, which turns an odd hyperbolic function into the circular one, and back."""
    return lambda z: function(z.swapped).swapped


def _copysign(size: Operand, sign: Value) -> Value:
    return intrinsic("copysign", sign.like(size), sign)


def _times(a: Value, b: Value) -> Value:
    """A product in which a zero beats a NaN or an infinity."""
    return where(a.eq(0) | b.eq(0), _copysign(0.0, a) * _copysign(1.0, b), a * b)


def _is_finite(x: Value) -> Value:
    return abs(x) < math.inf


def _is_huge(z: Complex) -> Value:
    """Whether 1 is nothing beside it."""
    bound = 1 / float(numpy.finfo(z.re.dtype).eps)
    return (abs(z.re) > bound) | (abs(z.im) > bound)


def _sqrt(z: Complex) -> Complex:
    info, (larger, _) = numpy.finfo(z.re.dtype), by_size(z)
    huge, tiny, lift = larger > float(info.max) / 4, larger < float(info.smallest_normal) * 4, 2.0**info.nmant
    inside = z.scaled(where(huge, 0.25, where(tiny, larger.like(lift * lift), 1.0)))
    major = intrinsic("sqrt", (abs(inside.re) + magnitude(inside)) * 0.5)
    major *= where(huge, 2.0, where(tiny, larger.like(1 / lift), 1.0))
    minor = where(major.eq(0), 0.0, abs(z.im) / (major * 2.0))
    root = choose(z.re < 0, Complex(minor, _copysign(major, z.im)), Complex(major, _copysign(minor, z.im)))
    return choose(abs(z.im).eq(math.inf), Complex(abs(z.im), z.im), root)


def _split_exponent(x: Value) -> tuple[Value, Callable[[Value], Value]]:
    """What is left of x once exp cannot overflow, and a function that multiplies by the exp of the rest."""
    step = float(int(math.log(numpy.finfo(x.dtype).max)) - 1)
    beyond = [x > step, x > 2 * step]
    first, second = (where(each, x.like(math.exp(step)), 1.0) for each in beyond)
    return x - where(beyond[1], 2 * step, where(beyond[0], x.like(step), 0.0)), lambda y: y * first * second


class _Maths:
    def __init__(self, real: Mapping[str, Emitter]) -> None:
        self._real = real

    def _of(self, name: str, *args: Value) -> Value:
        value: Value = self._real[name](*args)
        return value

    def _turn(self, angle: Value) -> tuple[Value, Value]:
        return self._of("cos", angle), self._of("sin", angle)

    def exp(self, z: Complex) -> Complex:
        (rest, grown), (cos, sin) = _split_exponent(z.re), self._turn(z.im)
        size = self._of("exp", rest)
        result = Complex(grown(cos) * size, where(z.im.eq(0), z.im, grown(sin) * size))
        result = choose(z.re.eq(-math.inf) & ~_is_finite(z.im), Complex(size, _copysign(0.0, z.im)), result)
        return Complex(where(z.re.eq(math.inf) & ~_is_finite(z.im), z.re, result.re), result.im)

    def expm1(self, z: Complex) -> Complex:
        (cos, sin), half = self._turn(z.im), self._of("sin", z.im * 0.5)
        return Complex(self._of("expm1", z.re) * cos - half * 2.0 * half, self._of("exp", z.re) * sin)

    def _log_magnitude(self, z: Complex) -> Value:
        """Near the unit circle, from the squared magnitude less 1, with the rounding errors of its terms."""
        a, b = by_size(z)
        (major, major_low), (minor, minor_low) = long_product(a, a), long_product(b, b)
        total = major + minor
        lost = ((major - total) + minor) + (major_low + minor_low)
        near, slope = (total > 0.5) & (total < 2.0), ratio(a, b)
        excess = where(near, (total - 1.0) + lost, slope * slope)
        return where(z.is_infinite(), math.inf, self._of("log", where(near, 1.0, a)) + self._of("log1p", excess) * 0.5)

    def log(self, z: Complex) -> Complex:
        return Complex(self._log_magnitude(z), self._of("arctan2", z.im, z.re))

    def _cosh_and_sinh(self, x: Value) -> tuple[Value, Value, Callable[[Value], Value]]:
        """Each lacks the factor that the third multiplies by."""
        rest, grown = _split_exponent(abs(x))
        below = self._of("expm1", rest)
        inverse = where(abs(x) > FLAT, 0.0, below.like(1.0) / (below + 1.0))
        sinh = (below + where(abs(x) > FLAT, 1.0, below * inverse)) * 0.5
        return (below + 1.0 + inverse) * 0.5, _copysign(sinh, x), grown

    def _hyperbolic(self, z: Complex, odd: bool) -> Complex:
        (cosh, sinh, grown), (cos, sin) = self._cosh_and_sinh(z.re), self._turn(z.im)
        first, second = (sinh, cosh) if odd else (cosh, sinh)
        re = where(abs(z.re).eq(math.inf) & ~_is_finite(z.im), first, _times(first, grown(cos)))
        return Complex(re, _times(second, grown(sin)))

    def sinh(self, z: Complex) -> Complex:
        return self._hyperbolic(z, odd=True)

    def cosh(self, z: Complex) -> Complex:
        return self._hyperbolic(z, odd=False)

    def tanh(self, z: Complex) -> Complex:
        flat, (cos, sin) = abs(z.re) > FLAT, self._turn(z.im)
        cosh, sinh, _ = self._cosh_and_sinh(where(flat, 0.0, z.re))
        divisor, decay = sinh * sinh + cos * cos, self._of("exp", -abs(z.re))
        im = where(flat, sin * cos * 4.0 * decay * decay, sin * cos / divisor)
        im = where(z.im.eq(0) | (abs(z.re).eq(math.inf) & ~_is_finite(z.im)), _copysign(0.0, z.im), im)
        re = where(_is_finite(z.im), where(flat, _copysign(1.0, z.re), sinh * cosh / divisor), math.nan)
        return Complex(where(z.re.eq(0), z.re, where(abs(z.re).eq(math.inf), _copysign(1.0, z.re), re)), im)

    def _arc(self, z: Complex) -> tuple[Complex, Complex, Value]:
        """The roots of 1 - z and of 1 + z, and the imaginary part of arcsin."""
        below, above = _sqrt(Complex(1.0 - z.re, -z.im)), _sqrt(Complex(z.re + 1.0, z.im))
        height = Variable(self._of("arcsinh", below.re * above.im - below.im * above.re))
        with z.re.function.when(_is_huge(z).any(), rarely=True):
            height.set(where(_is_huge(z), self._log_magnitude(z) + LN2, height.get()))
        return below, above, _copysign(height.get(), z.im)

    def arcsin(self, z: Complex) -> Complex:
        below, above, height = self._arc(z)
        adjacent = where(_is_huge(z), abs(z.im), below.re * above.re - below.im * above.im)
        return Complex(where(z.re.eq(0), z.re, self._of("arctan2", z.re, adjacent)), height)

    def arccos(self, z: Complex) -> Complex:
        (below, above, height), huge = self._arc(z), _is_huge(z)
        angle = self._of("arctan2", where(huge, abs(z.im), below.re), where(huge, z.re, above.re))
        return Complex(where(z.re.eq(0), math.pi / 2, where(huge, angle, angle * 2.0)), -height)

    def arccosh(self, z: Complex) -> Complex:
        inverse = self.arccos(z)
        return Complex(abs(inverse.im), _copysign(inverse.re, z.im))

    def arctanh(self, z: Complex) -> Complex:
        x, y, huge = abs(z.re), abs(z.im), _is_huge(z)
        gap, half = 1.0 - x, magnitude(z.scaled(0.5))
        near_pole = x.eq(1) & (y < float(numpy.finfo(x.dtype).eps))
        re = self._of("log1p", x * 4.0 / (gap * gap + y * y)) * 0.25
        re = where(near_pole, (LN2 - self._of("log", y)) * 0.5, re)
        re = where(z.is_infinite() | x.eq(0), 0.0, where(huge, x * 0.25 / half / half, re))
        im = where(huge, math.pi / 2, self._of("arctan2", y * 2.0, gap * (x + 1.0) - y * y) * 0.5)
        im = where(z.is_nan() & y.ne(math.inf), math.nan, im)
        return Complex(_copysign(re, z.re), _copysign(im, z.im))

    def power(self, a: Complex, b: Complex) -> Complex:
        is_whole = b.im.eq(0) & (abs(b.re) < MULTIPLIED_OUT) & intrinsic("trunc", b.re).eq(b.re)
        result = ComplexVariable(_whole_power(a, where(is_whole, b.re, 0.0).to(I32)))
        with a.re.function.when((~is_whole).any()):
            result.set(choose(is_whole, result.get(), self.exp(_recovering_product(b, self.log(a)))))
        of_zero = choose(b.re > 0, a.like(0.0), a.like(math.nan, math.nan))
        return choose(b.is_zero(), a.like(1.0), choose(a.is_zero(), of_zero, result.get()))


def _whole_power(a: Complex, n: Value) -> Complex:
    product, square, left = ComplexVariable(a.like(1.0)), ComplexVariable(a), Variable(abs(n))
    with n.function.repeat() as again:
        product.set(choose((left.get() & 1).ne(0), product.get() * square.get(), product.get()))
        square.set(square.get() * square.get())
        left.set(left.get() >> 1)
        again.set(left.get().ne(0).any())
    # Starting from 1 would make a NaN of an infinity.
    result = choose(n.eq(1), a, choose(n.eq(2), a * a, choose(n.eq(3), a * (a * a), product.get())))
    return choose(n < 0, divide(a.like(1.0), result), result)


def _recovering_product(a: Complex, b: Complex) -> Complex:
    """C's product, in which an infinity stays one even where both parts come out as NaN."""

    def direction(z: Complex) -> Complex:
        re, im = (
            where(z.is_infinite() | part.ne(part), _copysign(abs(part).eq(math.inf).to(part.dtype), part), part)
            for part in (z.re, z.im)
        )
        return Complex(re, im)

    product = a * b
    lost = product.re.ne(product.re) & product.im.ne(product.im) & (a.is_infinite() | b.is_infinite())
    return choose(lost, (direction(a) * direction(b)).scaled(math.inf), product)
