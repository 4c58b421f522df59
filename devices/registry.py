"""Devices by name, and the one in use."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module

from lazyarr.devices import settings
from lazyarr.devices.base import Device

_factories: dict[str, Callable[[], Device]] = {}
_in_use: ContextVar[str | None] = ContextVar("lazyarr_device", default=None)


def register(name: str, factory: Callable[[], Device]) -> None:
    """Add a device. `factory` is called when the device is first used."""
    _factories[name] = cache(factory)


def checked(name: object, source: str) -> str:
    """The name, if it is a device's. `source` tells the error where it came from."""
    if not isinstance(name, str) or name not in _factories:
        raise ValueError(f"{source}: no device is named {name!r}; there are {', '.join(map(repr, _factories))}")
    return name


def get(name: str) -> Device:
    return _factories[name]()


def current() -> str:
    return _in_use.get() or checked(settings.device_name(), "LAZYARR_DEVICE")


def use_device(name: str) -> AbstractContextManager[None]:
    """Evaluate on this device inside the block, in this thread or task."""
    return _using(checked(name, "use_device"))


@contextmanager
def _using(name: str) -> Iterator[None]:
    token = _in_use.set(name)
    try:
        yield
    finally:
        _in_use.reset(token)


# Imported on first use, like the scheduler, to keep `import lazyarr` quick.
register("cpu", lambda: import_module("lazyarr.devices.cpu").CPUDevice())
register("numpy", lambda: import_module("lazyarr.devices.reference").NumPyDevice())
