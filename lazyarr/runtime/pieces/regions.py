"""For each kind of node, what a box of it needs of its parents."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy

from lazyarr.core import Node, Scalar
from lazyarr.runtime import blocks
from lazyarr.runtime.blocks import BLOCKS
from lazyarr.runtime.chunking import is_rechunk
from lazyarr.runtime.sources import READ, Part, part_of, slot
from lazyarr.scheduler.boxes import Box, all_of, covering, extents, replaced, under, volume, within
from lazyarr.scheduler.operations import DType
from lazyarr.scheduler.primitives import (
    EMPTY,
    IOTA,
    Choice,
    Library,
    Map,
    Primitive,
    Reduce,
    Slide,
    Update,
    View,
)
from lazyarr.scheduler.window import Shape, Window, coordinates, located, whole

MAX_BOXES = 128  # of one node, in one piece

# Routines that work on each line along their `axis` alone, and those that reduce their `axes`.
LINEWISE = {"sort", "argsort", "cumsum", "cumprod", "accumulate", "fft.fft", "fft.ifft", "fft.rfft", "fft.irfft"}
REDUCING = {"reduce", "statistic"}

Need = tuple[Node, Box]


class Region(NamedTuple):
    """A box that holds the one asked for, what it needs, and a function that makes it from a node for each need.

    `part` is what that function reads by itself.
    """

    box: Box
    needs: Sequence[Need]
    build: Callable[..., Node]
    part: Part | None = None


def made(model: Node, op: Primitive, parents: Sequence[Node], shape: Shape, dtype: DType | None = None) -> Node:
    """A node with the model's line and device, which no derivative sees."""
    node = Node(op, (), shape, model.dtype if dtype is None else dtype, model.origin)
    node.parents, node.device, node.label = tuple(parents), model.device, model.label
    return node


def viewed(node: Node, window: Window) -> Node:
    return node if window == whole(node.shape) else made(node, View(window), [node], window.shape)


def joined(model: Node, parts: Sequence[Node], axis: int) -> Node:
    if len(parts) == 1:
        return parts[0]
    shape = (*parts[0].shape[:axis], sum(part.shape[axis] for part in parts), *parts[0].shape[axis + 1 :])
    node, strides, start = made(model, EMPTY, [], shape), whole(shape).strides, 0
    for part in parts:
        node = made(model, Update(Window(part.shape, strides, start * strides[axis])), [node, part], shape)
        start += part.shape[axis]
    return node


def part_in(node: Node, boxes: Sequence[Box]) -> Part | None:
    return Part(part_of(node).source, tuple(boxes)) if node.op is READ else None


def reading(node: Node, part: Part) -> Node:
    return made(node, READ, [slot(part)], part.shape)


def as_it_is(node: Node, box: Box) -> Region:
    return Region(box, [(node, box)], lambda part: part)


def region(node: Node, box: Box) -> Region:
    op, parents = node.op, node.parents
    if part := part_in(node, [box]):
        return Region(box, [], lambda: reading(node, part), part)
    if op is BLOCKS:
        return _blocks(node, box)
    if is_rechunk(node):
        return as_it_is(parents[0], box)
    if op is IOTA:
        return Region(box, [], lambda: _iota(node, box[0]))
    if op is EMPTY or isinstance(op, Map):
        return same_op(node, box, [box if parent.shape else () for parent in parents])
    if isinstance(op, View):
        return seen_through(node, box, parents[0], within(op.window, box))
    if isinstance(op, Choice) and box != all_of(node.shape):
        return as_it_is(parents[1], box)
    if isinstance(op, Slide):
        return _slide(node, op, box)
    if isinstance(op, Update) and len(parents) == 2 and (along := coordinates(op.window, node.shape)):
        is_box = op.window.strides == whole(node.shape).strides and all(map(int.__le__, op.window.shape, node.shape))
        return _update_of_a_box(node, along, box) if is_box else _update(node, along, box)
    if axes := reduced_axes(node):
        kept = iter(box)
        terms = [range(extent) if axis in axes else next(kept) for axis, extent in enumerate(parents[0].shape)]
        rank = len(terms) - len(axes)  # after which come several quantiles
        return same_op(node, box[:rank] + all_of(node.shape[rank:]), [tuple(terms)])
    if is_product(node):
        return product(node, box, range(parents[0].shape[-1]))
    if isinstance(op, Library) and op.name in LINEWISE:
        axis = dict(op.options)["axis"] % len(box)
        line, operand_line = range(node.shape[axis]), range(parents[0].shape[axis])
        return same_op(node, replaced(box, axis, line), [replaced(box, axis, operand_line)])
    if isinstance(op, Library) and op.name == "searchsorted":
        return same_op(node, box, [all_of(parents[0].shape), box])
    return same_op(node, all_of(node.shape), [all_of(parent.shape) for parent in parents])


def reduced_axes(node: Node) -> tuple[int, ...]:
    op = node.op
    if isinstance(op, Library) and op.name in REDUCING:
        return tuple(dict(op.options)["axes"])
    return op.axes if isinstance(op, Reduce) else ()


def same_op(node: Node, box: Box, boxes: Sequence[Box], op: Primitive | None = None) -> Region:
    needs = list(zip(node.parents, boxes, strict=True))
    return Region(box, needs, lambda *parents: made(node, op or node.op, parents, extents(box)))


