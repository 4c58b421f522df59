"""`report`: the page of one plan."""

from __future__ import annotations

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import partial
from pathlib import Path
from string import Template
from typing import Any

from lazyarr.devices import timing
from lazyarr.scheduler.origin import Site, site
from lazyarr.scheduler.plan import Plan, Step
from lazyarr.scheduler.table import headlines
from lazyarr.viz import costs, document, dot, graph_picture, panels, plan_picture, timeline, words
from lazyarr.viz.engine import engine_of
from lazyarr.viz.folding import Graph
from lazyarr.viz.outline import Outline
from lazyarr.viz.pictures import MAX_NODES, MAX_STEPS, calls_of, checked
from lazyarr.viz.profiles import Profile, step_around

IN_PIECES = "It runs in those pieces. Totals, pictures and memory are those of the uncut plan, and times go by line."
EARLIER = (
    "Any work that ran earlier{} is not shown. Small work in a loop runs at once, and a long loop is evaluated as it "
    "goes. `lazyarr script --report` shows a whole run."
)
IN_RUNS = "Too few steps repeat, so they are shown in runs, each with its main edges. A larger max_steps shows more."


def report(
    *arrays: Any,
    path: str | os.PathLike[str] = "report.html",
    profile: bool = False,
    title: str | None = None,
    device: str | None = None,
    memory_limit: int | str | None = None,
    max_steps: int | None = MAX_STEPS,
) -> Path:
    """Write an HTML page with the plan, its memory, and each step's source lines and kernel; and give its `path`.

    With `profile`, it evaluates the arrays, and adds each step's time. `title` heads the page, and the other options
    are those of `viz.plan`.
    """
    engine, path = engine_of("viz.report", arrays), document.checked_path(path)
    most, calls = checked("report", "max_steps", max_steps), calls_of("report", arrays)
    outline = Outline(engine.plan(*arrays, device=device, memory_limit=memory_limit), most)
    by_line = ""
    if profile:
        dot.picture("empty").pipe("svg")  # whose error should come before the work
        by_line = _run(outline, partial(engine.eval, *arrays, device=device, memory_limit=memory_limit))._repr_html_()
    steps = {outline.site(v).number: outline.group_of[n] for n, step in outline.steps.items() for v in step.values}
    weights = panels.weights(outline)
    remarks = {IN_RUNS: outline.groups.in_runs, IN_PIECES: outline.plan.passes}
    notes = [*headlines(outline.plan)[2:], *(remark for remark, holds in remarks.items() if holds)]
    lines = [(each["file"], each["line"]) for _, each in calls.nodes(data=True) if each["output"]]
    main = Template(document.asset("plan.html")).substitute(
        steps_picture=_svg(plan_picture.cards(outline)),
        operations_picture=_svg(plan_picture.clusters(outline, has_title=False)),
        calls_picture=_svg(graph_picture.draw(calls, most and MAX_NODES, steps)),
        by_line=by_line,
        by_line_hidden="" if profile else "hidden",
        timeline=timeline.html(outline),
        step_list=panels.step_list(outline),
        details=panels.details(outline) or "<p>Nothing to compute: these arrays are stored.</p>",
        heaviest=max(weights, key=weights.__getitem__, default=""),
    )
    title, notes = str(title or words.places(lines) or "Stored arrays"), notes + _earlier_work(calls, outline)
    document.write(path, title, panels.totals(outline), notes, main, style="plan.css", script="plan.js")
    return path


def _run(outline: Outline, evaluate: Callable[[], None]) -> Profile:
    """Small work splits the plan into several, so each step that runs is found by its heaviest operation."""
    plan, thread = outline.plan, threading.get_ident()

    def key(plan: Plan, step: Step, site_of: Callable[[int], Site]) -> Hashable:
        instructions = plan.program.instructions
        value = max(step.values or step.outputs, key=lambda value: (costs.work(instructions, value), -value))
        return step.kind == "transfer" and step.runs_in, site_of(value).number, instructions[value][:3]

    waiting = defaultdict[Hashable, list[int]](list)  # steps that share theirs come in order
    for number, step in outline.steps.items():
        waiting[key(plan, step, outline.site)].append(number)

    def heard(span: timing.Span) -> None:
        owner = step_around(span)
        if (
            owner
            and owner.step
            and owner.parent
            and (origins := owner.parent.origins)
            and threading.get_ident() == thread
        ):
            numbers = waiting[key(*owner.step, lambda value: site(origins[value]))]
            number = numbers.pop(0) if span is owner and len(numbers) > 1 else next(iter(numbers), None)
            if number and span.kind != "plan" and not plan.passes:
                (outline.compile_seconds if span.kind == "compile" else outline.seconds)[number] += span.own_seconds

    with Profile() as profile, timing.listening(heard):
        evaluate()
    return profile


def _earlier_work(calls: Graph, outline: Outline) -> list[str]:
    lines = [(each["file"], each["line"]) for _, each in calls.nodes(data=True) if each["role"] == "stored"]
    place = f" at {words.places(lines)}" * bool(lines)
    return [EARLIER.format(place)] if lines or not outline.steps else []


def _svg(picture: dot.Picture) -> str:
    text: str = picture.pipe("svg", encoding="utf-8")
    return text[text.index("<svg") :]
