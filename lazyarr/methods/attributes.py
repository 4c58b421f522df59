"""The rest of an `ndarray`'s attributes and methods, which this gives to `Array`; and the name `ndarray` itself."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy

import lazyarr as la
from lazyarr.arrays import arguments
from lazyarr.arrays.array import Access, Array, ArrayLike, in_kind
from lazyarr.arrays.conversion import is_in_order
from lazyarr.bridge import fallback
from lazyarr.operations.complex_parts import conjugated
from lazyarr.scheduler.window import whole

# Methods that are the function of the same name, with the array as its first argument.
AS_FUNCTIONS = (
    *("argpartition", "argsort", "choose", "cumprod", "cumsum", "diagonal"),
    *("nonzero", "repeat", "searchsorted", "trace"),
)
FALLING_BACK = (
    *("byteswap", "compress", "dump", "dumps", "getfield", "partition", "put", "setfield", "tobytes", "tofile"),
)


class _NDArrayType(type):
    def __new__(cls, name: str, bases: tuple[type, ...], names: dict[str, Any], **options: Any) -> Any:
        """A subclass is one of NumPy's own class, and so is not lazy."""
        if not bases:
            return super().__new__(cls, name, bases, names)
        return type(name, tuple(numpy.ndarray if base is ndarray else base for base in bases), names, **options)

    def __instancecheck__(cls, x: object) -> bool:
        return x._access is not Access.SCALAR if isinstance(x, Array) else isinstance(x, numpy.ndarray)

    def __subclasscheck__(cls, kind: type) -> bool:
        return kind is cls or issubclass(kind, Array | numpy.ndarray)

    def __call__(cls, shape: Any, dtype: Any = float, buffer: Any = None, *args: Any, **options: Any) -> Any:
        if buffer is None and not args and options.keys() <= {"order"}:
            return la.empty(shape, dtype, **options)
        return numpy.ndarray(shape, dtype, buffer, *args, **options)

    def __getattr__(cls, name: str) -> Any:
        return getattr(Array, name)


class ndarray(metaclass=_NDArrayType):
    """What `numpy.ndarray` is to a program: calling it makes an array, and lazy and NumPy arrays are its instances."""

    __class_getitem__ = numpy.ndarray.__class_getitem__


class Flat:
    """An array's elements in C order, to read and to write."""

    def __init__(self, base: Array) -> None:
        self.base = base
        self.index = 0

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Flat:
        return self

    def __next__(self) -> Array:
        if self.index >= len(self):
            raise StopIteration
        self.index += 1
        return self.base.eval()[numpy.unravel_index(self.index - 1, self.base.shape)]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return numpy.array(self.copy(), dtype)

    def __getitem__(self, key: Any) -> Array:
        return self.base.reshape(-1)[key].copy()

    def __setitem__(self, key: Any, value: ArrayLike) -> None:
        if numpy.ndim(value) or not self.base._layout.is_contiguous:  # NumPy repeats or cuts the values to fit
            fallback.call(_set_flat, (self.base, key, value), {})
        else:
            self.base.reshape(-1)[key] = value

    def copy(self) -> Array:
        return self.base.flatten()


def _compared(name: str) -> Any:
    return lambda flat, other: getattr(flat.copy(), name)(other)


for _name in ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"):
    setattr(Flat, _name, _compared(_name))


def _set_flat(array: Any, key: Any, value: Any) -> None:
    array.flat[key] = value


class Flags:
    aligned = True

    def __init__(self, array: Array) -> None:
        self._array = array

        self.c_contiguous = self.contiguous = is_in_order(array, "C")
        self.f_contiguous = self.fortran = is_in_order(array, "F")
        self.forc = self.c_contiguous or self.f_contiguous
        self.fnc = self.f_contiguous and not self.c_contiguous
        self.owndata = array._is_whole

    @property
    def writeable(self) -> bool:
        return self._array._access is Access.WRITABLE

    @writeable.setter
    def writeable(self, writeable: bool) -> None:
        if self._array._access is Access.SCALAR or (writeable and self._array._layout.overlaps):
            raise ValueError(
                "flags: a 0-d result, or an array whose elements repeat, cannot change whether it is writeable"
            )
        self._array._access = Access.WRITABLE if writeable else Access.READ_ONLY

    def __getitem__(self, key: str) -> Any:
        return getattr(self, _flag(key))

    def __setitem__(self, key: str, value: bool) -> None:
        if _flag(key) != "writeable":
            raise KeyError(key)
        self.writeable = value


