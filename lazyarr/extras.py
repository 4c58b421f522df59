"""The packages that only some features need."""

from __future__ import annotations

from importlib import import_module
from typing import Any


def needed(module: str, extra: str, feature: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"{feature} needs {error.name}: install lazyarr with its extra [{extra}]") from None
