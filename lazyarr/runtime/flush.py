"""The automatic flush, which keeps a long loop's graph, and the memory that it pins, bounded."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from lazyarr.core import (
    Cell,
    Graph,
    Node,
    ancestry,
    bytes_stored,
    graph_lock,
    hooks,
    is_flush_held_back,
    remeasure,
    watch,
)
from lazyarr.devices.base import DATA_ERRORS
from lazyarr.devices.interrupts import atomic
from lazyarr.runtime import capture, summaries
from lazyarr.runtime.sources import is_streamed
from lazyarr.runtime.tracing import EXPANSION_BYTES, descendants, worth_storing
from lazyarr.runtime.ways import evaluate
from lazyarr.scheduler.primitives import INPUT, Update, View

# Arrays from this depth on are flushed together, since a loop's variables share their work.
WATCHED_DEPTH = 256
# A flush waits for the last of the lines since then, so that each round of a loop has the same graph.
USUAL_DEPTH = 512
MAX_DEPTH = 768
MAX_HELD_DEPTH = 20_000
PHRASE = 16  # operations in a row, by which a loop that repeats itself is told from one that does not

# Arrays that may pin this much, or over twice their size, are watched. They are measured together as more is stored.
SUSPECT_BYTES = 16 << 20
REMEASURE_BYTES = 8 << 20
MAX_PINNED_BYTES = 32 << 20
MIN_PINNED_INPUTS = 5  # fewer are one expression's operands, not a loop's leavings
MAX_STREAMED_BYTES = 64 << 20
MAX_STORED_BYTES = 256 << 20  # of a pending array that is evaluated for the sake of a small part

is_held_back = is_flush_held_back.get


@contextmanager
def held_back() -> Iterator[None]:
    token = is_flush_held_back.set(True)
    try:
        yield
    finally:
        is_flush_held_back.reset(token)


def try_to_store(*nodes: Node) -> None:
    if not capture.active():
        _try_to_evaluate(list(nodes))


def _store_for_a_part(nodes: list[Node]) -> None:
    """Even one element of a write needs all of the array, which had then better be kept."""
    worth = [node for node in nodes if node.nbytes <= MAX_STORED_BYTES or isinstance(node.op, Update)]
    try_to_store(*(node for node in worth if not is_streamed(node)))


def _store_readers(cell: Cell) -> None:
    """The pending summaries of an array that is about to be written to."""
    with graph_lock:
        readers = descendants(summaries.pending(), [cell.node])
    if readers:
        try_to_store(*readers)


def _is_irregular(lines: list[int]) -> bool:
    """A loop that branches at random would give each flush new kernels, and do nothing but compile."""
    phrases = set(zip(*(lines[start:] for start in range(PHRASE)), strict=False))
    return 2 * len(phrases) > len(lines) > PHRASE * len(set(lines))


def _flush_deep(newest: Node) -> None:
    with graph_lock:
        roots = _with_summaries(worth_storing([*_pending(watch().deep), newest]))
    watch().deep.clear()
    watch().newest = None
    if _is_irregular(list(watch().lines)):
        _evaluate_one_by_one(roots)
    if not _try_to_evaluate(roots):
        evaluate(_held_easily(worth_storing([newest])))
    if not _held_easily([newest]):
        newest.depth = 0  # or each further operation would look at the whole graph
        return
    with graph_lock:
        remeasure(ancestry([newest]))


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
    if not (pending := summaries.pending()):
        return roots
    graph = ancestry(roots)
    inside = set(graph)
    readers = descendants(pending, [node for node in graph if node.parents])
    return roots + [node for node in readers if node not in inside]


def _release_pinned_inputs() -> None:
    """Evaluate what alone keeps many large inputs alive."""
    state = watch()
    with graph_lock:
        roots = _pinning(_pending(state.suspects), summaries.pending())
    if roots:
        _try_to_evaluate(roots)
    state.measured_at = bytes_stored()


def _pinning(arrays: list[Node], small: list[Node]) -> list[Node]:
    graph = Graph(arrays + small)
    pinned = [node for node, kept in zip(graph.nodes, graph.held(), strict=True) if node.op is INPUT and not kept]
    nbytes = sum(node.nbytes for node in pinned)
    if len(pinned) < MIN_PINNED_INPUTS or nbytes <= MAX_PINNED_BYTES:
        return []
    roots = list(dict.fromkeys(worth_storing(descendants(arrays, pinned)) + descendants(small, pinned)))
    return roots if sum(node.nbytes for node in roots) < nbytes else []


def _pending(watched: deque[weakref.ref[Cell]]) -> list[Node]:
    """The nodes of the watched cells that are still there and pending; the others are watched no longer."""
    cells = dict.fromkeys(cell for reference in watched if (cell := reference()) and not cell.node.stored)
    watched.clear()
    watched.extend(map(weakref.ref, cells))
    return [cell.node for cell in cells]


def _try_to_evaluate(nodes: list[Node]) -> bool:
    """Nobody asked for these values, so an error in one of them waits until somebody does."""
    with atomic():  # which a handler's exception leaves untouched
        try:
            evaluate(_held_easily(nodes))
        except DATA_ERRORS:
            summaries.forget()
            watch().suspects.clear()
            return False
    return True


hooks.flush, hooks.release_pinned, hooks.store = _flush_deep, _release_pinned_inputs, _store_for_a_part
hooks.store_readers = _store_readers
hooks.summary_bytes = EXPANSION_BYTES
hooks.watched_depth, hooks.usual_depth, hooks.max_depth = WATCHED_DEPTH, USUAL_DEPTH, MAX_DEPTH
hooks.held_depth = MAX_HELD_DEPTH
hooks.suspect_bytes, hooks.remeasure_bytes = SUSPECT_BYTES, REMEASURE_BYTES
