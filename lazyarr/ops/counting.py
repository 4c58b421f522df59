"""`compress`, `bincount` and histograms, in the forms that they take on a device with memory of its own.

The host learns only what it needs for a result's size or for NumPy's errors: a count, or the ends of the data's range.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from math import prod
from typing import Any

import numpy

from lazyarr.core.callers import caller
from lazyarr.graph import evaluation
from lazyarr.graph.arguments import Unsupported
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.graph.conversion import array, asarray
from lazyarr.interop.forms import ON_DEVICE
from lazyarr.interop.resident import placement
from lazyarr.ops import elementwise, indexing, masks, reductions, routines
from lazyarr.ops.creation import iota, zeros
from lazyarr.ops.ufuncs import minimum
from lazyarr.scheduler.operations import INDEX, NDArray
from lazyarr.scheduler.window import Window

BLOCK = 1 << 16  # points, whose weights NumPy's `histogram` sums apart from the rest


@ON_DEVICE.add
def compress(condition: ArrayLike, a: ArrayLike, axis: int | None = None, out: Array | None = None) -> Array:
    mask, x = asarray(condition, bool), asarray(a)
    if mask.ndim != 1 or not x.size or not x.ndim or out is not None:
        raise Unsupported
    places = masks.positions_on_device(mask, placement([x, mask]), caller("compress"))
    return asarray(indexing.take(x, places, axis), order="C")


@ON_DEVICE.add
def extract(condition: ArrayLike, arr: ArrayLike) -> Array:
    return compress(asarray(condition).reshape(-1), arr)


@ON_DEVICE.add
def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> Array:
    values, edges = asarray(x), asarray(bins)
    known = evaluation.to_show(edges)
    numpy.digitize(numpy.empty(0, values.dtype), known, right)  # which checks them
    if not values.ndim or not edges.size or edges.dtype.kind == "c" or numpy.isnan(known).any():
        raise Unsupported
    side = "left" if right else "right"
    if float(known[0]) > float(known[-1]):
        return len(edges) - routines.searchsorted(edges[::-1], values, side)
    return routines.searchsorted(edges, values, side)


@ON_DEVICE.add
def bincount(x: ArrayLike, /, weights: ArrayLike = None, minlength: int = 0) -> Array:
    bins, terms = asarray(x), None if weights is None else asarray(weights)
    if bins.ndim != 1 or not bins.size or not numpy.can_cast(bins.dtype, INDEX):
        raise Unsupported
    if terms is not None and (terms.shape != bins.shape or terms.dtype.kind == "c"):
        raise Unsupported
    least_size = len(numpy.bincount(numpy.empty(0, INDEX), minlength=minlength))
    ((low, high),) = _ranges([bins])
    numpy.bincount([min(int(low), 0)])  # which refuses a negative number
    inside = elementwise.clip(bins.astype(INDEX), 0, int(high))  # borrowed memory may change against its owner's word
    return _sums(inside, None if terms is None else terms.astype(float), max(int(high) + 1, least_size))


def histogram(x: Array, bins: Any, range: Any, density: Any, weights: Array | None) -> tuple[Array, Array]:
    """NumPy finds the edges, from the ends of the data alone."""
    _check_kinds([x], weights)
    given = asarray(bins) if numpy.ndim(bins) else None
    ends = _ranges([x])[0] if given is None and range is None else numpy.empty(0, x.dtype)
    edges = numpy.histogram_bin_edges(ends, bins if given is None else evaluation.to_show(given), range)
    _check_edges(edges)
    device, size, line = placement([x] if weights is None else [x, weights]), len(edges) - 1, x.reshape(-1)
    low, high = range if given is None and range is not None and range[0] != range[1] else edges[[0, -1]]
    is_inside = given is range is None or (line >= low) & (line <= high)
    places = elementwise.where(is_inside, _bins(line, edges), size)
    if weights is None or weights.dtype.kind != "f":
        counts = _sums(places, None if weights is None else weights.reshape(-1), size + 1)[:size].copy()
    else:
        block = max(BLOCK, size)
        blocks = -(-x.size // block)
        sums = _sums(
            places + iota(x.size) // block * (size + 1), weights.reshape(-1).astype(float), blocks * (size + 1)
        )
        counts = reductions.sum(sums.reshape(blocks, -1)[:, :size].astype(weights.dtype), 0).astype(weights.dtype)
    if density:
        counts = counts / array(numpy.diff(edges), float) / reductions.sum(counts)
    return counts, array(edges, device=device) if given is None else given


def histogramdd(
    columns: Sequence[Array], bins: Any, range: Any, density: Any, weights: Array | None
) -> tuple[Array, list[Array]]:
    _check_kinds(columns, weights)
    ends = [numpy.empty(0, x.dtype) for x in columns] if is_given(range) else _ranges(columns)
    _, edges = numpy.histogramdd(ends, bins, range)
    _check_edges(*edges)
    shape = tuple([len(each) + 1 for each in edges])  # as in NumPy, the result lies inside a border of outliers
    places, axes = asarray(0), list(zip(columns, edges, strict=True))
    for x, each in axes:
        places = places * (len(each) + 1) + _bins(x, each) + 1
    is_inside = reduce(operator.and_, [(x >= each[0]) & (x <= each[-1]) for x, each in axes])
    sums = _sums(
        elementwise.where(is_inside, places, 0), None if weights is None else weights.astype(float), prod(shape)
    )
    counts = sums.astype(float).reshape(shape)[(slice(1, -1),) * len(shape)]
    if density:
        total = reductions.sum(counts)
        for later, each in zip(numpy.arange(len(edges))[::-1], edges, strict=True):
            counts = counts / array(numpy.diff(each).reshape(-1, *[1] * later))
        counts = counts / total
    return counts, [array(each, device=counts._cell.node.device) for each in edges]


def is_given(range: Any) -> bool:
    """Whether a histogram's range leaves nothing to the data."""
    return range is not None and all(each is not None for each in range)


