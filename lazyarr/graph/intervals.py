"""Between which bounds an integer array lies: known from how it was made, or else measured.

Kernels follow an index unchecked on the strength of this, so an interval may be too wide, and never too narrow.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import cache, partial
from math import prod
from typing import NamedTuple

import numpy

from lazyarr.core import Cell, Node, Scalar, graph_lock
from lazyarr.graph.array import Array
from lazyarr.graph.layout import common_order
from lazyarr.graph.recording import native_node, node_of, result_in_order
from lazyarr.runtime import capture, flush
from lazyarr.runtime.cell import view_node
from lazyarr.runtime.elements import element, export
from lazyarr.runtime.sources import is_streamed, reads_too_much_to_hold
from lazyarr.runtime.ways import evaluate
from lazyarr.scheduler.operations import POSITIONAL, DType
from lazyarr.scheduler.origin import Origin
from lazyarr.scheduler.primitives import INPUT, IOTA, Gather, Library, Map, Primitive, Reduce, View
from lazyarr.scheduler.program import HOST
from lazyarr.scheduler.window import Window, whole

MAX_DEPTH = 16  # operations that are looked back through
MAX_EXCESS = 4  # an array is measured for the sake of one up to so many times smaller


class Interval(NamedTuple):
    """Both ends belong to it."""

    low: int
    high: int

    def holds(self, other: Interval) -> bool:
        return self.low <= other.low and other.high <= self.high


class Enclosure(NamedTuple):
    """`array` is to take the place of the one that was asked about. One from files too large to hold has no interval.

    Unless it `is_certain`, a kernel must check again: computed anew, a float behind it may round otherwise, and
    borrowed memory may change against its owner's word.
    """

    array: Array
    interval: Interval | None
    is_certain: bool


@cache
def limits(dtype: DType) -> Interval:
    return Interval(0, 1) if dtype.kind == "b" else Interval(numpy.iinfo(dtype).min, numpy.iinfo(dtype).max)


def known(x: Array) -> Interval:
    """With no look at any array's data."""
    return _Inference(0).of(x._cell.node, x._window)


def enclosed(x: Array, wanted: Interval, origin: Origin) -> Enclosure:
    """The interval is inside the wanted one, which must hold 0, if the elements are. If not, an end is an element.

    The array is evaluated as a last resort.
    """
    if not x.size:
        return Enclosure(x, Interval(0, 0), is_certain=True)
    x = _apart(x, origin) if x._cell.node.is_shared else Array(Cell(x._cell.node), x._window, x._access)
    for measurable in (0, MAX_EXCESS * x.size):
        if wanted.holds(found := _Inference(measurable).of(x._cell.node, x._window)):
            return Enclosure(x, found, is_certain=True)
    if not x._cell.node.stored:
        if reads_too_much_to_hold(x._cell.node):
            return Enclosure(x, None, is_certain=False)
        x = _apart(x, origin)
        if is_streamed(x._cell.node) or x._cell.node.nbytes > flush.MAX_STORED_BYTES:
            return Enclosure(x, _reduced(x._cell.node, x._layout.unbroadcast, origin), is_certain=False)
        evaluate([x._cell.node])
    return Enclosure(x, _measured(x._cell.node, x._window, origin), is_certain=not x._cell.node.borrowed)


def _apart(x: Array, origin: Origin) -> Array:
    """The present value, without the rest of a much larger array that it is a part of."""
    if 2 * x.size > x._cell.node.size:
        return Array(Cell(x._cell.node), x._window, x._access)
    order = common_order([x._layout])
    return result_in_order(node_of(x, origin, order=order), x.shape, order)


