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
    """`outputs` maps each value that the step stores to the reason; `values` are all that it computes."""

    kind: Literal["kernel", "library", "host", "transfer"]
    work: Launch | Call | Transfer
    inputs: tuple[int, ...]
    outputs: dict[int, str]
    values: tuple[int, ...]
    memory: Memory
    runs_in: str  # the memory that it writes to


@dataclass(frozen=True, repr=False)
class Plan:
    """What an `eval` would do.

    `peak_bytes` counts results and temporaries but not inputs; `eager_peak_bytes` is the same for one
    operation at a time. `stands_for` gives the value that the steps compute for each of the program's.
    `device`, its memory `runs_in`, `tiny`, `sites`, `scalars`, `offsets` and the values that were `asked` for describe
    one use of the plan, and are only shown. So are `passes`, if the work would be cut into pieces:
    the steps are then those of the whole.
    """

    program: Program
    steps: tuple[Step, ...]
    stands_for: tuple[int, ...]
    peak_bytes: int
    eager_peak_bytes: int
    device: str = ""
    runs_in: str = ""
    tiny: bool = False
    sites: dict[int, Site] = field(default_factory=dict)
    scalars: dict[int, str] = field(default_factory=dict)
    offsets: dict[int, int] = field(default_factory=dict)
    asked: frozenset[int] = frozenset()
    passes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return table(self)

    def _repr_html_(self) -> str:
        return html_table(self)
