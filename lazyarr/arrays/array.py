"""`Array`: a window onto a cell. Its operators and methods are the package's functions."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Iterator
from enum import Enum
from math import prod
from sys import _getframe
from typing import TYPE_CHECKING, Any

import numpy

import lazyarr as la
from lazyarr.devices import registry
from lazyarr.running.cell import Cell
from lazyarr.scheduler.graph import Node, Scalar
from lazyarr.scheduler.operations import DType, NDArray
from lazyarr.scheduler.window import Shape, Window, covers, whole

if TYPE_CHECKING:
    import lazyarr.arrays.evaluation
    import lazyarr.methods.protocols
    import lazyarr.operations.indexing
    from lazyarr.arrays.arguments import Axes
    from lazyarr.viz.engine import Engine

ArrayLike = Any  # an `Array`, or whatever `numpy.asarray` takes
Operator = Callable[["Array", ArrayLike], "Array"]


class Access(Enum):
    WRITABLE = "writable"
    READ_ONLY = "read-only"
    SCALAR = "scalar"  # where NumPy gives a scalar: `s += 1` makes a new one


def in_kind(given: object, result: Array) -> Array:
    """A scalar that is copied or rearranged stays a scalar."""
    return result[()] if not result.shape and isinstance(given, numpy.generic) else result


def array_class(own: type) -> type:
    """For `__class__`. pandas knows a mask by `isinstance`, and takes any other for the positions 0 and 1."""
    asker = _getframe(1).f_back
    return numpy.ndarray if asker and asker.f_code.co_name == "is_bool_indexer" else own


class Array:
    """A lazy array, with NumPy's results, views and mutation. Make one with `asarray`, `zeros` and the like.

    It has the operators, attributes and methods of `numpy.ndarray`, but for `ctypes`.
    """

    __slots__ = ("__weakref__", "_access", "_cell", "_data", "_lent", "_owner", "_part", "_source", "_window")

    # A small view of a pending node is evaluated alone: that node, and the view's value.
    _part: tuple[weakref.ref[Node], Node]

    # For small work: the array as a NumPy view of `_source`, which is a node's `data`. See `SmallArray` for the rest.
    _data: Any
    _source: Any
    _owner: Cell
    _lent: Access

    def __init__(self, cell: Cell, window: Window | None = None, access: Access = Access.WRITABLE) -> None:
        if not isinstance(cell, Cell):
            raise TypeError("Array is not called directly; use asarray, zeros and the like")
        self._cell = cell
        self._window = window  # None for the cell's node as it is
        self._access = access
        self._source = None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` asks this too, so a 0-d result passes for the number that NumPy would have given."""
        return self.dtype.type if self._access is Access.SCALAR else array_class(Array)

    @property
    def _layout(self) -> Window:
        return self._window or whole(self._cell.node.shape)

    @property
    def _is_whole(self) -> bool:
        """Whether it is all of its cell, in any order. An array cannot tell whether it was the first to be."""
        return self._window is None or covers(self._window, self._cell.node.size)

    def _view(self, window: Window, writable: bool = True) -> Array:
        """Any window onto the same cell. One in which elements repeat cannot be written to."""
        node = self._cell.node
        if window.size and (window.span.start < 0 or window.span.stop > node.size):
            raise ValueError(f"a view of shape {window.shape} would reach outside its array")
        if self._access is Access.SCALAR:
            return la.asarray(self)._view(window, writable)
        access = self._access if writable and not window.overlaps else Access.READ_ONLY
        return Array(self._cell, None if window == whole(node.shape) else window, access)

    @property
    def shape(self) -> Shape:
        return (self._window or self._cell.node).shape

    @property
    def dtype(self) -> DType:
        return self._cell.node.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes, as NumPy would have them."""
        return tuple(stride * self.itemsize for stride in self._layout.strides)

    @property
    def T(self) -> Array:
        return la.transpose(self)

    @property
    def mT(self) -> Array:
        return la.matrix_transpose(self)

    # Evaluation.

    @property
    def device(self) -> str:
        """The name of the device that `eval` would use."""
        return self._cell.node.device or registry.current()

    @property
    def evaluated(self) -> bool:
        """Whether the value is stored."""
        return la.arrays.evaluation.is_stored(self)

    def eval(self, device: str | None = None, memory_limit: int | str | None = None) -> Array:
        """Compute the value, wait for it, and return this array. The options are those of `lazyarr.eval`."""
        la.eval(self, device=device, memory_limit=memory_limit)
        return self

    def numpy(self) -> NDArray:
        """Evaluate, and give the value as a read-only NumPy array. It is not a copy, and yet never changes."""
        return la.arrays.evaluation.to_numpy(self)

    def named(self, label: str) -> Array:
        """Give the value a `label` in plans and errors, and return this array. A view labels what it looks at."""
        if not isinstance(label, str):
            raise TypeError(f"named: a label must be text, not {label!r}")
        self._cell.node.label = label
        return self

    def to_device(self, device: str, *, stream: None = None) -> Array:
        """A copy that is evaluated on the named `device`, as is whatever is computed from it. `stream` must be None."""
        if stream is not None:
            raise ValueError(f"to_device: lazyarr has no streams, but was given {stream!r}")
        return la.array(self, device=registry.checked(device, "to_device"))

    def item(self, *index: Any) -> Any:
        return la.arrays.evaluation.to_item(self, index)

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        return numpy.array(la.arrays.evaluation.to_foreign(self), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return la.methods.protocols.numpy_ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return la.methods.protocols.numpy_function(function, types, args, options)

    def __bool__(self) -> bool:
        if type(node := self._cell.node) is Scalar and self._window is None:
            return bool(node.value)
        if self.size != 1:
            raise ValueError(f"the truth value of an array of shape {self.shape} is ambiguous; use any() or all()")
        return bool(self.numpy())

    def __int__(self) -> int:
        return int(self._number("int"))

    def __float__(self) -> float:
        return float(self._number("float"))

    def __complex__(self) -> complex:
        return complex(self._number("complex"))

    def __index__(self) -> int:
        if self.dtype.kind not in "iu":
            raise TypeError(f"only an integer array can be an index, not one of {self.dtype}")
        return operator.index(self._number("index"))

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._number("round")) if digits is None else la.round(self, digits)

    def _number(self, name: str) -> Any:
        if self.ndim:
            raise TypeError(f"{name}: only a 0-d array converts to a Python scalar, not one of shape {self.shape}")
        return la.arrays.evaluation.to_scalar(self)

    def __str__(self) -> str:
        return la.arrays.evaluation.to_text(self, str)

    def __repr__(self) -> str:
        return "A" + la.arrays.evaluation.to_text(self, repr)[1:]

    def _repr_html_(self) -> str:
        from lazyarr.viz import notebooks

        return notebooks.card(self)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        from lazyarr.viz import notebooks

        return notebooks.bundle(self)

    @property
    def _engine(self) -> Engine:
        """How `viz`, which lies below, gets at graphs and plans."""
        return la.arrays.evaluation

    def __format__(self, spec: str) -> str:
        return format(la.arrays.evaluation.to_show(self), spec)

    def __copy__(self) -> Array:
        return self.copy("K")

    def __deepcopy__(self, memo: dict[int, Any]) -> Array:
        return self.copy("K")

    def __reduce__(self) -> tuple[Any, ...]:
        if self._access is Access.SCALAR:
            return operator.getitem, (la.asarray(self), ())
        return la.asarray, (self.numpy(),)

    def __bytes__(self) -> bytes:
        return bytes(self.numpy())

    # Indexing.

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of a 0-d array")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        if not self.ndim:
            raise TypeError("iteration over a 0-d array")
        return (self[row] for row in range(len(self)))

    def __contains__(self, value: ArrayLike) -> bool:
        return bool(la.any(self == value))

    if TYPE_CHECKING:  # the module `small_indexing` fills these in

        def __getitem__(self, key: Any) -> Array: ...

        def __setitem__(self, key: Any, value: ArrayLike) -> None: ...

    # Operators. The module `operators` fills in those that are ufuncs.

    if TYPE_CHECKING:

        def __add__(self, other: ArrayLike) -> Array: ...

        __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = __add__
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = __add__
        __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = __add__
        __rand__ = __ror__ = __rxor__ = __rlshift__ = __rrshift__ = __add__
        __lt__ = __le__ = __gt__ = __ge__ = __matmul__ = __rmatmul__ = __add__
        __eq__ = __ne__ = __add__  # type: ignore[assignment]

    def __hash__(self) -> int:
        if self._access is not Access.SCALAR:
            raise TypeError("an array is not hashable")
        return hash(self._number("hash"))

    def __divmod__(self, other: ArrayLike) -> tuple[Array, Array]:
        return self // other, self % other

    def __rdivmod__(self, other: ArrayLike) -> tuple[Array, Array]:
        return la.floor_divide(other, self), la.remainder(other, self)

    def __imatmul__(self, other: ArrayLike) -> Array:
        return la.matmul(self, other, out=self)

    def __neg__(self) -> Array:
        return la.negative(self)

    def __pos__(self) -> Array:
        return la.positive(self)

    def __abs__(self) -> Array:
        return la.absolute(self)

    def __invert__(self) -> Array:
        return la.invert(self)

    # Methods.

    def astype(self, dtype: Any, order: str = "K", casting: Any = "unsafe", *, copy: bool = True) -> Array:
        if not numpy.can_cast(self.dtype, dtype, casting):
            raise TypeError(f"astype: cannot cast {self.dtype} to {numpy.dtype(dtype)} by the rule {casting!r}")
        return in_kind(self, la.array(self, dtype, copy=copy or None, order=order))

    def copy(self, order: str = "C") -> Array:
        return in_kind(self, la.copy(self, order))

    def fill(self, value: ArrayLike) -> None:
        self[...] = value

    def reshape(self, *shape: Any, order: str = "C", copy: bool | None = None) -> Array:
        return la.reshape(self, shape[0] if len(shape) == 1 else shape, order, copy=copy)

    def ravel(self, order: str = "C") -> Array:
        return la.ravel(self, order)

    def flatten(self, order: str = "C") -> Array:
        return la.ravel(self, order).copy()

    def transpose(self, *axes: Any) -> Array:
        return la.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def swapaxes(self, axis1: int, axis2: int) -> Array:
        return la.swapaxes(self, axis1, axis2)

    def squeeze(self, axis: Axes = None) -> Array:
        return la.squeeze(self, axis)

    def take(self, indices: ArrayLike, axis: int | None = None, out: Array | None = None, mode: str = "raise") -> Array:
        return la.take(self, indices, axis, out, mode)

    def dot(self, other: ArrayLike, out: Array | None = None) -> Array:
        return la.dot(self, other, out)

    def clip(self, min: ArrayLike = None, max: ArrayLike = None, out: Array | None = None) -> Array:
        return la.clip(self, min, max, out)

    def round(self, decimals: int = 0, out: Array | None = None) -> Array:
        return la.round(self, decimals, out)

    def sum(self, *args: Any, **options: Any) -> Array:
        return la.sum(self, *args, **options)

    def prod(self, *args: Any, **options: Any) -> Array:
        return la.prod(self, *args, **options)

    def min(self, *args: Any, **options: Any) -> Array:
        return la.min(self, *args, **options)

    def max(self, *args: Any, **options: Any) -> Array:
        return la.max(self, *args, **options)

    def mean(self, *args: Any, **options: Any) -> Array:
        return la.mean(self, *args, **options)

    def var(self, *args: Any, **options: Any) -> Array:
        return la.var(self, *args, **options)

    def std(self, *args: Any, **options: Any) -> Array:
        return la.std(self, *args, **options)

    def any(self, *args: Any, **options: Any) -> Array:
        return la.any(self, *args, **options)

    def all(self, *args: Any, **options: Any) -> Array:
        return la.all(self, *args, **options)

    def argmin(self, *args: Any, **options: Any) -> Array:
        return la.argmin(self, *args, **options)

    def argmax(self, *args: Any, **options: Any) -> Array:
        return la.argmax(self, *args, **options)
