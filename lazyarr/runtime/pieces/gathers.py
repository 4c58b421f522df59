"""A piece of any gather. Only its indices tell which rows of the array it needs, so those are evaluated first."""

from __future__ import annotations

from collections.abc import Callable
from math import prod

import numpy

from lazyarr.core import Node, Scalar
from lazyarr.runtime.cell import copied_node
from lazyarr.runtime.pieces.regions import Region, joined, made, part_in, reading, same_op, viewed
from lazyarr.runtime.sources import READ
from lazyarr.scheduler.boxes import Box, all_of, extents, leading_axis, replaced, volume, within
from lazyarr.scheduler.operations import INDEX, NDArray
from lazyarr.scheduler.primitives import Gather, Map
from lazyarr.scheduler.window import Window

MAX_RUNS = 8  # of an array that is computed
GAP_BYTES = 256  # between two rows, that are rather read than skipped

# The least and the greatest value in each row along an axis, of a box of a node.
Extremes = Callable[[Node, Box, int], tuple[NDArray, NDArray]]


def region(node: Node, box: Box, cuts_array: bool, extremes: Extremes | None) -> Region:
    """Without `extremes`, the rows are guessed, for an estimate."""
    assert isinstance(node.op, Gather)
    (array, moves), window = node.parents, within(node.op.window, box)
    moves_box = box if moves.shape else ()
    if not cuts_array or not box:
        return same_op(node, box, [all_of(array.shape), moves_box], Gather(window))
    axis, own_axis = leading_axis(array.shape), leading_axis(node.shape)
    rows, row_size = array.shape[axis], prod(array.shape[axis + 1 :])
    shifts = numpy.zeros(1, INDEX)
    if extremes is None:
        count = min(rows, -(-volume(box) // row_size))  # a piece that needs more is done by halves
        runs = [range(start := min(box[own_axis][0], rows - count), start + count)]
    else:
        row = window.pick([each for each in range(len(box)) if each != own_axis]).span
        starts = numpy.arange(len(box[own_axis])) * window.strides[own_axis]
        reach = zip(extremes(moves, moves_box, own_axis), (row[0], row[-1]), strict=True)
        first, last = (numpy.clip((starts + moved + end) // row_size, 0, rows - 1) for moved, end in reach)
        runs, shifts = runs_over(first, last, len(first) if array.op is READ else MAX_RUNS, array.nbytes // rows)
    boxes = [replaced(all_of(array.shape), axis, run) for run in runs]
    part = part_in(array, boxes)

    def build(moved: Node, *parts: Node) -> Node:
        shape, shift = extents(box), shifts * row_size + window.offset
        line = Window(shape, tuple([int(each == own_axis) for each in range(len(box))]))
        added = Scalar(shift[0]) if len(runs) == 1 else viewed(copied_node(shift, INDEX), line)
        moved = made(moves, Map("add"), [made(moves, Map("cast"), [moved], moved.shape, INDEX), added], shape, INDEX)
        compact = reading(array, part) if part else joined(array, parts, axis)
        return made(node, Gather(window._replace(offset=0)), [compact, moved], shape)

    return Region(box, [(moves, moves_box), *((array, each) for each in boxes if not part)], build, part)


def runs_over(first: NDArray, last: NDArray, most: int, row_bytes: int) -> tuple[list[range], NDArray]:
    """Runs of rows that hold each stretch from `first` to `last`; and how far each moves when the runs are joined."""
    order = numpy.argsort(first, kind="stable")
    starts, stops = first[order], numpy.maximum.accumulate(last[order]) + 1
    gaps = starts[1:] - stops[:-1]
    cuts = numpy.flatnonzero(gaps * row_bytes > GAP_BYTES)
    cuts = numpy.sort(cuts[numpy.argsort(-gaps[cuts])[: most - 1]])
    starts, stops = starts[numpy.append(0, cuts + 1)], stops[numpy.append(cuts, -1)]
    shifts = numpy.cumsum(stops - starts) - stops
    return list(map(range, starts.tolist(), stops.tolist())), shifts[numpy.searchsorted(starts, first, "right") - 1]
