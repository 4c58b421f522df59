"""`x[key]`, `x[key] = value` and `take`; and their transpose, which adds values into a window."""

from __future__ import annotations

from functools import partial
from math import prod
from typing import Any

import numpy

from lazyarr.core import Gate, Node, define_assignment, note_summary
from lazyarr.core.callers import caller
from lazyarr.devices.quiet import quiet
from lazyarr.graph import arguments, intervals, writing
from lazyarr.graph.array import Array, ArrayLike, as_scalar
from lazyarr.graph.conversion import asarray
from lazyarr.graph.layout import Order, common_order, order_like
from lazyarr.graph.narrowing import check_element
from lazyarr.graph.recording import (
    MAPS,
    as_array,
    cast_node,
    constant,
    native_node,
    node_of,
    placed_node,
    record_map,
    result,
    result_in_order,
    view,
)
from lazyarr.graph.sharing import run_in_place
from lazyarr.graph.tape import tapes_of
from lazyarr.graph.views import broadcast_to, flip
from lazyarr.interop.oversize import is_too_large
from lazyarr.ops import lookups, masks, regenerate
from lazyarr.ops.creation import iota
from lazyarr.ops.elementwise import clip, where
from lazyarr.ops.keys import Lookup, Selection, index_array, select
from lazyarr.runtime.cell import empty_node, in_buffer
from lazyarr.runtime.sources import is_streamed
from lazyarr.scheduler.operations import INDEX, DType, native
from lazyarr.scheduler.origin import Origin
from lazyarr.scheduler.primitives import Gather, Update
from lazyarr.scheduler.window import Shape, Window

_NARROW = numpy.dtype("int32")


def read(x: Array, key: Any) -> Any:
    """An element is NumPy's own scalar, unless a derivative needs it."""
    if type(key) is Array and key.ndim and x.size and _is_mask_of(x, key) and _selects_too_much(x, key):
        return masks.selected(x, key, caller("getitem", 1))
    selection = select(x, key)
    if selection.lookups:
        part = _gather(x, selection, caller("getitem", 1), lookups_outermost=True)
    else:
        part = view(x, selection.window)
    if part.ndim or not selection.is_element:
        return as_array(part)
    return as_scalar(part) if tapes_of([x._cell.node]) else part._scalar()


def write(x: Array, key: Any, value: ArrayLike) -> None:
    writing.check_writable(x, "setitem")
    origin = caller("setitem", 1)
    if _is_mask_of(x, key):
        if not (ndim := numpy.ndim(value)):  # how many places are true does not matter
            mask = asarray(key, device=x._cell.node.device)[(..., *[None] * (x.ndim - key.ndim))]
            writing.assign_where(x, mask, asarray(value, x.dtype), origin)
            return
        if key.ndim == x.ndim and ndim > 1:
            raise TypeError(
                "setitem: NumPy boolean array indexing assignment requires a 0 or 1-dimensional input, "
                f"input has {ndim} dimensions"
            )
    selection = select(x, key)
    if selection.is_element and not selection.lookups and type(value) not in arguments.NUMBERS and numpy.ndim(value):
        raise ValueError("setitem: setting an array element with a sequence")
    if not any(lookup.indices.ndim for lookup in selection.lookups):  # to NumPy, a 0-d index is an integer
        check_element(value, x.dtype, origin[2])
    if selection.lookups:
        _scatter(x, selection, value, origin)
    else:
        writing.assign(x._cell, selection.window, value, origin)


def combine(ufunc: numpy.ufunc, x: Array, key: Any, value: ArrayLike) -> None:
    """`ufunc.at(x, key, value)`."""
    origin, values, selection = caller(ufunc.__name__), asarray(value), select(x, key)
    writing.check_writable(x, origin[2])
    if not selection.lookups or (values.dtype.kind == "c" and x.dtype.kind != "c"):
        raise arguments.Unsupported("at: only index arrays are lazy")
    ufunc.at(numpy.empty(0, x.dtype), [], numpy.empty(0, values.dtype))  # which checks the dtypes
    if ufunc is numpy.add and values.dtype != x.dtype and _adds_alike_when_cast(value, values.dtype, x.dtype):
        values = values.astype(x.dtype)  # which lets a kernel do it
    _scatter(x, selection, values, origin, ufunc)


def _adds_alike_when_cast(value: ArrayLike, given: DType, wanted: DType) -> bool:
    """NumPy adds in a common dtype. Integers wrap alike in any, and a sum of two floats may be rounded twice."""
    common = numpy.result_type(given, wanted)
    if common == native(wanted) or (common.kind in "iu" and wanted.kind in "iu"):
        return True
    if wanted.kind not in "fc" or not isinstance(value, int | float):
        return False
    with quiet():
        return bool(wanted.type(value).item() == value)


