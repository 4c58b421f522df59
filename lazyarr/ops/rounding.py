"""Rounding to decimal places."""

from __future__ import annotations

import numpy

from lazyarr.core.callers import caller
from lazyarr.graph import arguments
from lazyarr.graph.array import Array, ArrayLike, as_scalar
from lazyarr.graph.conversion import asarray
from lazyarr.graph.writing import deliver
from lazyarr.ops.complex_parts import from_parts, imag, real
from lazyarr.ops.ufuncs import rint


def round(a: ArrayLike, decimals: int = 0, out: Array | None = None) -> Array:
    """Halves go to the even neighbour."""
    x, decimals = asarray(a), arguments.integer("round", "decimals", decimals)
    scale = 10.0 ** abs(decimals) if abs(decimals) < 309 else numpy.inf
    if x.dtype.kind in "iu":
        value = x.copy("K") if decimals >= 0 else (rint(x / scale) * scale).astype(x.dtype)
    elif x.dtype.kind == "c":
        value = from_parts(round(real(x), decimals), round(imag(x), decimals), x)
    elif not decimals:
        value = rint(x)
    else:
        value = rint(x * scale) / scale if decimals > 0 else rint(x / scale) * scale
        value = value if x.dtype.isnative else value.astype(x.dtype)
    return deliver(as_scalar(value), out, caller("round", 1), "same_kind")
