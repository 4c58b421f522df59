"""The latest small values made from large ones: a row, a sum, a product with a vector.

While it is pending, such a value keeps the large one alive. A loop that collects them would hold every
state that it has been through, so they are computed along with writes and flushes.
"""

from __future__ import annotations

import weakref

from lazyarr.core import Node, watch


def pending() -> list[Node]:
    latest = watch().summaries
    nodes = [node for reference in latest if (node := reference()) and not node.stored]
    latest.clear()
    latest.extend(map(weakref.ref, nodes))
    return nodes


def forget() -> bool:
    """Forget them all, and say whether there were any."""
    had_some = bool(watch().summaries)
    watch().summaries.clear()
    return had_some
