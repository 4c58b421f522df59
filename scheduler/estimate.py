"""What it costs to compute one element of each value, for the choice between storing and recomputing."""

from __future__ import annotations

from collections import Counter
from math import prod
from typing import NamedTuple

from lazyarr.scheduler.operations import POSITIONAL
from lazyarr.scheduler.primitives import INPUT, SCALAR, Gather, Map, Reduce, Slide, View
from lazyarr.scheduler.program import Instruction
from lazyarr.scheduler.window import Shape, merged

# All in additions.
LOAD = 1
STRIDED_LOAD = 4
CHEAP = 4  # may be recomputed any number of times
STORE = 16  # writing an element to a cache and reading it back
RECOMPUTE = 80  # the same through memory, so the most to spend on computing it again instead
GATHER = 40  # to compile, for it is written lane by lane
EXPENSIVE = 1000

SHORT_AXIS = 4
MAX_UNROLL = 12


class Estimate(NamedTuple):
    """`cost` covers the value and all that would be inlined with it.

    A `flat` value is a function of its flat position alone, so any reshape of it fuses.
    `sources` is a small hash set of the arrays that it starts from, and `height` the longest chain to them.
    A `generated` value reads no stored array, and one that `reduces` has a reduction behind it.
    `own_cost` leaves out what other maps of the same operands would pay for. `work` is a hash set of its maps.
    """

    cost: int
    flat: bool
    sources: int
    height: int
    generated: bool
    reduces: bool
    own_cost: int
    work: int


def short_tail(shape: Shape) -> int:
    """How many trailing axes are short enough to unroll."""
    count = 0
    while count < len(shape) and shape[~count] <= SHORT_AXIS and prod(shape[~count:]) <= MAX_UNROLL:
        count += 1
    return count


def unrolled_axes(op: Reduce, operand: Instruction, flat: bool) -> tuple[int, ...]:
    """The reduced axes that become a chain of operations instead of loops. For floats the shape alone decides."""
    count = short_tail(tuple(operand.shape[axis] for axis in op.axes))
    if op.name in POSITIONAL or (flat and count < len(op.axes) and operand.dtype.kind not in "fc"):
        return ()
    return op.axes[len(op.axes) - count :]


def estimate(instructions: dict[int, Instruction]) -> dict[int, Estimate]:
    views = Counter(each.args[0] for each in instructions.values() if isinstance(each.op, View))
    maps = Counter(arg for each in instructions.values() if isinstance(each.op, Map) for arg in set(each.args))
    estimates: dict[int, Estimate] = {}
    use: dict[int, int] = {}  # what a consumer pays: a load, if the value will be stored
    for number, (op, _, _, args) in instructions.items():
        parents = [estimates[arg] for arg in args]
        cost, flat, shared = LOAD, True, 0
        if op is SCALAR:
            cost = 0
        elif isinstance(op, Map):
            cost = op.operation.cost(instructions[args[-1]].dtype) + sum(use[arg] for arg in set(args))
            shared = sum(use[arg] - use[arg] // maps[arg] for arg in set(args))
            flat = all(parent.flat or not instructions[arg].shape for arg, parent in zip(args, parents, strict=True))
        elif isinstance(op, View):
            window = merged(op.window)
            cost, flat = use[args[0]], len(window.shape) <= 1 and parents[0].flat
            if window.repeats or not window.shape:
                cost = min(cost, LOAD)  # whatever is more expensive gets hoisted or stored
            elif cost == LOAD and window.strides[-1] != 1:
                cost = STRIDED_LOAD
        elif isinstance(op, Gather):
            cost, flat = STRIDED_LOAD + use[args[1]], parents[1].flat and len(merged(op.window).shape) <= 1
        elif isinstance(op, Reduce):
            shape = instructions[args[0]].shape
            unrolled = unrolled_axes(op, instructions[args[0]], parents[0].flat)
            cost = prod(shape[axis] for axis in unrolled) * (use[args[0]] + 1) if unrolled == op.axes else EXPENSIVE
            flat = False
        elif isinstance(op, Slide):
            cost, flat = EXPENSIVE, False
        is_source = bool(instructions[number].shape) and not any(instructions[arg].shape for arg in args)
        sources = 1 << number % 256 if is_source else 0
        work = 1 << number % 4096 if isinstance(op, Map) else 0
        for parent in parents:
            sources |= parent.sources
            work |= parent.work
        height = 1 + max((parent.height for parent in parents), default=0)
        generated = op is not INPUT and all(parent.generated for parent in parents)
        reduces = isinstance(op, Reduce | Slide) or any(parent.reduces for parent in parents)
        estimates[number] = Estimate(
            min(cost, EXPENSIVE), flat, sources, height, generated, reduces, cost - shared, work
        )
        use[number] = LOAD if (views[number] - 1) * cost > STORE else min(cost, EXPENSIVE)
    return estimates
