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

WORDS = 8
MIN_RUN = 32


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
    axis, group = dict(call.op.options)["axis"], flat.group_size(built)
    blocks, width = prod(shape[:axis]), prod(shape[axis + 1 :])
    filling = queue.limits.compute_units * flat.ITEMS_PER_UNIT

    def scan(source: DeviceBuffer, offset: int, out: DeviceBuffer, length: int) -> None:
        run_length = max(MIN_RUN, -(-length * blocks * width // filling))
        runs = -(-length // run_length)
        tasks = blocks * runs * width
        totals = queue.allocate(tasks * dtype.itemsize) if runs > 1 else None

        def dispatch(totalling: bool) -> None:
            for part in slices(tasks, 2 * blocks * length * width, queue.limits, filling, flat.MAX_ITEMS):
                words = [part.start, part.stop, totalling, length, width, runs, run_length, offset]
                queue.launch(built, abi.pack(words), [totals, source, out], 0, len(part), group)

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
