"""What the Array API standard asks for beyond NumPy's functions: the namespace, inspection and DLPack."""

from __future__ import annotations

from typing import Any

import numpy

from lazyarr.devices import registry
from lazyarr.graph.arguments import MAX_RANK
from lazyarr.graph.array import Array
from lazyarr.graph.conversion import asarray
from lazyarr.scheduler.operations import DType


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
    """As in `asarray`, another library's memory is shared, unless `copy=True`."""
    is_lazy = isinstance(x, Array) and x.dtype.isnative  # DLPack has no other byte order
    return asarray(x if is_lazy else numpy.from_dlpack(x, device="cpu"), device=device, copy=copy)
