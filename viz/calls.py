"""The graph as the user wrote it: a node for each call, however many primitives that recorded."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from math import prod

import networkx

from lazyarr.core import Node, Scalar, ancestry
from lazyarr.core.graphs import numbered, sites_of
from lazyarr.scheduler.origin import UNKNOWN, Site
from lazyarr.scheduler.primitives import INPUT, SCALAR, Library, Map, View
from lazyarr.scheduler.program import Instruction
from lazyarr.scheduler.window import Shape
from lazyarr.viz import costs, words
from lazyarr.viz.costs import Instructions
from lazyarr.viz.folding import Graph, mark_critical_path


def call_of_each(instructions: Instructions, sites: Mapping[int, Site]) -> list[tuple[int, int]]:
    """Equal for the values of one call, and in the order of recording. A call that others come between, as `grad` is,
    counts as several."""
    latest: list[int] = []
    calls: list[tuple[int, int]] = []
    for value, (op, _, _, args) in enumerate(instructions):
        number = -1 if op is INPUT or op is SCALAR else sites.get(value, UNKNOWN).number
        latest.append(max([number, *(latest[arg] for arg in args)]))
        calls.append((latest[-1], value) if number < 0 else (latest[-1], -number))
    return calls


def name_of(values: Iterable[int], instructions: Instructions, sites: Mapping[int, Site]) -> str:
    """Of a call, by its main part: the casts around a `vectorize` have another."""
    return sites.get(max(values, key=lambda value: (costs.work(instructions, value), value)), UNKNOWN).call


def graph_of(outputs: list[tuple[Node, Shape]]) -> Graph:
    """See `viz.to_networkx`."""
    return _Builder(outputs).graph


class _Builder:
    def __init__(self, outputs: list[tuple[Node, Shape]]) -> None:
        self._nodes = nodes = ancestry(node for node, _ in outputs)
        parents, self._sites = numbered(nodes, ())[0], sites_of(nodes)
        self._instructions = [Instruction(n.op, n.shape, n.dtype, args) for n, args in zip(nodes, parents, strict=True)]
        place = {node: value for value, node in enumerate(nodes)}
        wanted = dict.fromkeys(
            (place[node.parents[0] if _is_slice(node) else node], shape, _is_slice(node)) for node, shape in outputs
        )
        roots, members = {value for value, _, _ in wanted}, defaultdict[tuple[int, int], list[int]](list)
        twins: dict[Hashable, tuple[int, int]] = {}
        slices = {node for node, _ in outputs if _is_slice(node)}
        for value, call in enumerate(call_of_each(self._instructions, self._sites)):
            is_number = nodes[value].stored and nodes[value].size == 1 and value not in self._sites
            if value in roots or not (is_number or nodes[value] in slices):
                members[twins.setdefault(_data_of(nodes[value]) or call, call)].append(value)
        calls = [members[call] for call in sorted(members)]
        self._owner = owner = {value: number for number, values in enumerate(calls) for value in values}
        reads = [
            (arg, value) for value in owner for arg in parents[value] if owner.get(arg, owner[value]) != owner[value]
        ]
        read = {arg for arg, _ in reads}
        self.graph: Graph = networkx.DiGraph()
        exits = [[value for value in values if value in read or value in roots] for values in calls]
        for values, own in zip(calls, exits, strict=True):
            self._add_call(values, max(own or values, key=lambda value: (value in read, value)))
        for arg, value in reads:
            self._add_read(arg, value)
        for value, shape, is_slice in wanted:
            self._add_output(value, shape, not is_slice and len(exits[owner[value]]) == 1)
        mark_critical_path(self.graph)

    def _add_call(self, values: list[int], result: int) -> None:
        node, site, instructions = self._nodes[result], self._sites.get(result, UNKNOWN), self._instructions
        labels = (self._sites.get(value, UNKNOWN).label for value in reversed(values))
        maps = [self._nodes[value] for value in values if not isinstance(self._nodes[value].op, View)]
        operands = maps[0].parents if [each.op for each in maps] == [Map(site.call)] else ()
        constants = tuple([str(each.value) if isinstance(each, Scalar) else None for each in operands])
        self.graph.add_node(
            len(self.graph),
            name=name_of(values, instructions, self._sites) or "input",
            role=_role(node),
            output=False,
            label=next((label for label in labels if label is not None), None),
            shape=node.shape,
            dtype=str(node.dtype),
            nbytes=node.nbytes,
            constants=constants if any(constants) else (),
            file=site.file,
            line=site.line,
            source=words.source_of(words.line_of(site)).strip(),
            instruction=node.origin[1] if node.origin else -1,
            call=site.number,
            cost=sum(costs.work(instructions, value) for value in values),
        )

    def _add_read(self, arg: int, value: int) -> None:
        ends, read = (self._owner[arg], self._owner[value]), value if isinstance(self._nodes[value].op, View) else arg
        before = self.graph.get_edge_data(*ends, {"nbytes": 0})["nbytes"]
        nbytes = min(before + costs.distinct_bytes(self._instructions, read), self._nodes[arg].nbytes)
        self.graph.add_edge(*ends, nbytes=max(nbytes, before))

    def _add_output(self, value: int, shape: Shape, is_all: bool) -> None:
        """One that `is_all` of a call's result is that call's node; any other gets a node of its own."""
        node, call = self._nodes[value], self.graph.nodes[self._owner[value]]
        nbytes = prod(shape) * node.dtype.itemsize
        if is_all and not call["output"] and nbytes == node.nbytes:
            call |= {"output": True, "shape": shape}
            return
        own = {"name": "output", "role": "operation", "output": True, "constants": (), "cost": 0, "instruction": -1}
        own |= {"label": node.label, "shape": shape, "dtype": str(node.dtype), "nbytes": nbytes}
        self.graph.add_node(number := len(self.graph), **call | own)
        self.graph.add_edge(self._owner[value], number, nbytes=nbytes)


def _is_slice(node: Node) -> bool:
    """Of an output: whether the node was made only to evaluate a part of another."""
    return isinstance(node.op, View) and node.origin is node.parents[0].origin and node.size < node.parents[0].size


def _data_of(node: Node) -> Hashable:
    """Equal for an input and the copies that still share its memory."""
    return node.op is INPUT and (*map(id, node.buffers.values()), node.shape, node.label)


def _role(node: Node) -> str:
    if node.stored:
        return "stored" if node.origin and node.origin[2] != "load" else "input"
    return "input" if node.op == Library("read") else "operation"
