"""`vectorize`: a scalar function as an operation that fuses into the CPU's kernels."""

from __future__ import annotations

import dis
import inspect
from collections import Counter, OrderedDict
from collections.abc import Hashable
from contextlib import suppress
from itertools import starmap
from math import prod
from types import CodeType
from typing import TYPE_CHECKING, Any

import numpy

from lazyarr.core import SMALL
from lazyarr.core.callers import caller
from lazyarr.devices import settings, timing
from lazyarr.devices.interrupts import atomic
from lazyarr.devices.locks import fork_safe_lock
from lazyarr.graph import arguments, evaluation
from lazyarr.graph.array import Array
from lazyarr.graph.conversion import asarray
from lazyarr.graph.recording import as_array, record_map
from lazyarr.graph.strictness import is_strict
from lazyarr.interop import fallback
from lazyarr.interop.foreign import is_foreign
from lazyarr.scheduler.operations import DType, native
from lazyarr.scheduler.primitives import Map

if TYPE_CHECKING:
    from lazyarr.ops.snapshots import Snapshot

MAX_COMPILED = 256
# Python runs a function until that has cost about what compiling does. The bits are the same either way.
WORTH_COMPILING = 1 << 21  # elements
LOOP_WEIGHT = 64  # what an element counts for if the function has a loop

Rows = list[tuple[Map, DType]]

_compiled: OrderedDict[tuple[Hashable, ...], Rows] = OrderedDict()  # with no rows if it cannot be proved
_work: Counter[Hashable] = Counter()  # by code: how much Python has done since that was last compiled
_lock = fork_safe_lock()


class vectorize(numpy.vectorize):
    """NumPy's `vectorize`, which fuses a function if that is sure to give Python's results, and otherwise runs it."""

    def __call__(self, *args: Any, **options: Any) -> Any:
        if not callable(self.pyfunc):  # it has been given options, and is now decorating
            return super().__call__(*args, **options)
        with suppress(arguments.Unsupported):
            operands = self._operands(args, options)
            size = prod(arguments.broadcast("vectorize", [x.shape for x in operands]))
            if size <= SMALL and not (size and settings.always_compile()):
                return fallback.call(super().__call__, args, options, is_counted=False)
            code, work = _weighed(self.pyfunc, size)
            with suppress(arguments.Unsupported):
                if _work[code] + work >= WORTH_COMPILING or any(key[0] == code for key in list(_compiled)):
                    return self._recorded(operands, code, work, args, options)
            if len(_work) >= MAX_COMPILED:
                _work.clear()
            _work[code] += work
        return fallback.call(super().__call__, args, options)

    def _operands(self, args: tuple[Any, ...], options: dict[str, Any]) -> list[Array]:
        if self.signature or self.cache or is_strict() or any(map(is_foreign, (*args, *options.values()))):
            raise arguments.Unsupported("vectorize: only a plain elementwise call is lazy")
        as_they_are = [x for key, x in (*enumerate(args), *options.items()) if key in self.excluded]
        if options:
            try:
                bound = inspect.signature(self.pyfunc).bind(*args, **options)
            except (TypeError, ValueError) as error:
                raise arguments.Unsupported(str(error)) from None
            named = set(bound.arguments)
            bound.apply_defaults()
            as_they_are += [x for name, x in bound.arguments.items() if name not in named]
            args, options = bound.args, bound.kwargs
        if options or not args or not all(type(x) in arguments.NUMBERS for x in as_they_are):
            raise arguments.Unsupported("vectorize: only numbers and arrays that have a position are lazy")
        operands = list(map(asarray, args))
        if any(native(x.dtype) == numpy.uint64 for x in operands):
            raise arguments.Unsupported("vectorize: Numba makes floats of uint64")
        return operands

    def _recorded(self, operands: list[Array], code: Hashable, work: int, args: Any, options: Any) -> Any:
        from lazyarr.devices.cpu.scalar.linking import WIDEST  # these import Numba
        from lazyarr.ops.snapshots import Snapshot

        snapshot = Snapshot(self.pyfunc)
        if not self.otypes:
            function = snapshot.function if hasattr(self.pyfunc, "py_func") else self.pyfunc
            found = self._tried(function, args, options)
            return vectorize(self.pyfunc, found, excluded=self.excluded)(*args, **options)
        origin, wide = caller("vectorize"), tuple(WIDEST[x.dtype.kind] for x in operands)
        wanted = tuple(arguments.dtype("vectorize", each) for each in self.otypes)
        rows = _rows(snapshot, wide, wanted, code, work)
        results = [
            asarray(as_array(record_map(op, operands, [*wide, dtype], origin)), final)
            for (op, dtype), final in zip(rows, wanted, strict=True)
        ]
        if any(op.operation.may_fail(dtype) for op, dtype in rows):
            try:
                with atomic():  # which a handler's exception leaves untouched
                    evaluation.raise_errors_now(*results)
            except (IndexError, ValueError, ArithmeticError):
                raise arguments.Unsupported("vectorize: Python has an error or a larger number here") from None
        return results[0] if len(results) == 1 else tuple(results)

    def _tried(self, function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> str:
        """The results' types, which NumPy finds by one call on the first elements."""

        def first(key: int | str, given: Any) -> Any:
            if key in self.excluded:
                return given
            x = asarray(given)
            return evaluation.to_show(x[(0,) * x.ndim + (...,)])[()]

        answer = function(*starmap(first, enumerate(args)), **{name: first(name, x) for name, x in options.items()})
        return "".join(numpy.asarray(each).dtype.char for each in (answer if isinstance(answer, tuple) else [answer]))


def _weighed(function: Any, size: int) -> tuple[Hashable, int]:
    """What stays the same when a function is defined again, and the work of one call."""
    code = getattr(getattr(function, "py_func", function), "__code__", None)
    if settings.always_compile() or settings.refuse_fallbacks() or hasattr(function, "py_func"):
        return code or id(function), WORTH_COMPILING
    has_loop = isinstance(code, CodeType) and any("BACKWARD" in step.opname for step in dis.get_instructions(code))
    return code or id(function), size * (LOOP_WEIGHT if has_loop else 1)


def _rows(snapshot: Snapshot, dtypes: tuple[DType, ...], wanted: tuple[DType, ...], code: Hashable, work: int) -> Rows:
    from lazyarr.devices.cpu.scalar import linking

    key = code, snapshot.key, dtypes, wanted
    with _lock:
        if key not in _compiled and _work[code] + work >= WORTH_COMPILING:
            if len(_compiled) >= MAX_COMPILED:
                _compiled.popitem(last=False)
            with timing.span("compile", "Numba"):
                operations = linking.operations(snapshot.function, dtypes, wanted, not snapshot.has_numpys_scalars)
            _compiled[key] = [(Map("vectorize", operation), dtype) for operation, dtype in operations]
            del _work[code]
        if not _compiled.get(key):
            raise arguments.Unsupported("vectorize: the function is not compiled")
        return _compiled[key]
