"""`Number`: a compiled function's argument, while that is recorded, or arithmetic on such arguments.

As an operand or an index it becomes a slot of the plan. Any other use pins it: the recording then serves only calls
in which it has the same value.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy

from lazyarr import trees
from lazyarr.arrays.array import Access, Array
from lazyarr.running import capture
from lazyarr.running.cell import Cell
from lazyarr.scheduler.origin import caller

KINDS = frozenset({int, float, *(numpy.dtype(char).type for char in "bBhHiIlLqQefd")})
MAX_DEPTH = 64  # of a formula

Formula = Callable[[Sequence[Any]], Any]  # from the leaves of a call's arguments


class Number:
    __slots__ = ("_capture", "_depth", "formula", "value")

    def __init__(self, value: Any, formula: Formula, depth: int = 0) -> None:
        self.value, self.formula, self._depth, self._capture = value, formula, depth, capture.current.get()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.value)

    @property
    def is_live(self) -> bool:
        return self._capture is not None and self._capture is capture.active()

    def pin(self) -> Any:
        if self._capture is not None:
            self._capture.pinned[id(self)] = self
        return self.value

    def as_array(self, convert: Callable[[Any], numpy.generic]) -> Array:
        number = derived(convert, self)
        node = capture.slot_node(value_of(number), caller("argument"))
        if type(number) is Number and self._capture:
            self._capture.numbers[node] = number
        return Array(Cell(node), None, Access.SCALAR)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        getattr(self.value, name)  # to ask whether there is one pins nothing
        return getattr(self.pin(), name)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*pinned(args), **pinned(options))

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return function(*pinned(args), **pinned(options))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return numpy.array(self.pin(), dtype)

    def __bool__(self) -> bool:
        return bool(derived(bool, self, pins=True))

    def __reduce__(self) -> Any:
        return operator.getitem, ((self.pin(),), 0)


def value_of(x: Any) -> Any:
    return x.value if type(x) is Number else x


def pinned(tree: Any) -> Any:
    """The tree with plain numbers. One that has no `Number` is kept, since a call may write to it."""
    leaves = trees.leaves(tree)
    if Number not in map(type, leaves):
        return tree
    return trees.rebuilt(tree, [leaf.pin() if type(leaf) is Number else leaf for leaf in leaves])


def derived(function: Callable[..., Any], *operands: Any, pins: bool = False) -> Any:
    """A `Number` for the function's result; or that result itself, if it `pins`."""
    numbers = [each for each in operands if type(each) is Number]
    depth = 1 + sum(number._depth for number in numbers)
    if not numbers or depth > MAX_DEPTH or not all(number.is_live for number in numbers):
        return function(*pinned(operands))
    first, *rest = (each.formula if type(each) is Number else partial(_constant, each) for each in operands)

    def of_several(leaves: Sequence[Any]) -> Any:
        return function(first(leaves), *[formula(leaves) for formula in rest])

    formula = of_several if rest else lambda leaves: function(first(leaves))
    number = Number(function(*map(value_of, operands)), formula, depth)
    return number.pin() if pins else number


def _constant(value: Any, leaves: Sequence[Any]) -> Any:
    return value


def _binary(function: Callable[[Any, Any], Any], reflected: bool, way: str) -> Any:
    def method(self: Number, other: Any) -> Any:
        if isinstance(other, Array):
            return NotImplemented
        operands = (other, self) if reflected else (self, other)
        if way == "pins" or type(value_of(other)) not in KINDS:
            return function(*(each.pin() if type(each) is Number else each for each in operands))
        result = derived(function, *operands, pins=way == "compares")
        if function is operator.pow:  # whose type depends on its operands' values
            derived(type, result, pins=True)
        return result

    return method


def _pinning(function: Callable[..., Any]) -> Any:
    return lambda self, *args: function(self.pin(), *args)


for _way, _names in {
    "derives": "add sub mul truediv floordiv mod pow",
    "pins": "and or xor lshift rshift divmod",
    "compares": "eq ne lt le gt ge",
}.items():
    for _name in _names.split():
        _function = getattr(operator, f"__{_name}__", divmod)
        setattr(Number, f"__{_name}__", _binary(_function, False, _way))
        if _way != "compares":
            setattr(Number, f"__r{_name}__", _binary(_function, True, _way))
for _function in (operator.neg, operator.pos, operator.abs):
    setattr(Number, f"__{_function.__name__}__", lambda self, function=_function: derived(function, self))
for _function in (int, float, complex, round, hash, str, repr, format, operator.index, operator.invert):
    setattr(Number, f"__{_function.__name__}__", _pinning(_function))
for _function in (math.floor, math.ceil, math.trunc):
    setattr(Number, f"__{_function.__name__}__", _pinning(_function))
