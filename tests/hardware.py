"""The devices that tests run on: the machine's OpenCL device as it is, in the GPU's shape, and with limits capped."""

import os
import sys
from contextlib import suppress

import pytest
from grid_device import GridDevice

import lazyarr as la
from lazyarr.devices import registry

with suppress(ModuleNotFoundError):  # Windows on Arm has no PyOpenCL, and runs only the tests of the other devices
    from lazyarr.devices import opencl


def missing(what):
    """In CI nothing may be skipped for want of a device or a program."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(what)


def forget_schedules():
    if launcher := sys.modules.get("lazyarr.devices.opencl.launcher"):
        launcher._ready.cache_clear()


def first_hardware():
    try:
        return opencl.all_hardware()[0]
    except RuntimeError as error:
        return missing(str(error))


def reporting(**limits):
    """The name of a device with memory of its own, which is the machine's first but reports these limits."""
    hardware = first_hardware()
    name = "-".join(["opencl", *(f"{key}={value}" for key, value in sorted(limits.items()))])
    if name not in registry._factories:
        capped = opencl.limits_of(hardware)._replace(**limits)
        la.devices.register(name, lambda: opencl.OpenCLDevice(hardware, name, capped))
    return name


def rewritten(name, rewrite, **limits):
    """The name of a device like those, whose driver gets `rewrite(text)` for the text of each kernel."""

    def make():
        device = opencl.OpenCLDevice(hardware, name, opencl.limits_of(hardware)._replace(**limits))
        build = device.queue._build
        device.queue._build = lambda source: build(source._replace(text=rewrite(source.text)))
        return device

    hardware, name = first_hardware(), "-".join([reporting(**limits), name])
    if name not in registry._factories:
        la.devices.register(name, make)
    return name


def device_named(name):
    """Besides the usual names, "gpu-shape" and "opencl-vectors" force a shape, and a grid is the example device."""
    if name == "opencl-vectors":  # in standard OpenCL C, as a processor gets them from any driver but PoCL
        return reporting(is_processor=True, is_pocl=False)
    if name.endswith("grid") and name not in registry._factories:
        la.devices.register(name, type("Grid", (GridDevice,), {"memory": name}))
    if name in ("opencl", "gpu-shape") and not opencl.limits_of(first_hardware()).is_processor:
        return name if name == "opencl" else pytest.skip("the device has that shape already")
    return reporting(is_processor=False) if name == "gpu-shape" else name
