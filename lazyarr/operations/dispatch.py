"""`Ufunc`: NumPy's dtype rules, Python scalars and `out=`, in front of a row of `OPERATIONS`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy

from lazyarr.arrays import arguments, small_calls
from lazyarr.arrays.array import Access, Array, ArrayLike, Operator
from lazyarr.arrays.conversion import asarray
from lazyarr.arrays.recording import MAPS, constant, map_result, record_map
from lazyarr.arrays.run_time import Number, pinned, value_of
from lazyarr.arrays.small import NUMBERS
from lazyarr.arrays.strictness import USUAL, error_state, is_strict
from lazyarr.arrays.views import broadcast_to
from lazyarr.arrays.writing import assign_where, deliver
from lazyarr.bridge import fallback
from lazyarr.bridge.foreign import foreign_operation, has_own_operators, is_foreign
from lazyarr.operations.operands import PLAIN, Operand, as_mask, operand, overflows, scalar
from lazyarr.running.cell import Cell
from lazyarr.scheduler.graph import HOT, Scalar
from lazyarr.scheduler.operations import DType
from lazyarr.scheduler.origin import Origin, caller
from lazyarr.scheduler.primitives import Map

Signature = tuple[DType, ...]

_OPTIONS = {"out", "dtype", "casting", "where"}
_new = object.__new__


def _repeats(count: Array, other: object) -> bool:
    """Whether this is a list or a string times an integer scalar, which Python then repeats."""
    return count._access is Access.SCALAR and count.dtype.kind in "iu" and isinstance(other, list | tuple | str | bytes)


def _converter(dtype: DType, name: str) -> Callable[[Any], numpy.generic]:
    return numpy.float64 if dtype == numpy.float64 else lambda number: scalar(number, dtype, name)


# For operands that need no cast: the primitive, the result's dtype, and the type and range of a number beside them.
_ShortCut = tuple[Map, DType, Callable[[float], numpy.generic], float, float]


class Ufunc:
    """The lazy form of the NumPy ufunc of the same name.

    Recording is on every program's hot path, so arrays of one dtype, and Python numbers beside them, take a
    short cut from their second time on. Whole arrays of one shape also go past `record_map`.

    The module `ufunc_methods` fills in `reduce`, `accumulate`, `at` and `outer`, which are made of other operations.
    """

    has_short_cuts = True
    choosing_operands: tuple[int, ...] = ()  # the places of those whose value chooses the row

    def __init__(self, name: str) -> None:
        self.__name__ = name
        self.__module__ = "lazyarr"  # where pickle looks for it
        self._numpy: numpy.ufunc = getattr(numpy, name)
        self.__doc__ = fallback.documented(self._numpy)
        self.nin, self.nout = self._numpy.nin, self._numpy.nout
        self._signatures: dict[tuple[Any, ...], Signature] = {}
        self._short_cuts: dict[object, _ShortCut] = {}  # by dtype, or by dtype and Python type
        self._binary = self.operator()

    def __repr__(self) -> str:
        return f"<lazyarr ufunc {self.__name__!r}>"

    def __reduce__(self) -> str:
        return self.__name__

    def __getattr__(self, name: str) -> Any:
        """NumPy's attributes, such as `identity`; and `reduceat`, which falls back."""
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self._numpy, name)
        return fallback.served(found) if callable(found) else found

    def __call__(self, *args: ArrayLike, **options: Any) -> Array:
        if len(args) == self.nin and not options and type(args[0]) is Array:
            x = args[0]
            if self.nin == 2:
                if type(args[1]) in PLAIN:
                    return self._binary(x, args[1])
            elif x._window is None:
                node = x._cell.node
                short_cut = self._short_cuts.get(node.dtype)
                if short_cut and node.shape and 0 not in node.shape and node.heat < HOT and error_state() is USUAL:
                    return map_result(short_cut[0], node, None, node.shape, short_cut[1])
        value: Array = self._apply(args, options)
        return value

    def _apply(self, args: tuple[ArrayLike, ...], options: dict[str, Any]) -> Any:
        if Number in map(type, args) and not any(isinstance(x, Array) for x in args[: self.nin]):
            args = pinned(args)
        is_plain = len(args) == self.nin and not options and self.nout == 1
        if is_plain and NUMBERS.issuperset(map(type, args)) and not is_strict():
            with numpy.errstate(all="ignore"):
                return self._numpy(*args)  # with no array about, NumPy's own scalar is what a program expects
        if is_plain and (small := small_calls.ufunc(self._numpy, args)) is not None:
            return small
        outs = args[self.nin :] or options.get("out")
        outs = (outs if isinstance(outs, tuple) else (outs,)) + (None,) * (self.nout - 1)
        if self._is_lazy(args, options, outs):
            with suppress(arguments.Unsupported):
                origin, casting = caller(self.__name__), options.get("casting", "same_kind")
                mask = None if options.get("where", True) is True else as_mask(origin[2], options["where"])
                values = self._results(*self._resolve(args[: self.nin], options.get("dtype"), casting), origin)
                done = [_delivered(value, out, mask, origin, casting) for value, out in zip(values, outs, strict=False)]
                return done[0] if self.nout == 1 else tuple(done)
        return fallback.instead(self._numpy, args, options)

    def _is_lazy(self, args: tuple[ArrayLike, ...], options: dict[str, Any], outs: tuple[Any, ...]) -> bool:
        return (
            len(args) <= self.nin + self.nout * ("out" not in options)
            and options.keys() <= _OPTIONS
            and all(out is None or isinstance(out, Array) for out in outs)
            and not any(is_foreign(x) and type(x) is not Number for x in args)
            and not is_strict()
        )

    def _results(self, operands: list[Operand], dtypes: Signature, origin: Origin) -> list[Array]:
        return [self._record(operands, dtypes, origin)]

    def operator(self, on_numpy: Callable[..., Any] | None = None, reflected: bool = False) -> Operator:
        """`on_numpy` is the same operator, for NumPy's arrays."""
        short_cuts = self._short_cuts

        def _operate(array: Array, other: ArrayLike) -> Array:
            x = array._cell.node
            shape, kind = x.shape, type(other)
            if x.heat < HOT and shape and error_state() is USUAL:
                is_whole = array._window is None and 0 not in shape
                if kind is Array and not reflected:
                    y, short_cut = other._cell.node, short_cuts.get(x.dtype)
                    if short_cut and y.dtype is x.dtype:
                        if is_whole and other._window is None and y.shape == shape:
                            return map_result(short_cut[0], x, y, shape, short_cut[1])
                        dtypes = x.dtype, x.dtype, short_cut[1]
                        return record_map(short_cut[0], (array, other), dtypes, caller(self.__name__))
                elif short_cut := short_cuts.get((x.dtype, kind)):
                    op, dtype, convert, lowest, highest = short_cut
                    if lowest <= other <= highest:
                        y = _new(Scalar)
                        y.value, y.dtype, y.label = convert(other), x.dtype, None
                        if is_whole:
                            return (
                                map_result(op, y, x, shape, dtype) if reflected else map_result(op, x, y, shape, dtype)
                            )
                        operands = (Array(Cell(y)), array) if reflected else (array, Array(Cell(y)))
                        return record_map(op, operands, (x.dtype, x.dtype, dtype), caller(self.__name__))
            args = (other, array) if reflected else (array, other)
            if has_own_operators(other):
                return foreign_operation(on_numpy or self._numpy, args)
            if self.__name__ == "multiply" and _repeats(array, other):
                return NotImplemented  # type: ignore[no-any-return]
            if x.heat >= HOT and (small := small_calls.ufunc(self._numpy, args)) is not None:
                return small
            try:
                if not is_strict():
                    return self._record(*self._resolve(args, None, "same_kind"), caller(self.__name__))
            except arguments.Unsupported:
                pass
            return fallback.instead(on_numpy or self._numpy, args, {})  # type: ignore[no-any-return]

        return _operate

    def _add_short_cut(self, kinds: tuple[Any, ...], signature: Signature) -> None:
        dtypes = {kind for kind in kinds if isinstance(kind, numpy.dtype)}
        if len(dtypes) == 1 and dtypes == set(signature[: self.nin]):
            dtype, numbers = signature[0], [kind for kind in kinds if isinstance(kind, type)]
            if complex in numbers:  # which have no range
                return
            limits = numpy.finfo(dtype) if dtype.kind in "fc" else numpy.iinfo(dtype if dtype.kind != "b" else int)
            lowest, highest = numpy.array([limits.min, limits.max], limits.dtype).tolist()
            key = (dtype, *numbers) if numbers else dtype
            self._short_cuts[key] = MAPS[self.__name__], signature[-1], dtype.type, lowest, highest

    def _resolve(self, args: tuple[ArrayLike, ...], dtype: Any, casting: Any) -> tuple[list[Operand], Signature]:
        if len(args) != self.nin:
            raise TypeError(f"{self.__name__}: takes {self.nin} operands, but {len(args)} were given")
        if Number in map(type, args):
            return self._resolve_run_time(args, dtype, casting)
        operands = list(map(operand, args))
        if Array not in map(type, operands):
            operands = [asarray(x, None if type(x) is not int else float if abs(x) >= 2**63 else dtype) for x in args]
        kinds = tuple([x.dtype if isinstance(x, Array) else type(x) for x in operands])
        if dtype is None and casting == "same_kind":
            if kinds not in self._signatures:
                self._signatures[kinds] = self._numpy.resolve_dtypes(kinds + (None,) * self.nout)
                if self.has_short_cuts:
                    self._add_short_cut(kinds, self._signatures[kinds])
            return operands, self._signatures[kinds]
        wanted = (None,) * self.nin + (None if dtype is None else arguments.dtype(self.__name__, dtype),) * self.nout
        return operands, self._numpy.resolve_dtypes(kinds + (None,) * self.nout, signature=wanted, casting=casting)

    def _resolve_run_time(
        self, args: tuple[ArrayLike, ...], dtype: Any, casting: Any
    ) -> tuple[list[Operand], Signature]:
        """An exponent chooses the operation, and so does an integer that does not fit."""
        operands, dtypes = self._resolve(tuple(map(value_of, args)), dtype, casting)
        for place, x in enumerate(args):
            if type(x) is Number and (place in self.choosing_operands or overflows(x.value, dtypes[place])):
                x.pin()
            elif type(x) is Number:
                operands[place] = x.as_array(_converter(dtypes[place], self.__name__))
        return operands, dtypes

    def _record(self, operands: list[Operand], dtypes: Signature, origin: Origin, row: str | None = None) -> Array:
        arrays = [
            x if isinstance(x, Array) else constant(scalar(x, dtype, origin[2]))
            for x, dtype in zip(operands, dtypes, strict=False)
        ]
        return record_map(MAPS[row or self.__name__], arrays, dtypes, origin)


def _delivered(value: Array, out: Array | None, mask: Array | None, origin: Origin, casting: Any) -> Array:
    """Without `out`, NumPy leaves the places outside the mask unset."""
    if mask is not None:
        if (
            out is not None
            and numpy.can_cast(value.dtype, out.dtype, casting)
            and all(arguments.broadcasts_to(each.shape, out.shape) for each in (mask, value))
        ):
            assign_where(out, mask, value.astype(out.dtype, copy=False), origin)
            return out
        if (shape := arguments.broadcast(origin[2], [mask.shape, value.shape])) != value.shape:
            value = broadcast_to(value, shape).copy()
    if out is not None and value.shape != out.shape and arguments.broadcasts_to(value.shape, out.shape):
        value = broadcast_to(value, out.shape)
    return deliver(value, out, origin, casting)
