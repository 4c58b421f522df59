"""Two pictures of a plan: each step as a cluster of its operations, or as one card."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from itertools import pairwise
from textwrap import wrap

import networkx

from lazyarr.scheduler.primitives import View
from lazyarr.scheduler.table import format_bytes, headlines, kind_of, reason_for
from lazyarr.viz import dot, words
from lazyarr.viz.folding import Graph, folded
from lazyarr.viz.outline import Outline

MAX_OPERATIONS = 14  # nodes in one cluster
MAX_VALUES = 4  # inputs or outputs of one step that are drawn apart
MAX_INPUTS = 3  # among cards
MAX_EDGES = 2  # into a run of steps
TIGHT = "12"  # the weight of an edge inside a cluster, which keeps that short
REASON_WIDTH = 36

Read = tuple[int, int]  # a step, and a value that it reads


def cards(outline: Outline) -> dot.Picture:
    """Many inputs, such as a network's weights, are left out."""
    picture = dot.picture("steps", ranksep="0.12")
    for first, members in outline.groups.members.items():
        step, lines = outline.steps[first], words.places(line for each in members for line in outline.lines(each))
        largest = max(step.outputs, key=lambda value: outline.plan.program.instructions[value].nbytes)
        names = words.listed(map(outline.names.__getitem__, step.outputs), 3)
        stores = f"{names}: {reason_for(outline.plan, step, largest)}"
        label = dot.label(heading(outline, members), [words.listed(outline.calls(first))], [lines, stores], "LEFT")
        picture.node(f"s{first}", label, tooltip=" ", margin="0.16,0.07", **dot.STEPS[step.kind], **_link(first))
    inputs, critical = _inputs(outline, 1), set(pairwise(outline.graph.graph["critical_path"]))
    reads = _stored_reads(outline, lambda maker, value: f"s{outline.group_of[maker]}")
    reads |= _drawn_inputs(outline, inputs, picture) if len(inputs) <= MAX_INPUTS else {}
    for source, target, own in _by_group(outline, reads):
        is_critical = any((outline.makers.get(read), read[0]) in critical for read in own)
        look = dot.CRITICAL if is_critical else {}
        dot.link(picture, source, f"s{target}", _leads_back(outline, own), label=_bytes(outline, own), **look)
    return _or_nothing(outline, picture)


def clusters(outline: Outline, has_title: bool = True) -> dot.Picture:
    picture = dot.picture("plan", labelloc="t", labeljust="l", newrank="true")
    if has_title and outline.steps:
        title, *rest = headlines(outline.plan)
        picture.attr(label=dot.label(title, rest, align="LEFT", width=200))
    drawn = {first: _Cluster(outline, members, picture) for first, members in outline.groups.members.items()}

    def stored_at(maker: int, value: int) -> str:
        return drawn[outline.group_of[maker]].output(list(outline.steps[maker].outputs).index(value))

    reads = _stored_reads(outline, stored_at) | _drawn_inputs(outline, _inputs(outline, 2), picture)
    for source, first, own in _by_group(outline, reads):
        places = (outline.steps[number].inputs.index(value) for number, value in own)
        targets = dict.fromkeys(target for place in places for target in drawn[first].readers(place))
        for place, target in enumerate(list(targets)[:MAX_VALUES]):
            dot.link(picture, source, target, _leads_back(outline, own), label=None if place else _bytes(outline, own))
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
        exactly, by_line = (lambda v: site(v)._replace(label=None, number=0)), (lambda v: words.line_of(site(v)))
        groups = folded(graph, exactly, [by_line], outline.most_steps and MAX_OPERATIONS)
        nodes: dict[int, str] = {}
        for first, members in groups.members.items():
            sites, name = list(map(site, members)), f"s{self._first}_{first}"
            names = words.tallied(map(outline.call_name, members))
            label = dot.label("", [names or "copy"], [words.places(map(words.line_of, sites))])
            source = words.source_of(words.line_of(sites[0])).strip() or names
            cluster.node(name, label, tooltip=dot.tooltip(source), **dot.VALUES["operation"], **_link(self._first))
            nodes |= dict.fromkeys(members, name)
        for a, b in groups.edges:
            if a != b:
                dot.link(cluster, nodes[a], nodes[b], outline.call_of[a] > outline.call_of[b], weight=TIGHT)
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
            reason = wrap(reason_for(outline.plan, self._step, value), REASON_WIDTH)
            look = dot.VALUES["output" if value in outline.plan.asked else "stored"]
            label = dot.label(outline.title(value) + words.times(len(values)), reason, notes)
            cluster.node(name, label, tooltip=" ", **look, **_link(self._first))
            self._outputs += [name] * len(values)
            sources = (nodes.get(each) or nodes.get(self._beneath(each)) for each in values)
            for source in filter(None, dict.fromkeys(sources)):
                cluster.edge(source, name, weight=TIGHT)


