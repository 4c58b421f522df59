"""`vectorize`: a scalar function as an operation that fuses into the CPU's kernels."""

from __future__ import annotations

import inspect
from collections import Counter, OrderedDict
from collections.abc import Hashable
from contextlib import suppress
from math import prod
from typing import Any

import numpy

from lazyarr.core import SMALL
from lazyarr.core.callers import caller
from lazyarr.devices import settings, timing
from lazyarr.devices.locks import fork_safe_lock
from lazyarr.graph import arguments
from lazyarr.graph.array import Array
from lazyarr.graph.conversion import asarray
from lazyarr.graph.recording import as_array, record_map
from lazyarr.graph.strictness import is_strict
from lazyarr.interop import fallback
from lazyarr.interop.foreign import is_foreign
from lazyarr.scheduler.operations import DType, native
from lazyarr.scheduler.primitives import Map

MAX_COMPILED = 256
# A function whose globals keep changing is compiled again only for work that repays it.
PATIENCE = 4
WORTH_COMPILING = 1 << 21

Rows = list[tuple[Map, DType]]

# NumPy hands a function Python's numbers, so these are what it computes with.
_WIDE = {kind: numpy.dtype(char) for kind, char in zip("biufc", "?qqdD", strict=True)}
_compiled: OrderedDict[Hashable, Rows] = OrderedDict()  # with no rows if Numba cannot compile it
_versions: Counter[Hashable] = Counter()
_lock = fork_safe_lock()


class vectorize(numpy.vectorize):
    """NumPy's `vectorize`, lazy where Numba can compile the function. Any other function is called at once."""

    def __call__(self, *args: Any, **options: Any) -> Any:
        if not callable(self.pyfunc):  # it has been given options, and is now decorating
            return super().__call__(*args, **options)
        with suppress(arguments.Unsupported):
            operands = self._operands(args, options)
            size = prod(arguments.broadcast("vectorize", [x.shape for x in operands]))
            if size <= SMALL and not settings.always_compile():
                return fallback.call(super().__call__, args, options, is_counted=False)
            return self._recorded(operands, size)
        return fallback.call(super().__call__, args, options)

    def _operands(self, args: tuple[Any, ...], options: dict[str, Any]) -> list[Array]:
        if self.signature or is_strict() or any(map(is_foreign, (*args, *options.values()))):
            raise arguments.Unsupported("vectorize: only a plain elementwise call is lazy")
        if any(numpy.ndim(x) for key, x in (*enumerate(args), *options.items()) if key in self.excluded):
            raise arguments.Unsupported("vectorize: an excluded array is not lazy")
        if options:
            try:
                bound = inspect.signature(self.pyfunc).bind(*args, **options)
            except (TypeError, ValueError) as error:
                raise arguments.Unsupported(str(error)) from None
            bound.apply_defaults()
            args, options = bound.args, bound.kwargs
        if options or not args:
            raise arguments.Unsupported("vectorize: only operands that have a position are lazy")
        return list(map(asarray, args))

    def _recorded(self, operands: list[Array], size: int) -> Any:
        if any(native(x.dtype) == numpy.uint64 for x in operands):
            raise arguments.Unsupported("vectorize: Numba makes floats of uint64")
        origin, wide = caller("vectorize"), [_WIDE[x.dtype.kind] for x in operands]
        rows = _rows(self.pyfunc, tuple(wide), size) if size else []
        wanted = [arguments.dtype("vectorize", each) for each in self.otypes or self._dtypes(rows, operands)]
        if not rows or len(wanted) != len(rows):
            raise arguments.Unsupported("vectorize: Numba cannot compile the function")
        results = [
            asarray(as_array(record_map(op, operands, [*wide, dtype], origin)), final)
            for (op, dtype), final in zip(rows, wanted, strict=True)
        ]
        return results[0] if len(results) == 1 else tuple(results)

    def _dtypes(self, rows: Rows, operands: list[Array]) -> list[DType]:
        """Numba's for wide operands. For others, only NumPy's way tells: a call on the first elements."""
        found = [dtype for _, dtype in rows]
        if not rows or all(x.itemsize == _WIDE[x.dtype.kind].itemsize > 1 for x in operands):
            return found
        answer = self.pyfunc(*(x[(0,) * x.ndim + (...,)].numpy()[()] for x in operands))
        tried = [numpy.asarray(each).dtype for each in (answer if len(rows) > 1 else [answer])]
        return [b if a.kind in "biu" and b.kind in "fc" else a for a, b in zip(tried, found, strict=True)]


def _rows(function: Any, dtypes: tuple[DType, ...], size: int) -> Rows:
    from lazyarr.devices.cpu import scalar_functions  # these import Numba
    from lazyarr.ops.snapshots import Snapshot

    snapshot = Snapshot(function)
    key, family = (snapshot.key, dtypes), (snapshot.key[0], dtypes)
    with _lock:
        if key not in _compiled:
            if _versions[family] >= PATIENCE and size < WORTH_COMPILING:
                return []
            if len(_compiled) >= MAX_COMPILED:
                _compiled.popitem(last=False)
                _versions.clear()
            try:
                with timing.span("compile", "Numba"):
                    operations = scalar_functions.operations(snapshot.function, dtypes, snapshot.copies.values())
            except scalar_functions.NotCompilable:
                operations = []
            _versions[family] += 1
            _compiled[key] = [(Map("vectorize", operation), dtype) for operation, dtype in operations]
        return _compiled[key]
