"""How much memory there is to use, and where."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy

from lazyarr.scheduler.table import described

if TYPE_CHECKING:
    from lazyarr.runtime.sources import Scratch

UNITS = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("b", 1000), ("ib", 1024))
}
MEMBERSHIP, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# In each version of Linux's control groups: the files of the limit and the usage, and the prefix of the page cache.
_VERSIONS = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


class Cluster(Protocol):
    memory_limit: int | None  # for one task

    def map(self, work: Callable[[Any], Any], items: Iterable[Any]) -> Generator[Any, None, None]: ...

    def scratch(self) -> Scratch: ...


in_use: ContextVar[int | None] = ContextVar("lazyarr_memory_limit", default=None)
cluster: ContextVar[Cluster | None] = ContextVar("lazyarr_cluster", default=None)


def byte_count(name: str, given: int | float | str) -> int:
    """Bytes, or text such as "256MiB"."""
    wanted = f"{name} must be a number of bytes or text such as '256MiB'"
    if isinstance(given, str):
        match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([a-z]*)\s*", given.lower())
        if match and match[2] in UNITS:
            return int(min(float(match[1]) * UNITS[match[2]], sys.maxsize))
    elif not isinstance(given, int | float | numpy.integer):
        raise TypeError(f"{wanted}, not {described(given)}")
    elif 0 <= given <= sys.maxsize:
        return int(given)
    raise ValueError(f"{wanted}, not {given!r}")


def chosen() -> int | None:
    """The limit for calls that are given none, if the user has set one."""
    if (limit := in_use.get()) is not None:
        return limit
    return byte_count("LAZYARR_MEMORY_LIMIT", text) if (text := os.environ.get("LAZYARR_MEMORY_LIMIT")) else None


def kept(nbytes: int) -> int:
    """So many bytes may be kept unasked, unless that is over a quarter of the user's limit."""
    return nbytes if (limit := chosen()) is None else min(nbytes, limit // 4)


def usual_limits() -> tuple[int, int]:
    """Half of what is available; and for work that cannot be cut to that, all of it, with the free swap."""
    if (limit := chosen()) is not None:
        return limit, limit
    import psutil

    free, allowed = psutil.virtual_memory().available, list(_left_in_containers())
    return min([free, *allowed]) // 2, min([free + psutil.swap_memory().free, *allowed])


def _left_in_containers() -> Iterator[int]:
    lines = MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        for controller in _VERSIONS.keys() & controllers.split(","):
            limit, usage, prefix = _VERSIONS[controller]
            own = Path(path.lstrip("/"))
            for group in (GROUPS / controller / each for each in (own, *own.parents)):
                with suppress(OSError, ValueError):  # a group may be out of sight, or have the limit "max"
                    left = int((group / limit).read_text()) - int((group / usage).read_text())
                    counts = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
                    yield max(
                        0, left + sum(int(counts.get(f"{prefix}{age}_file", 0)) for age in ("active", "inactive"))
                    )
