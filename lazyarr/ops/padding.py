"""`pad`: a gather from the array, which fuses into whatever reads it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy

from lazyarr.core.callers import caller
from lazyarr.graph import arguments
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.graph.conversion import asarray
from lazyarr.graph.layout import is_fortran
from lazyarr.graph.views import broadcast_to
from lazyarr.ops.creation import zeros
from lazyarr.ops.elementwise import where
from lazyarr.ops.indexing import counter, gathered
from lazyarr.ops.ufuncs import minimum
from lazyarr.scheduler.window import Window

# For an axis of some extent: after how many places its copies repeat, and about which place, doubled, they mirror.
_PERIODS: dict[str, Callable[[int], tuple[int, int | None]]] = {
    "wrap": lambda extent: (extent, None),
    "reflect": lambda extent: (max(2 * extent - 2, 1), 2 * extent - 2),
    "symmetric": lambda extent: (2 * extent, 2 * extent - 1),
}
_MODES = "constant", "edge", *_PERIODS


def pad(array: ArrayLike, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Array:
    _check_supported(pad_width, mode, kwargs)
    x = asarray(array)
    widths = _widths(pad_width, x.ndim)
    if mode == "constant":
        fills = asarray(given := kwargs.get("constant_values", 0))
        if not isinstance(given, Array) and x.dtype.kind in "iu" and any(map(any, widths)):
            for each in numpy.ravel(given):
                numpy.empty(1, x.dtype)[:] = each  # which refuses one that does not fit
        _check_pairs("constant_values", fills.shape, x.ndim)
        fills = broadcast_to(asarray(fills, x.dtype.type), (x.ndim, 2))
    elif any(not extent and any(pair) for extent, pair in zip(x.shape, widths, strict=True)):
        raise ValueError(f"pad: mode {mode!r} has nothing to copy along an empty axis of shape {x.shape}")

    shape = arguments.shape("pad", [extent + sum(pair) for extent, pair in zip(x.shape, widths, strict=True)])
    # Positions count from the array's first element, so those of the leading border are negative.
    spans = [range(-before, extent + after) for extent, (before, after) in zip(x.shape, widths, strict=True)]
    lines = [counter(x, span, axis) for axis, span in enumerate(spans)]
    letter = "F" if is_fortran(x._layout) and not x._layout.is_contiguous else "C"
    if x.size and x.ndim:
        axes = zip(lines, spans, *x._layout[:2], strict=True)
        places = ((_source(line, span, extent, mode), stride) for line, span, extent, stride in axes)
        first, *moves = (place if stride == 1 else place * stride for place, stride in places)
        window, order = Window(shape, (0,) * x.ndim, x._layout.offset), tuple(range(x.ndim))
        padded = gathered(x, window, sum(moves, first), order[::-1] if letter == "F" else order, caller("pad", 1))
    else:
        padded = zeros(shape, x.dtype, device=x._cell.node.device) if x.ndim else x.copy()
    if mode == "constant":
        for line, extent, (before, after), (leading, trailing) in zip(lines, x.shape, widths, fills, strict=True):
            padded = where(line < 0, leading, padded) if before else padded  # a later axis gets the corners
            padded = where(line >= extent, trailing, padded) if after else padded
    return asarray(padded, x.dtype, letter)


def _source(positions: Array, span: range, extent: int, mode: str) -> Array:
    """The places on an axis that these positions on and beyond it copy."""
    if mode not in _PERIODS:
        return where(positions < 0, 0, where(positions < extent, positions, extent - 1))
    period, mirror = _PERIODS[mode](extent)
    if span.start < -period or span.stop > 2 * period:
        phase = positions % period
    else:  # which is far cheaper
        phase = where(positions < 0, positions + period, where(positions < period, positions, positions - period))
    return phase if mirror is None else minimum(phase, mirror - phase)


def _check_supported(pad_width: Any, mode: Any, options: dict[str, Any]) -> None:
    if not isinstance(mode, str) or mode not in _MODES:
        raise arguments.Unsupported(f"pad: mode {mode!r} is not lazy")
    if isinstance(pad_width, dict):
        raise arguments.Unsupported("pad: widths in a dict are not lazy")
    for option, value in options.items():
        is_plain_mirror = option == "reflect_type" and mode in ("reflect", "symmetric") and value == "even"
        if not is_plain_mirror and (option, mode) != ("constant_values", "constant"):
            raise arguments.Unsupported(f"pad: this {option} is not lazy in mode {mode!r}")


def _widths(pad_width: Any, ndim: int) -> list[list[int]]:
    given = numpy.asarray(pad_width)
    if given.dtype.kind != "i":
        raise TypeError(f"pad: widths must be signed integers, not {given.dtype}")
    if (given < 0).any():
        raise ValueError(f"pad: widths must not be negative: {given.tolist()}")
    _check_pairs("pad_width", given.shape, ndim)
    pairs: list[list[int]] = numpy.broadcast_to(given, (ndim, 2)).tolist()
    return pairs


def _check_pairs(what: str, shape: tuple[int, ...], ndim: int) -> None:
    if not arguments.broadcasts_to(shape, (ndim, 2)):
        raise ValueError(f"pad: {what} of shape {shape} does not give a pair for each of {ndim} axes")
