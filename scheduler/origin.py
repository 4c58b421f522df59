"""Where in the user's code a node was recorded."""

from __future__ import annotations

import os
import warnings
from sys import _getframe
from types import CodeType
from typing import Any, NamedTuple

# The user's code object, the instruction in it, and the public call. Lines are worked out only when shown.
Origin = tuple[CodeType, int, str]


_PYTHONS = os.path.dirname(os.__file__)


def caller(name: str, skip: int = 2) -> Origin:
    """The first frame outside lazyarr, of which `skip` are known to be inside, this one included.

    The call is named after the function that the user called; an operator or a ufunc goes by `name`.
    """
    frame = _getframe(skip)
    called = "_"
    while frame.f_globals.get("__package__") == "lazyarr" and frame.f_back:
        called = frame.f_code.co_name
        frame = frame.f_back
    return frame.f_code, frame.f_lasti, name if called[0] == "_" else called


def is_users(code: CodeType) -> bool:
    return is_users_file(code.co_filename)


def is_users_file(name: str) -> bool:
    """Whether it is neither Python's own nor that of an installed package."""
    return "-packages" not in name and not name.startswith((_PYTHONS, "<frozen"))


class Site(NamedTuple):
    """What the user knows a value by: its label if any, the call that made it, and that call's line."""

    label: str | None
    call: str
    location: str


def site(origin: Origin, label: str | None) -> Site:
    return Site(label, origin[2], f"{origin[0].co_filename}:{_line(origin)}")


def warn_at(origin: Origin, warning: Warning) -> None:
    warnings.warn_explicit(warning, type(warning), origin[0].co_filename, _line(origin), registry=_warned)


def _line(origin: Origin) -> int:
    code, instruction, _ = origin
    return next((line for start, end, line in code.co_lines() if start <= instruction < end), 0) or code.co_firstlineno


_warned: dict[Any, Any] = {}  # so that a line in a loop warns once
