"""A pending graph, frozen, from which fresh nodes are made here or in another process."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lazyarr.core import Node, Scalar, ancestry, free_ancestry, graph_lock
from lazyarr.runtime.blocks import BLOCKS
from lazyarr.runtime.cell import copied_node, in_buffer
from lazyarr.runtime.elements import export
from lazyarr.runtime.sources import READ
from lazyarr.scheduler.origin import Origin
from lazyarr.scheduler.primitives import INPUT, Library
from lazyarr.scheduler.program import Instruction
from lazyarr.scheduler.window import whole

_SINGLETONS = {READ: READ, BLOCKS: BLOCKS}  # which are told by their identity, and so must outlast a pickle


@dataclass
class FrozenGraph:
    """`leaves` are the stored nodes. An input that is not among them is an argument."""

    instructions: list[Instruction]
    details: list[tuple[Origin | None, str | None, str | None]]  # each value's origin, label and device
    leaves: dict[int, Node]

    def nodes(self, given: Mapping[int, Node]) -> list[Node]:
        """A node for each value. The arguments are given, and any leaf may be."""
        nodes: list[Node] = []
        for value, (op, shape, dtype, args) in enumerate(self.instructions):
            node = given.get(value) or self.leaves.get(value)
            if node is None:
                origin, label, device = self.details[value]
                node = Node(
                    _SINGLETONS.get(op, op) if type(op) is Library else op,
                    tuple([nodes[arg] for arg in args]),
                    shape,
                    dtype,
                    origin,
                )
                node.label, node.device = label, device or node.device
            nodes.append(node)
        return nodes

    def __reduce__(self) -> tuple[Any, ...]:
        leaves = self.leaves.items()
        arrays = {value: export(node, whole(node.shape)) for value, node in leaves if node.op is INPUT}
        scalars = {value: node.value for value, node in leaves if isinstance(node, Scalar)}
        return _unpickled, (self.instructions, self.details, arrays, scalars)


def _unpickled(instructions: list[Instruction], details: Any, arrays: Any, scalars: Any) -> FrozenGraph:
    # The dtype is the instruction's, since NumPy's pickles may change the byte order.
    leaves = {value: in_buffer(copied_node(data, instructions[value].dtype)) for value, data in arrays.items()}
    return FrozenGraph(instructions, details, leaves | {value: Scalar(number) for value, number in scalars.items()})


def freeze(roots: Sequence[Node], arguments: Collection[Node] = ()) -> tuple[FrozenGraph, dict[Node, int]]:
    """Also gives the number of each node."""
    nodes = free_ancestry(roots, set(arguments))
    with graph_lock:
        nodes = ancestry(roots, arguments)  # of which more may be stored by now
        numbers = {node: value for value, node in enumerate(nodes)}
        instructions = [
            Instruction(INPUT, node.shape, node.dtype, ())
            if node in arguments
            else Instruction(node.op, node.shape, node.dtype, tuple([numbers[parent] for parent in node.parents]))
            for node in nodes
        ]
        leaves = {value: node for node, value in numbers.items() if node.stored and node not in arguments}
    return FrozenGraph(instructions, [(node.origin, node.label, node.device) for node in nodes], leaves), numbers
