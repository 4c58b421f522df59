"""The order of steps: depth first for a low peak, and an array's readers before whatever overwrites it."""

from __future__ import annotations

from lazyarr.scheduler.group import Group
from lazyarr.scheduler.primitives import Update
from lazyarr.scheduler.program import Instruction


def order(groups: list[Group], instructions: dict[int, Instruction]) -> list[Group]:
    if len(groups) <= 1:
        return groups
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

    height: dict[int, int] = {}
    for step in networkx.dfs_postorder_nodes(after):
        height[step] = 1 + max((height[earlier] for earlier in after[step]), default=0)
    end = len(groups)
    after.add_edges_from([(end, step) for step, readers in after.in_degree() if not readers])
    steps = networkx.dfs_postorder_nodes(
        after,
        end,
        sort_neighbors=lambda earlier: iter(sorted(earlier, key=lambda step: (-height[step], -step))),
    )
    return [groups[step] for step in steps if step != end]
