"""Names for those of NumPy's classes that would not know lazyarr's objects: `ndarray`, `ufunc` and seeded ones."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, update_wrapper
from inspect import isroutine
from typing import Any

import numpy

from lazyarr import trees
from lazyarr.core import Access
from lazyarr.graph import evaluation
from lazyarr.graph.array import Array
from lazyarr.interop.counterparts import Counterpart


class StandIn(type):
    """Such a class equals NumPy's, has its instances, and gives way to it as a base."""

    _numpy: type

    def __new__(cls, name: str, bases: tuple[type, ...], names: dict[str, Any], **options: Any) -> Any:
        if "_numpy" in names:
            return super().__new__(cls, name, bases, names)
        plain = tuple(base._numpy if isinstance(base, StandIn) else base for base in bases)
        return type(name, plain, names, **options)

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls._numpy

    def __hash__(cls) -> int:
        return hash(cls._numpy)

    def __instancecheck__(cls, x: object) -> bool:
        return isinstance(x, cls._numpy)

    def __subclasscheck__(cls, kind: type) -> bool:
        return kind is cls or issubclass(kind, cls._numpy)

    def __call__(cls, *args: Any, **options: Any) -> Any:
        args, options = trees.mapped(_on_host, (args, options), copies=False)
        return cls._numpy(*args, **options)

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls._numpy, name)


def _on_host(x: Any) -> Any:
    return evaluation.to_own(x) if isinstance(x, Array) else x


def taking_lazy_arrays(kind: type, module: str) -> Any:
    """For a class that only reads its arguments, but tests them for being NumPy's arrays."""
    return StandIn(kind.__name__, (kind,), {"_numpy": kind, "__module__": module, "__doc__": kind.__doc__})


class _UfuncType(StandIn):
    def __instancecheck__(cls, x: object) -> bool:
        return isinstance(x._numpy if isinstance(x, Counterpart) else x, numpy.ufunc)


class ufunc(metaclass=_UfuncType):
    """What `numpy.ufunc` is to a program: lazy ufuncs and NumPy's are its instances."""

    _numpy = numpy.ufunc


class _NDArrayType(StandIn):
    def __eq__(cls, other: object) -> bool:
        return other is Array or super().__eq__(other)

    __hash__ = StandIn.__hash__

    def __instancecheck__(cls, x: object) -> bool:
        return x._access is not Access.SCALAR if isinstance(x, Array) else isinstance(x, numpy.ndarray)

    def __subclasscheck__(cls, kind: type) -> bool:
        return issubclass(kind, Array | numpy.ndarray)

    def __call__(cls, shape: Any, dtype: Any = float, buffer: Any = None, *args: Any, **options: Any) -> Any:
        if buffer is None and not args and options.keys() <= {"order"}:
            return Array._np.empty(shape, dtype, **options)
        return numpy.ndarray(shape, dtype, buffer, *args, **options)

    def __getattribute__(cls, name: str) -> Any:
        return _method_of_both(name) if name in _METHODS else super().__getattribute__(name)

    def __getattr__(cls, name: str) -> Any:
        return getattr(Array, name)


# NumPy looks the `__array` protocols up on the class, and must find its own.
_METHODS = frozenset(
    name
    for name, member in vars(numpy.ndarray).items()
    if isroutine(member) and hasattr(Array, name) and not name.startswith(("__array", "__new", "__class"))
)


@cache
def _method_of_both(name: str) -> Callable[..., Any]:
    def method(self: Any, /, *args: Any, **options: Any) -> Any:
        return getattr(Array if isinstance(self, Array) else numpy.ndarray, name)(self, *args, **options)

    return update_wrapper(method, getattr(Array, name), updated=())


class ndarray(numpy.ndarray[Any, Any], metaclass=_NDArrayType):
    """What `numpy.ndarray` is to a program: calling it makes an array, and lazy and NumPy arrays are its instances.

    It derives from NumPy's class so that `masked.view(ndarray)` works. Such a view acts as a plain NumPy array.
    """

    __slots__ = ()
    _numpy = numpy.ndarray
    __array_priority__ = -1.0

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False, /) -> Any:
        return numpy.asarray(self).__array_wrap__(array, context, return_scalar)

    def __repr__(self) -> str:
        return repr(numpy.asarray(self))
