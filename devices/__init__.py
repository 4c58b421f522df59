"""Executors behind one small interface, and the choice among them."""

from lazyarr.devices.base import Device
from lazyarr.devices.pool import empty_pool
from lazyarr.devices.registry import register, use_device

__all__ = ["Device", "empty_pool", "register", "use_device"]
