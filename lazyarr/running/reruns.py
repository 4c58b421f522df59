"""The short way for a graph that comes again: its plan's steps, with all that is the same each time worked out."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from lazyarr.devices.base import Device, Frame
from lazyarr.devices.executor import repeated
from lazyarr.running.routing import TINY
from lazyarr.scheduler.graph import Node
from lazyarr.scheduler.program import HOST

if TYPE_CHECKING:
    from lazyarr.scheduler.plan import Plan


class Rerun:
    """Of a plan in the host's memory."""

    @staticmethod
    def suits(plan: Plan) -> bool:
        """Whether no setting could change the plan, and nothing is lost if it fails half way."""
        program = plan.program
        return program.largest_work_on_host > TINY and not program.spendable and not program.runs_users_code

    def __init__(self, plan: Plan, device: Device) -> None:
        self._program, self.run = plan.program, repeated(plan, device)
        self._results = [(value, plan.stands_for[value]) for value in plan.program.results]

    def bind(self, nodes: list[Any]) -> Frame:
        inputs, scalars, views = self._program.slots
        frame = Frame(self._program.instructions, {}, {}, {})
        for value in inputs:
            frame.buffers[value] = nodes[value].buffers[HOST]
        for value in scalars:
            frame.scalars[value] = nodes[value].value
        for value in views:
            frame.offsets[value] = nodes[value].op.window.offset
        return frame

    def commit(self, nodes: list[Node], frame: Frame) -> None:
        for value, computed in self._results:
            nodes[value].store({HOST: frame.buffers[computed]})
        for node in nodes:
            if node.parents:
                node.computed = True
