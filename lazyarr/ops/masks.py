"""Masks that NumPy cannot read: those too large to hold, and those on a device. And `nonzero` and its kin for both.

One pass at the line finds what they select. A large result stays on disk, or on the device.
"""

from __future__ import annotations

from math import prod

import numpy

from lazyarr.core import Node
from lazyarr.core.callers import caller
from lazyarr.graph import library
from lazyarr.graph.arguments import Unsupported
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.graph.conversion import asarray
from lazyarr.graph.recording import cast_node, node_of, placed_node, result
from lazyarr.interop.forms import IN_PIECES, ON_DEVICE
from lazyarr.interop.oversize import is_too_large
from lazyarr.ops.joining import stack
from lazyarr.runtime.cell import empty_node
from lazyarr.runtime.elements import element
from lazyarr.runtime.ways import evaluate
from lazyarr.scheduler.operations import INDEX, NDArray
from lazyarr.scheduler.origin import Origin
from lazyarr.scheduler.primitives import Library, Reduce
from lazyarr.scheduler.window import Shape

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


def positions_on_device(mask: Array, device: str | None, origin: Origin) -> Array:
    """Likewise, on the mask's device unless another is named. Only their number comes to the host."""
    node, count = placed_node(node_of(mask, origin), device, origin), 0
    if mask.size:
        total = Node(Reduce("sum", tuple(range(mask.ndim))), (cast_node(node, INDEX, origin),), (), INDEX, origin)
        evaluate([node, total])
        count = int(element(total, 0))
    if not count:
        return result(placed_node(empty_node((0,), INDEX), node.device, origin))
    found = library.step(Library("flatnonzero"), [node], (count,), INDEX, origin)
    evaluate([found])
    return result(found.with_varying_shape())


@IN_PIECES.add
@ON_DEVICE.add
def flatnonzero(a: ArrayLike) -> Array:
    return _true_places(asarray(a), caller("flatnonzero"))


@IN_PIECES.add
@ON_DEVICE.add
def nonzero(a: ArrayLike) -> tuple[Array, ...]:
    """As in NumPy, the results are the columns of one table, unless that might be too large to hold."""
    x = asarray(a)
    return _coordinates(x) if is_too_large(x) else tuple(asarray(argwhere(x), order="C").T)


@IN_PIECES.add
@ON_DEVICE.add
def argwhere(a: ArrayLike) -> Array:
    return stack(_coordinates(asarray(a))).T


@IN_PIECES.add
@ON_DEVICE.add
def where(condition: ArrayLike, /, *choices: ArrayLike) -> tuple[Array, ...]:
    if choices:
        raise Unsupported
    return nonzero(condition)


def _coordinates(x: Array) -> tuple[Array, ...]:
    if not x.ndim:
        raise Unsupported
    return unravelled(_true_places(x, caller("nonzero")), x.shape)


def _true_places(x: Array, origin: Origin) -> Array:
    mask = asarray(x, bool)
    return positions(mask, origin) if is_too_large(x) else positions_on_device(mask, None, origin)


def unravelled(flat: Array, shape: Shape) -> tuple[Array, ...]:
    if len(shape) <= 1 or not flat.size:
        return (flat,) * max(len(shape), 1)
    return tuple([flat // prod(shape[axis + 1 :]) % extent for axis, extent in enumerate(shape)])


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
