"""The gate of each of NumPy's functions and methods: what a loop's small calls run at once, and which have templates.

What runs at once must give the very bits that its recipe would. A function in neither table always gets its recipe.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import lru_cache, partial, update_wrapper
from math import prod
from typing import Any, Literal

import numpy

from lazyarr.core import SMALL, Gate, Loop
from lazyarr.core.callers import known_as
from lazyarr.runtime import small
from lazyarr.scheduler.operations import DType

Function = Callable[..., Any]

# Their results are exact, or come from the same routine; and are about as large as their arguments.
_AS_THEY_ARE = """
    array asarray all any argmax argmin max min count_nonzero sort argsort searchsorted cumsum cumprod diff
    concatenate stack vstack hstack column_stack append roll take tril triu copy flatten astype
    reshape ravel transpose squeeze swapaxes moveaxis expand_dims flip
    linalg.inv linalg.solve linalg.det linalg.cholesky
"""
# Their nodes depend on their signatures alone; or also on whether an operand is stored or under `grad`.
_OF_ANY_ARRAYS = """
    sum prod max min mean any all argmax argmin astype copy where clip round diff outer matmul dot cumsum
    zeros ones full empty zeros_like ones_like empty_like full_like fft.fft fft.ifft fft.rfft fft.irfft
"""
_OF_STORED_ARRAYS = "roll pad var std gradient linalg.norm"
_FOLDS = {"sum": numpy.add, "max": numpy.maximum, "min": numpy.minimum}


def _summing(function: Function, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """NumPy's order of additions follows the strides, and its buffers for a cast."""
    return function(a, axis, keepdims=keepdims) if a.flags.c_contiguous and a.dtype.char != "e" else None


def _mean(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    total = _summing(numpy.ndarray.sum, a, axis, keepdims=keepdims) if a.dtype.kind == "f" else None
    return None if total is None else total / (a.size // total.size)


def _norm(a: Any) -> Any:
    return numpy.sqrt(numpy.square(a).sum()) if a.dtype.char in "fd" and (a.ndim == 1 or a.flags.c_contiguous) else None


def _of_shape(function: Function, shape: Any, *args: Any, **options: Any) -> Any:
    return function(shape, *args, **options) if (shape if type(shape) is int else prod(shape)) <= SMALL else None


def _like(function: Function, a: Any, *args: Any, dtype: Any = None) -> Any:
    return function(a, *args) if dtype is None else function(a, *args, dtype=dtype)


@lru_cache(maxsize=64, typed=True)
def _unit(*args: Any, **options: Any) -> Any:
    return numpy.eye(*args, **options)


def _eye(N: int, M: int | None = None, *args: Any, **options: Any) -> Any:
    return _unit(N, M, *args, **options).copy("K") if N * (M or N) <= SMALL else None


def _arange(*bounds: Any, **options: Any) -> Any:
    is_small = all(type(each) is int and abs(each) <= SMALL for each in bounds) and options.keys() <= {"dtype"}
    return numpy.arange(*bounds, **options) if is_small else None


def _broadcasting(function: Function, *args: Any) -> Any:
    return function(*args) if len(args) == 3 and numpy.broadcast(*args).size <= SMALL else None


def _repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    return a.repeat(repeats, axis) if type(repeats) is int and a.size * repeats <= SMALL else None


def _outer(a: Any, b: Any) -> Any:
    return numpy.outer(a, b) if a.size * b.size <= SMALL and "c" not in (a.dtype.kind, b.dtype.kind) else None


def _at_once(name: str, function: Function) -> Function | None:
    match name:
        case "sum" | "prod":
            return partial(_summing, getattr(numpy.ndarray, name))
        case "zeros" | "ones" | "empty" | "full":
            return partial(_of_shape, function)
        case "zeros_like" | "ones_like" | "empty_like" | "full_like":
            return partial(_like, function)
        case "where" | "clip":
            return partial(_broadcasting, function)
    own: dict[str, Function] = {
        "mean": _mean,
        "linalg.norm": _norm,
        "arange": _arange,
        "repeat": _repeat,
        "eye": _eye,
        "outer": _outer,
    }
    return function if name in _AS_THEY_ARE.split() else own.get(name)


def product_loop(a: DType | type, b: DType | type) -> Loop | None:
    is_plain = isinstance(a, numpy.dtype) and a is b and a.char != "e"
    return small.loop(numpy.matmul, (numpy.dtype(a),) * 3) if is_plain else None


def _folding_loop(ufunc: numpy.ufunc, dtype: Any, _: Any) -> Loop | None:
    """A sum of narrow integers, or of float16, is made in another dtype."""
    return small.loop(ufunc, (dtype,) * 3) if ufunc is not numpy.add or dtype.char in "lLqQfdFD" else None


def _gate(recipe: Function, name: str, numpys: Function, binds: bool, kind: Callable[..., Gate] = Gate) -> Gate:
    templates: Literal["any arrays", "stored arrays"] | None = None
    if name in _OF_ANY_ARRAYS.split() + _OF_STORED_ARRAYS.split():
        templates = "any arrays" if name in _OF_ANY_ARRAYS.split() else "stored arrays"
    if name in ("matmul", "dot"):
        gate = kind(recipe, resolve_loop=product_loop, loop_use="product", templates=templates, binds=binds)
    else:
        loop = partial(_folding_loop, _FOLDS[name]) if name in _FOLDS else None
        use: Any = name if name in (*_FOLDS, "argmax", "argmin") else "map"
        at_once = _at_once(name, numpys)
        gate = kind(recipe, at_once=at_once, resolve_loop=loop, loop_use=use, templates=templates, binds=binds)
    return update_wrapper(gate, recipe)  # type: ignore[return-value]


def for_function(recipe: Function, name: str, numpys: Function, kind: Callable[..., Gate]) -> Gate:
    """`name` is the function's in NumPy, such as "linalg.norm". The gate's class takes NumPy's function first."""
    return _gate(recipe, name, numpys, binds=False, kind=partial(kind, numpys))


def for_method(recipe: Function) -> Gate:
    return _gate(recipe, recipe.__name__, getattr(numpy.ndarray, recipe.__name__), binds=True)


def named(function: Function, name: str) -> Function:
    function.__name__ = function.__qualname__ = name
    return known_as(name, function)


def documented(numpys: object, own: str | None = None, is_lazy: bool = True) -> str:
    """For `help`: what lazyarr has to add, and then NumPy's text."""
    note = "lazyarr has its own form of this" if is_lazy else "This falls back: NumPy runs it at once"
    added = inspect.cleandoc(own) + "\n\n" if own and own != numpys.__doc__ else ""
    return f"{added}{note}. NumPy's documentation follows.\n\n{numpys.__doc__ or ''}"
