"""For a pipeline's file, which gets lazy arrays: its own `import numpy` gives lazyarr."""

from __future__ import annotations

import builtins
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy

from lazyarr.graph.array import Array
from lazyarr.scheduler.origin import is_users_file

_plain_import = builtins.__import__


def swap_imports(script: Path) -> None:
    """For the script and the modules in its folder. Installed packages keep NumPy, even if they lie there."""
    home = script.resolve().parent

    def is_own(names: Mapping[str, Any]) -> bool:
        file = names.get("__file__")
        if not isinstance(file, str) or str(names.get("__name__")).partition(".")[0] == "lazyarr":
            return False
        path = Path(file).resolve()
        return path == script.resolve() or (is_users_file(file) and path.is_relative_to(home))

    def swapping(
        name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] | None = (), level: int = 0
    ) -> ModuleType:
        if not level and name.partition(".")[0] == "numpy" and "._" not in name and is_own(globals or {}):
            if name == "numpy" and "*" in (fromlist or ()):
                return _numpys_names()
            name = "lazyarr" + name.removeprefix("numpy")
        return _plain_import(name, globals, locals, fromlist, level)

    builtins.__import__ = swapping
    sys.path.insert(0, str(home))


def _numpys_names() -> ModuleType:
    """For `import *`, in which lazyarr's own names would hide the script's, and Python's `eval` and `compile`."""
    module = ModuleType("lazyarr")
    vars(module).update({name: getattr(Array._np, name) for name in numpy.__all__}, __all__=numpy.__all__)
    return module
