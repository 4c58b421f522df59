"""From nodes to a program: what an `eval` stores, and which inputs it may overwrite."""

from __future__ import annotations

import weakref
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from lazyarr.core import Executable, Graph, Node, ancestry, graph_lock, known
from lazyarr.core.graphs import numbered
from lazyarr.runtime import summaries
from lazyarr.scheduler.primitives import EMPTY, INPUT, IOTA, Choice, Library, Map, Reduce, Slide, Update, View
from lazyarr.scheduler.program import Instruction, Program
from lazyarr.scheduler.window import Window

# A value is an expansion if a few operations make it from far smaller ones, as `a[:, None] - b` does.
EXPANSION_BYTES = 4 << 20
EXPANSION_FACTOR = 4
EXPANSION_DEPTH = 32

EXPENSIVE_TO_COPY = 1 << 16  # bytes
KNOWN_NODES = 1 << 16  # in all the graphs that are remembered
KNOWN_CHOICES = 64


class Known:
    """What is kept of a graph's structure. From its second evaluation on, the core runs the `executable` by itself."""

    def __init__(self, program: Program, pinned_states: list[int]) -> None:
        self.program, self.pinned_states = program, pinned_states
        self.executable: Executable | None = None


class Trace(NamedTuple):
    """A program, and the node behind each of its values. `known` is there if the graph has come before."""

    program: Program
    nodes: list[Node]
    known: Known | None = None


_sizes: dict[object, int] = {}  # of the known graphs, oldest first
_worth_storing: dict[object, list[int]] = {}  # by a graph's key, places among its nodes


def trace(roots: Sequence[Node], may_donate: bool, keeps: bool) -> Trace:
    """The program that stores the roots; and if it `keeps`, the values that a loop's variables hold.

    A pending summary that would keep an earlier state of a large array alive, and so make a write copy that array, is
    stored too.
    """
    graph = Graph(roots, keeps)
    if not may_donate:
        program = _trace(graph, roots, set())[0]
        return Trace(Program(program.instructions, program.results, frozenset()), graph.nodes)
    found = known.get(graph.key)
    first = found or _remembered(graph.key, Known(*_trace(graph, roots, set())))
    states = [graph.nodes[state] for state in first.pinned_states]
    readers = descendants(summaries.pending(), states) if states else []
    if not readers:
        return Trace(first.program, graph.nodes, found)
    references = [*map(weakref.ref, readers)]
    del graph, states, readers  # or they would count as holders
    graph = Graph([*roots, *(node for each in references if (node := each()))], keeps)
    return Trace(_trace(graph, roots, {id(each()) for each in references})[0], graph.nodes)


def _remembered(key: object, new: Known) -> Known:
    _sizes[key], known[key] = len(new.program.instructions), new
    if len(_sizes) % 64 == 0 or _sizes[key] > 64:
        excess = sum(_sizes.values()) - KNOWN_NODES
        for oldest in list(_sizes):
            if excess > 0:
                excess -= _sizes.pop(oldest)
                known.pop(oldest, None)
    return new


def descendants(candidates: list[Node], sources: Collection[Node]) -> list[Node]:
    """The candidates that are computed from any of the sources."""
    reached = set(sources)
    for node in ancestry(candidates):
        if not reached.isdisjoint(node.parents):
            reached.add(node)
    return [node for node in candidates if node in reached]


def worth_storing(candidates: Iterable[Node]) -> list[Node]:
    """The candidates, with wide views, generated arrays and expansions replaced by what they are made from."""
    candidates = list(candidates)
    if all(node.parents and type(node.op) is not View and node.nbytes <= EXPANSION_BYTES for node in candidates):
        return list(dict.fromkeys(candidates))
    with graph_lock:
        graph = Graph(candidates)
        if (places := _worth_storing.get(graph.key)) is None:
            if len(_worth_storing) >= KNOWN_CHOICES:
                _worth_storing.clear()
            places = _worth_storing[graph.key] = _choose(graph.nodes, candidates)
    return [graph.nodes[place] for place in places]


def _choose(nodes: list[Node], candidates: list[Node]) -> list[int]:
    run: dict[Node, int] = {}  # operations since the array was last much smaller
    for node in nodes:
        least = node.size // EXPANSION_FACTOR
        if node.op is INPUT or isinstance(node.op, Library | Update | Slide | Choice):
            run[node] = EXPANSION_DEPTH
        else:
            run[node] = 1 + max((run[p] for p in node.parents if p.size > least), default=0)
    wanted, chosen = set(candidates), []
    for place, node in reversed(list(enumerate(nodes))):
        if node not in wanted or node.stored or node.op is IOTA or node.op is EMPTY:
            continue
        # Not one of another view, or a chain of them would never end in a stored value.
        is_view = isinstance(node.op, View) and not isinstance(node.parents[0].op, View)
        is_wide_view = is_view and EXPANSION_FACTOR * node.size > node.parents[0].size
        if is_wide_view or (run[node] < EXPANSION_DEPTH and node.nbytes > EXPANSION_BYTES):
            wanted.update(node.parents)
        else:
            chosen.append(place)
    return chosen[::-1]


def _trace(graph: Graph, roots: Sequence[Node], optional: set[int]) -> tuple[Program, list[int]]:
    """Also gives the large values that are written to, yet can still be reached afterwards."""
    nodes, is_held, may_donate = graph.nodes, graph.held(), graph.unshared()
    args, results = numbered(nodes, roots)
    results |= _reused(nodes, is_held) | {i for i, is_kept in enumerate(graph.kept()) if is_kept}
    reachable = is_held.copy()  # from outside, once the results are stored
    donated, overwritten, runs_once = set(), [], graph.kept_if_reached()
    for i in range(len(nodes) - 1, -1, -1):
        node = nodes[i]
        if type(node.op) is Update:
            overwritten.append(args[i][0])
            if is_held[i]:  # kept, so that its earlier states need not be
                results.add(i)
        if is_held[i] and node.size == 1 and type(node.op) in (Map, Reduce):  # it costs nothing, and may pin much
            results.add(i)
        if not reachable[i]:
            if may_donate[i]:
                donated.add(i)
        elif id(node) in optional or runs_once[i] or (type(node.op) is Library and node.op.is_expensive):
            results.add(i)
        elif i not in results:
            for operand in args[i]:
                reachable[operand] = True
    instructions = []
    for node, operands in zip(nodes, args, strict=True):
        op = node.op
        if type(op) is View and nodes[operands[0]].op is INPUT and operands[0] not in donated:
            op = View(Window(op.window.shape, op.window.strides), movable=True)
        instructions.append(Instruction(op, node.shape, node.dtype, operands))
    program = Program(tuple(instructions), tuple(sorted(results)), frozenset(donated))
    return program, [i for i in overwritten if reachable[i] and nodes[i].nbytes >= EXPENSIVE_TO_COPY]


def _reused(nodes: list[Node], is_held: list[bool]) -> set[int]:
    """Of what earlier evaluations computed and this one needs again: the frontier, and whatever is still held."""
    frontier = [p for node in nodes if not node.computed for p in node.parents if p.computed and p.parents]
    frontier += [node for node, kept in zip(nodes, is_held, strict=True) if kept and node.computed and node.parents]
    if not frontier:
        return set()
    chosen = set(worth_storing(frontier))
    return {i for i, node in enumerate(nodes) if node in chosen}
