"""A model's parameters; convolution and pooling; and activations with PyTorch's arguments and defaults.

Each activation takes anything that `asarray` does and `out=`, and gives an array of that shape. None overflows for a
finite input.
"""

# A branch is chosen with `where` on both sides of zero alike, so that derivatives of every order are right there.

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import update_wrapper
from typing import Any, TypeVar, cast

import numpy

from lazyarr import random
from lazyarr.core import Gate
from lazyarr.core.callers import caller
from lazyarr.graph import arguments
from lazyarr.graph.arguments import Axes, ShapeLike
from lazyarr.graph.array import Array, ArrayLike, as_scalar
from lazyarr.graph.conversion import asarray
from lazyarr.graph.ducks import overridable
from lazyarr.graph.recording import constant
from lazyarr.graph.writing import deliver
from lazyarr.ops import reductions
from lazyarr.ops.convolving.convolutions import conv, conv_backward_input, conv_backward_kernel
from lazyarr.ops.convolving.pooling import avg_pool, max_pool
from lazyarr.ops.creation import full
from lazyarr.ops.dispatch import Operand, operand
from lazyarr.ops.elementwise import on_floats, where
from lazyarr.ops.special import erfc
from lazyarr.ops.ufuncs import exp, expm1, log, log1p
from lazyarr.transforms.derivatives.autodiff import stop_gradient
from lazyarr.transforms.inference.declaring import Declarations, declared_shape, parameters_of
from lazyarr.transforms.inference.parameters import DEFAULT_DTYPE, Parameter

__all__ = [
    "avg_pool", "celu", "conv", "conv_backward_input", "conv_backward_kernel", "gelu", "hardshrink", "init",
    "init_uniform", "log_softmax", "logit", "max_pool", "mish", "param", "prelu", "relu", "relu6", "rrelu", "sat01",
    "selu", "sigmoid", "silu", "softmax", "softplus", "softsign",
]  # fmt: skip
__dir__ = __all__.copy

SELU_ALPHA = 1.6732632423543772848
SELU_SCALE = 1.0507009873554804934

F = TypeVar("F", bound=Callable[..., Array])


def _templated(recipe: F) -> F:
    """For an activation whose nodes depend only on its signature, under `grad` too. One that draws has no template."""
    return cast(F, update_wrapper(Gate(recipe, templates="any arrays"), recipe))


def _clamped(x: ArrayLike, high: int | None, out: Array | None) -> Array:
    """NaN stays, and the derivative at a bound is zero. Integers stay integers."""
    values = asarray(x)
    if values.dtype.kind not in "iuf":
        raise TypeError(f"{caller('relu')[2]}: takes real numbers, not {values.dtype}")
    low = constant(values.dtype.type(0))
    clamped = where(values <= 0, low, values if high is None else where(values >= high, high, values))
    return deliver(as_scalar(clamped), out, caller("relu"), "same_kind")


@_templated
@overridable(is_elementwise=True)
def relu(x: ArrayLike, *, out: Array | None = None) -> Array:
    """`x` where it is positive, and otherwise 0. NaN stays NaN, and integers stay integers."""
    return _clamped(x, None, out)


@_templated
@overridable(is_elementwise=True)
def relu6(x: ArrayLike, *, out: Array | None = None) -> Array:
    """`x` clipped to between 0 and 6. NaN stays NaN, and integers stay integers."""
    return _clamped(x, 6, out)


@_templated
@overridable(is_elementwise=True)
def sat01(x: ArrayLike, *, out: Array | None = None) -> Array:
    """`x` clipped to between 0 and 1. NaN stays NaN, and integers stay integers."""
    return _clamped(x, 1, out)


def _leaky(x: Array, slope: Operand) -> Array:
    return where(x > 0, x, x * slope)


@_templated
@on_floats()
def prelu(x: Array, weight: ArrayLike, axis: int = 1) -> Array:
    """`x` where it is positive, and otherwise `x * weight`.

    `weight` is one slope, or one for each index along `axis`.
    """
    slopes = operand(weight)
    if isinstance(slopes, Array) and slopes.size != 1:
        axis = arguments.axis("prelu", axis, x.ndim)
        if slopes.shape != x.shape[axis : axis + 1]:
            raise ValueError(f"prelu: weights of shape {slopes.shape} do not fit axis {axis} of shape {x.shape}")
        return _leaky(x, slopes.reshape(-1, *[1] * (x.ndim - 1 - axis)))
    return _leaky(x, slopes.reshape(()) if isinstance(slopes, Array) else slopes)


