"""Convolution and pooling, and activations with PyTorch's arguments and defaults.

No activation overflows for a finite input, and each takes `out=`.

A branch is chosen with `where` on both sides of zero alike, so that derivatives of every order are right there.
"""

from __future__ import annotations

import math
from typing import Any

import numpy

from lazyarr import random
from lazyarr.arrays import arguments
from lazyarr.arrays.arguments import Axes, ShapeLike
from lazyarr.arrays.array import Array, ArrayLike
from lazyarr.arrays.conversion import asarray
from lazyarr.arrays.recording import constant
from lazyarr.arrays.writing import deliver
from lazyarr.convolving.convolutions import conv as conv
from lazyarr.convolving.convolutions import conv_backward_input as conv_backward_input
from lazyarr.convolving.convolutions import conv_backward_kernel as conv_backward_kernel
from lazyarr.convolving.pooling import avg_pool as avg_pool
from lazyarr.convolving.pooling import max_pool as max_pool
from lazyarr.derivatives.autodiff import stop_gradient
from lazyarr.operations import reductions
from lazyarr.operations.dispatch import Operand, operand
from lazyarr.operations.elementwise import where
from lazyarr.operations.floats import on_floats
from lazyarr.operations.special import erfc
from lazyarr.operations.ufuncs import exp, expm1, log, log1p
from lazyarr.scheduler.origin import caller

SELU_ALPHA = 1.6732632423543772848
SELU_SCALE = 1.0507009873554804934


def _clamped(x: ArrayLike, high: int | None, out: Array | None) -> Array:
    """NaN stays, and the derivative at a bound is zero. Integers stay integers."""
    values = asarray(x)
    if values.dtype.kind not in "iuf":
        raise TypeError(f"{caller('relu')[2]}: takes real numbers, not {values.dtype}")
    low = constant(values.dtype.type(0))
    clamped = where(values <= 0, low, values if high is None else where(values >= high, high, values))
    return deliver(clamped if clamped.ndim else clamped[()], out, caller("relu"), "same_kind")


def relu(x: ArrayLike, *, out: Array | None = None) -> Array:
    return _clamped(x, None, out)


def relu6(x: ArrayLike, *, out: Array | None = None) -> Array:
    return _clamped(x, 6, out)


def sat01(x: ArrayLike, *, out: Array | None = None) -> Array:
    return _clamped(x, 1, out)


def _leaky(x: Array, slope: Operand) -> Array:
    return where(x > 0, x, x * slope)


@on_floats()
def prelu(x: Array, weight: ArrayLike, axis: int = 1) -> Array:
    """`weight` is one slope for all of the negative side, or one for each index along the axis."""
    slopes = operand(weight)
    if isinstance(slopes, Array) and slopes.size != 1:
        axis = arguments.axis("prelu", axis, x.ndim)
        if slopes.shape != x.shape[axis : axis + 1]:
            raise ValueError(f"prelu: weights of shape {slopes.shape} do not fit axis {axis} of shape {x.shape}")
        return _leaky(x, slopes.reshape(-1, *[1] * (x.ndim - 1 - axis)))
    return _leaky(x, slopes.reshape(()) if isinstance(slopes, Array) else slopes)


@on_floats()
def rrelu(x: Array, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, rng: Any = None) -> Array:
    """In training each slope is drawn between the bounds, and otherwise it is their mean."""
    if not lower <= upper:
        raise ValueError(f"rrelu: the lower bound {lower} is above the upper one, {upper}")
    return _leaky(x, _uniform(x.shape, x.dtype, rng) * (upper - lower) + lower if training else (lower + upper) / 2)


@on_floats()
def hardshrink(x: Array, lambd: float = 0.5) -> Array:
    return where(abs(x) <= lambd, 0, x)


@on_floats()
def celu(x: Array, alpha: float = 1.0) -> Array:
    if alpha == 0:
        raise ValueError("celu: alpha must not be 0")
    return where(x > 0, x, expm1(where(x > 0, 0, x) / alpha) * alpha)


@on_floats()
def selu(x: Array) -> Array:
    return where(x > 0, x * SELU_SCALE, expm1(where(x > 0, 0, x)) * (SELU_ALPHA * SELU_SCALE))


def _decay(x: Array) -> Array:
    """exp(-|x|)."""
    return exp(where(x >= 0, -x, x))


@on_floats()
def sigmoid(x: Array) -> Array:
    decay = _decay(x)
    return where(x >= 0, 1, decay) / (decay + 1)


@on_floats()
def softplus(x: Array, beta: float = 1.0, threshold: float | None = None) -> Array:
    """It needs no `threshold`, above which x * beta gives x itself, to stay finite."""
    scaled = x if beta == 1 else x * beta
    excess = log1p(_decay(scaled))
    value = where(scaled >= 0, x, 0) + (excess if beta == 1 else excess / beta)
    return value if threshold is None else where(scaled > threshold, x, value)


@on_floats()
def softsign(x: Array) -> Array:
    size = abs(x)
    return where(size == math.inf, where(x > 0, 1, -1).astype(x.dtype), x / (size + 1))


@on_floats()
def silu(x: Array) -> Array:
    return x * sigmoid(x)


@on_floats()
def mish(x: Array) -> Array:
    """x tanh(softplus(x)), with one exponential."""
    grown = exp(where(x > 20, 20, x))
    excess = grown * (grown + 2)
    return x * (excess / (excess + 2))


@on_floats()
def gelu(x: Array, approximate: str = "none") -> Array:
    if approximate == "none":
        return x * (erfc(x * -math.sqrt(0.5)) * 0.5)
    if approximate != "tanh":
        raise ValueError(f"gelu: approximate must be 'none' or 'tanh', not {approximate!r}")
    tame = where(abs(x) > 100, stop_gradient(x), x)  # so that the cube's derivative cannot overflow
    return x * sigmoid(tame * (tame * tame * 0.044715 + 1) * math.sqrt(8 / math.pi))


@on_floats()
def logit(x: Array, eps: float | None = None) -> Array:
    if eps is not None:
        x = where(x < eps, eps, where(x > 1 - eps, 1 - eps, x))
    return log(x / (1 - x))


def _below_peak(x: Array, axis: Axes) -> Array:
    return x - reductions.max(stop_gradient(x), axis, keepdims=True) if x.size else x


@on_floats()
def softmax(x: Array, axis: Axes = -1) -> Array:
    weights = exp(_below_peak(x, axis))
    return weights / reductions.sum(weights, axis, keepdims=True)


@on_floats()
def log_softmax(x: Array, axis: Axes = -1) -> Array:
    shifted = _below_peak(x, axis)
    return shifted - log(reductions.sum(exp(shifted), axis, keepdims=True))


def init_uniform(shape: ShapeLike, rng: Any, scale: float | None = None, dtype: Any = numpy.float32) -> Array:
    """Uniform between -scale and scale. By default that is 1 / sqrt(fan-in), which is all axes but the last."""
    extents, wanted = arguments.shape("init_uniform", shape), arguments.dtype("init_uniform", dtype)
    if wanted.kind != "f":
        raise TypeError(f"init_uniform: draws real floats, not {wanted}")
    scale = max(math.prod(extents[:-1] or extents), 1) ** -0.5 if scale is None else scale
    return asarray((_uniform(extents, numpy.result_type(wanted, "f4"), rng) * 2 - 1) * scale, wanted)


def _uniform(shape: tuple[int, ...], dtype: Any, rng: Any) -> Array:
    if rng is None:
        return asarray(random.random(shape), dtype)
    return asarray(random.default_rng(rng).random(shape, dtype))
