"""New arrays of an array's elements, shifted, repeated, padded or woven. Most are gathers, which fuse."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy

from lazyarr.core.callers import caller
from lazyarr.graph import arguments
from lazyarr.graph.arguments import Axes, ShapeLike
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.graph.conversion import array, asarray
from lazyarr.graph.layout import is_fortran, order_like
from lazyarr.graph.recording import constant, view
from lazyarr.graph.views import broadcast_to, expand_dims
from lazyarr.graph.writing import deliver
from lazyarr.interop.shadows import viewed
from lazyarr.ops.creation import zeros
from lazyarr.ops.elementwise import where
from lazyarr.ops.grids import indices as index_grids
from lazyarr.ops.indexing import counter, gathered, take
from lazyarr.ops.logic import side_by_side
from lazyarr.ops.ufuncs import minimum
from lazyarr.scheduler.window import Window


def roll(a: ArrayLike, shift: int | Sequence[int], axis: Axes = None) -> Array:
    x = asarray(a)
    if axis is None:
        return roll(x.reshape(-1), shift, 0).reshape(x.shape)
    given = arguments.integers("roll", "an axis", axis, per_axis=False)
    axes = [arguments.axis("roll", each, x.ndim) for each in given]
    totals = [0] * x.ndim
    for places, along in [(shift, *axes)] if type(shift) is type(axis) is int else _paired(shift, axes):
        totals[along] += int(places)
    moves = []
    for along, (total, extent, stride) in enumerate(zip(totals, *x._layout[:2], strict=True)):
        if x.size and (cut := total % extent):
            line = counter(x, range(extent), x.ndim - 1)
            ways = (constant(line.dtype.type(places * stride)) for places in (extent - cut, -cut))
            moves.append(where(line < cut, *ways)[(..., *[None] * (x.ndim - 1 - along))])
    if not moves:
        return x.copy("K")
    return gathered(x, x._layout, sum(moves[1:], moves[0]), order_like(x._layout, "K"), caller("roll", 1))


def _paired(shift: int | Sequence[int], axes: list[int]) -> Iterable[Any]:
    shifts = numpy.asarray(shift)
    if len(arguments.broadcast("roll", [shifts.shape, (len(axes),)])) > 1:
        raise ValueError(f"roll: shift must be a number or a list of them, not of shape {shifts.shape}")
    return numpy.broadcast(shifts, axes)


def tile(A: ArrayLike, reps: ShapeLike) -> Array:
    counts = arguments.shape("tile", reps)
    x = array(A, ndmin=len(counts))
    if all(count == 1 for count in counts):
        return x
    arguments.work_in_rank("tile", 2 * x.ndim)
    pairs = list(zip((1,) * (x.ndim - len(counts)) + counts, x.shape, strict=True))
    tiles = broadcast_to(expand_dims(x, range(0, 2 * x.ndim, 2)), [extent for pair in pairs for extent in pair])
    return tiles.copy().reshape([count * extent for count, extent in pairs])


def repeat(a: ArrayLike, repeats: ArrayLike, axis: int | None = None) -> Array:
    x, counts = asarray(a), numpy.asarray(repeats)
    if counts.dtype.kind not in "iu" or counts.ndim > 1:
        raise arguments.Unsupported("repeat: only a list of integer counts is lazy")
    if axis is None or not x.ndim:
        x = x.reshape(-1)
    axis = arguments.axis("repeat", 0 if axis is None else axis, x.ndim)
    if counts.size != 1:
        try:
            return take(x, asarray(numpy.arange(x.shape[axis]).repeat(counts)), axis)
        except ValueError as error:
            raise arguments.renamed(error, "repeat") from None
    (count,) = arguments.shape("repeat", counts)
    arguments.work_in_rank("repeat", x.ndim + 1)
    before, extent, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    runs = broadcast_to(expand_dims(x, axis + 1), (*before, extent, count, *after))
    return runs.copy().reshape((*before, extent * count, *after))


def take_along_axis(arr: ArrayLike, indices: ArrayLike, axis: int | None = -1) -> Array:
    x, index = asarray(arr).reshape(-1) if axis is None else asarray(arr), asarray(indices)
    axis = arguments.axis("take_along_axis", 0 if axis is None else axis, x.ndim)
    if index.dtype.kind not in "iu":
        raise IndexError(f"take_along_axis: indices must be integers, not {index.dtype}")
    if index.ndim != x.ndim:
        raise ValueError(f"take_along_axis: shapes {x.shape} and {index.shape} differ in their number of dimensions")
    key = list(index_grids(x.shape, sparse=True))
    key[axis] = index
    return x[tuple(key)]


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
        if x.dtype.kind in "iu" and any(map(any, widths)) and not numpy.can_cast(fills.dtype, x.dtype):
            for each in numpy.ravel(fills.numpy() if isinstance(given, Array) else given):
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


def slice_scatter(
    x: ArrayLike,
    src: ArrayLike,
    axis: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
    *,
    out: Array | None = None,
) -> Array:
    """A copy of `x` with `src` in place of the slice `start:end:step` along `axis`. `src` has that slice's shape."""
    if arguments.integer("slice_scatter", "the step", step) <= 0:
        raise ValueError(f"slice_scatter: the step must be positive, not {step}")
    copy = array(x)
    return _replaced(copy, _along("slice_scatter", copy, axis, slice(start, end, step)), src, out)


