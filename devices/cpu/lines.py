"""Shares among threads a routine that works on each line along an axis alone, as a transform or a sort does."""

from __future__ import annotations

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache, partial
from typing import Any

from lazyarr.devices import settings
from lazyarr.devices.interrupts import uninterrupted
from lazyarr.devices.libraries import Routine
from lazyarr.devices.locks import at_fork
from lazyarr.devices.quiet import quiet
from lazyarr.scheduler.operations import NDArray

LINEWISE = frozenset({"fft.fft", "fft.ifft", "fft.rfft", "fft.irfft", "sort", "argsort"})
THREAD_ELEMENTS = 1 << 15  # what it takes to repay waking another thread


@cache
def _helpers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max_workers=1024, thread_name_prefix="lazyarr_lines")  # started only as needed


at_fork(after_in_child=_helpers.cache_clear)


def shared(routine: Routine, x: NDArray, *, out: NDArray, axis: int, **options: Any) -> None:
    """The outermost of the other axes that has enough lines is the one that is cut."""
    others = [each for each in range(out.ndim) if each != axis % out.ndim and out.shape[each] > 1]
    threads = min(settings.thread_count(), out.size // THREAD_ELEMENTS) if others else 1
    if threads < 2:
        routine(x, out=out, axis=axis, **options)
        return
    cut = max(others, key=lambda each: min(out.shape[each], 8 * threads))
    step = -(-out.shape[cut] // threads)

    def run(start: int) -> None:
        part = (slice(None),) * cut + (slice(start, start + step),)
        with quiet():
            routine(x[part], out=out[part], axis=axis, **options)

    starts = range(0, out.shape[cut], step)
    futures: list[Future[None]] = [Future() for _ in starts]
    parts = deque(zip(futures, (partial(run, start) for start in starts), strict=True))
    with uninterrupted():  # the buffers must outlive every thread's part
        try:
            with suppress(RuntimeError):  # no thread starts at a limit of the system's, or as the interpreter ends
                for _ in starts[1:]:
                    _helpers().submit(_work_off, parts)
        finally:
            _work_off(parts)
            wait(futures)
    for future in futures:
        future.result()


def _work_off(parts: deque[tuple[Future[None], partial[None]]]) -> None:
    """Parts are drawn, not dealt: a call whose thread could not start stays queued, and must later find nothing."""
    with suppress(IndexError):
        while True:
            future, work = parts.popleft()
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)