@on_floats()
def rrelu(x: Array, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, rng: Any = None) -> Array:
    """`x` where it is positive, and otherwise `x` times a slope.

    In `training`, each slope is drawn between `lower` and `upper` from `rng`, which is a generator, a seed, or None for
    the global stream. Otherwise the slope is the mean of the two.
    """
    if not lower <= upper:
        raise ValueError(f"rrelu: the lower bound {lower} is above the upper one, {upper}")
    return _leaky(x, _uniform(x.shape, x.dtype, rng) * (upper - lower) + lower if training else (lower + upper) / 2)


@_templated
@on_floats()
def hardshrink(x: Array, lambd: float = 0.5) -> Array:
    """0 where `abs(x) <= lambd`, and otherwise `x`."""
    return where(abs(x) <= lambd, 0, x)


@_templated
@on_floats()
def celu(x: Array, alpha: float = 1.0) -> Array:
    """`x` where it is positive, and otherwise `alpha * expm1(x / alpha)`."""
    if alpha == 0:
        raise ValueError("celu: alpha must not be 0")
    return where(x > 0, x, expm1(where(x > 0, 0, x) / alpha) * alpha)


@_templated
@on_floats()
def selu(x: Array) -> Array:
    """About 1.0507 times `x` where it is positive, and otherwise that times `1.6733 * expm1(x)`."""
    return where(x > 0, x * SELU_SCALE, expm1(where(x > 0, 0, x)) * (SELU_ALPHA * SELU_SCALE))


def _decay(x: Array) -> Array:
    """exp(-|x|)."""
    return exp(where(x >= 0, -x, x))


@_templated
@on_floats()
def sigmoid(x: Array) -> Array:
    """`1 / (1 + exp(-x))`."""
    decay = _decay(x)
    return where(x >= 0, 1, decay) / (decay + 1)


@_templated
@on_floats()
def softplus(x: Array, beta: float = 1.0, threshold: float | None = None) -> Array:
    """`log(1 + exp(beta * x)) / beta`.

    Where `beta * x` is above `threshold` it gives `x` itself, as PyTorch does. It stays finite without one.
    """
    scaled = x if beta == 1 else x * beta
    excess = log1p(_decay(scaled))
    value = where(scaled >= 0, x, 0) + (excess if beta == 1 else excess / beta)
    return value if threshold is None else where(scaled > threshold, x, value)


@_templated
@on_floats()
def softsign(x: Array) -> Array:
    """`x / (1 + abs(x))`."""
    size = abs(x)
    return where(size == math.inf, where(x > 0, 1, -1).astype(x.dtype), x / (size + 1))


@_templated
@on_floats()
def silu(x: Array) -> Array:
    """`x * sigmoid(x)`."""
    return x * sigmoid(x)


@_templated
@on_floats()
def mish(x: Array) -> Array:
    """`x * tanh(softplus(x))`."""
    grown = exp(where(x > 20, 20, x))  # one exponential serves both functions
    excess = grown * (grown + 2)
    return x * (excess / (excess + 2))


@_templated
@on_floats()
def gelu(x: Array, approximate: str = "none") -> Array:
    """`x` times the normal distribution function of `x`. `approximate` is "none", or "tanh" for the usual formula."""
    if approximate == "none":
        return x * (erfc(x * -math.sqrt(0.5)) * 0.5)
    if approximate != "tanh":
        raise ValueError(f"gelu: approximate must be 'none' or 'tanh', not {approximate!r}")
    tame = where(abs(x) > 100, stop_gradient(x), x)  # so that the cube's derivative cannot overflow
    return x * sigmoid(tame * (tame * tame * 0.044715 + 1) * math.sqrt(8 / math.pi))


@_templated
@on_floats()
def logit(x: Array, eps: float | None = None) -> Array:
    """`log(x / (1 - x))`. With `eps`, `x` is first clipped to between `eps` and `1 - eps`."""
    if eps is not None:
        x = where(x < eps, eps, where(x > 1 - eps, 1 - eps, x))
    return log(x / (1 - x))


def _below_peak(x: Array, axis: Axes) -> Array:
    return x - reductions.max(stop_gradient(x), axis, keepdims=True) if x.size else x


@_templated
@on_floats()
def softmax(x: Array, axis: Axes = -1) -> Array:
    """`exp(x)` over its sum along `axis`, which is one axis, several, or None for all."""
    weights = exp(_below_peak(x, axis))
    return weights / reductions.sum(weights, axis, keepdims=True)


@_templated
@on_floats()
def log_softmax(x: Array, axis: Axes = -1) -> Array:
    """`log(softmax(x, axis))`, which stays accurate where `softmax` would round to 0."""
    shifted = _below_peak(x, axis)
    return shifted - log(reductions.sum(exp(shifted), axis, keepdims=True))


