"""Sorts and order statistics of lines that do not fit; and the ends of a sorted line, which need no sort."""

from __future__ import annotations

import os
from functools import partial
from math import isqrt, prod

import numpy

from lazyarr.core import Node
from lazyarr.runtime.blocks import Place, cut, uncut
from lazyarr.runtime.pieces.regions import viewed
from lazyarr.runtime.pieces.rewrites.merging import POSITION_BYTES, Merged, Statistics
from lazyarr.runtime.pieces.rewrites.rewriter import (
    Rewriter,
    become,
    block_shape,
    cuts_of,
    runs_along,
    shortened,
    with_axis,
)
from lazyarr.scheduler.operations import INDEX, NDArray
from lazyarr.scheduler.primitives import View
from lazyarr.scheduler.window import coordinates, located, whole

LEAST_SHRINKAGE = 8  # times, by which picking the ends of each block must shorten it


def rewrite(step: Rewriter) -> None:
    x, axis, is_positional = step.operand, step.options["axis"], step.name == "argsort"
    itemsize = 2 * x.dtype.itemsize + step.node.dtype.itemsize  # the operand, a copy and the result
    if not _rewrite_an_end(step) and not step.fits(x.shape[axis] * itemsize):
        kind = os.fsdecode(step.options["kind"] or "")  # NumPy takes bytes too, and either case
        is_stable = bool(step.options["stable"]) or kind.lower().startswith(("s", "m"))
        become(step.node, step.read(_merged(step, x, axis, is_positional, is_stable)))


def rewrite_statistic(step: Rewriter) -> None:
    x, axes = step.operand, step.options.pop("axes")
    kept, length = [axis for axis in range(len(x.shape)) if axis not in axes], prod(x.shape[axis] for axis in axes)
    if step.fits(2 * length * x.dtype.itemsize) or x.dtype.kind not in "iuf":
        return
    lines = viewed(viewed(x, whole(x.shape).pick([*kept, *axes])), whole((*(x.shape[axis] for axis in kept), length)))
    merged, count = _merged(step, lines, len(kept), False, False), prod(step.node.shape[len(kept) :])
    become(step.node, step.read(Statistics(merged, count, step.node.dtype, step.options)))


def _merged(step: Rewriter, x: Node, axis: int, is_positional: bool, is_stable: bool) -> Merged:
    """The spacing balances the memory of the samples with that of what they leave in doubt."""
    length = max(4, step.budget.whole_bytes // (x.dtype.itemsize + INDEX.itemsize * is_positional))
    spacing = isqrt(length // 4 if is_positional else length)  # with positions, an element in doubt takes more
    length -= length % spacing
    cuts, positions = runs_along(x.shape, axis, length), None
    if is_positional:
        order = step.blocks(partial(_argsorted, axis, length, is_stable), cuts, [(x, cuts)], INDEX, 3)
        values = step.blocks(partial(_taken, axis, length), cuts, [(x, cuts), (order, cuts)], x.dtype, 1)
        positions = step.stage(order)
    else:
        values = step.blocks(partial(_sorted, axis, is_stable), cuts, [(x, cuts)], x.dtype, 1)
    runs, window = step.stage(values), whole(x.shape)
    shape, strides = ([*each] for each in window[:2])
    shape[axis], strides[axis] = -(-shape[axis] // spacing), strides[axis] * spacing
    samples = step.stage(viewed(step.read(runs), window._replace(shape=tuple(shape), strides=tuple(strides))))
    for temp in filter(None, (runs, samples, positions)):
        temp.tile = tuple([extent if each == axis else 1 for each, extent in enumerate(temp.shape)])
    return Merged(runs, samples, positions, axis, length, spacing, is_stable)


def _sorted(axis: int, is_stable: bool, place: Place, block: NDArray) -> NDArray:
    return numpy.sort(block, axis, stable=is_stable)


def _argsorted(axis: int, length: int, is_stable: bool, place: Place, block: NDArray) -> NDArray:
    order = numpy.argsort(block, axis, stable=is_stable)
    order += place[axis] * length
    return order


def _taken(axis: int, length: int, place: Place, block: NDArray, positions: NDArray) -> NDArray:
    return numpy.take_along_axis(block, positions - place[axis] * length, axis)


def _rewrite_an_end(step: Rewriter) -> bool:
    """If only the first or the last few of each line are read, they are among those of its blocks."""
    x, axis, readers = step.operand, step.options["axis"], step.readers or []
    windows = [coordinates(each.op.window, x.shape) for each in readers if isinstance(each.op, View)]
    seen = [along for along in windows if along]
    if not readers or len(seen) < len(readers) or x.dtype.kind == "c":
        return False
    first, last = (
        max(along[axis].span.stop for along in seen),
        x.shape[axis] - min(along[axis].span.start for along in seen),
    )
    count, is_last = min(first, last), last < first
    sizes = block_shape(x, step.budget.whole_bytes // (2 * x.dtype.itemsize))
    cuts = cuts_of(x.shape, sizes)
    few = with_axis(cuts, axis, shortened(cuts[axis], count))
    candidates = few[axis].stops[-1] * prod(sizes) // sizes[axis]
    if count * LEAST_SHRINKAGE > sizes[axis] or not step.fits(candidates * (x.dtype.itemsize + POSITION_BYTES)):
        return False

    positions = step.blocks(partial(_ends, axis, sizes[axis], count, is_last), few, [(x, cuts)], INDEX)
    values = step.blocks(partial(_taken, axis, sizes[axis]), few, [(x, cuts), (positions, few)], x.dtype, 0)
    lines = with_axis(cuts, axis, uncut(few[axis].stops[-1]))
    operands = [(step.staged(each), lines) for each in (values, positions)[: 1 + (step.name == "argsort")]]
    result = with_axis(cuts, axis, cut(axis, count, count))
    ends = step.blocks(partial(_final_ends, axis, count, is_last), result, operands, step.node.dtype)
    for reader, along in zip(readers, seen, strict=True):
        moved = along[axis]._replace(offset=along[axis].offset - is_last * (x.shape[axis] - count))
        reader.op, reader.parents = (
            View(located(whole(ends.shape), [*along[:axis], moved, *along[axis + 1 :]])),
            (ends,),
        )
    return True


def _ends(axis: int, length: int, count: int, is_last: bool, place: Place, block: NDArray) -> NDArray:
    """Their positions, as a stable sort would have them."""
    lines, count = numpy.moveaxis(block, axis, -1), min(count, block.shape[axis])
    found = numpy.empty((*lines.shape[:-1], count), INDEX)
    for index in numpy.ndindex(lines.shape[:-1]):
        line, rank = lines[index], -count if is_last else count - 1
        bound = numpy.partition(line, rank)[rank]
        near = numpy.flatnonzero(~(line < bound if is_last else line > bound))  # with any NaN
        found[index] = near[line[near].argsort(stable=True)[slice(-count, None) if is_last else slice(count)]]
    return numpy.moveaxis(found, -1, axis) + place[axis] * length


def _final_ends(axis: int, count: int, is_last: bool, place: Place, values: NDArray, *positions: NDArray) -> NDArray:
    order = values.argsort(axis, stable=True).take(range(-count, 0) if is_last else range(count), axis)
    return numpy.take_along_axis((*positions, values)[0], order, axis)
