"""Evaluates nodes in one plan: trace, plan, execute, and store the results in them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from lazyarr.core import Node, are_small, graph_lock, remeasure
from lazyarr.core.graphs import sites_of
from lazyarr.devices import registry, settings, timing
from lazyarr.devices.base import DataError
from lazyarr.devices.executor import Slots, execute
from lazyarr.devices.interrupts import interruptible
from lazyarr.runtime import claims, executables, limits, routing, summaries
from lazyarr.runtime.claims import Claim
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
_AS_IT_IS = nullcontext()


class OverLimit(MemoryError):
    """Work was refused before it began."""


class NeedsPieces(Exception):
    pass


def plan_whole(roots: Sequence[Node], device: str | None, memory_limit: int | None) -> Plan:
    """Small work is shown as its device would fuse it."""
    request = routing.request(roots, device, deliver=True)
    with graph_lock:
        traced = _trace(request)
        route = Route(request, traced)
    is_small = memory_limit is None and has_small_work(request) and are_small(roots)
    memory = HOST if is_small else registry.get(request.device).memory
    plan, slots = route.plan(memory_limit), _bind(traced)
    scalars = {value: str(number) for value, number in slots.scalars.items() if number.dtype.kind != "O"}
    plan = replace(plan, sites=sites_of(traced.nodes), scalars=scalars, offsets=slots.offsets)
    plan = replace(plan, snapshot_bytes=sum(node.nbytes for node in traced.nodes if node.is_snapshot))
    wanted = set(roots)
    asked = frozenset(plan.stands_for[value] for value in plan.program.results if traced.nodes[value] in wanted)
    return replace(plan, asked=asked, device=request.device, runs_in=memory, is_small=is_small)


def has_small_work(request: Request) -> bool:
    """The reference device runs even that by plans."""
    return request.device != "numpy" and not settings.always_compile()


def evaluate_whole(roots: Sequence[Node], device: str | None, memory_limit: int | None) -> None:
    """In one plan, or not at all."""
    fulfil(routing.request(roots, device, deliver=False), memory_limit, may_cut=False)


def fulfil(request: Request, memory_limit: int | None, may_cut: bool) -> None:
    with timing.span("plan", "eval") as span:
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
    claim = None
    try:
        with graph_lock:
            program, nodes, known = traced = _trace(request)
            if not nodes:
                return None
            if may_cut and has_reads(nodes):
                raise NeedsPieces
            route, slots = Route(request, traced), _bind(traced)
            overwriting = (*program.results, *program.donated) if program.donated else ()
            if contested := [nodes[value] for value in (*overwriting, *route.moving_inputs)]:
                claim = Claim(contested)
        lets_ctrl_c_in = interruptible() if claim else _AS_IT_IS
        with lets_ctrl_c_in:
            plan = route.plan(memory_limit)
        if may_cut and may_need_pieces(plan, memory_limit):
            raise NeedsPieces
        if memory_limit is not None:
            _check_limit(plan, memory_limit)
        if span:
            span.origins = [node.origin for node in nodes]
        try:
            with lets_ctrl_c_in:
                execute(plan, route.devices, slots)
        except BaseException:
            # With inputs overwritten, what has been computed is the only way on for the rest of the graph.
            # Otherwise a result on a device is dropped, since it may only have been queued.
            finished = program.results if route.devices.keys() == {HOST} else ()
            _commit(plan, nodes, slots, range(len(nodes)) if overwriting else finished)
            if overwriting:
                _settle_choices(plan, nodes)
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
        if claim:
            claim.release()
    return None


def _trace(request: Request) -> Trace:
    while True:
        traced = trace(request.unfinished, summaries.pending)
        if claims.are_free(traced.nodes):
            return traced
        del traced
        claims.wait()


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
