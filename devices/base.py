"""The interface between plans and the devices that run them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy

from lazyarr.scheduler.program import Capabilities, Instruction

if TYPE_CHECKING:
    from lazyarr.scheduler.kernel import Launch
    from lazyarr.scheduler.memory import Copy
    from lazyarr.scheduler.plan import Call


class Frame(NamedTuple):
    """One run of a plan: what is bound to its slots, by value number."""

    instructions: tuple[Instruction, ...]
    buffers: dict[int, Any]
    scalars: dict[int, numpy.generic]
    offsets: dict[int, int]


class DataError(Exception):
    """The operation that makes `value` met data that it refuses; `error` is what NumPy raises for it."""

    def __init__(self, value: int, error: Exception) -> None:
        super().__init__(value, error)
        self.value = value
        self.error = error


class Device(ABC):
    """An allocator, a launcher and a caller of libraries. Several threads may use one at once.

    A buffer is any object with a `borrowed` flag; it is freed when its last reference goes.
    """

    memory: str  # devices that name the same kind of memory share buffers
    capabilities: Capabilities

    @abstractmethod
    def allocate(self, nbytes: int) -> Any: ...

    @abstractmethod
    def copy(self, copy: Copy, frame: Frame) -> None: ...

    @abstractmethod
    def call(self, call: Call, frame: Frame) -> None: ...

    def prepare(self, launch: Launch, frame: Frame) -> Callable[[], None]:
        """Compile a kernel and allocate its workspace; the function returned runs it to its end.

        A device whose capabilities admit no dtype is never asked to.
        """
        raise TypeError(f"{type(self).__name__} runs no kernels")
