"""The plans of long programs on disk, beside their kernels, so that a later process need not make them again."""

from __future__ import annotations

import hashlib
import io
import pickle
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import BuiltinFunctionType, FunctionType
from typing import TYPE_CHECKING, Any, cast

import numpy

from lazyarr import scheduler
from lazyarr.devices import disk_cache
from lazyarr.scheduler.operations import UsersOperation
from lazyarr.scheduler.program import Assignment, Program

if TYPE_CHECKING:
    from lazyarr.scheduler.plan import Plan

LEAST_INSTRUCTIONS = 50  # a shorter program is planned about as soon as it is read


def remembered(schedule: Callable[..., Plan], program: Program, assignment: Assignment, frugal: bool) -> Plan:
    if len(program.instructions) < LEAST_INSTRUCTIONS or (key := _key(program, assignment, frugal)) is None:
        return schedule(program, assignment, frugal)
    if (stored := disk_cache.load("plan", key)) is not None:
        return cast("Plan", pickle.loads(stored))  # which nobody else could have written
    plan = schedule(program, assignment, frugal)
    disk_cache.save("plan", key, pickle.dumps(plan))
    return plan


class _OwnPickler(pickle.Pickler):
    """A function or class is pickled by its name, which in another process may be that of other code."""

    def reducer_override(self, x: Any) -> Any:
        if isinstance(x, numpy.ufunc):
            is_known = x is getattr(numpy, x.__name__, None)
        else:
            module = x.__module__ if isinstance(x, type | FunctionType | BuiltinFunctionType) else type(x).__module__
            is_known = str(module).partition(".")[0] in ("lazyarr", "numpy", "builtins", "copyreg")
        if not is_known or isinstance(x, UsersOperation):
            raise pickle.PicklingError
        return NotImplemented


def _key(program: Program, assignment: Assignment, frugal: bool) -> str | None:
    """None if it has something of the user's. Sets are sorted and no object is shared, since both vary by process."""
    limits = [
        (memory, [sorted(map(repr, each)) if isinstance(each, frozenset) else each for each in capabilities])
        for memory, capabilities in assignment.devices
    ]
    pickler = _OwnPickler(stream := io.BytesIO())
    pickler.fast = True
    try:
        pickler.dump((program.instructions, program.results, sorted(program.donated), limits, assignment.memories))
    except pickle.PicklingError:
        return None
    return f"{_version()} {frugal} {hashlib.sha256(stream.getvalue()).hexdigest()}"


@cache
def _version() -> str:
    """Of the scheduler's very source, so that no change to it can meet a stale plan."""
    sources = b"".join([path.read_bytes() for path in sorted(Path(scheduler.__file__).parent.glob("*.py"))])
    return f"{numpy.__version__} {hashlib.sha256(sources).hexdigest()}"
