"""Where in the user's code a node was recorded."""

from __future__ import annotations

import os
import warnings
from bisect import bisect
from collections.abc import Callable
from functools import cache, lru_cache
from itertools import count
from sys import _getframe
from types import CodeType, FrameType
from typing import Any, NamedTuple

# The user's code object, the instruction in it, the public call, and that call's number in the order of all calls.
# Lines are worked out only when shown.
Origin = tuple[CodeType, int, str, int]

next_call = count().__next__

_PYTHONS = os.path.dirname(os.__file__) + os.sep


class Call:
    """One call of a public function, which all the nodes that it records share; or they get the origin `instead`.

    Ids of frames are reused, so this lives in the frame's field for a debugger, and passes events on to any.
    """

    __slots__ = ("instead", "number", "tracer")

    def __init__(self, tracer: Any) -> None:
        self.number, self.tracer = next_call(), tracer
        self.instead: Origin | None = None

    def __call__(self, *event: Any) -> None:
        if self.tracer:
            self.tracer(*event)


@cache
def is_own_package(package: str | None) -> bool:
    return str(package).partition(".")[0] == "lazyarr"


def caller(name: str, skip: int = 2) -> Origin:
    """The first frame outside lazyarr, of which `skip` are known to be inside, this one included.

    The call is named after the function that the user called; an operator or a ufunc goes by `name`.
    """
    public = _getframe(skip - 1)
    frame: Any = public.f_back or public
    called = "_"
    while is_own_package(frame.f_globals.get("__package__")) and frame.f_back:
        called = frame.f_code.co_name
        public, frame = frame, frame.f_back
    call = _call_in(public)
    return call.instead or (frame.f_code, frame.f_lasti, name if called[0] == "_" else called, call.number)


def known_as(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Rename a wrapper's frames, since `caller` names a call by those."""
    function.__code__ = function.__code__.replace(co_name=name)
    return function


def current_call() -> Call:
    public = _getframe(1)
    while public.f_back and is_own_package(public.f_back.f_globals.get("__package__")):
        public = public.f_back
    return _call_in(public)


def _call_in(frame: FrameType) -> Call:
    call = frame.f_trace
    if not isinstance(call, Call):
        frame.f_trace = call = Call(call)
    return call


def users_line() -> Origin | None:
    """The innermost frame of this thread that is neither lazyarr's nor a library's."""
    frame: FrameType | None = _getframe()
    while frame and not is_users_frame(frame):
        frame = frame.f_back
    return frame and (frame.f_code, frame.f_lasti, "", next_call())


def is_users_frame(frame: FrameType) -> bool:
    return not is_own_package(frame.f_globals.get("__package__")) and is_users(frame.f_code)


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
