"""`Array`, with all of its attributes and methods. Its operators and its indexing are those of the core's `Handle`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, TypeVar, cast

import numpy

from lazyarr.core import Access, Cell, Handle, define_array, launch_arrays, looked_at, one_step
from lazyarr.devices import registry
from lazyarr.graph import arguments, gates
from lazyarr.graph.arguments import Axes
from lazyarr.graph.attributes import Flags, Flat
from lazyarr.scheduler.operations import NDArray
from lazyarr.scheduler.window import Window, covers, whole

ArrayLike = Any  # an `Array`, or whatever `numpy.asarray` takes
Method = TypeVar("Method", bound=Callable[..., Any])

API_VERSIONS = "2021.12", "2022.12", "2023.12", "2024.12"
DLPACK_HOST = 1, 0


def _gated(method: Method) -> Method:
    return cast(Method, gates.for_method(method))


def _as_function(name: str) -> Callable[..., Any]:
    """The function of that name, with the array as its first argument."""

    def method(self: Array, *args: Any, **options: Any) -> Any:
        return getattr(self._np, name)(self, *args, **options)

    return _gated(gates.named(method, name))


def _falling_back(name: str) -> Callable[..., Any]:
    def on_host(array: Any, *args: Any, **options: Any) -> Any:
        return getattr(array, name)(*args, **options)

    def method(self: Array, *args: Any, **options: Any) -> Any:
        return self._interop.fall_back(on_host, (self, *args), options)

    on_host.__name__, on_host.__qualname__ = name, f"ndarray.{name}"
    method.__doc__ = gates.documented(getattr(numpy.ndarray, name), is_lazy=False)
    return gates.named(method, name)


def _of_the_number(name: str) -> property:
    """What NumPy's scalar has and an array lacks."""

    def get(self: Array) -> Any:
        if self._access is not Access.SCALAR or not hasattr(self.dtype.type, name):
            raise AttributeError(f"{'Array' if self.ndim else self.dtype.name!r} object has no attribute {name!r}")
        return getattr(self._number(name, is_step=name == "is_integer"), name)

    return property(get, doc=f"Of a 0-d result: its number's `{name}`.")


