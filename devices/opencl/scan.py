"""Running sums and products. Where there are too few lines to fill the device, each is cut into runs."""

from __future__ import annotations

from functools import partial
from math import prod

from lazyarr.devices.base import Frame
from lazyarr.devices.codegen import abi
from lazyarr.devices.codegen.values import integer
from lazyarr.devices.opencl import copies, flat
from lazyarr.devices.opencl.hardware import Limits
from lazyarr.devices.opencl.queue import DeviceBuffer, Queue
from lazyarr.devices.opencl.schedule import slices
from lazyarr.devices.opencl.source import Source, c_type, fixed_source
from lazyarr.scheduler.group import Operand
from lazyarr.scheduler.memory import Copy
from lazyarr.scheduler.operations import BOOL, DType, part_dtype
from lazyarr.scheduler.plan import Call
from lazyarr.scheduler.primitives import Library
from lazyarr.scheduler.program import Capabilities
from lazyarr.scheduler.window import whole

WORDS = 10
DEPTH = 32  # steps that are staged in local memory at a time; a run is a multiple of it
STAGE_BYTES = 20 << 10  # for a work-group, so that a compute unit holds several
TABLE_BYTES = 16  # for each work-item: where a band starts, and room to spare for aligning


def run(queue: Queue, capabilities: Capabilities, call: Call, frame: Frame) -> None:
    assert isinstance(call.op, Library)
    _, shape, dtype, _ = frame.instructions[call.output]
    (source, window), out = copies.resolved(queue, call.operands[0], frame), frame.buffers[call.output]
    if not window.is_contiguous:
        packing = Copy(Operand(0, window), Operand(1, whole(shape)), dtype)
        copies.run(queue, packing, frame._replace(buffers={0: source, 1: out}))
        source, window = out, whole(shape)
    key = call.op.name, dtype
    built = queue.built(key, partial(_source, *key, queue.limits))
    axis, limits = dict(call.op.options)["axis"], queue.limits
    blocks, width = prod(shape[:axis]), prod(shape[axis + 1 :])
    filling, item_bytes = limits.compute_units * flat.ITEMS_PER_UNIT, (DEPTH + 1) * dtype.itemsize + TABLE_BYTES
    staging_group = flat.group_size(built._replace(local_bytes=min(built.local_bytes, STAGE_BYTES)), item_bytes)
    stages = not limits.is_processor and width < min(flat.NEIGHBOURS, staging_group)
    group, unit = (staging_group, width) if stages else (flat.group_size(built), 1)
    taken = group - group % unit  # a group that stages takes whole bands

    def scan(source: DeviceBuffer, offset: int, out: DeviceBuffer, length: int) -> None:
        run_length = DEPTH * -(-length * blocks * width // (filling * DEPTH))
        runs = -(-length // run_length)
        tasks = blocks * runs * width
        totals = queue.allocate(tasks * dtype.itemsize) if runs > 1 else None
        sizes = [length, width, runs, run_length, offset, min(DEPTH, length) * stages, taken]

        def dispatch(totalling: bool) -> None:
            cost = 2 * blocks * length * width
            for part in slices(tasks // unit, cost, limits, -(-filling // unit), flat.MAX_ITEMS // 2 // unit):
                words = abi.pack([part.start * unit, part.stop * unit, totalling, *sizes])
                items = -(-len(part) * unit // taken) * group
                queue.launch(built, words, [totals, source, out], group * item_bytes * stages, items, group)

        if totals is not None:
            dispatch(totalling=True)
            scan(totals, 0, totals, runs)  # at most a 32nd as long, so this is a few calls deep
        dispatch(totalling=False)

    scan(source, window.offset, out, shape[axis])


def _source(name: str, dtype: DType, limits: Limits) -> Source:
    """Integers wrap, as unsigned ones do; and -0 is the number that changes no sum."""
    adds = name == "cumsum"
    wide = "(ulong)" if dtype.kind in "iu" else ""
    symbol = ("||" if adds else "&&") if dtype == BOOL else "+" if adds else "*"
    names = {
        "MAY_STAGE": str(int(not limits.is_processor)),
        "ELEMENT": c_type(part_dtype(dtype) if dtype.kind in "fc" else integer("u", dtype)),
        "IDENTITY": "1" if not adds else "-0.0f" if dtype.kind in "fc" else "0",
        "COMBINE(a, b)": f"({wide}(a) {symbol} (b))",
    }
    if dtype.kind == "c":
        pair = names["ELEMENT"] = c_type(part_dtype(dtype), 2)
        if not adds:
            names["IDENTITY"] = f"({pair})(1, 0)"
            names["COMBINE(a, b)"] = f"({pair})((a).x * (b).x - (a).y * (b).y, (a).x * (b).y + (a).y * (b).x)"
    return fixed_source("scan.cl", names, WORDS, 2, limits)
