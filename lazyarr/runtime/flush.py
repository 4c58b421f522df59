"""The automatic flush, which keeps a long loop's graph, and the memory that it pins, bounded."""

from __future__ import annotations

from lazyarr.core import Cell, Node, ancestry, graph_lock, hooks, remeasure, watch
from lazyarr.devices.base import DATA_ERRORS
from lazyarr.devices.interrupts import atomic
from lazyarr.runtime import capture, limits, summaries
from lazyarr.runtime.sources import is_streamed
from lazyarr.runtime.tracing import EXPANSION_BYTES, descendants, worth_storing
from lazyarr.runtime.ways import evaluate
from lazyarr.scheduler.primitives import Update

# Arrays from this depth on are flushed together, since a loop's variables share their work.
WATCHED_DEPTH = 256
# A flush waits for the last of the lines since then, so that each round of a loop has the same graph.
USUAL_DEPTH = 512
MAX_DEPTH = 768
MAX_HELD_DEPTH = 20_000
SOONER = 8  # times, by which those depths are divided for a loop of modest arrays that has been flushed before

# Arrays that may pin this much, or over twice their size, are watched. They are measured together as more is stored.
SUSPECT_BYTES = 16 << 20
REMEASURE_BYTES = 2 << 20
MAX_PINNED_BYTES = 4 << 20
MIN_PINNED_INPUTS = 5  # fewer are one expression's operands, not a loop's leavings
MAX_STREAMED_BYTES = 64 << 20
MAX_STORED_BYTES = 256 << 20  # of a pending array that is evaluated for the sake of a small part


def try_to_store(*nodes: Node) -> None:
    if not capture.active():
        _try_to_evaluate(list(nodes))


def _store_for_a_part(nodes: list[Node]) -> None:
    """Even one element of a write needs all of the array, which had then better be kept."""
    worth = [node for node in nodes if node.nbytes <= MAX_STORED_BYTES or isinstance(node.op, Update)]
    try_to_store(*(node for node in worth if not is_streamed(node)))


def _store_readers(cell: Cell) -> None:
    """The pending summaries of an array that is about to be written to."""
    if not watch().summaries:
        return
    with graph_lock:
        readers = descendants(summaries.pending(), [cell.node])
    if readers:
        try_to_store(*readers)


def _flush_deep(deep: list[Node], newest: Node) -> None:
    with graph_lock:
        roots = _with_summaries(worth_storing(deep))
    deep.clear()  # or they would count as held
    if not _try_to_evaluate(roots):
        evaluate(_held_easily(worth_storing([newest])))
    if newest.stored:
        return
    if not _held_easily([newest]):
        newest.depth = 0  # or each further operation would look at the whole graph
        return
    with graph_lock:
        remeasure(ancestry([newest]))


def _held_easily(nodes: list[Node]) -> list[Node]:
    """A large value that comes from a file may be on its way to another, under a memory limit."""
    most = limits.kept(MAX_STREAMED_BYTES)
    return [node for node in nodes if node.nbytes <= most or not is_streamed(node)]


def _with_summaries(roots: list[Node]) -> list[Node]:
    """The roots, and the summaries that share work with them without being a part of it."""
    if not (pending := summaries.pending()):
        return roots
    graph = ancestry(roots)
    inside = set(graph)
    readers = descendants(pending, [node for node in graph if node.parents])
    return roots + [node for node in readers if node not in inside]


def _release_pinned_inputs(arrays: list[Node], small: list[Node], pinned: list[Node]) -> None:
    """The lists are emptied, or their nodes would count as held."""
    with graph_lock:
        roots = list(dict.fromkeys(worth_storing(descendants(arrays, pinned)) + descendants(small, pinned)))
    saves_memory = sum(node.nbytes for node in roots) < sum(node.nbytes for node in pinned)
    for each in (arrays, small, pinned):
        each.clear()
    if roots and saves_memory:
        _try_to_evaluate(roots)


def _try_to_evaluate(nodes: list[Node]) -> bool:
    """Nobody asked for these values, so an error in one of them waits until somebody does."""
    with atomic():  # which a handler's exception leaves untouched
        try:
            evaluate(_held_easily(nodes))
        except DATA_ERRORS:
            summaries.forget()
            watch().forget_suspects()
            return False
    return True


hooks.flush, hooks.release_pinned, hooks.store = _flush_deep, _release_pinned_inputs, _store_for_a_part
hooks.store_readers, hooks.is_streamed = _store_readers, is_streamed
hooks.summary_bytes = EXPANSION_BYTES
hooks.watched_depth, hooks.usual_depth, hooks.max_depth = WATCHED_DEPTH, USUAL_DEPTH, MAX_DEPTH
hooks.held_depth, hooks.sooner = MAX_HELD_DEPTH, SOONER
hooks.least_pinned, hooks.most_pinned_bytes = MIN_PINNED_INPUTS, MAX_PINNED_BYTES
hooks.suspect_bytes, hooks.remeasure_bytes = SUSPECT_BYTES, REMEASURE_BYTES
