"""The compiled core: the array handle, the node, the gate and the launch. `compiled.pyi` describes them."""

from lazyarr.core.compiled import *  # noqa: F403
