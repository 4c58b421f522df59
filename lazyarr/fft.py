"""`numpy.fft` for lazy arrays: a library step for each axis, which calls NumPy's pocketfft."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy.fft

from lazyarr.core.callers import caller
from lazyarr.graph import arguments, library
from lazyarr.graph.arguments import Axes
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.graph.conversion import asarray
from lazyarr.graph.layout import order_like
from lazyarr.graph.recording import node_of, result_in_order
from lazyarr.graph.writing import deliver
from lazyarr.interop.namespaces import back_with, mirror
from lazyarr.ops.creation import arange
from lazyarr.ops.elementwise import where
from lazyarr.ops.manipulation import roll
from lazyarr.ops.mathematical import conjugated
from lazyarr.scheduler.primitives import Library

Norm = str | None
Sizes = Sequence[int] | None


def opposite(norm: Norm) -> Norm:
    """The scaling that the other direction needs, to be this one's transpose."""
    return {None: "forward", "backward": "forward", "forward": "backward"}.get(norm, norm)


def fft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: Norm = None, out: Array | None = None) -> Array:
    return _transformed(a, [("fft", n, axis)], norm, out)


def ifft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: Norm = None, out: Array | None = None) -> Array:
    return _transformed(a, [("ifft", n, axis)], norm, out)


def rfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: Norm = None, out: Array | None = None) -> Array:
    return _transformed(a, [("rfft", n, axis)], norm, out)


def irfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: Norm = None, out: Array | None = None) -> Array:
    return _transformed(a, [("irfft", n, axis)], norm, out)


def hfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: Norm = None, out: Array | None = None) -> Array:
    return irfft(conjugated(asarray(a)), n, axis, opposite(norm), out)


def ihfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: Norm = None, out: Array | None = None) -> Array:
    return deliver(conjugated(rfft(a, n, axis, opposite(norm))), out, caller("ihfft", 1), "same_kind")


def fftn(a: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: Norm = None, out: Array | None = None) -> Array:
    return _transformed(a, [("fft", *each) for each in _lengths(a, s, axes)[::-1]], norm, out)


def ifftn(a: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: Norm = None, out: Array | None = None) -> Array:
    return _transformed(a, [("ifft", *each) for each in _lengths(a, s, axes)[::-1]], norm, out)


def rfftn(a: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: Norm = None, out: Array | None = None) -> Array:
    *others, last = _lengths(a, s, axes)
    return _transformed(a, [("rfft", *last), *(("fft", *each) for each in others[::-1])], norm, out)


def irfftn(a: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: Norm = None, out: Array | None = None) -> Array:
    *others, (n, last) = _lengths(a, s, axes)
    final = "irfft", 2 * (n - 1) if s is None and n else n, last
    return _transformed(a, [*(("ifft", *each) for each in others), final], norm, out)


def fft2(a: ArrayLike, s: Sizes = None, axes: Sizes = (-2, -1), norm: Norm = None, out: Array | None = None) -> Array:
    return fftn(a, s, axes, norm, out)


def ifft2(a: ArrayLike, s: Sizes = None, axes: Sizes = (-2, -1), norm: Norm = None, out: Array | None = None) -> Array:
    return ifftn(a, s, axes, norm, out)


def rfft2(a: ArrayLike, s: Sizes = None, axes: Sizes = (-2, -1), norm: Norm = None, out: Array | None = None) -> Array:
    return rfftn(a, s, axes, norm, out)


def irfft2(a: ArrayLike, s: Sizes = None, axes: Sizes = (-2, -1), norm: Norm = None, out: Array | None = None) -> Array:
    return irfftn(a, s, axes, norm, out)


def fftfreq(n: int, d: ArrayLike = 1.0, device: str | None = None, *, dtype: Any = None) -> Array:
    cycles = _cycles("fftfreq", n, n, device)
    return asarray(where(cycles <= (n - 1) // 2, cycles, cycles - n) * (1.0 / (n * d)), dtype)


def rfftfreq(n: int, d: ArrayLike = 1.0, device: str | None = None, *, dtype: Any = None) -> Array:
    return asarray(_cycles("rfftfreq", n, n // 2 + 1, device) * (1.0 / (n * d)), dtype)


def fftshift(x: ArrayLike, axes: Axes = None) -> Array:
    return _shifted(asarray(x), axes, 1)


def ifftshift(x: ArrayLike, axes: Axes = None) -> Array:
    return _shifted(asarray(x), axes, -1)


def _cycles(name: str, n: int, count: int, device: str | None) -> Array:
    if not hasattr(n, "__index__") or n < 0:
        raise ValueError(f"{name}: n must be a number of samples, not {n!r}")
    return arange(count, device=device)


def _shifted(x: Array, axes: Axes, direction: int) -> Array:
    along = range(x.ndim) if axes is None else arguments.integers("fftshift", "an axis", axes, per_axis=False)
    return roll(x, [direction * (x.shape[axis] // 2) for axis in along], along)


def _lengths(a: ArrayLike, s: Sizes, axes: Sizes) -> list[tuple[int | None, int]]:
    """Each axis, after the length that it is cut or padded to."""
    shape = numpy.shape(a)
    if s is not None and axes is None:
        raise arguments.Unsupported("NumPy warns of sizes without axes")
    along = list(range(len(shape)) if axes is None else axes)
    if not along or (s is not None and len(s) != len(along)):
        raise arguments.Unsupported("a transform needs axes, and a size for each")
    sizes = [-1] * len(along) if s is None else s
    return [(shape[axis] if n == -1 else n, axis) for n, axis in zip(sizes, along, strict=True)]


def _transformed(a: ArrayLike, steps: list[tuple[str, int | None, int]], norm: Norm, out: Array | None) -> Array:
    """The result has its axes in the memory order of the operand."""
    x, origin = asarray(a), caller(steps[0][0])
    arguments.work_in_rank(origin[2], x.ndim + 1)
    order = order_like(x._layout, "K")
    node = node_of(x, origin, order=order)
    for name, n, axis in steps:
        axis = order.index(arguments.axis(origin[2], axis, x.ndim)) - x.ndim
        options = {"n": None if n is None else arguments.integer(origin[2], "a size", n), "axis": axis, "norm": norm}
        try:  # on no data, which checks the call and gives the shape
            model = getattr(numpy.fft, name)(numpy.empty((0, *node.shape), node.dtype), **options)
        except (TypeError, ValueError) as error:
            raise arguments.renamed(error, origin[2]) from None
        op = Library(f"fft.{name}", tuple(options.items()), is_expensive=True)
        node = library.step(op, [node], model.shape[1:], model.dtype, origin)
    shape = tuple([node.shape[order.index(axis)] for axis in range(x.ndim)])
    return deliver(result_in_order(node, shape, order), out, origin, "same_kind")


__all__ = list(numpy.fft.__all__)
LAZY = back_with(numpy.fft, globals(), [name for name in __all__ if name in globals()])
__getattr__ = mirror(numpy.fft, globals())
