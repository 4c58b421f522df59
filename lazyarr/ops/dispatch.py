"""`Ufunc`: NumPy's dtype rules, weak Python numbers and `out=`, in front of the rows of `OPERATIONS`."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

import numpy

from lazyarr.core import Access, Loop, define_ufunc
from lazyarr.core.callers import caller
from lazyarr.devices.quiet import quiet
from lazyarr.graph import arguments, intervals
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.graph.conversion import asarray
from lazyarr.graph.ducks import Invocation, has_duck
from lazyarr.graph.gates import documented
from lazyarr.graph.recording import MAPS, constant, record_map
from lazyarr.graph.strictness import is_strict, quiet_unless_strict
from lazyarr.graph.views import broadcast_to
from lazyarr.graph.writing import assign_where, check_writable, deliver
from lazyarr.interop import fallback
from lazyarr.interop.counterparts import Counterpart
from lazyarr.interop.foreign import foreign_operation, is_foreign
from lazyarr.interop.refusals import REFUSALS, ask_numpy
from lazyarr.runtime import small
from lazyarr.runtime.sources import is_streamed
from lazyarr.scheduler.operations import DType
from lazyarr.scheduler.origin import Origin

Operand = Array | int | float | complex  # a Python number takes the other operand's dtype

PLAIN = (Array, int, float, complex)
_FITS_EVERY_FLOAT = 65504


def operand(x: ArrayLike) -> Operand:
    weak: Operand = x
    return weak if type(x) in PLAIN else asarray(x)


def as_mask(name: str, where: ArrayLike) -> Array:
    """NumPy makes booleans of a list, but casts no array."""
    mask = asarray(where, None if hasattr(where, "dtype") else bool)
    if mask.dtype != bool:
        raise TypeError(f"{name}: where must be boolean, not {mask.dtype}")
    return mask


def scalar(number: complex, dtype: DType, name: str) -> numpy.generic:
    """A Python number in a dtype. A float may round to infinity; an integer must fit."""
    convert: Callable[[complex], numpy.generic] = dtype.type
    try:
        if type(number) is not complex and abs(number) <= _FITS_EVERY_FLOAT:
            return convert(number)
        with quiet_unless_strict():
            return convert(number)
    except OverflowError as error:
        raise arguments.renamed(error, name) from None


def overflows(number: float, dtype: DType) -> bool:
    if dtype.kind not in "iu":
        return False
    low, high = intervals.limits(dtype)
    return not low <= number <= high


Signature = tuple[DType, ...]
Kind = DType | type  # of an operand: a Python number has no dtype yet

_OPTIONS = {"out", "dtype", "casting", "where"}


def _repeats(count: Array, other: object) -> bool:
    """Whether this is a list or a string times an integer scalar, which Python then repeats."""
    return count._access is Access.SCALAR and count.dtype.kind in "iu" and isinstance(other, list | tuple | str | bytes)


class Ufunc(Counterpart):
    """The lazy form of the NumPy ufunc of the same name."""

    _numpy: numpy.ufunc
    templates: Literal["any operands", "any arrays"] = "any operands"
    # The module `ufunc_methods` fills these in, since they are made of other operations.
    reduce: Callable[..., Any]
    accumulate: Callable[..., Any]
    at: Callable[..., Any]
    outer: Callable[..., Any]

    def __init__(self, name: str) -> None:
        numpys = getattr(numpy, name)
        options = {"resolve_loop": self._loop, "arity": numpys.nin, "templates": self.templates}
        super().__init__(numpys, self._apply, at_once=numpys, **options)
        self.__name__ = self.__qualname__ = name
        self.__module__ = "lazyarr"  # where pickle looks for it
        self.__doc__ = documented(self._numpy)
        self.__signature__ = inspect.signature(self._apply)
        self.nin, self.nout = self._numpy.nin, self._numpy.nout
        self._signatures: dict[tuple[Any, ...], Signature] = {}
        define_ufunc(self._numpy, self)

    if TYPE_CHECKING:

        def __call__(self, *args: ArrayLike, **options: Any) -> Array: ...

    def __repr__(self) -> str:
        return f"<lazyarr ufunc {self.__name__!r}>"

    def _loop(self, a: Kind, b: Kind) -> Loop | None:
        try:
            dtypes = self._numpy.resolve_dtypes((a, b)[: self.nin] + (None,) * self.nout)
        except TypeError:
            return None
        return small.loop(self._numpy, dtypes) if self.nout == 1 and all(map(arguments.is_held, dtypes)) else None

    def _apply(self, *args: ArrayLike, **options: Any) -> Any:
        is_plain = len(args) == self.nin and not options and self.nout == 1
        if is_plain and arguments.NUMBERS.issuperset(map(type, args)) and not is_strict():
            with quiet():
                return self._numpy(*args)  # with no array about, NumPy's own scalar is what a program expects
        outs = args[self.nin :] or options.get("out")
        outs = (outs if isinstance(outs, tuple) else (outs,)) + (None,) * (self.nout - 1)
        if self._is_lazy(args, options, outs):
            try:
                origin, casting = caller(self.__name__), options.get("casting", "same_kind")
                for out in (each for each in outs if each is not None):  # first, as NumPy does
                    check_writable(out, origin[2])
                mask = None if options.get("where", True) is True else as_mask(origin[2], options["where"])
                values = self._results(*self._resolve(args[: self.nin], options.get("dtype"), casting), origin)
                done = [_delivered(value, out, mask, origin, casting) for value, out in zip(values, outs, strict=False)]
                return done[0] if self.nout == 1 else tuple(done)
            except arguments.Unsupported:
                pass
            except REFUSALS as refusal:
                return ask_numpy(refusal, self._numpy, args, options)
        if has_duck(args, options):
            return Invocation(self, args, options, is_elementwise=True).handed_over()
        return fallback.instead(self._numpy, args, options)

    def _is_lazy(self, args: tuple[ArrayLike, ...], options: dict[str, Any], outs: tuple[Any, ...]) -> bool:
        return (
            len(args) <= self.nin + self.nout * ("out" not in options)
            and options.keys() <= _OPTIONS
            and all(out is None or isinstance(out, Array) for out in outs)
            and not any(map(is_foreign, args))
            and not ("where" in options and is_foreign(options["where"]))
            and not is_strict()
        )

    def _results(self, operands: list[Operand], dtypes: Signature, origin: Origin) -> list[Array]:
        return [self._record(operands, dtypes, origin)]

    def operate(self, a: ArrayLike, b: ArrayLike, on_numpy: Callable[..., Any]) -> Any:
        """For an operator. `on_numpy` is the same one, for NumPy's arrays."""
        array, other = (a, b) if isinstance(a, Array) else (b, a)
        if is_foreign(other):
            return foreign_operation(on_numpy, (a, b))
        if self.__name__ == "multiply" and _repeats(array, other):
            return NotImplemented
        try:
            if not is_strict():
                return self._record(*self._resolve((a, b), None, "same_kind"), caller(self.__name__))
        except arguments.Unsupported:
            pass
        except REFUSALS as refusal:
            return ask_numpy(refusal, on_numpy, (a, b), {})
        return fallback.instead(on_numpy, (a, b), {})

    def _resolve(self, args: tuple[ArrayLike, ...], dtype: Any, casting: Any) -> tuple[list[Operand], Signature]:
        if len(args) != self.nin:
            raise TypeError(f"{self.__name__}: takes {self.nin} operands, but {len(args)} were given")
        operands = list(map(operand, args))
        if Array not in map(type, operands):
            if any(type(x) is int and abs(x) >= 2**63 for x in args):
                raise arguments.Unsupported(f"{self.__name__}: the dtype of so large an integer depends on the others")
            operands = [asarray(x, dtype if type(x) is int else None) for x in args]
        kinds = tuple([x.dtype if isinstance(x, Array) else type(x) for x in operands])
        if dtype is None and casting == "same_kind":
            if kinds not in self._signatures:
                self._signatures[kinds] = self._numpy.resolve_dtypes(kinds + (None,) * self.nout)
            return operands, self._signatures[kinds]
        if casting not in ("safe", "same_kind", "unsafe") and not all(isinstance(x, Array) for x in operands):
            raise arguments.Unsupported(f"{self.__name__}: resolve_dtypes crashes on a Python number that needs a cast")
        wanted = (None,) * self.nin + (None if dtype is None else arguments.dtype(self.__name__, dtype),) * self.nout
        return operands, self._numpy.resolve_dtypes(kinds + (None,) * self.nout, signature=wanted, casting=casting)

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


