"""The picture of the calls."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from itertools import groupby, pairwise
from typing import Any

from lazyarr.viz import dot, words
from lazyarr.viz.folding import Folded, Graph, Key, folded


def draw(calls: Graph, most: int | None, steps: Mapping[int, int] | None = None) -> dot.Picture:
    """`steps` has, by a call's number, the step that a click on it should show."""
    groups, picture = _folded(calls, most), dot.picture("graph")
    for first, members in groups.members.items():
        own = [calls.nodes[member] for member in members]
        step = {"class": f"step-{steps[own[0]['call']]}"} if steps and own[0]["call"] in steps else {}
        look = dot.VALUES["output" if own[-1]["output"] else own[0]["role"]]
        picture.node(f"n{first}", _label(own), tooltip=dot.tooltip(own[0]["source"] or own[0]["name"]), **look, **step)
    for number, cycle in enumerate(groups.loops()):
        with picture.subgraph(name=f"cluster_loop{number}") as loop:
            loop.attr(label="repeats", labeljust="l", style="dashed,rounded", color=dot.RULE, fontcolor=dot.SOFT)
            for member in sorted(cycle):
                loop.node(f"n{member}")
    path = calls.graph["critical_path"]
    critical = set(pairwise(path))
    for (source, target), pairs in groups.edges.items():
        if source != target or (not groups.in_runs and _is_loop(calls, groups.members[source])):
            look = dot.CRITICAL if not critical.isdisjoint(pairs) else {}
            dot.link(picture, f"n{source}", f"n{target}", source > target, **look)
    return picture


def _is_loop(calls: Graph, members: list[int]) -> bool:
    """And not the parts of one statement."""
    return len({calls.nodes[member]["instruction"] for member in members}) < len(members)


def _folded(calls: Graph, most: int | None) -> Folded:
    def by(*names: str) -> Key:
        def own(node: int) -> Hashable:
            return tuple([calls.nodes[node][name] for name in ("role", "output", *names)])

        def key(node: int) -> Hashable:
            """An input has no line, so it goes by those of its readers."""
            return own(node), calls.nodes[node]["role"] == "input" and frozenset(map(own, calls.successors(node)))

        return key

    by_line, by_place = by("file", "line"), by("file", "line", "instruction", "name")
    exactly = by("file", "line", "instruction", "name", "shape", "dtype")
    in_order = sorted((n for n in calls if calls.nodes[n]["role"] == "operation"), key=lambda n: calls.nodes[n]["call"])
    statements = {node: ~number for number, (_, run) in enumerate(groupby(in_order, by_line)) for node in run}
    return folded(calls, exactly, [lambda node: statements.get(node, node), exactly, by_place, by_line], most)


def _label(calls: list[dict[str, Any]]) -> str:
    def each(name: str) -> list[Any]:
        return list(dict.fromkeys(call[name] for call in calls))

    last, is_one_place = calls[-1], len(each("instruction")) == len(each("line")) == 1
    labels = words.listed((label for label in each("label") if label is not None), 1)
    constants = ", ".join(text or "·" for text in last["constants"]) if len(each("constants")) == 1 else ""
    if is_one_place and labels and last["role"] != "operation":
        head, rows = labels + words.times(len(calls)), []
    elif is_one_place:
        head, rows = last["name"] + f"({constants})" * bool(constants) + words.times(len(calls)), [labels]
    else:
        head, rows = words.tallied(call["name"] for call in calls), [labels, last["source"] * (len(each("line")) == 1)]
    varies = is_one_place and len(each("shape")) + len(each("dtype")) > 2
    roles = ["output"] * (last["output"] and last["name"] != "output") + ["stored"] * (last["role"] == "stored")
    place = words.places((call["file"], call["line"]) for call in calls)
    notes = [
        words.type_of(last["dtype"], last["shape"]) + ", and others" * varies,
        " · ".join(filter(None, [*roles, place])),
    ]
    return dot.label(head, rows, notes)
