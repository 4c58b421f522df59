"""The derivatives of library steps: for each operand, its cotangent given the result's, `g`.

As for maps, a rule's parameters name the values that it needs. The step's options and the operand's `shape` come by
keyword.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from lazyarr import fft, linalg
from lazyarr.graph.array import Array
from lazyarr.graph.views import flip
from lazyarr.ops.creation import arange, eye
from lazyarr.ops.elementwise import where
from lazyarr.ops.grids import tril
from lazyarr.ops.manipulation import pad, take_along_axis
from lazyarr.ops.mathematical import conjugated, imag, real
from lazyarr.ops.routines import argsort, cumprod, cumsum
from lazyarr.scheduler.window import Shape


def summed_to(g: Array, shape: Shape) -> Array:
    """The transpose of broadcasting."""
    extra = g.ndim - len(shape)
    axes = tuple([axis for axis in range(g.ndim) if axis < extra or shape[axis - extra] != g.shape[axis]])
    return (g.sum(axes) if axes else g).reshape(shape)


def others_product(x: Array, axis: int) -> Array:
    """For each element, the product of the others along an axis. Dividing would fail at a zero."""
    before, after = (cumprod(_shifted(each, axis, 1, 1), axis) for each in (x, flip(x, axis)))
    return before * flip(after, axis)


def _adjoint(x: Array) -> Array:
    return conjugated(x).mT


def _along(axis: int, ndim: int, part: slice) -> tuple[slice, ...]:
    return (slice(None),) * (axis % ndim) + (part,)


def _fitted(x: Array, axis: int, before: int, extent: int, fill: int = 0) -> Array:
    """`extent` elements along an axis, starting `before` its first."""
    x = x[_along(axis, x.ndim, slice(max(-before, 0), max(extent - before, 0)))]
    widths = [(0, 0)] * x.ndim
    widths[axis] = max(before, 0), extent - max(before, 0) - x.shape[axis]
    return pad(x, widths, constant_values=fill) if any(widths[axis]) else x


def _shifted(x: Array, axis: int, places: int, fill: int) -> Array:
    return _fitted(x, axis, places, x.shape[axis], fill)


def _of_left(g: Array, y: Array, *, shape: Shape) -> Array:
    if y.ndim == 1:
        return summed_to(g[..., None] * conjugated(y), shape)
    return summed_to((g[..., None, :] @ _adjoint(y))[..., 0, :] if len(shape) == 1 else g @ _adjoint(y), shape)


def _of_right(g: Array, x: Array, *, shape: Shape) -> Array:
    if x.ndim == 1:
        return summed_to(conjugated(x) * g if len(shape) == 1 else conjugated(x)[:, None] * g[..., None, :], shape)
    if len(shape) <= 2:  # one product over all the batches
        return _adjoint(x.reshape(-1, shape[0])) @ g.reshape(-1, *shape[1:])
    return summed_to(_adjoint(x) @ g, shape)


def _of_cumsum(g: Array, *, shape: Shape, axis: int) -> Array:
    return flip(cumsum(flip(g, axis), axis), axis)


def _of_cumprod(g: Array, x: Array, out: Array, *, shape: Shape, axis: int) -> Array:
    """Solves r[i] = g[i] + x[i + 1] r[i + 1] by doubling the reach, since dividing would fail at a zero."""
    factors, reach = _shifted(conjugated(x), axis, -1, 0), 1
    while reach < shape[axis]:
        g, factors = g + factors * _shifted(g, axis, -reach, 0), factors * _shifted(factors, axis, -reach, 0)
        reach *= 2
    return g * _shifted(conjugated(out), axis, 1, 1)


def _of_sort(g: Array, x: Array, *, shape: Shape, axis: int, **method: Any) -> Array:
    return take_along_axis(g, argsort(argsort(x, axis, stable=True), axis), axis)


def _transform(transposed: Callable[..., Array]) -> Callable[..., Array]:
    def rule(g: Array, *, shape: Shape, n: int | None, axis: int, norm: str | None) -> Array:
        return _fitted(transposed(g, n or shape[axis], axis, fft.opposite(norm)), axis, 0, shape[axis])

    return rule


def _of_irfft(g: Array, _: int, axis: int, norm: str | None) -> Array:
    """Each bin but the first, and the last of an even length, stands for its mirror image too."""
    n = g.shape[axis]
    bins = arange(n // 2 + 1)[(..., *[None] * (-1 - axis))]
    spectrum = fft.rfft(g, n, axis, norm)
    return where((bins > 0) & (bins * 2 < n), spectrum * 2, spectrum)


def _of_matrix(g: Array, x: Array, out: Array, *, shape: Shape) -> Array:
    return summed_to(-linalg.solve(_adjoint(x), g) @ _adjoint(out), shape)


def _of_slogdet(g: Array, x: Array, *, shape: Shape) -> Array:
    """The signs come first in the step's value."""
    signs, logarithms = g.reshape(2, *shape[:-2], 1, 1)
    slope = real(logarithms)
    if x.dtype.kind == "c":
        slope = slope + 1j * imag(signs * conjugated(linalg.slogdet(x).sign)[..., None, None])
    return slope * _adjoint(linalg.inv(x))


def _of_cholesky(g: Array, out: Array, *, shape: Shape, upper: bool = False) -> Array:
    """Of a Hermitian matrix, and so Hermitian too."""
    lower, g = (_adjoint(out), _adjoint(g)) if upper else (out, g)
    inner = _adjoint(lower) @ g
    below = tril(inner, -1)
    inner = (below + _adjoint(below) + real(inner) * eye(shape[-1], dtype=bool)) / 2
    solved = partial(linalg.solve, _adjoint(lower))
    return solved(_adjoint(solved(inner)))


RULES: dict[str, tuple[Callable[..., Array], ...]] = {
    "matmul": (_of_left, _of_right),
    "cumsum": (_of_cumsum,),
    "cumprod": (_of_cumprod,),
    "sort": (_of_sort,),
    "fft.fft": (_transform(fft.ifft),),
    "fft.ifft": (_transform(fft.fft),),
    "fft.rfft": (_transform(fft.ifft),),
    "fft.irfft": (_transform(_of_irfft),),
    "linalg.solve": (_of_matrix, lambda g, x, *, shape: summed_to(linalg.solve(_adjoint(x), g), shape)),
    "linalg.inv": (lambda g, out, *, shape: -_adjoint(out) @ g @ _adjoint(out),),
    "linalg.det": (lambda g, x, out, *, shape: (g * conjugated(out))[..., None, None] * _adjoint(linalg.inv(x)),),
    "linalg.slogdet": (_of_slogdet,),
    "linalg.cholesky": (_of_cholesky,),
}
