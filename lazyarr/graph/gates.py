"""The gate of each of NumPy's functions and methods: what a loop's small calls run at once, and which have templates.

What runs at once must give the very bits that its recipe would. Any other small call is stamped out and then computed.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any, TypeVar

import numpy

from lazyarr.core import SMALL, Gate, Loop, Method
from lazyarr.core.callers import known_as
from lazyarr.runtime import small
from lazyarr.scheduler.operations import DType

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# NumPy's own function serves, since the result is exact or comes from the same routine.
_AS_THEY_ARE = _names("""
    array asarray ascontiguousarray copy flatten astype conj conjugate
    zeros ones empty full zeros_like ones_like empty_like full_like eye identity tri arange
    all any argmax argmin max min count_nonzero sort argsort searchsorted cumsum cumprod diff nonzero
    concatenate stack vstack hstack dstack column_stack append roll take take_along_axis tril triu tile repeat pad
    reshape ravel transpose squeeze swapaxes moveaxis expand_dims flip where clip select isin
    linalg.inv linalg.solve linalg.det linalg.cholesky fft.fftshift fft.ifftshift
""")
# Likewise for real numbers, whose products do not depend on the strides.
_FOR_REALS = _names("outer kron isclose allclose linspace")
# Likewise for a first argument in C order, which is how the recipe's step gets it.
_IF_DENSE = _names("""
    median percentile quantile histogram fft.fft fft.ifft fft.rfft fft.irfft fft.fft2 fft.ifft2
    linalg.eigh linalg.eigvalsh linalg.svd linalg.qr linalg.pinv linalg.slogdet
""")
_SUMMING = _names("sum prod mean var std")
_QUICKER_FROM_TEMPLATES = _names("copy where clip tile roll var std")

# Every function has templates, unless it is named last. These only make views, at any offset and of any array.
_VIEWING = _names("""
    asarray ascontiguousarray reshape ravel transpose squeeze swapaxes moveaxis expand_dims flip broadcast_to
    matrix_transpose diagonal
""")
# The nodes of these depend on their signatures alone. Others may ask whether an operand is stored or under `grad`.
_OF_ANY_ARRAYS = _names("""
    sum prod max min mean any all argmax argmin astype copy where clip round diff outer matmul dot cumsum
    zeros ones full empty zeros_like ones_like empty_like full_like fft.fft fft.ifft fft.rfft fft.irfft
    concatenate stack vstack hstack dstack column_stack append tile meshgrid flatten fft.fft2 fft.ifft2 fill
""")
# One template serves whole arrays of any size: these are elementwise, or reduce all the elements without counting them.
_OF_ANY_SIZE = _names("astype where clip sum prod max min any all")
_IN_ONE_STEP = _OF_ANY_ARRAYS | _names("roll pad var std gradient linalg.norm")
_WITHOUT_TEMPLATES = _names("array shape ndim size result_type shares_memory may_share_memory from_dlpack fromfunction")
_WITHOUT_TEMPLATES |= _names("histogram histogram2d histogramdd")  # whose nodes depend on the device in use

_FOLDS = {
    **{"sum": numpy.add, "mean": numpy.add, "prod": numpy.multiply, "max": numpy.maximum, "min": numpy.minimum},
    **{"any": numpy.logical_or, "all": numpy.logical_and, "linalg.norm": numpy.add},
}


def undispatched(function: Function) -> Function:
    """NumPy's function, without its search for other libraries' arrays."""
    return getattr(function, "_implementation", function)


def _for_reals(function: Function, a: Any, b: Any, *args: Any, **options: Any) -> Any:
    return function(a, b, *args, **options) if _is_real(a) and _is_real(b) else None


def _is_real(x: Any) -> bool:
    return type(x) is float or type(x) is int or x.dtype.kind != "c"


def if_dense(function: Function, a: Any, *args: Any, **options: Any) -> Any:
    return function(a, *args, **options) if a.flags.c_contiguous and a.ndim and a.size else None


def _summing(function: Function, a: Any, axis: Any = None, *, keepdims: bool = False, **options: Any) -> Any:
    """NumPy's order of additions follows the strides, and its buffers for a cast."""
    a = numpy.array(a) if type(a) is list else a
    is_plain = a.dtype.char in "fd" and options.get("ddof", 0) < a.size <= SMALL and options.keys() <= {"ddof"}
    return if_dense(function, a, axis, keepdims=keepdims, **options) if is_plain else None