class _Inference:
    """It measures the stored arrays that it meets, of up to so many elements."""

    def __init__(self, measurable: int) -> None:
        self._measurable = measurable
        self._found: dict[Node, Interval] = {}

    def of(self, node: Node, window: Window | None = None, depth: int = 0) -> Interval:
        with graph_lock:  # another thread may be storing it
            op, parents = node.op, node.parents
        if isinstance(node, Scalar):
            return Interval(int(node.value), int(node.value))
        if op is IOTA:
            span = window.span if window else range(node.size)
            return Interval(span.start, span.stop - 1)
        if op is INPUT:
            return self._of_stored(node, window)
        if node.interval:  # a template's placeholder, for indices that are checked before it is stamped out
            return Interval(*node.interval)
        if node not in self._found:
            widest = limits(node.dtype)
            made = self._of_pending(op, parents, depth + 1) if depth < MAX_DEPTH else None
            self._found[node] = made if made and widest.holds(made) else widest  # or it may have wrapped around
        return self._found[node]

    def _of_stored(self, node: Node, window: Window | None) -> Interval:
        if self._measurable and node.size and not node.borrowed and HOST in node.buffers:
            if node.interval or node.size <= self._measurable:
                return _measured(node, None, None)
            if window and window.size <= self._measurable:
                return _measured(node, window, None)
        return limits(node.dtype)

    def _of_pending(self, op: Primitive, parents: tuple[Node, ...], depth: int) -> Interval | None:
        of = partial(self.of, depth=depth)
        match op:
            case Map(name, None) if name in _RULES:
                operands = parents[_FIRST_OPERANDS.get(name, 0) :]
                if all(each.dtype.kind in "biu" for each in operands):
                    return _RULES[name](*map(of, operands))
            case View(window):
                return of(parents[0], window)
            case Gather() | Reduce("max" | "min") | Library("sort"):
                return of(parents[0])
            case Reduce(name, axes) if name == "sum" or name in POSITIONAL:
                count = prod(parents[0].shape[axis] for axis in axes)
                return Interval(*(count * end for end in of(parents[0]))) if name == "sum" else Interval(0, count - 1)
            case Library("compaction"):
                return of(parents[1])
            case Library("argsort", options):
                return Interval(0, parents[0].shape[dict(options)["axis"]] - 1)
            case Library("searchsorted"):
                return Interval(0, parents[0].size)
        return None


def _measured(node: Node, window: Window | None, origin: Origin | None) -> Interval:
    """Of a stored node. That of a whole one is kept in it, until the core writes to it."""
    if noted := capture.active():
        noted.note_evaluation([node])
    if window or node.borrowed:
        return _extremes(node, (window or whole(node.shape)).unbroadcast, origin)
    node.interval = found = node.interval or _extremes(node, whole(node.shape), origin)
    return Interval(*found)


def _extremes(node: Node, window: Window, origin: Origin | None) -> Interval:
    """The lower end may be 0 in place of the least element."""
    if origin and node.op is INPUT and HOST not in node.buffers:
        return _reduced(node, window, origin)
    data = export(node, window)
    # Read as unsigned, a negative number is greater than any other; so one pass is enough where there is none.
    greatest = int(data.view(data.dtype.str.replace("i", "u")).max())
    return Interval(0, greatest) if greatest <= limits(node.dtype).high else Interval(int(data.min()), int(data.max()))


def _reduced(node: Node, window: Window, origin: Origin) -> Interval:
    """By a kernel, which neither stores the value nor brings it to the host."""
    part, axes = native_node(view_node(node, window, origin), origin), tuple(range(len(window.shape)))
    evaluate(ends := [Node(Reduce(name, axes), (part,), (), part.dtype, origin) for name in ("min", "max")])
    return Interval(*(int(element(end, 0)) for end in ends))


def _by_corners(function: Callable[[int, int], int]) -> Callable[[Interval, Interval], Interval]:
    """For a function that is monotonic in each operand."""

    def rule(a: Interval, b: Interval) -> Interval:
        corners = [function(x, y) for x in a for y in b]
        return Interval(min(corners), max(corners))

    return rule


def _absolute(a: Interval) -> Interval:
    return Interval(0, max(-a.low, a.high))


def _masked(*operands: Interval) -> Interval | None:
    return min((Interval(0, each.high) for each in operands if each.low >= 0), default=None)


_RULES: dict[str, Callable[..., Interval | None]] = {
    "cast": lambda a: a,
    "negative": lambda a: Interval(-a.high, -a.low),
    "absolute": _absolute,
    "square": lambda a: Interval(0, _absolute(a).high ** 2),
    "add": _by_corners(operator.add),
    "subtract": _by_corners(operator.sub),
    "multiply": _by_corners(operator.mul),
    "minimum": _by_corners(min),
    "maximum": _by_corners(max),
    "floor_divide": lambda a, b: _by_corners(operator.floordiv)(a, b) if b.low > 0 else None,
    "right_shift": lambda a, b: _by_corners(operator.rshift)(a, b) if b.low >= 0 else None,
    "remainder": lambda divisor: Interval(min(divisor.low + 1, 0), max(divisor.high - 1, 0)),
    "bitwise_and": _masked,
    "where": lambda a, b: Interval(min(a.low, b.low), max(a.high, b.high)),
    "integer": lambda largest: Interval(0, largest.high),
}
_FIRST_OPERANDS = {"remainder": 1, "where": 1, "integer": -1}  # of those that a rule takes, unless it takes all
