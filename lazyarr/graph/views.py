"""Views: other windows onto the same cell. They record nothing, and share writes."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy

from lazyarr.core import Access
from lazyarr.graph import arguments
from lazyarr.graph.arguments import Axes, ShapeLike
from lazyarr.graph.array import Array, ArrayLike, as_scalar, in_kind
from lazyarr.graph.conversion import asarray
from lazyarr.graph.layout import common_order, is_fortran, reshaped
from lazyarr.graph.recording import view
from lazyarr.scheduler.window import Shape


def reshape(a: ArrayLike, /, shape: ShapeLike, order: str = "C", *, copy: bool | None = None) -> Array:
    """A view where NumPy would give one, and otherwise a copy."""
    x = asarray(a)
    extents = _completed(arguments.integers("reshape", "a dimension", shape), x.size)
    letter = arguments.order("reshape", order, "CFA")
    if letter == "F" or (letter == "A" and is_fortran(x._layout) and not x._layout.is_contiguous):
        return in_kind(a, transpose(reshape(transpose(x), extents[::-1], copy=copy)))
    window = None if copy else reshaped(x._layout, extents)
    if window is not None:
        return in_kind(a, view(x, window))
    if copy is False:
        raise ValueError(f"reshape: shape {x.shape} with strides {x.strides} needs a copy to become {extents}")
    return in_kind(a, reshape(x.copy(), extents))


def _completed(shape: Shape, size: int) -> Shape:
    known = prod(extent for extent in shape if extent >= 0)
    unknown = sum(extent < 0 for extent in shape)
    if unknown > 1:
        raise ValueError(f"reshape: only one dimension may be unknown, not {unknown} as in {shape}")
    if (not known or size % known) if unknown else known != size:
        raise ValueError(f"reshape: cannot reshape an array of size {size} into shape {shape}")
    return arguments.shape("reshape", [size // known if extent < 0 else extent for extent in shape])


def ravel(a: ArrayLike, order: str = "C") -> Array:
    x, letter = asarray(a), arguments.order("ravel", order, "CFAK")
    if letter == "K":
        x = transpose(x, common_order([x._layout]))
    elif letter == "F" or (letter == "A" and is_fortran(x._layout)):
        x = transpose(x)
    return reshape(asarray(x, order="C"), -1)


def transpose(a: ArrayLike, axes: Axes = None) -> Array:
    x = asarray(a)
    if axes is not None and len(arguments.integers("transpose", "an axis", axes)) != x.ndim:
        raise ValueError(f"transpose: axes {axes} do not match an array of shape {x.shape}")
    order = range(x.ndim)[::-1] if axes is None else arguments.axes("transpose", axes, x.ndim)
    return in_kind(a, view(x, x._layout.pick(order)))


def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Array:
    x = asarray(a)
    first, second = (arguments.axis("swapaxes", axis, x.ndim) for axis in (axis1, axis2))
    order = list(range(x.ndim))
    order[first], order[second] = second, first
    return view(x, x._layout.pick(order))


def matrix_transpose(x: ArrayLike, /) -> Array:
    x = asarray(x)
    if x.ndim < 2:
        raise ValueError(f"matrix_transpose: an array of shape {x.shape} has fewer than 2 dimensions")
    return swapaxes(x, -1, -2)


def moveaxis(a: ArrayLike, source: int | Sequence[int], destination: int | Sequence[int]) -> Array:
    x = asarray(a)
    sources, places = (arguments.axes("moveaxis", axes, x.ndim) for axes in (source, destination))
    if len(sources) != len(places):
        raise ValueError(f"moveaxis: source {source} and destination {destination} differ in length")
    moved = dict(zip(places, sources, strict=True))
    others = (axis for axis in range(x.ndim) if axis not in sources)
    order = [moved[place] if place in moved else next(others) for place in range(x.ndim)]
    return in_kind(a, view(x, x._layout.pick(order)))


def broadcast_to(array: ArrayLike, shape: ShapeLike) -> Array:
    """A read-only view."""
    x = asarray(array)
    extents = arguments.shape("broadcast_to", shape)
    if not arguments.broadcasts_to(x.shape, extents):
        raise ValueError(f"broadcast_to: cannot broadcast shape {x.shape} to {extents}")
    return x._viewed(x._layout.broadcast(extents), Access.READ_ONLY)


def flip(m: ArrayLike, axis: Axes = None) -> Array:
    x = asarray(m)
    flipped = arguments.axes("flip", axis, x.ndim)
    return as_scalar(x[*(slice(None, None, -1 if each in flipped else 1) for each in range(x.ndim)), ...])


def squeeze(a: ArrayLike, axis: Axes = None) -> Array:
    x = asarray(a)
    if not x.ndim and axis in (0, -1):  # which NumPy lets pass
        axis = None
    dropped = arguments.axes("squeeze", axis, x.ndim)
    if axis is not None and any(x.shape[each] != 1 for each in dropped):
        raise ValueError(f"squeeze: axis {axis} of shape {x.shape} does not have size one")
    kept = [each for each in range(x.ndim) if each not in dropped or x.shape[each] != 1]
    return in_kind(a, view(x, x._layout.pick(kept)))


def expand_dims(a: ArrayLike, axis: int | Sequence[int]) -> Array:
    x = asarray(a)
    ndim = x.ndim + len(arguments.integers("expand_dims", "an axis", axis))
    added, extents = arguments.axes("expand_dims", axis, ndim), iter(x.shape)
    return reshape(x, [1 if each in added else next(extents) for each in range(ndim)])


def shape(a: ArrayLike) -> Shape:
    return a.shape if isinstance(a, Array) else tuple(numpy.shape(a))


def ndim(a: ArrayLike) -> int:
    return len(shape(a))


def size(a: ArrayLike, axis: Axes = None) -> int:
    extents = shape(a)
    return prod(extents[each] for each in arguments.axes("size", axis, len(extents)))
