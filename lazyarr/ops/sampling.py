"""Lazy random arrays, in which an element is a function of its position: Threefry's, and those of NumPy's PCG64.

A Threefry element takes a whole block, which wastes bits but lets any view fuse. PCG64's state at any position is a
multiply-add away from an earlier one, so a kernel gathers from a table of states and from tables of factors. Gathers,
unlike a broadcast of the tables, fuse under any shape and view.
"""

from __future__ import annotations

from functools import cache, partial
from math import prod
from typing import Any

import numpy

from lazyarr.core import Cell
from lazyarr.core.callers import caller
from lazyarr.graph import arguments, intervals
from lazyarr.graph.arguments import ShapeLike, Unsupported
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.graph.conversion import asarray
from lazyarr.graph.recording import MAPS, constant, record_map
from lazyarr.graph.writing import deliver
from lazyarr.ops.creation import arange
from lazyarr.ops.indexing import gathered, take
from lazyarr.ops.routines import argsort
from lazyarr.ops.ufuncs import add
from lazyarr.runtime.cell import copied_node
from lazyarr.scheduler.operations import INDEX, DType, NDArray
from lazyarr.scheduler.window import Shape, Window

_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645  # PCG64's
_STATES = 1 << 128
_INVERSE = pow(_MULTIPLIER >> 2, -1, _STATES)
_DIGIT_BITS = 13  # of a position, for each table of jumps, so that one stays in the processor's cache
_MOST_STARTS = 1 << 15  # a draw that would need more gets another table of jumps
_NARROW = numpy.dtype("int32")  # for places in tables, which kernels then compare in half the time


def threefry_draw(bit_generator: Any, name: str, shape: Shape, parameter: Array) -> Array:
    """A row of `DISTRIBUTIONS`, with a new key. The parameter broadcasts to the shape, and has the result's dtype."""
    return _record(name, [_positions(shape), *map(constant, _next_key(bit_generator)), parameter])


def _next_key(bit_generator: Any) -> tuple[numpy.uint64, numpy.uint64]:
    words = [word & 0xFFFFFFFF for word in bit_generator.random_raw(4).tolist()]  # some give only 32 bits
    return numpy.uint64(words[0] | words[1] << 32), numpy.uint64(words[2] | words[3] << 32)


