"""The automatic flush, which keeps a long loop's graph, and the memory that it pins, bounded."""

from __future__ import annotations

import threading
import weakref
from collections import deque
from operator import attrgetter

from lazyarr.devices.base import DATA_ERRORS
from lazyarr.devices.counters import stats
from lazyarr.running import capture, summaries
from lazyarr.running.cell import Cell
from lazyarr.running.claims import graph_lock
from lazyarr.running.runner import evaluate
from lazyarr.running.sources import is_streamed
from lazyarr.scheduler.graph import Node, ancestry, held, numbered
from lazyarr.scheduler.primitives import INPUT, View
from lazyarr.scheduler.trace import EXPANSION_BYTES, descendants, worth_storing

# Arrays from this depth on are flushed together, since a loop's variables share their work.
WATCHED_DEPTH = 256
# A flush waits for the line of an earlier one, so that each sees the same graph and reuses its plan.
USUAL_DEPTH = 512
MAX_DEPTH = 768
MAX_SITES = 1024

# Arrays that may pin this much are watched, and measured together each time that more has been stored.
SUSPECT_BYTES = 16 << 20
REMEASURE_BYTES = 8 << 20
MAX_PINNED_BYTES = 64 << 20
MIN_PINNED_INPUTS = 5  # fewer are one expression's operands, not a loop's leavings
MAX_STREAMED_BYTES = 64 << 20

PATIENCE = 6  # flushes in a row that may compile, before the loop is taken not to repeat itself


class _State(threading.local):
    def __init__(self) -> None:
        self.deep: deque[weakref.ref[Cell]] = deque(maxlen=16 * MAX_DEPTH)
        self.suspects: deque[weakref.ref[Cell]] = deque(maxlen=4 * MAX_DEPTH)
        self.sites: set[tuple[int, int]] = set()
        self.measured_at = 0  # `Node.bytes_stored` then
        self.compiling_streak = 0
        self.unfused_left = 0


_state, _size_of = _State(), attrgetter("size")


def _waits(node: Node) -> bool:
    """A recording stays whole as long as it can."""
    return bool(capture.active()) and node.depth < capture.MAX_DEPTH


def consider(cell: Cell) -> None:
    """Call this when a cell's new node is `WATCHED_DEPTH` deep or may pin over `SUSPECT_BYTES`."""
    state, node = _state, cell.node
    if node.origin is None or node.op is INPUT:
        return
    if capture.current.get() and (recording := capture.active()):
        if _waits(node):
            node.pinned = min(node.pinned, SUSPECT_BYTES)
            return
        recording.note_evaluation([node], f"chains over {capture.MAX_DEPTH:,} operations")
    if node.pinned > SUSPECT_BYTES:
        node.pinned = SUSPECT_BYTES + 1  # it would double at each shared operand
        if node.depth >= MIN_PINNED_INPUTS - 1:
            state.suspects.append(weakref.ref(cell))
            _release_pinned_inputs()
    if node.depth < WATCHED_DEPTH:
        return
    state.deep.append(weakref.ref(cell))
    site = id(node.origin[0]), node.origin[1]
    if node.depth >= MAX_DEPTH or (node.depth >= USUAL_DEPTH and site in state.sites):
        if len(state.sites) > MAX_SITES:
            state.sites.clear()
        state.sites.add(site)
        _flush_deep(node)


def note_summary(node: Node) -> None:
    """Call this on a new node that may be far smaller than what it is made from."""
    size = node.size
    if not summaries.is_summary(size, max(map(_size_of, node.parents), default=0)) or _waits(node):
        return
    _release_pinned_inputs()
    if isinstance(node.op, View) or node.nbytes <= EXPANSION_BYTES:
        summaries.remember(node)


def try_to_store(*nodes: Node) -> None:
    if not capture.active():
        _try_to_evaluate(list(nodes))


def _flush_deep(newest: Node) -> None:
    with graph_lock:
        roots = _with_summaries(worth_storing([*_pending(_state.deep), newest]))
    _state.deep.clear()
    if not _try_to_evaluate(roots):
        evaluate(_held_easily(worth_storing([newest])))
    if not _held_easily([newest]):
        newest.depth = 0  # or each further operation would look at the whole graph
        return
    with graph_lock:
        for node in ancestry([newest]):  # what stays pending is no longer as deep as it was
            if node.parents:
                node.depth = 1 + max(parent.depth for parent in node.parents)


def _held_easily(nodes: list[Node]) -> list[Node]:
    """A large value that comes from a file may be on its way to another, under a memory limit."""
    return [node for node in nodes if node.nbytes <= MAX_STREAMED_BYTES or not is_streamed(node)]


def _with_summaries(roots: list[Node]) -> list[Node]:
    """The roots, and the summaries that share work with them without being a part of it."""
    graph = ancestry(roots)
    inside = set(graph)
    readers = descendants(summaries.pending(), [node for node in graph if node.parents])
    return roots + [node for node in readers if node not in inside]


def _release_pinned_inputs() -> None:
    """Evaluate what alone keeps many large inputs alive."""
    state = _state
    if Node.bytes_stored - state.measured_at < REMEASURE_BYTES:
        return
    with graph_lock:
        roots = _pinning(_pending(state.suspects), summaries.pending())
    if roots:
        _try_to_evaluate(roots)
    state.measured_at = Node.bytes_stored


def _pinning(arrays: list[Node], small: list[Node]) -> list[Node]:
    nodes = ancestry(arrays + small)
    is_held = held(nodes, numbered(nodes, [])[0])
    pinned = [node for node, kept in zip(nodes, is_held, strict=True) if node.op is INPUT and not kept]
    if len(pinned) < MIN_PINNED_INPUTS or sum(node.nbytes for node in pinned) <= MAX_PINNED_BYTES:
        return []
    return worth_storing(descendants(arrays, pinned)) + descendants(small, pinned)


def _pending(watched: deque[weakref.ref[Cell]]) -> list[Node]:
    """The nodes of the watched cells that are still there and pending; the others are watched no longer."""
    cells = dict.fromkeys(cell for reference in watched if (cell := reference()) and not cell.node.stored)
    watched.clear()
    watched.extend(map(weakref.ref, cells))
    return [cell.node for cell in cells]


def _try_to_evaluate(nodes: list[Node]) -> bool:
    """Nobody asked for these values, so an error in one of them waits until somebody does.

    A loop that branches at random gives each flush new kernels. Once flushes keep compiling, ever longer
    runs of them go through NumPy instead, as host steps.
    """
    state, compiled = _state, stats().kernels_compiled
    try:
        evaluate(_held_easily(nodes), "numpy" if state.unfused_left else None)
    except DATA_ERRORS:
        summaries.forget()
        state.suspects.clear()
        return False
    if state.unfused_left:
        state.unfused_left -= 1
    elif stats().kernels_compiled == compiled:
        state.compiling_streak = 0
    else:
        state.compiling_streak += 1
        if state.compiling_streak >= PATIENCE:
            state.unfused_left = 4 ** (state.compiling_streak - PATIENCE + 1)
    return True
