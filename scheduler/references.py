"""What the operations that NumPy lacks mean."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy

NDArray = numpy.ndarray[Any, Any]


def each(function: Callable[[float], float]) -> Callable[[NDArray], NDArray]:
    return numpy.vectorize(function, otypes=[float])


def fma(a: NDArray, b: NDArray, c: NDArray) -> NDArray:
    if a.dtype == numpy.float64:
        fused: NDArray = numpy.vectorize(_exact_fma, otypes=[float])(a, b, c)
        return fused
    # The product is exact in float64. A sum that is rounded to an odd neighbour there can be rounded again.
    product = a.astype(float) * b
    total = numpy.asarray(product + c)
    taken = total - product
    lost = (product - (total - taken)) + (c - taken)
    moves = (abs(lost) > 0) & (total.view(numpy.int64) & 1 == 0)
    return numpy.where(moves, numpy.nextafter(total, lost * math.inf), total)


def _exact_fma(a: float, b: float, c: float) -> float:
    if not (math.isfinite(a) and math.isfinite(b) and a and b):
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def checked_index(index: NDArray, extent: NDArray, axis: NDArray) -> NDArray:
    outside = numpy.asarray((index < -extent) | (index >= extent))
    if outside.any():
        index, extent, axis = (numpy.broadcast_to(x, outside.shape)[outside][0] for x in (index, extent, axis))
        raise IndexError(f"index {index} is out of bounds for axis {axis} with size {extent}")
    return numpy.where(index < 0, index + extent, index)


def checked_position(position: NDArray, is_all_nan: NDArray) -> NDArray:
    if is_all_nan.any():
        raise ValueError("All-NaN slice encountered")
    return position


def from_parts(re: NDArray, im: NDArray, out: NDArray) -> None:
    out.real, out.imag = re, im
