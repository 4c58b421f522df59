"""The order of steps: a low peak, and an array's readers before whatever overwrites it."""

from __future__ import annotations

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush
from itertools import pairwise

from lazyarr.scheduler.estimate import Estimate
from lazyarr.scheduler.group import Group
from lazyarr.scheduler.memory import live_bytes
from lazyarr.scheduler.primitives import Update
from lazyarr.scheduler.program import Instruction

Edges = list[tuple[int, int]]  # from a step to one that runs earlier


def order(groups: list[Group], instructions: dict[int, Instruction], estimates: dict[int, Estimate]) -> list[Group]:
    """The better of two orders: depth first suits a wide expression, and earliest first a loop with side results."""
    by_level = sorted(groups, key=lambda group: -group.level)
    if all(not earlier.outputs.keys().isdisjoint(later.inputs) for earlier, later in pairwise(by_level)):
        return by_level  # a chain has no other order
    producer = {value: step for step, group in enumerate(groups) for value in group.outputs}
    overwriter = {
        instructions[value].args[0]: step
        for value, step in producer.items()
        if isinstance(instructions[value].op, Update)
    }
    reads = [(step, value) for step, group in enumerate(groups) for value in group.inputs]
    needs = [(step, producer[value]) for step, value in reads if value in producer]
    wishes = [(overwriter[value], step) for step, value in reads if overwriter.get(value, step) != step]

    height = [max(estimates[value].height for value in group.outputs) for group in groups]
    try:
        after = _earlier(len(groups), needs + wishes)
        earliest_first = list(_earliest_first(after, height))
    except CycleError:
        after = _earlier(len(groups), needs + _attainable(wishes, after))
        earliest_first = list(_earliest_first(after, height))
    depth_first = _depth_first(after, height, set(after).difference(*after.values()))
    orders = ([groups[step] for step in steps] for steps in (depth_first, earliest_first))
    return min(orders, key=lambda ordered: _peak(ordered, instructions))


def _earlier(count: int, edges: Edges) -> dict[int, set[int]]:
    after: dict[int, set[int]] = {step: set() for step in range(count)}
    for step, earlier in edges:
        after[step].add(earlier)
    return after


def _attainable(wishes: Edges, after: dict[int, set[int]]) -> Edges:
    """A wish on a cycle cannot be met; the write will work on a copy.

    The cycles are found by Kosaraju's method. To import a library for that takes as long as a hundred plans.
    """
    before = _earlier(len(after), [(earlier, step) for step in after for earlier in after[step]])
    cycle: dict[int, int] = {}
    for first in reversed(list(_depth_first(after, [0] * len(after), set(after)))):
        reached = [first]
        while reached:
            if (step := reached.pop()) not in cycle:
                cycle[step] = first
                reached += before[step]
    return [(step, earlier) for step, earlier in wishes if cycle[step] != cycle[earlier]]


def _earliest_first(after: dict[int, set[int]], height: list[int]) -> Iterator[int]:
    sorter = TopologicalSorter(after)
    sorter.prepare()
    ready: list[tuple[int, int]] = []
    while sorter.is_active():
        for step in sorter.get_ready():
            heappush(ready, (height[step], step))
        _, step = heappop(ready)
        sorter.done(step)
        yield step


def _depth_first(after: dict[int, set[int]], height: list[int], last: set[int]) -> Iterator[int]:
    """Each step right after what it waits for, of which the tallest goes first."""

    def to_visit(steps: set[int]) -> list[tuple[int, bool]]:
        return [(step, False) for step in sorted(steps, key=lambda step: (height[step], step))]

    stack, seen = to_visit(last), set()
    while stack:
        step, is_ready = stack.pop()
        if is_ready:
            yield step
        elif step not in seen:
            seen.add(step)
            stack += [(step, True), *to_visit(after[step])]


def _peak(groups: list[Group], instructions: dict[int, Instruction]) -> int:
    """The most bytes alive at once, were no buffer shared."""
    last_use = {value: step for step, group in enumerate(groups) for value in group.inputs}
    lives = [
        (instructions[value].nbytes, step, last_use.get(value, len(groups) - 1))
        for step, group in enumerate(groups)
        for value in group.outputs
    ]
    return max(live_bytes(lives, len(groups)))
