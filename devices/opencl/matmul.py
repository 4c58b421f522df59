"""Matrix products: by tiles in local memory, or, if complex or too thin for tiles, as a fused sum of products."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache, partial
from math import prod
from typing import NamedTuple, cast

import numpy

from lazyarr.devices.base import Frame
from lazyarr.devices.codegen import abi
from lazyarr.devices.codegen.values import U32, integer
from lazyarr.devices.opencl import copies, flat, launcher
from lazyarr.devices.opencl.hardware import Limits
from lazyarr.devices.opencl.queue import Built, DeviceBuffer, Queue
from lazyarr.devices.opencl.schedule import KEPT, partials_allowance, slices
from lazyarr.devices.opencl.source import Source, c_type, fixed_source
from lazyarr.scheduler import planner
from lazyarr.scheduler.estimate import SHORT_AXIS
from lazyarr.scheduler.kernel import Launch
from lazyarr.scheduler.operations import BOOL, DType
from lazyarr.scheduler.plan import Call
from lazyarr.scheduler.primitives import INPUT, Map, Reduce, View
from lazyarr.scheduler.program import Assignment, Capabilities, Instruction, Program
from lazyarr.scheduler.window import Window

FIXED_WORDS = 15
GROUPS_PER_UNIT = 2  # with fewer tiles than this, the inner axis is cut into chunks
MIN_CHUNK_DEPTH = 256
PRODUCTS_PER_ADDITION = 2  # in the time of a fused kernel's addition


class _Product(NamedTuple):
    """`left` and `right` have the same leading axes."""

    left: Window
    right: Window
    dtype: DType
    buffers: tuple[DeviceBuffer, DeviceBuffer, DeviceBuffer]


class _Tiling(NamedTuple):
    """A work-group of `group_rows` by `group_columns`, whose work-items each make `rows` by `width` elements."""

    group_rows: int
    group_columns: int
    rows: int
    width: int
    depth: int

    @property
    def group(self) -> int:
        return self.group_rows * self.group_columns

    @property
    def tile(self) -> tuple[int, int]:
        return self.group_rows * self.rows, self.group_columns * self.width

    @property
    def pitches(self) -> tuple[int, int]:
        """Between a tile's steps in local memory. A vector more keeps them aligned, and out of one bank."""
        return self.tile[0] + 4, self.tile[1] + max(self.width, 4)

    def alignment(self, dtype: DType) -> int:
        return max(self.width, 4) * _summed_as(dtype).itemsize

    def local_bytes(self, dtype: DType) -> int:
        return self.depth * sum(self.pitches) * _summed_as(dtype).itemsize + self.alignment(dtype)


def run(queue: Queue, capabilities: Capabilities, call: Call, frame: Frame) -> None:
    product = _product(queue, call, frame)
    batch_axes, limits = len(product.left.shape) - 2, queue.limits
    if min(product.left.shape[-2], product.right.shape[-1]) > SHORT_AXIS and product.dtype.kind != "c":
        for tiling in _tilings(product.dtype, limits):
            key = product.dtype, batch_axes, tiling
            built = queue.built(key, partial(_source, *key, limits))
            if tiling.group <= built.group_size and tiling.local_bytes(product.dtype) <= built.local_bytes:
                _run_tiled(queue, built, tiling, product)
                return
    _run_fused(queue, capabilities, product)


def _product(queue: Queue, call: Call, frame: Frame) -> _Product:
    (left_buffer, left), (right_buffer, right) = (copies.resolved(queue, each, frame) for each in call.operands)
    if len(left.shape) == 1:
        left = left.broadcast((1, *left.shape))
    if len(right.shape) == 1:
        right = right.broadcast((1, *right.shape)).pick([1, 0])
    batch = numpy.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    axes = [*(axis for axis, extent in enumerate(batch) if extent > 1), -2, -1]
    left, right = (side.broadcast(batch + side.shape[-2:]).pick(axes) for side in (left, right))
    buffers = left_buffer, right_buffer, frame.buffers[call.output]
    return _Product(left, right, frame.instructions[call.output].dtype, buffers)


def _run_fused(queue: Queue, capabilities: Capabilities, product: _Product) -> None:
    left, right, dtype, buffers = product
    launch, instructions = _fused(left, right, dtype, capabilities.dtypes)
    frame = Frame(instructions, dict(zip((0, 1, 5), buffers, strict=True)), {}, {2: left.offset, 3: right.offset})
    launcher.prepare(queue, launch, frame)()


