"""Nodes of the recorded graph. A node's value never changes; it only goes from pending to stored."""

from __future__ import annotations

import sys
from collections.abc import Container, Iterable, Sequence
from itertools import chain, count
from math import prod
from operator import attrgetter, gt
from sys import getrefcount
from typing import Any, ClassVar

import numpy

from lazyarr.scheduler.operations import DType
from lazyarr.scheduler.origin import Origin, Site, site
from lazyarr.scheduler.primitives import INPUT, SCALAR, Primitive
from lazyarr.scheduler.window import Shape

HOT = 512

if not getattr(sys, "_is_gil_enabled", lambda: True)():
    raise ImportError(
        "lazyarr needs Python's global lock, since reference counts tell it what it may overwrite. "
        "Run this free-threaded build as `python -X gil=1`, or use an ordinary one"
    )


class Node:
    """One array value.

    `depth` is the longest pending chain that ends here, and `pinned` a rough count of the stored
    bytes that this chain reads; both are as of recording. `computed` says that an `eval`
    has been through this node without storing it. `device` is where the user placed it, if anywhere.

    `heat` grows with each small use, and from `HOT` on those run at once, on `data`: its memory as a NumPy array.
    `marks` are its entries on the tapes from which derivatives are taken.
    """

    __slots__ = (
        "__weakref__",
        "buffers",
        "computed",
        "data",
        "depth",
        "device",
        "dtype",
        "heat",
        "label",
        "marks",
        "op",
        "origin",
        "parents",
        "pinned",
        "shape",
    )

    bytes_stored: ClassVar[int] = 0  # by all nodes so far: a clock that runs as memory is taken

    buffers: dict[str, Any]  # of an input: its buffer in each kind of memory that holds it
    device: str | None
    depth: int
    pinned: int

    def __init__(
        self, op: Primitive, parents: tuple[Node, ...], shape: Shape, dtype: DType, origin: Origin | None
    ) -> None:
        self.op = op
        self.parents = parents
        self.shape = shape
        self.dtype = dtype
        self.origin = origin
        self.label: str | None = None
        self.computed = False
        self.data: Any = None
        self.heat = 0
        self.marks: tuple[Any, ...] = ()
        is_marked = False
        depth = pinned = 0
        device = None
        for parent in parents:
            if parent.depth > depth:
                depth = parent.depth
            pinned += parent.pinned
            device = device or parent.device
            if parent.marks:
                is_marked = True
        self.depth = depth + 1
        self.pinned = pinned
        self.device = device
        if is_marked:
            self.inherit_marks(op, parents)

    def inherit_marks(self, op: Primitive, operands: Sequence[Node]) -> None:
        if self.dtype.kind in "fc":
            for tape in dict.fromkeys(mark.tape for each in operands for mark in each.marks if mark.tape.is_recording):
                tape.note(self, op, operands)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    @property
    def stored(self) -> bool:
        return self.op is INPUT or self.op is SCALAR

    @property
    def is_plain_data(self) -> bool:
        """Whether its elements may be taken as numbers, with no record of where they came from."""
        return self.stored and not self.marks

    def again(self, parents: tuple[Node, ...]) -> Node:
        """Another pending node for the same value, with the same marks, from equal parents."""
        node = Node(self.op, (), self.shape, self.dtype, self.origin)
        node.parents, node.depth, node.pinned = parents, self.depth, self.pinned
        node.device, node.marks = self.device, self.marks
        return node

    def store(self, buffers: dict[str, Any]) -> Node:
        """Give the node its value, and let go of everything that it was computed from."""
        if self.op is INPUT:  # another thread was first, and `data` may be a view of its buffer
            self.add_buffers(buffers)
            return self
        self.buffers, self.op, self.parents = buffers, INPUT, ()  # at once, for Ctrl-C and for other threads
        self.depth = 0
        self.pinned = self.nbytes
        Node.bytes_stored += self.pinned
        return self

    def add_buffers(self, buffers: dict[str, Any]) -> None:
        """Keep copies of an input in further memories. The dict is replaced, since another thread may be reading it."""
        self.buffers = buffers | self.buffers

    def owns_buffers(self) -> bool:
        """Whether no other node, no exported array and no lender sees this input's memory."""
        buffers = self.buffers
        for memory in buffers:  # noqa: SIM110  (a generator takes twice as long)
            if getrefcount(buffers[memory]) > _ONLY_IN_DICT or buffers[memory].borrowed:
                return False
        return True


class Scalar(Node):
    """One number. It needs no parents, origin or buffer, and is cheap to make."""

    __slots__ = ("value",)

    op, parents, shape, origin, depth, pinned, device, computed = SCALAR, (), (), None, 0, 0, None, False
    data, heat, marks = None, HOT, ()

    def __init__(self, value: numpy.generic) -> None:
        self.value = value
        self.dtype = value.dtype
        self.label = None


def ancestry(roots: Iterable[Node], ends: Container[Node] = ()) -> list[Node]:
    """The roots and all that they are computed from, parents first. It looks no further than the `ends`."""
    ordered: list[Node] = []
    placed: dict[Node, bool] = {}
    stack = list(roots)[::-1]
    while stack:
        node = stack.pop()
        state = placed.get(node)
        if state is None and node.parents and node not in ends:
            placed[node] = False
            stack.append(node)
            stack += node.parents[::-1]
        elif not state:
            placed[node] = True
            ordered.append(node)
    return ordered


def breadth_first(roots: Sequence[Node]) -> tuple[list[Node], tuple[int, ...], tuple[bool, ...]]:
    """The nodes of an `ancestry` in less time; numbers that say how they are linked; and which of them are `held`."""
    positions = dict(zip(dict.fromkeys(roots), count()))
    nodes, links = list(positions), [len(positions)]
    expected = [0] * len(nodes)  # references; the roots are held
    for parent in chain.from_iterable(map(_parents_of, nodes)):
        position = positions.get(parent)
        if position is None:
            positions[parent] = position = len(nodes)
            nodes.append(parent)
            expected.append(_ONLY_IN_LIST + 2)  # and in `positions`, and as a parent
        else:
            expected[position] += 1
        links.append(position)
    parent = None  # or it would count as a holder
    links += map(len, map(_parents_of, nodes))
    return nodes, tuple(links), tuple(map(gt, map(getrefcount, nodes), expected))


def numbered(nodes: list[Node], roots: Iterable[Node]) -> tuple[list[tuple[int, ...]], set[int]]:
    """The positions, in an `ancestry`, of each node's parents and of the roots."""
    position = {node: i for i, node in enumerate(nodes)}.__getitem__
    return [tuple(map(position, node.parents)) for node in nodes], set(map(position, roots))


def sites_of(nodes: list[Node]) -> dict[int, Site]:
    """By position, for those that have a line or a label."""
    named = ((place, node) for place, node in enumerate(nodes) if node.origin or node.label is not None)
    return {place: site(node.origin, node.label) for place, node in named}


def held(nodes: list[Node], parents: Iterable[Sequence[int]]) -> list[bool]:
    """For each of an `ancestry`, whether anything outside it still refers to that node.

    Reference counts answer this for every kind of holder at no cost to recording. A stray reference
    can only make a node look held, which is the safe side.
    """
    counts = list(map(getrefcount, nodes))
    for positions in parents:
        for position in positions:
            counts[position] -= 1
    return [count > _ONLY_IN_LIST for count in counts]


_parents_of = attrgetter("parents")
_ONLY_IN_LIST = next(map(getrefcount, [object()]))
_probe = {"": object()}
_ONLY_IN_DICT = getrefcount(_probe[""])
