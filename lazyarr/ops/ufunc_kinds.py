"""The ufuncs that are more than one row of `OPERATIONS`."""

from __future__ import annotations

from typing import Any

import numpy

from lazyarr.core import Loop
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.graph.recording import MAPS, record_map
from lazyarr.ops.dispatch import Kind, Signature, Ufunc
from lazyarr.ops.operands import Operand, overflows, scalar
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
            known = exponent.item() if not exponent.ndim and (node.stored or node.is_small) and not node.marks else None
        if known is not None and isinstance(base, Array):
            if dtypes[2].kind == "i" and known < 0 and base.size:
                raise ValueError(f"{origin[2]}: integers cannot be raised to the negative power {known}")
            for number, special in self.EXPONENTS:
                if known == number:
                    return record_map(MAPS[special], [base], (dtypes[0], dtypes[2]), origin)
        return super()._record(operands, dtypes, origin)


class PairUfunc(Ufunc):
    """A ufunc with two results, each a row of its own."""

    templates = None

    def __init__(self, name: str, *rows: str) -> None:
        super().__init__(name)
        self._rows = rows

    def _results(self, operands: list[Operand], dtypes: Signature, origin: Origin) -> list[Array]:
        rows = zip(self._rows, dtypes[self.nin :], strict=True)
        return [self._record(operands, dtypes[: self.nin] + (each,), origin, row) for row, each in rows]
