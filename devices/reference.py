"""The "numpy" device: one NumPy call for each operation. It is the oracle for kernels, and runs small work."""

from __future__ import annotations

import operator
from functools import lru_cache, reduce
from math import prod
from typing import TYPE_CHECKING

import numpy

from lazyarr.devices import buffers
from lazyarr.devices.base import DATA_ERRORS, DataError, Device, Frame
from lazyarr.devices.libraries import LIBRARY, Routine
from lazyarr.devices.quiet import quiet
from lazyarr.scheduler.operations import POSITIONAL, REDUCTIONS, NDArray
from lazyarr.scheduler.primitives import IOTA, Gather, Library, Map, Primitive, Reduce, Slide, Update, View
from lazyarr.scheduler.program import HOST, Capabilities
from lazyarr.scheduler.window import Shape, Window, located, whole

if TYPE_CHECKING:  # small work needs no planner
    from lazyarr.scheduler.memory import Copy
    from lazyarr.scheduler.plan import Call


class NumPyDevice(Device):
    memory = HOST
    description = "one NumPy call for each operation: the reference"
    capabilities = Capabilities(dtypes=frozenset())

    def allocate(self, nbytes: int) -> buffers.HostBuffer:
        return buffers.allocate(nbytes)

    def copy(self, copy: Copy, frame: Frame) -> None:
        source, target = (frame.buffers[side.value].view(copy.dtype, side.window) for side in copy[:2])
        target[...] = source

    def routine(self, name: str) -> Routine:
        return LIBRARY[name]

    def compute(self, op: Primitive, operands: list[NDArray], out: NDArray) -> None:
        """`out` is C-ordered. For an update it holds the base, which is no operand."""
        with quiet():
            if isinstance(op, Library):
                operands = _for_product(operands, op.by_columns) if op.by_columns else operands
                self.routine(op.name)(*operands, out=out, **dict(op.options))
            else:
                _compute(op, operands, out)

    def call(self, call: Call, frame: Frame) -> None:
        _, shape, dtype, _ = frame.instructions[call.output]
        out, op = frame.buffers[call.output].view(dtype, whole(shape)), call.op
        try:
            if isinstance(op, View):
                out[...] = _array(call.operands[0].value, op.window, call.output if op.movable else None, frame)
            else:
                self.compute(op, [_array(*operand, frame) for operand in call.operands], out)
        except DATA_ERRORS as error:
            raise DataError(call.output, error) from None


def _for_product(operands: list[NDArray], by_columns: tuple[bool, ...]) -> list[NDArray]:
    """As `prepare_product` in the core."""
    a, b = map(_for_blas, operands, by_columns)
    if by_columns[0] == by_columns[1] or not 2 <= a.ndim == b.ndim or a.shape != b.mT.shape:
        return [a, b]
    rows, columns = (b, a) if by_columns[0] else (a, b)
    if not numpy.array_equal(rows.view(numpy.uint8), columns.mT.view(numpy.uint8)):
        return [a, b]
    return [rows.mT, rows] if by_columns[0] else [rows, rows.mT]


def _for_blas(x: NDArray, by_columns: bool) -> NDArray:
    if by_columns:
        return _for_blas(x.mT, False).mT
    has_rows = x.ndim > 1 and min(x.shape[-2:]) > 1 and x.strides[-1] == x.itemsize <= x.strides[-2] // x.shape[-1]
    return x if has_rows else numpy.ascontiguousarray(x).reshape(-1).reshape(x.shape)


def _array(value: int, window: Window, moved_by: int | None, frame: Frame) -> NDArray:
    if value in frame.scalars:
        scalar = numpy.asarray(frame.scalars[value])
        return numpy.broadcast_to(scalar, window.shape) if window.shape else scalar
    if moved_by is not None:
        window = Window(window.shape, window.strides, window.offset + frame.offsets[moved_by])
    array: NDArray = frame.buffers[value].view(frame.instructions[value].dtype, window)
    return array


