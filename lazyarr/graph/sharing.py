"""Memory that is shared with NumPy's arrays, in either direction.

The node of a shared cell is that memory itself. Elements, writes and work that runs at once use it directly. Whatever
is recorded reads a snapshot, which the core takes as it makes the node.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, cast

import numpy

from lazyarr.core import (
    IN_PLACE_BYTES,
    SHRINKAGE,
    SMALL,
    Access,
    Cell,
    Node,
    Share,
    array_on,
    cell_on,
    graph_lock,
    hooks,
    one_step,
    share_of,
    snapshot,
)
from lazyarr.devices import timing
from lazyarr.devices.counters import count
from lazyarr.graph.arguments import DTYPES
from lazyarr.graph.array import Array
from lazyarr.graph.evaluation import to_numpy
from lazyarr.graph.layout import laid_out, order_like
from lazyarr.graph.tape import tapes_of
from lazyarr.runtime import capture, flush, limits
from lazyarr.runtime.cell import PartCell, copied_node, in_buffer
from lazyarr.runtime.elements import export
from lazyarr.runtime.sources import is_streamed
from lazyarr.runtime.ways import evaluate
from lazyarr.scheduler.operations import NDArray, part_dtype
from lazyarr.scheduler.origin import is_own_frame
from lazyarr.scheduler.primitives import View
from lazyarr.scheduler.program import HOST
from lazyarr.scheduler.window import Window, covers, whole

_unseen = threading.local()  # the last `failure` to give a buffer


def window_of(data: NDArray) -> Window | None:
    """The layout of a NumPy array, if it has elements and its strides are whole ones."""
    if not data.nbytes or any(stride % data.itemsize for stride in data.strides):
        return None
    return Window(data.shape, tuple(stride // data.itemsize for stride in data.strides))


def is_misfit(x: object) -> bool:
    """Whether it is an array of numbers whose memory no kernel can read, such as a field of packed records."""
    return isinstance(x, numpy.ndarray) and x.dtype in DTYPES and x.size > 0 and not (x.flags.aligned and window_of(x))


def onto(data: NDArray, shares: bool) -> Array | None:
    """A lazy array on the same memory, if there can be one. Unless it `shares` that, writes do not reach it."""
    x: Array | None = array_on(data, shares)
    if x is not None:
        return x
    window = window_of(data)
    if window is None or not data.flags.aligned:
        return None
    span, order = window.span, order_like(window, "K")
    if span.start == 0 and covers(window, len(span)):
        shape, window = window.pick(order).shape, laid_out(window.shape, order)
    else:
        shape, window = (len(span),), window._replace(offset=-span.start)
    access = Access.WRITABLE if data.flags.writeable and not window.overlaps else Access.READ_ONLY
    return Array(cell_on(data, span.start, shape, shares), None if window == whole(shape) else window, access)


def is_shared(cell: Cell) -> bool:
    return _whole(cell).node.is_shared


def may_see(x: Array | NDArray, cell: Cell, window: Window) -> bool:
    """Whether a write to the window could change the array."""
    if isinstance(x, Array) and not is_shared(x._cell):
        return _whole(x._cell) is _whole(cell)
    data = current(x) if isinstance(x, Array) else x
    return is_shared(cell) and numpy.may_share_memory(data, memory_of(cell, window))


def exported(x: Array) -> NDArray:
    """NumPy's array on the same memory. What cannot have one gives a read-only copy, so that no write is lost."""
    if x._access is Access.SCALAR:
        return numpy.array(to_numpy(x))
    if x.size and not _can_share(x):
        return to_numpy(x)
    data = memory_of(x._cell, x._layout) if x.size else numpy.array(to_numpy(x))
    if x._access is not Access.WRITABLE:
        data.flags.writeable = False
    return data


def for_numpy(x: Array, dtype: Any, copy: bool | None) -> NDArray:
    """For `__array__`. NumPy asks for the buffer first, and drops any error of that, even Ctrl-C."""
    failure, _unseen.failure = getattr(_unseen, "failure", None), None
    if failure and failure.__traceback__ and is_own_frame(failure.__traceback__.tb_frame):  # nobody caught it
        raise failure
    return numpy.array(to_numpy(x) if copy else exported(x), dtype, copy=copy)


def exporting(x: Any) -> Any:
    """For NumPy to convert, which would refuse a lazy array from an `__array__` method."""
    kind = type(x)
    is_asked = hasattr(kind, "__array__") and not hasattr(kind, "__array_interface__") and kind is not _Exporter
    return _Exporter(x) if is_asked else x


class _Exporter:
    def __init__(self, source: Any) -> None:
        self._source = source

    def __array__(self, *args: Any, **options: Any) -> Any:
        made = self._source.__array__(*args, **options)
        return exported(made) if isinstance(made, Array) else made


