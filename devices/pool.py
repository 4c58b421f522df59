"""Freed host memory, kept for reuse: page faults on a fresh result cost nearly as much as computing it."""

from __future__ import annotations

from collections import deque

import numpy

from lazyarr.devices.locks import fork_safe_lock
from lazyarr.scheduler.operations import NDArray

SMALLEST = 1 << 16  # below this, malloc reuses memory well enough
CAPACITY = 1 << 30
KEPT_ON_A_MISS = 128 << 20  # when the sizes in use change, the old ones should not linger
MAX_BLOCKS = 64
ALIGNMENT = 64


class Pool:
    def __init__(self) -> None:
        self._blocks: deque[NDArray] = deque()  # oldest first
        self._lock = fork_safe_lock()

    @property
    def nbytes(self) -> int:
        return sum(map(len, self._blocks.copy()))

    def take(self, nbytes: int) -> NDArray:
        """A block of at least `nbytes`, and at most an eighth more."""
        if nbytes < SMALLEST:
            return numpy.empty(nbytes, numpy.uint8)
        with self._lock:
            # A collection may run `give` between any two lines, so take the blocks out of its reach.
            blocks, self._blocks = self._blocks, deque()
            blocks.reverse()  # the newest is the likeliest to be in cache
            fitting = [block for block in blocks if nbytes <= len(block) <= nbytes + nbytes // 8]
            best = min(fitting, key=len, default=None)
            self._blocks.extendleft([block for block in blocks if block is not best])
            if best is not None:
                return best
            del blocks
            self.trim(KEPT_ON_A_MISS)
        try:
            padded = numpy.empty(nbytes + ALIGNMENT, numpy.uint8)
        except MemoryError:
            self.trim(0)
            padded = numpy.empty(nbytes + ALIGNMENT, numpy.uint8)
        start = -padded.ctypes.data % ALIGNMENT
        return padded[start : start + nbytes]

    def give(self, block: NDArray) -> None:
        if SMALLEST <= len(block) <= CAPACITY:
            with self._lock:
                self._blocks.append(block)
                self.trim(CAPACITY)

    def trim(self, nbytes: int) -> None:
        """Let the oldest blocks go until at most `nbytes` are kept."""
        with self._lock:
            while self.nbytes > nbytes or len(self._blocks) > MAX_BLOCKS:
                self._blocks.popleft()


POOL = Pool()


def empty_pool() -> None:
    """Return the freed memory that is kept for reuse to the system."""
    POOL.trim(0)
