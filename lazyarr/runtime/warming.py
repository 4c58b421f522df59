"""Work that nobody asked to `eval` runs with no plan, until its graph has earned a plan and the kernels are compiled.

Both ways give the same bits, so all of this decides only how long a program takes.
"""

from __future__ import annotations

from typing import Any, cast

from lazyarr.core import compute_unfused, hooks, is_quicker_than_compiling, linked_loop
from lazyarr.devices import instruction_sets, precompiled, timing
from lazyarr.runtime import routing
from lazyarr.runtime.runner import plan_ahead
from lazyarr.scheduler.collector import uncollected

# In nanoseconds: to import the compiler; and for each node, to plan it and write its code, and to compile that.
START_COST = 40_000_000
PLANNING_COST = 150_000
COMPILING_COST = 2_000_000

LARGEST_UNFUSED = 32 << 20  # bytes of one value; a larger one may never exist under a plan
LARGEST_KEPT = 4 << 20  # bytes of a value that is stored because a loop's variable holds it


def run_while_compiling(request: routing.Request) -> bool:
    """Says whether it stored the roots. It does if their plan's kernels are not ready, and are not worth a wait."""
    roots = request.unfinished
    if not roots or not is_quicker_than_compiling(roots):
        return False
    with timing.span("plan", "ahead"):
        is_waiting = _has_kernels_to_wait_for(request)
    return is_waiting and compute_unfused(roots)


def _has_kernels_to_wait_for(request: routing.Request) -> bool:
    if (plan := plan_ahead(request)) is None:
        return False
    kernels = [cast(Any, step.work).kernel for step in plan.steps if step.kind == "kernel"]
    if not kernels:
        return False
    with uncollected():
        from lazyarr.devices.cpu import background  # which imports LLVM

    hooks.compiling = background.waiting
    return not background.are_ready(kernels)


def _precompiled_loop(*signature: Any) -> int:
    """Its address, or 0."""
    symbols = (precompiled.Signature(*signature).symbol(each.name) for each in instruction_sets.usable())
    return next(filter(None, map(linked_loop, symbols)), 0)


def _compiled_loop(*signature: Any) -> tuple[int, object]:
    from lazyarr.devices.cpu import inner_loops  # which imports LLVM

    return inner_loops.compiled(precompiled.Signature(*signature))


hooks.precompiled_loop, hooks.compiled_loop = _precompiled_loop, _compiled_loop
hooks.start_cost, hooks.planning_cost, hooks.compiling_cost = START_COST, PLANNING_COST, COMPILING_COST
hooks.largest_unfused, hooks.largest_kept = LARGEST_UNFUSED, LARGEST_KEPT
