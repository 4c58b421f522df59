"""A scan of lines that do not fit, with NumPy's bits.

One pass scans the pieces in order, in the process that leads the job, and notes where each block ends. Any block can
then go on from there.
"""

from __future__ import annotations

from functools import partial
from math import prod

import numpy

from lazyarr.devices.quiet import quiet
from lazyarr.runtime.blocks import Place, uncut
from lazyarr.runtime.pieces.rewrites.rewriter import Rewriter, become, runs_along, with_axis
from lazyarr.runtime.pieces.targets import Target
from lazyarr.runtime.pieces.temps import Staged
from lazyarr.runtime.sources import Sink
from lazyarr.scheduler.boxes import Box, replaced, slices, volume
from lazyarr.scheduler.operations import DType, NDArray
from lazyarr.scheduler.window import Shape

MOST_ABREAST = 16  # lines that lie side by side, and so had better be in one piece

_UFUNCS = {"cumsum": numpy.add, "cumprod": numpy.multiply}


def rewrite(step: Rewriter) -> None:
    x, axis, ufunc = step.operand, step.options["axis"], _UFUNCS.get(step.name) or step.options["ufunc"]
    if step.fits(2 * x.shape[axis] * x.dtype.itemsize):
        return
    abreast = min(prod(x.shape[axis + 1 :]), MOST_ABREAST)
    length = max(1, step.budget.whole_bytes // (2 * abreast * x.dtype.itemsize))
    cuts, ends = runs_along(x.shape, axis, length), _Ends(x.shape, x.dtype, ufunc, axis, length)
    step.makers[ends.relay] = Target(x, ends.relay, receive=ends.add)
    operands = [(x, cuts), (step.read(ends), with_axis(cuts, axis, uncut(ends.shape[axis])))]
    become(step.node, step.blocks(partial(_block, ufunc, axis), cuts, operands, x.dtype, 1))


def _block(ufunc: numpy.ufunc, axis: int, place: Place, block: NDArray, ends: NDArray) -> NDArray:
    return _continued(ufunc, axis, block, ends.take([place[axis] - 1], axis) if place[axis] else None)


def _continued(ufunc: numpy.ufunc, axis: int, block: NDArray, last: NDArray | None) -> NDArray:
    if last is None:
        return ufunc.accumulate(block, axis, block.dtype)
    both = numpy.concatenate([last, block], axis)
    return ufunc.accumulate(both, axis, both.dtype, both)[(slice(None),) * axis + (slice(1, None),)]


class _Relay(Sink):
    """It hands each piece on."""

    def __init__(self, shape: Shape, dtype: DType) -> None:
        self.shape, self.dtype = shape, dtype

    def workspace(self, box: Box) -> int:
        return 2 * volume(box) * self.dtype.itemsize

    def write(self, box: Box, data: NDArray) -> tuple[Box, NDArray]:
        return box, data


class _Ends(Staged):
    """The last value of the scan in each block of this `length`."""

    def __init__(self, shape: Shape, dtype: DType, ufunc: numpy.ufunc, axis: int, length: int) -> None:
        self.relay, self._ufunc, self._axis, self._length = _Relay(shape, dtype), ufunc, axis, length
        self.shape, self.dtype = (*shape[:axis], -(-shape[axis] // length), *shape[axis + 1 :]), dtype
        self.sinks, self._values = [self.relay], numpy.zeros(self.shape, dtype)

    def add(self, piece: tuple[Box, NDArray]) -> None:
        """Until a block is finished, its place has the latest value."""
        (box, data), axis, length = piece, self._axis, self._length
        part = box[axis]

        def at(first: int, last: int) -> NDArray:
            return self._values[slices(replaced(box, axis, range(first // length, last // length + 1)))]

        with quiet():
            scanned = _continued(self._ufunc, axis, data, at(part[0] - 1, part[0] - 1) if part[0] else None)
        ends = [*range(length - 1 - part[0] % length, len(part) - 1, length), len(part) - 1]
        at(part[0], part[-1])[...] = scanned.take(ends, axis)

    def read(self, box: Box, out: NDArray) -> None:
        out[...] = self._values[slices(box)]