def _scatter(
    x: Array, selection: Selection, value: ArrayLike, origin: Origin, ufunc: numpy.ufunc | None = None
) -> None:
    window, order = _locate(selection, origin)
    source = writing.fitted(value, window.shape, x.dtype, origin[2])
    moved_by, may_fail = _moves(selection, origin)
    if may_fail or is_streamed(moved_by._cell.node):
        moved_by.eval()  # a later error would cost the array its value
    if window.size:
        if ufunc is None and selection.window.size == 1 and source.size > 1:
            order, backwards = _writing_order(selection, source, window.shape)
            if backwards:
                source, moved_by = (flip(broadcast_to(each, window.shape), backwards) for each in (source, moved_by))
        parents = [node_of(each, origin, window.shape, order) for each in (source, moved_by)]
        writing.scatter(x._cell, Update(window.pick(order), ufunc), parents[0], parents[1], origin)


def _writing_order(selection: Selection, source: Array, shape: Shape) -> tuple[Order, tuple[int, ...]]:
    """The order of NumPy's walk, and the axes that it takes backwards; of the writes to an element, the last stays.

    With nothing but lookups it follows the memory of the indices and the values, unless there is one list of indices.
    """
    if len(selection.lookups) == selection.lookups[0].indices.ndim == 1:
        return tuple(range(len(shape))), ()
    layouts = [source._layout.broadcast(shape), *_index_layouts(selection, shape)]
    strides = zip(*(layout.strides for layout in layouts), strict=True)
    return common_order(layouts), tuple(axis for axis, each in enumerate(strides) if min(each) < 0 and max(each) <= 0)


def _index_layouts(selection: Selection, shape: Shape) -> list[Window]:
    after = (..., *[None] * (len(selection.window.shape) - selection.place))
    return [lookup.indices[after]._layout.broadcast(shape) for lookup in selection.lookups]


def _is_mask_of(x: Array, key: Any) -> bool:
    return isinstance(key, Array | numpy.ndarray) and key.dtype == bool and key.shape == x.shape[: key.ndim]


def _selects_too_much(x: Array, mask: Array) -> bool:
    """For the indices of its true places to be held."""
    nbytes = mask.size * mask.ndim * INDEX.itemsize
    return not x._cell.node.marks and (is_too_large(x, nbytes) or is_too_large(mask, nbytes))


def take(
    a: ArrayLike, indices: ArrayLike, axis: int | None = None, out: Array | None = None, mode: str = "raise"
) -> Array:
    x = asarray(a).reshape(-1) if axis is None else asarray(a)
    axis = arguments.axis("take", 0 if axis is None else axis, x.ndim)
    index = index_array(indices)
    if index.dtype.kind in "fc":
        raise TypeError(f"take: indices must be integers, not {index.dtype}")
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"take: mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    index = index.astype(INDEX, copy=False)
    if mode != "raise":
        index = index % x.shape[axis] if mode == "wrap" else clip(index, 0, x.shape[axis] - 1)
    checked = lookups.inside(x, key := (slice(None),) * axis + (index,), "take")
    return writing.deliver(_take(x, key) if checked is None else _take_inside(x, checked), out, caller("take", 1))


def _take(x: Array, key: tuple[Any, ...]) -> Array:
    return _gather(x, select(x, key), caller("take", 1), lookups_outermost=False)


_take_inside = lookups.trusting(_take, "stored arrays")


def _gather(x: Array, selection: Selection, origin: Origin, lookups_outermost: bool) -> Array:
    window, order = _locate(selection, origin)
    moved_by, may_fail = _moves(selection, origin)
    if not window.size:
        if may_fail:
            moved_by.eval()  # nothing else would ever check the indices
        return result(empty_node(window.shape, x.dtype))
    if moved_by.ndim > 1 and moved_by.size == window.size:  # with nothing but lookups, NumPy keeps their order
        order = common_order(_index_layouts(selection, window.shape))
    return gathered(x, window, moved_by, order if lookups_outermost else tuple(range(len(order))), origin)


def counter(x: Array, span: range, axis: int) -> Array:
    """Positions along an axis, to find moves from. They are narrow where they can be, which halves that work."""
    is_small = 4 * (x._cell.node.size + len(span)) < 1 << 31
    line = iota(len(span))
    line = result(cast_node(line._cell.node, _NARROW, caller("arange"))) if is_small else line
    return (line + span.start if span.start else line)[(..., *[None] * (x.ndim - 1 - axis))]


def gathered(x: Array, window: Window, moved_by: Array, order: Order, origin: Origin) -> Array:
    """A window onto the array's cell, each element of it moved to a place that is known to be inside."""
    return run_in_place(partial(_gathered, window, order, origin), x, moved_by)


