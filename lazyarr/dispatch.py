"""`Ufunc`: NumPy's dtype rules, Python scalars and `out=`, in front of a row of `OPERATIONS`."""

from __future__ import annotations

from typing import Any

import numpy

from lazyarr import arguments
from lazyarr.arrays import Array, ArrayLike
from lazyarr.conversion import asarray
from lazyarr.recording import MAPS, constant, record_map, result
from lazyarr.scheduler.graph import Node, Scalar
from lazyarr.scheduler.operations import DType
from lazyarr.scheduler.origin import Origin, caller
from lazyarr.views import broadcast_to
from lazyarr.writing import deliver

Operand = Array | int | float  # a Python number is weak: it takes the other operand's dtype
Signature = tuple[DType, ...]

_FLOAT16_MAX = 65504.0


def operand(x: ArrayLike) -> Operand:
    weak: Operand = x
    return weak if type(x) in (Array, int, float) else asarray(x)


def scalar(number: float, dtype: DType, name: str) -> numpy.generic:
    """A Python number in a dtype. A float may round to infinity; an integer must fit."""
    try:
        if -_FLOAT16_MAX <= number <= _FLOAT16_MAX:
            value: numpy.generic = dtype.type(number)
        else:
            with numpy.errstate(all="ignore"):
                value = dtype.type(number)
    except OverflowError as error:
        raise arguments.renamed(error, name) from None
    return value


class Ufunc:
    """The lazy form of the NumPy ufunc of the same name."""

    def __init__(self, name: str) -> None:
        self.__name__ = name
        self._numpy: numpy.ufunc = getattr(numpy, name)
        self.nin, self.nout = self._numpy.nin, self._numpy.nout
        self._signatures: dict[tuple[Any, ...], Signature] = {}
        self._map = MAPS.get(name)

    def __repr__(self) -> str:
        return f"<lazyarr ufunc {self.__name__!r}>"

    def __reduce__(self) -> str:
        return self.__name__

    def __call__(self, *args: ArrayLike, out: Any = None, dtype: Any = None, casting: Any = "same_kind") -> Array:
        if len(args) == 1 == self.nin and out is None and dtype is None:
            x = args[0]
            if type(x) is Array and x._window is None:
                node = x._cell.node
                known = self._signatures.get((node.dtype,))
                if known and known[0] is node.dtype and self._map and node.shape and 0 not in node.shape:
                    return result(Node(self._map, (node,), node.shape, known[1], caller(self.__name__)))
        if len(args) == self.nin + 1 and out is None:
            *inputs, out = args
            args = tuple(inputs)
        origin = caller(self.__name__)
        value = self._record(*self._resolve(args, dtype, casting), origin)
        if out is None:
            return value
        if isinstance(out, Array) and arguments.broadcasts_to(value.shape, out.shape) and value.shape != out.shape:
            value = broadcast_to(value, out.shape)
        return deliver(value, out, origin, casting)

    def operate(self, a: ArrayLike, b: ArrayLike) -> Array:
        """As an operator. Whole arrays of one shape, and Python numbers, take a short cut."""
        x = a._cell.node if type(a) is Array and a._window is None else None
        y = b._cell.node if type(b) is Array and b._window is None else None
        known = self._signatures.get((x.dtype if x else type(a), y.dtype if y else type(b)))
        if known and self._map:
            shape = (x or y or _NO_AXES).shape
            if shape and 0 not in shape:
                x = x or self._weak(a, known[0])
                y = y or self._weak(b, known[1])
                if x and y and x.dtype is known[0] and y.dtype is known[1] and (y.shape == shape or not y.shape):
                    return result(Node(self._map, (x, y), shape, known[2], caller(self.__name__, 3)))
        if any(each is None or getattr(type(each), "__array_ufunc__", True) is None for each in (a, b)):
            unknown: Array = NotImplemented
            return unknown
        return self._record(*self._resolve((a, b), None, "same_kind"), caller(self.__name__, 3))

    def _weak(self, number: float, dtype: DType) -> Scalar | None:
        """A Python number as a node, if it is one that needs no special care."""
        return Scalar(scalar(number, dtype, self.__name__))

    def _resolve(self, args: tuple[ArrayLike, ...], dtype: Any, casting: Any) -> tuple[list[Operand], Signature]:
        if len(args) != self.nin:
            raise TypeError(f"{self.__name__}: takes {self.nin} operands, but {len(args)} were given")
        operands = list(map(operand, args))
        if Array not in map(type, operands):
            operands = [asarray(x, float if abs(x) >= 2**63 else None) for x in args]
        kinds = tuple([x.dtype if isinstance(x, Array) else type(x) for x in operands])
        if dtype is None and casting == "same_kind":
            if kinds not in self._signatures:
                self._signatures[kinds] = self._numpy.resolve_dtypes(kinds + (None,) * self.nout)
            return operands, self._signatures[kinds]
        wanted = (None,) * self.nin + (None if dtype is None else arguments.dtype(self.__name__, dtype),) * self.nout
        return operands, self._numpy.resolve_dtypes(kinds + (None,) * self.nout, signature=wanted, casting=casting)

    def _record(self, operands: list[Operand], dtypes: Signature, origin: Origin, row: str | None = None) -> Array:
        arrays = [
            x if isinstance(x, Array) else constant(scalar(x, dtype, origin[2]))
            for x, dtype in zip(operands, dtypes, strict=False)
        ]
        return record_map(row or self.__name__, arrays, dtypes, origin)


