"""What stands around each lazy function of NumPy's: the choice between it and NumPy's own."""

from __future__ import annotations

import inspect
from functools import update_wrapper
from operator import attrgetter
from typing import Any

import numpy

from lazyarr.core.callers import known_as
from lazyarr.graph import gates
from lazyarr.graph.arguments import Unsupported
from lazyarr.graph.ducks import Invocation, has_duck
from lazyarr.graph.sharing import is_misfit
from lazyarr.graph.strictness import is_strict
from lazyarr.interop.counterparts import Counterpart
from lazyarr.interop.fallback import Function, instead
from lazyarr.interop.foreign import LEAVES, has_foreign
from lazyarr.interop.refusals import REFUSALS, ask_numpy


def _numpys(*names: str) -> frozenset[Function]:
    return frozenset(attrgetter(*" ".join(names).split())(numpy))


# The exceptions, by NumPy's function, so that it does not matter where lazyarr's is written. A function that is in
# none of these still gives NumPy's answer.
_CONVERTING = _numpys("array asarray ascontiguousarray ndim require shape size")
_VIEWING = _numpys(
    "broadcast_arrays broadcast_to expand_dims flip linalg.matrix_transpose matrix_transpose moveaxis ravel reshape",
    "squeeze swapaxes transpose may_share_memory shares_memory ndim shape size",
)
_GENERATING = _numpys("arange empty eye fromfunction full indices linspace meshgrid ones zeros")
_MOVING_OR_BY_UFUNCS = _numpys(
    "append column_stack concatenate dstack hstack stack vstack pad repeat roll take take_along_axis tile",
    "astype copy from_dlpack result_type empty_like full_like ones_like zeros_like",
    "angle around clip imag iscomplex isreal real round where",
)
_NOT_COMPUTING = _CONVERTING | _VIEWING | _GENERATING | _MOVING_OR_BY_UFUNCS
_ADDED_OPTIONS = frozenset({"descending", "endpoint", "sizes"})


def public(native: Function, numpys: Function, module: str) -> Function:
    """One of a namespace's functions, as users get it."""
    recipe = backed(native, numpys, module, computes=numpys not in _NOT_COMPUTING, converts=numpys in _CONVERTING)
    return gates.for_function(recipe, f"{module}.{numpys.__name__}".removeprefix("lazyarr."), numpys, Counterpart)


def backed(
    native: Function, numpys: Function, module: str = "lazyarr", *, computes: bool, converts: bool = False
) -> Function:
    """`native`, with `numpys` behind it for the dtypes, arguments and kinds of array that it lacks.

    Under a strict `errstate`, NumPy gets all calls of a function that `computes` other than by ufuncs. One that
    `converts` takes any kind of array.
    """

    def function(*args: Any, **options: Any) -> Any:
        given = (*args, *options.values())
        is_foreign = not converts and not LEAVES.issuperset(map(type, given)) and any(map(has_foreign, given))
        if is_foreign and has_duck(args, options):
            return Invocation(function, args, options).handed_over()
        if not is_foreign and not (is_strict() if computes else args and is_misfit(args[0])):
            try:
                return native(*args, **options)
            except Unsupported:
                pass
            except REFUSALS as refusal:
                if _is_beyond_numpy(args, options):
                    raise
                if not isinstance(refusal, TypeError) or _accepts(native, args, options):
                    return ask_numpy(refusal, numpys, args, options)
        return instead(numpys, args, options)

    update_wrapper(known_as(native.__name__, function), native)
    function.__doc__ = gates.documented(numpys, native.__doc__)
    function.__module__ = module  # so that pickle finds this one
    return function


def _is_beyond_numpy(args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """Whether the call uses what lazyarr adds, which NumPy would refuse for that alone."""
    is_ocannls = bool(args) and isinstance(args[0], str) and "=>" in args[0]
    return is_ocannls or options.get("device") not in (None, "cpu") or not _ADDED_OPTIONS.isdisjoint(options)


def _accepts(function: Function, args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    try:
        inspect.signature(function).bind(*args, **options)
    except TypeError:
        return False
    return True
