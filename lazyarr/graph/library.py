"""Recording a library step: a routine that is called, and never fused."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy

from lazyarr.core import Node, note_summary
from lazyarr.core.callers import at_users_line, caller
from lazyarr.devices.libraries import call_numpy, results_in
from lazyarr.devices.quiet import quiet
from lazyarr.graph import arguments
from lazyarr.graph.array import Array
from lazyarr.graph.recording import cast_node, native_node, node_of, result
from lazyarr.runtime.cell import empty_node, part_node, view_node
from lazyarr.scheduler.operations import DType, NDArray, native
from lazyarr.scheduler.origin import Origin
from lazyarr.scheduler.primitives import Library
from lazyarr.scheduler.window import Shape, whole

_PLAIN_OPTIONS = bool, int, float, str, type(None), numpy.generic


def step(op: Library, operands: Sequence[Node], shape: Shape, dtype: DType, origin: Origin) -> Node:
    if 0 in shape:
        return empty_node(shape, dtype)
    if not dtype.isnative:  # a device's routines know one byte order
        return cast_node(step(op, operands, shape, native(dtype), origin), dtype, origin)
    node = Node(op, tuple([native_node(each, origin) for each in operands]), shape, dtype, at_users_line(origin))
    note_summary(node)
    return node


def like_numpy(
    name: str, operands: Sequence[Array], stand_ins: Sequence[NDArray], dropped: int = 0, **options: Any
) -> Any:
    """NumPy's function of this name as one step, whose results are shaped as they are for the stand-ins.

    Those have next to no elements, so NumPy checks the call cheaply. The first `dropped` axes of a result are theirs.
    """
    origin, options = caller(name.rpartition(".")[2]), {key: _frozen(value) for key, value in options.items()}
    with quiet():
        answer = call_numpy(name, *stand_ins, **options)
    wanted = [(each.shape[dropped:], each.dtype) for each in results_in(answer)]
    op = Library(name, tuple(options.items()), is_expensive=True, spelling=repr(options))
    parents = [node_of(x, origin) for x in operands]
    if not isinstance(answer, tuple):
        return result(step(op, parents, *wanted[0], origin))
    return _shaped_like(answer, map(result, _unpacked(op, parents, wanted, origin)))


def _unpacked(op: Library, parents: list[Node], wanted: list[tuple[Shape, DType]], origin: Origin) -> Iterator[Node]:
    """A node has one value, so several results share a flat one, of a dtype that holds them all."""
    size = sum(whole(shape).size for shape, _ in wanted)
    packed, start = step(op, parents, (size,), numpy.result_type(*(dtype for _, dtype in wanted)), origin), 0
    for shape, dtype in wanted:
        node = view_node(packed, whole(shape)._replace(offset=start), origin)
        start += node.size
        is_real = node.dtype.kind == "c" and dtype.kind != "c"
        yield cast_node(part_node(node, "real", origin) if is_real else node, dtype, origin)


def _shaped_like(answer: Any, results: Iterator[Array]) -> Any:
    arrays = [[next(results) for _ in each] if isinstance(each, list) else next(results) for each in answer]
    return getattr(answer, "_make", tuple)(arrays)


def _frozen(option: Any) -> Any:
    """An option as a part of a plan's key."""
    if isinstance(option, tuple | list) or (type(option) is numpy.ndarray and option.ndim and option.size <= 128):
        return tuple(map(_frozen, option))
    if isinstance(option, Array) and not option.ndim:
        return option.numpy()[()]
    if not isinstance(option, _PLAIN_OPTIONS):
        raise arguments.Unsupported(f"an option of type {type(option).__name__} is not lazy")
    return option
