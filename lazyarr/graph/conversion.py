"""Making arrays from data, and from other arrays."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import reduce
from typing import Any

import numpy

from lazyarr import trees
from lazyarr.core import SMALL, Access, Cell, hooks, looked_at
from lazyarr.core.callers import caller
from lazyarr.devices import registry, settings
from lazyarr.graph import arguments, evaluation, sharing
from lazyarr.graph.arguments import DTYPES
from lazyarr.graph.array import Array, ArrayLike, as_scalar
from lazyarr.graph.attributes import is_in_order
from lazyarr.graph.ducks import Duck
from lazyarr.graph.layout import laid_out, order_like
from lazyarr.graph.narrowing import check_element
from lazyarr.graph.recording import as_array, cast_node, node_of, placed_node, result_in_order, unborrowed, view
from lazyarr.graph.strictness import quiet_unless_strict
from lazyarr.runtime.cell import copied_node
from lazyarr.runtime.sources import is_streamed
from lazyarr.scheduler.operations import DType, NDArray
from lazyarr.scheduler.origin import Origin
from lazyarr.scheduler.program import HOST
from lazyarr.scheduler.window import whole

MAX_JOINED = 64  # small arrays that are joined in the graph


def asarray(
    a: ArrayLike,
    dtype: Any = None,
    order: str | None = None,
    *,
    device: str | None = None,
    copy: bool | None = None,
) -> Array:
    """A lazy array on the same memory, wherever NumPy's would be.

    While others can write to that memory, each read checks it, and each write runs at once. `array` and `borrow` avoid
    that cost.
    """
    if isinstance(a, Array) and dtype is order is device is None and copy is None:
        return as_array(a)
    origin = caller("asarray", 1)
    name = origin[2]
    if copy is not None and type(copy) is not bool:
        raise arguments.Unsupported(f"{name}: copy must be True, False or None")
    wanted = None if dtype is None else arguments.dtype(name, dtype)
    letter = arguments.order(name, order, "KACF")
    given = a = a._as_array() if type(a) is not Array and isinstance(a, Duck) else a
    holds_arrays = isinstance(a, list | tuple) and any(isinstance(x, Array) for x in arrays_in(a))
    if holds_arrays and are_many_and_small(a):
        a = [data[()] if x._access is Access.SCALAR else data for x, data in zip(a, on_host(a), strict=True)]
    elif holds_arrays:
        for each in a:
            check_element(each, wanted, name)
        items = [asarray(each, wanted) for each in a]
        # NumPy promotes in pairs here, so the order matters, and one alone keeps its byte order.
        common = reduce(numpy.promote_types, [x.dtype for x in items]) if wanted is None else wanted
        a = Array._np.stack(items, dtype=common)
        letter = "F" if letter == "F" else "C"  # whatever order the items have
    if not isinstance(a, Array):
        a, copy = _from_data(name, a, wanted, letter, copy), None
        if device is not None and registry.get(registry.checked(device, name)).memory == HOST:
            a._cell.node.device = device
    wanted = a.dtype if wanted is None else wanted
    if copy or wanted != a.dtype or not is_in_order(a, letter):
        if copy is False:
            raise ValueError(f"{name}: a copy is needed for dtype {wanted} and order {letter!r}, but copy=False")
        a = _converted(a, wanted, letter, origin)
    return as_array(a) if a is given and device in (None, a.device) else placed(a, device)


def array(
    object: ArrayLike,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    ndmin: int = 0,
    device: str | None = None,
) -> Array:
    """As `asarray`, but a lazy array is copied too."""
    if ndmin > arguments.MAX_RANK:
        raise arguments.too_many_axes("array")
    x = asarray(object, dtype, order, device=device, copy=copy)
    return view(x, x._layout.broadcast((1,) * (ndmin - x.ndim) + x.shape)) if ndmin > x.ndim else x


def borrow(data: ArrayLike) -> Array:
    """A lazy array on the memory of `data`, at no cost, on your word that it stays unchanged. Writes do not reach it.

    Data that is unaligned, and a lazy array, are copied.
    """
    if isinstance(data, Array):
        return copy(data)
    given = numpy.asarray(data)
    arguments.dtype("borrow", given.dtype)
    x = sharing.onto(given, shares=False)
    if x is None:
        return array(given)
    x._access = Access.READ_ONLY if x._layout.overlaps else Access.WRITABLE
    return x


def ascontiguousarray(a: ArrayLike, dtype: Any = None) -> Array:
    return array(a, dtype, copy=None, order="C", ndmin=1)


def require(a: ArrayLike, dtype: Any = None, requirements: Any = None) -> Array:
    letters = {str(each)[:1].upper() for each in requirements or ()}
    if not isinstance(a, Array) or not letters <= set("CFAWOE") or letters >= {"C", "F"}:
        raise arguments.Unsupported("require: only the plain requirements of a lazy array are lazy")
    x = asarray(a, dtype, "F" if "F" in letters else "C" if "C" in letters else None)
    lacking = ("W" in letters and x._access is not Access.WRITABLE) or ("O" in letters and x.base is not None)
    return copy(x, "A") if lacking else x


def astype(x: ArrayLike, dtype: Any, /, *, copy: bool = True, device: str | None = None) -> Array:
    converted = asarray(x, float if dtype is None else dtype, device=device, copy=copy or None)
    return as_scalar(converted) if isinstance(x, numpy.generic) else converted


def copy(a: ArrayLike, order: str = "K") -> Array:
    """A copy, which shares its memory with the original until either is written to."""
    return asarray(a, order=order, copy=True)


def arrays_in(items: list[Any] | tuple[Any, ...]) -> list[Array | NDArray]:
    """It looks at every branch, since any of them may lead back to the list itself."""
    return [x for x in trees.leaves(items, _are_plain) if isinstance(x, Array | numpy.ndarray)]


def _are_plain(items: Collection[Any]) -> bool:
    return not any(issubclass(kind, Array | numpy.ndarray | list | tuple) for kind in set(map(type, items)))


def are_many_and_small(items: Sequence[Any]) -> bool:
    """Such as a loop collects. NumPy joins them in less time than it would take to plan that."""
    if len(items) <= MAX_JOINED or settings.always_compile():
        return False
    nodes = [x._cell.node for x in items if isinstance(x, Array) and x.size <= SMALL]
    return len(nodes) == len(items) and not any(node.marks or node.device or is_streamed(node) for node in nodes)


def on_host(arrays: Sequence[Array]) -> list[NDArray]:
    stored = list(map(looked_at, arrays))
    evaluation.compute([x for x, data in zip(arrays, stored, strict=True) if data is None])
    return [sharing.current(x) if data is None else data for x, data in zip(arrays, stored, strict=True)]


def _converted(x: Array, dtype: DType, letter: str, origin: Origin) -> Array:
    order = order_like(x._layout, letter)
    node = cast_node(node_of(x, origin, order=order), dtype, origin)
    return result_in_order(unborrowed(node, origin), x.shape, order)


def placed(x: Array, device: str | None) -> Array:
    """A new array as one to write to, and on the device if one is named."""
    if device is None:
        return as_array(x)
    origin = caller("to_device")
    if x._cell.node.device == registry.checked(device, origin[2]):
        return as_array(x)
    return as_array(Array(Cell(placed_node(x._cell.node, device, origin)), x._window, x._access))


def _from_data(name: str, source: Any, dtype: DType | None, letter: str, copy: bool | None) -> Array:
    is_plain = type(source) is numpy.ndarray and dtype is None and letter == "K" and not copy and source.dtype in DTYPES
    if is_plain and (x := sharing.onto(source, shares=True)) is not None:
        return x
    with quiet_unless_strict():
        try:
            wanted = None if isinstance(source, numpy.ndarray) else dtype
            data = numpy.asarray(sharing.exporting(source), wanted, copy=False if copy is False else None)
            dtype = arguments.dtype(name, data.dtype) if dtype is None else dtype
            fits = letter in "KA" or (data.flags.c_contiguous if letter == "C" else data.flags.f_contiguous)
            is_same = data.dtype == dtype and fits and not copy and type(source) not in arguments.NUMBERS
            if is_same and (x := sharing.onto(data, shares=True)) is not None:
                return x
            if copy is False and not is_same:
                raise ValueError(f"a copy is needed for dtype {dtype} and order {letter!r}, but copy=False")
            order = order_like(sharing.window_of(data) or whole(data.shape), letter)
            node = copied_node(data.transpose(order), dtype)
        except (ValueError, OverflowError) as error:
            raise arguments.renamed(error, name) from None
    window = laid_out(data.shape, order)
    is_read_only = is_same and (data.size or not data.flags.writeable)  # a write to this copy would be lost
    access = Access.READ_ONLY if is_read_only else Access.WRITABLE
    return Array(Cell(node), None if window == whole(node.shape) else window, access)


hooks.asarray = asarray
