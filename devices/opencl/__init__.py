"""The "opencl" device: fused kernels as OpenCL C, through PyOpenCL, on any vendor's hardware."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy
import pyopencl as cl

from lazyarr.devices.base import Device, Frame
from lazyarr.devices.opencl import copies, fft, launcher, matmul, nonzero, scan, sorts
from lazyarr.devices.opencl.hardware import Limits, all_hardware, check_linker, limits_of
from lazyarr.devices.opencl.queue import DeviceBuffer, Queue
from lazyarr.devices.opencl.source import max_buffers
from lazyarr.scheduler.kernel import Launch
from lazyarr.scheduler.memory import Copy
from lazyarr.scheduler.operations import DType, NDArray, in_both_byte_orders
from lazyarr.scheduler.plan import Call
from lazyarr.scheduler.primitives import Library
from lazyarr.scheduler.program import Capabilities

__all__ = ["Limits", "OpenCLDevice", "all_hardware", "limits_of"]

LIBRARY: dict[str, Callable[[Queue, Capabilities, Call, Frame], None]] = {
    "matmul": matmul.run,
    "cumsum": scan.run,
    "cumprod": scan.run,
    "sort": sorts.sort,
    "argsort": sorts.sort,
    "searchsorted": sorts.search,
    "flatnonzero": nonzero.run,
    **dict.fromkeys(fft.NAMES, fft.run),
}

GROUP_ROW = 1 << 15  # a work-group takes a row that is passed over twice; longer ones would leave a GPU idle
PROCESSOR_SCRATCH = 32 << 20
_HALF: DType = numpy.dtype(numpy.float16)


class OpenCLDevice(Device):
    """`memory` names this device's buffers. `limits` stands in for what the hardware reports."""

    def __init__(self, hardware: cl.Device, memory: str, limits: Limits | None = None) -> None:
        check_linker(hardware)
        self.hardware = hardware
        self.memory = memory
        self.limits = limits or limits_of(hardware)
        self.description = f"{hardware.name.strip()}, through {hardware.platform.name.strip()}"
        self.capabilities = _capabilities(self.limits)
        self.queue = Queue(hardware, self.limits)

    def allocate(self, nbytes: int) -> DeviceBuffer:
        return self.queue.allocate(nbytes)

    def upload(self, buffer: DeviceBuffer, offset: int, data: NDArray) -> None:
        self.queue.write(buffer, offset, data)

    def download(self, buffer: DeviceBuffer, offset: int, out: NDArray) -> None:
        self.queue.read(buffer, offset, out)

    def copy(self, copy: Copy, frame: Frame) -> None:
        copies.run(self.queue, copy, frame)

    def call(self, call: Call, frame: Frame) -> None:
        assert isinstance(call.op, Library)
        LIBRARY[call.op.name](self.queue, self.capabilities, call, frame)

    def prepare(self, launch: Launch, frame: Frame) -> Callable[[], None]:
        return launcher.prepare(self.queue, launch, frame)

    def source(self, launch: Launch) -> tuple[str, str]:
        return "OpenCL C", launcher.source(launch, self.limits).text

    def finish(self) -> None:
        self.queue.finish()


def numbered(number: int) -> OpenCLDevice:
    found = all_hardware()
    if number >= len(found):
        names = ", ".join(f"'opencl:{each}' ({hardware.name.strip()})" for each, hardware in enumerate(found))
        raise ValueError(f"no device is named 'opencl:{number}'; OpenCL has {names}")
    return _opened(found[number], number)


@cache
def _opened(hardware: cl.Device, number: int) -> OpenCLDevice:
    return OpenCLDevice(hardware, f"opencl:{number}")


def _capabilities(limits: Limits) -> Capabilities:
    lacks = {(name, _HALF) for name in ("matmul", "cumsum", "cumprod", "fft.irfft")}
    shared = Capabilities(
        dtypes=in_both_byte_orders("?bBhHiIlLqQefF" + "dD" * limits.float64),
        max_buffers=max_buffers(limits),
        lacks=frozenset(lacks),
        libraries=frozenset(LIBRARY),
        accumulates=True,
        slides=True,
    )
    if limits.is_processor:
        return shared._replace(max_scratch=min(PROCESSOR_SCRATCH, limits.allocation_bytes // 4))
    # On a GPU, computing a value again costs less than a trip through scratch, so it gets none.
    return shared._replace(max_row=GROUP_ROW)
