"""`report`: one HTML file, which needs nothing else."""

from __future__ import annotations

import base64
import errno
import hashlib
import os
import threading
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from lazyarr.devices import timing
from lazyarr.scheduler.table import headlines
from lazyarr.viz import dot, graph_picture, panels, plan_picture, timeline, words
from lazyarr.viz.engine import engine_of
from lazyarr.viz.folding import Graph
from lazyarr.viz.outline import Outline
from lazyarr.viz.pictures import MAX_NODES, MAX_STEPS, calls_of, checked
from lazyarr.viz.profiles import Profile, step_around

IN_PIECES = "It runs in those pieces. Totals, pictures and memory are those of the uncut plan, and times go by line."
EARLIER = (
    "Some work was evaluated earlier, as a long loop's is by itself, and is not shown. la.profile() times all of it."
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
    engine, path = engine_of("viz.report", arrays), Path(path).expanduser()
    most, calls = checked("report", "max_steps", max_steps), calls_of("report", arrays)
    if path.is_dir() or not path.parent.is_dir():
        code = errno.EISDIR if path.is_dir() else errno.ENOENT
        raise OSError(code, os.strerror(code), str(path))
    outline = Outline(engine.plan(*arrays, device=device, memory_limit=memory_limit), most)
    by_line = ""
    if profile:
        dot.picture("empty").pipe("svg")  # whose error should come before the work
        by_line = _run(outline, partial(engine.eval, *arrays, device=device, memory_limit=memory_limit))._repr_html_()
    steps = {outline.site(v).number: outline.group_of[n] for n, step in outline.steps.items() for v in step.values}
    weights, script = panels.weights(outline), _asset("report.js")
    remarks = {IN_RUNS: outline.groups.in_runs, IN_PIECES: outline.plan.passes, EARLIER: _continues_earlier_work(calls)}
    notes = [*headlines(outline.plan)[2:], *(remark for remark, holds in remarks.items() if holds)]
    lines = [(each["file"], each["line"]) for _, each in calls.nodes(data=True) if each["output"]]
    page = Template(_asset("report.html")).substitute(
        title=panels.shown(str(title or words.places(lines) or "Stored arrays")),
        style=_asset("report.css") + _palette(),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        totals=panels.totals(outline),
        notes=panels.notes(notes),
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
    path.write_text(page, "utf-8")
    return path


def _run(outline: Outline, evaluate: Callable[[], None]) -> Profile:
    """Small work runs apart from the plan, so each step that runs is found by what it stores."""
    plan, thread = outline.plan, threading.get_ident()
    computed_in = {value: number for number, step in reversed(outline.steps.items()) for value in step.values}
    numbers = {(step.kind, step.runs_in, *step.outputs): number for number, step in outline.steps.items()}

    def heard(span: timing.Span) -> None:
        owner = step_around(span)
        if owner and owner.step and owner.parent and not owner.parent.parent and threading.get_ident() == thread:
            step = owner.step[1]
            number = numbers.get((step.kind, step.runs_in, *step.outputs)) or computed_in.get(max(step.outputs))
            if number and span.kind != "plan" and not plan.passes:
                (outline.compile_seconds if span.kind == "compile" else outline.seconds)[number] += span.own_seconds

    with Profile() as profile, timing.listening(heard):
        evaluate()
    return profile


def _continues_earlier_work(calls: Graph) -> bool:
    """Whether a stored value comes from a line that is pending too."""
    lines = defaultdict[str, set[words.Line]](set)
    for _, each in calls.nodes(data=True):
        lines[each["role"]].add((each["file"], each["line"]))
    return not lines["stored"].isdisjoint(lines["operation"])


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def _svg(picture: dot.Picture) -> str:
    text: str = picture.pipe("svg", encoding="utf-8")
    return text[text.index("<svg") :]


def _palette() -> str:
    """The variables of both schemes, and rules that put them in the place of a picture's colours."""
    light, dark = ("".join(f"--{name}:{pair[scheme]};" for name, pair in dot.PALETTE.items()) for scheme in (0, 1))
    rules = [
        f'svg [{part}="{pair.light}"]{{{part}:var(--{name})}}'
        for name, pair in dot.PALETTE.items()
        for part in ("fill", "stroke")
    ]
    return f":root{{{light}}}@media (prefers-color-scheme:dark){{:root{{{dark}}}}}" + "".join(rules)
