"""What the CPU and OpenCL on a processor share: which shape of loops a kernel gets, and how its work is cut."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from lazyarr.devices.codegen import tiles, vectors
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
    (tiles if kernel.sliding.tiled else vectors).write(kernel, function, emitters, register_bytes)


@lru_cache(maxsize=1024)
def work(launch: Launch, workers: int, partials_bytes: int = vectors.PARTIALS_BYTES) -> Work:
    if launch.kernel.sliding.tiled:
        tasks, scratch_bytes, words = tiles.blocks(launch, workers)
        return Work(Chunks(), [(Phase.WHOLE, tasks, launch.cost)], scratch_bytes, words)
    chunks = vectors.chunks(launch, partials_bytes)
    return Work(chunks, chunks.phases(launch), launch.scratch_bytes)
