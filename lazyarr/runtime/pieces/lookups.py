"""A piece of a gather whose indices are known, and each lie along one axis: `x[rows]`, `take`, `roll` or `pad`."""

from __future__ import annotations

from functools import reduce
from typing import NamedTuple

import numpy

from lazyarr.core import Node, ancestry
from lazyarr.runtime import small
from lazyarr.runtime.cell import copied_node
from lazyarr.runtime.elements import export
from lazyarr.runtime.pieces.gathers import runs_over
from lazyarr.runtime.pieces.regions import MAX_BOXES, Region, joined, made, part_in, reading, seen_through, viewed
from lazyarr.runtime.sources import READ
from lazyarr.scheduler.boxes import Box, extents, leading_axis, replaced, slices, under, volume, within
from lazyarr.scheduler.operations import INDEX, NDArray
from lazyarr.scheduler.primitives import INPUT, Gather, Map, View
from lazyarr.scheduler.program import HOST
from lazyarr.scheduler.window import Shape, Window, coordinates, located, whole

SMALL_BYTES = 1 << 16  # of indices that are worth evaluating under any limit


class Lines(NamedTuple):
    """An array of integers as a sum: of a number, and of a line along each of some axes."""

    constant: int
    along: dict[int, NDArray]

    def plus(self, other: Lines) -> Lines:
        shared = {axis: self.along[axis] + other.along[axis] for axis in self.along.keys() & other.along.keys()}
        return Lines(self.constant + other.constant, self.along | other.along | shared)


def lines_of(gather: Node, most_bytes: int) -> Lines | None:
    """Its moves, if they have that form. Small ones that read no source are evaluated for this."""
    return _lines(gather.parents[1], max(most_bytes, SMALL_BYTES)) if gather.shape else None


def _lines(node: Node, most_bytes: int) -> Lines | None:
    long = [axis for axis, extent in enumerate(node.shape) if extent > 1]
    if len(long) <= 1 and node.nbytes <= most_bytes:
        if not node.stored and not all(_is_at_hand(each, most_bytes) for each in ancestry([node])):
            return None
        for each in ancestry([node]):
            if not each.stored:
                small.compute(each)  # since a plan must compile nothing
        values = export(node, whole(node.shape)).reshape(-1).astype(INDEX, copy=False)
        return Lines(0, {long[0]: values}) if long else Lines(int(values[0]), {})
    is_widening = node.op == Map("cast") and numpy.can_cast(node.parents[0].dtype, node.dtype)
    if not (isinstance(node.op, View) or node.op == Map("add") or is_widening) or node.parents[0].dtype.kind != "i":
        return None
    terms = [lines for each in node.parents if (lines := _lines(each, most_bytes))]
    if len(terms) < len(node.parents):
        return None
    if isinstance(node.op, View):
        return _viewed(terms[0], node.op.window, node.parents[0].shape)
    return reduce(Lines.plus, terms)


def _is_at_hand(node: Node, most_bytes: int) -> bool:
    if node.op is INPUT:
        return HOST in node.buffers
    return node.stored or (node.op is not READ and node.nbytes <= most_bytes)


def _viewed(lines: Lines, window: Window, shape: Shape) -> Lines | None:
    if (indices := coordinates(window, shape)) is None:
        return None
    total = Lines(lines.constant, {})
    for line, index in ((line, indices[axis]) for axis, line in lines.along.items()):
        moving = [axis for axis, stride in enumerate(index.strides) if stride]
        if len(moving) > 1:
            return None
        parts = {axis: line[index.offset :: index.strides[axis]][: window.shape[axis]] for axis in moving}
        total = total.plus(Lines(0 if moving else int(line[index.offset]), parts))
    return total


def picked(node: Node, box: Box, lines: Lines) -> tuple[Window, dict[int, NDArray]]:
    """The box as a window onto the array; and for each axis that has no stride, how it moves along the array's."""
    assert isinstance(node.op, Gather)
    window, shape = within(node.op.window, box), node.parents[0].shape
    parts = {axis: line[slices(box)[axis]] for axis, line in lines.along.items()}
    start, strides = window.offset + lines.constant + sum(int(part[0]) for part in parts.values()), [*window.strides]
    steps = {}
    for axis, part in parts.items():
        moved = part - part[0] + numpy.arange(len(part)) * strides[axis]
        strides[axis] = int(moved[1]) if len(part) > 1 and (numpy.diff(moved) == moved[1]).all() else 0
        if not strides[axis] and moved.any():
            places = numpy.array(numpy.unravel_index(start + moved, shape))
            steps[axis] = places - places[:, :1]
    return Window(window.shape, tuple(strides), start), steps


def region(node: Node, box: Box, lines: Lines, whole_bytes: int) -> Region | None:
    """None if the axes of the piece do not move along the array's each by itself."""
    array, (window, steps) = node.parents[0], picked(node, box, lines)
    if not steps:
        return seen_through(node, box, array, window)
    along, moved = coordinates(window, array.shape), numpy.any([each.any(1) for each in steps.values()], 0)
    core = tuple([index.span for index in along]) if along else under(window, array.shape)[0]
    reaches = numpy.sum([(each.min(1), each.max(1)) for each in steps.values()], 0).T.tolist()
    around = tuple([range(part.start + low, part.stop + high) for part, (low, high) in zip(core, reaches, strict=True)])
    is_inside = all(part.start >= 0 and part.stop <= extent for part, extent in zip(around, array.shape, strict=True))
    if not is_inside or (not along and moved[leading_axis(extents(core)) + 1 :].any()):
        return None

    # Along the outermost axis that moves, only runs of rows are needed, and they are joined.
    axis = int(moved.argmax())
    is_one_read = array.op is READ and axis == leading_axis(array.shape)
    movers, runs, skipped = [each[axis] for each in steps.values() if each[axis].any()], [around[axis]], 0
    if len(movers) == 1:
        first = core[axis].start + movers[0]
        most, row_bytes = len(first) if is_one_read else MAX_BOXES, volume(around[axis + 1 :]) * array.dtype.itemsize
        runs, shifts = runs_over(first, first + len(core[axis]) - 1, most, row_bytes, whole_bytes)
        movers[0] += shifts - shifts[0]
        skipped = -int(shifts[0]) - around[axis].start
    boxes = [replaced(around, axis, run) for run in runs]
    part = part_in(array, boxes) if is_one_read else None
    compact = whole(extents(replaced(around, axis, range(sum(map(len, runs))))))
    corner = numpy.unravel_index(window.offset, array.shape) - numpy.array([each.start for each in around])
    corner[axis] -= skipped
    strides = located(compact, along).strides if along else window.strides

    def build(*parts: Node) -> Node:
        shape, terms = extents(box), []
        for own, each in steps.items():
            line = Window(shape, tuple([int(other == own) for other in range(len(shape))]))
            terms.append(viewed(copied_node(numpy.dot(compact.strides, each), INDEX), line))
        moves = reduce(lambda a, b: made(node, Map("add"), [a, b], shape, INDEX), terms)
        rows = reading(array, part) if part else joined(array, parts, axis)
        return made(node, Gather(Window(shape, strides, int(corner @ compact.strides))), [rows, moves], shape)

    return Region(box, [] if part else [(array, each) for each in boxes], build, part)
