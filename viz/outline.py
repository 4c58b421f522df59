"""`Outline`: what pictures and reports say of a plan. Steps are numbered from 1, as in its table."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count

import networkx

from lazyarr.scheduler.origin import UNKNOWN, Site
from lazyarr.scheduler.plan import Plan, Step, Transfer
from lazyarr.scheduler.primitives import INPUT, SCALAR
from lazyarr.scheduler.table import is_operation
from lazyarr.viz import calls, costs, words
from lazyarr.viz.folding import Folded, Graph, folded, mark_critical_path


@dataclass
class Life:
    """A value's stay in a buffer, from the step that stores it to the last that needs it there.

    A buffer that was an input's has no `nbytes`, since it adds nothing to the peak.
    """

    value: int
    buffer: int
    nbytes: int
    first: int
    last: int
    after: int | None = None  # the value whose buffer it takes


@dataclass
class Outline:
    """`seconds` and `compile_seconds` are by step, if the plan was run."""

    plan: Plan
    most_steps: int | None
    seconds: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))
    compile_seconds: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))

    def site(self, value: int) -> Site:
        return self.plan.sites.get(value, UNKNOWN)

    def type(self, value: int) -> str:
        _, shape, dtype, _ = self.plan.program.instructions[value]
        return words.type_of(dtype, shape)

    def operations(self, number: int) -> list[int]:
        """The values of a step that are no mere views; failing those, what it stores."""
        step = self.steps[number]
        return [value for value in step.values if is_operation(self.plan, value)] or list(step.outputs)

    def lines(self, number: int) -> list[words.Line]:
        return sorted({words.line_of(site) for site in map(self.site, self.operations(number)) if site.file})

    def calls(self, number: int) -> list[str]:
        """A name for each call that the step computes a part of."""
        if isinstance(work := self.steps[number].work, Transfer):
            return [f"{work.source} → {work.target}"]
        return list(map(self.call_name, {self.call_of[value]: value for value in self.operations(number)}.values()))

    def call_name(self, value: int) -> str:
        return self._call_names[self.call_of[value]]

    def labels(self, number: int) -> list[str]:
        """Of all that a step reads or computes."""
        step = self.steps[number]
        return [label for value in (*step.inputs, *step.values, *step.outputs) for label in self._labels[value]]

    def time(self, numbers: Iterable[int]) -> float:
        return sum(self.seconds.get(number, 0) for number in numbers)

    def moved(self, numbers: Iterable[int]) -> int:
        return sum(self.traffic[number].total for number in numbers)

    def title(self, value: int) -> str:
        label = self.site(value).label
        return self.names[value] if label in (None, self.names[value]) else f"{self.names[value]}: {label}"

    @cached_property
    def steps(self) -> dict[int, Step]:
        return dict(enumerate(self.plan.steps, 1))

    @cached_property
    def call_of(self) -> list[tuple[int, int]]:
        return calls.call_of_each(self.plan.program.instructions, self.plan.sites)

    @cached_property
    def _call_names(self) -> dict[Hashable, str]:
        members = defaultdict[Hashable, list[int]](list)
        for value, call in enumerate(self.call_of):
            members[call].append(value)
        return {
            call: calls.name_of(own, self.plan.program.instructions, self.plan.sites) for call, own in members.items()
        }

    @cached_property
    def _labels(self) -> defaultdict[int, list[str]]:
        labels = defaultdict[int, list[str]](list)
        for value, site in self.plan.sites.items():
            if site.label is not None:
                labels[self.plan.stands_for[value]].append(site.label)
        return labels

    @cached_property
    def traffic(self) -> dict[int, costs.Traffic]:
        return {number: costs.traffic(self.plan, step) for number, step in self.steps.items()}

    @cached_property
    def names(self) -> dict[int, str]:
        """Of stored values: x for inputs, t for temporaries and y for results, each with a number."""
        counters, names = {letter: count(1) for letter in "xty"}, dict[int, str]()
        for value in (value for step in self.plan.steps for value in (*step.inputs, *step.outputs)):
            if (first := self.plan.twins.get(value, value)) not in names:
                is_input = self.plan.program.instructions[value].op in (INPUT, SCALAR)
                letter = "x" if is_input else "y" if value in self.plan.asked else "t"
                names[first] = f"{letter}{next(counters[letter])}"
            names[value] = names[first]
        return names

    @cached_property
    def makers(self) -> dict[tuple[int, int], int]:
        """For a step and a value that it reads, the step that put the value in that memory. Inputs have none."""
        latest, makers = dict[tuple[int, str], int](), dict[tuple[int, int], int]()
        for number, step in self.steps.items():
            memory = step.work.source if isinstance(step.work, Transfer) else step.runs_in
            makers |= {(number, value): latest[value, memory] for value in step.inputs if (value, memory) in latest}
            latest |= {(value, step.runs_in): number for value in step.outputs}
        return makers

    @cached_property
    def graph(self) -> Graph:
        graph: Graph = networkx.DiGraph()
        for number, step in self.steps.items():
            estimate = self.traffic[number].total + getattr(step.work, "cost", 0)
            graph.add_node(number, cost=self.time([number]) * 1e9 if self.seconds else estimate)
        graph.add_edges_from((maker, reader) for (reader, _), maker in self.makers.items())
        mark_critical_path(graph)
        return graph

    @cached_property
    def groups(self) -> Folded:
        """The steps, with those that repeat folded."""

        def by_lines(number: int) -> Hashable:
            return self.steps[number].kind, *(self.lines(number) or self.calls(number))

        def exactly(number: int) -> Hashable:
            step = self.steps[number]
            kinds = ((self.type(value), value in self.plan.asked) for value in step.outputs)
            return by_lines(number), frozenset(self.calls(number)), *kinds

        return folded(self.graph, exactly, [exactly, by_lines], self.most_steps)

    @cached_property
    def group_of(self) -> dict[int, int]:
        return {number: first for first, members in self.groups.members.items() for number in members}

    @cached_property
    def lives(self) -> dict[int, Life]:
        """By value. A write's staging buffer goes by the complement of that write's number."""
        lives, numbers, end = dict[int, Life](), count(1), len(self.steps)
        for number, step in self.steps.items():
            for value, nbytes, replaces in step.memory.placements:
                if old := lives.get(replaces) if replaces is not None else None:
                    old.last = number if replaces in step.inputs else number - 1
                lives[value] = Life(value, old.buffer if old else next(numbers), nbytes, number, end, replaces)
            for value in step.memory.releases:
                if value in lives:
                    lives[value].last = number
        return lives

    def placement(self, number: int, value: int) -> str:
        """Where a step puts a value."""
        step = self.steps[number]
        if isinstance(step.work, Transfer):
            return f"on {step.work.target}"
        life = self.lives[value]
        if life.after is None:
            return f"new buffer {life.buffer}" + ", as a copy" * bool(step.memory.copies_before)
        old = self.names.get(life.after, "staging")
        how = f"in place over {old}" if life.after in step.inputs else f"reused after {old}"
        return f"buffer {life.buffer}, {how}"
