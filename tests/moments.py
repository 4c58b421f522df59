"""Makes something happen at a chosen moment of lazyarr's own code: a signal, say, or another thread's turn."""

import inspect
import linecache
import os
import random
import sys
from itertools import count

IS_THOROUGH = bool(os.environ.get("EVERY_MOMENT"))  # as under `make faults`
MAX_MOMENTS = 10_000  # that are all tried then; the time grows as their square
FINALISERS = "__del__", "_forget"  # Python drops what they raise


def watching(work, listener):
    """Run `work`. The listener gets the place of each line and call, and of each return from a built-in function."""

    def is_ours(frame):
        ours = frame.f_globals.get("__name__", "").startswith("lazyarr")
        while ours and frame and frame.f_code is not watching.__code__:
            ours, frame = frame.f_code.co_name not in FINALISERS, frame.f_back
        return ours

    def on_call(frame, event, argument):
        if not is_ours(frame):
            return None
        entered = set()

        def on_line(frame, event, argument):
            line = frame.f_lineno
            if event != "line":
                return on_line
            if line in entered:  # Python takes no signal between a block's end and the call of `__exit__`
                entered.remove(line)
                return on_line
            text = linecache.getline(frame.f_code.co_filename, line).lstrip()
            if text.startswith(("try:", "pass\n")):  # nor here, where no handler is in force
                return on_line
            if text.startswith("with "):
                entered.add(line)
            listener((frame.f_globals["__name__"], line, event))
            return on_line

        return on_line

    def on_profile(frame, event, argument):
        if event == "call" and frame.f_code.co_flags & inspect.CO_GENERATOR:  # it may only be being thrown away
            return
        if frame.f_code.co_name in FINALISERS:
            return
        if event in ("call", "c_return") and (frame.f_trace or (frame.f_back and frame.f_back.f_trace)):
            listener((frame.f_globals.get("__name__"), frame.f_lineno, event))

    before = sys.gettrace(), sys.getprofile()
    sys.settrace(on_call)
    sys.setprofile(on_profile)
    try:
        work()
    finally:
        sys.settrace(before[0])
        sys.setprofile(before[1])


def at_moment(moment, action, work):
    clock = count()
    watching(work, lambda place: next(clock) == moment and action())


def moments_of(work, most, modules=("",)):
    """The first and the last visit to each place in these modules; a seeded choice, if there are over `most`."""
    places = []
    watching(work, places.append)
    if IS_THOROUGH:
        if len(places) <= MAX_MOMENTS:
            return range(len(places))
        most, modules = len(places), ("",)
    visits = [(place, moment) for moment, place in enumerate(places) if place[0].startswith(modules)]
    moments = sorted({*dict(visits).values(), *dict(visits[::-1]).values()})
    return sorted(random.Random(0).sample(moments, min(most, len(moments))))
