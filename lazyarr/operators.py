"""Gives `Array` its binary operators. Each is a ufunc's own function: a call in between would cost a tenth more."""

from __future__ import annotations

from lazyarr import ufuncs
from lazyarr.arrays import Access, Array, ArrayLike, Operator
from lazyarr.creation import full_like
from lazyarr.dispatch import Ufunc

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


def _in_place(ufunc: Ufunc) -> Operator:
    plain, scalar = ufunc.operator(), Access.SCALAR

    def _operate(self: Array, other: ArrayLike) -> Array:
        return plain(self, other) if self._access is scalar else ufunc(self, other, out=self)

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


_SPECIAL = {"pow": _pow, "eq": _equality(ufuncs.equal, False), "ne": _equality(ufuncs.not_equal, True)}

for _name, _ufunc in (ARITHMETIC | COMPARISONS).items():
    setattr(Array, f"__{_name}__", _SPECIAL.get(_name) or _ufunc.operator())
for _name, _ufunc in ARITHMETIC.items():
    setattr(Array, f"__r{_name}__", _ufunc.operator(reflected=True))
    setattr(Array, f"__i{_name}__", _in_place(_ufunc))
