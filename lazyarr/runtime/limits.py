"""How much memory there is to use, and where."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol

import numpy

from lazyarr.devices import containers
from lazyarr.scheduler.table import described

if TYPE_CHECKING:
    from lazyarr.runtime.sources import Scratch

UNITS = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("b", 1000), ("ib", 1024))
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

    free, swap, allowed = psutil.virtual_memory().available, 0, list(containers.memory_left())
    with suppress(RuntimeError, OSError):  # Windows asks its performance counters, which may be turned off
        swap = psutil.swap_memory().free
    return min([free, *allowed]) // 2, min([free + swap, *allowed])
