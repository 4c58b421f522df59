"""What the Array API standard asks for beyond NumPy's functions: the namespace, inspection and DLPack."""

from __future__ import annotations

from types import ModuleType
from typing import Any

import numpy

import lazyarr as la
from lazyarr.arrays.arguments import MAX_RANK
from lazyarr.arrays.array import Array
from lazyarr.arrays.conversion import asarray
from lazyarr.devices import registry
from lazyarr.scheduler.operations import DType

VERSIONS = "2021.12", "2022.12", "2023.12", "2024.12"
DLPACK_HOST = 1, 0


class Info:
    """Every device takes every dtype: what its kernels lack runs on the host."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_RANK}

    def default_device(self) -> str:
        return registry.current()

    def devices(self) -> list[str]:
        return registry.available()

    def default_dtypes(self, *, device: str | None = None) -> dict[str, DType]:
        return dict(self._numpys(device).default_dtypes())

    def dtypes(self, *, device: str | None = None, kind: Any = None) -> dict[str, DType]:
        return dict(self._numpys(device).dtypes(kind=kind))

    def _numpys(self, device: str | None) -> Any:
        if device is not None:
            registry.checked(device, "dtypes")
        return numpy.__array_namespace_info__()


def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> Array:
    """As in `asarray`, another library's data is copied, unless `copy=False` borrows it."""
    is_lazy = isinstance(x, Array) and x.dtype.isnative  # DLPack has no other byte order
    return asarray(x if is_lazy else numpy.from_dlpack(x, device="cpu"), device=device, copy=copy)


def _namespace(self: Array, /, *, api_version: str | None = None) -> ModuleType:
    if api_version not in (None, *VERSIONS):
        raise ValueError(f"__array_namespace__: the versions are {', '.join(VERSIONS)}, not {api_version!r}")
    return la


def _dlpack(
    self: Array, /, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
) -> Any:
    """The host's copy, marked read-only. A consumer too old for that mark gets memory of its own."""
    is_marked = max_version is not None and max_version[0] >= 1
    data = self.numpy() if is_marked or copy is False else numpy.array(self)
    return data.__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device, copy=copy and is_marked)


for _name, _method in {
    "__array_namespace__": _namespace,
    "__dlpack__": _dlpack,
    "__dlpack_device__": lambda self: DLPACK_HOST,
}.items():
    setattr(Array, _name, _method)
