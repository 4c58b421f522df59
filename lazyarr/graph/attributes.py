"""What an array's `flat` and `flags` give."""

from __future__ import annotations

from typing import Any

import numpy

from lazyarr.core import Access, Cell, Handle
from lazyarr.graph.layout import is_fortran


def is_in_order(x: Handle, letter: str) -> bool:
    if letter in "KA" or x.size <= 1:
        return True
    return type(x._cell) is Cell and (x._layout.is_contiguous if letter == "C" else is_fortran(x._layout))


class Flat:
    """An array's elements in C order, to read and to write."""

    def __init__(self, base: Any) -> None:
        self.base = base
        self.index = 0

    def __len__(self) -> int:
        return int(self.base.size)

    def __iter__(self) -> Flat:
        return self

    def __next__(self) -> Any:
        if self.index >= len(self):
            raise StopIteration
        self.index += 1
        return self.base.eval()[numpy.unravel_index(self.index - 1, self.base.shape)]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return numpy.array(self.copy(), dtype)

    def __getitem__(self, key: Any) -> Any:
        return self.base.reshape(-1)[key].copy()

    def __setitem__(self, key: Any, value: Any) -> None:
        if numpy.ndim(value) or not self.base._layout.is_contiguous:  # NumPy repeats or cuts the values to fit
            self.base._interop.fall_back(_set_flat, (self.base, key, value), {})
        elif isinstance(key, int | numpy.integer):
            try:
                self.base.reshape(-1)[key] = value
            except OverflowError as error:
                raise ValueError(str(error)) from None
        else:  # here NumPy casts a scalar that does not fit
            self.base.reshape(-1)[key] = self.base._np.asarray(value) if isinstance(value, numpy.generic) else value

    def copy(self) -> Any:
        return self.base.flatten()


def _compared(name: str) -> Any:
    return lambda flat, other: getattr(flat.copy(), name)(other)


for _name in ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"):
    setattr(Flat, _name, _compared(_name))


def _set_flat(array: Any, key: Any, value: Any) -> None:
    array.flat[key] = value


class Flags:
    aligned = True

    def __init__(self, array: Any) -> None:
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
