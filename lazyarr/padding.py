"""`pad`: the array is computed in its place in a larger one, and each border is written beside it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy

from lazyarr import arguments
from lazyarr.arrays import Array, ArrayLike
from lazyarr.conversion import asarray
from lazyarr.creation import arange, empty
from lazyarr.elementwise import clip
from lazyarr.layout import is_fortran
from lazyarr.ufuncs import minimum
from lazyarr.views import broadcast_to


def _mirrored(positions: Array, period: int, mirror: int) -> Array:
    phase = positions % period
    return minimum(phase, mirror - phase)


# For positions on and beyond an axis of some extent, the positions on it that they copy.
_SOURCES: dict[str, Callable[[Array, int], Array]] = {
    "edge": lambda positions, extent: clip(positions, 0, extent - 1),
    "wrap": lambda positions, extent: positions % extent,
    "reflect": lambda positions, extent: _mirrored(positions, max(2 * extent - 2, 1), 2 * extent - 2),
    "symmetric": lambda positions, extent: _mirrored(positions, 2 * extent, 2 * extent - 1),
}


def pad(array: ArrayLike, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Array:
    _check_supported(pad_width, mode, kwargs)
    x = asarray(array)
    widths = _widths(pad_width, x.ndim)
    if mode == "constant":
        fills = asarray(kwargs.get("constant_values", 0))
        _check_pairs("constant_values", fills.shape, x.ndim)
        fills = broadcast_to(fills, (x.ndim, 2))
    elif any(not extent and any(pair) for extent, pair in zip(x.shape, widths, strict=True)):
        raise ValueError(f"pad: mode {mode!r} has nothing to copy along an empty axis of shape {x.shape}")

    # Positions count from the array's first element, so those of the leading border are negative.
    spans = [range(-before, extent + after) for extent, (before, after) in zip(x.shape, widths, strict=True)]
    order = "F" if is_fortran(x._layout) and not x._layout.is_contiguous else "C"
    padded = empty([len(span) for span in spans], x.dtype, order, device=x._cell.node.device)
    inside = [slice(before, before + extent) for extent, (before, _) in zip(x.shape, widths, strict=True)]
    padded[(*inside, ...)] = x
    for axis, span in enumerate(spans):
        for side, beyond in enumerate((slice(inside[axis].start), slice(inside[axis].stop, None))):
            # A border takes in the corners that it shares with earlier axes.
            border = padded[(*[slice(None)] * axis, beyond, *inside[axis + 1 :])]
            if border.size:
                border[...] = (
                    fills[axis, side] if mode == "constant" else _copied(x, [*spans[:axis], span[beyond]], mode)
                )
    return padded


def _copied(x: Array, spans: list[range], mode: str) -> Array:
    """What the mode puts at these positions of the leading axes. It is read from `x`, so the write is in place."""
    key = [
        _SOURCES[mode](arange(span.start, span.stop), x.shape[axis])[(..., *[None] * (len(spans) - 1 - axis))]
        for axis, span in enumerate(spans)
    ]
    return x[tuple(key)]


def _check_supported(pad_width: Any, mode: Any, options: dict[str, Any]) -> None:
    if mode != "constant" and not (isinstance(mode, str) and mode in _SOURCES):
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
