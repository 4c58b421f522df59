"""Masks that are too large to hold. One pass at the line finds what they select, and a large result stays on disk."""

from __future__ import annotations

from math import prod

import numpy

from lazyarr.graph.array import Array
from lazyarr.graph.recording import node_of, result
from lazyarr.scheduler.operations import INDEX, NDArray
from lazyarr.scheduler.origin import Origin

_BATCH = 1 << 16  # elements


def selected(x: Array, mask: Array, origin: Origin) -> Array:
    """`x[mask]`, for a mask of the array's first axes."""
    from lazyarr.runtime.pieces import collecting

    rest = x.shape[mask.ndim :]
    nodes = node_of(x, origin), node_of(mask[(..., *[None] * len(rest))], origin, x.shape)
    return result(collecting.appended(_selected, nodes, x.dtype, origin)).reshape(-1, *rest)


def positions(mask: Array, origin: Origin) -> Array:
    """Of its true elements, in C order."""
    from lazyarr.runtime.pieces import collecting

    return result(collecting.appended(_positions, [node_of(mask, origin)], INDEX, origin))


def coordinates(mask: Array, origin: Origin) -> tuple[Array, ...]:
    flat = positions(mask, origin)
    if mask.ndim == 1:
        return (flat,)
    return tuple([flat // prod(mask.shape[axis + 1 :]) % extent for axis, extent in enumerate(mask.shape)])


def _selected(start: int, x: NDArray, mask: NDArray) -> NDArray:
    """NumPy's own indexing by a mask mispredicts a branch at each change."""
    line, chosen = x.reshape(-1), mask.reshape(-1)
    out, done = numpy.empty(numpy.count_nonzero(chosen), x.dtype), 0
    for at in range(0, len(line), _BATCH):
        places = numpy.flatnonzero(chosen[at : at + _BATCH])
        line[at:].take(places, out=out[done : (done := done + len(places))], mode="wrap")
    return out


def _positions(start: int, mask: NDArray) -> NDArray:
    found = numpy.flatnonzero(mask)
    found += start
    return found
