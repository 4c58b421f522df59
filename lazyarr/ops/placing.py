"""Adding values into a window of an array: the transpose of taking a view or a gather."""

from __future__ import annotations

import numpy

from lazyarr.core.callers import caller
from lazyarr.graph import writing
from lazyarr.graph.array import Array
from lazyarr.graph.recording import constant, node_of, view
from lazyarr.scheduler.operations import INDEX
from lazyarr.scheduler.primitives import Update
from lazyarr.scheduler.window import Window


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
