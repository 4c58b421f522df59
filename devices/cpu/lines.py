"""Shares among threads a routine that works on each line along an axis alone, as a transform or a sort does."""

from __future__ import annotations

from typing import Any

import numpy

from lazyarr.devices import settings
from lazyarr.devices.cpu.threads import share
from lazyarr.devices.libraries import Routine
from lazyarr.devices.locks import uninterrupted
from lazyarr.scheduler.operations import NDArray

LINEWISE = frozenset({"fft.fft", "fft.ifft", "fft.rfft", "fft.irfft", "sort", "argsort"})
THREAD_ELEMENTS = 1 << 15  # what it takes to repay waking another thread


def shared(routine: Routine, x: NDArray, *, out: NDArray, axis: int, **options: Any) -> None:
    """The outermost of the other axes that has enough lines is the one that is cut."""
    threads = min(settings.thread_count(), out.size // THREAD_ELEMENTS)
    others = [each for each in range(out.ndim) if each != axis % out.ndim and out.shape[each] > 1]
    if threads < 2 or not others:
        routine(x, out=out, axis=axis, **options)
        return
    cut = max(others, key=lambda each: min(out.shape[each], 8 * threads))
    step = -(-out.shape[cut] // threads)

    def run(start: int, workspace: None) -> None:
        part = (slice(None),) * cut + (slice(start, start + step),)
        with numpy.errstate(all="ignore"):
            routine(x[part], out=out[part], axis=axis, **options)

    with uninterrupted():  # the buffers must outlive every thread's part
        share(run, range(0, out.shape[cut], step), [None] * threads)
