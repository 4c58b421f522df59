"""Strided windows onto a flat, C-ordered run of elements: the one way that views are described."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

Shape = tuple[int, ...]


class Window(NamedTuple):
    """Element `i` of the window is element `offset + sum(i * strides)` of what lies beneath."""

    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def span(self) -> range:
        """The smallest run of positions that holds the whole window."""
        reaches = [(extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True)]
        low = sum(reach for reach in reaches if reach < 0)
        return range(self.offset + low, self.offset + sum(reaches) - low + 1)

    @property
    def repeats(self) -> bool:
        """Whether some axis is a broadcast."""
        return any(extent > 1 and not stride for extent, stride in zip(self.shape, self.strides, strict=True))

    @property
    def unbroadcast(self) -> Window:
        """The window with one element along each axis that is a broadcast."""
        axes = zip(self.shape, self.strides, strict=True)
        return self._replace(shape=tuple([extent if stride else 1 for extent, stride in axes]))

    @property
    def overlaps(self) -> bool:
        """Whether an element may be in the window twice."""
        reach = 0
        for stride, extent in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if extent > 1 and stride <= reach:
                return 0 not in self.shape
            reach += stride * (extent - 1)
        return False

    @property
    def is_contiguous(self) -> bool:
        return merged(self).strides in ((), (1,))

    def pick(self, axes: Sequence[int]) -> Window:
        """The given axes in the given order; the others stay at index 0."""
        shape, strides = self.shape, self.strides
        return Window(tuple([shape[a] for a in axes]), tuple([strides[a] for a in axes]), self.offset)

    def broadcast(self, shape: Shape) -> Window:
        """The window repeated to a shape that it is known to broadcast to."""
        if shape == self.shape:
            return self
        strides = [0 if extent == 1 else s for extent, s in zip(self.shape, self.strides, strict=True)]
        return Window(shape, (0,) * (len(shape) - len(strides)) + tuple(strides), self.offset)


@lru_cache(maxsize=4096)
def whole(shape: Shape) -> Window:
    """The C-ordered window of a shape."""
    strides, step = [], 1
    for extent in reversed(shape):
        strides.append(step)
        step *= extent or 1
    return Window(shape, tuple(reversed(strides)))


@lru_cache(maxsize=4096)
def merged(window: Window) -> Window:
    """The same elements in the same order, on as few axes as possible."""
    shape: list[int] = []
    strides: list[int] = []
    for extent, stride in zip(window.shape, window.strides, strict=True):
        if extent == 1:
            continue
        if shape and strides[-1] == extent * stride:
            shape[-1] *= extent
            strides[-1] = stride
        else:
            shape.append(extent)
            strides.append(stride)
    return Window(tuple(shape), tuple(strides), window.offset)


@lru_cache(maxsize=4096)
def coordinates(window: Window, shape: Shape) -> tuple[Window, ...] | None:
    """For a window onto an array of this shape, the index that it takes along each of the array's axes.

    None when those are not affine, as when one axis of the window runs across the array's rows.
    """
    radices = whole(shape).strides
    along = []
    for extent, radix in zip(shape, radices, strict=True):
        start = window.offset // radix % extent
        steps = tuple(
            (window.offset + stride) // radix % extent - start if count > 1 else 0
            for count, stride in zip(window.shape, window.strides, strict=True)
        )
        index = Window(window.shape, steps, start)
        span = index.span
        if span.start < 0 or span.stop > extent:
            return None
        along.append(index)
    return tuple(along)


def compose(window: Window, beneath: Window) -> Window | None:
    """One window for `window` laid over `beneath`, or None when no single window does that."""
    beneath = merged(beneath)
    if len(beneath.shape) <= 1:
        step = beneath.strides[0] if beneath.shape else 0
        scaled = tuple([stride * step for stride in window.strides])
        return Window(window.shape, scaled, beneath.offset + window.offset * step)
    along = coordinates(window, beneath.shape)
    return None if along is None else located(beneath, along)


def located(beneath: Window, along: Sequence[Window]) -> Window:
    """The positions in what lies under `beneath`, given the index along each of its axes."""
    axes = list(zip(along, beneath.strides, strict=True))
    shape = along[0].shape
    strides = tuple(sum(index.strides[k] * step for index, step in axes) for k in range(len(shape)))
    return Window(shape, strides, beneath.offset + sum(index.offset * step for index, step in axes))


def guards(shape: Shape, along: Sequence[Window]) -> list[Window]:
    """Positions of which none is negative where these indices are inside the shape."""
    found = []
    for extent, index in zip(shape, along, strict=True):
        if index.span.start < 0:
            found.append(index)
        if index.span.stop > extent:
            found.append(Window(index.shape, tuple([-stride for stride in index.strides]), extent - 1 - index.offset))
    return found


def covers(window: Window, size: int) -> bool:
    """Whether the window visits each of `size` elements exactly once, in any order."""
    axes = sorted(zip(map(abs, window.strides), window.shape, strict=True), reverse=True)
    forward = Window(tuple(extent for _, extent in axes), tuple(stride for stride, _ in axes))
    return window.size == size and forward.is_contiguous


def complement(window: Window, shape: Shape) -> list[Window] | None:
    """Windows that hold the rest of an array, if `window` is a box in it."""
    along = coordinates(window, shape)
    if along is None:
        return None
    box = [index.span for index in along]
    if prod(map(len, box)) != window.size:
        return None
    strides = whole(shape).strides
    rest, corner = [], 0
    for axis, inside in enumerate(box):
        before = tuple(map(len, box[:axis]))
        for slab in (range(inside.start), range(inside.stop, shape[axis])):
            if slab:
                extents = before + (len(slab),) + shape[axis + 1 :]
                rest.append(Window(extents, strides, corner + slab.start * strides[axis]))
        corner += inside.start * strides[axis]
    return rest
