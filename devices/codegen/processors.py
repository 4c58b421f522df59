"""What the CPU and OpenCL on a processor share: which shape of loops a kernel gets, and how its work is cut."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from lazyarr.devices.codegen import tiles, tiling, vectors
from lazyarr.devices.codegen.abi import Chunks, Phase
from lazyarr.devices.codegen.emit import Emitter
from lazyarr.devices.codegen.values import Function
from lazyarr.scheduler.kernel import Kernel, Launch


class Work(NamedTuple):
    """Each phase has its number of tasks and its cost. Each worker needs `scratch_bytes`."""

    chunks: Chunks
    phases: list[tuple[Phase, int, int]]
    scratch_bytes: int
    further_words: Sequence[int] = ()


def write(kernel: Kernel, function: Function, emitters: Mapping[str, Emitter], register_bytes: int) -> None:
    (tiles if kernel.sliding.panel else vectors).write(kernel, function, emitters, register_bytes)


@lru_cache(maxsize=1024)
def work(launch: Launch, workers: int, most_bytes: int = vectors.PARTIALS_BYTES) -> Work:
    """`most_bytes` bounds the partial folds, and as far as it can, each worker's tiles."""
    if launch.kernel.owned:  # each chunk is an owner's walk of all the points
        return Work(Chunks(workers), [(Phase.WHOLE, workers * launch.points, launch.cost)], launch.scratch_bytes)
    if not launch.kernel.sliding.panel:
        chunks = vectors.chunks(launch, most_bytes)
        return Work(chunks, chunks.phases(launch), launch.scratch_bytes)
    chunks = tiling.chunks(launch, most_bytes)
    blocks = tiling.blocks(launch, workers, chunks, most_bytes)
    phases = [(phase, tasks // launch.points * blocks.number, cost) for phase, tasks, cost in chunks.phases(launch)]
    return Work(chunks, phases, blocks.scratch_bytes, blocks.words)
