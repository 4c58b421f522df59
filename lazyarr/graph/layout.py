"""NumPy's rules for the strides of results. An `Order` lists axes from the outermost in memory inwards.

A node is always C-ordered, so an array in another order is a transposed window onto its node.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache

from lazyarr.scheduler.window import Shape, Window, merged, whole

Order = tuple[int, ...]


def common_order(windows: Sequence[Window]) -> Order:
    """The order of a ufunc's result: the operands' where they agree, and C where they do not."""
    return _common_order(*[window[:2] for window in windows])


@lru_cache(maxsize=4096)
def _common_order(*layouts: tuple[Shape, tuple[int, ...]]) -> Order:
    windows = [Window(*layout) for layout in layouts]

    def votes(axis: int, other: int) -> list[bool]:
        return [inner < outer for inner, outer in _stride_pairs(windows, axis, other) if inner and outer]

    return _insertion_sort(range(len(windows[0].shape))[::-1], votes)[::-1]


def joined_order(windows: Sequence[Window]) -> Order:
    """The order of a concatenation, which NumPy sorts from the other end."""

    def votes(axis: int, other: int) -> list[bool]:
        return [outer > inner for outer, inner in _stride_pairs(windows, axis, other)]

    return _insertion_sort(range(len(windows[0].shape)), votes)


def _stride_pairs(windows: Sequence[Window], a: int, b: int) -> list[tuple[int, int]]:
    return [(abs(strides[a]), abs(strides[b])) for shape, strides, _ in windows if shape[a] > 1 and shape[b] > 1]


def _insertion_sort(axes: range, votes: Callable[[int, int], list[bool]]) -> Order:
    """An axis passes an earlier one if all votes say so, and looks past one on which there are none."""
    order: list[int] = []
    for axis in axes:
        place = len(order)
        for position in reversed(range(len(order))):
            cast = votes(axis, order[position])
            if not all(cast):
                break
            if cast:
                place = position
        order.insert(place, axis)
    return tuple(order)


def is_fortran(window: Window) -> bool:
    return window.pick(range(len(window.shape))[::-1]).is_contiguous


def order_like(window: Window, letter: str) -> Order:
    """The order that "C", "F", "A" or "K" names for a copy of this window."""
    axes = range(len(window.shape))
    if letter == "C" or (letter != "F" and window.is_contiguous):
        return tuple(axes)
    if letter == "F" or is_fortran(window):
        return tuple(axes[::-1])
    return tuple(axes if letter == "A" else sorted(axes, key=lambda axis: -abs(window.strides[axis])))


@lru_cache(maxsize=4096)
def laid_out(shape: Shape, order: Order) -> Window:
    """The window of an array of this shape, onto a node whose axes are in this order."""
    if 0 in shape:  # a new empty array of NumPy's has no order to pass on
        return whole(shape)
    strides = dict(zip(order, whole(tuple([shape[axis] for axis in order])).strides, strict=True))
    return Window(shape, tuple([strides[axis] for axis in range(len(shape))]))


def reshaped(window: Window, shape: Shape) -> Window | None:
    """The same elements in C order under a new shape, if strides can say that."""
    if not window.size:
        return whole(shape)
    runs = list(zip(*merged(window)[:2], strict=True))
    strides, left, step = [], 1, 1
    for extent in reversed(shape):
        if left == 1 and extent > 1:
            left, step = runs.pop()
        if left % extent:
            return None
        strides.append(step)
        left, step = left // extent, step * extent
    return Window(shape, tuple(reversed(strides)), window.offset)
