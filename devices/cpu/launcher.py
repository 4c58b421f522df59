"""Binds a launch to its buffers, and shares its tasks among threads."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy

from lazyarr.devices import settings, thread_pool
from lazyarr.devices.base import Frame, Native
from lazyarr.devices.buffers import allocate
from lazyarr.devices.codegen import abi, owners, processors, vectors
from lazyarr.devices.codegen.tiling import SHARES_PER_WORKER
from lazyarr.devices.cpu import jit
from lazyarr.scheduler.kernel import Launch

COST_PER_NANOSECOND = 16  # costs are in additions
THREAD_COST = 250_000  # what it takes to repay another thread
CALL_COST = 100_000_000  # the most for a thread in one call, so that Ctrl-C is seen soon
SHARE_COST = 16 * THREAD_COST  # the least; with one share each, threads find their data in their own caches
BRIEF_SCRATCH = 1 << 14  # bytes; more would take too long to clear
KEPT = 4096  # launches


class _Schedule(NamedTuple):
    """Each phase has the first task of each of its jobs, the tasks that a thread draws at once, and its helpers."""

    threads: int
    pitch: int
    nbytes: int
    words: Callable[[Frame, int], bytes]
    phases: list[tuple[int, range, int, int]]


def prepare(launch: Launch, frame: Frame) -> Callable[[], None]:
    entry, wanted = jit.entry(launch.kernel), _threads(launch)
    if at_once := _at_once(launch):
        return partial(at_once, entry, frame)
    threads, pitch, nbytes, words_of, phases = _schedule(launch, wanted)
    memory = allocate(nbytes)
    words = words_of(frame, memory.address + threads * pitch)

    def run() -> None:
        for phase, starts, step, helpers in phases:
            for start in starts:
                tasks = range(start, min(start + starts.step, starts.stop), step)
                failure, at = thread_pool.run(entry.address, words, phase, tasks, memory.address, pitch, helpers)
                if failure:
                    report = memory.block[at - memory.address :][: abi.FAILURE_BYTES]
                    raise abi.failure(launch, failure - 1, report.view(numpy.int64))

    return run


def native(launch: Launch) -> Native:
    entry, (threads, pitch, nbytes, words_of, phases) = jit.entry(launch.kernel), _schedule(launch, _threads(launch))
    jobs = [(phase, starts.stop, starts.step, step, helpers) for phase, starts, step, helpers in phases]
    is_long, nanoseconds = launch.cost >= THREAD_COST, min(launch.cost // COST_PER_NANOSECOND, 1 << 40)
    words, patches = abi.unbound(launch, words_of)
    return Native(entry.address, entry, words, patches, nbytes, threads * pitch, pitch, jobs, is_long, nanoseconds)


def _threads(launch: Launch) -> int:
    allowed = settings.thread_count()  # a bad setting is an error at any size
    return min(allowed, 1 + launch.cost // THREAD_COST, owners.most(launch) if launch.kernel.ordered else allowed)


@lru_cache(maxsize=KEPT)
def _schedule(launch: Launch, threads: int) -> _Schedule:
    chunks, phases, scratch_bytes, further_words = processors.work(launch, threads)
    threads, pitch, jobs = min(threads, phases[0][1]), abi.FAILURE_BYTES + scratch_bytes, []
    for phase, tasks, cost in phases:
        working = threads if cost >= THREAD_COST else 1
        calls = 1 + cost // (CALL_COST * working)
        shares = working * min(SHARES_PER_WORKER, 1 + cost // (SHARE_COST * working)) if working > 1 else 1
        step = vectors.share_size(tasks, calls * shares)
        span = step * working * -(-tasks // (step * working * calls))
        if launch.kernel.ordered and threads > 1:  # an owner's walk must not be cut
            step, span = launch.points, tasks
        jobs.append((int(phase), range(0, tasks, span), step, working - 1))
    words = abi.packer(launch, chunks, further_words, has_addresses=True)
    return _Schedule(threads, pitch, threads * pitch + chunks.partial_bytes(launch), words, jobs)


@lru_cache(maxsize=KEPT)
def _at_once(launch: Launch) -> Callable[[jit.Entry, Frame], None] | None:
    """For a launch that one call in one thread is enough for."""
    chunks, phases, scratch_bytes, further_words = processors.work(launch, 1)
    if launch.cost >= THREAD_COST or len(phases) > 1 or scratch_bytes > BRIEF_SCRATCH:
        return None
    tasks, workspace = phases[0][1], ctypes.c_char * (abi.FAILURE_BYTES + scratch_bytes)
    words_of = abi.packer(launch, chunks, further_words, has_addresses=True)

    def run(entry: jit.Entry, frame: Frame) -> None:
        memory = workspace()
        if failure := entry.call(words_of(frame, 0), memory, 0, tasks, 0):
            raise abi.failure(launch, failure - 1, numpy.frombuffer(memory.raw[: abi.FAILURE_BYTES], numpy.int64))

    return run
