"""Where in the user's code a node was recorded."""

from __future__ import annotations

import os
import warnings
from bisect import bisect
from functools import cache, lru_cache
from types import CodeType, FrameType
from typing import Any, NamedTuple

# The user's code object, the instruction in it, the public call, and that call's number in the order of all calls.
# Lines are worked out only when shown.
Origin = tuple[CodeType, int, str, int]

_PYTHONS = os.path.dirname(os.__file__) + os.sep


@cache
def is_own_package(package: str | None) -> bool:
    return str(package).partition(".")[0] == "lazyarr"


def is_own_frame(frame: FrameType) -> bool:
    return is_own_package(frame.f_globals.get("__package__"))


def is_users_frame(frame: FrameType) -> bool:
    return not is_own_frame(frame) and is_users(frame.f_code)


def is_users(code: CodeType) -> bool:
    return is_users_file(code.co_filename)


def is_users_file(name: str) -> bool:
    """Whether it is neither Python's own nor that of an installed package."""
    return "site-packages" not in name and "dist-packages" not in name and not name.startswith((_PYTHONS, "<frozen"))


class Site(NamedTuple):
    """What the user knows a value by: its label if any, the call that made it, that call's line, and its number."""

    label: str | None
    call: str
    file: str
    line: int
    number: int

    @property
    def location(self) -> str:
        return f"{self.file}:{self.line}"


UNKNOWN = Site(None, "", "", 0, -1)


def site(origin: Origin | None, label: str | None = None) -> Site:
    if origin is None:
        return UNKNOWN._replace(label=label)
    code, instruction, call, number = origin
    ends, lines = _lines(_Held(code))
    return Site(label, call, code.co_filename, lines[bisect(ends, instruction)] or code.co_firstlineno, number)


def warn_at(origin: Origin, warning: Warning) -> None:
    found = site(origin)
    warnings.warn_explicit(warning, type(warning), found.file, found.line, registry=_warned)


class _Held:
    """A code object as a key: its own hash goes through all of it."""

    def __init__(self, code: CodeType) -> None:
        self.code = code

    def __hash__(self) -> int:
        return id(self.code)

    def __eq__(self, other: Any) -> bool:
        return self.code is other.code


@lru_cache(maxsize=256)
def _lines(held: _Held) -> tuple[list[int], list[int | None]]:
    """Where each run of instructions ends, and its line."""
    runs = list(held.code.co_lines())
    return [end for _, end, _ in runs], [*(line for _, _, line in runs), None]


_warned: dict[Any, Any] = {}  # so that a line in a loop warns once
