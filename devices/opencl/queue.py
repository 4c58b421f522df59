"""One device's context and in-order queue: its buffers, its built kernels, and the launching of them."""

from __future__ import annotations

import ctypes
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple, cast

import pyopencl as cl
from pyopencl.tools import ImmediateAllocator

from lazyarr.devices import pool, timing
from lazyarr.devices.counters import count
from lazyarr.devices.interrupts import atomic, uninterrupted
from lazyarr.devices.locks import at_fork, inherited
from lazyarr.devices.opencl.hardware import Limits, refuse_if_forked
from lazyarr.devices.opencl.source import Source
from lazyarr.scheduler.operations import NDArray

MAX_BUILT = 1024
SIZE_STEP = 512  # so that small buffers fit each other's places in the pool

_OUT_OF_MEMORY = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_HOST_MEMORY,
    cl.status_code.OUT_OF_RESOURCES,
)


class DeviceBuffer:
    """It goes back to the pool even if a kernel is still to read it, since its next use will be queued later."""

    __slots__ = ("_give", "block")
    borrowed = False

    def __init__(self, block: cl.Buffer, give: Callable[[cl.Buffer], None]) -> None:
        self.block = block
        self._give = give

    def __del__(self) -> None:
        if hasattr(self, "_give"):  # Ctrl-C may have cut `__init__` short
            self._give(self.block)


class Built(NamedTuple):
    """A kernel, with the largest work-group and the most local memory that it may be given."""

    kernel: cl.Kernel
    words_by_value: bool
    group_size: int
    local_bytes: int


@cache
def _connection(hardware: cl.Device) -> tuple[cl.Context, cl.CommandQueue, threading.RLock]:
    """One for all users of the hardware, so that any buffer is good in any of their kernels, in order.

    Calls are made under the lock, since threads share each kernel's arguments, and not every driver is safe.
    """
    context = cl.Context([hardware])
    return context, cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE), threading.RLock()


