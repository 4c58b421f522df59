"""The gates of `Array`'s operators."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from lazyarr.core import OPERATORS, Access, Gate, define_operator
from lazyarr.graph import gates, templates  # noqa: F401
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.interop.foreign import foreign_operation, has_own_operators
from lazyarr.ops import ufuncs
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


def _in_place(ufunc: Callable[..., Any]) -> Callable[[Array, ArrayLike], Any]:
    def _operate(x: Array, other: ArrayLike) -> Any:
        return ufunc(x, other, out=x)

    return _operate


def matmul(a: ArrayLike, b: ArrayLike, out: Array | None = None) -> Any:
    is_foreign = out is None and (has_own_operators(a) or has_own_operators(b))
    return foreign_operation(operator.matmul, (a, b)) if is_foreign else Array._np.matmul(a, b, out=out)


for _name in OPERATORS:
    if _name == "matmul":
        _product = Gate(matmul, resolve_loop=gates.product_loop, loop_use="product", templates="any arrays")
        define_operator(_name, _product, Gate(_in_place(matmul)))
    elif (_ufunc := getattr(ufuncs, UFUNCS[_name])).nin == 1:
        define_operator(_name, _ufunc)
    else:
        _gate = Gate(_binary(_name, _ufunc), resolve_loop=_ufunc._loop, templates=_ufunc.templates)
        define_operator(_name, _gate, Gate(_in_place(_ufunc), templates=_ufunc.templates))
