"""Evaluates nodes in one plan: trace, plan, execute, and store the results in them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from lazyarr.core import Claim, Node, Revoked, are_small, claim_on, graph_lock, remeasure
from lazyarr.core.graphs import sites_of
from lazyarr.devices import registry, settings, timing
from lazyarr.devices.base import DataError
from lazyarr.devices.executor import Slots, execute
from lazyarr.devices.interrupts import uninterrupted
from lazyarr.runtime import executables, forks, limits, routing, summaries
from lazyarr.runtime.routing import Request, Route
from lazyarr.runtime.small import blamed
from lazyarr.runtime.sources import has_reads
from lazyarr.runtime.tracing import Trace, trace
from lazyarr.scheduler.primitives import INPUT, Choice
from lazyarr.scheduler.program import HOST
from lazyarr.scheduler.table import format_bytes

if TYPE_CHECKING:
    from lazyarr.scheduler.plan import Plan

SURELY_FITS = 128 << 20  # bytes; asking how much memory there is takes longer than a small plan does


class OverLimit(MemoryError):
    """Work was refused before it began."""


class NeedsPieces(Exception):
    pass


def plan_whole(roots: Sequence[Node], device: str | None, memory_limit: int | None) -> Plan:
    """Small work is shown as its device would fuse it."""
    request = routing.request(roots, device, deliver=True)
    while True:
        with graph_lock:
            if isinstance(traced := _trace(request), Trace):
                route, slots = Route(request, traced), _bind(traced)
                break
        traced()
    is_small = memory_limit is None and has_small_work(request) and are_small(roots)
    memory = HOST if is_small else registry.get(request.device).memory
    plan = route.plan(memory_limit)
    scalars = {value: str(number) for value, number in slots.scalars.items() if number.dtype.kind != "O"}
    plan = replace(plan, sites=sites_of(traced.nodes), scalars=scalars, offsets=slots.offsets)
    plan = replace(plan, snapshot_bytes=sum(node.nbytes for node in traced.nodes if node.is_snapshot))
    plan = replace(plan, twins=_twins(traced.nodes, slots))
    wanted = set(roots)
    asked = frozenset(plan.stands_for[value] for value in plan.program.results if traced.nodes[value] in wanted)
    return replace(plan, asked=asked, device=request.device, runs_in=memory, is_small=is_small)


def _twins(nodes: list[Node], slots: Slots) -> dict[int, int]:
    """A copy shares its original's memory until either is written to."""
    firsts: dict[object, int] = {}
    keys = {value: (*map(id, own.values()), nodes[value].shape) for value, own in slots.stored.items()}
    return {value: first for value, key in keys.items() if (first := firsts.setdefault(key, value)) != value}


def plan_ahead(request: Request) -> Plan | None:
    """The plan that would be followed now, unless something else must go first."""
    with graph_lock:
        if not isinstance(traced := _trace(request), Trace) or not traced.nodes:
            return None
        route = Route(request, traced)
    del traced  # or another thread would take its nodes for held
    return route.plan(None)


def has_small_work(request: Request) -> bool:
    """The reference device runs even that by plans."""
    return request.device != "numpy" and not settings.always_compile()


def evaluate_whole(roots: Sequence[Node], device: str | None, memory_limit: int | None) -> None:
    """In one plan, or not at all."""
    fulfil(routing.request(roots, device, deliver=False), memory_limit, may_cut=False)


def fulfil(request: Request, memory_limit: int | None, may_cut: bool) -> None:
    with uninterrupted(), timing.span("plan", "eval") as span:
        error = _attempt(request, memory_limit, may_cut, span)
        if error and summaries.forget():  # the fault may lie in a value that was only taken along
            error = _attempt(request, memory_limit, may_cut, span)
    if error:
        raise error
    for node in request.deliveries:
        drop_stray_copies(node, node.device)


def may_need_pieces(plan: Plan, memory_limit: int | None) -> bool:
    if memory_limit is not None:
        return plan.peak_bytes > memory_limit
    if plan.peak_bytes <= SURELY_FITS or any(step.runs_in != HOST for step in plan.steps):
        return False
    return plan.peak_bytes > limits.usual_limits()[0]


def drop_stray_copies(node: Node, home: str | None) -> None:
    """If a stored node is on its device, let go of its copies on other devices."""
    if home is not None and node.op is INPUT and (memory := registry.get(home).memory) in node.buffers:
        with graph_lock:
            node.buffers = {each: buffer for each, buffer in node.buffers.items() if each in (memory, HOST)}


