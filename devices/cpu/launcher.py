"""Binds a launch to its buffers, and cuts it into tasks."""

from __future__ import annotations

import struct
from collections.abc import Callable
from math import prod

import numpy

from lazyarr.devices import settings
from lazyarr.devices.base import DataError, Frame
from lazyarr.devices.buffers import HostBuffer, allocate
from lazyarr.devices.cpu import abi, jit
from lazyarr.devices.cpu.abi import Phase
from lazyarr.devices.cpu.threads import share
from lazyarr.scheduler.kernel import Apply, Launch
from lazyarr.scheduler.operations import OPERATIONS

# Costs are in additions, of which a core does several in a nanosecond.
THREAD_COST = 600_000  # what it takes to repay waking another thread
TASK_COST = 100_000_000  # the most in one call, so that Ctrl-C is seen soon
TASKS_PER_THREAD = 4
TASK_MULTIPLE = 64

CHUNK_ELEMENTS = 1 << 15
CHUNK_ROWS = 32  # in a kernel that works across rows: few enough for the processor to prefetch each
PARTIALS_BYTES = 8 << 20


def prepare(launch: Launch, frame: Frame) -> Callable[[], None]:
    kernel = launch.kernel
    entry = jit.entry(kernel)
    points = prod(launch.extents[: kernel.outer])
    chunks, chunk_extent = _chunks(launch, points)
    partials = allocate(chunks * points * len(kernel.passes[0].folds) * abi.PARTIAL_BYTES if chunks > 1 else 0)
    words = _words(launch, frame, [partials.address, chunks, chunk_extent])
    threads = 1 if kernel.ordered else min(settings.thread_count(), 1 + launch.cost // THREAD_COST, chunks * points)
    workspaces = [allocate(abi.FAILURE_BYTES + launch.scratch_bytes) for _ in range(threads)]

    alive = [frame, partials]

    def run_phase(phase: Phase, points: int, cost: int) -> None:
        tasks = max(threads * TASKS_PER_THREAD if threads > 1 and cost >= THREAD_COST else 1, cost // TASK_COST)
        step = -(-points // tasks)
        if step > TASK_MULTIPLE:
            step += -step % TASK_MULTIPLE

        # A helper may still be in a task when Ctrl-C has unwound the caller; `alive` keeps its memory.
        def task(start: int, workspace: HostBuffer, alive: object = alive) -> None:
            if failed := entry(words, workspace.address, start, min(start + step, points), phase):
                raise _failure(launch, failed - 1, workspace)

        share(task, range(0, points, step), workspaces)

    def run() -> None:
        if chunks == 1:
            run_phase(Phase.WHOLE, points, launch.cost)
        else:
            run_phase(Phase.PART, chunks * points, launch.cost)
            run_phase(Phase.COMBINE, points, chunks * points)
        alive.clear()  # or a helper that is slow to let go of its task would make the buffers look shared

    return run


def _chunks(launch: Launch, points: int) -> tuple[int, int]:
    """How the pass's first loop is cut. The sizes alone decide, so sums do not depend on the thread count."""
    kernel = launch.kernel
    if not kernel.divisible:
        return 1, 0
    only = kernel.passes[0]
    extent, *inner = (launch.extents[loop] for loop in only.loops)
    if kernel.across:
        least = max(CHUNK_ROWS, CHUNK_ELEMENTS // 8 // launch.extents[kernel.outer - 1])
    else:
        least = CHUNK_ELEMENTS
    most_chunks = max(1, PARTIALS_BYTES // (points * len(only.folds) * 8))
    chunk_extent = max(-(-least // prod(inner)), -(-extent // most_chunks))
    return -(-extent // chunk_extent), chunk_extent


def _words(launch: Launch, frame: Frame, words: list[int]) -> bytes:
    words += launch.extents
    words += [stride for place in launch.places for stride in place.strides if stride not in (0, 1)]
    for number, (value, itemsize, offset, _, moved_by) in enumerate(launch.places):
        if moved_by is not None:
            offset += frame.offsets[moved_by]
        if value is not None:
            base = frame.buffers[value].address
        else:
            base = abi.FAILURE_BYTES if number in launch.kernel.scratch else 0
        words.append(base + offset * itemsize)
    scalars = [frame.scalars[value].tobytes().ljust(8, b"\0") for value in launch.scalars]
    return b"".join([struct.pack(f"{len(words)}q", *words), *scalars])


def _failure(launch: Launch, number: int, workspace: HostBuffer) -> Exception:
    """NumPy's own error for the operands that the kernel refused."""
    value = launch.kernel.values[number]
    assert isinstance(value, Apply)
    operands = workspace.block[: 8 * len(value.args)].view(numpy.int64).reshape(-1, 1)
    try:
        OPERATIONS[value.name].reference(*operands, out=numpy.empty(1, numpy.int64))
    except (IndexError, ValueError) as error:
        return DataError(launch.sources[number], error.with_traceback(None))
    return AssertionError(f"the kernel refused {value.name}{operands.ravel().tolist()}, but NumPy does not")
