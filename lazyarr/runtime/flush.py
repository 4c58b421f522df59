"""The automatic flush, which keeps a long loop's graph, and the memory that it pins, bounded."""

from __future__ import annotations

import threading
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from operator import attrgetter

from lazyarr.core import Cell, Graph, Node, ancestry, bytes_stored, graph_lock, hooks
from lazyarr.devices.base import DATA_ERRORS
from lazyarr.runtime import capture, summaries
from lazyarr.runtime.sources import is_streamed
from lazyarr.runtime.tracing import EXPANSION_BYTES, descendants, worth_storing
from lazyarr.runtime.ways import evaluate
from lazyarr.scheduler.primitives import INPUT, View

# Arrays from this depth on are flushed together, since a loop's variables share their work.
WATCHED_DEPTH = 256
# A flush waits for the last of the lines since then, so that each round of a loop has the same graph.
USUAL_DEPTH = 512
MAX_DEPTH = 768
MAX_HELD_DEPTH = 20_000
PHRASE = 16  # operations in a row, by which a loop that repeats itself is told from one that does not

# Arrays that may pin this much are watched, and measured together each time that more has been stored.
SUSPECT_BYTES = 16 << 20
REMEASURE_BYTES = 8 << 20
MAX_PINNED_BYTES = 64 << 20
MIN_PINNED_INPUTS = 5  # fewer are one expression's operands, not a loop's leavings
MAX_STREAMED_BYTES = 64 << 20
MAX_STORED_BYTES = 256 << 20  # of a pending array that is evaluated for the sake of a small part

Line = tuple[int, int]


class _State(threading.local):
    def __init__(self) -> None:
        self.deep: deque[weakref.ref[Cell]] = deque(maxlen=16 * MAX_DEPTH)
        self.lines: deque[Line] = deque(maxlen=16 * MAX_DEPTH)  # at which those were recorded
        self.last_line: Line = 0, 0
        self.newest: weakref.ref[Node] | None = None
        self.suspects: deque[weakref.ref[Cell]] = deque(maxlen=4 * MAX_DEPTH)
        self.measured_at = 0  # `bytes_stored` then


_state, _size_of = _State(), attrgetter("size")
_is_held_back = ContextVar("lazyarr_flush_held_back", default=False)
is_held_back = _is_held_back.get


@contextmanager
def held_back() -> Iterator[None]:
    token = _is_held_back.set(True)
    try:
        yield
    finally:
        _is_held_back.reset(token)


def _waits(node: Node) -> bool:
    """A recording stays whole as long as it can."""
    return (_is_held_back.get() or bool(capture.active())) and node.depth < MAX_HELD_DEPTH


def consider(cell: Cell) -> None:
    """Call this when a cell's new node is `WATCHED_DEPTH` deep or may pin over `SUSPECT_BYTES`."""
    state, node = _state, cell.node
    origin = node.origin
    if origin is None or node.op is INPUT:
        return
    if _waits(node):
        node.pinned = min(node.pinned, SUSPECT_BYTES)
        return
    if node.pinned > SUSPECT_BYTES:
        node.pinned = SUSPECT_BYTES + 1  # it would double at each shared operand
        if node.depth >= MIN_PINNED_INPUTS - 1:
            state.suspects.append(weakref.ref(cell))
            _release_pinned_inputs()
    if node.depth < WATCHED_DEPTH:
        return
    line, earlier = (origin[0].co_firstlineno, origin[1]), state.newest and state.newest()
    if not earlier or earlier.stored:  # nothing of an earlier loop has a say
        state.lines.clear()
        state.last_line = line
    state.newest = weakref.ref(node)
    state.deep.append(weakref.ref(cell))
    state.lines.append(line)
    if node.depth < USUAL_DEPTH:
        state.last_line = max(state.last_line, line)
    elif node.depth >= MAX_DEPTH or line == state.last_line:
        del earlier
        _flush_deep(node)


def note_summary(node: Node) -> None:
    """Call this on a new node that may be far smaller than what it is made from."""
    size = node.size
    if not summaries.is_summary(size, max(map(_size_of, node.parents), default=0)):
        return
    if _waits(node):
        if noted := capture.active():
            noted.summaries.append(node)
        return
    _release_pinned_inputs()
    if isinstance(node.op, View) or node.nbytes <= EXPANSION_BYTES:
        summaries.remember(node)


def try_to_store(*nodes: Node) -> None:
    if not capture.active():
        _try_to_evaluate(list(nodes))


def _store_for_a_part(nodes: list[Node]) -> None:
    try_to_store(*(node for node in nodes if node.nbytes <= MAX_STORED_BYTES and not is_streamed(node)))


def _is_irregular(lines: list[Line]) -> bool:
    """A loop that branches at random would give each flush new kernels, and do nothing but compile."""
    phrases = set(zip(*(lines[start:] for start in range(PHRASE)), strict=False))
    return 2 * len(phrases) > len(lines) > PHRASE * len(set(lines))


def _flush_deep(newest: Node) -> None:
    with graph_lock:
        roots = _with_summaries(worth_storing([*_pending(_state.deep), newest]))
    _state.deep.clear()
    _state.newest = None
    if _is_irregular(list(_state.lines)):
        _evaluate_one_by_one(roots)
    if not _try_to_evaluate(roots):
        evaluate(_held_easily(worth_storing([newest])))
    if not _held_easily([newest]):
        newest.depth = 0  # or each further operation would look at the whole graph
        return
    with graph_lock:
        for node in ancestry([newest]):  # what stays pending is no longer as deep as it was
            if node.parents:
                node.depth = 1 + max(parent.depth for parent in node.parents)


def _evaluate_one_by_one(roots: list[Node]) -> None:
    """Graphs of one operation come again, however the loop branches."""
    with graph_lock:
        nodes = worth_storing(node for node in ancestry(roots) if node.parents and not isinstance(node.op, View))[::-1]
    while nodes and _try_to_evaluate([nodes.pop()]):
        pass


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
    if bytes_stored() - state.measured_at < REMEASURE_BYTES:
        return
    with graph_lock:
        roots = _pinning(_pending(state.suspects), summaries.pending())
    if roots:
        _try_to_evaluate(roots)
    state.measured_at = bytes_stored()


def _pinning(arrays: list[Node], small: list[Node]) -> list[Node]:
    graph = Graph(arrays + small)
    pinned = [node for node, kept in zip(graph.nodes, graph.held(), strict=True) if node.op is INPUT and not kept]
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
    """Nobody asked for these values, so an error in one of them waits until somebody does."""
    try:
        evaluate(_held_easily(nodes))
    except DATA_ERRORS:
        summaries.forget()
        _state.suspects.clear()
        return False
    return True


hooks.consider, hooks.note_summary, hooks.store = consider, note_summary, _store_for_a_part
hooks.has_summaries, hooks.watched_depth, hooks.suspect_bytes = summaries.pending, WATCHED_DEPTH, SUSPECT_BYTES
