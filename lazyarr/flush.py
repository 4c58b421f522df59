"""The automatic flush, which keeps a long loop's graph, and the memory that it pins, bounded."""

from __future__ import annotations

import threading
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from lazyarr import summaries
from lazyarr.cell import Cell
from lazyarr.runner import DATA_ERRORS, evaluate, graph_lock
from lazyarr.scheduler.graph import Node, ancestry, held, numbered
from lazyarr.scheduler.primitives import INPUT, View
from lazyarr.scheduler.trace import EXPANSION_BYTES, descendants, worth_storing

# Arrays from this depth on are flushed together, since a loop's variables share their work.
WATCHED_DEPTH = 256
# A flush waits for the line of an earlier one, so that each sees the same graph and reuses its plan.
USUAL_DEPTH = 512
MAX_DEPTH = 768

SUSPECT_BYTES = 128 << 20  # `Node.pinned` overcounts; past this, the true figure is measured
MAX_PINNED_BYTES = 64 << 20
MIN_PINNED_INPUTS = 5  # fewer are one expression's operands, not a loop's leavings
REMEASURE_BYTES = 16 << 20
MAX_SITES = 1024


class _State(threading.local):
    def __init__(self) -> None:
        self.suspended = False
        self.deep: deque[weakref.ref[Cell]] = deque(maxlen=16 * MAX_DEPTH)
        self.flush_sites: set[object] = set()
        self.measured_at: dict[object, int] = {}  # by site: `Node.bytes_stored` then


_state = _State()


@contextmanager
def suspended() -> Iterator[None]:
    """Record without flushing in this thread."""
    before, _state.suspended = _state.suspended, True
    try:
        yield
    finally:
        _state.suspended = before


def consider(cell: Cell) -> None:
    """Call this when a cell's new node is `WATCHED_DEPTH` deep or pins over `SUSPECT_BYTES`."""
    state, node = _state, cell.node
    if state.suspended or node.origin is None or node.stored:
        return
    site = id(node.origin[0]), node.origin[1]
    if node.depth >= WATCHED_DEPTH:
        state.deep.append(weakref.ref(cell))
    if node.depth >= MAX_DEPTH or (node.depth >= USUAL_DEPTH and site in state.flush_sites):
        if len(state.flush_sites) > MAX_SITES:
            state.flush_sites.clear()
        state.flush_sites.add(site)
        companions = [each.node for reference in state.deep if (each := reference())]
        state.deep.clear()
        _flush(node, companions)
    elif node.pinned > SUSPECT_BYTES and node.depth >= MIN_PINNED_INPUTS - 1:
        if not _is_due(site):
            node.pinned = SUSPECT_BYTES
            return
        pinned = _pinned_inputs([node])
        node.pinned = min(sum(each.nbytes for each in pinned), MAX_PINNED_BYTES)
        if _is_too_much(pinned):
            del pinned
            _flush(node, [])


def note_summary(node: Node) -> None:
    """Call this on a new node that may be far smaller than what it is made from."""
    size = node.size
    if _state.suspended or not any(summaries.is_summary(size, parent) for parent in node.parents):
        return
    if _is_due("summaries"):
        earlier = summaries.pending()
        if _is_too_much(pinned := _pinned_inputs(earlier)):
            _try_to_evaluate(descendants(earlier, pinned))
    if node.nbytes <= EXPANSION_BYTES or isinstance(node.op, View):
        summaries.remember(node)


def _flush(newest: Node, companions: list[Node]) -> None:
    with graph_lock:
        roots = worth_storing([*companions, newest])
        graph = ancestry(roots)
        readers = set(descendants(summaries.pending(), [node for node in graph if node.parents])).difference(graph)
        roots += [node for node in summaries.pending() if node in readers]
    del graph, readers, companions[:]
    if not _try_to_evaluate(roots):
        evaluate(worth_storing([newest]))
    with graph_lock:
        for node in ancestry([newest]):  # what stays pending is no longer as deep as it was
            if node.parents:
                node.depth = 1 + max(parent.depth for parent in node.parents)
                node.pinned = min(node.pinned, MAX_PINNED_BYTES)


def _try_to_evaluate(nodes: list[Node]) -> bool:
    """Nobody asked for these values, so an error in one of them waits until somebody does."""
    try:
        evaluate(nodes)
    except DATA_ERRORS:
        summaries.forget()
        return False
    return True


def _is_due(site: object) -> bool:
    """Whether enough has been stored since the last measurement here for another to tell more."""
    measured_at = _state.measured_at
    if Node.bytes_stored - measured_at.get(site, 0) < REMEASURE_BYTES:
        return False
    if len(measured_at) > MAX_SITES:
        measured_at.clear()
    measured_at[site] = Node.bytes_stored
    return True


def _pinned_inputs(roots: list[Node]) -> list[Node]:
    """The stored values that nothing but these pending ones keeps alive."""
    with graph_lock:
        nodes = ancestry(roots)
        is_held = held(nodes, numbered(nodes, [])[0])
        return [node for node, kept in zip(nodes, is_held, strict=True) if node.op is INPUT and not kept]


def _is_too_much(pinned: list[Node]) -> bool:
    return len(pinned) >= MIN_PINNED_INPUTS and sum(node.nbytes for node in pinned) > MAX_PINNED_BYTES
