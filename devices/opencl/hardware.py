"""The OpenCL devices of this machine, and what each reports of itself."""

from __future__ import annotations

import re
import shutil
from contextlib import suppress
from typing import NamedTuple

import pyopencl as cl

from lazyarr.devices.locks import inherited

NO_DEVICE = (
    "opencl: no OpenCL device was found. Install your GPU vendor's OpenCL driver, or, for a device on the "
    "processor, `pip install 'pyopencl[pocl]'` (lazyarr's extra `pocl`) or your system's PoCL package"
)
EMPTY_PLATFORMS = ". These platforms offer no usable device: {}. PoCL needs a cache folder that it can write to"
OLD_POCL = (
    "opencl: this PoCL is older than the processor, and cannot compile for it. Install a newer one, such as "
    "conda-forge's `pocl-cpu`, and set OCL_ICD_VENDORS to the folder etc/OpenCL/vendors of its environment"
)
FORKED = (
    "opencl: this process was forked from one that had loaded OpenCL, which does not survive a fork. "
    "Start processes with multiprocessing's 'spawn' method, or use the device 'cpu' here"
)


class Limits(NamedTuple):
    argument_bytes: int  # of all of a kernel's arguments together
    group_size: int
    local_bytes: int
    allocation_bytes: int  # of one buffer
    memory_bytes: int
    compute_units: int
    float64: bool
    exact_division: bool  # whether float32 division and square roots can be asked to round correctly
    is_processor: bool  # it gets vector loops, and any other device the GPU's shape
    is_pocl: bool
    register_bytes: int


A_PROCESSOR = Limits(
    1024, 1024, 1 << 16, 1 << 32, 1 << 34, 8, True, True, is_processor=True, is_pocl=False, register_bytes=32
)


def limits_of(hardware: cl.Device) -> Limits:
    return Limits(
        argument_bytes=hardware.max_parameter_size,
        group_size=min(hardware.max_work_group_size, hardware.max_work_item_sizes[0]),
        local_bytes=hardware.local_mem_size,
        allocation_bytes=hardware.max_mem_alloc_size,
        memory_bytes=hardware.global_mem_size,
        compute_units=hardware.max_compute_units,
        float64="cl_khr_fp64" in hardware.extensions.split(),
        exact_division=bool(hardware.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT),
        is_processor=bool(hardware.type & cl.device_type.CPU) and not _is_gpu(hardware),
        is_pocl=hardware.platform.name == "Portable Computing Language",
        register_bytes=4 * min(max(hardware.native_vector_width_float, 4), 16),
    )


def refuse_if_forked() -> None:
    """A driver's threads are gone in a child, and a call would wait for them for ever."""
    if inherited("pyopencl"):
        raise RuntimeError(FORKED)


def check_linker(hardware: cl.Device) -> None:
    """The PoCL that pip installs would end the process."""
    if "PoCL 3.0" in hardware.platform.version and not shutil.which("ld"):
        raise RuntimeError("opencl: PoCL links its kernels with `ld`, which is not on the PATH; install binutils")


def all_hardware() -> list[cl.Device]:
    """The usable devices of every platform: GPUs with memory of their own, then other GPUs, then the rest."""
    refuse_if_forked()
    usable: list[cl.Device] = []
    platforms: list[cl.Platform] = []
    with suppress(cl.Error):  # which is how the loader says that there is no platform
        platforms += cl.get_platforms()
    for platform in platforms:
        with suppress(cl.Error):  # and a platform that it has no device
            usable += filter(_is_usable, platform.get_devices())
    if not usable:
        names = ", ".join(repr(platform.name) for platform in platforms)
        raise RuntimeError(NO_DEVICE + (EMPTY_PLATFORMS.format(names) if platforms else ""))
    if not (found := list(filter(_knows_the_processor, usable))):
        raise RuntimeError(OLD_POCL)
    return sorted(found, key=lambda hardware: (not _is_gpu(hardware), bool(hardware.host_unified_memory)))


def _is_gpu(hardware: cl.Device) -> bool:
    return bool(hardware.type & cl.device_type.GPU)


def _is_usable(hardware: cl.Device) -> bool:
    has_int64 = hardware.profile == "FULL_PROFILE" or "cles_khr_int64" in hardware.extensions.split()
    return bool(hardware.available and hardware.compiler_available and hardware.endian_little and has_int64)


def _knows_the_processor(hardware: cl.Device) -> bool:
    """PoCL's LLVM calls a processor that is newer than itself "generic", which Clang refuses on x86 (pocl#1049).

    Or it takes Zen 4 for Zen 3, but links its library for AVX-512, and some kernels then end the process.
    """
    misnamed = "generic|znver3" if hardware.native_vector_width_float == 16 else "generic"
    return not re.search(rf"PoCL.*x86_64.*-({misnamed})$", hardware.version)
