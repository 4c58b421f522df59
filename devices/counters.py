"""What the process has done so far."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from lazyarr.devices.interrupts import atomic
from lazyarr.devices.locks import fork_safe_lock
from lazyarr.devices.pool import pool_bytes


@dataclass(frozen=True)
class Stats:
    """Counts since the process began.

    - `kernels_compiled`: one that is loaded from the disk cache does not count.
    - `kernels_launched`: runs of compiled kernels.
    - `unfused_steps`: large operations that ran before their graph had a compiled plan.
    - `host_steps`: operations that NumPy ran, fallbacks included but not small work.
    - `bytes_transferred`: between the host and devices.
    - `shared_bytes`: of shared memory, copied or compared so that an operation sees it as it was at its line.
    - `pool_bytes`: the freed memory that is kept for reuse now.
    """

    kernels_compiled: int = 0
    kernels_launched: int = 0
    host_steps: int = 0
    bytes_transferred: int = 0
    pool_bytes: int = 0
    shared_bytes: int = 0
    unfused_steps: int = 0


_counts: Counter[str] = Counter()
_others: list[Callable[[], dict[str, int]]] = []
_lock = fork_safe_lock()


def register(counts: Callable[[], dict[str, int]]) -> None:
    """Of counts that are kept elsewhere."""
    _others.append(counts)


def count(name: str, amount: int = 1) -> None:
    with atomic(), _lock:
        _counts[name] += amount


def stats() -> Stats:
    """A snapshot of the process's counters, as a `Stats`."""
    with atomic(), _lock:
        return Stats(**sum((Counter(counts()) for counts in _others), _counts), pool_bytes=pool_bytes())
