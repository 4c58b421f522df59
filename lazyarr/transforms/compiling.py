"""`compile`: a function whose whole graph is evaluated at its end, on the caller's own arrays."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import update_wrapper
from itertools import combinations
from types import MethodType
from typing import Any

import numpy

from lazyarr import trees
from lazyarr.core import Access, Cell, Node, borrow, capturing, release, tapes
from lazyarr.devices.buffers import HostBuffer
from lazyarr.graph import evaluation
from lazyarr.graph.arguments import DTYPES
from lazyarr.graph.array import Array
from lazyarr.graph.conversion import asarray
from lazyarr.runtime import flush
from lazyarr.runtime.sources import is_streamed
from lazyarr.scheduler.program import HOST
from lazyarr.transforms import edits


class compile:
    """`f`, as a function that runs at once, with all of its work in one plan. Each call calls `f`.

    It takes NumPy's or lazy arrays, in lists, tuples and dicts too, and gives NumPy's if it took only those. They are
    not copied, and what `f` writes to them is written when it has succeeded.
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
    if any(numpy.may_share_memory(a, b) for a, b in combinations(eager.values(), 2)):
        eager = {}  # each must see what is written to the other
    lazy = {place: asarray(x) if is_inner else _lent(x) for place, x in eager.items()}
    before = {place: x._cell.node for place, x in lazy.items()}
    loans += [weakref.ref(node) for node in before.values() if node.borrowed]
    with flush.held_back():
        if lazy:
            result = edits.called(f, trees.rebuilt(arguments, [lazy.get(place, x) for place, x in enumerate(leaves)]))
        else:
            result = f(*arguments[0], **arguments[1])
    written = {place: x for place, x in lazy.items() if x._cell.node is not before[place]}
    found = trees.leaves(result)
    if not is_inner:
        arrays = [x for x in found if type(x) is Array and not _is_too_large(x)]
        evaluation.eval(*arrays, *written.values())
        del arrays
    if gives_numpy:
        result = trees.rebuilt(result, range(len(found)))  # so that only `found` holds the arrays, unless `f` does
        found.reverse()
        result = trees.rebuilt(result, [_handed_over(found) for _ in range(len(found))])
    if written:
        values = {place: x.numpy() for place, x in written.items()}
        del lazy, before, written
        _end(loans)  # first, since a value may still read what is about to be written
        for place, value in values.items():
            leaves[place][...] = value
    return result


def _end(loans: list[weakref.ref[Node]]) -> None:
    """A value that outlives the call gets a copy of what was borrowed."""
    while loans:
        if node := loans.pop()():
            node.buffers = {HOST: HostBuffer(node.buffers[HOST].block.copy())}


def _lent(data: Any) -> Array:
    x = borrow(data)
    x = asarray(data, copy=False) if x is None else x
    x._access = x._access if data.flags.writeable else Access.READ_ONLY
    return x


def _is_too_large(x: Array) -> bool:
    return x.nbytes > flush.MAX_STORED_BYTES and is_streamed(x._cell.node)


def _handed_over(leaves: list[Any]) -> Any:
    """The last of them, which it takes from the list: as NumPy's, and with no copy if nothing else can see it."""
    if type(leaves[-1]) is not Array or _is_too_large(leaves[-1]):
        return leaves.pop()
    window, access, cell = leaves[-1]._window, leaves[-1]._access, Cell(leaves.pop()._cell.node)
    released = release(cell) if window is None and access is not Access.SCALAR else None
    return evaluation.to_own(Array(cell, window, access)) if released is None else released
