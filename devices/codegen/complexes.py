"""Complex numbers, which a kernel holds as two reals, and their arithmetic, rounded as NumPy's is."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from lazyarr.devices.codegen import emit
from lazyarr.devices.codegen.floats import numpys_mul_add
from lazyarr.devices.codegen.values import Value, Variable, intrinsic, libm, where
from lazyarr.scheduler.operations import BOOL, DType, part_dtype


@dataclass(frozen=True, eq=False)
class Complex:
    """Both parts have one type and as many lanes."""

    re: Value
    im: Value

    @property
    def lanes(self) -> int:
        return self.re.lanes

    @property
    def swapped(self) -> Complex:
        return Complex(self.im, self.re)

    def spread(self, lanes: int) -> Complex:
        return Complex(self.re.spread(lanes), self.im.spread(lanes))

    def like(self, re: float, im: float = 0.0) -> Complex:
        return Complex(self.re.like(re), self.re.like(im))

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.re + other.re, self.im + other.im)

    def __mul__(self, other: Complex) -> Complex:
        return Complex(self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re)

    def scaled(self, factor: Value | float) -> Complex:
        return Complex(self.re * factor, self.im * factor)

    def is_zero(self) -> Value:
        return self.re.eq(0) & self.im.eq(0)

    def is_nan(self) -> Value:
        return self.re.ne(self.re) | self.im.ne(self.im)

    def is_infinite(self) -> Value:
        return abs(self.re).eq(math.inf) | abs(self.im).eq(math.inf)


class ComplexVariable:
    def __init__(self, first: Complex) -> None:
        self._re, self._im = Variable(first.re), Variable(first.im)

    def get(self) -> Complex:
        return Complex(self._re.get(), self._im.get())

    def set(self, z: Complex) -> None:
        self._re.set(z.re)
        self._im.set(z.im)


Number: TypeAlias = Value | Complex
Emitter = Callable[..., Any]


def parts(x: Number) -> tuple[Value, ...]:
    return (x.re, x.im) if isinstance(x, Complex) else (x,)


def joined(pieces: Sequence[Value]) -> Number:
    return Complex(*pieces) if len(pieces) == 2 else pieces[0]


def choose(condition: Value, yes: Complex, no: Complex) -> Complex:
    return Complex(where(condition, yes.re, no.re), where(condition, yes.im, no.im))


def cast(x: Number, dtype: DType) -> Number:
    if dtype.kind == "c":
        re, *im = (part.to(part_dtype(dtype)) for part in parts(x))
        return Complex(re, im[0] if im else re.like(0.0))
    if isinstance(x, Complex):
        return ~x.is_zero() if dtype == BOOL else emit.cast(x.re, dtype)
    return emit.cast(x, dtype)


def by_size(z: Complex) -> tuple[Value, Value]:
    """The larger and the smaller magnitude of the parts. A NaN is one of the two."""
    x, y = abs(z.re), abs(z.im)
    return where(x < y, y, x), where(x < y, x, y)


def ratio(larger: Value, smaller: Value) -> Value:
    return where(larger.eq(0) & smaller.eq(0), 0.0, smaller / larger)


def magnitude(z: Complex) -> Value:
    larger, smaller = by_size(z)
    slope = ratio(larger, smaller)
    return where(z.is_infinite(), math.inf, intrinsic("sqrt", numpys_mul_add(slope, slope, 1.0)) * larger)


def _multiply(a: Complex, b: Complex) -> Complex:
    return Complex(numpys_mul_add(a.re, b.re, -(a.im * b.im)), numpys_mul_add(a.re, b.im, a.im * b.re))


def _slope(z: Complex) -> tuple[Value, Value, Value]:
    """For Smith's division, which squares nothing: whether z is nearer the real axis, its slope to the nearer axis,
    and its squared magnitude over its larger part."""
    flat = abs(z.re) >= abs(z.im)
    major, minor = where(flat, z.re, z.im), where(flat, z.im, z.re)
    slope = minor / major
    return flat, slope, major + minor * slope


def divide(a: Complex, b: Complex) -> Complex:
    flat, slope, size = _slope(b)
    re, im = a.re * slope, a.im * slope
    turned = choose(flat, Complex(a.re + im, a.im - re), Complex(re + a.im, im - a.re))
    return choose(b.is_zero(), a.scaled(math.inf), turned.scaled(size.like(1.0) / size))


def _reciprocal(z: Complex) -> Complex:
    flat, slope, size = _slope(z)
    return Complex(where(flat, 1.0, slope) / size, -where(flat, slope, 1.0) / size)


def _sign(z: Complex) -> Complex:
    size, endless = libm("hypot", z.re, z.im), [abs(part).eq(math.inf) for part in parts(z)]
    unit = [where(part > 0, part.like(1.0), -1.0) for part in parts(z)]
    on_axis = Complex(where(endless[0], unit[0], 0.0), where(endless[0], 0.0, unit[1]))
    far = choose(endless[0] & endless[1], z.like(math.nan, math.nan), on_axis)
    return choose(size.eq(0), z.like(0.0), choose(size.eq(math.inf), far, Complex(z.re / size, z.im / size)))


def _ordering(strictly: Emitter, at_a_tie: Emitter) -> Emitter:
    """By the real parts, and then by the imaginary ones."""
    return lambda a, b: (strictly(a.re, b.re) & a.im.eq(a.im) & b.im.eq(b.im)) | (a.re.eq(b.re) & at_a_tie(a.im, b.im))


def _partwise(emitter: Emitter) -> Emitter:
    return lambda *args: Complex(emitter(*(z.re for z in args)), emitter(*(z.im for z in args)))


def _logical(name: str) -> Emitter:
    return lambda *args: emit.EMITTERS[name](*(cast(z, BOOL) for z in args))


_at_least, _at_most = _ordering(operator.gt, operator.ge), _ordering(operator.lt, operator.le)

EMITTERS: dict[str, Emitter] = {
    **{name: _partwise(emit.EMITTERS[name]) for name in ("add", "subtract", "negative", "positive", "rint")},
    **{name: _logical(name) for name in ("logical_and", "logical_or", "logical_xor", "logical_not")},
    "complex": Complex,
    "real": lambda z: z.re,
    "imag": lambda z: z.im,
    "conjugate": lambda z: Complex(z.re, -z.im),
    "multiply": _multiply,
    "square": lambda z: _multiply(z, z),
    "zeroth_power": lambda z: z.like(1.0),
    "cube": lambda z: choose(z.is_zero(), z.like(0.0), z * (z * z)),
    "fourth_power": lambda z: choose(z.is_zero(), z.like(0.0), z.like(1.0) * ((square := z * z) * square)),
    "divide": divide,
    "reciprocal": _reciprocal,
    "absolute": magnitude,
    "sign": _sign,
    "equal": lambda a, b: a.re.eq(b.re) & a.im.eq(b.im),
    "not_equal": lambda a, b: a.re.ne(b.re) | a.im.ne(b.im),
    "less": _ordering(operator.lt, operator.lt),
    "less_equal": _at_most,
    "greater": _ordering(operator.gt, operator.gt),
    "greater_equal": _at_least,
    "maximum": lambda a, b: choose(a.is_nan() | _at_least(a, b), a, b),
    "minimum": lambda a, b: choose(a.is_nan() | _at_most(a, b), a, b),
    "fmax": lambda a, b: choose(b.is_nan() | _at_least(a, b), a, b),
    "fmin": lambda a, b: choose(b.is_nan() | _at_most(a, b), a, b),
    "isnan": Complex.is_nan,
    "isinf": Complex.is_infinite,
    "isfinite": lambda z: (abs(z.re) < math.inf) & (abs(z.im) < math.inf),
    "where": choose,
}
