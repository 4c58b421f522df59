"""Random numbers as pure functions of a position: NumPy's PCG64, Threefry-4x32-20, and distributions from its bits.

They use only operations that every device rounds alike, and are written once for NumPy's arrays and a kernel's values.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy

ROTATIONS = (10, 26), (11, 21), (13, 27), (23, 5), (6, 20), (17, 11), (25, 10), (18, 20)
PARITY = 0x1BD11BDA
ROUNDS = 20

_U32, _U64, _I32, _F32 = map(numpy.dtype, ("u4", "u8", "i4", "f4"))
_LOW = (1 << 32) - 1
# Terms of the series for log and for sin, by the float's bytes.
_TERMS = {4: (4, 6), 8: (8, 9)}


class Tools(NamedTuple):
    """What operators do not cover."""

    cast: Callable[[Any, Any], Any]
    sqrt: Callable[[Any], Any]
    frexp: Callable[[Any], Any]
    where: Callable[[Any, Any, Any], Any]
    rotate: Callable[[Any, int], Any] = lambda word, turn: word << turn | word >> 32 - turn


NUMPY = Tools(lambda x, dtype: x.astype(dtype), numpy.sqrt, numpy.frexp, numpy.where)


def threefry(tools: Tools, key: Sequence[Any], counter: Sequence[Any]) -> list[Any]:
    """Each is four words of uint32."""
    keys = [*key, key[0] ^ key[1] ^ key[2] ^ key[3] ^ PARITY]
    words = [word + each for word, each in zip(counter, key, strict=True)]
    for number in range(ROUNDS):
        for a, b, turn in zip((0, 2), (3, 1) if number % 2 else (1, 3), ROTATIONS[number % 8], strict=True):
            words[a] = words[a] + words[b]
            words[b] = tools.rotate(words[b], turn) ^ words[a]
        if number % 4 == 3:
            injection = number // 4 + 1
            words = [word + keys[(injection + place) % 5] for place, word in enumerate(words)]
            words[3] = words[3] + injection
    return words


def fraction(tools: Tools, low: Any, high: Any, dtype: Any) -> Any:
    """From 0 up to 1: the top 24 bits of `low`, or the top 53 of both."""
    if dtype == _F32:
        return tools.cast(tools.cast(low >> 8, _I32), dtype) * 2.0**-24
    # In two parts, since most processors convert only 32-bit integers in vectors. The sum is exact.
    top, rest = tools.cast(high >> 1, _I32), tools.cast((high & 1) << 21 | low >> 11, _I32)
    return tools.cast(top, dtype) * 2.0**-31 + tools.cast(rest, dtype) * 2.0**-53


def uniform(tools: Tools, position: Any, key_low: Any, key_high: Any, model: Any) -> Any:
    """`model` gives the dtype."""
    words = _block(tools, position, key_low, key_high)
    return fraction(tools, words[0], words[1], model.dtype)


def normal(tools: Tools, position: Any, key_low: Any, key_high: Any, model: Any) -> Any:
    """By Box and Muller's method, with half a turn of the sine."""
    words, dtype = _block(tools, position, key_low, key_high), model.dtype
    log_terms, sine_terms = _TERMS[dtype.itemsize]
    mantissa, exponent = tools.frexp(1.0 - fraction(tools, words[0], words[1], dtype))
    is_low = mantissa < math.sqrt(0.5)
    mantissa, exponent = tools.where(is_low, mantissa * 2.0, mantissa), tools.where(is_low, exponent - 1, exponent)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    series = _odd_series(s, [-4 / (2 * k + 1) for k in range(log_terms)])
    radius = tools.sqrt(series + tools.cast(exponent, dtype) * (-2 * math.log(2)))
    angle = (fraction(tools, words[2], words[3], dtype) - 0.5) * math.pi
    return radius * _odd_series(angle, [(-1) ** k / math.factorial(2 * k + 1) for k in range(sine_terms)])


def integer(tools: Tools, position: Any, key_low: Any, key_high: Any, largest: Any) -> Any:
    """From 0 to `largest`, as uint64: their number times a fraction of 128 bits, rounded down.

    No two of them differ in probability by over a part in 2**64.
    """
    limbs = largest & _LOW, largest >> 32
    low = high = tools.cast(position, _U64) & 0
    for each in _block(tools, position, key_low, key_high):
        word = tools.cast(each, _U64)
        # (high, low) becomes ((high, low) + word * (largest + 1)) >> 32. Neither sum can overflow.
        column = word * limbs[0] + word + low
        column = word * limbs[1] + high + (column >> 32)
        low, high = column & _LOW, column >> 32
    return high << 32 | low


def pcg64(tools: Tools, position: Any, *operands: Any) -> Any:
    """NumPy's uniform float. The operands are 128-bit numbers, each a low and a high word, and a model of the dtype.

    The numbers are an offset, a state, and the jumps that lead from it to the element's state. A step is
    `a * state + increment`, where `a` is 1 more than 4 times an odd number. So `n` steps add `jump * (4 * state +
    offset)`, where the jump is `a**n // 4` and the offset is the increment over `a // 4`, all modulo 2**128.
    """
    offset_low, offset_high, low, high, *jumps, model = operands
    for jump_low, jump_high in zip(jumps[::2], jumps[1::2], strict=True):
        by_low, by_high = _wide_sum(tools, low << 2, high << 2 | low >> 62, offset_low, offset_high)
        product_low, carried = _wide_product(jump_low, by_low)
        low, high = _wide_sum(tools, low, high, product_low, carried + jump_low * by_high + jump_high * by_low)
    folded, turn = high ^ low, high >> 58
    bits = folded >> turn | folded << (64 - turn & 63)
    if model.dtype == _F32:
        bits = bits >> (tools.cast(position & 1, _U64) << 5)
    return fraction(tools, tools.cast(bits, _U32), tools.cast(bits >> 32, _U32), model.dtype)


def _wide_sum(tools: Tools, low: Any, high: Any, other_low: Any, other_high: Any) -> tuple[Any, Any]:
    total = low + other_low
    return total, high + other_high + tools.cast(total < low, _U64)


def _wide_product(a: Any, b: Any) -> tuple[Any, Any]:
    """The low and the high word, from products of halves, which is what vectors have."""
    lowest = (a & _LOW) * (b & _LOW)
    middle = (a >> 32) * (b & _LOW) + (lowest >> 32)
    crossed = (a & _LOW) * (b >> 32) + (middle & _LOW)
    return crossed << 32 | lowest & _LOW, (a >> 32) * (b >> 32) + (middle >> 32) + (crossed >> 32)


def _block(tools: Tools, position: Any, key_low: Any, key_high: Any) -> list[Any]:
    *key, low, high = (tools.cast(x >> shift, _U32) for x in (key_low, key_high, position) for shift in (0, 32))
    return threefry(tools, key, [low, high, low & 0, low & 0])


def _odd_series(x: Any, coefficients: list[float]) -> Any:
    square = x * x
    total = square * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * square
    return (total + coefficients[0]) * x


DISTRIBUTIONS = {"uniform": uniform, "normal": normal, "integer": integer, "pcg64": pcg64}
