"""Views at a place that is known only when a compiled function runs, such as `x[i]` and `x[i : i + 32]`."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy

from lazyarr.arrays.array import Access, Array
from lazyarr.arrays.layout import common_order, laid_out
from lazyarr.arrays.recording import MAPS, constant, node_of, record_map
from lazyarr.arrays.run_time import Number, derived, pinned, value_of
from lazyarr.running.cell import Cell, in_buffer
from lazyarr.scheduler.graph import Node
from lazyarr.scheduler.operations import INDEX
from lazyarr.scheduler.origin import Origin, caller
from lazyarr.scheduler.primitives import Gather, Update
from lazyarr.scheduler.window import Window, whole


class MovedCell(Cell):
    """A window onto another cell, moved on by a pending number. Each sees what is written to the other."""

    __slots__ = ("_latest", "_moves", "_origin", "_region", "_whole")

    def __init__(self, whole: Cell, region: Window, moves: Node, origin: Origin) -> None:
        self._whole, self._region, self._moves, self._origin = whole, region, moves, origin
        self._latest: tuple[Node, Node] | None = None

    @property
    def node(self) -> Node:
        base = self._whole.node
        if self._latest is None or self._latest[0] is not base:
            parents = in_buffer(base), self._moves
            self._latest = base, Node(Gather(self._region), parents, self._region.shape, base.dtype, self._origin)
        return self._latest[1]

    @node.setter
    def node(self, part: Node) -> None:
        base = in_buffer(self._whole.node)
        self._whole.node = Node(Update(self._region), (base, part, self._moves), base.shape, base.dtype, self._origin)
        self._latest = self._whole.node, part


def split(x: Array, key: Any) -> tuple[Any, Array | None]:
    """A key of plain numbers, and how far its elements are moved at run time, if they are."""
    items = list(key) if isinstance(key, tuple) else [key]
    if not any(isinstance(item.start if type(item) is slice else item, Number | Array) for item in items):
        return key, None
    places = [place for place, item in enumerate(items) if item is not None and item is not ...]
    if not x.size or len(places) > x.ndim or not all(map(_is_basic, (items[place] for place in places))):
        return key, None
    gap = next((place for place, item in enumerate(items) if item is ...), len(items))
    moves: list[Any] = []
    for number, place in enumerate(places):
        axis, item = number if place < gap else number + x.ndim - len(places), items[place]
        extent, stride = x.shape[axis], x._layout.strides[axis]
        if type(item) is Number:
            items[place] = 0
            moves.append(derived(partial(_move, extent, stride), item))
        elif isinstance(item, Array) and not item.evaluated:
            items[place], operands = 0, [item, constant(INDEX.type(extent)), constant(INDEX.type(axis))]
            moves.append(record_map(MAPS["checked_index"], operands, [INDEX] * 4, caller("getitem")) * stride)
        elif type(item) is slice and type(item.start) is Number and not isinstance(item.stop, Array):
            span = derived(partial(_span, extent, pinned(item.step)), item.start, item.stop)
            items[place] = slice(item.start.value, value_of(item.stop), value_of(item.step))
            if derived(len, span, pins=True):
                moves.append(derived(partial(_shift, value_of(span).start, stride), span))
    terms = [each.as_array(INDEX.type) if type(each) is Number else each for each in moves]
    if not any(isinstance(term, Array) for term in terms):
        return key, None
    return tuple(items), sum(terms[1:], terms[0])


def moved(x: Array, window: Window, moves: Array, origin: Origin) -> Array:
    if not window.size:
        return x._view(window)
    order = common_order([window])
    cell = MovedCell(x._cell, window.pick(order), node_of(moves, origin, window.shape, order), origin)
    own = laid_out(window.shape, order)
    return Array(cell, None if own == whole(cell.node.shape) else own, x._access)


def _is_basic(item: Any) -> bool:
    if isinstance(item, Array):
        return item._access is Access.SCALAR and item.dtype.kind in "iu"
    return type(item) is slice or (isinstance(item, int | numpy.integer) and not isinstance(item, bool))


def _move(extent: int, stride: int, index: int) -> int:
    return range(extent)[operator.index(index)] * stride


def _span(extent: int, step: int | None, start: int, stop: int | None) -> range:
    return range(extent)[start:stop:step]


def _shift(recorded: int, stride: int, span: range) -> int:
    return (span.start - recorded) * stride
