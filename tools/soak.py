"""Evaluates graphs of changing shapes and constants at length, and fails if memory or the disk cache keeps growing.

Each evaluation has a constant of its own and is compared with NumPy. One in 16 has a new shape, and one in
128 a new formula, so that every cache fills in the course of a million and then has to forget.
"""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random
from statistics import linear_regression
from typing import Any, NamedTuple

import numpy
import psutil

import lazyarr as la
from lazyarr.devices.disk_cache import MAX_ENTRIES

MIB = 1 << 20
ALLOWED_GROWTH = 0.05  # of the most that the first three quarters used
ALLOWED_DRIFT = 2560  # bytes for each compiled kernel once the caches are full; llvmlite never frees about 1,800
DATA = numpy.arange(8000.0) % 7
STEPS: list[Callable[[Any, Any, float], Any]] = [
    lambda y, x, c: y + c,
    lambda y, x, c: y * c,
    lambda y, x, c: c - y,
    lambda y, x, c: y + x,
    lambda y, x, c: y - x,
    lambda y, x, c: y * x,
    lambda y, x, c: -y,
    lambda y, x, c: y * y,
    lambda y, x, c: abs(c - y),
    lambda y, x, c: (y > c) + x,
]


class Job(NamedTuple):
    steps: tuple[int, ...]
    shape: tuple[int, int]
    ending: str

    def run(self, xp: Any, constant: float) -> Any:
        y = x = xp.array(DATA[: self.shape[0] * self.shape[1]].reshape(self.shape))
        for step in self.steps:
            y = STEPS[step](y, x, constant)
        if self.ending == "write":
            x[1:] += y[:-1]
            return x
        return y.max(1) if self.ending == "reduce" else y


class Usage(NamedTuple):
    resident_bytes: int
    python_blocks: int
    cache_bytes: int


def jobs(random: Random) -> Iterator[Job]:
    recent: deque[Job] = deque(maxlen=16)
    while True:
        steps = tuple(random.choices(range(len(STEPS)), k=4))
        ending = random.choice(["map", "reduce", "write"])
        for _ in range(8):
            rows = random.randint(2, 200)
            recent.append(Job(steps, (rows, random.randint(2, DATA.size // rows)), ending))
            yield from random.choices(recent, k=16)


def soak(evaluations: int, cache: Path) -> tuple[list[Usage], list[int]]:
    """What is in use after each hundredth of the run, and how many kernels have been compiled."""
    usage, compiled = [], []
    for number, job in zip(range(1, evaluations + 1), jobs(Random(0)), strict=False):
        constant = number / 8
        if not numpy.array_equal(job.run(la, constant).numpy(), job.run(numpy, constant)):
            sys.exit(f"failed: {job} is wrong with the constant {constant}")
        if number % (evaluations // 100) == 0:
            sizes = [path.stat().st_size for path in cache.rglob("*.kernel")]
            if len(sizes) > MAX_ENTRIES:
                sys.exit(f"failed: {len(sizes)} kernels are on disk")
            usage.append(now := Usage(psutil.Process().memory_info().rss, sys.getallocatedblocks(), sum(sizes)))
            compiled.append(la.stats().kernels_compiled)
            if len(usage) % 10 == 0:
                print(
                    f"{number:>9,} evaluations, {compiled[-1]:>6,} kernels compiled: "
                    f"{now.resident_bytes / MIB:.0f} MiB resident, {now.python_blocks:,} of Python's blocks, "
                    f"{len(sizes):,} kernels in {now.cache_bytes / MIB:.1f} MiB on disk",
                    flush=True,
                )
    return usage, compiled


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("evaluations", type=int, nargs="?", default=1_000_000, help="the caches need 600,000 to fill")
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(LAZYARR_CACHE_DIR=cache, LAZYARR_JIT="always")
        usage, compiled = soak(parser.parse_args().evaluations, Path(cache))
    growth = {
        name: max(values[75:]) / max(values[:75]) - 1
        for name, values in zip(Usage._fields, zip(*usage, strict=True), strict=True)
    }
    print("The last quarter's peak over the earlier one:", ", ".join(f"{k} {v:+.1%}" for k, v in growth.items()))
    drift = linear_regression(compiled[60:], [each.resident_bytes for each in usage[60:]]).slope
    print(f"Resident memory drifts by {drift:,.0f} bytes for each compiled kernel in the last two fifths")
    if max(growth.values()) > ALLOWED_GROWTH or drift > ALLOWED_DRIFT:
        sys.exit("failed: something keeps growing")


if __name__ == "__main__":
    main()
