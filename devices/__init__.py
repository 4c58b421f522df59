"""Executors behind one small interface, and the choice among them."""

from lazyarr.devices.base import DataError, Device, Frame
from lazyarr.devices.pool import empty_pool
from lazyarr.devices.registry import register, use_device
from lazyarr.scheduler.program import Capabilities

__all__ = ["Capabilities", "DataError", "Device", "Frame", "empty_pool", "register", "use_device"]
