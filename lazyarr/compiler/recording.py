"""One call of a function on stand-ins for its arguments, and what is kept of it."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Callable, Sequence
from dataclasses import is_dataclass
from operator import itemgetter
from typing import Any, NamedTuple

import numpy

from lazyarr import trees
from lazyarr.arrays import run_time
from lazyarr.arrays.arguments import DTYPES
from lazyarr.arrays.array import Access, Array
from lazyarr.arrays.conversion import asarray
from lazyarr.arrays.layout import common_order, laid_out
from lazyarr.arrays.recording import MAPS, node_of
from lazyarr.arrays.run_time import Formula, Number, pinned
from lazyarr.arrays.small import MAX_STORED_BYTES
from lazyarr.compiler import edits
from lazyarr.compiler.watch import Watch
from lazyarr.running import capture, flush
from lazyarr.running.capture import Capture
from lazyarr.running.cell import Cell, in_buffer, view_node
from lazyarr.running.recipes import Recipe, recipe_of
from lazyarr.running.sources import is_streamed
from lazyarr.scheduler.graph import Node
from lazyarr.scheduler.origin import caller
from lazyarr.scheduler.window import Window

Function = Callable[..., Any]


class Output(NamedTuple):
    """An array that is a window onto one of the recipe's values."""

    value: int
    window: Window
    access: Access


class Recording(NamedTuple):
    """What a function does, in terms of the leaves of its arguments.

    `inputs` pairs a leaf's place with its value, and `writes` with what it ends up as. `numbers` and `draws` fill
    scalar values. Each of the `guards` must give what it gave. `leaves` are the result's: outputs, numbers, constants.
    """

    recipe: Recipe
    inputs: list[tuple[int, int]]
    numbers: list[tuple[int, Formula]]
    draws: list[tuple[list[int], Callable[[], Any]]]
    guards: list[tuple[Formula, Any]]
    writes: list[tuple[int, Output]]
    result: Any
    leaves: list[Any]
    watch: Watch


def memory_of(x: Array) -> tuple[Node, Window | None]:
    """The run of memory that an array lies in, and its window onto that unless it is all of it."""
    base, window, origin = in_buffer(x._cell.node), x._layout, caller("compile")
    if window.is_contiguous:
        return view_node(base, window, origin), None
    span = window.span
    run = view_node(base, Window((len(span),), (1,), span.start), origin)
    return run, window._replace(offset=window.offset - span.start)


