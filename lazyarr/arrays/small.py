"""`SmallArray`: a single element, or small work of a hot loop, which NumPy computes with no graph.

Recording and planning take far longer than NumPy needs for a row of 100. So a node gains heat each time that it is
used in a small way, and once it is hot, small operations on it and on their results run at once.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy

from lazyarr.arrays import tape
from lazyarr.arrays.arguments import DTYPES
from lazyarr.arrays.array import Access, Array, array_class
from lazyarr.arrays.conversion import asarray
from lazyarr.arrays.strictness import QUIET, USUAL, error_state, is_strict
from lazyarr.devices import settings
from lazyarr.devices.buffers import HostBuffer
from lazyarr.running import flush
from lazyarr.running.cell import Cell, copied_node, input_node
from lazyarr.running.claims import graph_lock
from lazyarr.running.routing import SMALL
from lazyarr.scheduler.graph import HOT, Node, Scalar
from lazyarr.scheduler.operations import DType, NDArray
from lazyarr.scheduler.primitives import INPUT
from lazyarr.scheduler.program import HOST
from lazyarr.scheduler.window import Shape, Window, whole

# Integers index what a loop walks through, while one stencil has many slices.
INDEX_HEAT = HOT // 8
SLICE_HEAT = HOT // 64
MAX_STORED_BYTES = 256 << 20  # of a pending array that is evaluated for being hot

NUMBERS = frozenset({bool, int, float, complex, *(dtype.type for dtype in DTYPES), numpy.longlong, numpy.ulonglong})

_new, _ndarray, _WRITABLE, quietly = object.__new__, numpy.ndarray, Access.WRITABLE, QUIET.run  # looked up once


def _settling(name: str) -> Any:
    return property(lambda self: getattr(_settled(self), name), lambda self, new: setattr(_settled(self), name, new))


class SmallArray(Array):
    """Its value is `_data`: a NumPy scalar, a new NumPy array, or a view of the `_source` of the cell `_owner`.

    Whatever needs its cell turns it into a plain `Array`.
    """

    __slots__ = ()

    _cell, _window, _access = map(_settling, ("_cell", "_window", "_access"))

    @property
    def shape(self) -> Shape:
        shape: Shape = self._data.shape
        return shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        _settled(self).shape = shape  # type: ignore[misc]

    @property
    def dtype(self) -> DType:
        dtype: DType = self._data.dtype
        return dtype

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return array_class(SmallArray) if type(self._data) is _ndarray else type(self._data)

    def __bool__(self) -> bool:
        return bool(self._data) if self._source is None and not self._data.ndim else super().__bool__()

    def _number(self, name: str) -> Any:
        return self._data if self._source is None and not self._data.ndim else super()._number(name)


def new_small(value: Any) -> Array:
    """Of a NumPy scalar, or of an array that nothing else refers to."""
    small = _new(SmallArray)
    small._data, small._source = value, None
    return small


def _settled(x: Array) -> Array:
    with graph_lock:
        if type(x) is SmallArray:
            if x._source is None:
                plain = adopted(x._data)
            else:
                window = _window_in(x._source, x._data)
                plain = Array(x._owner, None if window == whole(x._source.shape) else window, x._lent)
            for name in ("_cell", "_window", "_access"):
                vars(Array)[name].__set__(x, getattr(plain, name))
            vars(object)["__class__"].__set__(x, Array)
    return x


def adopted(value: Any) -> Array:
    if type(value) is not _ndarray:
        return Array(Cell(Scalar(value)), None, Access.SCALAR)
    if not value.flags.c_contiguous or not value.size:
        return asarray(value)
    if not value.ndim:
        return Array(Cell(copied_node(value, value.dtype)))
    node = input_node(HostBuffer(value.reshape(-1).view(numpy.uint8)), value.shape, value.dtype)
    node.heat = HOT if value.size <= SMALL else 0
    return Array(Cell(node))


def _window_in(source: NDArray, view: NDArray) -> Window:
    offset, *strides = (each // view.itemsize for each in (view.ctypes.data - source.ctypes.data, *view.strides))
    return Window(view.shape, tuple(strides), offset)


def on_host(x: Array, node: Node) -> Any:
    """A plain array's memory as NumPy's, if it is stored on the host. The array and its node remember it.

    The caller has read the node from the cell, and only once, since another thread may write at any time.
    """
    data = node.data
    if data is None:
        if node.op is not INPUT or node.marks or HOST not in node.buffers or not node.size:
            return None
        data = node.data = node.buffers[HOST].view(node.dtype, whole(node.shape))
    if x._window is None:
        return data
    view = x._data if x._source is data else None
    if view is None and x._window.size:
        view = node.buffers[HOST].view(node.dtype, x._window)
        x._data, x._source = view, data
    return view


def warm(node: Node, heat: int) -> bool:
    """Add heat, and say whether the node is hot. Then it is stored, unless that has failed."""
    if node.marks or type(node) is Scalar or tape.in_use.get():  # beside marked values, it would evaluate at each step
        return False
    if node.heat < HOT:
        if node.device is not None or settings.always_compile():
            return False
        node.heat += heat
        if node.heat < HOT:
            return False
    if not node.stored and node.nbytes <= MAX_STORED_BYTES:
        flush.try_to_store(node)
    if node.op is not INPUT or HOST not in node.buffers:
        node.heat = 0
    return node.heat >= HOT


def at_hand(x: Any, heat: int = SLICE_HEAT) -> Any:
    """An operand as NumPy's, if it is a number, or small and hot with this much more heat. Otherwise None."""
    kind = type(x)
    if kind is SmallArray:
        if x._source is None or x._owner.node.data is x._source:
            return x._data
        _settled(x)  # what it looks at has been written to
    elif kind is not Array:
        return x if kind in NUMBERS or (kind is _ndarray and x.size <= SMALL and x.dtype in DTYPES) else None
    node, window = x._cell.node, x._window
    if type(node) is Scalar:
        return node.value if window is None else None
    size = node.size if window is None else window.size
    if size > SMALL or (heat >= HOT and node.size > SMALL and not node.stored):
        return None
    is_number = not node.shape and node.op is INPUT and node.device is None
    return on_host(x, node) if is_number or (node.heat >= HOT and node.op is INPUT) or warm(node, heat) else None


def write_at_once(x: Array, data: Any, write: Callable[..., Any], *args: Any) -> bool:
    """`write(data, *args)`, if nothing else can see the array's present state."""
    if error_state() is not USUAL and is_strict():
        return False
    with graph_lock:
        if type(x) is not SmallArray:
            cell, access, source = x._cell, x._access, data if x._window is None else x._data is data and x._source
        elif x._source is not None:
            cell, access, source = x._owner, x._lent, x._source
        else:
            cell = None
        if cell is not None and not (
            access is _WRITABLE and cell.is_unshared() and cell.node.data is source and len(cell.node.buffers) == 1
        ):
            return False
        try:
            quietly(write, data, *args)
        except Exception:
            return False
    return True
