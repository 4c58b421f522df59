"""The compiled core: the array handle, the node, the gate and the launch. `compiled.pyi` describes them."""

from typing import TYPE_CHECKING, Any

from lazyarr.core.compiled import *  # noqa: F403

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """NumPy has a `core` too, which old programs still use."""
        import numpy.core

        return getattr(numpy.core, name)