def _flag(key: str) -> str:
    short = {"C": "c_contiguous", "F": "f_contiguous", "W": "writeable", "O": "owndata", "A": "aligned"}
    return short.get(key, key.lower())


def _as_function(name: str) -> Any:
    def _method(self: Array, *args: Any, **options: Any) -> Any:
        return getattr(la, name)(self, *args, **options)

    return _method


def _falling_back(name: str) -> Any:
    def on_host(array: Any, *args: Any, **options: Any) -> Any:
        return getattr(array, name)(*args, **options)

    on_host.__name__, on_host.__qualname__ = name, f"ndarray.{name}"
    on_host.__doc__ = getattr(numpy.ndarray, name).__doc__
    return fallback.served(on_host)


def _view(self: Array, *args: Any, **options: Any) -> Any:
    kinds = [each for each in (*args, *options.values()) if each is not ndarray and each is not numpy.ndarray]
    if all(not isinstance(each, type) and numpy.dtype(each) == self.dtype for each in kinds):
        return in_kind(self, self[...])
    return _reinterpreted(self, *kinds)


def _resize(self: Array, *shape: Any, refcheck: bool = True) -> None:
    """If the size changes, views keep the old contents."""
    if not self._is_whole:
        raise ValueError("resize: a view cannot be resized")
    wanted = arguments.shape("resize", shape[0] if len(shape) == 1 else shape or self.shape)
    if prod(wanted) == self.size and self._layout.is_contiguous:
        _set_shape(self, wanted)
        return
    resized = numpy.array(self)
    fallback.call(lambda _: resized.resize(*shape, refcheck=False), (self,), {})
    new = la.asarray(resized, device=self._cell.node.device)
    self._cell, self._window, self._source = new._cell, new._window, None


def _sort(self: Array, axis: int = -1, *args: Any, **options: Any) -> None:
    self[...] = la.sort(self, arguments.integer("sort", "an axis", axis), *args, **options)


def _setflags(self: Array, write: bool | None = None, align: Any = None, uic: Any = None) -> None:
    if write is not None:
        Flags(self).writeable = write


def _set_shape(self: Array, shape: Any) -> None:
    reshaped = la.reshape(self, shape)
    if reshaped._cell is not self._cell:
        raise AttributeError(f"shape: an array with strides {self.strides} needs a copy to take the shape {shape}")
    self._window, self._source = reshaped._window, None
    if hasattr(self, "_part"):
        del self._part


def _base(self: Array) -> Array | None:
    return None if self._is_whole else self._view(whole(self._cell.node.shape))


def _complex_part(name: str) -> property:
    def assign(self: Array, value: ArrayLike) -> None:
        if name == "imag" and self.dtype.kind != "c":
            raise TypeError(f"imag: an array of {self.dtype} has no imaginary part to set")
        getattr(self, name)[...] = value

    return property(lambda self: getattr(la, name)(self), assign)


def _ctypes(self: Array) -> None:
    raise AttributeError("ctypes: other arrays may share this memory; use x.numpy().ctypes to read, or numpy.array(x)")


_reinterpreted = _falling_back("view")

_ATTRIBUTES = {
    **{name: _as_function(name) for name in AS_FUNCTIONS},
    **{name: _falling_back(name) for name in FALLING_BACK},
    **dict.fromkeys(("conj", "conjugate"), conjugated),
    "view": _view,
    "resize": _resize,
    "sort": _sort,
    "setflags": _setflags,
    "shape": property(vars(Array)["shape"].fget, _set_shape),
    "real": _complex_part("real"),
    "imag": _complex_part("imag"),
    "flat": property(Flat, lambda self, value: Flat(self).__setitem__(slice(None), value)),
    "flags": property(Flags),
    "base": property(_base),
    "data": property(lambda self: self.numpy().data),
    "ctypes": property(_ctypes),
}

for _name, _attribute in _ATTRIBUTES.items():
    setattr(Array, _name, _attribute)
for _name, _attribute in vars(Array).items():
    if not _name.startswith("_") and not _attribute.__doc__ and hasattr(numpy.ndarray, _name):
        _attribute.__doc__ = getattr(numpy.ndarray, _name).__doc__ or f"As `numpy.ndarray.{_name}`."
