"""What the key of `x[key]` selects, by NumPy's rules."""

from __future__ import annotations

import operator
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import numpy

from lazyarr.core import Access
from lazyarr.core.callers import caller
from lazyarr.devices import timing
from lazyarr.devices.counters import count
from lazyarr.graph import arguments, evaluation
from lazyarr.graph.array import Array
from lazyarr.graph.conversion import asarray, borrow
from lazyarr.interop.oversize import is_too_large
from lazyarr.interop.resident import are_resident, placement
from lazyarr.ops import masks
from lazyarr.scheduler.operations import INDEX, NDArray
from lazyarr.scheduler.window import Shape, Window, whole

_SLICE = type("_Slice", (), {})()  # stands before a slice's parts; no index has its type
_PLAIN_PARTS = frozenset(map(type, (0, None, ..., _SLICE)))


class Lookup(NamedTuple):
    """An integer array that indexes one axis. A mask's positions are known to be inside it."""

    indices: Array
    axis: int
    extent: int
    stride: int
    is_inside: bool = False


class Selection(NamedTuple):
    """`window` has what the basic indices leave; the axes of the lookups go in at `place`."""

    window: Window
    lookups: list[Lookup]
    place: int
    is_element: bool


def select(x: Array, key: Any) -> Selection:
    """The usual keys are looked up. Slices have no hash, so they go as their parts, which must not be floats."""
    parts: list[Any] = []
    for item in key if type(key) is tuple else (key,):
        parts += (_SLICE, item.start, item.stop, item.step) if type(item) is slice else (item,)
    is_plain = _PLAIN_PARTS.issuperset(map(type, parts))
    return _plain_selection(x._layout, *parts) if is_plain else _selection(x._layout, key, x)


@lru_cache(maxsize=8192)
def _plain_selection(layout: Window, *parts: Any) -> Selection:
    rest = iter(parts)
    return _selection(layout, tuple([slice(*islice(rest, 3)) if part is _SLICE else part for part in rest]))


def _selection(layout: Window, key: Any, x: Array | None = None) -> Selection:
    """A key with masks needs the array `x`, for its device."""
    extents, steps, offset = layout
    items = []
    used = ellipses = 0
    for item in key if isinstance(key, tuple) else (key,):
        if type(item) is slice or type(item) is int:
            used += 1
        elif item is ...:
            ellipses += 1
        elif item is not None:
            item = _index_item(item)
            used += _axes_used(item)
        items.append(item)
    if used > len(extents):
        raise IndexError(f"too many indices: the array has shape {extents}, but {used} axes were indexed")
    if ellipses > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    shape: list[int] = []
    strides: list[int] = []
    lookups: list[Lookup] = []
    fixed: list[int] = []  # the positions in the key of integers and arrays
    axis = place = 0
    for position, item in enumerate(items if ellipses else [*items, ...]):
        if type(item) is slice:
            start, stop, step = item.indices(extents[axis])
            shape.append(len(range(start, stop, step)))
            strides.append(steps[axis] * (step if shape[-1] > 1 else 1))
            offset += start * steps[axis] if shape[-1] else 0
            axis += 1
        elif item is ...:
            skipped = slice(axis, axis + len(extents) - used)
            shape += extents[skipped]
            strides += steps[skipped]
            axis = skipped.stop
        elif item is None:
            shape.append(1)
            strides.append(0)
        else:
            place = place if fixed else len(shape)
            fixed.append(position)
            if isinstance(item, Array):
                assert x is not None
                lookups += _lookups(x, item, axis, extents, steps)
            elif -extents[axis] <= item < extents[axis]:
                offset += item % extents[axis] * steps[axis]
            else:
                raise IndexError(f"index {item} is out of bounds for axis {axis} with size {extents[axis]}")
            axis += _axes_used(item)
    if len(shape) > arguments.MAX_RANK:
        raise arguments.too_many_axes("getitem", IndexError)
    if fixed and fixed[-1] - fixed[0] >= len(fixed):
        place = 0  # as in NumPy, lookups that are not side by side go first
    return Selection(Window(tuple(shape), tuple(strides), offset), lookups, place, not shape and not ellipses)


def index_array(item: Any) -> Array:
    index = asarray(item)
    return index.astype(INDEX) if isinstance(item, list | tuple | range) and not index.size else index


def _index_item(item: Any) -> int | Array:
    if not isinstance(item, Array | numpy.ndarray | bool | numpy.bool) and hasattr(item, "__index__"):
        return operator.index(item)
    try:
        index = index_array(item)
    except TypeError:
        index = None
    if index is None or index.dtype.kind in "fc":
        kind = type(item).__name__ if index is None else index.dtype
        raise IndexError(f"only integers, slices, ..., None, and integer or boolean arrays are indices, not {kind}")
    # Where NumPy has an integer scalar, such as the result of `argmax`, indexing gives a view.
    is_integer = isinstance(item, Array) and item._access is Access.SCALAR and item.dtype.kind != "b"
    return operator.index(item) if is_integer else index


def _axes_used(item: int | Array) -> int:
    return item.ndim if isinstance(item, Array) and item.dtype.kind == "b" else 1


def _varying(positions: NDArray) -> Array:
    x = borrow(positions)
    x._cell.node.with_varying_shape()
    return x


def _lookups(x: Array, index: Array, axis: int, extents: Shape, steps: tuple[int, ...]) -> list[Lookup]:
    if index.dtype.kind != "b":
        return [Lookup(index, axis, extents[axis], steps[axis])]
    axes = slice(axis, axis + index.ndim)
    if any(own not in (0, extent) for own, extent in zip(index.shape, extents[axes], strict=True)):
        raise IndexError(f"a mask of shape {index.shape} does not match the axes of shape {extents[axes]}")
    if is_too_large(index, index.size * index.ndim * INDEX.itemsize):
        found = masks.unravelled(masks.positions(index, caller("getitem")), index.shape)
    elif index.ndim and are_resident([x, index]):
        flat = masks.positions_on_device(index, placement([x, index]), caller("getitem"))
        step, masked = steps[axes][-1], Window(extents[axes], steps[axes])
        if masked.strides == tuple([step * stride for stride in whole(masked.shape).strides]):
            return [Lookup(flat, axis, masked.size, step, is_inside=True)]  # which spares the divisions
        found = masks.unravelled(flat, index.shape)
    else:
        count("host_steps")  # the result's shape depends on the mask's values
        with timing.span("fallback", "nonzero"):
            found = tuple(map(_varying, numpy.nonzero(numpy.atleast_1d(evaluation.to_numpy(index)))))
    return [
        Lookup(positions, axis, extent, stride, is_inside=True)
        for positions, extent, stride in zip(found, extents[axes] or (1,), steps[axes] or (0,), strict=True)
    ]
