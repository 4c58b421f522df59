"""Makes a template: runs a recipe on placeholders, and keeps its nodes for the core to stamp out."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy

from lazyarr.core import Cell, Node, Part, Scalar, Template, ancestry, capturing, hooks, tapes
from lazyarr.graph.array import Array
from lazyarr.runtime.capture import Capture, NeedsData
from lazyarr.scheduler.primitives import Library

_ARGUMENT = Library("argument")


def _template_of(
    recipe: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any], has_number: bool
) -> Template | None:
    """None if the call is more than its nodes: it needs a value, warns or fails, or gives a view or several arrays."""
    given = [_placeholder(x) if isinstance(x, Array) else x for x in args]
    arrays, noted = [x for x in given if isinstance(x, Array)], Capture(has_data=False)
    noted.arguments = before = [x._cell.node for x in arrays]
    tokens = capturing.set(noted), tapes.set(())
    try:
        result = recipe(*given, **options)
    except (NeedsData, ArithmeticError, LookupError, RuntimeError, TypeError, ValueError):
        return None
    finally:
        capturing.reset(tokens[0])
        tapes.reset(tokens[1])
    written = [x for x, node in zip(arrays, before, strict=True) if x._cell.node is not node]
    if written:
        if written[0] is not given[0] or len(written) > 1:
            return None
    elif type(result) is not Array or type(result._cell) is not Cell or any(result._cell is x._cell for x in arrays):
        return None
    root = (written[0] if written else result)._cell.node
    nodes = [node for node in ancestry([root]) if node not in before]
    constants, parts = [node for node in nodes if node.stored], [node for node in nodes if not node.stored]
    values, number = before, None
    if has_number and (numbers := [x for x in args if not isinstance(x, Array | bool)]):
        if len(constants) != 1 or not _stands_for(constants[0], numbers[0]):
            return None
        values = [*before, constants[0]] if isinstance(args[0], Array) else [constants[0], *before]
        number = constants.pop().dtype
    if any(node.device for node in nodes):
        return None
    places = {node: place for place, node in enumerate([*values, *constants, *parts])}
    name = recipe.__name__ if recipe.__name__[0] != "_" or not root.origin else root.origin[2]
    with suppress(ValueError):  # if it is too large
        stamped = [Part(node, tuple(map(places.__getitem__, node.parents)), node in noted.summaries) for node in parts]
        return Template(name, constants, number, stamped, places[root], None if written else result)
    return None


def _placeholder(x: Array) -> Array:
    node = Node(_ARGUMENT, (), x._cell.node.shape, x.dtype, None)
    node.borrowed = x._cell.node.borrowed
    return Array(Cell(node), x._window, x._access)


def _stands_for(node: Node, number: Any) -> bool:
    """An integer that does not fit may have become an infinity."""
    return isinstance(node, Scalar) and (type(number) is not int or bool(numpy.isfinite(node.value)))


hooks.template_of = _template_of
