"""The picture of the calls."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from itertools import pairwise
from typing import Any

from lazyarr.viz import dot, words
from lazyarr.viz.folding import Graph, folded


def draw(calls: Graph, most: int | None, steps: Mapping[int, int] | None = None) -> dot.Picture:
    """`steps` has, by a call's number, the step that a click on it should show."""
    groups, picture = folded(calls, _keys(calls), most), dot.picture("graph")
    for first, members in groups.members.items():
        own = [calls.nodes[member] for member in members]
        step = {"class": f"step-{steps[own[0]['call']]}"} if steps and own[0]["call"] in steps else {}
        look = dot.VALUES["output" if own[-1]["output"] else own[0]["role"]]
        picture.node(
            f"n{first}", _label(own), tooltip=dot.text(own[0]["source"] or own[0]["name"], 200), **look, **step
        )
    for number, cycle in enumerate(groups.loops()):
        with picture.subgraph(name=f"cluster_loop{number}") as loop:
            loop.attr(label="repeats", labeljust="l", style="dashed,rounded", color=dot.RULE, fontcolor=dot.SOFT)
            for member in sorted(cycle):
                loop.node(f"n{member}")
    path = calls.graph["critical_path"]
    critical = set(pairwise(path))
    for (source, target), pairs in groups.edges.items():
        if source != target or not groups.in_runs:
            look = dot.CRITICAL if not critical.isdisjoint(pairs) else {}
            picture.edge(f"n{source}", f"n{target}", **look)
    return picture


def _keys(calls: Graph) -> list[Any]:
    def by(*names: str) -> Any:
        def own(node: int) -> Hashable:
            return tuple([calls.nodes[node][name] for name in ("role", "output", *names)])

        def key(node: int) -> Hashable:
            """An input has no line, so it goes by those of its readers."""
            return own(node), calls.nodes[node]["role"] == "input" and frozenset(map(own, calls.successors(node)))

        return key

    place = "file", "line"
    return [by(*place, "instruction", "name", "shape", "dtype"), by(*place, "instruction", "name"), by(*place)]


def _label(calls: list[dict[str, Any]]) -> str:
    def each(name: str) -> list[Any]:
        return list(dict.fromkeys(call[name] for call in calls))

    constants = each("constants")[0] if len(each("constants")) == len(each("name")) == 1 else ()
    name = " ".join([words.listed(each("name")), *constants[:2]])
    labels = words.listed((label for label in each("label") if label is not None), 1)
    types = list(dict.fromkeys(words.type_of(call["dtype"], call["shape"]) for call in calls))
    roles = ["output"] * calls[-1]["output"] + ["stored"] * (calls[0]["role"] == "stored")
    place = words.places((call["file"], call["line"]) for call in calls)
    notes = [types[-1] + ", and others" * (len(types) > 1), " · ".join(filter(None, [*roles, place]))]
    return dot.label(name + words.times(len(calls)), [labels], notes)