class Queue:
    def __init__(self, hardware: cl.Device, limits: Limits) -> None:
        self.hardware = hardware
        self.limits = limits
        self._context, self._queue, self._calling = _connection(hardware)
        self._allocator = ImmediateAllocator(self._queue)  # a plain buffer may fail as late as its first use
        capacity = limits.memory_bytes // 4
        self._pool = pool.Pool(self._new_block, min(capacity, pool.CAPACITY) if limits.is_processor else capacity)
        self._built: OrderedDict[Hashable, Built] = OrderedDict()
        self._building = threading.Lock()
        self._failure: str | None = None
        self._latest: cl.Event | None = None
        self._timed: list[cl.Event] | None = None
        at_fork(after_in_child=lambda: _never_free(self, self._pool.abandon()))

    # Memory.

    def allocate(self, nbytes: int) -> DeviceBuffer:
        refuse_if_forked()
        largest = self.limits.allocation_bytes
        if nbytes > largest:
            raise MemoryError(
                f"{nbytes:,} bytes are over the device's largest allocation, "
                f"{largest:,} bytes (CL_DEVICE_MAX_MEM_ALLOC_SIZE)"
            )
        return DeviceBuffer(self._pool.take(min(nbytes + -nbytes % SIZE_STEP or SIZE_STEP, largest)), self._give)

    def _new_block(self, nbytes: int) -> cl.Buffer:
        try:
            with self._driver(f"unable to allocate {nbytes:,} bytes on the device"):
                return self._allocator(nbytes)
        except MemoryError:
            self.finish()  # the pool will let its blocks go and try again, and those in use would not be freed
            raise

    def _give(self, block: cl.Buffer, inherited: Any = inherited) -> None:  # bound early: globals may be gone at exit
        if inherited("pyopencl"):
            _never_free(block)
        else:
            self._pool.give(block)

    def write(self, buffer: DeviceBuffer, offset: int, data: NDArray) -> None:
        with self._driver():
            cl.enqueue_copy(self._queue, buffer.block, data, dst_offset=offset)

    def read(self, buffer: DeviceBuffer, offset: int, out: NDArray) -> None:
        with self._driver():
            self._wait(self._latest)
            cl.enqueue_copy(self._queue, out, buffer.block, src_offset=offset)

    def copy(self, source: DeviceBuffer, start: int, target: DeviceBuffer, offset: int, nbytes: int) -> None:
        with self._driver():
            blocks = target.block, source.block
            self._follow(cl.enqueue_copy(self._queue, *blocks, byte_count=nbytes, src_offset=start, dst_offset=offset))

    # Kernels.

    def built(self, key: Hashable, source: Callable[[], Source]) -> Built:
        """Built once in a process. Between processes it is the driver that caches."""
        found = self._built.get(key)
        if found is not None:
            return found
        refuse_if_forked()
        with atomic(), timing.span("compile", "OpenCL"), self._building:
            if key not in self._built:
                if len(self._built) >= MAX_BUILT:
                    self._built.popitem(last=False)
                self._built[key] = self._build(source())
            return self._built[key]

    def _build(self, source: Source) -> Built:
        # This goes beneath `cl.Program`, which would add PYOPENCL_BUILD_OPTIONS and so might relax the maths.
        program = cast(Any, cl._cl._Program)(self._context, source.text)
        options = "-w" + " -cl-fp32-correctly-rounded-divide-sqrt" * self.limits.exact_division + source.options
        try:
            program._build(options=options.encode())
        except cl.Error as error:
            log = program.get_build_info(self.hardware, cl.program_build_info.LOG)
            raise RuntimeError(f"opencl: the driver could not build a kernel: {error}\n{log}") from None
        kernel = cl.Kernel(program, "run")
        count("kernels_compiled")
        group_size, local_bytes = (
            kernel.get_work_group_info(query, self.hardware)
            for query in (cl.kernel_work_group_info.WORK_GROUP_SIZE, cl.kernel_work_group_info.LOCAL_MEM_SIZE)
        )
        group_size, local_bytes = min(group_size, self.limits.group_size), self.limits.local_bytes - local_bytes
        return Built(kernel, source.words_by_value, group_size, local_bytes)

    def launch(
        self,
        built: Built,
        words: bytes,
        buffers: Sequence[DeviceBuffer | None],
        local_bytes: int,
        items: int,
        group: int,
    ) -> None:
        """Run `items` work-items, and as many more as fill the last group. The first buffer is the workspace."""
        with self._driver():
            if built.words_by_value:  # `set_arg` tries every other type first, each by a C++ exception
                cast(Any, built.kernel)._set_arg_buf(0, words)
            else:
                held = cl.Buffer(self._context, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, hostbuf=words)
                built.kernel.set_arg(0, held)
            arguments: list[Any] = [cl.LocalMemory(max(local_bytes, 8))]
            arguments += [None if buffer is None else buffer.block for buffer in buffers]
            for number, argument in enumerate(arguments, 1):
                built.kernel.set_arg(number, argument)
            self._follow(cl.enqueue_nd_range_kernel(self._queue, built.kernel, (items + -items % group,), (group,)))

    def _follow(self, event: cl.Event) -> None:
        """Stay one command ahead of the device: it is kept busy, and little is left to wait for after Ctrl-C."""
        previous, self._latest = self._latest, event
        if self._timed is not None:
            self._timed.append(event)
        self._queue.flush()
        self._wait(previous)

    def finish(self) -> None:
        with self._driver():
            self._wait(self._latest)

    def _wait(self, event: cl.Event | None) -> None:
        """Once a command has failed, nobody knows what is in the buffers, so none is used again."""
        try:
            if event is not None:
                event.wait()
        except cl.Error as error:
            self._failure = f"opencl: the device failed ({error}), and the arrays that were only there are lost"
            raise RuntimeError(self._failure) from None

    def seconds(self, work: Callable[[], None]) -> float:
        """How long the device spends on the kernels and copies that `work` queues, by its own clock."""
        events = self._timed = []
        try:
            work()
        finally:
            self._timed = None
        self.finish()
        return float(sum(event.profile.end - event.profile.start for event in events)) / 1e9

    @contextmanager
    def _driver(self, shortage: str = "the device is out of memory or other resources") -> Iterator[None]:
        refuse_if_forked()
        try:
            with uninterrupted(), self._calling:
                if self._failure:
                    raise RuntimeError(self._failure)
                yield
        except cl.Error as error:
            if error.code in _OUT_OF_MEMORY:
                raise MemoryError(shortage) from None
            raise


def _never_free(*things: object, keep: Any = ctypes.pythonapi.Py_IncRef, boxed: Any = ctypes.py_object) -> None:
    """In a forked child even a release could wait for a lock that nobody will open."""
    keep(boxed(things))
