"""Small evaluations that NumPy would do sooner make their arrays hot; see `small`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lazyarr.running.routing import SMALL
from lazyarr.scheduler.graph import HOT, Node
from lazyarr.scheduler.primitives import INPUT, Map, View

if TYPE_CHECKING:
    from lazyarr.scheduler.plan import Plan

EVAL_HEAT = HOT // 16

# The time that Python takes for each, in additions of NumPy's.
NODE_COST, VIEW_COST, STEP_COST = 7_000, 25_000, 100_000


def repays(plan: Plan) -> bool:
    """Whether NumPy would take longer over the work than it takes to record and evaluate."""
    gain = -STEP_COST * (1 + len(plan.steps))
    for each in plan.program.instructions:
        gain += each.size * each.op.operation.cost(each.dtype) if isinstance(each.op, Map) else 0
        gain -= VIEW_COST if isinstance(each.op, View) else NODE_COST
    return gain > 0


def heat(nodes: list[Node]) -> None:
    """A loop of small evaluations gets hot, even if each starts from the last one's results; a deep one at once."""
    stored = [node for node in nodes if node.op is INPUT and node.device is None and node.size <= SMALL]
    heat = HOT if len(nodes) >= HOT else EVAL_HEAT + max((node.heat for node in stored if node.heat < HOT), default=0)
    for node in stored:
        node.heat = max(node.heat, heat)
