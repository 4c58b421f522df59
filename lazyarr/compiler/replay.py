"""Runs a recording on new arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import numpy

from lazyarr import trees
from lazyarr.arrays.array import Access, Array
from lazyarr.arrays.conversion import asarray
from lazyarr.arrays.evaluation import to_own
from lazyarr.arrays.run_time import Number
from lazyarr.compiler.recording import Output, Recording, memory_of
from lazyarr.devices import registry
from lazyarr.devices.base import DataError, Frame
from lazyarr.devices.buffers import HostBuffer
from lazyarr.devices.executor import repeated
from lazyarr.devices.timing import listeners
from lazyarr.operations.streams import next_key
from lazyarr.running.cell import Cell, input_node
from lazyarr.running.runner import SURELY_FITS, blamed, evaluate
from lazyarr.running.sources import READ
from lazyarr.scheduler import planner
from lazyarr.scheduler.graph import Node, Scalar
from lazyarr.scheduler.plan import Plan
from lazyarr.scheduler.primitives import INPUT
from lazyarr.scheduler.program import HOST, Assignment, Program
from lazyarr.scheduler.window import whole

_ndarray, _new_tuple = numpy.ndarray, tuple.__new__  # looked up once
_NO_OFFSETS: dict[int, int] = {}


class Replay:
    """On the host it runs one fixed plan. Otherwise, or if that is too large, it makes the graph again."""

    def __init__(self, recording: Recording, device: str, on_host: bool, gives_numpy: bool) -> None:
        self.recording, self._gives_numpy, self._device = recording, gives_numpy, registry.get(device)
        recipe, leaves = recording.recipe, recording.leaves
        self._outputs = [each for each in leaves if type(each) is Output] + [each for _, each in recording.writes]
        is_all_arrays = not recording.writes and len(self._outputs) == len(leaves)
        self._is_one_array = is_all_arrays and recording.result == 0
        self._is_one_tuple = (
            is_all_arrays and type(recording.result) is tuple and recording.result == (0,) * len(leaves)
        )
        self._scalars = {value: node.value for value, node in recipe.leaves.items() if isinstance(node, Scalar)}
        self._has_slots = bool(recording.numbers or recording.draws)
        self._has_drawn = False  # the first call uses the keys that were drawn as it was recorded
        inputs = {value: node for value, node in recipe.leaves.items() if node.op is INPUT}
        self._buffers: dict[int, Any] = {value: node.buffers.get(HOST) for value, node in inputs.items()}
        self._run: Callable[[Frame], None] | None = None
        is_placed = any(place for _, _, place in recipe.details) or None in self._buffers.values()
        is_read = any(each.op is READ for each in recipe.instructions)
        if on_host and self._device.memory == HOST and not is_placed and not is_read:
            program = Program(tuple(recipe.instructions), tuple(sorted({o.value for o in self._outputs})), frozenset())
            plan = planner.plan(program, Assignment(((HOST, self._device.capabilities),)))
            if plan.peak_bytes <= SURELY_FITS:
                self._run, self._instructions = repeated(plan, self._device), plan.program.instructions
                self._makers = _makers(self._outputs, plan, gives_numpy)

    def scalars(self, leaves: Sequence[Any]) -> dict[int, Any] | None:
        """The run-time numbers for a call that this recording serves, and otherwise None."""
        recording = self.recording
        for formula, recorded in recording.guards:
            found = formula(leaves)
            if not (found == recorded and found) and repr(found) != repr(recorded):  # which tells zeros, and NaN
                return None
        if not self._has_slots:
            return self._scalars
        scalars = self._scalars.copy()
        for value, formula in recording.numbers:
            scalars[value] = formula(leaves)
        return scalars

    def __call__(self, leaves: Sequence[Any], scalars: dict[int, Any]) -> Any:
        recording = self.recording
        if recording.draws:
            for values, source in recording.draws if self._has_drawn else ():
                scalars.update(zip(values, next_key(source), strict=True))
            self._has_drawn = True
        run = None if listeners else self._run  # a profile sees only evaluations
        arrays = self._by_plan(run, leaves, scalars) if run else self._by_graph(leaves, scalars)
        if self._is_one_array:
            return arrays[0]
        if self._is_one_tuple:
            return tuple(arrays)
        found = iter(arrays)
        new = [
            next(found) if type(leaf) is Output else leaf.formula(leaves) if type(leaf) is Number else self._fixed(leaf)
            for leaf in recording.leaves
        ]
        for (place, _), value in zip(recording.writes, found, strict=True):
            leaves[place][...] = value
        return trees.rebuilt(recording.result, new)

    def _fixed(self, leaf: Any) -> Any:
        return in_kind(leaf, self._gives_numpy) if isinstance(leaf, Array) else leaf

    def _by_plan(self, run: Callable[[Frame], None], leaves: Sequence[Any], scalars: dict[int, Any]) -> list[Any]:
        buffers = self._buffers.copy()
        for place, value in self.recording.inputs:
            leaf = leaves[place]
            is_plain = type(leaf) is _ndarray and leaf.flags.carray and leaf.dtype.isnative
            buffers[value] = HostBuffer(leaf, True) if is_plain else _buffer_of(leaf)
        try:
            run(_new_tuple(Frame, (self._instructions, buffers, scalars, _NO_OFFSETS)))
        except DataError as failure:
            origin, label, _ = self.recording.recipe.details[failure.value]
            raise blamed(origin, label, failure.error) from None
        return [make(buffers[value]) for value, make in self._makers]

    def _by_graph(self, leaves: Sequence[Any], scalars: dict[int, Any]) -> list[Any]:
        given: dict[int, Node] = {value: Scalar(number) for value, number in scalars.items()}
        given |= {value: memory_of(lent(leaves[place]))[0] for place, value in self.recording.inputs}
        nodes = self.recording.recipe.nodes(given)
        arrays = [Array(Cell(nodes[value]), window, access) for value, window, access in self._outputs]
        del nodes, given  # so that only the results are kept
        evaluate([x._cell.node for x in arrays])
        return [in_kind(x, self._gives_numpy) for x in arrays]


def _makers(outputs: list[Output], plan: Plan, gives_numpy: bool) -> list[tuple[int, Callable[[HostBuffer], Any]]]:
    """For each output, the value that the plan computes for it, and a function from that buffer to the array."""
    values = [plan.stands_for[each.value] for each in outputs]

    def maker(output: Output, is_shared: bool) -> Callable[[HostBuffer], Any]:
        _, shape, dtype, _ = plan.program.instructions[output.value]
        window, access = None if output.window == whole(shape) else output.window, output.access
        if not gives_numpy:
            return lambda buffer: Array(Cell(input_node(buffer, shape, dtype)), window, access)
        if access is Access.SCALAR:
            return lambda buffer: buffer.release(dtype, ())[()]
        if window or is_shared:
            strides = [stride * dtype.itemsize for stride in output.window.strides]
            turned: Any = partial(cast(Any, _ndarray), output.window.shape, dtype, offset=0, strides=strides)
            return lambda buffer: turned(
                buffer.release(dtype, shape).copy() if is_shared else buffer.release(dtype, shape)
            )
        return lambda buffer: buffer.release(dtype, shape)

    return [(value, maker(outputs[place], value in values[:place])) for place, value in enumerate(values)]


def lent(leaf: Any) -> Array:
    """An argument as a lazy array that shares its memory, and has its strides."""
    if isinstance(leaf, Array):
        return leaf
    x = asarray(leaf, copy=False)
    x._access = x._access if leaf.flags.writeable else Access.READ_ONLY
    return x


def in_kind(x: Array, gives_numpy: bool) -> Any:
    return to_own(x) if gives_numpy else x


def _buffer_of(leaf: Any) -> HostBuffer:
    """From the lowest element of an array that is stored on the host."""
    x = leaf if type(leaf) is Array else lent(leaf)
    node = x._cell.node
    if isinstance(node, Scalar):
        return HostBuffer(numpy.array([node.value]), True)
    buffer: HostBuffer = node.buffers[HOST]
    start = x._window.span.start if x._window else 0
    return HostBuffer(buffer.block[start * node.dtype.itemsize :], True) if start else buffer
