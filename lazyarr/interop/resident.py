"""Arrays on a device with memory of its own: a fallback then takes a form that leaves them there, if it has one."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from lazyarr.devices import registry
from lazyarr.graph.arguments import Unsupported
from lazyarr.graph.array import Array
from lazyarr.interop.forms import ON_DEVICE, are_plain
from lazyarr.scheduler.program import HOST

ROUTINES = frozenset({"flatnonzero", "searchsorted"})  # that the forms need of a device


def placement(arrays: Sequence[Array]) -> str | None:
    """Where a result of these is placed."""
    return next((x._cell.node.device for x in arrays if x._cell.node.device), None)


def are_resident(arrays: Sequence[Array]) -> bool:
    """Whether work on them runs on such a device."""
    device = registry.get(placement(arrays) or registry.current())
    return device.memory != HOST and device.capabilities.libraries >= ROUTINES


def on_device(function: Any, args: tuple[Any, ...], options: dict[str, Any], lazy: list[Array]) -> list[Any]:
    """The result in a list, or none if NumPy is to run the call."""
    if function in ON_DEVICE and are_resident(lazy) and are_plain(args, options, lazy):
        with suppress(Unsupported):
            return [ON_DEVICE[function](*args, **options)]
    return []
