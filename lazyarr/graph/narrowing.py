"""NumPy casts an array to any dtype, but refuses a scalar as an element of signed integers that cannot hold it."""

from __future__ import annotations

import numpy

from lazyarr.graph import arguments, intervals
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.runtime.elements import element
from lazyarr.runtime.ways import evaluate
from lazyarr.scheduler.operations import DType


def check_element(value: ArrayLike, dtype: DType | None, name: str) -> None:
    """A lazy scalar is evaluated, unless it is known to fit."""
    if dtype is None or dtype.kind != "i" or not isinstance(value, numpy.generic) or not arguments.is_held(value.dtype):
        return
    if numpy.can_cast(value.dtype, dtype):
        return
    given: ArrayLike = value
    if isinstance(given, Array):
        if given.dtype.kind in "iu" and intervals.limits(dtype).holds(intervals.known(given)):
            return
        evaluate([node := given._cell.node])
        given = element(node, given._layout.offset)
    try:
        numpy.array([given.real], dtype)
    except (ValueError, OverflowError) as error:
        raise arguments.renamed(error, name) from None
