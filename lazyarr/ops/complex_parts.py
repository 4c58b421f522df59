"""The parts of complex numbers."""

from __future__ import annotations

import math

from lazyarr.core import Access
from lazyarr.core.callers import caller
from lazyarr.graph.array import Array, ArrayLike, as_scalar
from lazyarr.graph.conversion import asarray
from lazyarr.graph.recording import MAPS, record_map
from lazyarr.graph.views import broadcast_to
from lazyarr.ops.creation import zeros_like
from lazyarr.ops.ufuncs import arctan2, conjugate, square
from lazyarr.runtime.cell import PartCell


def real(val: ArrayLike) -> Array:
    """A view."""
    x = _as_it_is(val)
    return _view_of(x, "real") if x.dtype.kind == "c" else x


def imag(val: ArrayLike) -> Array:
    """A view; of real numbers, a read-only one of zeros."""
    x = _as_it_is(val)
    if x.dtype.kind == "c":
        return _view_of(x, "imag")
    zeros = zeros_like(x, order="A")
    return as_scalar(zeros) if x._access is Access.SCALAR else broadcast_to(zeros, x.shape)


def angle(z: ArrayLike, deg: bool = False) -> Array:
    x = asarray(z)
    radians = arctan2(imag(x) if x.dtype.kind == "c" else 0, real(x))
    return radians * (180 / math.pi) if deg else radians


def isreal(x: ArrayLike) -> Array:
    return imag(x) == 0


def iscomplex(x: ArrayLike) -> Array:
    return imag(x) != 0


def from_parts(re: Array, im: Array, like: Array) -> Array:
    part = real(like).dtype
    return record_map(MAPS["complex"], [re, im], (part, part, like.dtype), caller("complex"))


def conjugated(x: Array) -> Array:
    return conjugate(x) if x.dtype.kind == "c" else x


def squared_magnitude(x: Array) -> Array:
    return square(real(x)) + square(imag(x)) if x.dtype.kind == "c" else square(x)


def _as_it_is(val: ArrayLike) -> Array:
    """A number is a scalar."""
    if isinstance(val, Array):
        return val
    x = asarray(val)
    return x if x.ndim or hasattr(val, "__len__") else as_scalar(x)


def _view_of(x: Array, name: str) -> Array:
    return Array(PartCell(x._cell, name, caller(name)), x._window, x._access)
