"""A scan of lines that do not fit: one pass finds where each block ends, and the next goes on from there."""

from __future__ import annotations

from functools import partial

import numpy

from lazyarr.runtime.blocks import Place, uncut
from lazyarr.runtime.pieces.rewrites.rewriter import Rewriter, become, block_shape, cuts_of, shortened, with_axis
from lazyarr.scheduler.operations import NDArray

_UFUNCS = {"cumsum": numpy.add, "cumprod": numpy.multiply}
_ASSOCIATIVE = {"add", "multiply", "maximum", "minimum", "fmax", "fmin", "logaddexp", "logaddexp2"} | {
    f"{kind}_{name}" for kind in ("logical", "bitwise") for name in ("and", "or", "xor")
}


def rewrite(step: Rewriter) -> None:
    x, axis, ufunc = step.operand, step.options["axis"], _UFUNCS.get(step.name) or step.options["ufunc"]
    if step.fits(3 * x.shape[axis] * x.dtype.itemsize) or ufunc.__name__ not in _ASSOCIATIVE:
        return
    cuts = cuts_of(x.shape, block_shape(x, step.budget.whole_bytes // (2 * x.dtype.itemsize)))
    one_each = with_axis(cuts, axis, shortened(cuts[axis], 1))
    ends = step.staged(step.blocks(partial(_end, ufunc, axis), one_each, [(x, cuts)], x.dtype, 1))
    operands = [(x, cuts), (ends, with_axis(cuts, axis, uncut(ends.shape[axis])))]
    become(step.node, step.blocks(partial(_continued, ufunc, axis), cuts, operands, x.dtype, 1))


def _end(ufunc: numpy.ufunc, axis: int, place: Place, block: NDArray) -> NDArray:
    """Not by `reduce`, whose rounding would let a sum of positive terms fall from one block to the next."""
    return ufunc.accumulate(block, axis, block.dtype).take([-1], axis)


def _continued(ufunc: numpy.ufunc, axis: int, place: Place, block: NDArray, ends: NDArray) -> NDArray:
    own = ufunc.accumulate(block, axis, block.dtype)
    if place[axis]:
        ufunc(ufunc.accumulate(ends, axis, ends.dtype).take([place[axis] - 1], axis), own, out=own)
    return own
