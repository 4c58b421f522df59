"""Noting the line, and the public call, that a recipe's nodes come from."""

from __future__ import annotations

from collections.abc import Callable
from sys import _getframe
from types import FrameType
from typing import Any

from lazyarr.core.compiled import hooks, next_call
from lazyarr.scheduler.origin import Origin, is_own_frame, is_users, is_users_frame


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


def caller(name: str, skip: int = 2) -> Origin:
    """The first frame outside lazyarr, of which `skip` are known to be inside, this one included.

    The call is named after the function that the user called; an operator or a ufunc goes by `name`.
    """
    public = _getframe(skip - 1)
    frame: Any = public.f_back or public
    called = "_"
    while is_own_frame(frame) and frame.f_back:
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
    while public.f_back and is_own_frame(public.f_back):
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


def at_users_line(origin: Origin) -> Origin:
    """For a step that may be refused, which should name the user's line even if a library such as xarray made it."""
    line = None if is_users(origin[0]) else users_line()
    return origin if line is None else (*line[:2], *origin[2:])


hooks.caller = caller
