"""Passes that run at their line, since the size of their result depends on the data."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from lazyarr.core import Node
from lazyarr.devices.interrupts import atomic
from lazyarr.devices.locks import finalize_here
from lazyarr.runtime import limits
from lazyarr.runtime.cell import copied_node
from lazyarr.runtime.pieces import running
from lazyarr.runtime.pieces.budget import Budget
from lazyarr.runtime.pieces.targets import Target
from lazyarr.runtime.pieces.temps import LocalScratch
from lazyarr.runtime.runner import OverLimit
from lazyarr.runtime.sources import Scratch, Sink, Source, source_node
from lazyarr.scheduler.boxes import Box, volume, within
from lazyarr.scheduler.operations import DType, NDArray
from lazyarr.scheduler.origin import Origin
from lazyarr.scheduler.window import Shape, whole

MODEST_LIMIT = 128 << 20  # that is tried first if none is set, since a later line may name one


def budget() -> Budget:
    limit = limits.chosen() or min(MODEST_LIMIT, limits.usual_limits()[0])
    return Budget(limit, limit)


def each_piece(
    function: Callable[..., Any],
    nodes: Sequence[Node],
    receive: Callable[[Any], None],
    appetite: int,
    is_sequential: bool = False,
) -> None:
    """`function(start, *values)` of each piece of nodes of one shape, which begins at that flat position.

    It takes `appetite` bytes for each element. `receive` gets what it returns, in order, and may keep a quarter of
    the limit.
    """
    first, *others = nodes
    sink = _Calling(function, first, appetite, is_sequential)
    targets = [Target(first, sink, companions=tuple(others), receive=receive, received_bytes=budget().limit // 4)]
    device = running.device_for(nodes)
    with atomic():
        try:
            return running.make(targets, device, budget().limit)
        except OverLimit:
            if sink.has_begun or limits.chosen() is not None:
                raise
        return running.make(targets, device, None)


def appended(function: Callable[..., NDArray], nodes: Sequence[Node], dtype: DType, origin: Origin) -> Node:
    """The lines that the function gives for the pieces, in C order and joined. None is longer than its piece."""
    cluster = limits.cluster.get()
    source = _Appended(cluster.scratch() if cluster else LocalScratch(), dtype)
    close = finalize_here(source, source.scratch.close)
    try:
        each_piece(_Putting(function, source.scratch), nodes, source.append, dtype.itemsize, is_sequential=True)
        if source.shape[0] * dtype.itemsize > budget().whole_bytes:
            return source_node(source, origin)
        data = numpy.empty(source.shape, dtype)
        if data.size:
            source.read((range(len(data)),), data)
    except BaseException:
        close()
        raise
    close()
    return copied_node(data, dtype)


class _Calling(Sink):
    has_begun = False

    def __init__(self, function: Callable[..., Any], node: Node, appetite: int, is_sequential: bool) -> None:
        self._function, self._appetite = function, appetite
        self.shape, self.dtype, self.is_sequential = node.shape, node.dtype, is_sequential
        if isinstance(function, _Putting):
            self.is_remote = function.scratch.is_remote

    def begin(self, tile: Shape) -> None:
        self.has_begun = True

    def cost(self, box: Box) -> int:
        return 0

    def workspace(self, box: Box) -> int:
        return volume(box) * self._appetite

    def write(self, box: Box, data: NDArray, *others: NDArray) -> Any:
        return self._function(within(whole(self.shape), box).offset, data, *others)


class _Putting:
    def __init__(self, function: Callable[..., NDArray], scratch: Scratch) -> None:
        self._function, self.scratch = function, scratch

    def __call__(self, start: int, *values: NDArray) -> tuple[int, int]:
        """Gives the line's address and length."""
        line = self._function(start, *values)
        if line.size:
            self.scratch.put(start * line.itemsize, line.view(numpy.uint8))
        return start * line.itemsize, len(line)


class _Appended(Source):
    """Lines in a scratch, one after the other."""

    def __init__(self, scratch: Scratch, dtype: DType) -> None:
        self.scratch, self.dtype, self.shape = scratch, dtype, (0,)
        self.is_remote, self.is_private = scratch.is_remote, scratch.is_private
        self._starts, self._addresses = [0], list[int]()

    def append(self, entry: tuple[int, int]) -> None:
        if entry[1]:
            self.shape = (self.shape[0] + entry[1],)
            self._addresses.append(entry[0])
            self._starts.append(self.shape[0])

    def cost(self, box: Box) -> int:
        return (box[0][-1] + 1 - box[0][0]) * self.dtype.itemsize

    def workspace(self, box: Box) -> int:
        return 0 if box[0].step == 1 else self.cost(box)

    def read(self, box: Box, out: NDArray) -> None:
        first, stop, parts = box[0][0], box[0][-1] + 1, []
        span = out if len(out) == stop - first else numpy.empty(stop - first, self.dtype)
        for entry in range(bisect_right(self._starts, first) - 1, bisect_right(self._starts, stop - 1)):
            low, high = max(first, self._starts[entry]), min(stop, self._starts[entry + 1])
            place = (low - self._starts[entry]) * self.dtype.itemsize
            parts.append((self._addresses[entry], place, span[low - first : high - first].view(numpy.uint8)))
        self.scratch.get(parts)
        if span is not out:
            out[...] = span[:: box[0].step]
