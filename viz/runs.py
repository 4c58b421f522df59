"""`Run`: what the core's stopwatch has measured of a script, by line and by plan."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from timeit import Timer
from typing import Any

from lazyarr.core import Account, Batch, Stopwatch, marker
from lazyarr.scheduler.origin import is_users_file, site
from lazyarr.scheduler.primitives import INPUT, Source, View
from lazyarr.scheduler.program import Instruction
from lazyarr.viz import costs, words
from lazyarr.viz.outline import Outline

MAX_STEPS = 12  # rows of one plan
NOWHERE = "", 0

# A small call takes no longer, or its statement's time is that of something else.
SMALL_CALL_SECONDS, SMALL_BYTE_SECONDS = 50e-6, 2e-9
RECORDING_SECONDS = 2e-3  # likewise, for one run of a statement with lazy work

Seconds = defaultdict[Any, float]


@dataclass
class Statement:
    """One that `is_arithmetic` has several operators and calls nothing."""

    line: words.Line
    is_import: bool = False
    is_arithmetic: bool = False
    is_rewritten: bool = False
    uses_lambda: bool = False  # one of several operations
    account: Account = field(default_factory=Account)


@dataclass
class Row:
    """All of one statement. `seconds` go by kind; `fallbacks` count calls by name."""

    statement: Statement
    seconds: Seconds = field(default_factory=lambda: Seconds(float))
    fallbacks: Counter[str] = field(default_factory=Counter)
    plans: list[Evaluation] = field(default_factory=list)

    @property
    def total(self) -> float:
        return sum(self.seconds.values())


class Evaluation:
    """The same work of the same lines, however often it ran. It has an `outline` if that was ever by a plan.

    Its `seconds` go by line and kind, and its `fallbacks` by line and name.
    """

    def __init__(self, batch: Batch, trigger: words.Line) -> None:
        self.trigger, self.seconds, self.fallbacks = trigger, Seconds(float), Counter[tuple[words.Line, str]]()
        self.planned_runs, self.unfused_runs, self.changes = batch.planned.count, batch.unplanned.count, batch.changes
        self._sites = {value: site(origin, label) for value, (origin, label, *_) in enumerate(batch.operations)}
        self._work = [_work(*each[2:]) for each in batch.operations]
        self._values = [value for value, each in enumerate(batch.operations) if not isinstance(each[2], Source | View)]
        self.calls = [self._sites[value].call for value in self._values]
        self.key = frozenset((self._line_of(value), _name_of(batch.operations[value][2])) for value in self._values)
        self.outline = self._outlined(batch) if batch.plan else None
        self._share(self._values, "unfused", batch.unplanned.nanoseconds / 1e9)
        for (kind, name), part in batch.planned.parts.items():
            self._share(self._values, _kind_of(kind, name), part.nanoseconds / 1e9)

    @property
    def total(self) -> float:
        return sum(self.seconds.values())

    @property
    def lines(self) -> list[words.Line]:
        return sorted({line for line, _ in self.seconds})

    def absorb(self, other: Evaluation) -> None:
        """Python moves a call to another instruction as it warms up, which makes a second batch."""
        for place, seconds in other.seconds.items():
            self.seconds[place] += seconds
        self.fallbacks += other.fallbacks
        self.planned_runs += other.planned_runs
        self.unfused_runs += other.unfused_runs
        self.changes += max(other.changes - 1, 0)
        if self.outline and other.outline:
            factor = 1 + other.outline.time(other.outline.steps) / (self.outline.time(self.outline.steps) or 1)
            self.outline.seconds |= {number: seconds * factor for number, seconds in self.outline.seconds.items()}

    def _outlined(self, batch: Batch) -> Outline:
        """The time of the batch's other plans is shared as that of the one which stands for them."""
        plan = batch.plan
        asked = frozenset(plan.stands_for[value] for value in plan.program.results)
        outline = Outline(replace(plan, sites=self._sites, asked=asked), MAX_STEPS)
        measured = {number: batch.steps[id(step)].nanoseconds for number, step in outline.steps.items()}
        scale = (1 + batch.planned.nanoseconds / (sum(measured.values()) or 1)) / 1e9
        for number, step in outline.steps.items():
            outline.seconds[number] = measured[number] * scale
            self._share(outline.operations(number), _kind_of(step.kind), outline.seconds[number])
            if step.kind == "host":
                line = words.first_of(self._line_of(outline.operations(number)[0]))
                self.fallbacks[line, words.listed(outline.calls(number))] += batch.planned.count
        return outline

    def _share(self, values: list[int], kind: str, seconds: float) -> None:
        """By estimated work."""
        work = Counter[words.Line]()
        for value in values:
            work[self._line_of(value)] += self._work[value] or 1
        for line, amount in (work or {self.trigger: 1}).items():
            self.seconds[words.first_of(line), kind] += seconds * amount / (work.total() or 1)

    def _line_of(self, value: int) -> words.Line:
        place = self._sites[value]
        return words.line_of(place) if place.file and is_users_file(place.file) else self.trigger


