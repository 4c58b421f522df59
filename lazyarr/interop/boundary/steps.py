"""What a rewritten expression does with large arrays, as it runs.

Operands are borrowed, so all that is deferred is evaluated before any code runs that might write to one.
"""

from __future__ import annotations

import math
import operator
import sys
import warnings
from collections.abc import Callable, Sequence
from inspect import getattr_static
from types import MemberDescriptorType, ModuleType
from typing import Any

import numpy

from lazyarr import core
from lazyarr.core import SMALL, Access, Deferred, Threshold, hooks, make_owner, method_caller, take_unevaluated
from lazyarr.devices import settings
from lazyarr.graph import evaluation, sharing
from lazyarr.graph.arguments import DTYPES
from lazyarr.graph.array import Array
from lazyarr.graph.strictness import is_strict
from lazyarr.interop.boundary import names
from lazyarr.scheduler.window import covers

Function = Callable[..., Any]

REPEATED_BYTES = 768 << 10  # from which a statement's kernel repays its launch
SINGLE_BYTES = 8 << 20  # and from which it may repay its compilation, in one run

repeated, single = Threshold(), Threshold()
METHODS = {name: method_caller(name) for name in names.FUSED_METHODS | names.VIEW_METHODS}


def _lazy_forms(functions: frozenset[str], methods: frozenset[str]) -> dict[Function, Function]:
    forms = {getattr(numpy, name): getattr(Array._np, name) for name in functions}
    return forms | {METHODS[name]: METHODS[name] for name in methods}


_FUSED = _lazy_forms(names.FUSED_FUNCTIONS, names.FUSED_METHODS)
_FUSED |= {each: each for each in names.OPERATORS.values() if each is not operator.matmul} | {abs: abs}
_FUSED[numpy.linalg.norm] = Array._np.linalg.norm
_VIEWS = _lazy_forms(names.VIEW_FUNCTIONS, names.VIEW_METHODS)
_VIEWS |= {each: each for each in (operator.getitem, getattr, len)}
_HARMLESS: set[Any] = {
    *_FUSED,
    *_VIEWS,
    *filter(callable, vars(math).values()),
    operator.matmul,
    numpy.dot,
    core.real_value,
    float,
    int,
    min,
    max,
}
_KNOWN = set(map(id, _HARMLESS))  # hashing a callable could run its code

_PLAIN = {bool, int, float, complex, str, type, type(None), type(...), *(dtype.type for dtype in DTYPES)}
_PLAIN |= set(map(type, DTYPES))
_PLAIN_LOOKUPS: tuple[Any, ...] = object.__getattribute__, ModuleType.__getattribute__
_DESCRIPTIONS = frozenset({"shape", "ndim", "size", "dtype"})


def switch(is_on: bool) -> None:
    # Once it has freed a block this large, glibc keeps smaller ones, where it would fault in each temporary afresh.
    numpy.empty(30 << 20, numpy.uint8)
    sizes = (1, 1) if settings.always_compile() else (REPEATED_BYTES, SINGLE_BYTES)
    repeated.nbytes, single.nbytes = sizes if is_on else (sys.maxsize, sys.maxsize)


def _step(call: tuple[Any, ...], keywords: tuple[str, ...], is_large: bool) -> Any:
    """The result; or, as a list, the call on real values, which the core then makes.

    Its name is private, or each operation would be named after it.
    """
    function, *given = call = tuple(x.value if type(x) is Deferred and x.value is not None else x for x in call)
    if id(function) not in _KNOWN or not all(map(_is_plain, given)):
        if not _only_looks_up(function, given):
            settle()
    elif _should_defer(function, given, is_large) and (result := _deferred(function, given, keywords)) is not None:
        return result
    elif _may_write(function, given, keywords):
        settle()
    return [realise(x) if type(x) is Deferred else x for x in call]


def settle() -> None:
    waiting = take_unevaluated()
    if waiting:
        evaluation.eval([x.array for x in waiting])
    for x in waiting:
        x.value, x.array = _taken_over(x.array), None


def realise(x: Deferred) -> Any:
    if x.value is None:
        settle()
    if x.view:
        function, given, keywords = x.view
        x.value, x.view = _call(function, [core.real_value(each) for each in given], keywords), None
    elif x.array is not None:  # an earlier evaluation of it failed
        x.value, x.array = _taken_over(x.array), None
    return x.value


def _is_plain(x: Any) -> bool:
    """Whether NumPy can use it without running anyone's code."""
    kind = type(x)
    if kind is numpy.ndarray:
        return x.dtype in DTYPES
    if kind is slice:
        return _is_plain((x.start, x.stop, x.step))
    return kind is Deferred or kind in _PLAIN or (kind is tuple and len(x) <= 64 and all(map(_is_plain, x)))


