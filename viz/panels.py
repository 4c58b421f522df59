"""The parts of a report that are text: its totals, its list of steps, and the details of each."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator
from html import escape
from itertools import groupby

from lazyarr.devices import registry
from lazyarr.scheduler.kernel import Launch
from lazyarr.scheduler.program import HOST
from lazyarr.scheduler.table import (
    counted,
    distinct_inputs,
    format_bytes,
    html_rows,
    kind_of,
    operation_count,
    reason_for,
)
from lazyarr.viz import costs, loops, words
from lazyarr.viz.document import Tile, bar, more, numbers, shown, statement
from lazyarr.viz.outline import Outline
from lazyarr.viz.plan_picture import heading

MAX_SOURCE_LINES = 60
MAX_CODE_LINES = 1500
MAX_VALUES = 12

KINDS = {
    "library": "A routine that is called, and never fused.",
    "host": "One operation run by NumPy, since the device has no kernel for it.",
    "transfer": "A copy between memories.",
}


def totals(outline: Outline) -> list[Tile]:
    plan = outline.plan
    if not plan.steps:
        return [Tile("Fusion", "Nothing left to compute", "these arrays are stored")]
    moved = outline.moved(outline.steps)
    kinds = Counter(step.kind for step in plan.steps)
    others = ", ".join(counted(count, f"{kind} step") for kind, count in kinds.items() if kind != "kernel")
    fused = f"{counted(operation_count(plan), 'operation')} → {counted(kinds['kernel'], 'kernel')}"
    tiles = [
        Tile("Fusion", fused, f"and {others}" if others else f"on {plan.device}"),
        _against_eager("Bytes moved", moved, costs.eager_traffic(plan.program.instructions)),
        _against_eager("Peak memory, without inputs", plan.peak_bytes, plan.eager_peak_bytes),
    ]
    if seconds := sum(outline.seconds.values()):
        compiling = sum(outline.compile_seconds.values())
        note = f"and {words.duration(compiling)} to compile" if compiling else "with nothing to compile"
        tiles.append(Tile("Time", "{} · {} GB/s".format(*_timed(moved, seconds)), note))
    return tiles


def _against_eager(name: str, planned: int, eager: int) -> Tile:
    share = f"{planned / eager:.0%}" if planned * 100 >= eager > 0 else "under 1%"
    note = f"{share} of eager's {format_bytes(eager)}" if eager else "eager has none"
    return Tile(name, format_bytes(planned), note, planned / eager if eager else None)


def weights(outline: Outline) -> dict[int, float]:
    """Of each group: its time if that was measured, and otherwise the bytes that it moves."""
    return {
        first: outline.time(members) if outline.seconds else outline.moved(members)
        for first, members in outline.groups.members.items()
    }


def step_list(outline: Outline) -> str:
    weighed, rows = weights(outline), []
    for first, members in outline.groups.members.items():
        moved, share = outline.moved(members), weighed[first] / (sum(weighed.values()) or 1)
        seconds, kind = outline.time(members), kind_of(outline.plan, outline.steps[first])
        cells = [
            f"<td><button>{first}</button></td>",
            f"<td>{shown(kind + words.times(len(members)))}</td>",
            f'<td class="calls">{shown(words.listed(outline.calls(first)))}</td>',
            f'<td class="number">{format_bytes(moved)}</td>',
        ]
        if outline.seconds:
            cells += [f'<td class="number">{text}</td>' for text in _timed(moved, seconds)]
        rows.append(f'<tr data-step="{first}">{"".join(cells)}<td class="share">{bar(share)}{share:.0%}</td></tr>')
    figures = "".join(f'<th class="number">{x}</th>' for x in ("Moves", *("Time", "GB/s") * bool(outline.seconds)))
    shared = "time" if outline.seconds else "bytes"
    head = f'<th>Step</th><th>Kind</th><th>Calls</th>{figures}<th class="share">Of all {shared}</th>'
    return f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(rows)}</tbody></table>"


def _timed(nbytes: int, seconds: float) -> tuple[str, str]:
    return (words.duration(seconds), f"{nbytes / seconds / 1e9:.1f}") if seconds else ("", "")


def details(outline: Outline) -> str:
    return "".join(
        f'<section id="step-{first}" hidden>{"".join(_details(outline, members))}</section>'
        for first, members in outline.groups.members.items()
    )


def _details(outline: Outline, members: list[int]) -> Iterator[str]:
    first, step, traffic = members[0], outline.steps[members[0]], outline.traffic[members[0]]
    yield f'<div class="searched"><h2>Step{"s" * (len(members) > 1)} {shown(heading(outline, members))}</h2>'
    notes = [
        KINDS.get(step.kind),
        len(members) > 1 and f"The source lines are of all {len(members)}; the rest is about step {first}.",
    ]
    if compiling := sum(outline.compile_seconds.get(number, 0) for number in members):
        notes.append(f"Compiling took {words.duration(compiling)} more.")
    yield f'<p class="soft">{" ".join(note for note in notes if note)}</p>'
    yield from _source(outline, members)
    if labels := words.listed((label for number in members for label in outline.labels(number)), MAX_VALUES):
        yield f"<h3>Labels</h3><p>{shown(labels)}</p>"
    yield "<h3>Why it ends here</h3><ul>"
    for value in list(step.outputs)[:MAX_VALUES]:
        reason = reason_for(outline.plan, step, value)
        facts = f"{outline.type(value)}, {format_bytes(traffic.writes.get(value, traffic.total))}"
        place = words.places([words.line_of(outline.site(value))])
        yield f"<li><b>{shown(outline.title(value))}</b>: {shown(reason)}{shown(f' ({place})') * bool(place)}"
        yield f'<br><span class="soft">{shown(facts)}; {shown(outline.placement(first, value))}</span></li>'
    yield "</ul>" + more(len(step.outputs) - MAX_VALUES, "value")
    if inputs := distinct_inputs(outline.plan, step):
        reads = [
            (outline.title(v), outline.type(v), format_bytes(traffic.reads[v]), _maker(outline, first, v))
            for v in inputs[:MAX_VALUES]
        ]
        yield "<h3>Reads</h3>" + html_rows(
            ("Value", "Type", "Bytes", "From"), [tuple(map(words.printable, row)) for row in reads]
        )
        yield more(len(inputs) - MAX_VALUES, "value")
    yield "<span hidden>{}</span></div>".format("\n".join(map(shown, dict.fromkeys(_search_terms(outline, members)))))
    if isinstance(step.work, Launch):
        yield _code("As loops", loops.as_python(outline, step.work), is_open=True)
        device = registry.owner(step.runs_in) if step.runs_in != HOST else registry.get(_host_device(outline))
        if source := device.source(step.work):
            yield _code(*source, is_open=False)


def _search_terms(outline: Outline, members: list[int]) -> Iterator[str]:
    """The details leave out most of these, above all for the later steps of a fold."""
    yield ""
    for number in members:
        step = outline.steps[number]
        yield from (f"step {number}", *outline.calls(number), *outline.labels(number))
        yield from (outline.names[value] for value in step.outputs)
        yield from (reason_for(outline.plan, step, value) for value in step.outputs)
    for line in sorted({line for number in members for line in outline.lines(number)}):
        yield from (words.places([(line[0], number)]) for number in words.statement_of(line))
        yield from words.statement_source(line)


def _host_device(outline: Outline) -> str:
    return outline.plan.device if registry.get(outline.plan.device).memory == HOST else "cpu"


def _maker(outline: Outline, number: int, value: int) -> str:
    return f"step {outline.makers[number, value]}" if (number, value) in outline.makers else "an input"


def _source(outline: Outline, members: list[int]) -> Iterator[str]:
    """Each statement, with its share of the estimated work."""
    by_line, work = Counter[words.Line](), Counter[words.Line]()
    for value in (value for number in members for value in outline.operations(number)):
        if (site := outline.site(value)).file:
            by_line[words.line_of(site)] += costs.work(outline.plan.program.instructions, value)
    for line, amount in by_line.items():
        work[words.first_of(line)] += amount
    total, lines = work.total() or 1, sorted(line for line, _ in work.most_common(MAX_SOURCE_LINES))
    for file, own in groupby(lines, lambda line: line[0]):
        yield f'<h3 title="{shown(file)}">Source: {shown(os.path.basename(file))}</h3><table class="source">'
        for line in own:
            share = f'<td class="number soft" title="of the estimated work">{work[line] / total:.0%}</td>'
            yield f"<tr><th>{numbers(line)}</th><td>{statement(line)}</td>{share * (len(lines) > 1)}</tr>"
        yield "</table>"
    yield more(len(work) - len(lines), "line")


def _code(title: str, text: str, is_open: bool) -> str:
    lines = text.splitlines()
    body = escape("\n".join(lines[:MAX_CODE_LINES]))
    return (
        f"<details{' open' * is_open}><summary>{shown(title)}</summary>"
        f'<pre tabindex="0">{body}</pre>{more(len(lines) - MAX_CODE_LINES, "line")}</details>'
    )
