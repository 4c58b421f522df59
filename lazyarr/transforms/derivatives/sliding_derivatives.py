"""The derivatives of convolution and pooling. To a tape each is one step, with rules like a library step's."""

from __future__ import annotations

from collections.abc import Callable

from lazyarr.core.callers import caller
from lazyarr.graph.array import Array
from lazyarr.ops.convolving import convolutions
from lazyarr.ops.convolving.convolution_methods import Problem
from lazyarr.ops.convolving.pooling import pooled, starts
from lazyarr.ops.convolving.sliding import Axis, collected, picked
from lazyarr.ops.elementwise import where
from lazyarr.ops.mathematical import conjugated
from lazyarr.ops.ufuncs import maximum
from lazyarr.scheduler.window import Shape, whole


def _of_convolution(made: str, first: str, second: str) -> tuple[Callable[..., Array], ...]:
    """Each of x, w and y has a form that makes it from the other two, and so is its cotangent."""

    def rule(wanted: str, given: str, g: Array, other: Array, problem: Problem, algorithm: str) -> Array:
        known = {made: g.reshape(problem.shapes[made]), given: conjugated(other)}
        return convolutions.record(wanted, known, problem, algorithm)

    return (
        lambda g, y, *, shape, **how: rule(first, second, g, y, **how),
        lambda g, x, *, shape, **how: rule(second, first, g, x, **how),
    )


def _of_sums(g: Array, *, shape: Shape, axes: tuple[Axis, ...]) -> Array:
    return collected(axes, 1, 1, lambda outputs, _: picked(g, 1, outputs, caller("avg_pool")))


def _of_maxima(g: Array, x: Array, *, shape: Shape, axes: tuple[Axis, ...]) -> Array:
    """Of equal maxima, the first gets it all."""
    origin, steps = caller("max_pool"), whole(tuple([axis.taps for axis in axes])).strides
    winners = pooled("argmax", x, axes)
    if any(axis.before for axis in axes):  # padding ties with -inf
        firsts = (maximum(-starts(axes, number), 0) * step for number, step in enumerate(steps))
        winners = maximum(winners, sum(firsts))

    def share(outputs: list[Array], taps: list[Array]) -> Array:
        tap = sum(each * step for each, step in zip(taps, steps, strict=True))
        return where(picked(winners, 1, outputs, origin) == tap, picked(g, 1, outputs, origin), 0)

    return collected(axes, 1, 1, share)


RULES: dict[str, tuple[Callable[..., Array], ...]] = {
    **{form.name: _of_convolution(made, *form.operands) for made, form in convolutions.FORMS.items()},
    "pool.sum": (_of_sums,),
    "pool.max": (_of_maxima,),
}
