"""Functions that fall back to NumPy, in the forms that they take for arrays too large to hold."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy

from lazyarr.core.callers import caller
from lazyarr.graph import arguments
from lazyarr.graph.arguments import Unsupported
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.graph.conversion import array, asarray
from lazyarr.graph.recording import node_of
from lazyarr.interop.forms import IN_PIECES
from lazyarr.interop.oversize import is_too_large
from lazyarr.ops import blockwise, masks, routines, statistics
from lazyarr.ops.elementwise import clip
from lazyarr.ops.joining import concatenate
from lazyarr.ops.mathematical import diff
from lazyarr.ops.ufuncs import isnan, sqrt
from lazyarr.runtime import limits
from lazyarr.runtime.runner import OverLimit
from lazyarr.runtime.small import blamed
from lazyarr.scheduler.operations import INDEX, NDArray
from lazyarr.scheduler.table import format_bytes

BYTES_FOR_A_BIN = 128  # a count, in each of the pieces that may be under way
BYTES_FOR_A_VALUE = 512  # a distinct one and its count, likewise and while they are merged


@IN_PIECES.add
def extract(condition: ArrayLike, arr: ArrayLike) -> Array:
    mask, x = asarray(condition, bool), asarray(arr)
    if mask.shape != x.shape:
        raise Unsupported
    return masks.selected(x, mask, caller("extract"))


@IN_PIECES.add
def partition(a: ArrayLike, kth: Any, axis: int | None = -1, kind: str = "introselect", order: Any = None) -> Array:
    """A sorted array is partitioned about any element, and only the parts of it that are read get sorted."""
    return routines.sort(_partitioned(asarray(a), kth, axis, kind, order), axis)


@IN_PIECES.add
def argpartition(a: ArrayLike, kth: Any, axis: int | None = -1, kind: str = "introselect", order: Any = None) -> Array:
    return routines.argsort(_partitioned(asarray(a), kth, axis, kind, order), axis)


def _partitioned(x: Array, kth: Any, axis: int | None, kind: str, order: Any) -> Array:
    """Checks the arguments."""
    name, ranks = caller("partition")[2], numpy.asarray(kth)
    length = x.size if axis is None else x.shape[arguments.axis(name, axis, x.ndim)]
    numpy.partition(numpy.zeros(1, x.dtype), numpy.zeros_like(ranks), 0, kind, order)  # type: ignore[call-overload]
    for rank in ranks.reshape(-1).tolist():
        if not -length <= rank < length:
            raise ValueError(f"{name}: kth(={rank}) out of bounds ({length})")
    return x


def _elementwise(function: Callable[..., Any], x: ArrayLike, *args: Any, **options: Any) -> Array:
    """Of its first argument."""
    others = [*args, *options.values()]
    if not isinstance(x, Array) or any(isinstance(each, Array) and is_too_large(each) for each in others):
        raise Unsupported
    args, options = tuple(map(_known, args)), {key: _known(each) for key, each in options.items()}
    dtype = function(numpy.zeros(1, x.dtype), *args, **options).dtype
    return blockwise.map_blocks(function, x, *args, dtype=dtype, **options)


def _known(x: Any) -> Any:
    return x if x is None or numpy.isscalar(x) or isinstance(x, set) else numpy.array(x)


IN_PIECES.update({each: partial(_elementwise, each) for each in (numpy.digitize, numpy.interp, numpy.isin)})


@IN_PIECES.add
def convolve(a: ArrayLike, v: ArrayLike, mode: str = "full") -> Array:
    x, taps = sorted(map(asarray, (a, v)), key=lambda each: -each.size)
    if (x.ndim, taps.ndim) != (1, 1) or is_too_large(taps) or not taps.size or mode not in ("full", "same", "valid"):
        raise Unsupported
    count, known = len(taps), numpy.array(taps)
    dtype = numpy.convolve(numpy.zeros(1, x.dtype), known).dtype
    same = blockwise.map_blocks(numpy.convolve, x, known, "same", halo=count, dtype=dtype)
    if mode != "full":
        return same if mode == "same" else same[count // 2 : len(x) - (count - 1) // 2]
    first, last = (numpy.convolve(end.numpy(), known) for end in (x[:count], x[len(x) - count :]))
    return concatenate([first[: (count - 1) // 2], same, last[len(last) - count // 2 :]])


@IN_PIECES.add
def corrcoef(x: ArrayLike, y: ArrayLike = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    c = statistics.cov(x, y, rowvar, dtype=dtype)
    if c.dtype.kind == "c":
        raise Unsupported
    if not c.ndim:
        return c / c
    deviations = sqrt(c.diagonal())
    return clip(c / deviations[:, None] / deviations, -1, 1)


@IN_PIECES.add
def bincount(x: ArrayLike, /, weights: ArrayLike = None, minlength: int = 0) -> Array:
    from lazyarr.runtime.pieces import collecting

    origin, given = caller("bincount"), [asarray(each) for each in (x, weights) if each is not None]
    if given[0].ndim != 1 or given[0].shape != given[-1].shape:
        raise ValueError(f"bincount: needs lines of one length, not of shapes {[each.shape for each in given]}")
    samples: list[Any] = [numpy.zeros(1, each.dtype) for each in given]
    total = numpy.bincount(samples[0], samples[1] if weights is not None else None, minlength) * 0
    limit = limits.usual_limits()[1]

    def add(counts: NDArray | int) -> None:
        nonlocal total
        if isinstance(counts, int):
            needs = f"its {counts:,} counts need {format_bytes(counts * BYTES_FOR_A_BIN)} while they are summed"
            text = f"{needs}, over the memory limit of {format_bytes(limit)}. Use `unique`, or raise the limit"
            raise blamed(origin, None, OverLimit(text))
        total, shorter = (total, counts) if len(total) >= len(counts) else (counts, total)
        total[: len(shorter)] += shorter

    most = limit // BYTES_FOR_A_BIN
    collecting.each_piece(partial(_bins, most), [node_of(each, origin) for each in given], add, 8 * len(given))
    return array(total)


def _bins(most: int, start: int, x: NDArray, *weights: NDArray) -> NDArray | int:
    """Or how many they would be, if too many."""
    return count if (count := int(x.max()) + 1) > most else numpy.bincount(x, *weights)


class _TooMany(Exception):
    """It ends a pass early."""


@IN_PIECES.add
def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    x = asarray(ar)
    has_nans = x.dtype.kind == "f"
    if (axis is not None and x.ndim > 1) or x.dtype.kind == "c" or (return_inverse and has_nans and not equal_nan):
        raise Unsupported
    if axis is not None:
        arguments.axis("unique", axis, x.ndim)
    few = None if return_index or (has_nans and not equal_nan) else _few_distinct(x)
    if few is None:
        line, origin = routines.sort(x, None, stable=return_index or None), caller("unique")
        is_new = (line[1:] != line[:-1]) & ~isnan(line[:-1]) if has_nans and equal_nan else line[1:] != line[:-1]
        is_first = concatenate([[True], is_new])
    found = [masks.selected(line, is_first, origin) if few is None else array(few[0])]
    if return_index:
        found.append(masks.selected(routines.argsort(x, None, stable=True), is_first, origin))
    if return_inverse:
        found.append(routines.searchsorted(found[0], x))
    if return_counts:
        found.append(diff(masks.positions(is_first, origin), append=x.size) if few is None else array(few[1]))
    return tuple(found) if len(found) > 1 else found[0]


@IN_PIECES.add
def unique_values(x: ArrayLike) -> Any:
    return unique(x, equal_nan=False)


@IN_PIECES.add
def unique_counts(x: ArrayLike) -> Any:
    return type(numpy.unique_counts(0))(*unique(x, return_counts=True, equal_nan=False))


def _few_distinct(x: Array) -> tuple[NDArray, NDArray] | None:
    """The values and their counts, in one pass, unless they are too many to keep."""
    from lazyarr.runtime.pieces import collecting

    most, found = collecting.budget().limit // BYTES_FOR_A_VALUE, list[tuple[NDArray, NDArray]]()

    def merge() -> None:
        values, inverse = numpy.unique(numpy.concatenate([each for each, _ in found]), return_inverse=True)
        counts = numpy.zeros(len(values), INDEX)
        numpy.add.at(counts, inverse, numpy.concatenate([each for _, each in found]))
        found[:] = [(values.astype(x.dtype), counts)]

    def add(distinct: tuple[NDArray, NDArray] | None) -> None:
        found.extend([distinct] if distinct else [])
        if sum(len(values) for values, _ in found) > 2 * most:
            merge()
        if not distinct or len(found[0][0]) > most:
            raise _TooMany

    order = tuple(numpy.argsort([-abs(stride) for stride in x.strides], stable=True).tolist())
    node = node_of(x, caller("unique"), order=order)
    try:
        collecting.each_piece(partial(_distinct, most), [node], add, x.itemsize + 2)
    except _TooMany:
        return None
    merge()
    return found[0]


def _distinct(most: int, start: int, x: NDArray) -> tuple[NDArray, NDArray] | None:
    line = numpy.sort(x, None)
    is_last = numpy.append((line[1:] != line[:-1]) & (line[:-1] == line[:-1]), True)  # all NaNs are one
    if numpy.count_nonzero(is_last) > most:
        return None
    ends = numpy.flatnonzero(is_last)
    return line[ends], numpy.diff(ends, prepend=-1)
