"""`Profile`: where the time of a block went, by source line and as a Chrome trace."""

from __future__ import annotations

import json
import os
import threading
from collections import Counter
from dataclasses import dataclass
from html import escape
from importlib import import_module
from pathlib import Path
from time import perf_counter
from typing import Any, get_args

from lazyarr.core.callers import users_line
from lazyarr.devices import timing
from lazyarr.devices.interrupts import atomic
from lazyarr.devices.timing import Span
from lazyarr.scheduler.origin import Origin, site
from lazyarr.scheduler.table import NO_FORMULAS, counted, html_rows, padded
from lazyarr.viz import costs, words

KINDS = get_args(timing.Kind)
HEADINGS = ("line", "total ms", *KINDS, "evals", "source")
MAX_EVENTS = 200_000  # in a trace; the table counts every one
MAX_ROWS = 30
STARTED_FIRST = "lazyarr.scheduler.planner", "lazyarr.devices.cpu.launcher"  # or some line would be blamed for them


@dataclass
class Line:
    """The time that one source line caused.

    - `file`, `line`, `source`: where it is, and its text.
    - `plan`, `compile`, `run`, `fallback`, `transfer`, `total`: seconds.
    - `evals`: how many evaluations it set off.
    """

    file: str
    line: int
    source: str
    plan: float = 0.0
    compile: float = 0.0
    run: float = 0.0
    fallback: float = 0.0
    transfer: float = 0.0
    evals: int = 0

    @property
    def total(self) -> float:
        return self.plan + self.compile + self.run + self.fallback + self.transfer


class Profile:
    """What `lazyarr.profile()` gives. It hears every thread. Print it for a table; `seconds` is its block's time."""

    def __init__(self) -> None:
        self.seconds, self._began = 0.0, 0.0
        self._lines: dict[words.Line, Line] = {}
        self._events: list[dict[str, Any]] = []
        self._threads: dict[int, str] = {}
        self._lock = threading.Lock()

    def __enter__(self) -> Profile:
        if self._heard in timing.listeners:
            raise RuntimeError("profile: this one is running already; make another to nest them")
        for module in STARTED_FIRST:
            import_module(module)
        self._began = perf_counter() - self.seconds
        timing.listeners.append(self._heard)
        return self

    def __exit__(self, *failure: object) -> None:
        timing.listeners.remove(self._heard)
        self.seconds = perf_counter() - self._began

    @property
    def lines(self) -> list[Line]:
        """A list of `Line`s, the slowest first."""
        with atomic(), self._lock:
            return sorted(self._lines.values(), key=lambda line: -line.total)

    def trace(self, path: str | os.PathLike[str]) -> None:
        """Write a JSON file at `path`, for Perfetto or `chrome://tracing`."""
        with atomic(), self._lock:
            head = {"ph": "M", "name": "thread_name", "pid": os.getpid()}
            names = [{**head, "tid": thread, "args": {"name": name}} for thread, name in self._threads.items()]
            text = json.dumps({"traceEvents": names + self._events, "displayTimeUnit": "ms"})
        Path(path).expanduser().write_text(text, "utf-8")

    def table(self, rows: int | None = MAX_ROWS) -> str:
        """The text of a table of the slowest `rows` lines; with None, of all of them."""
        return "\n".join([self._headline(), *padded([HEADINGS, *self._rows(rows)], right=range(1, len(HEADINGS) - 1))])

    def __repr__(self) -> str:
        return self.table()

    def _repr_html_(self) -> str:
        rows = html_rows(HEADINGS, self._rows(MAX_ROWS), right=range(1, len(HEADINGS) - 1))
        return f'<div class="{NO_FORMULAS}"><p>{escape(self._headline())}</p>{rows}</div>'

    def _headline(self) -> str:
        lines = self.lines
        evals, total = counted(sum(line.evals for line in lines), "eval"), sum(line.total for line in lines)
        head, rest = f"Profile: {words.duration(total)} in {evals} and any fallbacks", self.seconds - total
        return head + f"; {words.duration(max(rest, 0))} more in recording, small work and other Python" * (rest > 0)

    def _rows(self, most: int | None) -> list[tuple[str, ...]]:
        def row(name: str, lines: list[Line], source: str) -> tuple[str, ...]:
            seconds = (sum(getattr(line, kind) for line in lines) for kind in ("total", *KINDS))
            figures = (f"{each * 1e3:.2f}" if each else "" for each in seconds)
            return name, *figures, str(sum(line.evals for line in lines) or ""), words.printable(source, 80)

        lines = self.lines
        shown, rest = lines[:most], lines[len(lines[:most]) :]
        rows = [row(words.printable(words.places([(x.file, x.line)])) or "?", [x], x.source) for x in shown]
        return [*rows, *[row(f"{len(rest)} more", rest, "")] * bool(rest), row("all", lines, "")]

    def _heard(self, span: Span) -> None:
        shares, thread = _shares(span), threading.current_thread()
        total, is_eval = sum(shares.values()), span.name == "eval" and bool(span.origins)
        with atomic(), self._lock:
            for place, share in shares.items():
                if place not in self._lines:
                    self._lines[place] = Line(*place, words.source_of(place).strip())
                line = self._lines[place]
                setattr(line, span.kind, getattr(line, span.kind) + span.own_seconds * share / total)
                line.evals += is_eval
            if len(self._events) < MAX_EVENTS:
                self._threads[thread.ident or 0] = thread.name
                self._events.append(self._event(span, shares, thread.ident))

    def _event(self, span: Span, shares: Counter[words.Line], thread: int | None) -> dict[str, Any]:
        name, details = span.name, dict[str, Any](lines=[f"{file}:{line}" for file, line in sorted(shares)])
        if span.step:
            name += ": " + words.listed(origin[2] for origin, _ in _operations(span))
            details["bytes"] = costs.traffic(*span.step).total
        times = {"ts": (span.began - self._began) * 1e6, "dur": span.seconds * 1e6}
        return {"ph": "X", "name": name, "cat": span.kind, "pid": os.getpid(), "tid": thread, **times, "args": details}


def _shares(span: Span) -> Counter[words.Line]:
    """A step, and what it compiles or moves, goes to the lines of its operations by their estimated work.

    All else goes to the line that is running; or in a thread of lazyarr's own, to that of the result.
    """
    shares = Counter[words.Line]()
    for origin, work in _operations(step_around(span) or span):
        shares[words.line_of(site(origin))] += work
    running = None if shares else users_line() or next(filter(None, reversed(span.origins)), None)
    return shares or Counter([words.line_of(site(running))])


def step_around(span: Span | None) -> Span | None:
    """The span of the step that this one is a part of, unless the user's code lies between."""
    while span and not span.step and span.name != "eval":
        span = span.parent
    return span if span and span.step else None


def _operations(span: Span) -> list[tuple[Origin, int]]:
    if not span.step or not span.parent or not span.parent.origins:
        return []
    (plan, step), origins = span.step, span.parent.origins
    weighed = [(origins[value], costs.work(plan.program.instructions, value)) for value in step.values]
    found = [(origin, work) for origin, work in weighed if origin and work]
    return found or [(origin, 1) for origin, _ in weighed if origin]