class Trial:
    """A call. `given` are the leaves of the arguments, with lazy arrays for NumPy's.

    With `run_time_numbers` it may fail where a plain call would not. It `is_repeatable` unless it changed something
    that it reads.
    """

    def __init__(self, f: Function, arguments: Any, given: Sequence[Any], run_time_numbers: bool) -> None:
        self.capture = noted = Capture(has_data=True)
        self._roots = [f, *(leaf for leaf in given if not isinstance(leaf, Array))]
        before = Watch(self._roots)
        flush.try_to_store(*(x._cell.node for x in before.lazy if x._cell.node.nbytes <= MAX_STORED_BYTES))
        noted.expect(before.generators)
        token = capture.current.set(noted)
        try:
            self._nodes: dict[int, Node] = {}
            self._stand_ins = [self._stand_in(place, leaf, run_time_numbers) for place, leaf in enumerate(given)]
            self._windows = {place: self._stand_ins[place]._window for place in self._nodes}
            self._cells = {place: self._stand_ins[place]._cell for place in self._nodes}
            self.result = edits.called(f, trees.rebuilt(arguments, self._stand_ins))
            self.is_repeatable = before.holds()
            self._check(before)
        finally:
            capture.current.reset(token)

    def _stand_in(self, place: int, leaf: Any, run_time_numbers: bool) -> Any:
        if type(leaf) in run_time.KINDS and run_time_numbers:
            return Number(leaf, itemgetter(place))
        if not isinstance(leaf, Array) or not leaf.size:
            return leaf
        run, window = memory_of(leaf)
        self._nodes[place] = node = Node(MAPS["cast"], (run,), run.shape, run.dtype, caller("compile"))
        self.capture.arguments.append(node)
        return Array(Cell(node), window, leaf._access)

    def _check(self, before: Watch) -> None:
        noted, leaves = self.capture, trees.leaves(self.result)
        if any(node.computed or node.stored for node in noted.varying):
            noted.spoil("needs a value of its arguments or draws")
        elif not before.arrays_hold():
            noted.spoil("writes to an array that is not its argument")
        elif noted.has_drawn_elsewhere() or (before.may_make_generators and not noted.draws):
            noted.spoil(capture.DRAWN_ELSEWHERE)
        elif before.takes_from_iterators:
            noted.spoil("takes from an iterator")
        elif any(isinstance(x, Array) and x.nbytes > MAX_STORED_BYTES and is_streamed(x._cell.node) for x in leaves):
            noted.spoil("gives an array from a file that is too large to hold")
        if any(hasattr(x, "__dict__") or is_dataclass(x) for x in leaves):  # which may have a number inside
            pinned(self._stand_ins)
        for node, number in noted.numbers.items():
            if node.computed or node.stored:
                number.pin()

    @property
    def writes(self) -> dict[int, Array]:
        """The arguments that were written to, by place."""
        cells = {place: cell for place, cell in self._cells.items() if cell.node is not self._nodes[place]}
        return {place: Array(cell, self._windows[place]) for place, cell in cells.items()}

    def recording(self) -> Recording | None:
        """None if it is spoiled."""
        if self.capture.spoiled:
            return None
        noted, arrays = self.capture, [leaf for leaf in trees.leaves(self.result) if _is_array(leaf)]
        arrays = [x if isinstance(x, Array) else asarray(x) for x in arrays]
        writes = self.writes
        roots = [self._root(x) for x in (*arrays, *writes.values())]
        draws = [draw for draw in noted.draws if draw.stream() or not any(draw.source() is b for b in noted.seeded)]
        recipe, number = recipe_of([node for node, _, _ in roots], set(self._nodes.values()))
        outputs = iter([Output(number[node], window, access) for node, window, access in roots])
        leaves = [next(outputs) if _is_array(leaf) else leaf for leaf in trees.leaves(self.result)]
        slots = {node: number.get(node.parents[0], -1) for node in noted.numbers if node in number and node.parents}
        return Recording(
            recipe,
            [(place, number[node]) for place, node in self._nodes.items() if node in number],
            [(value, noted.numbers[node].formula) for node, value in slots.items()],
            [([number.get(node.parents[0], -1) for node in draw.nodes], draw.source) for draw in draws],
            [(each.formula, each.value) for each in noted.pinned.values()],
            list(zip(writes, outputs, strict=True)),
            trees.rebuilt(self.result, [0] * len(leaves)),
            leaves,
            Watch(self._roots),
        )

    def _root(self, x: Array) -> tuple[Node, Window, Access]:
        """A node that the plan computes, so that no result is an argument or a constant."""
        origin, order = caller("compile"), common_order([x._layout])
        node = node_of(x, origin, order=order)
        if node.stored or node in self.capture.arguments:
            node = Node(MAPS["cast"], (node,), node.shape, node.dtype, origin)
        return node, laid_out(x.shape, order), Access.SCALAR if x._access is Access.SCALAR else Access.WRITABLE

    def has_leaked(self) -> bool:
        """Ends the trial. Says whether the function has kept a value of its arguments or draws, outside its result."""
        noted = self.capture
        references = [weakref.ref(node) for node in (*noted.varying, *noted.numbers)]
        self.result = None
        for holder in (self._nodes, self._cells, self._stand_ins, noted.arguments, noted.numbers, noted.draws):
            holder.clear()
        if any(reference() for reference in references):
            gc.collect()
        return any(reference() for reference in references)


def _is_array(leaf: Any) -> bool:
    return (isinstance(leaf, Array) or (type(leaf) is numpy.ndarray and leaf.dtype in DTYPES)) and leaf.size > 0
