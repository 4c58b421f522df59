"""The operations that a rewritten expression can defer. All others are NumPy's own."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from typing import Any

import numpy

from lazyarr.graph.array import Array

# fmt: off
OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow, ast.MatMult: operator.matmul,
    ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor,
    ast.LShift: operator.lshift, ast.RShift: operator.rshift,
    ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
    ast.Eq: operator.eq, ast.NotEq: operator.ne,
}
# fmt: on


def _is_map(function: object) -> bool:
    return isinstance(function, numpy.ufunc) and function.nout == 1 and function.signature is None


MAPS = frozenset({name for name in Array._np.LAZY if _is_map(vars(numpy).get(name))} | {"where", "clip", "round"})
_REDUCING_METHODS = frozenset({"sum", "prod", "min", "max", "mean", "var", "std", "any", "all", "argmin", "argmax"})
REDUCTIONS = _REDUCING_METHODS | {"amin", "amax", "count_nonzero", "norm"}

FUSED_METHODS = _REDUCING_METHODS | {"astype", "clip", "round"}
FUSED_FUNCTIONS = MAPS | (REDUCTIONS - {"norm"}) | {"diff", "outer", "roll"}
VIEW_METHODS = frozenset({"reshape", "ravel", "squeeze", "swapaxes", "transpose"})
VIEW_FUNCTIONS = VIEW_METHODS | {"expand_dims", "moveaxis"}
