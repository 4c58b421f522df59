"""Which inner loops are compiled as the package is built.

A function that a kernel may round otherwise than NumPy does must have one, or its first use would need the compiler.
The usual exact operations have one since it is quicker than NumPy's.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy

from lazyarr.devices import corners
from lazyarr.scheduler.operations import BOOL, OPERATIONS, DType, part_dtype
from lazyarr.scheduler.primitives import Map

_OF_COMPLEX = frozenset({"multiply", "square", "divide", "absolute", "sqrt", "exp", "cube", "fourth_power"})
_COMPARISONS = "less", "less_equal", "greater", "greater_equal"
_OF_CLIP = "maximum_or_second", "minimum_or_second"
_EXACT = {
    "df": _OF_CLIP if corners.ORDERS_ZEROS else (),
    "fdFD": ("add", "subtract"),
    "fd": (*_COMPARISONS, "multiply", "divide", "maximum", "minimum", "negative", "absolute", "square", "sqrt", "rint"),
    "fdiq": ("remainder", "floor_divide"),
    "iq": ("cube", "fourth_power"),
    "BiqfdFD": ("where",),
}
_CASTS = {"?": "qfdD", "B": "fd", "i": "qfd", "q": "fdD", "f": "dF", "d": "iqfD"}  # to these, from each


class Signature(NamedTuple):
    """Of one operation on a line of elements. An operand that is not `varying` is a single number."""

    op: Map
    operands: tuple[DType, ...]
    varying: tuple[bool, ...]
    result: DType

    def symbol(self, instruction_set: str) -> str:
        operands = [dtype.name + "s" * varies for dtype, varies in zip(self.operands, self.varying, strict=True)]
        return "_".join([instruction_set, self.op.name, *operands, self.result.name])


def signatures() -> Iterator[Signature]:
    for source, targets in _CASTS.items():
        for target in targets:
            yield Signature(Map("cast"), (numpy.dtype(source),), (True,), numpy.dtype(target))
    for name, dtype in _rows():
        count = 2 if name in _OF_CLIP else getattr(OPERATIONS[name].reference, "nin", 1)
        operands = (BOOL, dtype, dtype) if name == "where" else (dtype,) * count
        result = BOOL if name in _COMPARISONS else part_dtype(dtype) if name == "absolute" else dtype
        for varying in product((True, False), repeat=len(operands)):
            if varying[0] if name == "where" else any(varying):
                yield Signature(Map(name), operands, varying, result)


def _rows() -> Iterator[tuple[str, DType]]:
    for (name, row), dtype in product(OPERATIONS.items(), map(numpy.dtype, "fdFD")):
        if row.is_inexact(dtype) and (dtype.kind == "f" or name in _OF_COMPLEX):
            yield name, dtype
    for letters, names in _EXACT.items():
        yield from product(names, map(numpy.dtype, letters))