def param(params: Mapping[str, Any], name: str, shape: Any = None, *, initial: Any = None, dtype: Any = None) -> Array:
    """`params[name]`, a model's parameter. Under `init`, this call declares it.

    - `shape`: has None for each size that is to be inferred. Without a shape, it is a matrix under `@`, a vector in
      broadcasting, and in `einsum` what its subscripts say.
    - `initial`: a number, or a function `(shape, rng, dtype=dtype)` that gives the values. By default they are uniform
      in ±1/√(fan-in), where the fan-in is the size of the axes that the parameter's first product sums over.
    - `dtype`: by default, the precision of the floats that it first meets; or float32.
    """
    if not isinstance(params, Mapping) or not isinstance(name, str):
        found = f"{type(params).__name__} and {type(name).__name__}"
        raise TypeError(f"param: takes the model's dict of parameters and a name, not {found}")
    extents = None if shape is None else declared_shape(name, shape)
    if isinstance(params, Declarations):
        wanted = None if dtype is None else arguments.dtype(f"param {name!r}", dtype)
        if wanted is not None and wanted.kind not in "fc":
            raise TypeError(f"param {name!r}: grad needs floats or complex numbers, not {wanted}")
        if not (initial is None or callable(initial) or type(initial) in arguments.NUMBERS):
            raise TypeError(f"param {name!r}: initial must be a number or a function, not {type(initial).__name__}")
        return cast(Array, params.declare(name, extents, initial, wanted))
    if name not in params:
        raise KeyError(f"param: there is no {name!r} among the parameters; nn.init makes those that its call reaches")
    value: Array = params[name]
    if extents is not None and not _fits(actual := numpy.shape(value), extents):
        raise ValueError(f"param {name!r}: the model declares the shape {extents}, but was given one of {actual}")
    return value


def _fits(shape: tuple[int, ...], declared: tuple[Any, ...]) -> bool:
    return len(shape) == len(declared) and all(want in (None, have) for have, want in zip(shape, declared, strict=True))


def init(model: Callable[..., Any], rng: Any, /, *args: Any, **options: Any) -> dict[str, Array]:
    """New parameters for `model(params, *args, **options)`, as a dict of those that it gets by `param`.

    The model is traced once on these example inputs, without computing. Each size that it leaves open is inferred from
    `matmul`, `einsum`, `conv` and broadcasting. A conflict, or a size that nothing fixes, raises a `ValueError` that
    names the parameter and its lines. `rng` is a generator, a seed, or None for the global stream.
    """
    if not callable(model):
        raise TypeError(f"init: takes a function, not {type(model).__name__}")
    if getattr(rng, "ndim", 0):
        raise TypeError("init: a seed or a generator comes before the example inputs, as in init(model, 0, x)")
    generator = random.default_rng(random.get_bit_generator() if rng is None else rng)
    shapes = {each: each.final_shape() for each in parameters_of(model, args, options)}
    return {each.name: _initial(each, shape, generator).named(each.name) for each, shape in shapes.items()}


def _initial(parameter: Parameter, shape: tuple[int, ...], rng: Any) -> Array:
    dtype = DEFAULT_DTYPE if parameter.dtype is None else parameter.dtype
    if parameter.initial is None:
        scale = max(math.prod(map(int, parameter.summed)), 1) ** -0.5 if parameter.summed else None
        values = init_uniform(shape, rng, scale, numpy.finfo(dtype).dtype)
        return values + 1j * init_uniform(shape, rng, scale, values.dtype) if dtype.kind == "c" else values
    if not callable(parameter.initial):
        return full(shape, parameter.initial, dtype)
    try:
        values = asarray(parameter.initial(shape, rng, dtype=dtype), dtype, copy=True)
    except TypeError as error:
        error.add_note(f"init: {parameter.name!r} gets its values from initial(shape, rng, dtype=dtype)")
        raise
    if values.shape != shape:
        raise ValueError(f"init: {parameter.name!r} has shape {shape}, but its initial values have {values.shape}")
    return values


def init_uniform(shape: ShapeLike, rng: Any, scale: float | None = None, dtype: Any = numpy.float32) -> Array:
    """Weights of this `shape` and `dtype`, drawn uniformly between `-scale` and `scale`.

    `rng` is a generator, a seed, or None for the global stream. By default `scale` is `1 / sqrt(fan_in)`, where the
    fan-in is the size of all axes but the last, as for `x @ w`.
    """
    extents, wanted = arguments.shape("init_uniform", shape), arguments.dtype("init_uniform", dtype)
    if wanted.kind != "f":
        raise TypeError(f"init_uniform: draws real floats, not {wanted}")
    scale = max(math.prod(extents[:-1] or extents), 1) ** -0.5 if scale is None else scale
    return asarray((_uniform(extents, numpy.result_type(wanted, "f4"), rng) * 2 - 1) * scale, wanted)


def _uniform(shape: tuple[int, ...], dtype: Any, rng: Any) -> Array:
    if rng is None:
        return asarray(random.random(shape), dtype)
    return asarray(random.default_rng(rng).random(shape, dtype))