def pcg64_draw(bit_generator: numpy.random.BitGenerator, shape: Shape, dtype: DType) -> Array:
    """NumPy's `random(shape, dtype)` from a PCG64, which is not empty. Each step gives a float64 or two float32."""
    size, per_step = prod(shape), 8 // dtype.itemsize
    with bit_generator.lock:
        before: Any = bit_generator.state
        state, offset = before["state"]["state"], before["state"]["inc"] * _INVERSE % _STATES
        buffered = before["has_uint32"] if per_step == 2 else 0
        last = _jumped(state, offset, _jump(-(-(size - buffered) // per_step)))
        after = before | {"state": before["state"] | {"state": last}}
        if per_step == 2:
            after |= {"has_uint32": (size - buffered) % 2, "uinteger": _output(last) >> 32}
        bit_generator.state = after

    # A buffered half stands where the second half of the step before would.
    positions = _positions(shape) + 1 if buffered else _positions(shape)
    jumps, shift = [], 0
    while not shift or size >> shift >= _MOST_STARTS:
        digits = (positions >> shift if shift else positions).astype(_NARROW) & (1 << _DIGIT_BITS) - 1
        jumps += _look_up(_jumps(shift, per_step), digits)
        shift += _DIGIT_BITS
    starts, stride = [state if buffered else _jumped(state, offset, _jump(1))], _jump((1 << shift) // per_step)
    for _ in range(size >> shift):
        starts.append(_jumped(starts[-1], offset, stride))
    offsets = [constant(word) for word in _table([offset])[:, 0]]
    start = _look_up(_table(starts), (positions >> shift).astype(_NARROW))
    drawn = _record("pcg64", [positions, *offsets, *start, *jumps, constant(dtype.type(0))])
    if buffered:
        return _record("where", [positions == 1, constant(dtype.type((before["uinteger"] >> 8) * 2.0**-24)), drawn])
    return drawn


def _jump(steps: int) -> int:
    """The factor by which `_jumped` goes so many steps. `draws.pcg64` has the reason."""
    return pow(_MULTIPLIER, steps, 4 * _STATES) >> 2


def _jumped(state: int, offset: int, jump: int) -> int:
    return (state + jump * (4 * state + offset)) % _STATES


def _output(state: int) -> int:
    folded = (state >> 64 ^ state) % 2**64
    return (folded << 64 | folded) >> (state >> 122) & 2**64 - 1


@cache
def _jumps(shift: int, per_step: int) -> NDArray:
    """For each value of the digit that starts at this bit of a position."""
    repeats = 1 if shift else per_step
    jumps, stride = [0], _jump((repeats << shift) // per_step)
    while len(jumps) * repeats < 1 << _DIGIT_BITS:
        jumps.append(_jumped(jumps[-1], 1, stride))
    return _table(jumps).repeat(repeats, axis=1)


def _table(numbers: list[int]) -> NDArray:
    """A row of their low words, and one of their high words."""
    return numpy.frombuffer(b"".join([each.to_bytes(16, "little") for each in numbers]), "<u8").reshape(-1, 2).T


def _look_up(table: NDArray, places: Array) -> list[Array]:
    words, axes = Array(Cell(copied_node(table, numpy.dtype("u8")))), tuple(range(places.ndim))
    rows = (Window(places.shape, (0,) * places.ndim, start) for start in (0, table.shape[1]))
    return [gathered(words, row, places, axes, caller("random")) for row in rows]


def _positions(shape: Shape) -> Array:
    return asarray(arange(prod(shape)).reshape(shape), INDEX)


def _record(name: str, operands: list[Array]) -> Array:
    """The result has the last operand's dtype."""
    return record_map(MAPS[name], operands, [*(x.dtype for x in operands), operands[-1].dtype], caller(name))


Size = ShapeLike | None


class OneNumber(Unsupported):
    """NumPy draws a single number at once, which is no fallback."""


class Distributions:
    def __init__(self, bit_generator: numpy.random.BitGenerator) -> None:
        self._draw = partial(threefry_draw, bit_generator)

    def random(self, size: Size = None, dtype: Any = numpy.float64, out: Array | None = None) -> Array:
        return self._floats("uniform", size, dtype, out)

    def standard_normal(self, size: Size = None, dtype: Any = numpy.float64, out: Array | None = None) -> Array:
        return self._floats("normal", size, dtype, out)

    def uniform(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0, size: Size = None) -> Array:
        shape = _shape(size, low, high)
        start: Any
        start, stop = (x if type(x) in (int, float) else asarray(x, float) for x in (low, high))
        if not isinstance(stop - start, Array) and not 0 <= stop - start < numpy.inf:
            raise Unsupported("NumPy's generators differ on such a range")
        return add(self._floats("uniform", shape, float, None) * (stop - start), start)

    def normal(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None) -> Array:
        shape = _shape(size, loc, scale)
        if not isinstance(scale, Array) and numpy.any(numpy.less(scale, 0)):
            raise ValueError("normal: the scale must not be negative")
        return add(self._floats("normal", shape, float, None) * scale, loc)

    def integers(
        self, low: ArrayLike, high: ArrayLike = None, size: Size = None, dtype: Any = int, endpoint: bool = False
    ) -> Array:
        low, high = (0, low) if high is None else (low, high)
        shape, wanted = _shape(size, low, high), arguments.native_dtype("integers", dtype)
        if wanted.kind not in "biu" or not all(hasattr(x, "__index__") and not numpy.ndim(x) for x in (low, high)):
            raise Unsupported("integers: only integer bounds that all elements share are lazy")
        first, last = int(low), int(high) - (not endpoint)
        limits = intervals.limits(wanted)
        if not limits.low <= first <= last <= limits.high:
            raise Unsupported("NumPy says what is wrong with these bounds")
        steps = self._draw("integer", shape, constant(numpy.uint64(last - first)))
        return (steps + numpy.uint64(first % 2**64) if first else steps).astype(wanted)

    def permutation(self, x: ArrayLike, axis: int = 0) -> Array:
        """By sorting random keys of 64 bits."""
        is_count = hasattr(x, "__index__") and not numpy.ndim(x)
        values = None if is_count else asarray(x)
        count = max(int(x), 0) if values is None else values.shape[arguments.axis("permutation", axis, values.ndim)]
        order = argsort(self.integers(2**64, size=count, dtype=numpy.uint64))
        return order if values is None else take(values, order, axis)

    def rand(self, *shape: int) -> Array:
        return self.random(shape or None)

    def randn(self, *shape: int) -> Array:
        return self.standard_normal(shape or None)

    def randint(self, low: ArrayLike, high: ArrayLike = None, size: Size = None, dtype: Any = int) -> Array:
        return self.integers(low, high, size, dtype)

    def _floats(self, name: str, size: Size, dtype: Any, out: Array | None) -> Array:
        wanted = arguments.native_dtype(name, dtype)
        if wanted.char not in "fd" or not isinstance(out, Array | None) or (out is not None and out.dtype != wanted):
            raise Unsupported("NumPy says what is wrong with this dtype")
        shape = _shape(out.shape if size is None and out is not None else size)
        return deliver(self._draw(name, shape, constant(wanted.type(0))), out, caller(name))


def _shape(size: Size, *parameters: ArrayLike) -> Shape:
    name, given = caller("random")[2], [numpy.shape(x) for x in parameters if type(x) not in (int, float)]
    if size is None:
        shape = arguments.broadcast(name, given)
        if not shape and not any(isinstance(x, Array) for x in parameters):
            raise OneNumber
        return shape
    shape = arguments.shape(name, size)
    if not all(arguments.broadcasts_to(each, shape) for each in given):
        raise ValueError(f"{name}: parameters of shapes {given} do not broadcast to the size {shape}")
    return shape
