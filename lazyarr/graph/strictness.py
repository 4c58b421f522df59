"""NumPy's `errstate`. While it asks for errors, each call is computed at once by NumPy, which raises at that line."""

from __future__ import annotations

from contextlib import nullcontext
from contextvars import Context
from functools import lru_cache

import numpy

from lazyarr.core import error_state, hooks
from lazyarr.devices.interrupts import Block
from lazyarr.devices.quiet import quiet
from lazyarr.scheduler.origin import Origin, site

_USUAL = Context().run(error_state.get)


def is_strict() -> bool:
    state = error_state.get()
    return state is not _USUAL and _asks_for_errors(state)


def quiet_unless_strict() -> Block:
    return nullcontext() if is_strict() else quiet()


@lru_cache(maxsize=16)
def _asks_for_errors(state: object) -> bool:
    return not {"ignore", "warn"}.issuperset(numpy.geterr().values())


def located(error: FloatingPointError, origin: Origin) -> FloatingPointError:
    return FloatingPointError(f"{error} (at {site(origin).location})")


hooks.is_strict = is_strict
