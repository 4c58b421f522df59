"""What a shape of loops asks the launcher to do for one launch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from lazyarr.devices.codegen import abi
from lazyarr.devices.codegen.abi import Chunks
from lazyarr.devices.codegen.vectors import PARTIALS_BYTES
from lazyarr.devices.opencl.c import SETTINGS
from lazyarr.devices.opencl.hardware import Limits
from lazyarr.devices.opencl.queue import DeviceBuffer, Queue

# Additions for each compute unit in one dispatch: well under a second, so that Ctrl-C is seen soon and a
# display's watchdog is not set off.
DISPATCH_COST = 500_000_000
KEPT = 1024  # launches


@dataclass(frozen=True)
class Dispatch:
    """One call of the kernel: `items` work-items, in groups of `group`."""

    tasks: range
    phase: int
    settings: tuple[int, ...]
    items: int
    group: int

    @cached_property
    def head(self) -> bytes:
        return abi.pack(
            [self.tasks.start, self.tasks.stop, self.phase, *self.settings, *[0] * (SETTINGS - len(self.settings))]
        )


Interlude = Callable[[Queue, DeviceBuffer], None]  # other kernels' work on the workspace


class Schedule(NamedTuple):
    """The workspace holds a failure, the partial folds, and then `workspace_bytes` of the shape's own."""

    dispatches: Iterable[Dispatch | Interlude]
    chunks: Chunks = Chunks()
    workspace_bytes: int = 0
    local_bytes: int = 0
    further_words: Sequence[int] = ()


def partials_allowance(limits: Limits) -> int:
    return min(PARTIALS_BYTES, limits.allocation_bytes // 4)


def slices(tasks: int, cost: int, limits: Limits, least: int, most: int) -> Iterator[range]:
    """The tasks of each dispatch. It takes `least` of them to fill the device."""
    size = min(max(least, tasks * DISPATCH_COST * limits.compute_units // max(cost, 1)), most or 1)
    return (range(start, min(start + size, tasks)) for start in range(0, tasks, size))
