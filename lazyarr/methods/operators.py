"""Gives `Array` its binary operators. Each is a ufunc's own function: a call in between would cost a tenth more."""

from __future__ import annotations

import operator

import numpy

import lazyarr as la
from lazyarr.arrays import small_calls
from lazyarr.arrays.array import Access, Array, ArrayLike, Operator
from lazyarr.arrays.run_time import Number
from lazyarr.arrays.small import SmallArray
from lazyarr.bridge.foreign import foreign_operation, has_own_operators
from lazyarr.operations import ufuncs
from lazyarr.operations.creation import full_like
from lazyarr.operations.dispatch import Ufunc
from lazyarr.scheduler.origin import known_as

ARITHMETIC = {
    "add": ufuncs.add,
    "sub": ufuncs.subtract,
    "mul": ufuncs.multiply,
    "truediv": ufuncs.divide,
    "floordiv": ufuncs.floor_divide,
    "mod": ufuncs.remainder,
    "pow": ufuncs.power,
    "and": ufuncs.bitwise_and,
    "or": ufuncs.bitwise_or,
    "xor": ufuncs.bitwise_xor,
    "lshift": ufuncs.left_shift,
    "rshift": ufuncs.right_shift,
}
COMPARISONS = {
    "eq": ufuncs.equal,
    "ne": ufuncs.not_equal,
    "lt": ufuncs.less,
    "le": ufuncs.less_equal,
    "gt": ufuncs.greater,
    "ge": ufuncs.greater_equal,
}


def _in_place(name: str, ufunc: Ufunc) -> Operator:
    plain, small, scalar = getattr(Array, f"__{name}__"), getattr(SmallArray, f"__{name}__"), Access.SCALAR
    at_once = None if name == "pow" else getattr(operator, f"__i{name}__")  # a power may fail half way

    def _operate(self: Array, other: ArrayLike) -> Array:
        if type(self) is SmallArray:
            if type(self._data) is not numpy.ndarray:
                return small(self, other)  # type: ignore[no-any-return]
        elif self._access is scalar:
            return plain(self, other)  # type: ignore[no-any-return]
        return self if at_once and small_calls.update(at_once, self, other) else ufunc(self, other, out=self)

    return _operate


_power = ufuncs.power.operator(operator.pow)


def _pow(self: Array, exponent: ArrayLike) -> Array:
    """NumPy's `** 2` of an array is `square`, which shows in the dtype that booleans get."""
    exponent = exponent.pin() if type(exponent) is Number else exponent
    is_square = type(exponent) is int and exponent == 2 and not (self._access is Access.SCALAR and self.dtype == bool)
    return ufuncs.square(self) if is_square else _power(self, exponent)


def _equality(ufunc: Ufunc, with_none: bool) -> Operator:
    compare = ufunc.operator(operator.ne if with_none else operator.eq)

    def _operate(self: Array, other: ArrayLike) -> Array:
        return full_like(self, with_none, bool) if isinstance(other, str | None) else compare(self, other)

    return _operate


def matmul(a: ArrayLike, b: ArrayLike) -> Array:
    is_foreign = has_own_operators(a) or has_own_operators(b)
    return foreign_operation(operator.matmul, (a, b)) if is_foreign else la.matmul(a, b)


def _rmatmul(b: ArrayLike, a: ArrayLike) -> Array:
    return matmul(a, b)


def _give(name: str, general: Operator, reflected: bool = False) -> None:
    method = f"__{'r' * reflected}{name}__"
    setattr(Array, method, general)
    setattr(SmallArray, method, small_calls.operator(getattr(operator, f"__{name}__"), general, reflected))


_SPECIAL = {"pow": _pow, "eq": _equality(ufuncs.equal, False), "ne": _equality(ufuncs.not_equal, True)}

for _name, _ufunc in (ARITHMETIC | COMPARISONS).items():
    _give(_name, _SPECIAL.get(_name) or _ufunc.operator(getattr(operator, f"__{_name}__")))
for _name, _ufunc in ARITHMETIC.items():
    _give(_name, _ufunc.operator(getattr(operator, f"__{_name}__"), reflected=True), reflected=True)
    setattr(Array, f"__i{_name}__", _in_place(_name, _ufunc))
Array.__matmul__, Array.__rmatmul__ = matmul, known_as("matmul", _rmatmul)