def _gathered(window: Window, order: Order, origin: Origin, x: Array, moved_by: Array) -> Array:
    generated = regenerate.gather(x._cell.node, window, moved_by, origin)
    if generated is not None:
        node = placed_node(node_of(generated, origin, window.shape, order), x._cell.node.device, origin)
    else:
        region = window.pick(order)
        parents = (in_buffer(x._cell.node), node_of(moved_by, origin, window.shape, order))
        node = Node(Gather(region), parents, region.shape, x.dtype, origin)
        note_summary(node)
    return result_in_order(node if window.shape else native_node(node, origin), window.shape, order)


def _locate(selection: Selection, origin: Origin) -> tuple[Window, Order]:
    """The window from which the lookups move the selected elements, and NumPy's order for those."""
    (shape, strides, offset), _, place, _ = selection
    try:
        found = arguments.broadcast(origin[2], [lookup.indices.shape for lookup in selection.lookups])
    except ValueError as error:
        raise IndexError(str(error)) from None
    if len(shape) + len(found) > arguments.MAX_RANK:
        raise arguments.too_many_axes(origin[2], IndexError)
    if prod(shape + found) > arguments.MAX_SIZE:
        arguments.shape(origin[2], shape[:place] + found + shape[place:])
    window = Window(
        shape[:place] + found + shape[place:], strides[:place] + (0,) * len(found) + strides[place:], offset
    )
    others = [axis if axis < place else axis + len(found) for axis in order_like(selection.window, "K")]
    return window, (*range(place, place + len(found)), *others)


def _moves(selection: Selection, origin: Origin) -> tuple[Array, bool]:
    """How far the lookups move each element, and whether evaluating that may yet find a bad index."""
    are_followed = all(lookup.indices.size for lookup in selection.lookups)
    terms, may_fail = [], False
    for lookup in selection.lookups:
        positions = lookup.indices
        if not lookup.is_inside and (are_followed or not positions.ndim):  # to NumPy, a 0-d one is an integer
            positions, is_checked_later = _positions(lookup, origin)
            may_fail |= is_checked_later
        positions = positions if positions.dtype == INDEX else positions.astype(INDEX)
        terms.append(positions if lookup.stride == positions.ndim == 1 else positions * lookup.stride)
    moved_by = as_array(sum(terms[1:], terms[0]))
    return moved_by[(..., *[None] * (len(selection.window.shape) - selection.place))], may_fail


def _positions(lookup: Lookup, origin: Origin) -> tuple[Array, bool]:
    """The checked indices, counted from the start of their axis; and whether their kernel checks them too."""
    indices, axis, extent, _, _ = lookup
    if not extent:
        raise IndexError(f"{origin[2]}: every index is out of bounds for axis {axis} with size 0")
    if not numpy.can_cast(indices.dtype, INDEX):
        indices = indices.astype(INDEX)  # which wraps, as NumPy's cast does
    allowed = intervals.Interval(-extent, extent - 1)
    indices, found, is_certain = intervals.enclosed(indices, allowed, origin)
    if found and not allowed.holds(found):
        bad = found.high if found.high >= extent else found.low
        raise IndexError(f"{origin[2]}: index {bad} is out of bounds for axis {axis} with size {extent}")
    if not found or not is_certain:
        operands = [indices, constant(INDEX.type(extent)), constant(INDEX.type(axis))]
        return record_map(MAPS["checked_index"], operands, [INDEX] * 4, origin), True
    if found.low < 0:
        indices = indices.astype(INDEX, copy=False)
        indices = where(indices < 0, indices + extent, indices)
    return indices, False


def _assign(part: Array, value: ArrayLike) -> None:
    origin = caller("setitem", 1)
    check_element(value, part.dtype, origin[2])
    writing.assign(part._cell, part._layout, value, origin)


define_assignment(Gate(_assign, templates="any operands"))


def add_into(target: Array, window: Window, values: Array, moved_by: Array | None = None) -> None:
    """The window is onto the target's cell. It may overlap itself, and each element may be moved."""
    if not window.size:
        return
    if moved_by is None and not window.overlaps:
        part = view(target, window)
        part[...] = part + values
        return
    origin, order = caller("add"), tuple(range(len(window.shape)))
    if moved_by is None:  # a long run of neighbours goes last, where it is added as vectors
        order = tuple(sorted(order, key=lambda axis: (-abs(window.strides[axis]), window.shape[axis])))
    moves = constant(INDEX.type(0)) if moved_by is None else moved_by
    value, move = (node_of(each, origin, window.shape, order) for each in (values.astype(target.dtype), moves))
    writing.scatter(target._cell, Update(window.pick(order), numpy.add), value, move, origin)
