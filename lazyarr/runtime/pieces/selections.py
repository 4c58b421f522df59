"""Which rows of a larger value a target is made from. The groups of a `groupby` can then share one pass over it."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy

from lazyarr.core import Node
from lazyarr.runtime.pieces import lookups
from lazyarr.scheduler.boxes import all_of
from lazyarr.scheduler.primitives import Map, View
from lazyarr.scheduler.window import coordinates


class Selection(NamedTuple):
    """Position `i` along a target's `axis` comes from `rows[i]` of so many, which ascend and are in chunks of `grain`.

    It only says which piece computes which part, so a wrong guess costs time and never a value.
    """

    axis: int
    rows: Any  # a range, or an array
    extent: int
    grain: int

    def own(self, part: range) -> range:
        return range(bisect_left(self.rows, part.start), bisect_left(self.rows, part.stop))


def traced(
    node: Node, axis: int, streamed: Collection[Node], lines: dict[Node, lookups.Lines]
) -> tuple[Any, Node, int] | None:
    """An axis through maps, views and gathers: its rows, and the node and the axis at which that ends."""
    rows: Any = range(node.shape[axis])
    while True:
        op, parents = node.op, [each for each in node.parents if each in streamed]
        if isinstance(op, Map) and (alike := [each for each in parents if each.shape == node.shape]):
            node = min(alike, key=lambda each: isinstance(each.op, View) and each.op.window.repeats)
            continue
        if not parents or not (isinstance(op, View) or node in lines):
            return rows, node, axis
        window, steps = (
            (op.window, {}) if isinstance(op, View) else lookups.picked(node, all_of(node.shape), lines[node])
        )
        along = coordinates(window, parents[0].shape)
        moving = [place for place, index in enumerate(along or ()) if index.strides[axis]]
        moving = numpy.flatnonzero(steps[axis].any(1)).tolist() if axis in steps else moving
        if not along or len(moving) != 1:
            return rows, node, axis
        start, stride = along[moving[0]].offset, along[moving[0]].strides[axis]
        if axis in steps:
            rows = start + steps[axis][moving[0]][rows]
        elif isinstance(rows, range):
            rows = range(start + rows.start * stride, start + rows.stop * stride, rows.step * stride)
        else:
            rows = start + rows * stride
        if rows.step < 0 if isinstance(rows, range) else (numpy.diff(rows) < 0).any():
            return None
        node, axis = parents[0], moving[0]
