"""Questions about a graph of nodes."""

from __future__ import annotations

from collections.abc import Iterable

from lazyarr.core.compiled import Node
from lazyarr.scheduler.origin import Site, site


def numbered(nodes: list[Node], roots: Iterable[Node]) -> tuple[list[tuple[int, ...]], set[int]]:
    """The positions, in an `ancestry`, of each node's parents and of the roots."""
    position = {node: i for i, node in enumerate(nodes)}.__getitem__
    return [tuple(map(position, node.parents)) for node in nodes], set(map(position, roots))


def sites_of(nodes: list[Node]) -> dict[int, Site]:
    """By position, for those that have a line or a label."""
    named = ((place, node) for place, node in enumerate(nodes) if node.origin or node.label is not None)
    return {place: site(node.origin, node.label) for place, node in named}
