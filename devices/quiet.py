"""Turns off NumPy's floating-point warnings where it stands in for a kernel, which would give none."""

from __future__ import annotations

from contextvars import Context

import numpy

from lazyarr.devices.interrupts import Block, setting

quiet_context = Context()  # its one variable is that behind `numpy.errstate`
quiet_context.run(numpy.seterr, all="ignore")
_VALUES = dict(quiet_context)


def quiet() -> Block:
    """As `numpy.errstate(all="ignore")`, which Ctrl-C could leave in force for good."""
    return setting(_VALUES)
