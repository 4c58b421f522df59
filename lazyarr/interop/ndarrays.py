"""The name `ndarray`, which stands for lazy arrays and for NumPy's."""

from __future__ import annotations

from typing import Any

import numpy

from lazyarr.core import Access
from lazyarr.graph.array import Array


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
            return Array._np.empty(shape, dtype, **options)
        return numpy.ndarray(shape, dtype, buffer, *args, **options)

    def __getattr__(cls, name: str) -> Any:
        return getattr(Array, name)


class ndarray(metaclass=_NDArrayType):
    """What `numpy.ndarray` is to a program: calling it makes an array, and lazy and NumPy arrays are its instances."""

    __class_getitem__ = numpy.ndarray.__class_getitem__
