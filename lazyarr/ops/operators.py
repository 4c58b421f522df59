"""The gates of `Array`'s operators, and its general indexing."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy

from lazyarr.core import OPERATORS, Access, Gate, define_masked_fill, define_operator, hooks
from lazyarr.graph import arguments, gates
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.interop import fallback
from lazyarr.interop.foreign import foreign_operation, is_foreign, overrides_ufuncs
from lazyarr.interop.refusals import REFUSALS, ask_numpy
from lazyarr.ops import indexing, lookups, ufuncs
from lazyarr.ops.creation import full_like
from lazyarr.ops.dispatch import Ufunc

UFUNCS = {
    **{"neg": "negative", "pos": "positive", "abs": "absolute", "invert": "invert"},
    **{"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide"},
    **{"mod": "remainder", "pow": "power", "lshift": "left_shift", "rshift": "right_shift"},
    **{"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"},
    **{"lt": "less", "le": "less_equal", "eq": "equal", "ne": "not_equal", "gt": "greater", "ge": "greater_equal"},
}


def _binary(name: str, ufunc: Ufunc) -> Callable[[ArrayLike, ArrayLike], Any]:
    on_numpy = getattr(operator, f"__{name}__")

    def _operate(a: ArrayLike, b: ArrayLike) -> Any:
        if name in ("eq", "ne") and isinstance(b, str | None):
            return full_like(a, name == "ne", bool)
        # NumPy's `** 2` of an array is `square`, which shows in the dtype that booleans get.
        if name == "pow" and type(b) is int and b == 2 and not (a._access is Access.SCALAR and a.dtype == bool):
            return ufuncs.square(a)
        return ufunc.operate(a, b, on_numpy)

    return _operate


def _in_place(name: str, ufunc: Ufunc) -> Callable[[Array, ArrayLike], Any]:
    on_numpy: Any = getattr(operator, f"__i{name}__", None)  # comparisons have none

    def _operate(x: Array, other: ArrayLike) -> Any:
        if is_foreign(other) and not overrides_ufuncs(other):  # NumPy may leave the operation to it
            return fallback.call(on_numpy, (x, other), {})
        return ufunc(x, other, out=x)

    return _operate


def matmul(a: ArrayLike, b: ArrayLike) -> Any:
    return foreign_operation(operator.matmul, (a, b)) if is_foreign(a) or is_foreign(b) else Array._np.matmul(a, b)


def _matmul_in_place(x: Array, other: ArrayLike) -> Any:
    if is_foreign(other) or numpy.ndim(other) < 2 or x.shape[-1:] != numpy.shape(other)[-1:]:
        return fallback.call(operator.imatmul, (x, other), {})
    return Array._np.matmul(x, other, out=x)


_gather, _scatter = lookups.trusting(indexing.read, "stored arrays"), lookups.trusting(indexing.write, "any arrays")
_gather_marked = lookups.trusting(indexing.read, "any arrays")  # what a tape has marked is never regenerated
_fill = Gate(indexing.write, templates="any operands", in_one_step=False)


def _getitem(x: Array, key: Any) -> Any:
    try:
        checked = lookups.inside(x, key, "getitem")
        if checked is None:
            return indexing.read(x, key)
        return _gather_marked(x, checked) if x._cell.node.marks else _gather(x, checked)
    except REFUSALS as refusal:
        return ask_numpy(refusal, operator.getitem, (x, key), {})


def _setitem(x: Array, key: Any, value: ArrayLike) -> None:
    try:
        if type(key) is Array and key.dtype.kind == "b" and type(value) in arguments.NUMBERS:
            _fill(x, key, value)
        elif x._access is Access.WRITABLE and (checked := lookups.inside(x, key, "setitem")) is not None:
            _scatter(x, checked, value)
        else:
            indexing.write(x, key, value)
    except REFUSALS as refusal:
        ask_numpy(refusal, operator.setitem, (x, key, value), {})


hooks.read, hooks.write = _getitem, _setitem
define_masked_fill(_fill)

for _name in OPERATORS:
    if _name == "matmul":
        _options: dict[str, Any] = {"at_once": gates.stacked_product, "loop_use": "product", "templates": "any arrays"}
        define_operator(_name, Gate(matmul, resolve_loop=gates.product_loop, **_options), Gate(_matmul_in_place))
    elif (_ufunc := getattr(ufuncs, UFUNCS[_name])).nin == 1:
        define_operator(_name, _ufunc)
    else:
        _plain, _writing = getattr(operator, f"__{_name}__"), getattr(operator, f"__i{_name}__", None)
        _gate = Gate(_binary(_name, _ufunc), at_once=_plain, resolve_loop=_ufunc._loop, templates=_ufunc.templates)
        _update = Gate(_in_place(_name, _ufunc), at_once=_writing, templates=_ufunc.templates, serves_any_size=True)
        define_operator(_name, _gate, _update)
