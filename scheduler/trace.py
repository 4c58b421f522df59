"""From nodes to a program: what an `eval` stores, and which inputs it may overwrite."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import count
from operator import attrgetter
from typing import Any, NamedTuple

from lazyarr.scheduler.graph import Node, ancestry, breadth_first, held, numbered
from lazyarr.scheduler.primitives import EMPTY, INPUT, IOTA, Choice, Library, Slide, Update, View
from lazyarr.scheduler.program import Instruction, Program
from lazyarr.scheduler.window import Window

# A value is an expansion if a few operations make it from far smaller ones, as `a[:, None] - b` does.
EXPANSION_BYTES = 4 << 20
EXPANSION_FACTOR = 4
EXPANSION_DEPTH = 32

DEAR_TO_COPY = 1 << 16  # bytes
KNOWN_NODES = 1 << 15  # in all the graphs that are remembered


class Trace(NamedTuple):
    """A program, and the node behind each of its values. A graph that has come before has `notes` that last."""

    program: Program
    nodes: list[Node]
    notes: dict[Any, Any] | None = None


class _Known(NamedTuple):
    """`order` has each value's place among the nodes, breadth first."""

    program: Program
    order: list[int]
    pinned_states: list[int]
    notes: dict[Any, Any]


class _KnownGraphs(dict[tuple[object, ...], _Known]):
    size = 0


_known, _structure = _KnownGraphs(), attrgetter("op", "shape", "dtype", "computed")


def trace(roots: Sequence[Node], summaries: Callable[[], list[Node]] = list) -> Trace:
    """The program that stores the roots.

    `summaries` gives small pending values. One that would keep an earlier state of a large array
    alive, and so make a write copy that array, is stored too.
    """
    traced, pinned_states = _recognised(roots)
    if not pinned_states:
        return traced
    readers = descendants(summaries(), [traced.nodes[state] for state in pinned_states])
    if not readers:
        return traced
    nodes, optional = ancestry([*roots, *readers]), set(map(id, readers))
    del traced, readers  # or they would count as holders
    args, results = numbered(nodes, roots)
    program, _, _ = _trace(nodes, args, results, held(nodes, args), optional)
    return Trace(program, nodes)


def _recognised(roots: Sequence[Node]) -> tuple[Trace, list[int]]:
    """A graph that comes again has its program already. Its key is cheap to make, with the nodes breadth first."""
    found, links, are_held = breadth_first(roots)  # asked once: another thread may change the answer
    key = links, are_held, *map(_structure, found)
    known = _known.get(key)
    if known:
        nodes = list(map(found.__getitem__, known.order))
        if all(map(Node.owns_buffers, map(nodes.__getitem__, known.program.spendable))):
            return Trace(known.program, nodes, known.notes), known.pinned_states
    nodes = ancestry(roots)
    args, results = numbered(nodes, roots)
    order = list(map(dict(zip(found, count())).__getitem__, nodes))
    is_held = [are_held[place] for place in order]
    program, pinned_states, is_structural = _trace(nodes, args, results, is_held, set())
    if is_structural and len(nodes) <= KNOWN_NODES:
        _known.size += len(nodes)
        if _known.size > KNOWN_NODES:
            _known.clear()
            _known.size = len(nodes)
        _known[key] = _Known(program, order, pinned_states, {})
    return Trace(program, nodes), pinned_states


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
    nodes = ancestry(candidates)
    run: dict[Node, int] = {}  # operations since the array was last much smaller
    for node in nodes:
        least = node.size // EXPANSION_FACTOR
        if node.op is INPUT or isinstance(node.op, Library | Update | Slide | Choice):
            run[node] = EXPANSION_DEPTH
        else:
            run[node] = 1 + max((run[p] for p in node.parents if p.size > least), default=0)
    wanted, chosen = set(candidates), []
    for node in reversed(nodes):
        if node not in wanted or node.stored or node.op is IOTA or node.op is EMPTY:
            continue
        is_wide_view = isinstance(node.op, View) and EXPANSION_FACTOR * node.size > node.parents[0].size
        if is_wide_view or (run[node] < EXPANSION_DEPTH and node.nbytes > EXPANSION_BYTES):
            wanted.update(node.parents)
        else:
            chosen.append(node)
    return chosen[::-1]


def _trace(
    nodes: list[Node], args: list[tuple[int, ...]], results: set[int], is_held: list[bool], optional: set[int]
) -> tuple[Program, list[int], bool]:
    """Also gives the large values that are written to, yet can still be reached afterwards; and whether the graph
    alone decided, with no input kept for sharing its buffer."""
    results |= _reused(nodes, is_held)
    reachable = is_held.copy()  # from outside, once the results are stored
    spendable, overwritten, is_structural = set(), [], True
    for i in range(len(nodes) - 1, -1, -1):
        node = nodes[i]
        if type(node.op) is Update:
            overwritten.append(args[i][0])
            if is_held[i]:  # kept, so that its earlier states need not be
                results.add(i)
        if not reachable[i]:
            if node.op is INPUT and node.owns_buffers():
                spendable.add(i)
            elif node.op is INPUT:
                is_structural = False
        elif id(node) in optional or (type(node.op) is Library and node.op.is_dear):
            results.add(i)
        elif i not in results:
            for operand in args[i]:
                reachable[operand] = True
    instructions = []
    for node, operands in zip(nodes, args, strict=True):
        op = node.op
        if type(op) is View and nodes[operands[0]].op is INPUT and operands[0] not in spendable:
            op = View(Window(op.window.shape, op.window.strides), movable=True)
        instructions.append(Instruction(op, node.shape, node.dtype, operands))
    program = Program(tuple(instructions), tuple(sorted(results)), frozenset(spendable))
    if spendable and program.runs_users_code:  # which may evaluate any part of this graph itself
        program = Program(program.instructions, program.results, frozenset())
    return program, [i for i in overwritten if reachable[i] and nodes[i].nbytes >= DEAR_TO_COPY], is_structural


def _reused(nodes: list[Node], is_held: list[bool]) -> set[int]:
    """Of what earlier evaluations computed and this one needs again: the frontier, and whatever is still held."""
    frontier = [p for node in nodes if not node.computed for p in node.parents if p.computed and p.parents]
    frontier += [node for node, kept in zip(nodes, is_held, strict=True) if kept and node.computed and node.parents]
    if not frontier:
        return set()
    chosen = set(worth_storing(frontier))
    return {i for i, node in enumerate(nodes) if node in chosen}