def _compute(op: Primitive, operands: list[NDArray], out: NDArray) -> None:
    match op:
        case Map():
            op.operation.reference(*operands, out=out)
        case Reduce(name, axes):
            _reduce(name, operands[0], axes, out)
        case Slide():
            _slide(op, operands, out)
        case Gather(window):
            out[...] = operands[0].reshape(-1)[_positions(window, operands[1])]
        case Update(window, combine) if combine:
            combine.at(out.reshape(-1), _positions(window, operands[1]), operands[0])
        case Update(window) if len(operands) == 2:
            out.reshape(-1)[_positions(window, operands[1])] = operands[0].copy()
        case Update(window):
            target = buffers.HostBuffer(out).view(out.dtype, window)
            target[...] = operands[0].copy() if numpy.may_share_memory(target, operands[0]) else operands[0]
        case _:
            out[...] = numpy.arange(out.size).reshape(out.shape) if op is IOTA else 0


def _reduce(name: str, terms: NDArray, axes: tuple[int, ...], out: NDArray) -> None:
    if name in POSITIONAL:
        rows = numpy.moveaxis(terms, axes, range(-len(axes), 0)).reshape(*out.shape, -1)
        out[...] = getattr(rows, name)(axis=-1)
    else:
        getattr(numpy, REDUCTIONS[name]).reduce(terms, axes, out.dtype, out)


def _slide(op: Slide, operands: list[NDArray], out: NDArray) -> None:
    factors = [_windows(x, along, op.padding(x.dtype)) for x, along in zip(operands, op.indices, strict=True)]
    if len(factors) == 2:
        loops = list(range(factors[0].ndim))
        numpy.einsum(factors[0], loops, factors[1], loops, loops[: out.ndim], out=out)
    elif op.folded:
        _reduce(op.name, factors[0], tuple(range(out.ndim, factors[0].ndim)), out)
    else:
        out[...] = factors[0]


def _windows(x: NDArray, along: tuple[Window, ...], padding: complex) -> NDArray:
    """A view of a padded copy; or if the windows lie far apart, their elements."""
    shape, inside, window = _padding(x.shape, along)
    if prod(shape) > x.size + window.unbroadcast.size:
        grids = numpy.indices(window.shape, sparse=True)
        places = [sum(g * s for g, s in zip(grids, each.strides, strict=True) if s) + each.offset for each in along]
        clipped = tuple([numpy.clip(place, 0, extent - 1) for place, extent in zip(places, x.shape, strict=True)])
        exists = reduce(operator.and_, map(numpy.equal, places, clipped))
        return numpy.broadcast_to(numpy.where(exists, x[clipped], x.dtype.type(padding)), window.shape)
    padded = numpy.full(shape, padding, x.dtype)
    padded[inside] = x
    return buffers.HostBuffer(padded).view(x.dtype, window)


@lru_cache(maxsize=256)
def _padding(shape: Shape, along: tuple[Window, ...]) -> tuple[Shape, tuple[slice, ...], Window]:
    """The padded shape, the array's place in it, and the window onto it."""
    inside = [slice(start := max(-each.span.start, 0), start + n) for each, n in zip(along, shape, strict=True)]
    moved = [each._replace(offset=each.offset + place.start) for each, place in zip(along, inside, strict=True)]
    padded = tuple([max(each.span.stop, place.stop) for each, place in zip(moved, inside, strict=True)])
    return padded, tuple(inside), located(whole(padded), moved)


def _positions(window: Window, moved_by: NDArray) -> NDArray:
    grids = numpy.indices(window.unbroadcast.shape, sparse=True)
    steps = (grid * stride for grid, stride in zip(grids, window.strides, strict=True))
    start = sum(steps, start=numpy.int64(window.offset))
    return numpy.broadcast_to(start + moved_by if start.any() else moved_by, window.shape)
