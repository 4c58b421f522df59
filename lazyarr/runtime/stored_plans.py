"""The plans of long programs on disk, beside their kernels, so that a later process need not make them again."""

from __future__ import annotations

import hashlib
import io
import pickle
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy

from lazyarr import scheduler
from lazyarr.devices import disk_cache
from lazyarr.scheduler.primitives import Map
from lazyarr.scheduler.program import Assignment, Program

if TYPE_CHECKING:
    from lazyarr.scheduler.plan import Plan

LEAST_INSTRUCTIONS = 50  # a shorter program is planned about as soon as it is read


def remembered(schedule: Callable[..., Plan], program: Program, assignment: Assignment, frugal: bool) -> Plan:
    if len(program.instructions) < LEAST_INSTRUCTIONS or any(map(_calls_the_user, program.instructions)):
        return schedule(program, assignment, frugal)
    key = _key(program, assignment, frugal)
    if (stored := disk_cache.load("plan", key)) is not None:
        return cast("Plan", pickle.loads(stored))  # which nobody else could have written
    plan = schedule(program, assignment, frugal)
    disk_cache.save("plan", key, pickle.dumps(plan))
    return plan


def _calls_the_user(instruction: tuple[object, ...]) -> bool:
    op = instruction[0]
    if isinstance(op, Map):
        return op.users is not None
    combine = getattr(op, "combine", None)
    return combine is not None and combine is not getattr(numpy, combine.__name__, None)


def _key(program: Program, assignment: Assignment, frugal: bool) -> str:
    """Sets are sorted, and no object is shared, since both differ among processes."""
    limits = [
        (memory, [sorted(map(repr, each)) if isinstance(each, frozenset) else each for each in capabilities])
        for memory, capabilities in assignment.devices
    ]
    pickler = pickle.Pickler(stream := io.BytesIO())
    pickler.fast = True
    pickler.dump((program.instructions, program.results, sorted(program.donated), limits, assignment.memories, frugal))
    return f"{_version()} {hashlib.sha256(stream.getvalue()).hexdigest()}"


@cache
def _version() -> str:
    """Of the scheduler's very source, so that no change to it can meet a stale plan."""
    sources = b"".join([path.read_bytes() for path in sorted(Path(scheduler.__file__).parent.glob("*.py"))])
    return f"{numpy.__version__} {hashlib.sha256(sources).hexdigest()}"
