"""The table of scalar operations. `devices/codegen/` says how a kernel computes each."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy

from lazyarr.scheduler import draws, references

DType = numpy.dtype[Any]
NDArray = numpy.ndarray[Any, Any]

BOOL = numpy.dtype(bool)
INDEX = numpy.dtype(numpy.int64)

LIBRARY_CALL = 60  # the cost of a function that is called once for each element
COMPLEX_FACTOR = 4


@dataclass(frozen=True)
class Operation:
    """One row. `reference(*operands, out=...)` says what it means, and a ufunc there is its dtype rule too.

    `additions` is its time on real numbers. An operation that only the data can make fail has `may_fail`,
    a test of its result's dtype; given the operands that failed, `reference` raises the error.
    """

    reference: Callable[..., object]
    additions: int = 1
    may_fail: Callable[[DType], bool] = lambda dtype: False
    inexact_kinds: str = ""

    def is_inexact(self, dtype: DType) -> bool:
        """Whether a kernel may round it otherwise than NumPy does, for a first operand of this dtype."""
        return dtype.kind in self.inexact_kinds

    def cost(self, dtype: DType) -> int:
        return self.additions * (COMPLEX_FACTOR if dtype.kind == "c" else 1)


@dataclass(frozen=True, repr=False)
class UsersOperation(Operation):
    """A function of the user's, as a module of LLVM IR. Its `symbol` is a hash of that."""

    symbol: str = ""
    ir: str = ""

    def __repr__(self) -> str:
        return self.symbol


def native(dtype: DType) -> DType:
    """In this machine's byte order, as scalars and the results of arithmetic are."""
    return dtype if dtype.isnative else numpy.dtype(dtype.char)


def in_both_byte_orders(letters: str) -> frozenset[DType]:
    dtypes = [numpy.dtype(letter) for letter in letters]
    return frozenset([*dtypes, *(dtype.newbyteorder() for dtype in dtypes)])


def part_dtype(dtype: DType) -> DType:
    """That of a complex number's parts; any other stays as it is."""
    return numpy.dtype(dtype.byteorder + dtype.char.lower()) if dtype.kind == "c" else dtype


def into(function: Callable[..., Any]) -> Callable[..., None]:
    def write(*operands: NDArray, out: NDArray, **options: Any) -> None:
        out[...] = function(*operands, **options)

    return write


def _ufuncs(cost: int, names: str) -> dict[str, Operation]:
    return {name: Operation(getattr(numpy, name), cost) for name in names.split()}


OPERATIONS: dict[str, Operation] = {
    **_ufuncs(1, "add subtract multiply negative positive conjugate absolute fabs square copysign"),
    **_ufuncs(1, "floor ceil trunc rint degrees radians deg2rad rad2deg"),
    **_ufuncs(1, "equal not_equal less less_equal greater greater_equal isnan isinf isfinite signbit"),
    **_ufuncs(1, "logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor invert"),
    **_ufuncs(2, "maximum minimum fmax fmin left_shift right_shift"),
    **_ufuncs(4, "divide reciprocal sqrt sign heaviside bitwise_count"),
    **_ufuncs(8, "nextafter spacing ldexp hypot fmod"),
    **_ufuncs(20, "exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsin arccos arctan arctan2"),
    **_ufuncs(20, "floor_divide remainder cbrt"),
    **_ufuncs(30, "arcsinh arccosh arctanh"),
    **_ufuncs(LIBRARY_CALL, "gcd lcm float_power logaddexp logaddexp2"),
    "power": Operation(numpy.power, LIBRARY_CALL, may_fail=lambda dtype: dtype.kind == "i"),
    "erf": Operation(into(references.each(math.erf)), 40),
    "erfc": Operation(into(references.each(math.erfc)), 40),
    "fma": Operation(into(references.fma)),
    **{
        name: Operation(into(partial(draw, draws.NUMPY)), 50 if name == "pcg64" else 100)
        for name, draw in draws.DISTRIBUTIONS.items()
    },
    "maximum_or_second": Operation(into(lambda a, b: numpy.where(a == b, b, numpy.maximum(a, b))), 2),
    "minimum_or_second": Operation(into(lambda a, b: numpy.where(a == b, b, numpy.minimum(a, b))), 2),
    "zeroth_power": Operation(into(lambda x: x**0), 0),
    "cube": Operation(into(lambda x: x**3), 2),
    "fourth_power": Operation(into(lambda x: x**4), 2),
    "modf_fraction": Operation(into(lambda x: numpy.modf(x)[0]), 4),
    "frexp_mantissa": Operation(into(lambda x: numpy.frexp(x)[0]), 8),
    "frexp_exponent": Operation(into(lambda x: numpy.frexp(x)[1]), 8),
    "where": Operation(into(numpy.where)),
    "cast": Operation(into(lambda x: x)),
    "complex": Operation(references.from_parts, 0),
    "real": Operation(into(numpy.real), 0),
    "imag": Operation(into(numpy.imag), 0),
    "checked_index": Operation(into(references.checked_index), 4, may_fail=lambda dtype: True),
    "checked_position": Operation(into(references.checked_position), may_fail=lambda dtype: True),
}

_INEXACT = {
    "c": "multiply square divide reciprocal sqrt absolute sign",
    "fc": "exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh arccosh "
    "arctanh power float_power cube fourth_power cbrt hypot logaddexp logaddexp2 erf erfc",
}
OPERATIONS |= {
    name: replace(OPERATIONS[name], inexact_kinds=kinds) for kinds, names in _INEXACT.items() for name in names.split()
}

# The operation that each reduction folds with. `argmax` and `argmin` also say where the extreme was.
REDUCTIONS = {
    "sum": "add",
    "prod": "multiply",
    "max": "maximum",
    "min": "minimum",
    "argmax": "maximum",
    "argmin": "minimum",
}
POSITIONAL = frozenset({"argmax", "argmin"})
