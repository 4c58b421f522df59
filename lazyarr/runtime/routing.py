"""Which device computes each value of an evaluation, and where its results are to end up."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from operator import attrgetter
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from lazyarr.core import Node
from lazyarr.devices import registry
from lazyarr.devices.base import Device
from lazyarr.devices.interrupts import atomic, uninterrupted
from lazyarr.runtime.tracing import Trace
from lazyarr.scheduler.collector import uncollected
from lazyarr.scheduler.primitives import INPUT, Map, View
from lazyarr.scheduler.program import HOST, Assignment

if TYPE_CHECKING:
    from lazyarr.scheduler.plan import Plan

_device_of = attrgetter("device")


class Request(NamedTuple):
    """`device` computes what is not placed, or everything if it is `forced`.

    Each node in `deliveries` must end up in that memory, even if it is already stored in another. Unless it
    `is_asked` for, the evaluation also stores the values that a loop's variables hold.
    """

    roots: Sequence[Node]
    device: str
    forced: bool
    deliveries: dict[Node, str]
    is_asked: bool = True

    @property
    def unfinished(self) -> list[Node]:
        found = [root for root in self.roots if not root.stored]
        for node, memory in self.deliveries.items():
            if node.op is INPUT and memory not in node.buffers:
                found.append(node)
        return found


def request(roots: Sequence[Node], device: str | None, deliver: bool) -> Request:
    """To `deliver` is to leave each root on its device. One that nobody sent to the host stays where it is."""
    name = device or next(filter(None, map(_device_of, roots)), None) or registry.current()
    if registry.only_host_memory():
        return Request(roots, name, device is not None, {})
    if device is None and not all(root.device for root in roots):
        usual = registry.current()
        name = name if registry.get(name).memory == registry.get(usual).memory else usual
    memories = {root: registry.get(device or root.device or name).memory for root in roots if deliver}
    deliveries = {root: memory for root, memory in memories.items() if memory != HOST or device or root.device}
    return Request(roots, name, device is not None, deliveries)


class Route:
    """The devices of one evaluation, one for each memory. It holds no node, which would look like a user's."""

    def __init__(self, request: Request, traced: Trace) -> None:
        program, nodes, _ = traced
        self._program = program
        first = registry.get(request.device)
        self._devices = {first.memory: first}
        self._memories: tuple[str, ...] = ()
        self._held_in: dict[int, tuple[str, ...]] = {}
        self._wanted_in: list[tuple[int, str]] = []
        self._only_host = registry.only_host_memory()
        if not self._only_host:
            if not request.forced:
                self._memories = self._assign(nodes, first)
            self._held_in = {value: tuple(node.buffers) for value, node in enumerate(nodes) if node.op is INPUT}
            wanted = request.deliveries
            self._wanted_in = [(value, wanted[nodes[value]]) for value in program.results if nodes[value] in wanted]

    @property
    def devices(self) -> dict[str, Device]:
        return self._devices if HOST in self._devices else {**self._devices, HOST: registry.get("numpy")}

    @property
    def moving_inputs(self) -> list[int]:
        """Those that are not yet where they are read."""
        if not self._held_in:
            return []
        first, reading = next(iter(self._devices)), dict(enumerate(self._memories))
        return [value for value, memories in self._held_in.items() if reading.get(value, first) not in memories]

    def plan(self, memory_limit: int | None) -> Plan:
        planner, transfers, stored_plans = stages()
        limits = {memory: device.capabilities for memory, device in self._devices.items()}
        assignment = Assignment(tuple(limits.items()), self._memories)
        with atomic():  # it may import, and a handler would find the module half made
            plan: Plan = planner.plan(self._program, assignment, memory_limit, stored_plans.remembered)
        return plan if self._only_host else transfers.with_transfers(plan, self._held_in, self._wanted_in)

    def _assign(self, nodes: list[Node], first: Device) -> tuple[str, ...]:
        """A placed value is computed where it is placed, and any other where it is read."""
        placed = {name: registry.get(name) for name in dict.fromkeys(node.device for node in nodes) if name}
        if all(device.memory == first.memory for device in placed.values()):
            return ()
        memories, results = [first.memory] * len(nodes), set(self._program.results)
        for value in reversed(range(len(nodes))):
            node = nodes[value]
            if node.device and not node.stored and (value in results or not _is_cheaper_to_move_first(node)):
                memories[value] = placed[node.device].memory
                self._devices.setdefault(memories[value], placed[node.device])
            for operand in self._program.instructions[value].args:
                memories[operand] = memories[value]
        return tuple(memories)


@cache
def stages() -> tuple[ModuleType, ModuleType, ModuleType]:
    """They take as long to import as all the rest."""
    with uninterrupted(), uncollected():
        from lazyarr.runtime import stored_plans
        from lazyarr.scheduler import planner, transfers
    return planner, transfers, stored_plans


def _is_cheaper_to_move_first(node: Node) -> bool:
    """Whether this is a large view or a widening cast, whose operand should be moved instead."""
    if isinstance(node.op, View):
        return 2 * node.size > node.parents[0].size
    return node.op == Map("cast") and node.nbytes > node.parents[0].nbytes
