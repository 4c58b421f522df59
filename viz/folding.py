"""Makes a large graph readable: what repeats, in a loop or side by side, becomes one node with a count."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import networkx

if TYPE_CHECKING:
    Graph: TypeAlias = networkx.DiGraph[int]
else:
    Graph = networkx.DiGraph

Edge = tuple[int, int]
Key = Callable[[int], Hashable]

REPEATS = 8  # so many of a kind are folded even in a small graph
EDGES_PER_NODE = 3  # a layout of many more takes long, and nobody could follow it


class Folded(NamedTuple):
    """Groups of nodes, each by the first of its `members`. Each of the `edges` has those that it stands for.

    Groups `in_runs` are merely neighbours, and need have nothing in common.
    """

    members: dict[int, list[int]]
    edges: dict[Edge, list[Edge]]
    in_runs: bool = False

    def loops(self) -> list[set[int]]:
        """The cycles that folding has made, of several groups each."""
        return [own for own in networkx.strongly_connected_components(Graph(list(self.edges))) if len(own) > 1]


def folded(graph: Graph, alike: Key, further: Sequence[Key], most: int | None) -> Folded:
    """At most so many groups. Many nodes that are `alike` are folded; if that is not enough, any by a `further` key."""
    if most is None:
        return _quotient(graph, {node: node for node in graph})
    for key, least in [(alike, REPEATS), *((key, 2) for key in further)]:
        kinds = {node: key(node) for node in graph}
        counts = Counter(kinds.values())
        found = _quotient(graph, {node: (kind,) if counts[kind] >= least else node for node, kind in kinds.items()})
        if len(found.members) <= most and len(found.edges) <= EDGES_PER_NODE * most:
            return found
    order, count = list(networkx.lexicographical_topological_sort(graph)), most
    while True:
        found = _quotient(graph, {node: place * count // len(order) for place, node in enumerate(order)})
        if len(found.edges) <= EDGES_PER_NODE * most:
            return found._replace(in_runs=True)
        count = count * 3 // 4


def _quotient(graph: Graph, blocks: dict[int, Hashable]) -> Folded:
    """networkx's own `quotient_graph` tries every pair of blocks."""
    members, edges = defaultdict[Hashable, list[int]](list), defaultdict[Edge, list[Edge]](list)
    for node in sorted(graph):
        members[blocks[node]].append(node)
    for source, target in graph.edges:
        edges[members[blocks[source]][0], members[blocks[target]][0]].append((source, target))
    return Folded({own[0]: own for own in members.values()}, dict(edges))


def mark_critical_path(graph: Graph) -> None:
    """The chain of the greatest `cost`, which no number of processors could shorten but by sharing its steps."""
    weighted: Graph = networkx.DiGraph()
    edges = [*graph.edges, *((-1, node) for node, count in graph.in_degree if not count)]
    weighted.add_weighted_edges_from((source, target, 1 + graph.nodes[target]["cost"]) for source, target in edges)
    graph.graph["critical_path"] = path = networkx.dag_longest_path(weighted)[1:]
    networkx.set_node_attributes(graph, False, "critical")
    networkx.set_node_attributes(graph, dict.fromkeys(path, True), "critical")
