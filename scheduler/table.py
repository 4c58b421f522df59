"""A plan as a table for people to read."""

from __future__ import annotations

import os
from collections import Counter
from typing import TYPE_CHECKING, cast

from lazyarr.scheduler.primitives import Source, View

if TYPE_CHECKING:
    from lazyarr.scheduler.plan import Plan, Step, Transfer

HEADINGS = ("step", "kind", "operations", "reads", "stores", "bytes", "live", "line", "ends here because")
CALLS_SHOWN = 5
MAX_ROWS = 200


def format_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.1f} TiB"


def table(plan: Plan) -> str:
    if not plan.steps:
        return "Plan: nothing to compute"
    kinds = ", ".join(f"{count} {kind}" for kind, count in Counter(step.kind for step in plan.steps).items())
    operations = sum(_is_operation(plan, value) for value in range(len(plan.program.instructions)))
    lines = [
        f"Plan on {plan.device}: {_count(operations, 'operation')} in {_count(len(plan.steps), 'step')} ({kinds})",
        f"Peak memory {format_bytes(plan.peak_bytes)}; one operation at a time, {format_bytes(plan.eager_peak_bytes)}",
    ]
    lines += plan.passes
    if plan.tiny:
        lines.append("This work is tiny: it will run through NumPy, and nothing will be compiled.")
    rows = [HEADINGS] + [row for n, step in enumerate(plan.steps[:MAX_ROWS], 1) for row in _rows(plan, n, step)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines += ["", *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)]
    if len(plan.steps) > MAX_ROWS:
        lines.append(f"... and {len(plan.steps) - MAX_ROWS} more in `.steps`")
    return "\n".join(lines)


def _rows(plan: Plan, number: int, step: Step) -> list[tuple[str, ...]]:
    """A row for each value that the step stores."""
    instructions = plan.program.instructions
    reads = format_bytes(sum(instructions[value].nbytes for value in step.inputs))
    is_elsewhere = step.kind in ("kernel", "library") and step.runs_in != plan.runs_in
    kind = f"{step.kind} on {step.runs_in}" if is_elsewhere else step.kind
    head: tuple[str, ...] = (str(number), kind, _operations(plan, step), reads)
    live = format_bytes(step.memory.live_bytes)
    replaced = {placement.value: placement.replaces for placement in step.memory.placements}
    rows: list[tuple[str, ...]] = []
    for value, reason in sorted(step.outputs.items()):
        output, site = instructions[value], plan.sites.get(value)
        stores = f"{output.dtype}{list(output.shape)}"
        if site and site.label is not None:
            stores = f"{site.label!r} {stores}"
        if replaced.get(value) is not None:
            stores += " in place" if replaced[value] in step.inputs else " reusing a buffer"
        elif step.memory.copies_before:
            stores += " in a copy"
        line = os.path.basename(site.location) if site else ""
        rows.append((*head, stores, format_bytes(output.nbytes), live, line, reason))
        head, live = ("",) * len(head), ""
    return rows


def _operations(plan: Plan, step: Step) -> str:
    if step.kind == "transfer":
        transfer = cast("Transfer", step.work)
        return f"{transfer.source} -> {transfer.target}"
    values = [value for value in step.values if _is_operation(plan, value)] or list(step.outputs)
    calls = Counter(plan.sites[value].call for value in values if value in plan.sites)
    names = list(calls)
    if len(names) > CALLS_SHOWN:
        names = [*names[: CALLS_SHOWN - 2], "...", names[-1]]
    return f"{len(values)}: {' '.join(names)}" if len(values) > 1 else " ".join(names)


def _is_operation(plan: Plan, value: int) -> bool:
    return not isinstance(plan.program.instructions[value].op, Source | View)


def _count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
