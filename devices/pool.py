"""Freed memory, kept for reuse: page faults on a fresh result cost nearly as much as computing it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from operator import itemgetter
from typing import Any, Generic, Protocol, TypeVar
from weakref import WeakSet

from lazyarr.devices.interrupts import atomic
from lazyarr.devices.locks import fork_safe_lock

CAPACITY = 1 << 30
MAX_BLOCKS = 64
KEPT_ON_A_MISS = 8  # one part in so many: when the sizes in use change, the old ones should not linger


class _Sized(Protocol):
    @property
    def size(self) -> int: ...


Block = TypeVar("Block", bound=_Sized)

_lock = fork_safe_lock()
_size = itemgetter(0)


class Pool(Generic[Block]):
    """Blocks of a device's memory. `new` makes one of so many bytes, or raises `MemoryError`."""

    def __init__(self, new: Callable[[int], Block], capacity: int = CAPACITY) -> None:
        self._new = new
        self._capacity = capacity
        self._blocks: deque[tuple[int, Block]] = deque()  # with their sizes, oldest first
        register(self)

    @property
    def nbytes(self) -> int:
        return sum(map(_size, self._blocks.copy()))

    def take(self, nbytes: int) -> Block:
        """A block of at least `nbytes`, and at most an eighth more."""
        with atomic(), _lock:
            if self._blocks:
                newest = self._blocks.pop()
                if newest[0] == nbytes:
                    return newest[1]
                self._blocks.append(newest)
                del newest
            # A collection may run `give` between any two lines, so take the blocks out of its reach.
            blocks, self._blocks = self._blocks, deque()
            blocks.reverse()  # the newest is the likeliest to be in cache
            fitting = [each for each in blocks if nbytes <= each[0] <= nbytes + nbytes // 8]
            best = min(fitting, key=_size, default=None)
            self._blocks.extendleft([each for each in blocks if each is not best])
            if best is not None:
                return best[1]
            del blocks
            self.trim(self._capacity // KEPT_ON_A_MISS)
        try:
            return self._new(nbytes)
        except MemoryError:
            empty_pool()
            return self._new(nbytes)

    def give(self, block: Block) -> None:
        if block.size <= self._capacity:
            with atomic(), _lock:
                self._blocks.append((block.size, block))
                if len(self._blocks) > MAX_BLOCKS or self.nbytes > self._capacity:
                    self.trim(self._capacity)

    def trim(self, nbytes: int) -> None:
        """Let the oldest blocks go until at most `nbytes` are kept."""
        with atomic(), _lock:
            while self.nbytes > nbytes or len(self._blocks) > MAX_BLOCKS:
                self._blocks.popleft()

    def abandon(self) -> list[Block]:
        """Hand over the blocks without freeing them."""
        blocks, self._blocks = self._blocks, deque()
        return [block for _, block in blocks]


_pools: WeakSet[Any] = WeakSet()


def register(pool: Any) -> None:
    """Anything with `nbytes` and `trim`, as a `Pool` has."""
    _pools.add(pool)


def pool_bytes() -> int:
    return sum(pool.nbytes for pool in list(_pools))


def empty_pool() -> None:
    """Return the freed memory that is kept for reuse, on the host and on every device, to the system."""
    for pool in list(_pools):
        pool.trim(0)
