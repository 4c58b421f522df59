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
        self._index = 0

    @property
    def index(self) -> int:
        return self._index

    @property
    def coords(self) -> tuple[int, ...]:
        shape: tuple[int, ...] = self.base.shape
        if self.index >= len(self):
            return shape[:1] + (0,) * (len(shape) - 1)
        return tuple(map(int, numpy.unravel_index(self.index, shape)))

    def __len__(self) -> int:
        return int(self.base.size)

    def __iter__(self) -> Flat:
        return self

    def __next__(self) -> Any:
        if self.index >= len(self):
            raise StopIteration
        self._index += 1
        return self.base.eval()[numpy.unravel_index(self.index - 1, self.base.shape)]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return numpy.array(numpy.asarray(self.base).flat, dtype, copy=copy)

    def __getitem__(self, key: Any) -> Any:
        if not self._is_plain(key):
            return self.base._interop.fall_back(_get_flat, (self.base, key), {})
        return self.base.reshape(-1)[key].copy()

    def __setitem__(self, key: Any, value: Any) -> None:
        # NumPy repeats or cuts the values to fit.
        if not self._is_plain(key) or numpy.ndim(value) or not self.base._layout.is_contiguous:
            self.base._interop.fall_back(_set_flat, (self.base, key, value), {})
        elif isinstance(key, int | numpy.integer):
            try:
                self.base.reshape(-1)[key] = value
            except OverflowError as error:
                raise ValueError(str(error)) from None
        else:  # here NumPy casts a scalar that does not fit
            self.base.reshape(-1)[key] = self.base._np.asarray(value) if isinstance(value, numpy.generic) else value

    def __delitem__(self, key: Any) -> None:
        raise TypeError("Cannot delete iterator elements")

    def _is_plain(self, key: Any) -> bool:
        """Whether the key means what it would for a vector."""
        if isinstance(key, Handle | numpy.ndarray | numpy.integer):
            return key.dtype.kind in "iu" or (key.dtype.kind == "b" and key.shape == (len(self),))
        if type(key) is list:
            return {int}.issuperset(map(type, key))
        return type(key) is int or type(key) is slice or key is ...

    def copy(self) -> Any:
        return self.base.flatten()


def _compared(name: str) -> Any:
    return lambda flat, other: getattr(flat.copy(), name)(other)


for _name in ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"):
    setattr(Flat, _name, _compared(_name))


def _get_flat(array: Any, key: Any) -> Any:
    return array.flat[key]


def _set_flat(array: Any, key: Any, value: Any) -> None:
    array.flat[key] = value


_BITS = {"c_contiguous": 1, "f_contiguous": 2, "owndata": 4, "writeable": 1024, "aligned": 256, "writebackifcopy": 8192}
_KEYS = {name.upper(): name for name in (*_BITS, "contiguous", "fortran", "forc", "fnc", "behaved", "carray", "farray")}
_KEYS |= {"C": "c_contiguous", "F": "f_contiguous", "O": "owndata", "W": "writeable", "A": "aligned"}
_KEYS |= {"X": "writebackifcopy", "B": "behaved", "CA": "carray", "FA": "farray"}


class Flags:
    __slots__ = ("_array",)

    def __init__(self, array: Any) -> None:
        self._array = array

    c_contiguous = contiguous = property(lambda self: is_in_order(self._array, "C"))
    f_contiguous = fortran = property(lambda self: is_in_order(self._array, "F"))
    forc = property(lambda self: self.c_contiguous or self.f_contiguous)
    fnc = property(lambda self: self.f_contiguous and not self.c_contiguous)
    owndata = property(lambda self: self._array.base is None)
    behaved = property(lambda self: self.writeable)
    carray = property(lambda self: self.writeable and self.c_contiguous)
    farray = property(lambda self: not self.c_contiguous)  # NumPy asks for any of aligned, writeable and Fortran
    num = property(lambda self: sum(bit for name, bit in _BITS.items() if getattr(self, name)))

    @property
    def writeable(self) -> bool:
        return self._array._access is Access.WRITABLE

    @writeable.setter
    def writeable(self, writeable: bool) -> None:
        x = self._array
        if x._access is Access.SCALAR or (writeable and x._layout.overlaps):
            raise ValueError(
                "flags: a 0-d result, or an array whose elements repeat, cannot change whether it is writeable"
            )
        if writeable and not self.writeable and not _may_become_writeable(x):
            raise ValueError("cannot set WRITEABLE flag to True of this array")
        x._access = Access.WRITABLE if writeable else Access.READ_ONLY

    @property
    def aligned(self) -> bool:
        return True

    @aligned.setter
    def aligned(self, aligned: bool) -> None:
        if not aligned:
            raise ValueError("flags: a lazy array is always aligned")

    @property
    def writebackifcopy(self) -> bool:
        return False

    @writebackifcopy.setter
    def writebackifcopy(self, writes_back: bool) -> None:
        if writes_back:
            raise ValueError("cannot set WRITEBACKIFCOPY flag to True")

    def __getitem__(self, key: str) -> Any:
        return getattr(self, _KEYS[key])

    def __setitem__(self, key: str, value: bool) -> None:
        if _KEYS[key] not in ("writeable", "aligned", "writebackifcopy"):
            raise KeyError(key)
        setattr(self, _KEYS[key], value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Flags | _NUMPYS_FLAGS) and self.num == other.num

    def __repr__(self) -> str:
        return "".join(f"  {name.upper()} : {getattr(self, name)}\n" for name in _BITS)


def _may_become_writeable(x: Any) -> bool:
    if (lender := x._lender) is not None and not lender.flags.writeable:
        return False
    owner = x._owner
    return owner is None or owner is x or owner._access is Access.WRITABLE


_NUMPYS_FLAGS = type(numpy.empty(0).flags)