def pinned(x: Array) -> NDArray:
    """For a bare address, which no reference count follows: the memory stays shared for good."""
    data = for_numpy(x, None, None)
    if isinstance(data.base, Share):
        data.base.is_pinned = True
    return data


def current(x: Array) -> NDArray:
    """The value, to be read at once."""
    return memory_of(x._cell, x._layout) if x.size and is_shared(x._cell) else to_numpy(x)


def memory_of(cell: Cell, window: Window) -> NDArray:
    """The cell is shared from now on, for as long as this array or a view of it lives."""
    if noted := capture.active():  # what is done to the memory is no part of a graph
        noted.spoil()
    owner = _whole(cell)
    if not owner.node.is_shared:
        hooks.store_readers(owner)  # or they would cost a copy
    while (share := share_of(owner)) is None:
        _take_over(owner)
    dtype = owner.node.dtype
    size, start = dtype.itemsize, window.offset * dtype.itemsize
    if isinstance(cell, PartCell):
        dtype = part_dtype(dtype)
        start += dtype.itemsize * (cell.name == "imag")
    return numpy.ndarray(window.shape, dtype, cast(Any, share), start, [stride * size for stride in window.strides])


def check_untraced(node: Node, name: str) -> None:
    """Of a value that is about to be written to shared memory."""
    if node.marks and tapes_of([node]):
        raise TypeError(
            f"grad: {name} would write to memory that a NumPy array shares, where a value loses its derivative. "
            "Write to a copy, as np.array makes one"
        )


def run_in_place(recipe: Callable[..., Array], *operands: Array) -> Array:
    """For work that reads each element once at most, and so takes less time than a snapshot would.

    If an operand is large and shared, the recipe reads the memory itself, and is evaluated at once.
    """
    cells = [x._cell for x in operands]
    if not any(map(_is_large_and_shared, cells)) or any(cell.node.marks or is_streamed(cell.node) for cell in cells):
        return recipe(*operands)
    x = recipe(*(Array(_lent(x._cell), x._window, x._access) if _is_large_and_shared(x._cell) else x for x in operands))
    with one_step:  # a handler might write to the memory
        evaluate([node := x._cell.node])
    if node.borrowed:  # the work came to nothing
        x._cell.node = copied_node(export(node, whole(node.shape)), node.dtype)
    return x


def _whole(cell: Cell) -> Cell:
    return cell.whole if isinstance(cell, PartCell) else cell


def _is_large_and_shared(cell: Cell) -> bool:
    return type(cell) is Cell and cell.node.is_shared and cell.node.nbytes >= IN_PLACE_BYTES


def _lent(cell: Cell) -> Cell:
    lent = cell_on(cell.node.buffers[HOST].view(cell.node.dtype, whole(cell.node.shape)), 0, cell.node.shape, False)
    lent.node.device = cell.node.device
    return lent


def _can_share(x: Array) -> bool:
    """Not if a derivative would miss the writes, nor for a part of what is too large to hold."""
    node = _whole(x._cell).node
    if node.marks and tapes_of([node]):
        return False
    if node.stored or x._layout.unbroadcast.size >= node.size or node.nbytes <= limits.kept(flush.MAX_STORED_BYTES):
        return True
    return not is_streamed(node) and node.nbytes <= limits.usual_limits()[0]


def _take_over(cell: Cell) -> None:
    """Bring the cell a step nearer to a value on the host that nothing else sees."""
    node = cell.node
    if not node.stored:
        return evaluate([node])
    own = in_buffer(copied_node(export(node, whole(node.shape)), node.dtype))
    own.device, own.label, own.origin = node.device, node.label, node.origin
    with graph_lock:
        if cell.node is node:
            cell.node = own
    return None


def _snapshot_part(node: Node, op: View) -> tuple[View, Node]:
    """A small part is copied alone. Views of larger ones have one snapshot between them, and so one input."""
    part, span = op.window.unbroadcast, op.window.span
    if node.size <= SMALL or part.size > node.size // SHRINKAGE:
        return op, snapshot(node, span.start, span.stop)
    with timing.span("transfer", "shared memory"):
        copy = copied_node(node.buffers[HOST].view(node.dtype, part)[None], node.dtype)
    copy.device, copy.is_snapshot = node.device, True
    count("shared_bytes", copy.nbytes)
    return View(whole(part.shape).broadcast(op.window.shape)), copy


def _for_buffer(x: Array) -> NDArray:
    _unseen.failure = None
    try:
        return exported(x)
    except BaseException as error:
        _unseen.failure = error
        raise


hooks.snapshot_part, hooks.for_buffer = _snapshot_part, _for_buffer
