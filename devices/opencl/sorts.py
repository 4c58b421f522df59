"""`sort`, `argsort` and `searchsorted`. Every sort is stable."""

from __future__ import annotations

from functools import partial

from lazyarr.devices.base import Frame
from lazyarr.devices.opencl import copies, ordering, radix, tasks
from lazyarr.devices.opencl.hardware import Limits
from lazyarr.devices.opencl.queue import DeviceBuffer, Queue
from lazyarr.devices.opencl.radix import Region
from lazyarr.devices.opencl.source import Source
from lazyarr.scheduler.operations import DType
from lazyarr.scheduler.plan import Call
from lazyarr.scheduler.primitives import Library
from lazyarr.scheduler.program import Capabilities
from lazyarr.scheduler.window import whole

SHORT_LINE = 128  # up to which comparing all pairs takes less than a radix sort's counters do
COMPARISON_COST = 8
PROCESSOR_BUNCH = 64


def sort(queue: Queue, capabilities: Capabilities, call: Call, frame: Frame) -> None:
    """Lines along another axis than the last are made contiguous first, and put back afterwards."""
    assert isinstance(call.op, Library)
    result, axis, has_indices = (
        frame.instructions[call.output],
        dict(call.op.options)["axis"],
        call.op.name == "argsort",
    )
    order = [*range(axis), *range(axis + 1, len(result.shape)), axis]
    dtype, length = frame.instructions[call.operands[0].value].dtype, result.shape[axis]
    buffer, window = copies.resolved(queue, call.operands[0], frame)
    source = Region(*copies.contiguous(queue, buffer, window.pick(order), dtype))
    final, lines = frame.buffers[call.output], whole(result.shape).pick(order)
    out = final if lines.is_contiguous else queue.allocate(result.nbytes)
    (_by_ranks if length <= SHORT_LINE else _by_radix)(queue, dtype, has_indices, result.size, length, source, out)
    if out is not final:
        copies.between(queue, out, whole(lines.shape), final, lines, result.dtype)


def _by_ranks(
    queue: Queue, dtype: DType, has_indices: bool, size: int, length: int, source: Region, out: DeviceBuffer
) -> None:
    built = queue.built(("rank", dtype, has_indices), partial(_rank_source, dtype, has_indices, queue.limits))
    tasks.run(queue, built, size, length * COMPARISON_COST, [length, source.start], [None, source.buffer, out])


def _by_radix(
    queue: Queue, dtype: DType, has_indices: bool, size: int, length: int, source: Region, out: DeviceBuffer
) -> None:
    nbytes, lines = size * dtype.itemsize, size // length
    targets = Region(queue.allocate(nbytes) if has_indices else out), Region(queue.allocate(nbytes))
    indices = (out, queue.allocate(8 * size)) if has_indices else ()
    table = Region(queue.allocate(radix.table_bytes(lines, length, queue.limits)))
    key_bytes = range(ordering.key_bytes(dtype))
    radix.Sorter(queue, dtype, has_indices).sort(lines, length, key_bytes, source, targets, table, indices)


def search(queue: Queue, capabilities: Capabilities, call: Call, frame: Frame) -> None:
    """Both operands have one dtype."""
    assert isinstance(call.op, Library)
    dtype, length = frame.instructions[call.operands[0].value].dtype, call.operands[0].window.size
    (line, line_start), (values, values_start) = (
        copies.contiguous(queue, *copies.resolved(queue, each, frame), dtype) for each in call.operands
    )
    built = queue.built(("search", dtype), partial(_search_source, dtype, queue.limits))
    words = [length, dict(call.op.options)["side"] == "right", line_start, values_start]
    size, cost = frame.instructions[call.output].size, (1 + length.bit_length()) * 2 * COMPARISON_COST
    tasks.run(queue, built, size, cost, words, [None, line, values, frame.buffers[call.output]])


def _rank_source(dtype: DType, has_indices: bool, limits: Limits) -> Source:
    names = {**ordering.macros(dtype), "HAS_INDICES": int(has_indices), "SHORT_LINE": SHORT_LINE}
    if limits.is_processor and dtype.kind != "c":
        names |= {"VECTOR": f"{names['ELEMENT']}8", "AS_VECTOR": f"as_{names['ELEMENT']}8"}
    return tasks.source("rank.cl", names, 2, 2, limits)


def _search_source(dtype: DType, limits: Limits) -> Source:
    names = {**ordering.macros(dtype), "BUNCH": PROCESSOR_BUNCH if limits.is_processor else 1}
    return tasks.source("search.cl", names, 4, 3, limits)
