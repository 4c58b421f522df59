"""The "cpu" device: kernels as vector code through Numba's LLVM layer, and NumPy's own routines."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from sys import maxsize
from types import ModuleType
from typing import TYPE_CHECKING

from lazyarr.devices.base import Frame, Native
from lazyarr.devices.cpu import lines
from lazyarr.devices.libraries import LIBRARY, Routine
from lazyarr.devices.reference import NumPyDevice
from lazyarr.scheduler.collector import uncollected
from lazyarr.scheduler.operations import in_both_byte_orders
from lazyarr.scheduler.program import Capabilities

if TYPE_CHECKING:
    from lazyarr.scheduler.kernel import Launch


class CPUDevice(NumPyDevice):
    description = "fused kernels on this processor"
    capabilities = Capabilities(
        dtypes=in_both_byte_orders("?bBhHiIlLqQefdFD"),
        max_scratch=maxsize,
        accumulates=True,
        slides=True,
        links=True,
        orders_sums=True,
    )

    def routine(self, name: str) -> Routine:
        return partial(lines.shared, LIBRARY[name]) if name in lines.LINEWISE else LIBRARY[name]

    def prepare(self, launch: Launch, frame: Frame) -> Callable[[], None]:
        run: Callable[[], None] = _launcher().prepare(launch, frame)
        return run

    def source(self, launch: Launch) -> tuple[str, str] | None:
        """OpenCL gives a processor the same loops, in a language that is easier to read than LLVM's."""
        if find_spec("pyopencl") is None or any(getattr(value, "users", None) for value in launch.kernel.values):
            return None
        from lazyarr.devices.opencl import hardware, launcher

        return "OpenCL C, for a CPU device", launcher.source(launch, hardware.A_PROCESSOR).text

    def _routine(self, name: str) -> Routine | None:
        return self.routine(name)

    def _native(self, launch: Launch) -> Native | None:
        native: Native = _launcher().native(launch)
        return native


@cache
def _launcher() -> ModuleType:
    with uncollected():
        return import_module("lazyarr.devices.cpu.launcher")  # which imports LLVM
