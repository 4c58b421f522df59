"""What pictures need from the layer above. Each array brings it along."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Protocol

from lazyarr import trees
from lazyarr.core import Node
from lazyarr.scheduler.plan import Plan
from lazyarr.scheduler.window import Shape


class Engine(Protocol):
    def outputs(self, name: str, arrays: Iterable[Any]) -> list[tuple[Node, Shape]]: ...

    def plan(self, *arrays: Any, device: str | None, memory_limit: int | str | None) -> Plan: ...

    def eval(self, *arrays: Any, device: str | None, memory_limit: int | str | None) -> None: ...


def engine_of(name: str, arrays: Iterable[Any]) -> Engine:
    given = trees.leaves(list(arrays))
    for x in given:
        if hasattr(type(x), "_engine"):
            engine: Engine = x._engine
            return engine
    seen = dict.fromkeys(f"{type(x).__module__}.{type(x).__name__}".removeprefix("builtins.") for x in given)
    raise TypeError(
        f"{name}: takes lazy arrays, or lists, tuples and dicts of them, not {', '.join(seen) or 'nothing'}"
    )
