"""The graph as the user wrote it: a node for each call, however many primitives that recorded."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping

import networkx

from lazyarr.scheduler.graph import Node, Scalar, ancestry, numbered, sites_of
from lazyarr.scheduler.origin import UNKNOWN, Site
from lazyarr.scheduler.primitives import INPUT, SCALAR, Library, Map, View
from lazyarr.scheduler.program import Instruction
from lazyarr.scheduler.window import Shape
from lazyarr.viz import costs, words
from lazyarr.viz.costs import Instructions
from lazyarr.viz.folding import Graph, mark_critical_path


def call_of_each(instructions: Instructions, sites: Mapping[int, Site]) -> list[Hashable]:
    """Equal for the values of one call. A call that others come between, as `grad` is, counts as several."""
    latest: list[int] = []
    calls: list[Hashable] = []
    for value, (op, _, _, args) in enumerate(instructions):
        number = -1 if op is INPUT or op is SCALAR else sites.get(value, UNKNOWN).number
        latest.append(max([number, *(latest[arg] for arg in args)]))
        calls.append(value if number < 0 else (number, latest[-1]))
    return calls


def graph_of(outputs: list[tuple[Node, Shape]]) -> Graph:
    """See `viz.to_networkx`."""
    nodes = ancestry(node for node, _ in outputs)
    parents, sites = numbered(nodes, ())[0], sites_of(nodes)
    instructions = [Instruction(n.op, n.shape, n.dtype, args) for n, args in zip(nodes, parents, strict=True)]
    shapes = dict(outputs)
    members = defaultdict[Hashable, list[int]](list)
    for value, call in enumerate(call_of_each(instructions, sites)):
        is_number = nodes[value].stored and not nodes[value].shape and value not in sites
        if not is_number or nodes[value] in shapes:
            members[call].append(value)
    owner = {value: number for number, values in enumerate(members.values()) for value in values}
    graph: Graph = networkx.DiGraph()
    for number, values in enumerate(members.values()):
        last = max(values, key=lambda value: (nodes[value] in shapes, value))
        node, site = nodes[last], sites.get(last, UNKNOWN)
        scalars = [nodes[arg] for value in values for arg in parents[value] if arg not in owner]
        is_one = [nodes[value].op for value in values if not isinstance(nodes[value].op, View)] == [Map(site.call)]
        graph.add_node(
            number,
            name=site.call or "input",
            role=_role(node),
            output=node in shapes,
            label=next((sites[v].label for v in reversed(values) if sites.get(v, UNKNOWN).label is not None), None),
            shape=shapes.get(node, node.shape),
            dtype=str(node.dtype),
            nbytes=node.nbytes,
            constants=tuple(_numbers(scalars)) if is_one else (),
            file=site.file,
            line=site.line,
            source=words.source_of(words.line_of(site)).strip(),
            instruction=node.origin[1] if node.origin else -1,
            call=site.number,
            cost=sum(costs.work(instructions, value) for value in values),
        )
    for value, number in owner.items():
        for arg in parents[value]:
            if owner.get(arg, number) != number:
                read = value if isinstance(instructions[value].op, View) else arg
                before = graph.get_edge_data(owner[arg], number, {"nbytes": 0})["nbytes"]
                nbytes = min(before + costs.distinct_bytes(instructions, read), nodes[arg].nbytes)
                graph.add_edge(owner[arg], number, nbytes=max(nbytes, before))
    mark_critical_path(graph)
    return graph


def _role(node: Node) -> str:
    if node.stored:
        return "stored" if node.origin and node.origin[2] != "load" else "input"
    return "input" if node.op == Library("read") else "operation"


def _numbers(nodes: list[Node]) -> list[str]:
    return [str(node.value) for node in nodes if isinstance(node, Scalar)]
