"""The latest small values made from large ones: a row, a sum, a product with a vector.

While it is pending, such a value keeps the large one alive. A loop that collects them would hold every
state that it has been through, so they are computed along with writes and flushes.
"""

from __future__ import annotations

import threading
import weakref
from collections import deque

from lazyarr.core import Node

SHRINKAGE = 4
REMEMBERED = 2048


class _Latest(threading.local):
    def __init__(self) -> None:
        self.nodes: deque[weakref.ref[Node]] = deque(maxlen=REMEMBERED)


_latest = _Latest()


def is_summary(size: int, of: int) -> bool:
    return 0 < SHRINKAGE * size <= of


def remember(node: Node) -> None:
    _latest.nodes.append(weakref.ref(node))


def pending() -> list[Node]:
    nodes = [node for reference in _latest.nodes if (node := reference()) and not node.stored]
    _latest.nodes = deque(map(weakref.ref, nodes), REMEMBERED)
    return nodes


def forget() -> bool:
    """Forget them all, and say whether there were any."""
    nodes, _latest.nodes = _latest.nodes, deque(maxlen=REMEMBERED)
    return bool(nodes)
