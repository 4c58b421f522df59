"""`compile`: a function whose whole graph is evaluated at its end, on the caller's own arrays."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from functools import update_wrapper
from itertools import combinations, starmap
from types import MethodType
from typing import Any

import numpy
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from lazyarr import trees
from lazyarr.core import Access, Cell, Node, array_on, capturing, release, tapes
from lazyarr.devices.buffers import HostBuffer
from lazyarr.graph import evaluation
from lazyarr.graph.arguments import DTYPES
from lazyarr.graph.array import Array
from lazyarr.graph.conversion import array, borrow
from lazyarr.runtime import flush
from lazyarr.runtime.sources import is_streamed
from lazyarr.scheduler.operations import NDArray
from lazyarr.scheduler.program import HOST
from lazyarr.scheduler.window import Window
from lazyarr.transforms import edits


class compile:
    """`f`, as a function that runs at once, with all of its work in one plan. Each call calls `f`.

    It takes NumPy's or lazy arrays, in lists, tuples and dicts too, and gives NumPy's if it took only those. They are
    not copied, and if `f` raises, its writes to them are dropped.
    """

    __wrapped__: Callable[..., Any]

    def __init__(self, f: Callable[..., Any]) -> None:
        if not callable(f):
            raise TypeError(f"compile: takes a function, not {type(f).__name__}")
        update_wrapper(self, f, updated=())

    def __get__(self, owner: Any, kind: type | None = None) -> Any:
        return self if owner is None else MethodType(self, owner)

    def __reduce__(self) -> tuple[Any, ...]:
        return compile, (self.__wrapped__,)

    def __call__(self, /, *args: Any, **options: Any) -> Any:
        arguments, loans = (args, options), list[weakref.ref[Node]]()
        try:
            result = _called(self.__wrapped__, arguments, loans)
        finally:
            _end(loans)
        return edits.applied(result, arguments) if type(result) is edits.Edited else result


def _called(f: Callable[..., Any], arguments: Any, loans: list[weakref.ref[Node]]) -> Any:
    """Inside another function's graph, it becomes a part of that."""
    is_inner = bool(tapes.get() or capturing.get() or flush.is_held_back())
    leaves = trees.leaves(arguments)
    eager = {place: x for place, x in enumerate(leaves) if type(x) is numpy.ndarray and x.dtype in DTYPES}
    gives_numpy = bool(eager) and not is_inner and Array not in map(type, leaves)
    lazy = _lent_together(eager, array if is_inner else _lent)
    loans += [weakref.ref(x._cell.node) for x in lazy.values() if x._cell.node.borrowed]
    given = [lazy.get(place, x) for place, x in enumerate(leaves)]
    result, written = _recorded(f, trees.rebuilt(arguments, given) if lazy else arguments, given, bool(lazy))
    found = trees.leaves(result)
    if not is_inner:
        evaluation.eval([x for x in (*found, *written.values()) if type(x) is Array and not _is_too_large(x)])
    found = [x.copy("K") if _shares_memory(x, eager.values() if lazy else ()) else x for x in found]
    result = trees.rebuilt(result, range(len(found)))  # so that only `found` holds the arrays, unless `f` does
    found.reverse()
    result = trees.rebuilt(result, [_handed_over(found, gives_numpy) for _ in range(len(found))])
    if values := {place: x.numpy() for place, x in written.items() if place in lazy}:
        del lazy, given, written
        _end(loans)  # first, since a value may still read what is about to be written
        for place, value in values.items():
            leaves[place][...] = value
    return result


def _recorded(
    f: Callable[..., Any], arguments: Any, leaves: list[Any], are_copies: bool
) -> tuple[Any, dict[int, Array]]:
    """The result, and by their places the arrays that were written to. If `f` fails, they are as they were."""
    before = {place: x._cell.node for place, x in enumerate(leaves) if type(x) is Array and type(x._cell) is Cell}
    try:
        with flush.held_back():
            result = edits.called(f, arguments) if are_copies else f(*arguments[0], **arguments[1])
    except BaseException:
        for place, node in before.items():
            leaves[place]._cell.node = node
        raise
    changed = [place for place, node in before.items() if leaves[place]._cell.node is not node]
    return result, {place: leaves[place] for place in changed if leaves[place]._access is Access.WRITABLE}


def _lent_together(arrays: dict[int, NDArray], lend: Callable[[NDArray], Array]) -> dict[int, Array]:
    """Those that overlap become views of one array. If they cannot, the function must have NumPy's own."""
    distinct = {id(x): x for x in arrays.values()}
    if not any(starmap(numpy.may_share_memory, combinations(distinct.values(), 2))):
        lent = {key: lend(x) for key, x in distinct.items()}
        return {place: lent[id(x)] for place, x in arrays.items()}
    lent, bounds = {}, {place: byte_bounds(x) for place, x in arrays.items()}
    waiting = sorted(arrays, key=bounds.__getitem__, reverse=True)
    while waiting:
        (start, stop), group = bounds[waiting[-1]], [waiting.pop()]
        while waiting and bounds[waiting[-1]][0] < stop:
            stop = max(stop, bounds[waiting[-1]][1])
            group.append(waiting.pop())
        first = arrays[group[0]]
        if len(group) == 1:
            lent[group[0]] = lend(first)
            continue
        size, steps = (
            first.itemsize,
            {each: (*arrays[each].strides, arrays[each].ctypes.data - start) for each in group},
        )
        if any(arrays[each].dtype != first.dtype or any(step % size for step in steps[each]) for each in group):
            return {}
        lowest = numpy.flip(first[None], tuple(axis for axis, stride in enumerate(first.strides, 1) if stride < 0))
        span = lend(as_strided(lowest, ((stop - start) // size,), (size,)))
        span._access = Access.WRITABLE
        for each in group:
            *strides, offset = (step // size for step in steps[each])
            lent[each] = span._view(Window(arrays[each].shape, tuple(strides), offset), arrays[each].flags.writeable)
    return lent


def _end(loans: list[weakref.ref[Node]]) -> None:
    """A value that outlives the call gets a copy of what was borrowed."""
    while loans:
        if node := loans.pop()():
            node.buffers = {HOST: HostBuffer(node.buffers[HOST].block.copy())}


def _lent(data: Any) -> Array:
    x = array_on(data, False)
    x = borrow(data) if x is None else x
    x._access = x._access if data.flags.writeable else Access.READ_ONLY
    return x


def _shares_memory(x: Any, arrays: Iterable[NDArray]) -> bool:
    return issubclass(type(x), numpy.ndarray) and any(numpy.may_share_memory(x, each) for each in arrays)


def _is_too_large(x: Array) -> bool:
    return x.nbytes > flush.MAX_STORED_BYTES and is_streamed(x._cell.node)


def _handed_over(leaves: list[Any], as_numpy: bool) -> Any:
    """The last of them, taken from the list. It shares no writes, and is not copied if nothing else can see it."""
    if type(leaves[-1]) is not Array:
        return leaves.pop()
    stays_lazy = not as_numpy or _is_too_large(leaves[-1])
    window, access, cell = leaves[-1]._window, leaves[-1]._access, Cell(leaves.pop()._cell.node)
    if stays_lazy:
        return Array(cell, window, access)
    released = release(cell) if window is None and access is not Access.SCALAR else None
    return evaluation.to_own(Array(cell, window, access)) if released is None else released
