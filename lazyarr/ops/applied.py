"""`apply`: the user's function of whole arrays. Nothing can say what it reads or raises, so it runs at its line."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy

from lazyarr.core.callers import caller
from lazyarr.devices import timing
from lazyarr.devices.counters import count
from lazyarr.graph import arguments, evaluation, tape
from lazyarr.graph.arguments import ShapeLike
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.graph.conversion import array, asarray
from lazyarr.graph.recording import node_of, result


def apply(f: Callable[..., Any], *arrays: ArrayLike, shape: ShapeLike | None = None, dtype: Any = None) -> Array:
    """`f(*arrays)` as a lazy array. The result's `shape` and `dtype` are the first array's unless they are given.

    The arrays are evaluated together, and `f` is called once, at this line, with read-only NumPy arrays. If it gives
    another shape or kind, that is a `ValueError`.
    """
    operands, origin = list(map(asarray, arrays)), caller("apply", 1)
    if not callable(f):
        raise TypeError(f"apply: the first argument must be a function, not {type(f).__name__}")
    if not operands and (shape is None or dtype is None):
        raise TypeError("apply: with no arrays, both shape and dtype are needed")
    extents = operands[0].shape if shape is None else arguments.shape("apply", shape)
    wanted = operands[0].dtype if dtype is None else arguments.dtype("apply", dtype)
    sources = [x._cell.node for x in operands]
    evaluation.compute(operands)
    tape.note_handed(sources, f, "apply")
    count("host_steps")
    with timing.span("fallback", "apply"):
        value = numpy.asarray(f(*map(evaluation.to_show, operands)))
    if value.shape != extents or not numpy.can_cast(value.dtype, wanted, "same_kind"):
        given = f"{value.dtype} of shape {value.shape}"
        raise ValueError(f"apply: the function gave {given}, where {wanted} of shape {extents} was declared")
    device = next((node.device for node in sources if node.device), None)
    node = node_of(array(value, wanted, order="C", device=device), origin)
    node.origin = origin
    return result(tape.without_derivative(node, sources, "apply"))
