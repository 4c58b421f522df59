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
from lazyarr.core import Access, Cell, Node, array_on, capturing, is_flush_held_back, release, tapes
from lazyarr.devices.buffers import HostBuffer
from lazyarr.devices.interrupts import setting
from lazyarr.graph import evaluation
from lazyarr.graph.arguments import DTYPES
from lazyarr.graph.array import Array
from lazyarr.graph.conversion import array, borrow
from lazyarr.graph.gates import undispatched
from lazyarr.runtime import flush
from lazyarr.runtime.cell import PartCell
from lazyarr.runtime.sources import is_streamed
from lazyarr.scheduler.operations import NDArray
from lazyarr.scheduler.program import HOST
from lazyarr.scheduler.window import Window
from lazyarr.transforms import edits

_OWN_CONTAINERS = 3  # the arguments, the options and their pair, to which `f` can do nothing
_NDARRAY, _WRITABLE, _SCALAR = numpy.ndarray, Access.WRITABLE, Access.SCALAR  # looked up once
_may_overlap = undispatched(numpy.may_share_memory)


class compile:
    """`f`, as a function that runs at once, with all of its work in one plan. Each call calls `f`.

    It takes NumPy's or lazy arrays, in lists, tuples and dicts too, and gives NumPy's if it took only those. They are
    not copied, and if `f` raises, its writes to them are dropped. Otherwise those reach the caller's arrays, lists and
    dicts. No result, nor what is put in those, shares writes with an argument or another result.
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
        arguments = args, options
        loans: list[weakref.ref[Node]] = []
        try:
            result = _called(self.__wrapped__, arguments, loans)
        finally:
            _end(loans)
        return edits.applied(result, arguments) if type(result) is edits.Edited else result


def _called(f: Callable[..., Any], arguments: Any, loans: list[weakref.ref[Node]]) -> Any:
    """Inside another function's graph, it becomes a part of that."""
    is_inner = bool(tapes.get() or capturing.get() or is_flush_held_back.get())
    leaves, containers = trees.walk(arguments)
    eager = {place: x for place, x in enumerate(leaves) if type(x) is _NDARRAY and x.dtype in DTYPES}
    gives_numpy = bool(eager) and not is_inner and Array not in map(type, leaves)
    lazy = _lent_together(eager, array if is_inner else _lent) if eager else {}
    given = leaves.copy()
    for place in lazy:
        given[place] = lazy[place]
        if lazy[place]._cell.node.borrowed:
            loans.append(weakref.ref(lazy[place]._cell.node))
    may_edit = bool(lazy) and len(containers) > _OWN_CONTAINERS
    if may_edit and len(set(map(id, containers))) < len(containers):
        arguments = edits.with_repeats(arguments, trees.rebuilt(arguments, given), {})
    elif lazy:
        arguments = trees.rebuilt(arguments, given)
    result, written = _recorded(f, arguments, given, may_edit)
    del arguments  # or the copies would count as holders
    found = trees.leaves(result)
    if not is_inner and (waiting := [x for x in (*found, *written.values()) if type(x) is Array and _waits(x)]):
        evaluation.eval(waiting)
        del waiting
    if lazy and not {Array}.issuperset(map(type, found)):
        found = [x.copy("K") if _shares_memory(x, eager.values()) else x for x in found]
    if type(result) is Array:
        del result  # so that only `found` holds the arrays, unless `f` does
        result = _handed_over(found, gives_numpy)
    else:
        result = trees.rebuilt(result, range(len(found)))
        found.reverse()
        result = trees.rebuilt(result, [_handed_over(found, gives_numpy) for _ in range(len(found))])
    if written and (values := {place: x.numpy() for place, x in written.items() if place in lazy}):
        del lazy, given, written
        _end(loans)  # first, since a value may still read what is about to be written
        for place, value in values.items():
            leaves[place][...] = value
    return result


def _recorded(f: Callable[..., Any], arguments: Any, leaves: list[Any], may_edit: bool) -> tuple[Any, dict[int, Array]]:
    """The result, and by their places the arrays that were written to. If `f` fails, they are as they were."""
    before = {}
    for place, x in enumerate(leaves):
        if type(x) is Array:
            cell = x._cell.whole if type(x._cell) is PartCell else x._cell
            before[place] = cell, cell.node
    try:
        with setting({is_flush_held_back: True}):
            result = edits.called(f, arguments) if may_edit else f(*arguments[0], **arguments[1])
    except BaseException:
        for cell, node in before.values():
            cell.node = node
        raise
    written = {}
    for place, (cell, node) in before.items():
        if cell.node is not node and leaves[place]._access is _WRITABLE:
            written[place] = leaves[place]
    return result, written


def _lent_together(arrays: dict[int, NDArray], lend: Callable[[NDArray], Array]) -> dict[int, Array]:
    """Those that overlap become views of one array. If they cannot, the function must have NumPy's own."""
    distinct = {id(x): x for x in arrays.values()}
    if len(distinct) == 1 or not any(starmap(_may_overlap, combinations(distinct.values(), 2))):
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
    if not data.flags.writeable:
        x._access = Access.READ_ONLY
    return x


def _shares_memory(x: Any, arrays: Iterable[NDArray]) -> bool:
    return issubclass(type(x), numpy.ndarray) and any(numpy.may_share_memory(x, each) for each in arrays)


def _waits(x: Array) -> bool:
    """Whether a result is yet to be evaluated, or to be brought to its device."""
    node = x._cell.node
    return not (node.is_small and node.stored and node.device is None) and not _is_too_large(x)


def _is_too_large(x: Array) -> bool:
    return x.size * x.dtype.itemsize > flush.MAX_STORED_BYTES and is_streamed(x._cell.node)


def _handed_over(leaves: list[Any], as_numpy: bool) -> Any:
    """The last of them, taken from the list. It shares no writes, and is not copied if nothing else can see it."""
    if type(leaves[-1]) is not Array:
        return leaves.pop()
    stays_lazy = not as_numpy or _is_too_large(leaves[-1])
    window, access, cell = leaves[-1]._window, leaves[-1]._access, Cell(leaves.pop()._cell.node)
    if stays_lazy:
        return Array(cell, window, access)
    released = release(cell) if window is None and access is not _SCALAR else None
    return evaluation.to_own(Array(cell, window, access)) if released is None else released
