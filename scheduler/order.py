"""The order of steps: a low peak, and an array's readers before whatever overwrites it."""

from __future__ import annotations

from itertools import pairwise

from lazyarr.scheduler.estimate import Estimate
from lazyarr.scheduler.group import Group
from lazyarr.scheduler.memory import live_bytes
from lazyarr.scheduler.primitives import Update
from lazyarr.scheduler.program import Instruction


def order(groups: list[Group], instructions: dict[int, Instruction], estimates: dict[int, Estimate]) -> list[Group]:
    """The better of two orders: depth first suits a wide expression, and earliest first a loop with side results."""
    by_level = sorted(groups, key=lambda group: -group.level)
    if all(not earlier.outputs.keys().isdisjoint(later.inputs) for earlier, later in pairwise(by_level)):
        return by_level  # a chain has no other order
    import networkx

    producer = {value: step for step, group in enumerate(groups) for value in group.outputs}
    overwriter = {
        instructions[value].args[0]: step
        for value, step in producer.items()
        if isinstance(instructions[value].op, Update)
    }
    reads = [(step, value) for step, group in enumerate(groups) for value in group.inputs]
    needs = [(step, producer[value]) for step, value in reads if value in producer]
    wishes = [(overwriter[value], step) for step, value in reads if overwriter.get(value, step) != step]

    after: networkx.DiGraph[int] = networkx.DiGraph()  # an edge leads to a step that runs earlier
    after.add_nodes_from(range(len(groups)))
    after.add_edges_from(needs + wishes)
    if wishes:
        # A wish on a cycle cannot be met; the write will work on a copy.
        cycles = networkx.strongly_connected_components(after)
        cycle = {step: number for number, steps in enumerate(cycles) for step in steps}
        after.remove_edges_from({(a, b) for a, b in wishes if cycle[a] == cycle[b]} - set(needs))

    height = [max(estimates[value].height for value in group.outputs) for group in groups]
    earliest_first = list(networkx.lexicographical_topological_sort(after.reverse(copy=False), height.__getitem__))
    end = len(groups)
    after.add_edges_from([(end, step) for step, readers in after.in_degree() if not readers])
    *depth_first, _ = networkx.dfs_postorder_nodes(
        after, end, sort_neighbors=lambda earlier: iter(sorted(earlier, key=lambda step: (-height[step], -step)))
    )
    orders = ([groups[step] for step in steps] for steps in (depth_first, earliest_first))
    return min(orders, key=lambda ordered: _peak(ordered, instructions))


def _peak(groups: list[Group], instructions: dict[int, Instruction]) -> int:
    """The most bytes alive at once, were no buffer shared."""
    last_use = {value: step for step, group in enumerate(groups) for value in group.inputs}
    lives = [
        (instructions[value].nbytes, step, last_use.get(value, len(groups) - 1))
        for step, group in enumerate(groups)
        for value in group.outputs
    ]
    return max(live_bytes(lives, len(groups)))
