"""The ufuncs that are more than one row of `OPERATIONS`."""

from __future__ import annotations

from typing import Any

import numpy

from lazyarr.arrays.array import Array, ArrayLike
from lazyarr.arrays.recording import MAPS, record_map
from lazyarr.operations.dispatch import Signature, Ufunc
from lazyarr.operations.operands import Operand, overflows, scalar
from lazyarr.scheduler.origin import Origin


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
    has_short_cuts = False
    choosing_operands = (1,)

    def _is_lazy(self, args: tuple[ArrayLike, ...], options: dict[str, Any], outs: tuple[Any, ...]) -> bool:
        """A mask may be there to keep out negative exponents, which a fused power would refuse."""
        return "where" not in options and super()._is_lazy(args, options, outs)

    def _record(self, operands: list[Operand], dtypes: Signature, origin: Origin, row: str | None = None) -> Array:
        base, exponent = operands
        if not isinstance(exponent, Array):
            known: Any = scalar(exponent, dtypes[1], origin[2])
        else:
            known = exponent.item() if not exponent.ndim and exponent._cell.node.is_plain_data else None
        if known is not None and isinstance(base, Array):
            if dtypes[2].kind == "i" and known < 0 and base.size:
                raise ValueError(f"{origin[2]}: integers cannot be raised to the negative power {known}")
            for number, special in self.EXPONENTS:
                if known == number:
                    return record_map(MAPS[special], [base], (dtypes[0], dtypes[2]), origin)
        return super()._record(operands, dtypes, origin)


class PairUfunc(Ufunc):
    """A ufunc with two results, each a row of its own."""

    has_short_cuts = False

    def __init__(self, name: str, *rows: str) -> None:
        super().__init__(name)
        self._rows = rows

    def __call__(self, *args: ArrayLike, **options: Any) -> Any:
        return self._apply(args, options)

    def _results(self, operands: list[Operand], dtypes: Signature, origin: Origin) -> list[Array]:
        rows = zip(self._rows, dtypes[self.nin :], strict=True)
        return [self._record(operands, dtypes[: self.nin] + (each,), origin, row) for row, each in rows]
