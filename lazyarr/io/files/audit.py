"""Python's audit events, which tell of a call on a file before it is made."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from typing import Any

Listener = Callable[..., None]

LOAD_EVENT = "lazyarr.load"  # with the path of a file or folder that an array will read
READ_EVENT = "lazyarr.read"  # with the number of bytes that were read from one
REQUEST_EVENT = "lazyarr.request"  # to an object store, whose client raises none of Python's

_listeners: dict[str, list[Listener]] = {}


def listen(listeners: Mapping[str, Listener]) -> None:
    """For good, since a hook cannot be removed. Each listener gets its event's arguments; its error stops the call."""
    if not _listeners:
        sys.addaudithook(_hook)
    for event, listener in listeners.items():
        _listeners.setdefault(event, []).append(listener)


def _hook(event: str, arguments: tuple[Any, ...], listeners: dict[str, list[Listener]] = _listeners) -> None:
    if event in listeners:  # bound early: globals may be gone at exit
        for listener in listeners[event]:
            listener(*arguments)