def _only_looks_up(function: Function, given: Sequence[Any]) -> bool:
    """Whether it takes an item or an attribute that is simply stored."""
    if function is operator.getitem:
        return type(given[0]) in (list, tuple, dict) and _is_plain(given[1])
    if function is not getattr or len(given) != 2 or type(given[1]) is not str:
        return False
    owner, name = given
    if type(owner).__getattribute__ not in _PLAIN_LOOKUPS:
        return False
    found = getattr_static(owner, name, property())
    return type(found) is MemberDescriptorType or not hasattr(type(found), "__get__")


def _should_defer(function: Function, given: Sequence[Any], is_large: bool) -> bool:
    if function in _VIEWS:
        is_basic = function is not operator.getitem or _is_basic(given[1])
        is_known = function is not getattr or given[1] == "T" or given[1] in _DESCRIPTIONS
        return type(given[0]) is Deferred and is_basic and is_known
    return is_large and function in _FUSED and any(map(_has_axes, given)) and not (is_strict() or _warnings_raise())


def _has_axes(x: Any) -> bool:
    """Work on scalars alone is left to them, since they have rules of their own."""
    if type(x) is Deferred:
        return bool(x.view) or _has_axes(x.value if x.array is None else x.array)
    return type(x) in (numpy.ndarray, Array) and x.ndim > 0


def _warnings_raise() -> bool:
    for action, message, kind, module, line in warnings.filters:
        if issubclass(RuntimeWarning, kind) and (action == "error" or not (message or module or line)):
            return action == "error"
    return False


def _is_basic(key: Any) -> bool:
    """Whether it slices. An element or a gather needs the values."""
    parts = key if type(key) is tuple else (key,)
    kinds = set(map(type, parts))
    return kinds <= {slice, int, type(None), type(...)} and kinds != {int}


def _may_write(function: Function, given: Sequence[Any], keywords: tuple[str, ...]) -> bool:
    """An `out` follows the operands, whether it is named or not."""
    operands = getattr(function, "nin", 1) if function in _FUSED and function not in names.OPERATORS.values() else None
    is_array = [type(x) in (numpy.ndarray, Deferred, tuple) for x in given]
    return bool(keywords) or any(is_array[2 if function is numpy.dot else operands or len(given) :])


def _deferred(function: Function, given: Sequence[Any], keywords: tuple[str, ...]) -> Any:
    """None if NumPy must do it; so every error is NumPy's own. The operands are read-only, which rules out writes."""
    try:
        operands = list(map(_lazy, given))
        result = _call(_FUSED.get(function) or _VIEWS[function], operands, keywords)
    except Exception:
        return None
    if type(result) is not Array:
        return result if function in (getattr, len) else None
    for x, operand in zip(given, operands, strict=True):
        if type(operand) is Array and operand._cell is result._cell:
            return Deferred(view=(function, given, keywords)) if type(x) is Deferred else None
    if result._access is Access.WRITABLE:
        result._access = Access.READ_ONLY
    return Deferred(result) if result.size else None


def _lazy(x: Any) -> Any:
    if type(x) is Deferred:
        if x.view:  # made anew, since what it is a view of may have become real
            function, given, keywords = x.view
            return _call(_FUSED.get(function) or _VIEWS[function], list(map(_lazy, given)), keywords)
        x = x.value if x.array is None else x.array
    if type(x) is tuple and numpy.ndarray in map(type, x):
        raise TypeError("an array in a tuple is not lent")
    if type(x) is not numpy.ndarray:
        return x
    lent = sharing.onto(x, shares=False)
    if lent is None:
        raise TypeError("no kernel can read this memory")
    lent._access = Access.READ_ONLY
    return lent


def _call(function: Function, given: Sequence[Any], keywords: tuple[str, ...]) -> Any:
    if not keywords:
        return function(*given)
    count = len(given) - len(keywords)
    return function(*given[:count], **dict(zip(keywords, given[count:], strict=True)))


def _taken_over(x: Array) -> Any:
    """What NumPy would have given: a scalar, or an array that owns its memory."""
    if x.size <= SMALL or not covers(x._layout, x._cell.node.size):
        return evaluation.to_own(x)
    data = sharing.memory_of(x._cell, x._layout)
    if min(data.strides) < 0:
        return data.copy("K")
    make_owner(data)
    return data


hooks.step, hooks.realise, hooks.settle = _step, realise, settle