def is_product(node: Node) -> bool:
    return isinstance(node.op, Library) and node.op.name == "matmul"


def product(node: Node, box: Box, inner: range) -> Region:
    """Of a matrix product, summed over a part of its inner axis."""
    a, b = (parent.shape for parent in node.parents)
    rank = len(box) - (len(a) > 1) - (len(b) > 1)
    rows, columns = box[rank : rank + (len(a) > 1)], box[rank + (len(a) > 1) :]

    def batch(shape: Shape) -> Box:
        own = shape[:-2]
        return tuple([each if n > 1 else range(1) for each, n in zip(box[rank - len(own) : rank], own, strict=True)])

    return same_op(node, box, [(*batch(a), *rows, inner), (*batch(b), inner, *columns)])


def _blocks(node: Node, box: Box) -> Region:
    grid = blocks.grid_of(node).around(box)
    own, *boxes = grid.boxes()
    needs = list(zip(node.parents[1:], boxes, strict=True))
    return Region(own, needs, lambda *parts: made(node, BLOCKS, [blocks.slot(grid), *parts], extents(own)))


def _iota(node: Node, positions: range) -> Node:
    shape = (len(positions),)
    values = made(node, IOTA, [], shape)
    if positions.step != 1:
        values = made(node, Map("multiply"), [values, Scalar(numpy.int64(positions.step))], shape)
    return made(node, Map("add"), [values, Scalar(numpy.int64(positions.start))], shape)


def seen_through(node: Node, box: Box, parent: Node, window: Window) -> Region:
    """For a box that is this window onto the parent."""
    span, flat = window.span, window._replace(offset=window.offset - window.span.start)
    needed, window = (all_of(parent.shape), window) if parent.stored else under(window, parent.shape)
    if not parent.stored and volume(needed) > 2 * len(span):  # it crosses from one long row to the next

        def build(*parts: Node) -> Node:
            return viewed(joined(parent, [viewed(each, whole((each.size,))) for each in parts], 0), flat)

        return Region(box, [(parent, each) for each in covering(span, parent.shape)], build)
    if window == whole(extents(needed)):
        return Region(box, [(parent, needed)], lambda part: part)
    return Region(box, [(parent, needed)], lambda part: made(node, View(window), [part], window.shape))


def _slide(node: Node, op: Slide, box: Box) -> Region:
    """Each parent's box reaches its own bounds wherever a window does, so the padding stays where it was."""
    loops, boxes, indices = box + all_of(op.folded), [], []
    for parent, along in zip(node.parents, op.indices, strict=True):
        windows = [within(index, loops) for index in along]
        boxes.append(tuple(map(_clipped, windows, parent.shape)))
        indices.append(tuple(map(_counted_from, windows, boxes[-1])))
    return same_op(node, box, boxes, replace(op, indices=tuple(indices)))


def _clipped(index: Window, extent: int) -> range:
    first, last = (min(max(end, 0), extent - 1) for end in (index.span[0], index.span[-1]))
    return range(first, last + 1)


def _counted_from(index: Window, part: range) -> Window:
    return index._replace(offset=index.offset - part[0])


def _update_of_a_box(node: Node, along: tuple[Window, ...], box: Box) -> Region:
    """As in a concatenation. Here the box may keep its steps."""
    (base, value), places, written = node.parents, [], []
    for part, index, extent in zip(box, along, value.shape, strict=True):
        places.append(range(bisect_left(part, index.offset), bisect_left(part, index.offset + extent)))
        if not (own := part[places[-1].start : places[-1].stop]):
            return as_it_is(base, box)
        written.append(range(own[0] - index.offset, own[-1] + 1 - index.offset, own.step))
    if volume(tuple(places)) == volume(box):
        return Region(box, [(value, tuple(written))], lambda part: part)
    return same_op(node, box, [box, tuple(written)], Update(within(whole(extents(box)), tuple(places))))


def _update(node: Node, along: tuple[Window, ...], box: Box) -> Region:
    """`along` has the index that the written window takes on each of the node's axes."""
    base, value = node.parents
    written, box = all_of(value.shape), tuple([range(each[0], each[-1] + 1) for each in box])
    for axis, (index, wanted) in enumerate(zip(along, box, strict=True)):
        moving = [loop for loop, stride in enumerate(index.strides) if stride]
        if index.span[-1] < wanted[0] or index.span[0] > wanted[-1]:
            return as_it_is(base, box)
        if len(moving) > 1:
            box = replaced(box, axis, range(min(wanted[0], index.span[0]), max(wanted.stop, index.span.stop)))
        elif moving:
            stride, steps = index.strides[moving[0]], written[moving[0]]
            low, high = sorted((each - index.offset) * (1 if stride > 0 else -1) for each in (wanted[0], wanted[-1]))
            steps = range(max(steps.start, -(-low // abs(stride))), min(steps.stop, high // abs(stride) + 1))
            if not steps:
                return as_it_is(base, box)
            written = replaced(written, moving[0], steps)
    shape = extents(box)
    window = located(whole(shape), list(map(_counted_from, (within(index, written) for index in along), box)))
    if window.size < volume(box):
        return same_op(node, box, [box, written], Update(window))

    def without_base(part: Node) -> Node:
        if window.is_contiguous:
            return viewed(part, whole(shape))
        return made(node, Update(window), [made(node, EMPTY, [], shape), part], shape)

    return Region(box, [(value, written)], without_base)