_NO_AXES = Scalar(numpy.False_)


class Comparison(Ufunc):
    """An integer array may be compared with a Python integer that does not fit its dtype."""

    def _weak(self, number: float, dtype: DType) -> Scalar | None:
        return None if overflows(number, dtype) else super()._weak(number, dtype)

    def _record(self, operands: list[Operand], dtypes: Signature, origin: Origin, row: str | None = None) -> Array:
        for position, x in enumerate(operands):
            if not isinstance(x, Array) and overflows(x, dtypes[position]):
                # Any integer lies on the same side of it; and of an infinity.
                operands[position] = numpy.inf if x > 0 else -numpy.inf
                dtypes = (numpy.dtype(float), numpy.dtype(float), dtypes[2])
        return super()._record(operands, dtypes, origin)


def overflows(number: float, dtype: DType) -> bool:
    if dtype.kind not in "iu":
        return False
    lowest = -(1 << 8 * dtype.itemsize - 1) if dtype.kind == "i" else 0
    return not lowest <= number < lowest + (1 << 8 * dtype.itemsize)


class Power(Ufunc):
    """A few scalar exponents have operations of their own, as most of them do in NumPy."""

    SHORT_CUTS = ((1, "positive"), (2, "square"), (3, "cube"), (0.5, "sqrt"), (-1, "reciprocal"))

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._map = None

    def _record(self, operands: list[Operand], dtypes: Signature, origin: Origin, row: str | None = None) -> Array:
        base, exponent = operands
        if not isinstance(exponent, Array):
            known: Any = scalar(exponent, dtypes[1], origin[2])
        else:
            known = exponent.item() if not exponent.ndim and exponent.evaluated else None
        if known is not None and isinstance(base, Array):
            if known < 0 and dtypes[2].kind == "i" and base.size:
                raise ValueError(f"{origin[2]}: integers cannot be raised to the negative power {known}")
            for number, short_cut in self.SHORT_CUTS:
                if known == number:
                    return record_map(short_cut, [base], (dtypes[0], dtypes[2]), origin)
        return super()._record(operands, dtypes, origin)


class PairUfunc(Ufunc):
    """A ufunc with two results, each a row of its own."""

    def __init__(self, name: str, *rows: str) -> None:
        super().__init__(name)
        self._rows = rows

    def __call__(self, *args: ArrayLike, out: Any = (None, None), dtype: Any = None, casting: Any = "same_kind") -> Any:
        if len(args) == self.nin + 2:
            args, out = args[: self.nin], args[self.nin :]
        origin = caller(self.__name__)
        operands, dtypes = self._resolve(args, dtype, casting)
        values = [
            self._record(operands, dtypes[: self.nin] + (each,), origin, row)
            for row, each in zip(self._rows, dtypes[self.nin :], strict=True)
        ]
        return tuple(deliver(value, target, origin, casting) for value, target in zip(values, out, strict=True))