@lru_cache(maxsize=KEPT)
def _fused(
    left: Window, right: Window, dtype: DType, dtypes: frozenset[DType]
) -> tuple[Launch, tuple[Instruction, ...]]:
    *batch, rows, depth = left.shape
    shape, inner = (*batch, rows, right.shape[-1], depth), len(batch) + 2
    factors = [
        Window(shape, (*left.strides[:-1], 0, left.strides[-1])),
        Window(shape, (*right.strides[:-2], 0, right.strides[-1], right.strides[-2])),
    ]
    # The sum runs across rows if that is how the larger operand lies in memory.
    step, along = left.strides[:-3:-1] if rows >= right.shape[-1] else right.strides[-2:]
    place = len(batch) if 0 < abs(along) < abs(step) and max(shape[-3:-1]) > SHORT_AXIS else inner
    views = [each.pick([*range(place), inner, *range(place, inner)]) for each in factors]
    instructions = (
        *(Instruction(INPUT, (side.span.stop,), dtype, ()) for side in (left, right)),
        *(Instruction(View(view, movable=True), view.shape, dtype, (side,)) for side, view in enumerate(views)),
        Instruction(Map("multiply"), views[0].shape, dtype, (2, 3)),
        Instruction(Reduce("sum", (place,)), shape[:-1], dtype, (4,)),
    )
    unlimited = Assignment((("", Capabilities(dtypes)),))
    (only,) = planner.plan(Program(instructions, (5,), frozenset()), unlimited).steps
    return cast(Launch, only.work), instructions


def _summed_as(dtype: DType) -> DType:
    """Integers wrap, so only their low bits count."""
    return dtype if dtype.kind == "f" else integer("u", dtype) if dtype.itemsize > 4 else U32


def _tilings(dtype: DType, limits: Limits) -> Iterator[_Tiling]:
    """Those that the device's limits allow, the best first."""
    if limits.is_processor:
        width = min(2 * limits.register_bytes // _summed_as(dtype).itemsize, 16)
        best = _Tiling(32, 128 // width, 4, width, 64)
    else:
        best = _Tiling(16, 16, 4, 4, 16) if dtype.itemsize <= 4 else _Tiling(8, 16, 8, 2, 16)
    for halvings in range(best.group_rows.bit_length()):
        group_rows, group_columns, depth = (max(1, each >> halvings) for each in (*best[:2], best.depth))
        tiling = _Tiling(group_rows, group_columns, best.rows, best.width, min(depth, group_rows * group_columns))
        if tiling.group <= limits.group_size and tiling.local_bytes(dtype) <= limits.local_bytes:
            yield tiling


def _source(dtype: DType, batch_axes: int, tiling: _Tiling, limits: Limits) -> Source:
    names = {
        **{name.upper(): value for name, value in tiling._asdict().items()},
        "BATCH_AXES": batch_axes,
        "ELEMENT": c_type(dtype if dtype.kind == "f" else integer("u", dtype)),
        "SUM": c_type(_summed_as(dtype)),
        "VECTOR": c_type(_summed_as(dtype), tiling.width),
        "FOUR": c_type(_summed_as(dtype), 4),
        "LEFT_PITCH": tiling.pitches[0],
        "RIGHT_PITCH": tiling.pitches[1],
        "ALIGNMENT": tiling.alignment(dtype),
        "VSTORE": f"vstore{tiling.width}",
        "PLUS": "|" if dtype == BOOL else "+",
        "LOAD(x)": "((x) != 0)" if dtype == BOOL else "(x)",
    }
    return fixed_source("matmul.cl", names, FIXED_WORDS + 3 * batch_axes, 3, limits)


def _run_tiled(queue: Queue, built: Built, tiling: _Tiling, product: _Product) -> None:
    left, right, dtype, buffers = product
    *batch, rows, depth = left.shape
    columns, limits, group = right.shape[-1], queue.limits, tiling.group
    results, filling = prod(batch) * rows * columns, GROUPS_PER_UNIT * limits.compute_units
    tiles = prod(batch) * -(-rows // tiling.tile[0]) * -(-columns // tiling.tile[1])
    chunk_bytes = results * _summed_as(dtype).itemsize
    chunks = max(1, min(filling // tiles, depth // MIN_CHUNK_DEPTH, partials_allowance(limits) // chunk_bytes))
    partials = queue.allocate(chunks * chunk_bytes) if chunks > 1 else None
    words = [rows, columns, depth, chunks, -(-depth // chunks), results]
    words += [left.offset, *left.strides[-2:], right.offset, *right.strides[-2:]]
    for axis in reversed(range(len(batch))):
        words += [batch[axis], left.strides[axis], right.strides[axis]]

    def dispatch(tasks: range, combining: bool, items: int) -> None:
        head = [tasks.start, tasks.stop, combining]
        queue.launch(built, abi.pack(head + words), [partials, *buffers], tiling.local_bytes(dtype), items, group)

    for part in slices(
        tiles * chunks, results * depth // PRODUCTS_PER_ADDITION, limits, filling, flat.MAX_ITEMS // group
    ):
        dispatch(part, False, len(part) * group)
    if chunks > 1:
        dispatch(range(results), True, results)
