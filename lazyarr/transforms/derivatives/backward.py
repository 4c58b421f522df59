"""The rule of each kind of node: given its cotangent, it records those of its parents as more graph."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from math import prod
from typing import Any

import numpy

from lazyarr.core import Cell, Mark
from lazyarr.core.callers import caller
from lazyarr.graph.array import Array
from lazyarr.graph.recording import node_of, view
from lazyarr.graph.views import broadcast_to, expand_dims, flip, moveaxis
from lazyarr.graph.writing import scatter
from lazyarr.ops.creation import arange, empty, zeros
from lazyarr.ops.elementwise import where
from lazyarr.ops.indexing import add_into, gathered
from lazyarr.ops.mathematical import conjugated, real
from lazyarr.runtime import flush
from lazyarr.scheduler.origin import site
from lazyarr.scheduler.primitives import Gather, Library, Map, Primitive, Reduce, Update, View
from lazyarr.scheduler.window import Window, covers
from lazyarr.transforms.derivatives import library_derivatives, map_derivatives, sliding_derivatives
from lazyarr.transforms.derivatives.library_derivatives import others_product
from lazyarr.transforms.derivatives.map_derivatives import needed


class Sums:
    """The cotangent of each mark so far."""

    def __init__(self) -> None:
        self.arrays: dict[Mark, Array] = {}

    def add(self, mark: Mark | None, g: Array | None) -> None:
        """`g` has the mark's shape; or any, for a 0-d operand of a map."""
        if mark is None or g is None:
            return
        g = real(g) if mark.dtype.kind != "c" else g
        g = (g if g.shape == mark.shape else g.sum()).astype(mark.dtype, copy=False)
        self.arrays[mark] = self.arrays[mark] + g if mark in self.arrays else g

    def add_into(self, mark: Mark, window: Window, g: Array, moved_by: Array | None = None) -> None:
        total = _own(self.arrays[mark] if mark in self.arrays else zeros(mark.shape, mark.dtype))
        add_into(total, window, g, moved_by)
        self.arrays[mark] = total

    def pop(self, mark: Mark | None) -> Array | None:
        return self.arrays.pop(mark, None) if mark else None

    def store(self) -> None:
        flush.try_to_store(*(g._cell.node for g in self.arrays.values()))


def apply_rule(mark: Mark, g: Array, sums: Sums) -> None:
    if callable(mark.op):
        mark.op(g, sums)
    else:
        _RULES.get(type(mark.op), _refuse)(mark, g, sums)


@lru_cache(maxsize=4096)
def needs(op: Primitive, marked: tuple[bool, ...]) -> Any:
    """See `Tape`."""
    if type(op) not in _RULES or (isinstance(op, Map | Library) and not _rules_of(op)):
        return NotImplemented
    if isinstance(op, Map | Library):
        chosen = [rule for rule, is_marked in zip(_rules_of(op), marked, strict=False) if rule and is_marked]
        return {place for rule in chosen for place in needed(rule, len(marked))} if chosen else None
    if isinstance(op, Reduce):
        return () if op.name == "sum" else (0, 1)
    return {Gather: (1,), Update: (2,) if len(marked) == 3 else ()}.get(type(op), ())


def _rules_of(op: Map | Library) -> tuple[Any, ...]:
    if isinstance(op, Map):
        return map_derivatives.RULES.get(op.name, ())
    return library_derivatives.RULES.get(op.name) or sliding_derivatives.RULES.get(op.name, ())


def _own(x: Array) -> Array:
    """A C-ordered copy, all of a cell."""
    return Array(Cell(node_of(x, caller("copy"))))


def _value(mark: Mark, place: int) -> Array:
    node = mark.values[place]
    assert node is not None
    return Array(Cell(node))


def _refuse(mark: Mark, g: Array, sums: Sums) -> None:
    found = site(mark.origin)
    what, location = mark.op if mark.op and isinstance(mark.op, str) else found.call or "a step", found.location
    raise TypeError(f"grad: {what} has no derivative (recorded at {location}); use custom_vjp or stop_gradient")


