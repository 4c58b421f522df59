"""The distributions that Threefry draws inside kernels, under the names of NumPy's generators."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy

from lazyarr.core.callers import caller
from lazyarr.graph import arguments
from lazyarr.graph.arguments import ShapeLike, Unsupported
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.graph.conversion import asarray
from lazyarr.graph.recording import constant
from lazyarr.graph.writing import deliver
from lazyarr.ops.indexing import take
from lazyarr.ops.routines import argsort
from lazyarr.ops.streams import threefry_draw
from lazyarr.ops.ufuncs import add
from lazyarr.scheduler.window import Shape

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
        limits = (0, 1) if wanted.kind == "b" else (numpy.iinfo(wanted).min, numpy.iinfo(wanted).max)
        if not limits[0] <= first <= last <= limits[1]:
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
