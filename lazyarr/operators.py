"""Gives `Array` its binary operators. Each is a ufunc's own function: a call in between would cost a tenth more."""

from __future__ import annotations

import operator

import numpy

from lazyarr import small_work, ufuncs
from lazyarr.arrays import Access, Array, ArrayLike, Operator
from lazyarr.creation import full_like
from lazyarr.dispatch import Ufunc
from lazyarr.small import SmallArray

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
    plain, small, scalar = ufunc.operator(), getattr(SmallArray, f"__{name}__"), Access.SCALAR
    at_once = None if name == "pow" else getattr(operator, f"__i{name}__")  # a power may fail half way

    def _operate(self: Array, other: ArrayLike) -> Array:
        if type(self) is SmallArray:
            if type(self._data) is not numpy.ndarray:
                return small(self, other)  # type: ignore[no-any-return]
        elif self._access is scalar:
            return plain(self, other)
        return self if at_once and small_work.update(at_once, self, other) else ufunc(self, other, out=self)

    return _operate


_power = ufuncs.power.operator()


def _pow(self: Array, exponent: ArrayLike) -> Array:
    """NumPy's `** 2` is `square`, which shows in the dtype that booleans get."""
    return ufuncs.square(self) if type(exponent) is int and exponent == 2 else _power(self, exponent)


def _equality(ufunc: Ufunc, with_none: bool) -> Operator:
    compare = ufunc.operator()

    def _operate(self: Array, other: ArrayLike) -> Array:
        return full_like(self, with_none, bool) if other is None else compare(self, other)

    return _operate


def _give(name: str, general: Operator, reflected: bool = False) -> None:
    method = f"__{'r' * reflected}{name}__"
    setattr(Array, method, general)
    setattr(SmallArray, method, small_work.operator(getattr(operator, f"__{name}__"), general, reflected))


_SPECIAL = {"pow": _pow, "eq": _equality(ufuncs.equal, False), "ne": _equality(ufuncs.not_equal, True)}

for _name, _ufunc in (ARITHMETIC | COMPARISONS).items():
    _give(_name, _SPECIAL.get(_name) or _ufunc.operator())
for _name, _ufunc in ARITHMETIC.items():
    _give(_name, _ufunc.operator(reflected=True), reflected=True)
    setattr(Array, f"__i{_name}__", _in_place(_name, _ufunc))