def select_scatter(x: ArrayLike, src: ArrayLike, axis: int, index: int, *, out: Array | None = None) -> Array:
    """A copy of `x` with `src` in place of the part at `index` along `axis`. `src` has that part's shape."""
    copy = array(x)
    place = arguments.integer("select_scatter", "the index", index)
    return _replaced(copy, _along("select_scatter", copy, axis, place), src, out)


def diagonal_scatter(
    x: ArrayLike, src: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1, *, out: Array | None = None
) -> Array:
    """A copy of `x` with `src` in place of `diagonal(x, offset, axis1, axis2)`, whose shape it has."""
    copy = array(x)
    return _replaced(copy, view(copy, viewed(numpy.diagonal, copy, (offset, axis1, axis2), {})._layout), src, out)


def as_strided_scatter(
    x: ArrayLike,
    src: ArrayLike,
    size: ShapeLike,
    stride: ShapeLike,
    storage_offset: int | None = None,
    *,
    out: Array | None = None,
) -> Array:
    """A copy of `x` with `src` in place of a strided view, whose shape is `size`.

    `stride` and `storage_offset` count the elements of `x` in C order. A view that overlaps itself, or reaches outside
    `x`, raises `ValueError`.
    """
    name, given = "as_strided_scatter", asarray(x)
    flat, shape, strides = given.flatten(), arguments.shape(name, size), arguments.integers(name, "a stride", stride)
    if len(shape) != len(strides):
        raise ValueError(f"{name}: the size {shape} and the strides {strides} differ in length")
    window = Window(shape, strides, arguments.integer(name, "the offset", storage_offset or 0))
    if window.size and (window.span.start < 0 or window.span.stop > flat.size):
        raise ValueError(
            f"{name}: it reaches from {window.span.start} to {window.span.stop - 1}, of {flat.size} elements"
        )
    if _has_repeats(window):
        raise ValueError(f"{name}: the size {shape} with strides {strides} writes to some elements twice")
    return _replaced(flat.reshape(given.shape), view(flat, window), src, out)


def _has_repeats(window: Window) -> bool:
    if not window.overlaps or window.size > len(window.span):
        return window.overlaps
    grids = numpy.indices(window.shape, sparse=True)
    return (
        len(numpy.unique(sum(grid * stride for grid, stride in zip(grids, window.strides, strict=True)))) < window.size
    )


def _along(name: str, x: Array, axis: int, key: Any) -> Array:
    return x[(*[slice(None)] * arguments.axis(name, axis, x.ndim), key, ...)]


def _replaced(whole: Array, part: Array, src: ArrayLike, out: Array | None) -> Array:
    origin, values = caller("scatter"), asarray(src)
    if values.shape != part.shape:
        raise ValueError(f"{origin[2]}: src has shape {values.shape}, but its place has shape {part.shape}")
    part[...] = values
    return deliver(whole, out, origin, "same_kind")


def split_sizes(x: ArrayLike, sizes: int | Sequence[int], axis: int = 0) -> tuple[Array, ...]:
    """A tuple of views that cut `x` along `axis`.

    `sizes` is the length of each piece, of which the last may be shorter; or a list of lengths that add up to the axis.
    """
    whole = asarray(x)
    extent = whole.shape[arguments.axis("split_sizes", axis, whole.ndim)]
    lengths = arguments.integers("split_sizes", "a size", sizes, per_axis=False)
    if min(lengths, default=0) < 0:
        raise ValueError(f"split_sizes: a size must not be negative, but one is {min(lengths)}")
    if numpy.ndim(sizes):
        cuts = [0, *accumulate(lengths)]
        if cuts[-1] != extent:
            raise ValueError(f"split_sizes: the sizes {list(lengths)} add up to {cuts[-1]}, not to {extent}")
    elif not lengths[0] and extent:
        raise ValueError(f"split_sizes: pieces of length 0 cannot make up {extent}")
    else:
        cuts = [0, *range(lengths[0], extent, lengths[0] or 1), extent]
    return tuple([_along("split_sizes", whole, axis, slice(*ends)) for ends in pairwise(cuts)])


def interleave(a: ArrayLike, b: ArrayLike, axis: int = -1) -> Array:
    """An array with `a` at the even places of `axis`, and `b` at the odd ones. The two have one shape."""
    even, odd = asarray(a), asarray(b)
    if even.shape != odd.shape:
        raise ValueError(f"interleave: shapes {even.shape} and {odd.shape} differ")
    axis = arguments.axis("interleave", axis, even.ndim)
    pairs = side_by_side([expand_dims(each, axis + 1) for each in (even, odd)], axis + 1)
    return pairs.reshape(*even.shape[:axis], 2 * even.shape[axis], *even.shape[axis + 1 :])


def deinterleave(x: ArrayLike, axis: int = -1) -> tuple[Array, Array]:
    """A pair of views: of the even places of `x` along `axis`, and of the odd ones."""
    even, odd = (_along("deinterleave", asarray(x), axis, slice(start, None, 2)) for start in (0, 1))
    return even, odd
