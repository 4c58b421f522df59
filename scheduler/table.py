"""A plan as a table for people to read."""

from __future__ import annotations

import os
import reprlib
from collections import Counter
from collections.abc import Container, Sequence
from html import escape
from typing import TYPE_CHECKING, Any, cast

from lazyarr.scheduler.primitives import Source, View
from lazyarr.scheduler.program import RESULT

if TYPE_CHECKING:
    from lazyarr.scheduler.plan import Plan, Step, Transfer

HEADINGS = ("step", "kind", "operations", "reads", "stores", "bytes", "live", "line", "ends here because")
CALLS_SHOWN = 5
MAX_ROWS = 200
NO_FORMULAS = "tex2jax_ignore mathjax_ignore"  # classes that keep a notebook from reading "$" as TeX

Row = tuple[str, ...]


def format_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.1f} TiB"


def described(given: Any) -> str:
    """For an error, which should not compute an array to show it."""
    return f"an array of shape {given.shape}" if getattr(given, "ndim", 0) else reprlib.repr(given)


def table(plan: Plan) -> str:
    rows = _all_rows(plan)
    return "\n".join([*headlines(plan), *(["", *padded([HEADINGS, *rows])] if rows else []), *_left_out(plan)])


def html_table(plan: Plan) -> str:
    head, tail = ("<br>".join(map(escape, lines)) for lines in (headlines(plan), _left_out(plan)))
    rows = html_rows(HEADINGS, _all_rows(plan)) if plan.steps else ""
    return f'<div class="{NO_FORMULAS}"><p>{head}</p>{rows}{tail}</div>'


def padded(rows: Sequence[Row], right: Container[int] = ()) -> list[str]:
    """`right` has the columns that are aligned so."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{'>' if place in right else '<'}{width}" for place, width in enumerate(widths)]
    return ["  ".join(map(format, row, formats)).rstrip() for row in rows]


def html_rows(headings: Row, rows: Sequence[Row], right: Container[int] = ()) -> str:
    def line(tag: str, cells: Row) -> str:
        sides = ("right" if place in right else "left" for place in range(len(cells)))
        pairs = zip(sides, map(escape, cells), strict=True)
        return "<tr>" + "".join(f'<{tag} style="text-align:{side}">{text}</{tag}>' for side, text in pairs) + "</tr>"

    return (
        f"<table><thead>{line('th', headings)}</thead><tbody>{''.join(line('td', row) for row in rows)}</tbody></table>"
    )


def headlines(plan: Plan) -> list[str]:
    if not plan.steps:
        return ["Plan: nothing to compute"]
    kinds = ", ".join(f"{count} {kind}" for kind, count in Counter(step.kind for step in plan.steps).items())
    operations, steps = counted(operation_count(plan), "operation"), counted(len(plan.steps), "step")
    copied = format_bytes(plan.snapshot_bytes)
    return [
        f"Plan on {plan.device}: {operations} in {steps} ({kinds})",
        f"Peak memory {format_bytes(plan.peak_bytes)}; one operation at a time, {format_bytes(plan.eager_peak_bytes)}",
        *plan.passes,
        *plan.summary_of_passes.splitlines(),
        *[f"Its inputs include {copied} copied from shared memory."] * bool(plan.snapshot_bytes),
        *["This work is small: NumPy's loops will run it, and nothing will be compiled."] * plan.is_small,
    ]


def operation_count(plan: Plan) -> int:
    return sum(is_operation(plan, value) for value in range(len(plan.program.instructions)))


def kind_of(plan: Plan, step: Step) -> str:
    is_elsewhere = step.kind in ("kernel", "library") and step.runs_in != plan.runs_in
    return f"{step.kind} on {step.runs_in}" if is_elsewhere else step.kind


def reason_for(plan: Plan, step: Step, value: int) -> str:
    is_kept = step.outputs[value] == RESULT and value not in plan.asked
    return "kept, since something else still holds or needs it" if is_kept else step.outputs[value]


def distinct_inputs(plan: Plan, step: Step) -> list[int]:
    """Of those that are the same memory, the first."""
    return list({plan.twins.get(value, value): value for value in reversed(step.inputs)}.values())[::-1]


def _placement(step: Step, value: int) -> str:
    """How a stored value gets its memory, unless that is simply new."""
    replaced = next((each.replaces for each in step.memory.placements if each.value == value), None)
    if replaced is not None:
        return "in place" if replaced in step.inputs else "reusing a buffer"
    return "in a copy" if step.memory.copies_before else ""


def _all_rows(plan: Plan) -> list[Row]:
    return [row for number, step in enumerate(plan.steps[:MAX_ROWS], 1) for row in _rows(plan, number, step)]


def _left_out(plan: Plan) -> list[str]:
    return [f"... and {len(plan.steps) - MAX_ROWS} more in `.steps`"] if len(plan.steps) > MAX_ROWS else []


def _rows(plan: Plan, number: int, step: Step) -> list[Row]:
    """A row for each value that the step stores."""
    instructions = plan.program.instructions
    reads = format_bytes(sum(instructions[value].nbytes for value in distinct_inputs(plan, step)))
    head: Row = (str(number), kind_of(plan, step), _operations(plan, step), reads)
    live = format_bytes(step.memory.live_bytes)
    rows: list[Row] = []
    for value in sorted(step.outputs):
        output, site = instructions[value], plan.sites.get(value)
        stores = f"{output.dtype}{list(output.shape)}"
        if site and site.label is not None:
            stores = f"{site.label!r} {stores}"
        stores = f"{stores} {_placement(step, value)}".rstrip()
        line = os.path.basename(site.location) if site and site.file else ""
        rows.append((*head, stores, format_bytes(output.nbytes), live, line, reason_for(plan, step, value)))
        head, live = ("",) * len(head), ""
    return rows


def _operations(plan: Plan, step: Step) -> str:
    if step.kind == "transfer":
        transfer = cast("Transfer", step.work)
        return f"{transfer.source} -> {transfer.target}"
    values = [value for value in step.values if is_operation(plan, value)] or list(step.outputs)
    calls = Counter(plan.sites[value].call for value in values if value in plan.sites)
    names = list(calls)
    if len(names) > CALLS_SHOWN:
        names = [*names[: CALLS_SHOWN - 2], "...", names[-1]]
    return f"{len(values)}: {' '.join(names)}" if len(values) > 1 else " ".join(names)


def is_operation(plan: Plan, value: int) -> bool:
    return not isinstance(plan.program.instructions[value].op, Source | View)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