def _check_kinds(data: Sequence[Array], weights: Array | None) -> None:
    """NumPy finds the bins of float16 in float16, and so not always by the edges."""
    if not data or any(not x.size or x.dtype.kind not in "iuf" or x.dtype.char == "e" for x in data):
        raise Unsupported
    if weights is not None and (weights.shape != data[0].shape or weights.dtype.kind not in "iuf"):
        raise Unsupported


def _check_edges(*edges: NDArray) -> None:
    if any(len(each) < 2 or each.dtype.kind not in "iuf" or numpy.isnan(each).any() for each in edges):
        raise Unsupported


def _ranges(arrays: Sequence[Array]) -> list[NDArray]:
    """The least and the greatest element of each. The arrays are stored, so that they cannot come out otherwise."""
    ends = [(reductions.min(x), reductions.max(x)) for x in arrays]
    evaluation.compute([*arrays, *(end for pair in ends for end in pair)])
    return [numpy.array([evaluation.to_scalar(end) for end in pair]) for pair in ends]


def _bins(x: Array, edges: NDArray) -> Array:
    """For the elements that are within the edges. The last bin has both of its own."""
    upper = edges[1:]
    if x.dtype.kind in "iu" and x.itemsize < 8 and edges.dtype.kind == "f":  # which then needs no float64
        upper = numpy.ceil(upper.astype(float)).clip(-(1 << 33), 1 << 33).astype(INDEX)
    found: Array = minimum(routines.searchsorted(array(upper), x, "right"), len(upper) - 1)
    return found


def _sums(places: Array, terms: Array | None, size: int) -> Array:
    """Of the terms, or of ones, at places that are known to be inside."""
    terms = asarray(1, INDEX) if terms is None else terms
    sums = zeros(size, terms.dtype, device=placement([places, terms]))
    indexing.add_into(sums, Window(places.shape, (0,)), terms, places)
    return sums
