"""The checker's look inside one step: it stays inside its buffers, fills its outputs, and spoils nothing that it reads.

Accesses that the data moves are left to the indices' own checks.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy

from lazyarr.scheduler.group import Operand
from lazyarr.scheduler.kernel import Launch, Load, Place
from lazyarr.scheduler.operations import NDArray
from lazyarr.scheduler.plan import Call, Plan, Step
from lazyarr.scheduler.primitives import EMPTY, SCALAR, Update, View
from lazyarr.scheduler.program import Program
from lazyarr.scheduler.window import Window

LISTED = 1 << 14  # elements of a buffer that are compared one by one; in a larger one, spans and counts are
LISTED_GUARDS = 1 << 18  # points of the loops that guards tie together


class _Access(NamedTuple):
    """A kernel's, in its pass number `when`."""

    value: int
    window: Window
    when: int
    is_moved: bool


def access_faults(step: Step, plan: Plan) -> Iterator[str]:
    program = plan.program
    sizes = {value: program.instructions[value].size for value in (*step.inputs, *step.outputs)}
    copies = (*step.memory.copies_before, *step.memory.copies_after)
    sizes |= {copy.source.value: copy.source.window.size for copy in copies if copy.source.value < 0}
    operands = [operand for copy in copies for operand in copy[:2]]
    if isinstance(step.work, Call):
        operands += [each for each in step.work.operands if program.instructions[each.value].op is not SCALAR]
    for operand in operands:
        yield from _outside(operand, operand.window.span, sizes, program)
    if isinstance(step.work, Launch):
        yield from _kernel_faults(step, step.work, sizes, plan)


def _kernel_faults(step: Step, launch: Launch, sizes: dict[int, int], plan: Plan) -> Iterator[str]:
    kernel, program, loads, stores = launch.kernel, plan.program, [], []
    for when, each in enumerate(kernel.passes):
        for load in (kernel.values[value] for value in each.values if value not in each.recalls):
            if isinstance(load, Load):
                place = launch.places[load.access]
                assert place.value is not None
                loads.append(_Access(place.value, _window(place, launch), when, load.moved_by is not None))
                if load.moved_by is None:
                    guards = [_window(launch.places[guard], launch) for guard in load.guards]
                    operand = Operand(place.value, loads[-1].window, place.moved_by)
                    yield from _outside(operand, _guarded_span(operand.window, guards), sizes, program)
        for store in each.stores:
            place = launch.places[store.access]
            window = _window(place, launch)
            if place.value is not None:
                stores.append(_Access(place.value, window, when, store.moved_by is not None))
                yield from _outside(Operand(place.value, window), window.span, sizes, program)
            elif window.span.start < 0 or window.span.stop * place.itemsize > launch.scratch_bytes:
                yield "writes outside its scratch"
    for value, _, replaces in step.memory.placements:
        written = [store for store in stores if store.value == value]
        yield from _coverage_faults(value, sizes[value], written, step, plan)
        at_risk = [load for load in loads if load.value == replaces]
        if any(_spoils(store, load, sizes[value]) for store in written for load in at_risk):
            yield f"overwrites elements of {replaces} that it has yet to read"


def _window(place: Place, launch: Launch) -> Window:
    return Window(launch.extents, place.strides, place.offset)


def _outside(operand: Operand, span: range, sizes: dict[int, int], program: Program) -> Iterator[str]:
    """An access through a movable view must stay inside that view, wherever a run puts it."""
    if operand.value not in sizes:
        yield f"uses {operand.value}, which is not among its inputs"
        return
    allowed = range(sizes[operand.value])
    if operand.moved_by is not None:
        view = program.instructions[operand.moved_by].op
        assert isinstance(view, View)
        allowed = view.window.span
    if operand.window.size and span and (span.start < allowed.start or span.stop > allowed.stop):
        yield f"reaches positions {span.start} to {span.stop - 1} of {operand.value}, outside it"


def _guarded_span(window: Window, guards: list[Window]) -> range:
    """Of the positions at which no guard is negative. Loops that guards tie together are listed, set by set."""
    tied: list[set[int]] = []
    for guard in guards:
        loops = {loop for loop, stride in enumerate(guard.strides) if stride}
        if not loops and guard.offset < 0:
            return range(0)
        tied = [each for each in tied if not each & loops] + [loops.union(*(each for each in tied if each & loops))]
    free = window.pick([loop for loop in range(len(window.shape)) if not any(loop in each for each in tied)]).span
    low, high = free.start, free.stop
    for axes in (sorted(loops) for loops in tied if loops):
        part = window.pick(axes)._replace(offset=0)
        if part.size > LISTED_GUARDS:
            return range(0)
        parts = [guard.pick(axes) for guard in guards]
        inside = _positions(part)[numpy.all([_positions(each) >= 0 for each in parts if any(each.strides)], axis=0)]
        if not inside.size:
            return range(0)
        low, high = low + int(inside.min()), high + int(inside.max())
    return range(low, high)


def _coverage_faults(value: int, size: int, stores: list[_Access], step: Step, plan: Plan) -> Iterator[str]:
    """Each element of an output is written, and by one store only. A write's output may keep those of its base."""
    if any(store.is_moved for store in stores):
        return
    windows = [store.window.unbroadcast for store in stores]
    if size <= LISTED and len(_elements(windows)) != sum(window.size for window in windows):
        yield f"writes an element of {value} twice"
    windows += [copy.target.window for copy in step.memory.copies_before if copy.target.value == value]
    instructions = plan.program.instructions
    if value >= 0 and isinstance(instructions[value].op, Update):
        base = plan.stands_for[instructions[value].args[0]]
        if instructions[base].op is EMPTY or any(each.replaces == base for each in step.memory.placements):
            return
    if (len(_elements(windows)) if size <= LISTED else sum(window.size for window in windows)) < size:
        yield f"leaves elements of {value} unwritten"


def _spoils(store: _Access, load: _Access, size: int) -> bool:
    """Whether a store may come before a load of the same element. At one point of a pass, loads come first."""
    if store.is_moved or load.is_moved:
        return True
    if store.window == load.window and load.when <= store.when:
        return False
    a, b = store.window.span, load.window.span
    if a.stop <= b.start or b.stop <= a.start:
        return False
    return size > LISTED or bool(numpy.intersect1d(_elements([store.window]), _elements([load.window])).size)


def _elements(windows: Iterable[Window]) -> NDArray:
    return numpy.unique(numpy.concatenate([[], *(_positions(window.unbroadcast).ravel() for window in windows)]))


def _positions(window: Window) -> NDArray:
    positions = numpy.array(window.offset)
    for extent, stride in zip(window.shape, window.strides, strict=True):
        positions = positions[..., None] + numpy.arange(extent) * stride
    return positions