def _round(a: Any, decimals: int = 0) -> Any:
    return numpy.asarray(a).round(decimals) if type(a) is float or a.dtype.kind == "f" else None


def _empty_product(a: Any, b: Any) -> Any:
    return numpy.matmul(a, b) if a.ndim <= 2 >= b.ndim and not (a.size and b.size) else None


def stacked_product(a: Any, b: Any) -> Any:
    is_plain = max(a.ndim, b.ndim) > 2 and a.dtype == b.dtype != numpy.float16 and b.flags.c_contiguous
    return if_dense(numpy.matmul, a, b) if is_plain else _empty_product(a, b)


def _at_once(name: str, function: Function) -> Function | None:
    for names, guard in ((_FOR_REALS, _for_reals), (_IF_DENSE, if_dense), (_SUMMING, _summing)):
        if name in names:
            return partial(guard, function)
    own: dict[str, Function] = {"matmul": stacked_product, "dot": _empty_product, "round": _round}
    return function if name in _AS_THEY_ARE else own.get(name)


def product_loop(a: DType | type, b: DType | type) -> Loop | None:
    is_plain = all(isinstance(each, numpy.dtype) and each.char != "e" for each in (a, b))
    return small.loop(numpy.matmul, (numpy.result_type(a, b),) * 3) if is_plain else None


def _folding_loop(name: str, dtype: Any, _: Any) -> Loop | None:
    """In the dtype to which the recipe casts the operand."""
    if name in ("any", "all"):
        dtype = numpy.dtype(bool)
    elif name not in ("max", "min"):
        if dtype.char == "e" or (dtype.kind == "c" and name != "sum"):
            return None
        if dtype.kind not in "fc":
            dtype = numpy.dtype(
                float if name in ("mean", "linalg.norm") else numpy.uint64 if dtype.kind == "u" else int
            )
    return small.loop(_FOLDS[name], (dtype,) * 3)


def _gate(recipe: Function, name: str, numpys: Function, binds: bool, kind: Callable[..., Gate]) -> Gate:
    options: dict[str, Any] = {"at_once": _at_once(name, numpys), "binds": binds, "in_one_step": name in _IN_ONE_STEP}
    options["prefers_templates"] = name in _QUICKER_FROM_TEMPLATES
    options["serves_any_size"] = name in _OF_ANY_SIZE
    if name not in _WITHOUT_TEMPLATES:
        of_arrays = "any arrays" if name in _OF_ANY_ARRAYS else "stored arrays"
        options["templates"] = "views" if name in _VIEWING else of_arrays
    if name in ("matmul", "dot"):
        options |= {"resolve_loop": product_loop, "loop_use": "product"}
    elif name in _FOLDS:
        options |= {"resolve_loop": partial(_folding_loop, name), "loop_use": name}
    elif name in ("argmax", "argmin"):
        options["loop_use"] = name
    return update_wrapper(kind(recipe, **options), recipe)  # type: ignore[return-value]


def for_function(recipe: Function, name: str, numpys: Function, kind: Callable[..., Gate]) -> Gate:
    """`name` is the function's in NumPy, such as "linalg.norm". The gate's class takes NumPy's function first."""
    return _gate(recipe, name, undispatched(numpys), binds=False, kind=partial(kind, numpys))


def for_method(recipe: Function) -> Gate:
    return _gate(recipe, recipe.__name__, getattr(numpy.ndarray, recipe.__name__), binds=True, kind=Method)


def templated(recipe: F) -> F:
    """For a function that NumPy lacks, whose nodes depend only on its signature, unless it is under `grad`."""
    return update_wrapper(Gate(recipe, templates="stored arrays"), recipe)  # type: ignore[return-value]


def named(function: Function, name: str) -> Function:
    function.__name__ = function.__qualname__ = name
    return known_as(name, function)


def documented(numpys: object, own: str | None = None, is_lazy: bool = True) -> str:
    """For `help`: what lazyarr has to add, and then NumPy's text."""
    note = "lazyarr has its own form of this" if is_lazy else "This falls back: NumPy runs it at once"
    added = inspect.cleandoc(own) + "\n\n" if own and own != numpys.__doc__ else ""
    return f"{added}{note}. NumPy's documentation follows.\n\n{numpys.__doc__ or ''}"
