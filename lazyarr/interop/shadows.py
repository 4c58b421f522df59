"""NumPy's functions that look at no element. They run on stand-ins, and so evaluate nothing."""

from __future__ import annotations

import inspect
from functools import cache, update_wrapper
from typing import Any

import numpy
from numpy.lib.stride_tricks import as_strided

from lazyarr.core import Access
from lazyarr.graph import arguments, sharing
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.graph.conversion import asarray
from lazyarr.interop.backing import backed
from lazyarr.interop.counterparts import Counterpart
from lazyarr.interop.fallback import Function
from lazyarr.runtime.cell import PartCell
from lazyarr.scheduler.operations import NDArray
from lazyarr.scheduler.window import Window

VIEWING = frozenset(
    {"array_split", "split", "dsplit", "hsplit", "vsplit", "unstack"}
    | {"diagonal", "fliplr", "flipud", "rollaxis", "rot90", "sliding_window_view"}
)
VIEWING_EACH = frozenset({"atleast_1d", "atleast_2d", "atleast_3d"})
INSPECTING = frozenset({"can_cast", "common_type", "iscomplexobj", "isrealobj", "isscalar", "iterable"})

_HOMES = "numpy", "numpy.lib.stride_tricks"
_NOTHING = numpy.empty(1, numpy.dtype([]))  # elements of no bytes, so that any strides are safe


def for_numpy(function: Function) -> Function | None:
    """The lazy form of one of NumPy's functions, if it is of these kinds. Its namesake in `numpy.ma` is not."""
    return _lazy_form(function) if getattr(function, "__module__", None) in _HOMES else None


@cache
def _lazy_form(function: Function) -> Function | None:
    def _view(*args: Any, **options: Any) -> Any:
        if not args:  # the array is given by name
            bound = inspect.signature(function).bind(**options)
            args, options = bound.args, bound.kwargs
        return viewed(function, asarray(args[0]), args[1:], options)

    def _view_each(*arrays: ArrayLike) -> Any:
        views = tuple(viewed(function, asarray(a), (), {}) for a in arrays)
        return views[0] if len(views) == 1 else views

    def _inspect(*args: Any, **options: Any) -> Any:
        return function(*map(_typed, args), **{name: _typed(x) for name, x in options.items()})

    name = function.__name__
    if function is as_strided:
        return update_wrapper(Counterpart(function, recipe := backed(_strided, function, computes=False)), recipe)
    lazy = (
        _view if name in VIEWING else _view_each if name in VIEWING_EACH else _inspect if name in INSPECTING else None
    )
    if lazy is None:
        return None
    update_wrapper(lazy, function, ("__name__", "__qualname__", "__doc__"), ())
    if name in INSPECTING:
        return update_wrapper(Counterpart(function, lazy), lazy)
    del lazy.__dict__["__wrapped__"]  # NumPy is asked for whatever its own signature does not take
    recipe = backed(lazy, function, computes=False)
    public = update_wrapper(Counterpart(function, recipe, templates="views", in_one_step=False), recipe)
    public.__dict__["__wrapped__"] = function
    return public


def broadcast_arrays(*args: ArrayLike) -> tuple[Array, ...]:
    arrays = list(map(asarray, args))
    shape = arguments.broadcast("broadcast_arrays", [x.shape for x in arrays])
    return tuple(x._view(x._layout.broadcast(shape)) for x in arrays)


def shares_memory(a: ArrayLike, b: ArrayLike, /, max_work: Any = -1) -> bool:
    """Whether a write to one array could change the other."""
    return _overlap(numpy.shares_memory, a, b, max_work)


def may_share_memory(a: ArrayLike, b: ArrayLike, /, max_work: Any = 0) -> bool:
    return _overlap(numpy.may_share_memory, a, b, max_work)


def _overlap(test: Function, a: ArrayLike, b: ArrayLike, max_work: Any) -> bool:
    if all(not isinstance(x, Array) or sharing.is_shared(x._cell) for x in (a, b)):
        return bool(test(*(sharing.current(x) if isinstance(x, Array) else x for x in (a, b)), max_work))
    if not isinstance(a, Array) or not isinstance(b, Array):
        return False
    cells = [x._cell.whole if isinstance(x._cell, PartCell) else x._cell for x in (a, b)]
    if cells[0] is not cells[1] or not a.size or not b.size:
        return False
    start = numpy.empty(1, numpy.uint8)  # only addresses are compared
    return bool(test(*(_window_onto(start, x._layout) for x in (a, b)), max_work))


def _strided(
    x: ArrayLike, shape: Any = None, strides: Any = None, subok: bool = False, writeable: bool = True
) -> Array:
    if not isinstance(x, Array) or strides is None:  # a copy of NumPy's data would lack what lies between its elements
        raise arguments.Unsupported("as_strided: only a lazy array with given strides has a lazy view")
    extents = x.shape if shape is None else arguments.shape("as_strided", shape)
    steps = arguments.integers("as_strided", "a stride", strides)
    if len(steps) != len(extents) or any(step % x.itemsize for step in steps):
        raise arguments.Unsupported(
            f"as_strided: strides {steps} must be whole elements, one for each axis of {extents}"
        )
    return x._view(Window(extents, tuple(step // x.itemsize for step in steps), x._layout.offset), writeable)


def _window_onto(start: NDArray, window: Window) -> NDArray:
    moved = as_strided(start, (2,), (window.offset,))[1:]
    return as_strided(moved, window.shape, window.strides)


def _typed(x: Any) -> Any:
    if not isinstance(x, Array):
        return x
    zero = numpy.zeros((), x.dtype)
    return zero[()] if x._access is Access.SCALAR else numpy.ndarray(x.shape, x.dtype, zero, 0, (0,) * x.ndim)


def viewed(function: Function, x: Array, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """The view, or the views, that NumPy's function would give of the array."""

    def lazily(view: NDArray) -> Array:
        offset = x._layout.offset + view.ctypes.data - shadow.ctypes.data if view.size else 0
        return x._view(Window(view.shape, view.strides, offset), writable=view.flags.writeable)

    shadow = as_strided(_NOTHING, x.shape, x._layout.strides)
    if function.__name__ == "unstack" and x.ndim == 1:  # NumPy gives scalars
        function(shadow, *args, **options)
        return tuple(x)
    views = function(shadow, *args, **options)
    return lazily(views) if isinstance(views, numpy.ndarray) else type(views)(map(lazily, views))
