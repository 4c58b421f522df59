"""Large zeros of which little is written come from the system, whose pages take no memory until they are touched."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import numpy

from lazyarr.core import Node, Scalar, ancestry, graph_lock
from lazyarr.devices import registry
from lazyarr.devices.buffers import HostBuffer
from lazyarr.runtime.routing import Request
from lazyarr.scheduler.primitives import Update, View
from lazyarr.scheduler.program import HOST

MIN_BYTES = 32 << 20  # below this, filling a block from the pool is quicker than fresh pages are
SPARSENESS = 8  # if more than one element in so many is written, a kernel fills the rest


def store_blanks(request: Request) -> None:
    if registry.get(request.device).memory != HOST:
        return
    with graph_lock:
        for node in _blanks(request.roots):
            with suppress(MemoryError):  # the plan will say so, or cut the work into pieces
                node.store({HOST: HostBuffer(numpy.zeros(node.nbytes, numpy.uint8))})


def _blanks(roots: Sequence[Node]) -> list[Node]:
    written = dict.fromkeys(roots, 0)  # by base: the elements of the writes from there on
    for node in reversed(ancestry(roots)):
        if type(node.op) is Update:
            base = node.parents[0]
            written[base] = max(written.get(base, 0), written.get(node, 0) + node.op.window.size)
    return [node for node, count in written.items() if count * SPARSENESS <= node.size and _is_large_zeros(node)]


def _is_large_zeros(node: Node) -> bool:
    if node.nbytes < MIN_BYTES or type(node.op) is not View or not isinstance(fill := node.parents[0], Scalar):
        return False
    return not any(fill.value.tobytes()) and not node.device
