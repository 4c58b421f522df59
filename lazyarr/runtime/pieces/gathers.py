"""A piece of any gather. Only its indices tell which rows of the array it needs, so those are evaluated first."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import NamedTuple

import numpy

from lazyarr.core import Node, Scalar
from lazyarr.runtime.cell import copied_node, in_buffer
from lazyarr.runtime.chunking import slabs
from lazyarr.runtime.pieces.regions import (
    Region,
    as_it_is,
    joined,
    made,
    part_in,
    reading,
    same_op,
    seen_through,
    viewed,
)
from lazyarr.runtime.runner import OverLimit
from lazyarr.runtime.small import blamed
from lazyarr.runtime.sources import READ
from lazyarr.scheduler.boxes import Box, all_of, extents, leading_axis, replaced, volume, within
from lazyarr.scheduler.operations import INDEX, NDArray
from lazyarr.scheduler.primitives import Gather, Map, Reduce
from lazyarr.scheduler.table import format_bytes
from lazyarr.scheduler.window import Shape, Window

MAX_RUNS = 8  # of an array that is computed
GAP_SHARE = 128  # rows are read rather than skipped if they take up to one part in so many of the usual piece
SWEEP_BYTES = 48  # for each element of a piece that is gathered block by block


class Evaluator(NamedTuple):
    """`values` computes some regions, within the `allowance`."""

    values: Callable[[Sequence[Region]], list[NDArray]]
    allowance: int


def region(node: Node, box: Box, whole_bytes: int, evaluator: Evaluator | None) -> Region:
    """An array of up to `whole_bytes` is taken whole. Without an `evaluator`, the rows are guessed, for an estimate."""
    assert isinstance(node.op, Gather)
    (array, moves), window = node.parents, within(node.op.window, box)
    moves_box = box if moves.shape else ()
    if not is_cut(array, whole_bytes):
        return same_op(node, box, [all_of(array.shape), moves_box], Gather(window))
    block = slabs(array.shape, max(1, whole_bytes // (2 * array.dtype.itemsize)))
    if not box or prod(block) < array.size // array.shape[leading_axis(array.shape)]:  # not even one row
        return _swept(node, box, block, evaluator)
    axis, own_axis = leading_axis(array.shape), leading_axis(node.shape)
    rows, row_size = array.shape[axis], prod(array.shape[axis + 1 :])
    shifts = numpy.zeros(1, INDEX)
    if evaluator is None:
        count = min(rows, -(-volume(box) // row_size))  # a piece that needs more is done by halves
        runs = [range(start := min(box[own_axis][0], rows - count), start + count)]
    else:
        row = window.pick([each for each in range(len(box)) if each != own_axis]).span
        starts = numpy.arange(len(box[own_axis])) * window.strides[own_axis]
        reach = zip(_extremes(moves, moves_box, own_axis, evaluator), (row[0], row[-1]), strict=True)
        first, last = (numpy.clip((starts + moved + end) // row_size, 0, rows - 1) for moved, end in reach)
        most = len(first) if array.op is READ else MAX_RUNS
        runs, shifts = runs_over(first, last, most, array.nbytes // rows, whole_bytes)
        if sum(map(len, runs)) * row_size > max(2 * prod(block), 4 * volume(box)):
            return _swept(node, box, block, evaluator)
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


def is_cut(array: Node, whole_bytes: int) -> bool:
    return not array.stored and array.nbytes > whole_bytes and bool(array.shape)


def _extremes(node: Node, box: Box, axis: int, evaluator: Evaluator) -> list[NDArray]:
    """The least and the greatest value in each row along an axis."""
    region, others = as_it_is(node, box), tuple([each for each in range(len(box)) if each != axis])
    if not others or not box:
        return evaluator.values([region]) * 2

    def reduced(name: str, x: Node) -> Node:
        return made(node, Reduce(name, others), [x], (len(box[axis]),))

    return evaluator.values([region._replace(build=partial(reduced, name)) for name in ("min", "max")])


def _swept(node: Node, box: Box, block: Shape, evaluator: Evaluator | None) -> Region:
    """For scattered indices: it goes once through the blocks of the array that they meet, and is computed now."""
    assert isinstance(node.op, Gather)
    (array, moves), window = node.parents, within(node.op.window, box)
    moves_box = box if moves.shape else ()
    if evaluator is None:
        return same_op(node, box, [all_of(block), moves_box], Gather(Window(window.shape, (0,) * len(box))))
    if (needed := SWEEP_BYTES * volume(box)) > evaluator.allowance // 2:
        raise blamed(node.origin, node.label, OverLimit(f"its indices need {format_bytes(needed)}"))
    lines = numpy.ix_(*(numpy.arange(n) * stride for n, stride in zip(window.shape, window.strides, strict=True)))
    moved = evaluator.values([as_it_is(moves, moves_box)])[0].astype(INDEX, copy=False)
    places = numpy.ravel(sum(lines, moved + window.offset))
    order, values, start = places.argsort(), numpy.empty(len(places), node.dtype), 0
    places = places[order]
    while start < len(places):
        stop = int(places.searchsorted(places[start] + prod(block)))
        span = range(int(places[start]), int(places[stop - 1]) + 1)
        run = seen_through(array, (span,), array, Window((len(span),), (1,), span.start))
        values[order[start:stop]] = evaluator.values([run])[0].reshape(-1)[places[start:stop] - span.start]
        start = stop
    return Region(box, [], lambda: in_buffer(copied_node(values.reshape(window.shape), node.dtype)))


def runs_over(
    first: NDArray, last: NDArray, most: int, row_bytes: int, whole_bytes: int
) -> tuple[list[range], NDArray]:
    """Runs of rows that hold each stretch from `first` to `last`; and how far each moves when the runs are joined."""
    order = numpy.argsort(first, kind="stable")
    starts, stops = first[order], numpy.maximum.accumulate(last[order]) + 1
    gaps = starts[1:] - stops[:-1]
    cuts = numpy.flatnonzero(gaps * row_bytes * GAP_SHARE > whole_bytes)
    cuts = numpy.sort(cuts[numpy.argsort(-gaps[cuts])[: most - 1]])
    starts, stops = starts[numpy.append(0, cuts + 1)], stops[numpy.append(cuts, -1)]
    shifts = numpy.cumsum(stops - starts) - stops
    return list(map(range, starts.tolist(), stops.tolist())), shifts[numpy.searchsorted(starts, first, "right") - 1]
