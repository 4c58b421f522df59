"""Boxes: parts of an array that are a range along each axis. None is empty, and no step is negative."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise, product
from math import gcd, prod

from lazyarr.scheduler.window import Shape, Window, coordinates, located, whole

Box = tuple[range, ...]


def all_of(shape: Shape) -> Box:
    return tuple(map(range, shape))


def extents(box: Box) -> Shape:
    return tuple(map(len, box))


def volume(box: Box) -> int:
    return prod(map(len, box))


def slices(box: Box) -> tuple[slice, ...]:
    return tuple([slice(each[0], each[-1] + 1, each.step) for each in box])


def replaced(box: Box, axis: int, part: range) -> Box:
    return (*box[:axis], part, *box[axis + 1 :])


def leading_axis(shape: Shape) -> int:
    """The first that is longer than 1, if any is."""
    return next((axis for axis, extent in enumerate(shape) if extent > 1), 0)


def tiles(shape: Shape, tile: Shape) -> Iterator[Box]:
    """In C order."""
    axes = zip(shape, tile, strict=True)
    return product(*([range(at, min(at + step, extent)) for at in range(0, extent, step)] for extent, step in axes))


def cut_at_multiples(part: range, size: int) -> Iterator[range]:
    """Its parts in each chunk of this size that it meets."""
    while part:
        count = -((part[0] % size - size) // part.step)
        yield part[:count]
        part = part[count:]


def hull(first: Box, second: Box) -> Box:
    """The smallest box that holds both."""
    return tuple(map(_hull, first, second))


def _hull(a: range, b: range) -> range:
    return a if a == b else range(min(a[0], b[0]), max(a[-1], b[-1]) + 1, gcd(_step(a), _step(b), a[0] - b[0]) or 1)


def holds(outer: Box, inner: Box) -> bool:
    return outer == inner or all(map(_holds, outer, inner))


def _holds(outer: range, inner: range) -> bool:
    return inner[0] in outer and inner[-1] in outer and not _step(inner) % outer.step


def relative(inner: Box, outer: Box) -> Box:
    """Where a box lies in one that holds it."""
    return tuple(
        range(b.index(a[0]), b.index(a[-1]) + 1, _step(a) // b.step or 1) for a, b in zip(inner, outer, strict=True)
    )


def within(window: Window, box: Box) -> Window:
    """The part of a window that a box picks."""
    axes = list(zip(box, window.strides, strict=True))
    offset = window.offset + sum(each[0] * stride for each, stride in axes)
    return Window(extents(box), tuple([(_step(each) or 1) * stride for each, stride in axes]), offset)


def under(window: Window, shape: Shape) -> tuple[Box, Window]:
    """A box of an array that holds all that the window sees, and the same window onto a copy of that box."""
    along = coordinates(window, shape)
    if not along:
        box = _around(window.span, shape)
        return box, window._replace(offset=window.offset - within(whole(shape), box).offset)
    box = tuple([range(index.span.start, index.span.stop, gcd(*index.strides) or 1) for index in along])
    moved = [
        Window(index.shape, tuple([s // each.step for s in index.strides]), each.index(index.offset))
        for index, each in zip(along, box, strict=True)
    ]
    return box, located(whole(extents(box)), moved)


def _around(span: range, shape: Shape) -> Box:
    """The smallest box that is one run in memory, and holds these flat positions."""
    box = all_of(shape)
    for axis, (extent, stride) in enumerate(zip(shape, whole(shape).strides, strict=True)):
        box = replaced(box, axis, range(span[0] // stride % extent, span[-1] // stride % extent + 1))
        if len(box[axis]) > 1:
            break
    return box


def covering(span: range, shape: Shape) -> list[Box]:
    """The few boxes that have just these flat positions, in order."""
    box, size = _around(span, shape), prod(shape[1:])
    if volume(box) == len(span):
        return [box]
    row, last = span[0] // size, span[-1] // size
    if row == last:
        inner = covering(range(span.start - row * size, span.stop - row * size), shape[1:])
        return [(range(row, row + 1), *each) for each in inner]
    edges = sorted({span.start, -(-span.start // size) * size, span.stop // size * size, span.stop})
    return [box for start, stop in pairwise(edges) for box in covering(range(start, stop), shape)]


def _step(part: range) -> int:
    return part.step if len(part) > 1 else 0