def _by_table(mark: Mark, g: Array, sums: Sums) -> None:
    op, rules = mark.op, _rules_of(mark.op)
    turned = conjugated if isinstance(op, Map) and op.name in map_derivatives.ANALYTIC else lambda x: x
    for rule, parent in zip(rules, mark.parents, strict=True):
        if rule and parent:
            options = {"shape": parent.shape, **dict(op.options)} if isinstance(op, Library) else {}
            found = rule(turned(g), *(_value(mark, place) for place in needed(rule, len(rules))), **options)
            sums.add(parent, None if found is None else turned(found))


def _of_view(mark: Mark, g: Array, sums: Sums) -> None:
    (parent,), window = mark.parents, mark.op.window
    assert parent is not None
    repeated = tuple([axis for axis, stride in enumerate(window.strides) if not stride and window.shape[axis] > 1])
    g, window = g.sum(repeated, keepdims=True) if repeated else g, window.unbroadcast
    if covers(window, prod(parent.shape)):  # then it has an inverse, which fuses
        g = flip(g, [axis for axis, stride in enumerate(window.strides) if stride < 0])
        sums.add(
            parent, g.transpose(numpy.argsort([-abs(each) for each in window.strides]).tolist()).reshape(parent.shape)
        )
    else:
        sums.add_into(parent, window, g)


def _of_reduction(mark: Mark, g: Array, sums: Sums) -> None:
    (parent,), axes = mark.parents, mark.op.axes
    assert parent is not None
    g = expand_dims(g, axes)
    if mark.op.name == "prod":
        ends = range(-len(axes), 0)
        rows = moveaxis(_value(mark, 0), axes, ends)
        others = others_product(rows.reshape(*mark.shape, -1), -1).reshape(rows.shape)
        g = g * conjugated(moveaxis(others, ends, axes))
    elif mark.op.name != "sum":  # equal extremes share it
        x = _value(mark, 0)
        is_extreme = (x == expand_dims(_value(mark, 1), axes)) | (x != x)
        g = where(is_extreme, g / is_extreme.sum(axes, real(g).dtype, keepdims=True), 0)
    sums.add(parent, broadcast_to(g, parent.shape))


def _of_gather(mark: Mark, g: Array, sums: Sums) -> None:
    assert mark.parents[0] is not None
    sums.add_into(mark.parents[0], mark.op.window, g, _value(mark, 1))


def _of_update(mark: Mark, g: Array, sums: Sums) -> None:
    (base, value, *moved), window, combine, origin = mark.parents, mark.op.window, mark.op.combine, caller("setitem")
    g = _own(g)
    if not moved:
        sums.add(value, _own(view(g, window)) if value else None)
        if base:
            view(g, window)[...] = 0
        sums.add(base, g)
        return
    if combine not in (None, numpy.add, numpy.subtract):
        _refuse(mark, g, sums)
    moved_by, order = _value(mark, 2), tuple(range(len(window.shape)))
    written = gathered(g, window, moved_by, order, origin)
    if combine is None:  # of several writes to one element, only the last counts
        numbers, last = arange(window.size).reshape(window.shape), _own(empty(mark.shape, int))
        scatter(last._cell, mark.op, node_of(numbers, origin), moved_by._cell.node, origin)
        written = where(gathered(last, window, moved_by, order, origin) == numbers, written, 0)
        scatter(g._cell, mark.op, node_of(zeros(window.shape, g.dtype), origin), moved_by._cell.node, origin)
    sums.add(value, -written if combine is numpy.subtract else written)
    sums.add(base, g)


_RULES: dict[type, Callable[[Mark, Array, Sums], None]] = {
    Map: _by_table,
    Library: _by_table,
    View: _of_view,
    Reduce: _of_reduction,
    Gather: _of_gather,
    Update: _of_update,
}
