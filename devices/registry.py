"""Devices by name, and the one in use."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from importlib import import_module
from importlib.util import find_spec

import numpy

from lazyarr.devices import settings
from lazyarr.devices.base import Device
from lazyarr.devices.interrupts import atomic, setting
from lazyarr.devices.locks import at_fork
from lazyarr.scheduler.program import HOST, MIN_BUFFERS, Capabilities

ENTRY_POINT_GROUP = "lazyarr.devices"

Factory = Callable[..., Device]

_factories: dict[str, Factory] = {}
_opened: dict[str, Device] = {}
_owners: dict[str, Device] = {}  # of the memories that are not the host's
_opening: dict[str, threading.RLock] = {}
at_fork(after_in_child=_opening.clear)
in_use: ContextVar[str | None] = ContextVar("lazyarr_device", default=None)


def register(name: str, factory: Factory) -> None:
    """Add the device `name`, or replace it. `factory()` makes the `Device` when it is first named.

    If the factory takes a number, then "name:2" is `factory(2)`.
    """
    if not isinstance(name, str) or not callable(factory):
        raise TypeError(f"register: takes a name and a function that makes a device, not {name!r} and {factory!r}")
    _factories[name] = factory
    for opened in list(_opened):
        if name in (opened, opened.rpartition(":")[0]):
            _opened.pop(opened, None)


def checked(name: object, source: str) -> str:
    """The name, if it is that of a device that opens. `source` tells the error where it came from."""
    if not isinstance(name, str) or (name not in _opened and not _open(name)):
        known = ", ".join(map(repr, names()))
        raise ValueError(f"{source}: no device is named {name!r}; there are {known}")
    return name


def names() -> list[str]:
    return list({**_factories, **_plug_ins()})


def available() -> list[str]:
    """The names of the devices that open."""
    found = []
    for name in names():
        with suppress(RuntimeError):
            found.append(checked(name, "devices"))
    return found


def get(name: str) -> Device:
    return _opened.get(name) or _opened[checked(name, "device")]


find_open = _opened.get  # the device of a name, or None


def owner(memory: str) -> Device:
    return _owners[memory]


def only_host_memory() -> bool:
    """Whether no device with memory of its own has been opened."""
    return not _owners


def _open(name: str) -> bool:
    with atomic(), _opening.setdefault(name, threading.RLock()):  # so that the factory is called once
        if name in _opened:
            return True
        family, _, number = name.rpartition(":")
        arguments = (int(number),) if name not in _factories and family and number.isdecimal() else ()
        factory = _factory(family if arguments else name)
        if factory is None or (arguments and not _takes_a_number(factory)):
            return False
        device = factory(*arguments)
        if fault := _fault(device):
            raise TypeError(f"the device {name!r} cannot be used: {fault}")
        if device.memory != HOST:
            _owners.setdefault(device.memory, device)
        _opened[name] = device
        return True


def _fault(device: object) -> str | None:
    if not isinstance(device, Device):
        return f"its factory gave {device!r}, which is not a Device"
    if not isinstance(getattr(device, "memory", None), str):
        return "its `memory` must be a name"
    limits = getattr(device, "capabilities", None)
    if not isinstance(limits, Capabilities):
        return "its `capabilities` must be a Capabilities"
    if not all(isinstance(each, frozenset) for each in (limits.dtypes, limits.lacks, limits.libraries)):
        return "its capabilities `dtypes`, `lacks` and `libraries` must be frozensets"
    if not all(isinstance(each, numpy.dtype) for each in (*limits.dtypes, *(dtype for _, dtype in limits.lacks))):
        return "its capabilities must give each dtype as a `numpy.dtype`"
    return f"its `max_buffers` must be at least {MIN_BUFFERS}" if limits.max_buffers < MIN_BUFFERS else None


def _factory(name: str) -> Factory | None:
    if name not in _factories and (load := _plug_ins().get(name)):
        _factories[name] = load()
    return _factories.get(name)


def _plug_ins() -> dict[str, Callable[[], Factory]]:
    from importlib.metadata import entry_points

    return {point.name: point.load for point in entry_points(group=ENTRY_POINT_GROUP)}


def _takes_a_number(factory: Factory) -> bool:
    try:
        inspect.signature(factory).bind(0)
    except TypeError:
        return False
    return True


def current() -> str:
    return in_use.get() or checked(settings.device_name(), "LAZYARR_DEVICE")


def use_device(name: str) -> AbstractContextManager[None]:
    """A context manager: in its block, work that is not placed runs on the device `name`, in this thread or task."""
    return setting({in_use: checked(name, "use_device")})


def _opencl(number: int = 0) -> Device:
    if find_spec("pyopencl") is None:
        raise RuntimeError("opencl: PyOpenCL is not installed. On Windows on Arm it must be built from source")
    device: Device = import_module("lazyarr.devices.opencl").numbered(number)
    return device


# Imported on first use, like the scheduler, to keep `import lazyarr` quick.
register("cpu", lambda: import_module("lazyarr.devices.cpu").CPUDevice())
register("numpy", lambda: import_module("lazyarr.devices.reference").NumPyDevice())
register("opencl", _opencl)
