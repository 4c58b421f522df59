"""What elementwise functions take: arrays, masks, and Python numbers, which are weak."""

from __future__ import annotations

from collections.abc import Callable

import numpy

from lazyarr.graph import arguments
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.graph.conversion import asarray
from lazyarr.scheduler.operations import DType

Operand = Array | int | float | complex  # a Python number takes the other operand's dtype

PLAIN = (Array, int, float, complex)
_FITS_EVERY_FLOAT = 65504


def operand(x: ArrayLike) -> Operand:
    weak: Operand = x
    return weak if type(x) in PLAIN else asarray(x)


def as_mask(name: str, where: ArrayLike) -> Array:
    """NumPy makes booleans of a list, but casts no array."""
    mask = asarray(where, None if hasattr(where, "dtype") else bool)
    if mask.dtype != bool:
        raise TypeError(f"{name}: where must be boolean, not {mask.dtype}")
    return mask


def scalar(number: complex, dtype: DType, name: str) -> numpy.generic:
    """A Python number in a dtype. A float may round to infinity; an integer must fit."""
    convert: Callable[[complex], numpy.generic] = dtype.type
    try:
        if type(number) is not complex and abs(number) <= _FITS_EVERY_FLOAT:
            return convert(number)
        with numpy.errstate(all="ignore"):
            return convert(number)
    except OverflowError as error:
        raise arguments.renamed(error, name) from None


def overflows(number: float, dtype: DType) -> bool:
    if dtype.kind not in "iu":
        return False
    lowest = -(1 << 8 * dtype.itemsize - 1) if dtype.kind == "i" else 0
    return not lowest <= number < lowest + (1 << 8 * dtype.itemsize)
