"""Templates for index arrays. Their recipes would have to know the indices' range, so that is checked beforehand."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

from lazyarr.core import Cell, Gate, capturing
from lazyarr.core.callers import caller
from lazyarr.graph import intervals
from lazyarr.graph.array import Array
from lazyarr.graph.templates import ARGUMENT
from lazyarr.runtime import flush
from lazyarr.runtime.sources import is_streamed


def inside(x: Array, key: Any, name: str) -> tuple[Any, ...] | None:
    """The key with copies of its integer arrays, if it has some and none can be negative or too large."""
    items = list(key) if type(key) is tuple else [key]
    axis, is_found = 0, False
    for place, item in enumerate(items):
        if item is ...:
            axis = x.ndim - sum(each is not None for each in items[place + 1 :]) - 1
        elif type(item) is Array and item.dtype.kind in "iu" and item.ndim and 0 <= axis < x.ndim:
            if item._cell.node.is_shared:
                return None
            items[place], is_found = Array(Cell(item._cell.node), item._window), True
            if not _is_inside(items[place], x.shape[axis], name):
                return None
        elif item is not None and type(item) is not slice and type(item) is not int:
            return None
        axis += item is not None
    return tuple(items) if is_found and x._cell.node.shape else None


def _is_inside(index: Array, extent: int, name: str) -> bool:
    node = index._cell.node
    if node.interval and node.interval[0] >= 0 and node.interval[1] < extent and not node.borrowed:
        return True
    is_kept = node.stored or (2 * index.size > node.size and node.nbytes <= flush.MAX_STORED_BYTES)
    if not extent or not is_kept or node.borrowed or capturing.get() or is_streamed(node):
        return False  # the recipe would have to look again
    wanted = intervals.Interval(0, extent - 1)
    _, found, is_certain = intervals.enclosed(index, intervals.Interval(-extent, extent - 1), caller(name))
    return is_certain and found is not None and wanted.holds(found)


def trusting(recipe: Callable[..., Any], templates: Literal["any arrays", "stored arrays"]) -> Gate:
    """The gate of a recipe whose second argument is a key that `inside` gave."""

    def _trusting(x: Array, key: tuple[Any, ...], *others: Any) -> Any:
        for item in key:
            if type(item) is Array and item._cell.node.op is ARGUMENT:
                item._cell.node.interval = 0, 0
        return recipe(x, key, *others)

    return Gate(_trusting, templates=templates, in_one_step=False)
