"""Python's arithmetic, for Numba to call in place of its own.

Each function gives the bits that Python gives, or raises, after which Python itself must be asked. Operands of other
types than it names do not compile. Integers stay within `MAX_INTEGER`, so sums cannot wrap and floats hold them all.
"""

from __future__ import annotations

import ctypes
import math
import operator
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import llvmlite.binding as llvm
import numpy
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload, register_jitable

from lazyarr.devices.cpu.symbols import C_LIBRARY

MAX_INTEGER = 2**53 - 1
PAST_PYTHON = "a number is too large or undefined for a kernel, and only Python could go on"

Function = Callable[..., Any]

_FROM_C = """
    exp exp2 expm1 log log2 log10 log1p cbrt erf erfc sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh
"""


def kind_of(given: Any) -> str:
    """NumPy's letter for a Numba type that stands for one of Python's numbers; else a question mark."""
    kinds = {types.boolean: "b", types.int64: "i", types.float64: "f", types.complex128: "c"}
    return kinds.get(types.unliteral(given), "?")


def _by_kinds(**bodies: Function) -> Function:
    """A function with a body for each widest kind of its operands. With booleans alone, NumPy's would differ."""

    def function(*operands: Any) -> Any: ...

    @overload(function, strict=False)
    def choose(*operands: Any) -> Any:
        kinds = set(map(kind_of, operands))
        widest = max(kinds, key="bifc?".index)
        if widest == "c" and len(kinds) > 1 and sys.version_info >= (3, 14):  # which no longer makes both complex
            return None
        body = next((body for letters, body in bodies.items() if widest in letters), None)
        return body if body and body.__code__.co_argcount == len(operands) else None

    return function


@register_jitable
def bounded(number: Any) -> Any:
    if not -MAX_INTEGER <= number <= MAX_INTEGER:
        raise OverflowError(PAST_PYTHON)
    return number


@register_jitable
def _defined(result: Any, a: Any, b: Any = 0.0) -> Any:
    """Python raises where finite numbers give none, or where NaN comes from nowhere."""
    if not math.isfinite(result) and not (math.isnan(a) or math.isnan(b)):
        raise ValueError(PAST_PYTHON)
    return result


@register_jitable
def _product(a: int, b: int) -> Any:
    bounded(float(a) * float(b))
    return a * b


@cache
def _of_the_library(name: str, count: int = 1) -> Any:
    """The C library's function, which Python calls. Under another name, LLVM cannot replace it by a near equal."""
    llvm.add_symbol(f"lazyarr_{name}", ctypes.cast(C_LIBRARY[name], ctypes.c_void_p).value)
    return types.ExternalFunction(f"lazyarr_{name}", types.float64(*[types.float64] * count))


_pow, _hypot, _atan2, _fmod = (_of_the_library(name, 2) for name in ("pow", "hypot", "atan2", "fmod"))


def _integer_power(a: int, b: int) -> int:
    if b < 0 or (b > 64 and abs(a) < 2):
        raise ValueError(PAST_PYTHON)
    result = 1
    for _ in range(b):
        result = _product(result, a)
    return result


def _complex_power(a: complex, b: Any) -> complex:
    """By squaring, as Python does for small whole exponents."""
    if b.imag or not 0 < b.real <= 100 or b.real % 1:
        raise ValueError(PAST_PYTHON)
    result, square, left = 1 + 0j, complex(a), int(b.real)
    while left:
        result, square, left = result * square if left & 1 else result, square * square, left >> 1
    _defined(result.real + result.imag, 0.0)
    return result


def _complex_quotient(a: Any, b: Any) -> Any:
    _defined(a.real + a.imag + b.real + b.imag, 0.0)
    return complex(a) / complex(b)


@register_jitable
def _shift(count: int) -> Any:
    if not 0 <= count <= 53:
        raise ValueError(PAST_PYTHON)
    return count


def _rounding(function: Function) -> Function:
    return _by_kinds(i=lambda a: a, f=lambda a: int(function(bounded(a))))


def _on_reals(function: Function) -> Function:
    return _by_kinds(bif=lambda a: _defined(function(float(a)), float(a)))


def _on_two_reals(function: Function) -> Function:
    return _by_kinds(bif=lambda a, b: _defined(function(float(a), float(b)), float(a), float(b)))


def _bitwise(function: Function) -> Function:
    return _by_kinds(b=lambda a, b: function(a, b), i=lambda a, b: bounded(function(int(a), int(b))))


def _floored(function: Function) -> Function:
    return _by_kinds(i=lambda a, b: function(int(a), int(b)), f=lambda a, b: function(float(a), float(b)))


def _ordering(function: Function) -> Function:
    return _by_kinds(bif=lambda a, b: function(float(a), float(b)))


def _range(start: Any, stop: Any = None, step: Any = 1) -> Any: ...


@overload(_range, strict=False)
def _choose_range(start: Any, stop: Any = None, step: Any = 1) -> Any:
    if any(isinstance(each, types.Type) and kind_of(each) != "i" for each in (start, stop, step)):
        return None
    if stop is None:
        return lambda start, stop=None, step=1: range(start)
    return lambda start, stop=None, step=1: range(start, stop, step)


