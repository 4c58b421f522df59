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
from lazyarr.scheduler.window import Window, whole

LISTED = 1 << 14  # elements of a buffer that are compared one by one; in a larger one, spans and counts are
LISTED_GUARDS = 1 << 18  # points of the loops that guards tie together; of more, only the loops' ends are listed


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
    elif isinstance(step.work, Call):
        yield from _call_faults(step, step.work, plan)


def _call_faults(step: Step, call: Call, plan: Plan) -> Iterator[str]:
    _, shape, _, args = output = plan.program.instructions[call.output]
    base = plan.stands_for[args[0]] if isinstance(call.op, Update) else None
    for _, _, replaces in step.memory.placements:
        if replaces in step.inputs and replaces != base:
            yield f"calls a routine whose output is its operand {replaces}"
    region = call.op.window if isinstance(call.op, Update) else whole(shape)
    yield from _coverage_faults(call.output, output.size, [region], step, plan)


def _kernel_faults(step: Step, launch: Launch, sizes: dict[int, int], plan: Plan) -> Iterator[str]:
    kernel, program, loads, stores = launch.kernel, plan.program, [], []

    def itemsize(value: int) -> int:
        return program.instructions[value].dtype.itemsize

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
        windows = [store.window.unbroadcast for store in written if not store.is_moved]
        if sizes[value] <= LISTED and len(_elements(windows)) != sum(window.size for window in windows):
            yield f"writes an element of {value} twice"
        yield from _coverage_faults(value, sizes[value], windows, step, plan)
        at_risk = [load for load in loads if load.value == replaces]
        if written and any(itemsize(load.value) != itemsize(value) for load in at_risk):
            yield f"overwrites {replaces} with elements of another size"
        if at_risk and written and kernel.may_fail:
            yield f"may fail while it overwrites {replaces}"
        out_of_step = [load for load in at_risk if not any(_is_in_step(store, load) for store in written)]
        if any(_spoils(store, load, sizes[value]) for store in written for load in out_of_step):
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
        most = None if part.size <= LISTED_GUARDS else int(LISTED_GUARDS ** (1 / len(axes)))
        parts = [each for guard in guards if any((each := guard.pick(axes)).strides)]
        inside = _positions(part, most)[numpy.all([_positions(each, most) >= 0 for each in parts], axis=0)]
        if not inside.size:
            return range(0)
        low, high = low + int(inside.min()), high + int(inside.max())
    return range(low, high)


def _coverage_faults(value: int, size: int, windows: list[Window], step: Step, plan: Plan) -> Iterator[str]:
    """Each element of an output is written. A write's output may keep those of its base, outside its window."""
    copies, wanted = (*step.memory.copies_before, *step.memory.copies_after), size
    instructions = plan.program.instructions
    if value >= 0 and isinstance(op := instructions[value].op, Update):
        base, _, *moved_by = (plan.stands_for[arg] for arg in instructions[value].args)
        windows = [] if moved_by else windows
        if instructions[base].op is EMPTY or any(each.replaces == base for each in step.memory.placements):
            wanted = 0 if moved_by else op.window.size
    windows = windows + [copy.target.window for copy in copies if copy.target.value == value]
    if (len(_elements(windows)) if size <= LISTED else sum(window.size for window in windows)) < wanted:
        yield f"leaves elements of {value} unwritten"


def _is_in_step(store: _Access, load: _Access) -> bool:
    """At one point of a pass, loads come first. No other store may write the same elements."""
    return store.window == load.window and load.when <= store.when and not (store.is_moved or load.is_moved)


def _spoils(store: _Access, load: _Access, size: int) -> bool:
    """Whether they may reach the same element."""
    if store.is_moved or load.is_moved:
        return True
    a, b = store.window.span, load.window.span
    if a.stop <= b.start or b.stop <= a.start:
        return False
    return size > LISTED or bool(numpy.intersect1d(_elements([store.window]), _elements([load.window])).size)


def _elements(windows: Iterable[Window]) -> NDArray:
    return numpy.unique(numpy.concatenate([[], *(_positions(window.unbroadcast).ravel() for window in windows)]))


def _positions(window: Window, most: int | None = None) -> NDArray:
    """Of an axis with more than `most` places, only that many at its two ends."""
    positions = numpy.array(window.offset)
    for extent, stride in zip(window.shape, window.strides, strict=True):
        places = numpy.arange(min(extent, most or extent))
        places[len(places) // 2 :] += extent - len(places)
        positions = positions[..., None] + places * stride
    return positions
