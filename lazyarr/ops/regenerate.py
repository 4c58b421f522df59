"""Gathers from generated arrays, such as `eye(n)[labels]`, which compute the chosen elements and no others."""

from __future__ import annotations

from lazyarr.core import Cell, Node, ancestry, graph_lock, hooks
from lazyarr.graph.array import Array
from lazyarr.graph.recording import constant, node_of, record_map
from lazyarr.ops.creation import arange
from lazyarr.ops.elementwise import where
from lazyarr.scheduler.operations import INDEX
from lazyarr.scheduler.origin import Origin
from lazyarr.scheduler.primitives import INPUT, IOTA, Gather, Map, Primitive, View
from lazyarr.scheduler.window import Window, merged

MIN_BYTES = 1 << 20  # a smaller source is quicker to store than to find one's way in by division
MAX_DEPTH = 16
hooks.regenerated_size = (MIN_BYTES - 1) // 16  # for the widest dtype

# How each node with axes is made, readers first. It is a copy, since a node forgets that once it is stored.
Formula = dict[Node, tuple[Primitive, tuple[Node, ...]]]
Path = tuple[Node, ...]  # the views through which a node is looked at


def gather(source: Node, window: Window, moved_by: Array, origin: Origin) -> Array | None:
    """What `Gather(window)` would give, as an array that broadcasts to it; None if the source should be stored."""
    if not source.shape or source.nbytes < MIN_BYTES or source.size < window.size or source.depth > MAX_DEPTH:
        return None
    formula = None if source.marks else _formula(source)
    if formula is None:
        return None
    positions = moved_by.astype(INDEX, copy=False) + window.offset
    for axis, (extent, stride) in enumerate(zip(window.shape, window.strides, strict=True), 1):
        if stride:
            positions = positions + (arange(extent) * stride).reshape((extent,) + (1,) * (len(window.shape) - axis))
    elements = _elements(formula, source, positions, origin)
    return where(positions >= 0, elements, elements)  # so that the indices are checked even if nothing needs them


def _formula(source: Node) -> Formula | None:
    """None unless the source is made of iotas and 0-d values, by maps, views and unchecked look-ups in tables."""
    formula: Formula = {}
    needed = {source}
    with graph_lock:
        for node in reversed(ancestry([source])):
            if node in needed and node.shape:
                op, parents = node.op, node.parents
                is_look_up = isinstance(op, Gather) and not any(op.window.strides) and parents[0].op is INPUT
                if op is not IOTA and not is_look_up and not isinstance(op, Map | View):
                    return None
                formula[node] = op, parents
                needed.update(parents[1:] if is_look_up else parents)
    ops = [op for op, _ in formula.values()]
    is_checked = any(isinstance(op, Map) and op.name == "checked_index" for op in ops)
    return None if is_checked and any(isinstance(op, Gather) for op in ops) else formula


def _elements(formula: Formula, source: Node, positions: Array, origin: Origin) -> Array:
    places: dict[Node, dict[Path, Array]] = {source: {(): positions}}
    for node, (op, parents) in formula.items():
        for path, at in places[node].items():
            if isinstance(op, View):
                path, at = (*path, node), _beneath(op.window, at)
            for parent in parents:
                places.setdefault(parent, {})[path] = at
    values = {(node, path): Array(Cell(node)) for node in places if not node.shape for path in places[node]}
    for node, (op, parents) in reversed(formula.items()):
        for path, value in places[node].items():
            if isinstance(op, View):
                value = values[parents[0], (*path, node)]
            elif isinstance(op, Map):
                operands = [values[parent, path] for parent in parents]
                value = record_map(op, operands, [*(x.dtype for x in operands), node.dtype], origin)
            elif isinstance(op, Gather):
                moves = node_of(values[parents[1], path], origin)
                window = Window(moves.shape, (0,) * len(moves.shape), op.window.offset)
                value = Array(Cell(Node(Gather(window), (parents[0], moves), moves.shape, node.dtype, origin)))
            values[node, path] = value
    return values[source, ()]


def _beneath(window: Window, positions: Array) -> Array:
    """From flat positions in a window to those in what it looks at."""
    shape, strides, offset = merged(window)
    found, radix = constant(INDEX.type(offset)), 1
    for extent, stride in zip(reversed(shape), reversed(strides), strict=True):
        if stride:
            found = found + positions // radix % extent * stride
        radix *= extent
    return found
