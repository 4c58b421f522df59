"""A plan: steps over numbered slots. It is picklable, and holds no node and no data."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from lazyarr.scheduler.group import Operand
from lazyarr.scheduler.kernel import Launch
from lazyarr.scheduler.memory import Memory
from lazyarr.scheduler.origin import Site
from lazyarr.scheduler.primitives import Primitive
from lazyarr.scheduler.program import Program
from lazyarr.scheduler.table import html_table, table


class Call(NamedTuple):
    """One primitive, run by a library or by NumPy. An update's base is its output's buffer."""

    op: Primitive
    operands: tuple[Operand, ...]
    output: int


class Transfer(NamedTuple):
    """A copy of a value from one memory to another. One of the two is the host's."""

    value: int
    source: str
    target: str


@dataclass(frozen=True)
class Step:
    """One step of a plan. Its `kind` is "kernel", "library", "host" or "transfer"."""

    kind: Literal["kernel", "library", "host", "transfer"]
    work: Launch | Call | Transfer
    inputs: tuple[int, ...]
    outputs: dict[int, str]  # each value that it stores, with the reason
    values: tuple[int, ...]  # all that it computes
    memory: Memory
    runs_in: str  # the memory that it writes to


@dataclass(frozen=True, repr=False)
class Plan:
    """What an `eval` would do. Print it for a table.

    - `steps`: a tuple of `Step`s, in the order that they run.
    - `peak_bytes`: the most memory at one time, which counts results and temporaries but not inputs.
    - `eager_peak_bytes`: the same for one operation at a time.
    - `passes`: a line of text for each pass, if the work would be cut into pieces. The steps are then those of the
      whole.
    """

    program: Program
    steps: tuple[Step, ...]
    stands_for: tuple[int, ...]  # the value that the steps compute for each of the program's
    peak_bytes: int
    eager_peak_bytes: int
    # The rest describe one use of the plan, and are only shown.
    device: str = ""
    runs_in: str = ""
    is_small: bool = False
    snapshot_bytes: int = 0
    sites: dict[int, Site] = field(default_factory=dict)
    scalars: dict[int, str] = field(default_factory=dict)
    offsets: dict[int, int] = field(default_factory=dict)
    twins: dict[int, int] = field(default_factory=dict)  # for an input, an earlier one in the same memory
    asked: frozenset[int] = frozenset()
    passes: tuple[str, ...] = ()
    summary_of_passes: str = ""

    def __repr__(self) -> str:
        return table(self)

    def _repr_html_(self) -> str:
        return html_table(self)
