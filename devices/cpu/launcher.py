"""Binds a launch to its buffers, and shares its tasks among threads."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from operator import attrgetter

import numpy

from lazyarr.devices import settings
from lazyarr.devices.base import Frame
from lazyarr.devices.buffers import allocate
from lazyarr.devices.codegen import abi, processors, vectors
from lazyarr.devices.cpu import crew, jit
from lazyarr.scheduler.kernel import Launch

# Costs are in additions, of which a core does several in a nanosecond.
THREAD_COST = 300_000  # what it takes to repay another thread
CALL_COST = 100_000_000  # the most for a thread in one call, so that Ctrl-C is seen soon
SHARES_PER_THREAD = 8
BRIEF_SCRATCH = 1 << 14  # bytes; more would take too long to clear

_address = attrgetter("address")


def prepare(launch: Launch, frame: Frame) -> Callable[[], None]:
    entry = jit.entry(launch.kernel)
    threads = 1 if launch.kernel.ordered else min(settings.thread_count(), 1 + launch.cost // THREAD_COST)
    chunks, phases, scratch_bytes, further_words = processors.work(launch, threads)
    threads, pitch = min(threads, phases[0][1]), abi.FAILURE_BYTES + scratch_bytes
    memory = allocate(threads * pitch + chunks.partial_bytes(launch))
    words = abi.words_of(launch, frame, chunks, memory.address + threads * pitch, _address) + abi.pack(further_words)
    run_job = crew.ready(threads)

    def run() -> None:
        for phase, tasks, cost in phases:
            working = threads if cost >= THREAD_COST else 1
            calls = 1 + cost // (CALL_COST * working)
            step = vectors.share_size(tasks, calls * (working * SHARES_PER_THREAD if working > 1 else 1))
            span = step * working * -(-tasks // (step * working * calls))
            for start in range(0, tasks, span):
                job = crew.Job(
                    entry.address, words, phase, start, min(start + span, tasks), step, memory.address, pitch
                )
                run_job(job, working - 1)
                if job.failure:
                    report = memory.block[job.report - memory.address :][: abi.FAILURE_BYTES]
                    raise abi.failure(launch, job.failure - 1, report.view(numpy.int64))

    return run


def runner(launch: Launch) -> Callable[[Frame], None]:
    """A launch that one call in one thread is enough for has all else worked out ahead."""
    chunks, phases, scratch_bytes, further_words = processors.work(launch, 1)
    if launch.cost >= THREAD_COST or len(phases) > 1 or scratch_bytes > BRIEF_SCRATCH:
        return lambda frame: prepare(launch, frame)()
    entry, tasks, workspace = (
        jit.entry(launch.kernel),
        phases[0][1],
        ctypes.c_char * (abi.FAILURE_BYTES + scratch_bytes),
    )
    words_of = abi.words_ahead(launch, chunks, further_words)

    def run(frame: Frame) -> None:
        memory = workspace()
        if failure := entry.call(words_of(frame), memory, 0, tasks, 0):
            raise abi.failure(launch, failure - 1, numpy.frombuffer(memory.raw[: abi.FAILURE_BYTES], numpy.int64))

    return run
