"""What Linux's control groups allow this process, as in a container or under systemd.

A limit may be set on any ancestor of the process's group. loky and Dask look at one group only, and not at
`memory.high`.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

MEMBERSHIP, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")

# In each version: the files of a limit and of the usage, and the prefix of the page cache's counts.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.high", "memory.current", ""),  # above it, a process is slowed almost to a stop
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)
# In each version, what holds the quota and the period.
_QUOTA_FILES = ("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us")

_UNLIMITED = OSError, ValueError  # a group may be out of sight or of the other version, or have the limit "max"


def memory_left() -> Iterator[int]:
    """In bytes, under each limit. The page cache counts as free."""
    for group in _groups("memory"):
        for limit, usage, prefix in _MEMORY_FILES:
            with suppress(*_UNLIMITED):
                left = int(_text(group / limit)) - int(_text(group / usage))
                counts = dict(line.split() for line in _text(group / "memory.stat").splitlines())
                yield max(0, left + sum(int(counts.get(f"{prefix}{age}_file", 0)) for age in ("active", "inactive")))


@cache
def core_quotas() -> list[int]:
    """Rounded down, since an idle helper spins, and would use up the time of the thread that works."""
    quotas = []
    for group in _groups("cpu"):
        for names in _QUOTA_FILES:
            with suppress(*_UNLIMITED):
                quota, period = map(int, " ".join(_text(group / name) for name in names).split())
                if quota > 0:
                    quotas.append(max(1, quota // period))
    return quotas


def _text(path: Path) -> str:
    return os.fsdecode(path.read_bytes())


def _groups(controller: str) -> Iterator[Path]:
    """Version 1 has a tree for each controller. Version 2 has one for all, which it names by no controller."""
    lines = _text(MEMBERSHIP).splitlines() if MEMBERSHIP.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        own = Path(path.lstrip("/"))
        for tree in {"", controller}.intersection(controllers.split(",")):
            yield from (GROUPS / tree / each for each in (own, *own.parents))