_power = _by_kinds(
    i=_integer_power, f=lambda a, b: _defined(_pow(float(a), float(b)), float(a), float(b)), c=_complex_power
)

# These give one of their operands, or keep its kind.
CHOOSING: dict[Any, Function] = {
    min: _by_kinds(bif=lambda a, b: b if b < a else a),
    max: _by_kinds(bif=lambda a, b: b if b > a else a),
    abs: _by_kinds(**{"if": lambda a: abs(a), "c": lambda a: _defined(_hypot(a.real, a.imag), a.real, a.imag)}),
}

# These compute with integers otherwise than with floats of the same value.
_TYPED: dict[Any, Function] = {
    operator.add: _by_kinds(i=lambda a, b: bounded(a + b), fc=lambda a, b: a + b),
    operator.sub: _by_kinds(i=lambda a, b: bounded(a - b), fc=lambda a, b: a - b),
    operator.mul: _by_kinds(i=lambda a, b: _product(int(a), int(b)), fc=lambda a, b: a * b),
    operator.floordiv: _floored(operator.floordiv),
    operator.mod: _floored(operator.mod),
    operator.pow: _power,
    operator.neg: _by_kinds(ifc=lambda a: -a),
    operator.pos: _by_kinds(ifc=lambda a: a),
    operator.invert: _by_kinds(i=lambda a: bounded(~a)),
    operator.lshift: _by_kinds(i=lambda a, b: _product(int(a), 1 << _shift(int(b)))),
    operator.rshift: _by_kinds(i=lambda a, b: int(a) >> _shift(int(b))),
    **{function: _bitwise(function) for function in (operator.and_, operator.or_, operator.xor)},
    pow: _power,
    range: _range,
    divmod: _floored(divmod),
}

# To these, an integer is as good as a float of its value.
CONVERTING: dict[Any, Function] = {
    operator.truediv: _by_kinds(**{"if": lambda a, b: float(a) / float(b), "c": _complex_quotient}),
    **{function: _ordering(function) for function in (operator.lt, operator.le, operator.gt, operator.ge)},
    operator.not_: _by_kinds(bifc=lambda a: a == 0),
    bool: _by_kinds(bifc=lambda a: not a == 0),  # noqa: SIM201
    float: _by_kinds(bif=lambda a: float(a)),
    int: _by_kinds(bif=lambda a: int(bounded(a))),
    complex: _by_kinds(bif=lambda a, b: complex(float(a), float(b))),
    round: _rounding(round),
    **{function: _rounding(function) for function in (math.floor, math.ceil, math.trunc)},
    **{getattr(math, name): _on_reals(_of_the_library(name)) for name in _FROM_C.split()},
    math.sqrt: _on_reals(math.sqrt),
    math.fabs: _by_kinds(bif=lambda a: abs(float(a))),
    math.degrees: _by_kinds(bif=lambda a: a * (180 / math.pi)),
    math.radians: _by_kinds(bif=lambda a: a * (math.pi / 180)),
    math.isnan: _by_kinds(bif=lambda a: math.isnan(float(a))),
    math.isinf: _by_kinds(bif=lambda a: math.isinf(float(a))),
    math.isfinite: _by_kinds(bif=lambda a: math.isfinite(float(a))),
    math.copysign: _by_kinds(bif=lambda a, b: math.copysign(float(a), float(b))),
    math.pow: _on_two_reals(_pow),
    math.atan2: _on_two_reals(_atan2),
    math.fmod: _on_two_reals(_fmod),
}

FUNCTIONS = CHOOSING | _TYPED | CONVERTING


@cache
def numpys_loop(ufunc: numpy.ufunc, function: int, extra: int) -> Function:
    """A ufunc by its own inner loop for doubles, whose address is `function`, and whose last argument is `extra`."""
    name = ufunc.__name__
    llvm.add_symbol(f"lazyarr_loop_{name}", function)
    llvm.add_symbol(f"lazyarr_extra_{name}", extra or 1)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, word = ir.IntType(8).as_pointer(), ir.IntType(64)
        slots = [cgutils.alloca_once_value(builder, each) for each in cgutils.unpack_tuple(builder, args[0])]
        slots.append(cgutils.alloca_once(builder, ir.DoubleType()))
        lists = [builder.bitcast(slot, pointer) for slot in slots], [word(1)], [word(8)] * len(slots)
        given = [cgutils.alloca_once_value(builder, cgutils.pack_array(builder, each)) for each in lists]
        kind = ir.FunctionType(ir.VoidType(), [pointer] * 4)
        loop, last = (
            cgutils.get_or_insert_function(builder.module, kind, f"lazyarr_{part}_{name}") for part in ("loop", "extra")
        )
        builder.call(loop, [builder.bitcast(each, pointer) for each in (*given, last if extra else pointer(None))])
        return builder.load(slots[-1])

    call = intrinsic(lambda context, operands: (types.float64(operands), emit))
    takes_integers = not any(row.startswith("q") for row in ufunc.types)  # which it then makes floats of
    body = (lambda a: call((float(a),))) if ufunc.nin == 1 else (lambda a, b: call((float(a), float(b))))
    return _by_kinds(**{"if" if takes_integers else "f": body})
