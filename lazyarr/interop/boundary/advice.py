"""What to change in a script. Each rule names the lines that its evidence is from, and what it cannot know."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator

from lazyarr.core import SMALL
from lazyarr.devices import counters
from lazyarr.interop.boundary.steps import REPEATED_BYTES
from lazyarr.scheduler.table import counted, format_bytes
from lazyarr.viz import words
from lazyarr.viz.run_page import Advice, tally
from lazyarr.viz.runs import Row, Run

LEAST_SHARE, LEAST_SECONDS = 0.1, 0.02  # of what is worth a word
MANY_RUNS, MANY_PLANS = 1000, 16
BRIEF, SLOW = 30e-6, 200e-6  # seconds of one run of a statement
MEDIUM_BYTES = 16 * SMALL  # over this, no dtype's array is small work

COLUMNS = "If the operands are columns of one pandas frame, compute with their `.to_numpy()`."


def on(run: Run) -> list[Advice]:
    """The weightiest first."""
    rules = _brief_lines, _medium_arrays, _missed_arithmetic, _lambdas, _fallbacks, _copies, _new_plans, _compiling
    least = max(LEAST_SHARE * run.seconds, LEAST_SECONDS)
    return sorted((x for rule in rules for x in rule(run) if x.seconds >= least), key=lambda x: -x.seconds)


def _having(run: Run, kinds: tuple[str, ...], holds: Callable[[Row], object] = bool) -> tuple[list[Row], float]:
    """The rows with time of those kinds, the slowest first, and that time."""
    seconds = [(sum(row.seconds.get(kind, 0) for kind in kinds), row) for row in run.rows if holds(row)]
    return [row for each, row in sorted(seconds, key=lambda pair: -pair[0]) if each], sum(each for each, _ in seconds)


def _each(row: Row) -> float:
    return row.total / max(row.statement.account.count, 1)


def _brief_lines(run: Run) -> Iterator[Advice]:
    def is_brief(row: Row) -> bool:
        account = row.statement.account
        is_small = account.largest_bytes <= MEDIUM_BYTES and not row.plans
        return is_small and account.count >= MANY_RUNS and _each(row) < BRIEF

    rows, seconds = _having(run, ("python", "small"), is_brief)
    if rows:
        count = sum(row.statement.account.count for row in rows)
        yield Advice(
            "Many brief steps",
            f"These lines ran {words.repeats(count)} in all, for {words.duration(seconds / count)} on average. "
            "Work in such small pieces is not fused.",
            "If the rounds of the loop do not depend on each other, make them an axis of one array. If they do, and "
            "they only compute with numbers, put the loop in a function under `@numba.njit`.",
            rows,
            seconds,
        )


def _medium_arrays(run: Run) -> Iterator[Advice]:
    rows, seconds = _having(
        run, ("small",), lambda row: MEDIUM_BYTES < row.statement.account.largest_bytes < REPEATED_BYTES
    )
    if rows:
        largest = format_bytes(max(row.statement.account.largest_bytes for row in rows))
        yield Advice(
            "Arrays too small for this way in",
            f"NumPy ran these lines one operation at a time, on arrays of up to {largest}. "
            f"`lazyarr script` fuses from {format_bytes(REPEATED_BYTES)}.",
            f"Try `import lazyarr as np`, which fuses arrays of over {SMALL:,} elements, also across statements.",
            rows,
            seconds,
        )


def _missed_arithmetic(run: Run) -> Iterator[Advice]:
    def is_missed(row: Row) -> bool:
        account = row.statement.account
        saw_arrays = account.largest_bytes or account.small_calls or row.plans or row.fallbacks
        return row.statement.is_arithmetic and not saw_arrays and _each(row) > SLOW

    yield Advice(
        "Arithmetic that was not rewritten",
        "Nothing in the source shows that these lines work on arrays, so they were left as they are.",
        f"If they do, on {format_bytes(REPEATED_BYTES)} or more, annotate an operand's parameter as `np.ndarray`, or "
        f"write `x = np.asarray(x)` before the line. {COLUMNS}",
        *_having(run, ("python",), lambda row: is_missed(row) and not row.statement.is_rewritten),
    )
    yield Advice(
        "Arithmetic on other objects",
        "The operands of these lines were not NumPy's plain arrays, so nothing could be fused.",
        COLUMNS,
        *_having(run, ("python",), lambda row: is_missed(row) and row.statement.is_rewritten),
    )


def _lambdas(run: Run) -> Iterator[Advice]:
    yield Advice(
        "Arithmetic in a lambda",
        "These lines use a lambda, and lambdas are not rewritten.",
        f"If it works on arrays of {format_bytes(REPEATED_BYTES)} or more, define it with `def`.",
        *_having(run, ("python",), lambda row: row.statement.uses_lambda and not row.plans and _each(row) > SLOW),
    )


def _fallbacks(run: Run) -> Iterator[Advice]:
    rows, seconds = _having(run, ("fallback",))
    yield Advice(
        "Calls that fell back",
        f"NumPy ran {tally(sum((row.fallbacks for row in rows), Counter[str]()))}. Such a call takes NumPy's own time, "
        "and nothing is fused across it.",
        "Only fewer such calls, or less data for them, will help: lazyarr has no kernel for them.",
        rows,
        seconds,
    )


def _copies(run: Run) -> Iterator[Advice]:
    yield Advice(
        "Memory shared with NumPy",
        "These lines read memory that NumPy could also write to, so they had to copy or compare it.",
        "Take the data in with `lazyarr.array(data)`, a copy; or with `lazyarr.borrow(data)` if it stays unchanged. "
        "Hand it out with `x.numpy()`.",
        *_having(run, ("transfer",), lambda row: ("transfer", "shared memory") in row.statement.account.parts),
    )


def _new_plans(run: Run) -> Iterator[Advice]:
    changing = [plan for plan in run.plans if plan.changes >= MANY_PLANS]
    triggers = {words.first_of(plan.trigger) for plan in changing}

    def plans_often(row: Row) -> bool:
        counts = (part.count for (kind, _), part in row.statement.account.parts.items() if kind == "plan")
        return words.first_of(row.statement.line) in triggers and sum(counts) >= MANY_PLANS

    yield Advice(
        "Plans that keep changing",
        f"The work that these lines evaluate changed its plan {sum(plan.changes for plan in changing):,} times. "
        "A plan serves one set of operations, shapes and slices.",
        "If you can, keep them the same in each round, as with `where` in place of a selection that shrinks.",
        *_having(run, ("plan",), plans_often),
    )


def _compiling(run: Run) -> Iterator[Advice]:
    if count := counters.stats().kernels_compiled:
        yield Advice(
            "A first run",
            f"This run compiled {counted(count, 'kernel')}.",
            "Run it again before you judge its speed: kernels are kept on disk.",
            *_having(run, ("compile",)),
        )
