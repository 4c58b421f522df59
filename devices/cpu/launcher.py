"""Binds a launch to its buffers, and shares its tasks among threads."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter

import numpy

from lazyarr.devices import settings
from lazyarr.devices.base import Frame
from lazyarr.devices.buffers import HostBuffer, allocate
from lazyarr.devices.codegen import abi, vectors
from lazyarr.devices.codegen.abi import Phase
from lazyarr.devices.cpu import jit
from lazyarr.devices.cpu.threads import share
from lazyarr.scheduler.kernel import Launch

# Costs are in additions, of which a core does several in a nanosecond.
THREAD_COST = 600_000  # what it takes to repay waking another thread
CALL_COST = 100_000_000  # the most in one call, so that Ctrl-C is seen soon
CALLS_PER_THREAD = 4

_address = attrgetter("address")


def prepare(launch: Launch, frame: Frame) -> Callable[[], None]:
    entry = jit.entry(launch.kernel)
    chunks = vectors.chunks(launch)
    partials = allocate(chunks.partial_bytes(launch))
    words = abi.words_of(launch, frame, chunks, partials.address, _address)
    threads = min(settings.thread_count(), 1 + launch.cost // THREAD_COST, chunks.number * launch.points)
    threads = 1 if launch.kernel.ordered else threads
    workspaces = [allocate(abi.FAILURE_BYTES + launch.scratch_bytes) for _ in range(threads)]

    alive = [frame, partials]

    def run_phase(phase: Phase, tasks: int, cost: int) -> None:
        calls = max(threads * CALLS_PER_THREAD if threads > 1 and cost >= THREAD_COST else 1, cost // CALL_COST)
        step = vectors.share_size(tasks, calls)

        # A helper may still be in a call when Ctrl-C has unwound the caller; `alive` keeps its memory.
        def call(start: int, workspace: HostBuffer, alive: object = alive) -> None:
            if failed := entry(words, workspace.address, start, min(start + step, tasks), phase):
                raise abi.failure(launch, failed - 1, workspace.block[: abi.FAILURE_BYTES].view(numpy.int64))

        share(call, range(0, tasks, step), workspaces)

    def run() -> None:
        for phase in chunks.phases(launch):
            run_phase(*phase)
        alive.clear()  # or a helper that is slow to let go of its call would make the buffers look shared

    return run
