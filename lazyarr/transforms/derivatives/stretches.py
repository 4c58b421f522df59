"""The backward pass: it walks a tape from its end, a stretch of marks at a time.

What the rules record for a stretch depends only on its structure. So when a structure comes a second time, they run on
placeholders, and their nodes are kept as a template for the core to stamp out.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from lazyarr.core import (
    SMALL,
    Access,
    Cell,
    Mark,
    Node,
    Subgraph,
    ancestry,
    capturing,
    consider,
    describe_stretch,
    note_summary,
)
from lazyarr.core.callers import current_call
from lazyarr.devices.interrupts import atomic
from lazyarr.graph.array import Array
from lazyarr.graph.templates import ARGUMENT, FAILURES, on_placeholders, placeholder
from lazyarr.runtime.capture import Capture
from lazyarr.scheduler.origin import Origin
from lazyarr.scheduler.primitives import Gather, Update
from lazyarr.scheduler.window import Window
from lazyarr.transforms.derivatives.backward import Sums, apply_rule

PAUSE = object()  # the `op` of a mark at which the cotangents so far are evaluated, which frees what they needed
MAX_MARKS = 128  # of a stretch. That bounds a template, and how long the flush goes without a look.


class _Template(NamedTuple):
    """The nodes of a stretch. Each of the `sums` has the place of its mark, and its layout on a root."""

    graph: Subgraph
    sums: list[tuple[int, Window | None, Access]]


class _Cuts(NamedTuple):
    """The places of marks whose rule is more than its nodes: it needs a value, warns, fails or falls back."""

    places: list[int]


def propagate(marks: list[Mark], sums: Sums, forgets: bool) -> None:
    """The cotangents of the arguments, whose marks have no `op`, stay in `sums`."""
    backward = _Pass(sums, forgets)
    usual = backward.call.instead
    try:
        for stretch in backward.stretches(marks):
            backward.cross(stretch)
    finally:
        backward.call.instead = usual


class _Pass:
    def __init__(self, sums: Sums, forgets: bool) -> None:
        self.call, self._sums, self._forgets = current_call(), sums, forgets
        self._numbers: dict[int, int] = {}

    def stretches(self, marks: list[Mark]) -> Iterator[list[Mark]]:
        """Of the marks that a cotangent may reach. One that is no primitive's is alone in its stretch."""
        stretch: list[Mark] = []
        reached: set[Mark | None] = set()
        for mark in reversed(marks):
            if mark.op is None:
                continue
            if mark not in reached and mark not in self._sums.arrays and mark.op is not PAUSE:
                self._finish([mark])
                continue
            if stretch and (not mark.parents or len(stretch) == MAX_MARKS):
                yield stretch
                stretch = []
            if mark.parents:
                stretch.append(mark)
                reached.update(mark.parents)
            else:
                yield [mark]
        yield stretch

    def cross(self, stretch: list[Mark]) -> None:
        """Turn the cotangents of these marks into those of their parents."""
        is_plain = stretch and stretch[0].parents and not capturing.get()
        described = describe_stretch(stretch, self._sums.arrays) if is_plain else None
        if described is None:
            return self._by_rules(stretch)
        structure, involved, operands = described
        if not structure.has_come:
            structure.has_come = True
        elif structure.template is None:
            structure.template = self._template_of(stretch, involved) or False
        template = structure.template
        if isinstance(template, _Template):
            return self._stamp(template, stretch, involved, operands)
        operands.clear()  # or they would count as held
        if not isinstance(template, _Cuts):
            return self._by_rules(stretch)
        start = 0
        for place in template.places:
            self.cross(stretch[start:place])
            self._by_rules([stretch[place]])
            start = place + 1
        return self.cross(stretch[start:])

    def _by_rules(self, stretch: list[Mark]) -> None:
        for mark in stretch:
            if mark.op is PAUSE:
                self._sums.store()
            elif (g := self._sums.pop(mark)) is not None:
                if mark.origin:  # a derivative goes by the line of its operation
                    self.call.instead = mark.backward_origin(self._numbers)
                apply_rule(mark, g, self._sums)
            self._finish([mark])

    def _stamp(self, template: _Template, stretch: list[Mark], involved: list[Mark], operands: list[Node]) -> None:
        roots, summaries = template.graph.stamp(operands, stretch, self._numbers)
        arrays, cells = self._sums.arrays, list(map(Cell, roots))
        for mark in stretch:
            arrays.pop(mark, None)
        for (place, window, access), cell in zip(template.sums, cells, strict=True):
            arrays[involved[place]] = Array(cell, window, access)
        # The flush may run from here on, and would keep whatever is still held.
        self._finish(stretch)
        operands.clear()
        roots.clear()
        while summaries:
            note_summary(summaries.pop(0))
        for cell in cells:
            consider(cell)

    def _finish(self, marks: list[Mark]) -> None:
        if self._forgets:
            for mark in marks:
                mark.forget()

    def _template_of(self, stretch: list[Mark], involved: list[Mark]) -> _Template | _Cuts | None:
        blanks, sums, arguments = _placeholders(involved, len(stretch), self._sums)
        owners: dict[Origin | None, int] = {}
        noted = Capture(arguments, has_data=False, is_template=True)
        with atomic(), on_placeholders(noted):
            for place, mark in enumerate(blanks[: len(stretch)]):
                if (g := sums.pop(mark)) is not None:
                    self.call.instead = mark.backward_origin({})
                    owners[self.call.instead] = place
                    try:
                        apply_rule(mark, g, sums)
                    except FAILURES:  # as it will for the same operation further on
                        return _Cuts([at for at in range(place, len(stretch)) if stretch[at].op == mark.op])
        found = [(place, sums.arrays[mark]) for place, mark in enumerate(blanks) if mark in sums.arrays]
        roots = [g._cell.node for _, g in found]
        # A constant is not one array's own.
        if any(node.stored for node in roots) or not all(_can_be_kept(node, owners) for node in ancestry(roots)):
            return None
        graph = Subgraph(arguments, roots, noted.summaries, owners)
        return _Template(graph, [(place, g._window, g._access) for place, g in found])


def _placeholders(involved: list[Mark], count: int, sums: Sums) -> tuple[list[Mark], Sums, list[Node]]:
    """Copies of the marks, of which the first `count` are a stretch, and of their sums; and the nodes in those."""
    blanks = {mark: Mark(mark.tape, mark.op, mark.shape, mark.dtype, mark.origin) for mark in involved}
    arguments: list[Node] = []
    for mark in involved[:count]:
        values = tuple([node and placeholder(node) for node in mark.values])
        blanks[mark].link(tuple([parent and blanks[parent] for parent in mark.parents]), values)
        arguments += filter(None, values)
    blank_sums = Sums()
    for mark in involved:
        if (g := sums.arrays.get(mark)) is not None:
            arguments.append(placeholder(g._cell.node))
            blank_sums.arrays[blanks[mark]] = Array(Cell(arguments[-1]), g._window, g._access)
    return list(blanks.values()), blank_sums, arguments


def _can_be_kept(node: Node, owners: dict[Origin | None, int]) -> bool:
    if node.stored:
        return node.size <= SMALL and not node.device
    if isinstance(node.op, Gather | Update) and node.parents[0].op is ARGUMENT and not node.parents[0].shape:
        return False  # the operand may be a plain number, which has no memory to index
    return node.op is ARGUMENT or (node.origin in owners and not node.device)