def _attempt(request: Request, memory_limit: int | None, may_cut: bool, span: timing.Span | None) -> Exception | None:
    """Evaluate, or give the error that the data caused."""
    try:
        return _run(request, memory_limit, may_cut, span, may_claim=True)
    except Revoked:
        pass
    return _run(request, memory_limit, may_cut, span, may_claim=False)  # which no handler can set back again


def _run(
    request: Request, memory_limit: int | None, may_cut: bool, span: timing.Span | None, may_claim: bool
) -> Exception | None:
    while True:
        with graph_lock:
            if isinstance(traced := _trace(request, may_claim), Trace):
                program, nodes, known = traced
                if not nodes:
                    return None
                if may_cut and has_reads(nodes):
                    raise NeedsPieces
                route, slots = Route(request, traced), _bind(traced)
                overwriting = (*program.results, *program.donated) if program.donated else ()
                claim = Claim([nodes[value] for value in (*overwriting, *route.moving_inputs)] if may_claim else [])
                break
        traced()
    try:
        with claim:
            plan = route.plan(memory_limit)
        if may_cut and may_need_pieces(plan, memory_limit):
            raise NeedsPieces
        if memory_limit is not None:
            _check_limit(plan, memory_limit)
        if span:
            span.origins = [node.origin for node in nodes]
        claim.keep_progress = keep_progress = partial(_keep_progress, plan, nodes, slots, route)
        try:
            with timing.batch(plan, nodes):
                execute(plan, route.devices, slots, claim)
        except BaseException:
            if not claim.is_revoked:
                keep_progress()
            raise
        _commit(plan, nodes, slots, program.results)
        for value in program.intermediates:
            nodes[value].computed = True
        remeasure(nodes)
        if known and memory_limit is None and not request.forced and plan.peak_bytes <= SURELY_FITS:
            known.executable = executables.of(plan, request.device, takes_summaries=bool(known.pinned_states))
    except DataError as failure:
        return blamed(nodes[failure.value].origin, nodes[failure.value].label, failure.error)
    finally:
        with graph_lock:
            claim.release()
    return None


def _trace(request: Request, may_donate: bool = True) -> Trace | Callable[[], object]:
    """Or if something else must go first, a function that waits for that, to be called without the lock."""
    traced = trace(request.unfinished, may_donate, not request.is_asked)
    if claim := claim_on(traced.nodes):
        return claim.wait
    return forks.give_way if forks.is_due() else traced


def _keep_progress(plan: Plan, nodes: list[Node], slots: Slots, route: Route) -> None:
    """With inputs overwritten, what has been computed is the only way on for the rest of the graph.

    Otherwise a result on a device is dropped, since it may only have been queued.
    """
    if plan.program.donated:
        with graph_lock:
            _commit(plan, nodes, slots, range(len(nodes)))
            _settle_choices(plan, nodes)
    else:
        _commit(plan, nodes, slots, plan.program.results if route.devices.keys() == {HOST} else ())


def _bind(traced: Trace) -> Slots:
    nodes: list[Any] = traced.nodes
    inputs, scalars, views = traced.program.slots
    return Slots(
        {value: nodes[value].buffers.copy() for value in inputs},
        {value: nodes[value].value for value in scalars},
        {value: nodes[value].op.window.offset for value in views},
    )


def _commit(plan: Plan, nodes: list[Node], slots: Slots, values: Iterable[int]) -> None:
    """Store the values that were computed, and let inputs keep the copies that were made of them."""
    instructions = plan.program.instructions
    with graph_lock:
        for value in values:
            buffers = slots.stored.get(plan.stands_for[value])
            if buffers is not None and instructions[value].op is not INPUT:
                nodes[value].store(buffers.copy())
        for value, buffers in slots.stored.items():
            if len(buffers) > 1 and instructions[value].op is INPUT:
                nodes[value].add_buffers(buffers)


def _settle_choices(plan: Plan, nodes: list[Node]) -> None:
    """A way that the plan did not take may start from an input that has been overwritten."""
    with graph_lock:
        for node, instruction in zip(nodes, plan.program.instructions, strict=True):
            if isinstance(node.op, Choice) and instruction.args:
                node.parents = (nodes[instruction.args[0]],) * 2


def _check_limit(plan: Plan, limit: int) -> None:
    for number, step in enumerate(plan.steps, 1):
        if step.memory.live_bytes > limit:
            needs = f"step {number} needs {format_bytes(step.memory.live_bytes)}"
            raise DataError(max(step.outputs), OverLimit(f"{needs}, over the memory limit of {format_bytes(limit)}"))
