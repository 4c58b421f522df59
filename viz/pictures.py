"""`graph`, `plan` and `to_networkx`."""

from __future__ import annotations

from typing import Any

from lazyarr.viz import calls, graph_picture, plan_picture
from lazyarr.viz.dot import Picture
from lazyarr.viz.engine import engine_of
from lazyarr.viz.folding import Graph
from lazyarr.viz.outline import Outline

MAX_NODES, MAX_STEPS = 80, 30


def to_networkx(*arrays: Any) -> Graph:
    """The calls that the arrays are computed from, as a `networkx.DiGraph`, with nothing folded.

    Edges have `nbytes`, and the graph has its `critical_path`. Nodes are numbers, with these attributes:

    - `name`, `constants`, `label`: the call; a ufunc's operands, as text or None for an array; what `named` gave it.
    - `role`, `output`: "input", "stored" or "operation"; whether it was asked for.
    - `shape`, `dtype`, `nbytes`: of its result.
    - `file`, `line`, `source`, `instruction`, `call`: where it was recorded, and its number among the calls.
    - `cost`, `critical`: its estimated work, in additions; whether it is on the critical path.
    """
    return calls_of("to_networkx", arrays)


def graph(*arrays: Any, max_nodes: int | None = MAX_NODES) -> Picture:
    """The operations that the arrays still need, as they were written, in a `graphviz.Digraph`.

    Repeated parts are folded until at most `max_nodes` are left; with None, nothing is folded.
    """
    return graph_picture.draw(calls_of("graph", arrays), checked("graph", "max_nodes", max_nodes))


def plan(
    *arrays: Any, device: str | None = None, memory_limit: int | str | None = None, max_steps: int | None = MAX_STEPS
) -> Picture:
    """The steps of `lazyarr.plan` for these arguments, as clusters of operations in a `graphviz.Digraph`.

    Repeated parts are folded until at most `max_steps` are left; with None, nothing is folded.
    """
    found = engine_of("viz.plan", arrays).plan(*arrays, device=device, memory_limit=memory_limit)
    return plan_picture.clusters(Outline(found, checked("plan", "max_steps", max_steps)))


def calls_of(name: str, arrays: tuple[Any, ...]) -> Graph:
    return calls.graph_of(engine_of(f"viz.{name}", arrays).outputs(f"viz.{name}", arrays))


def checked(name: str, option: str, most: int | None) -> int | None:
    if most is not None and (not isinstance(most, int) or most < 1):
        raise ValueError(f"viz.{name}: {option} must be a positive integer or None, not {most!r}")
    return most
