"""libtorch's scatters, which give a copy of an array with a part replaced; and ways to cut and weave arrays."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy

from lazyarr.core.callers import caller
from lazyarr.graph import arguments
from lazyarr.graph.arguments import ShapeLike
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.graph.conversion import array, asarray
from lazyarr.graph.recording import view
from lazyarr.graph.views import expand_dims
from lazyarr.graph.writing import deliver
from lazyarr.interop.shadows import viewed
from lazyarr.ops.choices import side_by_side
from lazyarr.scheduler.window import Window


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