def _name_of(op: Any) -> object:
    return getattr(op, "name", type(op))


def _work(op: Any, shape: Any, dtype: Any, operands: list[Any]) -> int:
    instructions = [Instruction(INPUT, each, dtype, ()) for each in operands]
    return costs.work([*instructions, Instruction(op, shape, dtype, tuple(range(len(operands))))], len(operands))


def _kind_of(kind: str, name: str = "") -> str:
    """Of a span or a step."""
    return name if kind == "run" else "fallback" if kind == "host" else kind


class Run:
    """Its `rows` and `plans` come slowest first. With the seconds of `measuring`, the rows add up to `seconds`."""

    def __init__(self, stopwatch: Stopwatch, statements: list[Statement]) -> None:
        self.measuring, self._reading = 0.0, _cost_of_a_reading()
        statements = [Statement(NOWHERE, account=stopwatch.outside), *statements]
        line_of = {each.account: each.line for each in statements}
        plans: dict[object, Evaluation] = {}
        for batch in sorted(stopwatch.batches.values(), key=lambda batch: -batch.planned.count):
            new = Evaluation(batch, line_of.get(batch.trigger, NOWHERE))
            if (first := plans.setdefault(new.key, new)) is not new:
                first.absorb(new)
        self.plans = sorted(plans.values(), key=lambda plan: -plan.total)
        self._rows: dict[words.Line, Row] = {}
        for statement in sorted(statements, key=lambda each: -each.account.nanoseconds):
            self._rows.setdefault(words.first_of(statement.line), Row(statement))
        for plan in self.plans:
            self._add_plan(plan)
        for statement in statements:
            self._add_statement(statement)
        self.rows = sorted((row for row in self._rows.values() if row.total), key=lambda row: -row.total)
        self.seconds = self.measuring + sum(row.total for row in self.rows)

    def time_in(self, kind: str) -> float:
        return sum(row.seconds.get(kind, 0) for row in self.rows)

    def _add_plan(self, plan: Evaluation) -> None:
        for (line, kind), seconds in plan.seconds.items():
            self._rows.setdefault(line, Row(Statement(line))).seconds[kind] += seconds
        for line in plan.lines:
            self._rows[line].plans.append(plan)
        for (line, name), count in plan.fallbacks.items():
            self._rows[line].fallbacks[name] += count

    def _add_statement(self, statement: Statement) -> None:
        account, row = statement.account, self._rows[words.first_of(statement.line)]
        measuring = min(account.readings * self._reading, account.nanoseconds / 1e9)
        seconds = account.nanoseconds / 1e9 - measuring
        row.seconds[_own_kind(statement, seconds, bool(row.plans))] += seconds
        self.measuring += measuring
        for (kind, name), part in account.parts.items():
            row.seconds[_kind_of(kind, name)] += part.nanoseconds / 1e9
            if kind == "fallback":
                row.fallbacks[name] += part.count


def _own_kind(statement: Statement, seconds: float, has_lazy_work: bool) -> str:
    """Of the time that no hook has claimed."""
    account = statement.account
    if statement.is_import:
        return "import"
    if has_lazy_work:
        return "recording" if seconds < account.count * RECORDING_SECONDS else "python"
    most = account.small_calls * (SMALL_CALL_SECONDS + account.largest_bytes * SMALL_BYTE_SECONDS)
    return "small" if seconds < most else "python"


def _cost_of_a_reading() -> float:
    """The seconds that one mark adds to its statement."""
    count = 2000
    with Stopwatch():
        marked, plain = (Timer(code, globals={"mark": marker(Account())}).repeat(5, count) for code in ("mark()", "0"))
    return max(min(marked) - min(plain), 0) / count