class Comparison(Ufunc):
    """An integer array may be compared with a Python integer that does not fit its dtype."""

    def _record(self, operands: list[Operand], dtypes: Signature, origin: Origin, row: str | None = None) -> Array:
        for position, x in enumerate(operands):
            if isinstance(x, int) and overflows(x, dtypes[position]):
                # Any integer lies on the same side of it; and of an infinity.
                operands[position] = numpy.inf if x > 0 else -numpy.inf
                dtypes = (numpy.dtype(float), numpy.dtype(float), dtypes[2])
        return super()._record(operands, dtypes, origin)


class Power(Ufunc):
    """A few scalar exponents have operations of their own, as most of them do in NumPy."""

    EXPONENTS = (
        (0, "zeroth_power"),
        (1, "positive"),
        (2, "square"),
        (3, "cube"),
        (4, "fourth_power"),
        (0.5, "sqrt"),
        (-1, "reciprocal"),
    )
    templates = "any arrays"

    def _loop(self, a: Kind, b: Kind) -> Loop | None:
        """Elsewhere NumPy's loop rounds those exponents otherwise than their own operations do."""
        is_plain = all(
            each is int or each is float or (isinstance(each, numpy.dtype) and each.char not in "?eFD")
            for each in (a, b)
        )
        return super()._loop(a, b) if is_plain else None

    def _is_lazy(self, args: tuple[ArrayLike, ...], options: dict[str, Any], outs: tuple[Any, ...]) -> bool:
        """A mask may be there to keep out negative exponents, which a fused power would refuse."""
        return "where" not in options and super()._is_lazy(args, options, outs)

    def _record(self, operands: list[Operand], dtypes: Signature, origin: Origin, row: str | None = None) -> Array:
        base, exponent = operands
        if not isinstance(exponent, Array):
            known: Any = scalar(exponent, dtypes[1], origin[2])
        else:
            node = exponent._cell.node
            known = None if exponent.ndim or node.marks or is_streamed(node) else exponent._number("power").item()
        if known is not None and isinstance(base, Array):
            if dtypes[2].kind == "i" and known < 0 and base.size:
                raise ValueError(f"{origin[2]}: integers cannot be raised to the negative power {known}")
            for number, special in self.EXPONENTS:
                if known == number:
                    return record_map(MAPS[special], [base], (dtypes[0], dtypes[2]), origin)
        if dtypes[2].kind == "i" and isinstance(exponent, Array) and (not isinstance(base, Array) or base.size):
            natural = intervals.Interval(0, intervals.limits(dtypes[1]).high)
            exponent, found, _ = intervals.enclosed(asarray(exponent, dtypes[1]), natural, origin)
            if found and found.low < 0:
                raise ValueError(f"{origin[2]}: integers cannot be raised to the negative power {found.low}")
        return super()._record([base, exponent], dtypes, origin)


class PairUfunc(Ufunc):
    """A ufunc with two results, each a row of its own."""

    templates = "any arrays"

    def __init__(self, name: str, *rows: str) -> None:
        super().__init__(name)
        self._rows = rows

    def _results(self, operands: list[Operand], dtypes: Signature, origin: Origin) -> list[Array]:
        rows = zip(self._rows, dtypes[self.nin :], strict=True)
        return [self._record(operands, dtypes[: self.nin] + (each,), origin, row) for row, each in rows]
