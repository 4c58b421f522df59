"""NumPy's `errstate`. While it asks for errors, each call is computed at once by NumPy, which raises at that line."""

from __future__ import annotations

from contextvars import Context
from functools import lru_cache

import numpy

from lazyarr.scheduler.origin import Origin, site

QUIET = Context()  # in which NumPy gives no floating-point warnings; one thread at a time may run in it
QUIET.run(numpy.seterr, all="ignore")

# Every operation asks, and `geterr` takes longer than recording one, so this reads the variable behind it.
(_variable,) = QUIET
error_state = _variable.get
USUAL = Context().run(error_state)


def is_strict() -> bool:
    state = error_state()
    return state is not USUAL and _asks_for_errors(state)


@lru_cache(maxsize=16)
def _asks_for_errors(state: object) -> bool:
    return not {"ignore", "warn"}.issuperset(numpy.geterr().values())


def located(error: FloatingPointError, origin: Origin) -> FloatingPointError:
    return FloatingPointError(f"{error} (at {site(origin).location})")