def _stored_reads(outline: Outline, stored_at: Callable[[int, int], str]) -> dict[str, list[Read]]:
    """By the node that they come from."""
    found = defaultdict[str, list[Read]](list)
    for read, maker in outline.makers.items():
        found[stored_at(maker, read[1])].append(read)
    return found


def _inputs(outline: Outline, most_apart: int) -> list[list[Read]]:
    """The reads of each node. Inputs with the same readers share one, if they are many."""
    reads, by_readers = defaultdict[int, list[Read]](list), defaultdict[frozenset[int], list[int]](list)
    for number, step in outline.steps.items():
        for value in step.inputs:
            if (number, value) not in outline.makers:
                reads[outline.plan.twins.get(value, value)].append((number, value))
    for value, own in reads.items():
        by_readers[frozenset(outline.group_of[number] for number, _ in own)].append(value)
    nodes = []
    for values in by_readers.values():
        is_few = len(values) <= most_apart or outline.most_steps is None
        nodes += [reads[value] for value in values] if is_few else [[read for v in values for read in reads[v]]]
    return nodes


def _drawn_inputs(outline: Outline, inputs: list[list[Read]], picture: dot.Picture) -> dict[str, list[Read]]:
    for reads in inputs:
        distinct = {outline.names[value]: value for _, value in reversed(reads)}.values()
        values = sorted(distinct, key=lambda v: (-outline.plan.program.instructions[v].nbytes, v))
        head = outline.title(values[0]) + f", and {len(values) - 1} more" * (len(values) > 1)
        label = dot.label(head, [], [words.listed(map(outline.type, values), 1)])
        picture.node(f"x{reads[0][1]}", label, tooltip=" ", **dot.VALUES["input"])
    return {f"x{reads[0][1]}": reads for reads in inputs}


def _by_group(outline: Outline, reads: dict[str, list[Read]]) -> Iterator[tuple[str, int, list[Read]]]:
    """An edge from each node to each group that reads it; but among groups in runs, only those with the most reads."""
    edges = defaultdict[int, defaultdict[str, list[Read]]](lambda: defaultdict(list))
    for source, own in reads.items():
        for read in own:
            first = outline.group_of[read[0]]
            if not outline.groups.in_runs or outline.group_of.get(outline.makers.get(read, 0)) != first:
                edges[first][source].append(read)
    for first, sources in edges.items():
        busiest = sorted(sources, key=lambda source: -len(sources[source]))[
            : MAX_EDGES if outline.groups.in_runs else None
        ]
        yield from ((source, first, sources[source]) for source in busiest)


def _leads_back(outline: Outline, reads: list[Read]) -> bool:
    return outline.group_of.get(outline.makers.get(reads[0], 0), 0) >= outline.group_of[reads[0][0]]


def _bytes(outline: Outline, reads: list[Read]) -> str:
    """In all, for the steps that are folded into one."""
    return " " + format_bytes(sum(outline.traffic[number].reads[value] for number, value in reads))


def _link(step: int) -> dict[str, str]:
    return {"class": f"step-{step}"}


def _or_nothing(outline: Outline, picture: dot.Picture) -> dot.Picture:
    if not outline.steps:
        picture.node("nothing", "Nothing to compute", shape="plain")
    return picture
