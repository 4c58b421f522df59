"""Calls the user's function on an item, and says what it computes: from its graph, or else from its code."""

from __future__ import annotations

import inspect
import pickle
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy

from lazyarr import trees
from lazyarr.core import Node, capturing
from lazyarr.core.callers import caller
from lazyarr.devices.interrupts import setting
from lazyarr.graph.array import Array
from lazyarr.graph.layout import common_order
from lazyarr.graph.recording import MAPS, as_array, node_of, result_in_order
from lazyarr.io.batch.items import Item
from lazyarr.io.reach import fingerprints
from lazyarr.io.reach.watch import Watch
from lazyarr.runtime import flush
from lazyarr.runtime.capture import Capture, NeedsData
from lazyarr.runtime.frozen import freeze
from lazyarr.scheduler.primitives import EMPTY

NAME = "name"  # the parameter that gets the item's

# Of each input: its shape, its dtype and the order of its axes in memory. None unless all are arrays with elements.
Signature = list[list[Any]] | None


class Called(NamedTuple):
    """`graph` is None if the function looked at values, so that its graph is not the whole of it."""

    result: Any
    signature: Signature
    graph: str | None


def _state_of(generator: Any) -> bytes:
    return pickle.dumps(generator.getstate() if hasattr(generator, "getstate") else generator.state)


class Draws:
    """What is drawn from these generators from now on."""

    def __init__(self, generators: Iterable[Any]) -> None:
        self._states = [(each, _state_of(each)) for each in generators]

    def were_made(self) -> bool:
        return any(_state_of(each) != state for each, state in self._states)

    def take_back(self) -> None:
        for generator, state in self._states:
            if hasattr(generator, "setstate"):
                generator.setstate(pickle.loads(state))
            else:
                generator.state = pickle.loads(state)


class Caller:
    def __init__(self, f: Callable[..., Any], params: dict[str, Any]) -> None:
        self.f, self.params = f, params
        self._known: dict[Any, object] = {}
        self._graphs: dict[str, str | None] = {}  # by signature
        self._takes_name = False
        with suppress(TypeError, ValueError):  # it may have no signature
            self._takes_name = NAME in inspect.signature(f).parameters and NAME not in params

    def __reduce__(self) -> tuple[Any, ...]:
        return Caller, (self.f, self.params)

    def store_shared(self, most_bytes: int) -> None:
        """Now, since an array that was stored midway would change the graph of later items."""
        nodes = [x._cell.node for x in Watch([self.f, self.params]).lazy]
        flush.try_to_store(*(node for node in nodes if node.nbytes <= most_bytes))

    def check(self, item: Item) -> None:
        """Raise now what would fail for every item."""
        try:
            parameters = inspect.signature(self.f)
        except (TypeError, ValueError):
            return
        args, options = self._arguments(item, [None] * len(item.paths))
        try:
            parameters.bind(*args, **options)
        except TypeError as error:
            raise TypeError(f"Pipeline: the function does not fit its inputs and params: {error}") from None

    def __call__(self, item: Item, inputs: Sequence[Any]) -> Called:
        if not all(isinstance(x, Array) and x.size for x in inputs):
            args, options = self._arguments(item, inputs)
            return Called(self.f(*args, **options), None, None)
        signature = [[list(x.shape), x.dtype.str, list(common_order([x._layout]))] for x in inputs]
        nodes = [node_of(x, caller("read"), order=tuple(each[2])) for x, each in zip(inputs, signature, strict=True)]
        result, graph = self._recorded(item, signature, nodes, Capture([], has_data=True))
        return Called(result, signature, graph)

    def graph(self, item: Item, signature: Signature) -> str | None:
        """What a call would give as its `graph`, without reading the item."""
        if signature is None:
            return None
        if (key := repr(signature)) in self._graphs:
            return self._graphs[key]
        nodes = [
            Node(EMPTY, (), tuple([shape[axis] for axis in order]), numpy.dtype(dtype), None)
            for shape, dtype, order in signature
        ]
        noted, graph, draws = Capture([], has_data=False), None, Draws(self._generators)
        with suppress(NeedsData):
            _, graph = self._recorded(item, signature, nodes, noted)
        if not self._takes_name and not draws.were_made():
            self._graphs[key] = graph
        return graph

    @cached_property
    def _generators(self) -> list[Any]:
        return Watch([self.f, self.params]).generators

    def _arguments(self, item: Item, inputs: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
        """Each call has its own copies of the params' arrays, which cost nothing unless it writes to them."""
        leaves = trees.leaves(self.params)
        options = trees.rebuilt(self.params, [x.copy("K") if isinstance(x, Array) else x for x in leaves])
        options |= {NAME: item.name} if self._takes_name else {}
        return ((), options | dict(zip(item.keywords, inputs, strict=True))) if item.keywords else (inputs, options)

    def _recorded(
        self, item: Item, signature: list[list[Any]], data: list[Node], noted: Capture
    ) -> tuple[Any, str | None]:
        origin = caller("read")
        noted.arguments = [Node(MAPS["cast"], (node,), node.shape, node.dtype, origin) for node in data]
        inputs = [
            as_array(result_in_order(node, tuple(shape), tuple(order)))
            for node, (shape, _, order) in zip(noted.arguments, signature, strict=True)
        ]
        args, options = self._arguments(item, inputs)
        with setting({capturing: noted}):
            result = self.f(*args, **options)
        leaves = trees.leaves(result)
        is_plain = all(
            isinstance(x, Array | numpy.ndarray | numpy.generic | int | float | complex | str) for x in leaves
        )
        if noted.is_spoiled or not is_plain or any(node.computed or node.stored for node in noted.arguments):
            return result, None
        arrays = [x for x in leaves if isinstance(x, Array)]
        frozen, numbers = freeze([*noted.arguments, *(x._cell.node for x in arrays)], set(noted.arguments))
        outline = [
            (numbers[x._cell.node], x._layout) if isinstance(x, Array) else fingerprints.of_code([x]) for x in leaves
        ]
        return result, fingerprints.digest(fingerprints.of_graph(frozen, self._known), trees.rebuilt(result, outline))
