"""The interface between plans and the devices that run them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy

from lazyarr.scheduler.operations import NDArray
from lazyarr.scheduler.program import Capabilities, Instruction

if TYPE_CHECKING:
    from lazyarr.scheduler.kernel import Launch
    from lazyarr.scheduler.memory import Copy
    from lazyarr.scheduler.plan import Call


DATA_ERRORS = IndexError, ValueError, ArithmeticError, MemoryError  # what only the data can cause


class Frame(NamedTuple):
    """What is bound to a step's slots, by value number."""

    instructions: tuple[Instruction, ...]
    buffers: dict[int, Any]
    scalars: dict[int, numpy.generic]
    offsets: dict[int, int]


class Native(NamedTuple):
    """A launch as machine code that the core calls by itself, and `code`, which keeps that alive.

    `words` are its arguments. Each three words of `patches` are a place among those, a value, and how that goes in:
    its address is added for 0, its offset times a positive number, and so many bytes of it are copied for a negative
    one. Each of the `phases` has its number, its tasks, those of one call, those drawn at once, and its helpers. If
    it `is_long`, other threads may run meanwhile. `nanoseconds` is a rough time for one thread.
    """

    address: int
    code: object
    words: bytes
    patches: bytes
    workspace_bytes: int
    partials_at: int
    pitch: int
    phases: list[tuple[int, int, int, int, int]]
    is_long: bool
    nanoseconds: int


class DataError(Exception):
    """The operation that makes `value` met data that it refuses; `error` is what NumPy raises for it."""

    def __init__(self, value: int, error: Exception) -> None:
        super().__init__(value, error)
        self.value = value
        self.error = error


class Device(ABC):
    """An allocator, a launcher and a caller of libraries. Several threads may use one at once.

    A buffer is any object with a `borrowed` flag; it is freed when its last reference goes. Work may run
    after the call that asks for it has returned, but it runs in order.
    """

    memory: str  # devices that name the same memory share buffers
    capabilities: Capabilities
    description = ""  # for `lazyarr devices`

    @abstractmethod
    def allocate(self, nbytes: int) -> Any: ...

    @abstractmethod
    def copy(self, copy: Copy, frame: Frame) -> None: ...

    def call(self, call: Call, frame: Frame) -> None:
        """Run a routine of `capabilities.libraries`, or in the host's memory any one primitive."""
        raise TypeError(f"{type(self).__name__} calls no routines")

    def prepare(self, launch: Launch, frame: Frame) -> Callable[[], None]:
        """Compile a kernel and allocate its workspace; the function returned runs it.

        A device whose capabilities admit no dtype is never asked to.
        """
        raise TypeError(f"{type(self).__name__} runs no kernels")

    def runner(self, launch: Launch) -> Callable[[Frame], None]:
        """For a launch that is to run many times. A device may work out ahead what does not depend on the frame."""
        return lambda frame: self.prepare(launch, frame)()

    def _native(self, launch: Launch) -> Native | None:
        return None

    def _routine(self, name: str) -> Callable[..., object] | None:
        """One that the core may call by itself, with NumPy's arrays."""
        return None

    def source(self, launch: Launch) -> tuple[str, str] | None:
        """For reports: the name of a language, and the kernel in it."""
        return None

    # For a device with memory of its own. `data` and `out` are arrays of bytes, and not empty.

    def upload(self, buffer: Any, offset: int, data: NDArray) -> None:
        raise TypeError(f"{type(self).__name__} has no upload")

    def download(self, buffer: Any, offset: int, out: NDArray) -> None:
        raise TypeError(f"{type(self).__name__} has no download")

    def finish(self) -> None:  # noqa: B027
        """Wait for all the work that has been asked for."""
