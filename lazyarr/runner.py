"""Evaluates nodes: trace, plan, execute, and store the results in them."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from lazyarr import summaries
from lazyarr.devices import registry, settings
from lazyarr.devices.base import DataError, Device, Frame
from lazyarr.devices.executor import execute
from lazyarr.devices.locks import at_fork, uninterrupted
from lazyarr.scheduler.graph import Node, Scalar
from lazyarr.scheduler.origin import site
from lazyarr.scheduler.primitives import EMPTY, INPUT, Library, Reduce, Update, View
from lazyarr.scheduler.program import Instruction, Program
from lazyarr.scheduler.table import format_bytes
from lazyarr.scheduler.trace import Trace, trace

if TYPE_CHECKING:
    from lazyarr.scheduler.plan import Plan

DATA_ERRORS = (IndexError, ValueError, MemoryError)
TINY = 4096  # elements; up to here NumPy is done before a kernel would have started

# Guards the graph while it is traced or results are stored, but not while steps run.
graph_lock = threading.Condition()
# Inputs that are being overwritten, and the results on their way from them: nobody else may compute with either.
_claimed: set[Node] = set()


def _before_fork() -> None:
    graph_lock.acquire()
    graph_lock.wait_for(lambda: not _claimed)


at_fork(before=_before_fork, after_in_parent=graph_lock.release, after_in_child=graph_lock.release)


def plan_nodes(roots: Sequence[Node], device: str | None) -> Plan:
    name = _device_name(roots, device)
    with graph_lock:
        program, nodes = _trace(roots)
    sites = {value: site(node.origin, node.label) for value, node in enumerate(nodes) if node.origin}
    plan = _plan(program, registry.get(name))
    return replace(plan, device=name, tiny=_runs_tiny(program, name), sites=sites)


def evaluate(roots: Sequence[Node], device: str | None = None, memory_limit: int | None = None) -> None:
    name = _device_name(roots, device)
    error = _attempt(roots, name, memory_limit)
    if error and summaries.forget():  # the fault may lie in a value that was only taken along
        error = _attempt(roots, name, memory_limit)
    if error:
        raise error


def _attempt(roots: Sequence[Node], name: str, memory_limit: int | None) -> Exception | None:
    """Evaluate, or give the error that the data caused."""
    claim: list[Node] = []
    try:
        with graph_lock:
            program, nodes = _trace(roots)
            if not nodes:
                return None
            tiny = _runs_tiny(program, name)
            runner = registry.get("numpy" if tiny else name)
            frame = _bind(program, nodes, runner.memory)
            if program.spendable:
                claim = [nodes[value] for value in (*program.results, *program.spendable)]
                _claimed.update(claim)
        if memory_limit is not None:
            _check_limit(_plan(program, registry.get(name)), memory_limit)
        plan = _plan(program, runner)
        try:
            execute(plan, runner, frame, count_host_steps=not tiny)
            _commit(plan, nodes, frame, runner.memory, program.results)
        except BaseException:
            # With inputs overwritten, what has been computed is the only way on for the rest of the graph.
            with uninterrupted():
                _commit(plan, nodes, frame, runner.memory, range(len(nodes)) if claim else program.results)
            raise
        for node in nodes:
            if node.parents:
                node.computed = True
    except DataError as failure:
        return type(failure.error)(_blame(nodes[failure.value], str(failure.error)))
    finally:
        if claim:
            with graph_lock:
                _claimed.difference_update(claim)
                graph_lock.notify_all()
    return None


def _plan(program: Program, device: Device) -> Plan:
    from lazyarr.scheduler import planner  # the stages take as long to import as all the rest

    return planner.plan(program, device.capabilities)


def _device_name(roots: Sequence[Node], device: str | None) -> str:
    return device or next((root.device for root in roots if root.device), None) or registry.current()


def _trace(roots: Sequence[Node]) -> Trace:
    while True:
        traced = trace([root for root in roots if not root.stored], summaries.pending)
        if not _claimed or _claimed.isdisjoint(traced.nodes):
            return traced
        del traced
        graph_lock.wait()


def _runs_tiny(program: Program, device: str) -> bool:
    if settings.always_compile() or device == "numpy":
        return False
    return all(_work(instruction, program) <= TINY for instruction in program.instructions)


def _work(instruction: Instruction, program: Program) -> int:
    """How many elements a kernel would have to compute."""
    op = instruction.op
    if op is INPUT or op is EMPTY or isinstance(op, Library):
        return 0
    if isinstance(op, Reduce):
        return program.instructions[instruction.args[0]].size
    return op.window.size if isinstance(op, Update) else instruction.size


def _bind(program: Program, nodes: list[Node], memory: str) -> Frame:
    frame = Frame(program.instructions, {}, {}, {})
    for value, node in enumerate(nodes):
        if isinstance(node, Scalar):
            frame.scalars[value] = node.value
        elif node.op is INPUT:
            frame.buffers[value] = node.buffers[memory]
        elif isinstance(node.op, View):
            frame.offsets[value] = node.op.window.offset
    return frame


def _commit(plan: Plan, nodes: list[Node], frame: Frame, memory: str, values: Iterable[int]) -> None:
    with graph_lock:
        for value in values:
            buffer = frame.buffers.get(plan.stands_for[value])
            if buffer is not None and plan.program.instructions[value].op is not INPUT:
                nodes[value].store({memory: buffer})


def _check_limit(plan: Plan, limit: int) -> None:
    for number, step in enumerate(plan.steps, 1):
        if step.memory.live_bytes > limit:
            needs = f"step {number} needs {format_bytes(step.memory.live_bytes)}"
            raise DataError(max(step.outputs), MemoryError(f"{needs}, over the memory limit of {format_bytes(limit)}"))


def _blame(node: Node, message: str) -> str:
    if node.origin is None:
        return message
    label, call, location = site(node.origin, node.label)
    return f"{call}: {message} (recorded{'' if label is None else f' for {label!r}'} at {location})"
