"""The page of a whole run: what to change, the time by line, and the plans."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from lazyarr.scheduler.table import counted, format_bytes, operation_count, reason_for
from lazyarr.viz import document, words
from lazyarr.viz.document import Tile, more, numbers, prose, shown, statement
from lazyarr.viz.outline import Outline
from lazyarr.viz.runs import NOWHERE, Evaluation, Row, Run

MAX_ROWS, MAX_PLANS, OPEN_PLANS, MAX_QUOTED, MAX_LINKS = 50, 20, 2, 4, 4
USUAL_FORMS = 4  # of a plan, as a loop begins and ends
LEAST_SHARE = 0.002  # of the run, for a row or a kind of time to be named

KINDS = {
    "kernel": ("fused", "Several operations in one pass, as a compiled kernel"),
    "library": ("library step", "A routine in a plan, such as a product of matrices"),
    "unfused": ("unfused", "Large lazy work with no kernel: it is new, keeps changing, or is a single call"),
    "small": ("at once", "Work on small arrays, by NumPy's loops"),
    "recording": ("recording, or at once", "The rest of a line with lazy work"),
    "fallback": ("fallback", "NumPy ran a call on lazy arrays"),
    "transfer": ("copying", "Of memory that is shared with NumPy, or between devices"),
    "plan": ("planning", "With the start of the compiler"),
    "compile": ("compiling", "Or loading kernels from the cache"),
    "python": ("Python and libraries", "All else: plain Python, NumPy's own calls, waiting"),
    "import": ("imports", ""),
    "measuring": ("measuring", "What this report added to the run, as an estimate"),
}


class Advice(NamedTuple):
    """The `finding` and the `remedy` are prose."""

    title: str
    finding: str
    remedy: str
    rows: list[Row]
    seconds: float


def write(path: Path, title: str, run: Run, advice: list[Advice], notes: list[str]) -> None:
    page = _Page(run)
    sections = {"Where the time went": page.kinds(), "What to change": page.advice(advice)}
    sections |= {"Time by line": page.lines(), "What fell back": page.fallbacks(), "What was fused": page.plans()}
    bodies = {heading: "".join(parts) for heading, parts in sections.items()}
    main = "".join(f"<section><h2>{heading}</h2>{body}</section>" for heading, body in bodies.items() if body)
    document.write(path, title, page.totals(), notes, f"<main>{main}</main>", style="run.css")


class _Page:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._numbers = {plan: number for number, plan in enumerate(run.plans[:MAX_PLANS], 1)}

    def totals(self) -> Iterator[Tile]:
        yield Tile("Run", words.duration(self._run.seconds), "by the clock")
        for name, kind in [("Fused", "kernel"), ("At once", "small"), ("Fell back", "fallback")]:
            seconds = self._run.time_in(kind)
            share = f"{self._share(seconds)} of the run"
            yield Tile(name, words.duration(seconds), share) if seconds else Tile(name, "none seen", "")

    def kinds(self) -> Iterator[str]:
        seconds = {kind: self._run.time_in(kind) for kind in KINDS} | {"measuring": self._run.measuring}
        yield _stack(seconds, self._run.seconds) + '<table class="kinds">'
        for kind in sorted(seconds, key=lambda kind: -seconds[kind]):
            if seconds[kind] >= LEAST_SHARE * self._run.seconds:
                what = f'{_chip(kind)} <span class="soft">{KINDS[kind][1]}</span>'
                yield f"<tr>{self._figures(seconds[kind])}<td>{what}</td></tr>"
        yield "</table>"

    def advice(self, advice: list[Advice]) -> Iterator[str]:
        if not advice:
            yield "<p>The measurements support no advice. The slowest lines are below.</p>"
        for title, finding, remedy, rows, seconds in advice:
            yield f'<article><h3>{title} <span class="soft">{self._share(seconds)} of&nbsp;the&nbsp;run</span></h3>'
            yield f"<p>{prose(finding)}</p>"
            yield from _quoted(sorted(row.statement.line for row in rows[:MAX_QUOTED]))
            yield f"{more(len(rows) - MAX_QUOTED, 'line')}<p>{prose(remedy)}</p></article>"

    def lines(self) -> Iterator[str]:
        run = self._run
        rows = [row for row in run.rows[:MAX_ROWS] if row.total >= LEAST_SHARE * run.seconds]
        yield "<p class=\"soft\">A line's time leaves out the script's own functions that it calls. "
        yield "Only the main thread is timed. "
        yield "A kernel's time is shared among its lines by their estimated work.</p>"
        yield '<table class="lines">'
        for row in rows:
            line = row.statement.line
            source = "Reading and rewriting the script" if line == NOWHERE else statement(line)
            facts = "".join(f"<span>{fact}</span>" for fact in self._facts(row))
            yield f'<tr>{self._figures(row.total)}<td>{source}<div class="facts">{facts}</div>'
            yield f"{_stack(row.seconds, run.rows[0].total)}</td></tr>"
        rest = run.rows[len(rows) :]
        others = {counted(len(rest), "other line"): sum(row.total for row in rest), "Measuring": run.measuring}
        yield from (f"<tr>{self._figures(each)}<td>{name}</td></tr>" for name, each in others.items() if each)
        yield "</table>"

    def _facts(self, row: Row) -> Iterator[str]:
        line, account = row.statement.line, row.statement.account
        if line != NOWHERE:
            yield _place(line)
        if account.count > 1:
            yield f"ran {words.repeats(account.count)}"
        kinds = [kind for kind in KINDS if row.seconds.get(kind, 0) >= row.total / 20]
        for kind in sorted(kinds, key=lambda kind: -row.seconds[kind]):
            yield _chip(kind) + f" {words.duration(row.seconds[kind])}" * (len(kinds) > 1)
        if "small" in kinds and account.largest_bytes:
            yield f"arrays of up to {format_bytes(account.largest_bytes)}"
        plans = [self._numbers[plan] for plan in row.plans if plan in self._numbers]
        yield from (f'<a href="#plan-{number}">plan {number}</a>' for number in plans[:MAX_LINKS])

    def fallbacks(self) -> Iterator[str]:
        rows = sorted((row for row in self._run.rows if row.fallbacks), key=lambda row: -row.seconds["fallback"])
        if rows:
            yield '<table class="lines">'
            for row in rows[:MAX_ROWS]:
                facts = f"<span>{_place(row.statement.line)}</span><span>{prose(tally(row.fallbacks))}</span>"
                yield f"<tr>{self._figures(row.seconds['fallback'])}<td>{statement(row.statement.line)}"
                yield f'<div class="facts">{facts}</div></td></tr>'
            yield "</table>" + more(len(rows) - MAX_ROWS, "line")

    def plans(self) -> Iterator[str]:
        if not self._run.plans:
            yield "<p>Nothing. lazyarr fuses expressions of several operations on large arrays.</p>"
        for plan, number in self._numbers.items():
            count = plan.planned_runs + plan.unfused_runs
            facts = f"{shown(words.places(plan.lines))} · ran {words.repeats(count)} · {words.duration(plan.total)}"
            yield f"<details{' open' * (number <= OPEN_PLANS)}><summary>Plan {number} "
            yield f'<span class="soft">{facts}</span></summary><div id="plan-{number}">'
            yield f"<p>{shown(' '.join(_story(plan)))}</p>"
            yield from _quoted(plan.lines[:MAX_ROWS])
            yield more(len(plan.lines) - MAX_ROWS, "line")
            yield from self._steps(plan.outline) if plan.outline else ()
            yield "</div></details>"
        yield more(len(self._run.plans) - MAX_PLANS, "plan")

    def _steps(self, outline: Outline) -> Iterator[str]:
        yield '<table class="lines">'
        for first, members in outline.groups.members.items():
            step = outline.steps[first]
            kind = words.listed(outline.steps[number].kind for number in members) + words.times(len(members))
            calls = words.listed((call for number in members for call in outline.calls(number)), 8)
            reason = words.listed((reason_for(outline.plan, step, value) for value in step.outputs), 2)
            place = words.places(line for number in members for line in outline.lines(number))
            facts = place, f"moves {format_bytes(outline.moved(members))} a run", f"why it ends: {reason}"
            yield f"<tr>{self._figures(outline.time(members))}<td><b>{kind}</b>: {shown(calls)}"
            yield f'<div class="facts">{"".join(f"<span>{shown(fact)}</span>" for fact in facts)}</div></td></tr>'
        yield "</table>"

    def _figures(self, seconds: float) -> str:
        return (
            f'<td class="number"><b>{self._share(seconds)}</b> <span class="soft">{words.duration(seconds)}</span></td>'
        )

    def _share(self, seconds: float) -> str:
        return f"{seconds / self._run.seconds:.1%}"


def tally(fallbacks: Counter[str]) -> str:
    return words.listed(f"`{name}` {words.repeats(count)}" for name, count in fallbacks.most_common())


def _story(plan: Evaluation) -> Iterator[str]:
    if plan.outline:
        steps = Counter(step.kind for step in plan.outline.plan.steps)
        kinds = (counted(count, kind if kind == "kernel" else f"{kind} step") for kind, count in steps.items())
        yield f"{counted(operation_count(plan.outline.plan), 'operation')} → {', '.join(kinds)}."
        if plan.changes > USUAL_FORMS:
            yield f"Its form changed {words.repeats(plan.changes - 1)}, as with shapes or a loop's length; this is one."
        if plan.unfused_runs:
            yield f"It ran unfused {words.repeats(plan.unfused_runs)}."
        if starting := sum(each for (_, kind), each in plan.seconds.items() if kind in ("plan", "compile")):
            yield f"Preparing and compiling its kernels took {words.duration(starting)} of its time."
    else:
        yield f"It only ran unfused: {words.tallied(plan.calls, 8) or 'a copy'}."
    if not plan.total:
        yield "It ran in another thread."
    elif plan.trigger != NOWHERE and words.first_of(plan.trigger) not in plan.lines:
        yield f"Its result was first needed at {words.places([plan.trigger])}."


def _quoted(lines: Iterable[words.Line]) -> Iterator[str]:
    yield '<table class="source">'
    yield from (f"<tr><th>{_place(line)}</th><td>{statement(line)}</td></tr>" for line in lines if line != NOWHERE)
    yield "</table>"


def _place(line: words.Line) -> str:
    return f'<span title="{shown(line[0])}">{shown(os.path.basename(line[0]))}:{numbers(line)}</span>'


def _chip(kind: str) -> str:
    return f'<span class="chip"><i class="{kind}"></i>{KINDS[kind][0]}</span>'


def _stack(seconds: dict[str, float], whole: float) -> str:
    kinds = sorted(seconds, key=lambda kind: -seconds[kind])
    parts = (f'<i class="{kind}" style="width:{seconds[kind] / whole:.2%}"></i>' for kind in kinds if seconds[kind])
    return f'<div class="stack" aria-hidden="true">{"".join(parts)}</div>'
