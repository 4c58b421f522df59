"""How much memory there is to use."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MEMBERSHIP, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# In each version of Linux's control groups: the files of the limit and the usage, and the prefix of the page cache.
_VERSIONS = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def usual_limits() -> tuple[int, int]:
    """Half of what is available; and for work that cannot be cut to that, all of it, with the free swap."""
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
