"""Makes a template: runs a recipe on placeholders, and keeps its nodes for the core to stamp out."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any

import numpy

from lazyarr import trees
from lazyarr.core import SMALL, Cell, Node, Output, Part, Scalar, Template, ancestry, capturing, hooks, tapes
from lazyarr.devices.interrupts import setting
from lazyarr.graph.array import Array
from lazyarr.runtime.capture import Capture, NeedsData
from lazyarr.scheduler.primitives import Gather, Library, Map, Update, View

ARGUMENT = Library("argument")

FAILURES = NeedsData, ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError


def _template_of(
    recipe: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any], number: Any, only_views: bool
) -> Template | None:
    """None if the call is more than its nodes and views: it needs a value, warns, fails or falls back.

    `number` is the argument that becomes a slot, if any does.
    """
    if options.get("device") is not None:  # what that does depends on the current device
        return None
    given = trees.mapped(lambda x: _blank(x) if type(x) is Array else x, (args, options))
    arrays = [x for x in trees.leaves(given) if type(x) is Array]
    before = [x._cell.node for x in arrays]
    noted = Capture(before, has_data=False, is_template=True)
    try:
        with on_placeholders(noted):
            result = recipe(*given[0], **given[1])
    except FAILURES:
        return None
    written = [place for place, x in enumerate(arrays) if x._cell.node is not before[place]]
    container = type(result) if type(result) in (tuple, list) else None
    results = list(result) if container else [] if result is None and written else [result]
    if not all(type(x) is Array and type(x._cell) is Cell and x.size for x in results):
        return None
    viewed = {x._cell: place for place, x in enumerate(arrays)}
    cells = [x._cell for x in results if x._cell not in viewed]
    if len(set(cells)) < len(cells) or len(written) > 1 or (written and (cells or container)):
        return None
    roots = [cell.node for cell in cells] + [arrays[place]._cell.node for place in written]
    if (only_views and roots) or any(cell.node.stored for cell in cells):  # a constant is not one array's own
        return None
    nodes = [node for node in ancestry(roots) if node not in before]
    constants, parts = [node for node in nodes if node.stored], [node for node in nodes if not node.stored]
    if any(node.device for node in nodes) or any(node.size > SMALL for node in constants):
        return None
    if number is not None and (len(constants) != 1 or not _stands_for(constants[0], number)):
        return None
    followed = _followed(arrays, before, parts, [cell.node for cell in cells])
    if followed is None:
        return None
    places = {node: place for place, node in enumerate([*before, *constants, *parts])}
    dtype = None if number is None else constants.pop().dtype

    def output(x: Array) -> Output:
        if (place := viewed.get(x._cell)) is None:
            return Output(x, places[x._cell.node])
        return Output(None if x is arrays[place] else x, place, x._layout.offset - arrays[place]._layout.offset)

    origin = roots[0].origin if roots else None
    name = recipe.__name__ if recipe.__name__[0] != "_" or not origin else origin[2]
    names = {node.origin[2] for node in parts if node.origin}
    if any(each.startswith(f"{name}[") for each in names):  # as in conv[mec], which a plan must go on showing
        if len(names) > 1:
            return None
        (name,) = names
    write = (written[0], places[roots[0]]) if written else (-1, -1)
    with suppress(ValueError):  # if it is too large
        stamped = [
            Part(
                node,
                tuple(map(places.__getitem__, node.parents)),
                node in noted.summaries,
                *followed.get(node, (-1, 0)),
            )
            for node in parts
        ]
        return Template(name, constants, dtype, stamped, list(map(output, results)), container, *write)
    return None


def _followed(
    arrays: list[Array], operands: list[Node], parts: list[Node], results: list[Node]
) -> dict[Node, tuple[int, int]] | None:
    """The nodes whose windows move with that of an operand which is a part of its cell, with its place and offset.

    None if the offset has any other effect.
    """
    laid_out_like = {operands[at]: (at, x._layout.offset) for at, x in enumerate(arrays) if x.size < operands[at].size}
    followed = {}
    for node in parts:
        first, *others = [laid_out_like.get(parent) for parent in node.parents] or [None]
        if isinstance(node.op, Map) and first and all(each == first for each in others):
            laid_out_like[node] = first
        elif any(others) or (first and not isinstance(node.op, View | Gather | Update)):
            return None
        elif first:
            followed[node] = first
            if isinstance(node.op, Update):
                laid_out_like[node] = first
    return followed if laid_out_like.keys().isdisjoint(results) else None


def placeholder(node: Node) -> Node:
    blank = Node(ARGUMENT, (), node.shape, node.dtype, None)
    blank.borrowed = node.borrowed
    return blank


def _blank(x: Array) -> Array:
    return Array(Cell(placeholder(x._cell.node)), x._window, x._access)


def on_placeholders(noted: Capture) -> AbstractContextManager[None]:
    """Inside, whatever is more than recording nodes raises one of the `FAILURES`."""
    return setting({capturing: noted, tapes: ()})


def _stands_for(node: Node, number: Any) -> bool:
    """An integer that does not fit may have become an infinity."""
    return isinstance(node, Scalar) and (type(number) is not int or bool(numpy.isfinite(node.value)))


hooks.template_of = _template_of
