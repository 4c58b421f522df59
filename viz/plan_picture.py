"""Two pictures of a plan: each step as a cluster of its operations, or as one card."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from textwrap import wrap

import networkx

from lazyarr.scheduler.primitives import View
from lazyarr.scheduler.table import counted, format_bytes, headlines, kind_of
from lazyarr.viz import dot, words
from lazyarr.viz.folding import Graph, folded
from lazyarr.viz.outline import Outline

MAX_OPERATIONS = 9  # nodes in one cluster
MAX_VALUES = 4  # inputs or outputs of one step that are drawn apart
REASON_WIDTH = 36

Read = tuple[int, int]  # a step, and a value that it reads


def cards(outline: Outline) -> dot.Picture:
    picture = dot.picture("steps", ranksep="0.2")
    for first, members in outline.groups.members.items():
        step, names = outline.steps[first], outline.calls(first)
        reasons = dict.fromkeys(step.outputs.values())
        stores = words.listed((f"{outline.names[value]} {outline.type(value)}" for value in step.outputs), 1)
        rows = [words.listed(names), words.places(line for each in members for line in outline.lines(each))]
        label = dot.label(heading(outline, members), rows, [f"→ {stores}", *list(reasons)[:2]], "LEFT")
        picture.node(f"s{first}", label, tooltip=" ", **dot.STEPS[step.kind], **_link(first))
    critical = set(outline.graph.graph["critical_path"])
    for source, reads in _reads_by_source(outline, picture, lambda maker, value: f"s{outline.group_of[maker]}").items():
        by_target = defaultdict[int, list[Read]](list)
        for read in reads:
            by_target[outline.group_of[read[0]]].append(read)
        for target, own in by_target.items():
            is_critical = any({read[0], outline.makers.get(read)} <= critical for read in own)
            picture.edge(source, f"s{target}", _bytes(outline, own), **(dot.CRITICAL if is_critical else {}))
    return _or_nothing(outline, picture)


def clusters(outline: Outline, has_title: bool = True) -> dot.Picture:
    picture = dot.picture("plan", labelloc="t", labeljust="l", newrank="true")
    if has_title and outline.steps:
        title, *rest = headlines(outline.plan)
        picture.attr(label=dot.label(title, rest, align="LEFT", width=200))
    drawn = {first: _Cluster(outline, members, picture) for first, members in outline.groups.members.items()}

    def stored_at(maker: int, value: int) -> str:
        return drawn[outline.group_of[maker]].output(list(outline.steps[maker].outputs).index(value))

    for source, reads in _reads_by_source(outline, picture, stored_at).items():
        by_step = defaultdict[int, list[Read]](list)
        for read in reads:
            by_step[outline.group_of[read[0]]].append(read)
        for first, own in by_step.items():
            places = (outline.steps[number].inputs.index(value) for number, value in own)
            targets = dict.fromkeys(target for place in places for target in drawn[first].readers(place))
            for target, text in zip(
                list(targets)[:MAX_VALUES], (_bytes(outline, own), *[""] * MAX_VALUES), strict=False
            ):
                picture.edge(source, target, text or None)
    return _or_nothing(outline, picture)


def heading(outline: Outline, members: list[int]) -> str:
    kinds = words.listed(kind_of(outline.plan, outline.steps[number]) for number in members)
    seconds = outline.time(members)
    return f"{words.runs(members)} · {kinds}{words.times(len(members))}" + f" · {words.duration(seconds)}" * bool(
        seconds
    )


class _Cluster:
    """A group of steps, drawn as the first of them."""

    def __init__(self, outline: Outline, members: list[int], picture: dot.Picture) -> None:
        self._outline, self._first, self._step = outline, members[0], outline.steps[members[0]]
        self._values = outline.operations(self._first)
        self._readers = defaultdict[int, list[str]](list)
        self._outputs: list[str] = []
        with picture.subgraph(name=f"cluster_{self._first}") as cluster:
            title = dot.label(heading(outline, members), align="LEFT")
            cluster.attr(label=title, tooltip=" ", margin="7", **dot.STEPS[self._step.kind], **_link(self._first))
            self._draw_outputs(cluster, {} if self._step.kind == "transfer" else self._draw_operations(cluster))

    def output(self, place: int) -> str:
        return self._outputs[place % len(self._outputs)]

    def readers(self, place: int) -> list[str]:
        inputs = self._step.inputs
        return (self._readers[inputs[place % len(inputs)]] if inputs else []) or self._outputs[:1]

    def _draw_operations(self, cluster: dot.Picture) -> dict[int, str]:
        """Gives the node of each value."""
        outline, firsts = self._outline, dict[Hashable, int]()
        call = {value: firsts.setdefault(outline.call_of[value], value) for value in self._values}
        operands = [(operand, value) for value in self._values for operand in self._operands(value)]
        graph: Graph = networkx.DiGraph()
        graph.add_nodes_from(firsts.values())
        graph.add_edges_from((call[a], call[b]) for a, b in operands if a in call and call[a] != call[b])
        site = outline.site
        keys = [lambda value: site(value)._replace(label=None, number=0), lambda value: words.line_of(site(value))]
        groups = folded(graph, keys, outline.most_steps and MAX_OPERATIONS)
        nodes: dict[int, str] = {}
        for first, members in groups.members.items():
            sites, name = list(map(site, members)), f"s{self._first}_{first}"
            names = words.listed((f"{n}{words.times(k)}" for n, k in Counter(each.call for each in sites).items()), 3)
            label = dot.label("", [names or "copy"], [words.places(map(words.line_of, sites))])
            source = words.source_of(words.line_of(sites[0])).strip() or names
            cluster.node(name, label, tooltip=dot.text(source, 200), **dot.VALUES["operation"], **_link(self._first))
            nodes |= dict.fromkeys(members, name)
        cluster.edges((nodes[a], nodes[b]) for a, b in groups.edges if a != b)
        for operand, value in operands:
            if operand not in call:
                self._readers[operand].append(nodes[call[value]])
        return {value: nodes[call[value]] for value in self._values}

    def _operands(self, value: int) -> Iterator[int]:
        plan = self._outline.plan
        return (self._beneath(plan.stands_for[arg]) for arg in plan.program.instructions[value].args)

    def _beneath(self, value: int) -> int:
        """What a view looks at, unless an earlier step has stored it."""
        instructions = self._outline.plan.program.instructions
        while isinstance(instructions[value].op, View) and value not in self._step.inputs:
            value = self._outline.plan.stands_for[instructions[value].args[0]]
        return value

    def _draw_outputs(self, cluster: dot.Picture, nodes: dict[int, str]) -> None:
        outline, outputs = self._outline, list(self._step.outputs)
        for values in [[value] for value in outputs] if len(outputs) <= MAX_VALUES else [outputs]:
            value, name = values[0], f"s{self._first}_stores{values[0]}"
            size = format_bytes(outline.plan.program.instructions[value].nbytes)
            notes = [f"{outline.type(value)} · {size}", outline.placement(self._first, value)]
            reason = wrap(self._step.outputs[value], REASON_WIDTH)
            look = dot.VALUES["output" if value in outline.results else "stored"]
            label = dot.label(outline.title(value) + words.times(len(values)), reason, notes)
            cluster.node(name, label, tooltip=" ", **look, **_link(self._first))
            self._outputs += [name] * len(values)
            sources = (nodes.get(each) or nodes.get(self._beneath(each)) for each in values)
            cluster.edges((source, name) for source in dict.fromkeys(sources) if source)


def _reads_by_source(
    outline: Outline, picture: dot.Picture, stored_at: Callable[[int, int], str]
) -> dict[str, list[Read]]:
    """By the node that they come from. This draws those of the inputs; a group's many inputs are one node."""
    found, inputs = defaultdict[str, list[Read]](list), defaultdict[int, list[Read]](list)
    for number, step in outline.steps.items():
        for value in step.inputs:
            if maker := outline.makers.get((number, value)):
                found[stored_at(maker, value)].append((number, value))
            else:
                inputs[value].append((number, value))
    by_readers = defaultdict[frozenset[int], list[int]](list)
    for value, reads in inputs.items():
        by_readers[frozenset(outline.group_of[number] for number, _ in reads)].append(value)
    for values in by_readers.values():
        is_few = len(values) <= 2 or outline.most_steps is None
        for own in [[value] for value in values] if is_few else [values]:
            head = outline.title(own[0]) if len(own) == 1 else counted(len(own), "input")
            names = words.listed(map(outline.title, own), 1) if len(own) > 1 else ""
            label = dot.label(head, [], [names, words.listed(map(outline.type, own), 1)])
            picture.node(f"x{own[0]}", label, tooltip=" ", **dot.VALUES["input"])
            found[f"x{own[0]}"] = [read for value in own for read in inputs[value]]
    return found


def _bytes(outline: Outline, reads: list[Read]) -> str:
    """In all, for the steps that are folded into one."""
    return " " + format_bytes(sum(outline.traffic[number].reads[value] for number, value in reads))


def _link(step: int) -> dict[str, str]:
    return {"class": f"step-{step}"}


def _or_nothing(outline: Outline, picture: dot.Picture) -> dot.Picture:
    if not outline.steps:
        picture.node("nothing", "Nothing to compute", shape="plain")
    return picture