class Array(Handle):
    """A lazy array, with NumPy's results, views and mutation. Make one with `asarray`, `zeros` and the like.

    It has the operators, attributes and methods of `numpy.ndarray`.
    """

    __slots__ = ()

    # The package gives these, since they are built on this class: its namespace, evaluation, and the ways to NumPy.
    _np: ClassVar[Any]
    _engine: ClassVar[Any]
    _sharing: ClassVar[Any]
    _interop: ClassVar[Any]

    _typ = "npy_extension"  # by this pandas knows a wrapper of NumPy's array, and asks it `to_numpy`

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` asks this too, so a 0-d result passes for the number that NumPy would have given."""
        return self.dtype.type if self._access is Access.SCALAR else Array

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
            return Array(Cell(node), self._window)._view(window, writable)
        access = self._access if writable and not window.overlaps else Access.READ_ONLY
        return self._viewed(None if window == whole(node.shape) else window, access)

    def _scalar(self) -> Any:
        return self._engine.to_scalar(self)

    # Attributes, beside the handle's `shape`, `dtype`, `ndim`, `size` and `T`.

    def _set_shape(self, shape: Any) -> None:
        reshaped = self.reshape(shape)
        if reshaped._cell is not self._cell:
            raise AttributeError(f"shape: an array with strides {self.strides} needs a copy to take the shape {shape}")
        self._window = reshaped._window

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
    def mT(self) -> Array:
        return cast(Array, self._np.matrix_transpose(self))

    @property
    def real(self) -> Array:
        return cast(Array, self._np.real(self))

    @real.setter
    def real(self, value: ArrayLike) -> None:
        self.real[...] = self._np.asarray(value) if isinstance(value, numpy.generic) else value  # NumPy casts it

    @property
    def imag(self) -> Array:
        return cast(Array, self._np.imag(self))

    @imag.setter
    def imag(self, value: ArrayLike) -> None:
        if self.dtype.kind != "c":
            raise TypeError(f"imag: an array of {self.dtype} has no imaginary part to set")
        self.imag[...] = value

    @property
    def flat(self) -> Flat:
        return Flat(self)

    @flat.setter
    def flat(self, value: ArrayLike) -> None:
        Flat(self)[:] = value

    @property
    def flags(self) -> Flags:
        return Flags(self)

    @property
    def base(self) -> Any:
        """The array or the buffer whose memory this is a view of. If that is gone, a view of all of it is the owner."""
        if (lender := self._lender) is not None and lender.base is not None:
            return lender.base
        if (owner := self._owner) is not None and owner._is_whole:
            return None if owner is self else owner
        return None if self._is_whole else Array(self._cell, None, self._access)

    @property
    def data(self) -> memoryview:
        return cast(memoryview, self._sharing.exported(self).data)

    @property
    def ctypes(self) -> Any:
        return self._sharing.pinned(self).ctypes

    # Evaluation.

    @property
    def device(self) -> str:
        """The name of the device that `eval` would use."""
        return self._cell.node.device or registry.current()

    @property
    def evaluated(self) -> bool:
        """Whether the value is stored."""
        return bool(self._engine.is_stored(self))

    @property
    def chunks(self) -> tuple[tuple[int, ...], ...]:
        """The sizes of the blocks along each axis, as in Dask, while it is to be computed from a file or `rechunk`."""
        return cast(tuple[tuple[int, ...], ...], self._engine.chunks(self))

    def eval(self, device: str | None = None, memory_limit: int | str | None = None) -> Array:
        """Compute the value, wait for it, and return this array. The options are those of `lazyarr.eval`."""
        if device is not None or memory_limit is not None or not launch_arrays((self,)):
            self._engine.eval(self, device=device, memory_limit=memory_limit)
        return self

    def numpy(self) -> NDArray:
        """Evaluate, and give the value as a read-only NumPy array. It never changes; only shared memory is copied."""
        return cast(NDArray, self._engine.to_numpy(self, is_asked=True))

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
        return cast(Array, self._np.array(self, device=registry.checked(device, "to_device")))

    def __conform__(self, protocol: Any) -> Any:
        """For sqlite3, which would store a float64 result as its bytes."""
        return float(self) if isinstance(self, float) else None

    def to_numpy(self, dtype: Any = None, copy: bool = False, na_value: Any = None) -> NDArray:
        """`numpy.asarray` of it, by the name that Matplotlib and pandas look for. Any `na_value` replaces NaN."""
        x = self if na_value is None else self._np.where(self != self, na_value, self)
        return x.__array__(dtype, copy or None)

    def item(self, *index: Any) -> Any:
        if (data := looked_at(self)) is not None:
            return data.item(*index)
        return self._engine.to_item(self, index) if index or self.ndim else self._number("item").item()

    def tolist(self) -> Any:
        return (self._engine.to_numpy(self) if (data := looked_at(self)) is None else data).tolist()

    # Protocols.

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        return cast(NDArray, self._sharing.for_numpy(self, dtype, copy))

    @property
    def __array_interface__(self) -> dict[str, Any]:
        data = self._sharing.pinned(self)
        return {**data.__array_interface__, "__ref": data}

    @property
    def __array_struct__(self) -> Any:
        return self._sharing.for_numpy(self, None, None).__array_struct__

    def __array_wrap__(self, array: ArrayLike, context: Any = None, return_scalar: bool = False, /) -> Any:
        plain = self._np.asarray(array)
        return plain[()] if return_scalar and not plain.ndim else plain

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return self._interop.numpy_function(function, types, args, options)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version not in (None, *API_VERSIONS):
            raise ValueError(f"__array_namespace__: the versions are {', '.join(API_VERSIONS)}, not {api_version!r}")
        return self._np

    def __dlpack__(
        self, /, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        data = self._sharing.exported(self)
        return data.__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device, copy=copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_HOST

    def __complex__(self) -> complex:
        return complex(self._number("complex"))

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._number("round", is_step=True)) if digits is None else self._np.round(self, digits)

    def __trunc__(self) -> int:
        number: float = self._number("trunc", is_step=True).item()
        return math.trunc(number)

    def __floor__(self) -> int:
        number: float = self._number("floor", is_step=True)
        return math.floor(number)

    def __ceil__(self) -> int:
        number: float = self._number("ceil", is_step=True)
        return math.ceil(number)

    def __hash__(self) -> int:
        if self._access is not Access.SCALAR:
            raise TypeError("an array is not hashable")
        return hash(self._number("hash"))

    def __divmod__(self, other: ArrayLike) -> tuple[Array, Array]:
        return self // other, self % other

    def __rdivmod__(self, other: ArrayLike) -> tuple[Array, Array]:
        return self._np.floor_divide(other, self), self._np.remainder(other, self)

    def __iter__(self) -> Iterator[Any]:
        if not self.ndim:
            raise TypeError("iteration over a 0-d array")
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: ArrayLike) -> bool:
        return bool(self._np.any(self == value))

    def __str__(self) -> str:
        return cast(str, self._engine.to_text(self, str))

    def __repr__(self) -> str:
        return "A" + cast(str, self._engine.to_text(self, repr))[1:]

    def __format__(self, spec: str) -> str:
        return format(self._engine.to_show(self), spec)

    def _repr_html_(self) -> str:
        from lazyarr.viz import notebooks

        return notebooks.card(self)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        from lazyarr.viz import notebooks

        return notebooks.bundle(self)

    def __copy__(self) -> Array:
        return self.copy("K")

    def __deepcopy__(self, memo: dict[int, Any]) -> Array:
        return self.copy("K")

    def __reduce__(self) -> tuple[Any, ...]:
        if self._access is Access.SCALAR:
            return operator.getitem, (self.numpy(), ())
        return self._np.array, (self.numpy(),)

    def __sizeof__(self) -> int:
        """As NumPy counts, whether or not the value is stored yet."""
        return object.__sizeof__(self) + 16 * self.ndim + (self.nbytes if self.base is None else 0)

    def __bytes__(self) -> bytes:
        return bytes(self.numpy())

    # Methods.

    @_gated
    def astype(
        self, dtype: Any, order: str = "K", casting: Any = "unsafe", subok: bool = True, copy: bool = True
    ) -> Array:
        is_plain = dtype is not None and isinstance(copy, int) and casting != "same_value"
        if not is_plain or not (casting == "unsafe" or numpy.can_cast(self.dtype, dtype, casting)):
            return cast(Array, self._astype(dtype, order, casting, subok, copy))
        return in_kind(self, self._np.array(self, dtype, copy=copy or None, order=order))

    @_gated
    def copy(self, order: str = "C") -> Array:
        return in_kind(self, self._np.copy(self, "C" if order is None else order))

    @_gated
    def fill(self, value: ArrayLike) -> None:
        if type(value) in arguments.NUMBERS or (isinstance(value, Array) and not value.ndim):
            self[...] = value
        else:
            self._fill(value)

    @_gated
    def reshape(self, *shape: Any, order: str = "C", copy: bool | None = None) -> Array:
        if not shape:
            raise TypeError("reshape() takes exactly 1 argument (0 given)")
        return cast(Array, self._np.reshape(self, shape[0] if len(shape) == 1 else shape, order, copy=copy))

    @_gated
    def ravel(self, order: str = "C") -> Array:
        return cast(Array, self._np.ravel(self, order))

    @_gated
    def flatten(self, order: str = "C") -> Array:
        return self.ravel(order).copy()

    @_gated
    def transpose(self, *axes: Any) -> Array:
        return cast(Array, self._np.transpose(self, axes[0] if len(axes) == 1 else axes or None))

    @_gated
    def swapaxes(self, axis1: int, axis2: int) -> Array:
        return cast(Array, self._np.swapaxes(self, axis1, axis2))

    @_gated
    def squeeze(self, axis: Axes = None) -> Array:
        return cast(Array, self._np.squeeze(self, axis))

    @_gated
    def take(self, indices: ArrayLike, axis: int | None = None, out: Array | None = None, mode: str = "raise") -> Array:
        return cast(Array, self._np.take(self, indices, axis, out, mode))

    @_gated
    def dot(self, other: ArrayLike | None = None, out: Array | None = None, *, b: ArrayLike | None = None) -> Array:
        return cast(Array, self._np.dot(self, other if b is None else b, out))

    def choose(self, *choices: ArrayLike, out: Array | None = None, mode: str = "raise") -> Array:
        return cast(Array, self._np.choose(self, choices[0] if len(choices) == 1 else choices, out=out, mode=mode))

    @_gated
    def clip(self, min: ArrayLike = None, max: ArrayLike = None, out: Array | None = None, **kwargs: Any) -> Array:
        return cast(Array, self._np.clip(self, min, max, out, **kwargs))

    @_gated
    def round(self, decimals: int = 0, out: Array | None = None) -> Array:
        return cast(Array, self._np.round(self, decimals, out))

    @_gated
    def conj(self, out: Array | None = None, /) -> Array:
        return cast(Array, self._np.conjugate(self, out)) if self.dtype.kind == "c" or out is not None else self

    conjugate = conj

    def view(self, *args: Any, **options: Any) -> Any:
        plain = Array, self._np.ndarray, NDARRAY
        kinds = [each for each in (*args, *options.values()) if not any(each is kind for kind in plain)]
        if all(not isinstance(each, type) and numpy.dtype(each) == self.dtype for each in kinds):
            return in_kind(self, self[...])
        if self._access is Access.SCALAR or self._cell.node.marks:
            return self._reinterpreted(*kinds)
        return self._interop.taken_in(self._sharing.exported(self).view(*kinds))

    def sort(self, axis: int = -1, *args: Any, **options: Any) -> None:
        axis = arguments.integer("sort", "the axis", axis)  # the function would take None
        with one_step:
            self[...] = self._np.sort(self, axis, *args, **options)

    def resize(self, *shape: Any, refcheck: bool = True) -> None:
        """If the size changes, views keep the old contents."""
        arguments.integer("resize", "refcheck", refcheck)
        shape = () if len(shape) == 1 and shape[0] is None else shape
        if not self._is_whole:
            raise ValueError("resize: a view cannot be resized")
        wanted = arguments.shape("resize", shape[0] if len(shape) == 1 else shape or self.shape)
        if math.prod(wanted) == self.size and self._layout.is_contiguous:
            self._set_shape(wanted)
            return
        if self._sharing.is_shared(self._cell):
            raise ValueError("resize: cannot resize an array whose memory another array or a buffer shares")
        resized = numpy.array(self)
        self._interop.fall_back(lambda _: resized.resize(*shape, refcheck=False), (self,), {})
        new = self._np.asarray(resized, device=self._cell.node.device)
        Handle.__init__(self, new._cell, new._window, self._access)

    def setflags(self, write: bool | None = None, align: Any = None, uic: Any = None) -> None:
        for name, value in (("aligned", align), ("writebackifcopy", uic), ("writeable", write)):
            if value is not None:
                setattr(self.flags, name, value)

    sum, prod, min, max = _as_function("sum"), _as_function("prod"), _as_function("min"), _as_function("max")
    mean, var, std = _as_function("mean"), _as_function("var"), _as_function("std")
    any, all = _as_function("any"), _as_function("all")
    argmin, argmax = _as_function("argmin"), _as_function("argmax")
    cumsum, cumprod = _as_function("cumsum"), _as_function("cumprod")
    argsort, argpartition = _as_function("argsort"), _as_function("argpartition")
    searchsorted, nonzero = _as_function("searchsorted"), _as_function("nonzero")
    diagonal, trace, repeat = _as_function("diagonal"), _as_function("trace"), _as_function("repeat")

    byteswap, compress, partition = _falling_back("byteswap"), _falling_back("compress"), _falling_back("partition")
    dump, dumps, put = _falling_back("dump"), _falling_back("dumps"), _falling_back("put")
    getfield, setfield = _falling_back("getfield"), _falling_back("setfield")
    tobytes, tofile, _reinterpreted = _falling_back("tobytes"), _falling_back("tofile"), _falling_back("view")
    _astype, _fill = _falling_back("astype"), _falling_back("fill")

    is_integer, as_integer_ratio = _of_the_number("is_integer"), _of_the_number("as_integer_ratio")
    numerator, denominator = _of_the_number("numerator"), _of_the_number("denominator")
    bit_count, hex = _of_the_number("bit_count"), _of_the_number("hex")


NDARRAY = numpy.ndarray
define_array(Array)

for _name, _member in vars(Array).items():
    if not _name.startswith("_") and not _member.__doc__ and hasattr(NDARRAY, _name):
        _member.__doc__ = getattr(NDARRAY, _name).__doc__ or f"As `numpy.ndarray.{_name}`."


def as_scalar(x: Array) -> Array:
    """A 0-d array as one that acts as NumPy's scalar; any other as it is."""
    return x if x.ndim else cast(Array, x._engine.to_lazy_scalar(x))


def in_kind(given: object, result: Array) -> Array:
    """A scalar that is copied or rearranged stays a scalar."""
    return as_scalar(result) if not result.shape and isinstance(given, numpy.generic) else result
