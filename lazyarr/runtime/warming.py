"""Work that nobody asked to `eval` runs node by node, until its graph has earned a plan and the kernels are compiled.

Both ways give the same bits, so all of this decides only how long a program takes.
"""

from __future__ import annotations

from typing import Any, cast

from lazyarr.core import Step, compute_unfused, hooks, is_quicker_than_compiling
from lazyarr.devices import registry
from lazyarr.runtime import routing
from lazyarr.runtime.runner import plan_ahead
from lazyarr.scheduler.operations import DType
from lazyarr.scheduler.primitives import INPUT, Map
from lazyarr.scheduler.program import HOST, Assignment, Instruction, Program

# In nanoseconds: to import the compiler; and for each node, to plan it and write its code, and to compile that.
START_COST = 30_000_000
PLANNING_COST = 150_000
COMPILING_COST = 2_000_000

LARGEST_UNFUSED = 32 << 20  # bytes of one value; a larger one may never exist under a plan
LARGEST_KEPT = 4 << 20  # bytes of a value that is stored because a loop's variable holds it

_LINE = 1000  # elements; a kernel is the same for any other number


def run_while_compiling(request: routing.Request) -> bool:
    """Says whether it stored the roots. It does if their plan's kernels are not ready, and are not worth a wait."""
    roots = request.unfinished
    if not roots or not is_quicker_than_compiling(roots) or (plan := plan_ahead(request)) is None:
        return False
    kernels = [cast(Any, step.work).kernel for step in plan.steps if step.kind == "kernel"]
    if not kernels:
        return False
    from lazyarr.devices.cpu import background  # which imports LLVM

    hooks.compiling = background.waiting
    return not background.are_ready(kernels) and compute_unfused(roots)


def _line_kernel(op: Map, operands: list[tuple[DType, bool]], dtype: DType) -> Step:
    """Of one operation on a line of elements. Each operand has a flag, which is false for a single number."""
    inputs = [Instruction(INPUT, (_LINE,) * varies, each, ()) for each, varies in operands]
    program = Program(
        (*inputs, Instruction(op, (_LINE,), dtype, tuple(range(len(inputs))))), (len(inputs),), frozenset()
    )
    device = registry.get("cpu")
    steps = routing.stages()[0].plan(program, Assignment(((HOST, device.capabilities),))).steps
    return Step(steps[0], device._native(cast(Any, steps[0].work)))


hooks.line_kernel = _line_kernel
hooks.start_cost, hooks.planning_cost, hooks.compiling_cost = START_COST, PLANNING_COST, COMPILING_COST
hooks.largest_unfused, hooks.largest_kept = LARGEST_UNFUSED, LARGEST_KEPT
