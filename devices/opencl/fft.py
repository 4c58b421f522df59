"""Fourier transforms along one axis, of any length.

Lines are moved into a complex workspace, go through a pass for each factor of their length, and are moved out. A
length with a large prime factor becomes a convolution with a chirp, at a power of two (Bluestein's method). The passes
only go forwards: the inverse is the conjugate of the transform of the conjugate.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from enum import IntFlag
from functools import partial
from typing import NamedTuple

import numpy

from lazyarr.devices.base import Frame
from lazyarr.devices.opencl import copies, flat, tasks
from lazyarr.devices.opencl.hardware import Limits
from lazyarr.devices.opencl.queue import DeviceBuffer, Queue
from lazyarr.devices.opencl.source import Source, c_type
from lazyarr.devices.quiet import quiet
from lazyarr.scheduler.operations import DType, part_dtype
from lazyarr.scheduler.plan import Call
from lazyarr.scheduler.primitives import Library
from lazyarr.scheduler.program import Capabilities

NAMES = "fft.fft", "fft.ifft", "fft.rfft", "fft.irfft"
RADICES = 4, 2, 3, 5, 7, 11, 13
COARSE_ROOTS = 4096  # up to this order, each root of unity is in the table
BATCH_BYTES = 64 << 20  # of each of the two workspaces, unless one line takes more
PROCESSOR_BATCH_BYTES = 4 << 20
ELEMENT_COST = 20


class Move(IntFlag):
    """What happens to an element on its way, in this order."""

    PLAIN = 0
    HERMITIAN = 1  # the source is the first half of a real line's spectrum
    MAKE_FILTER = 2  # the source is ones, on both sides of position 0
    FILTER = 4
    CONJUGATE_BEFORE = 8
    CHIRP = 16
    CONJUGATE_AFTER = 32
    REAL_ENDS = 64  # as those of a real line's spectrum are


class _Lines(NamedTuple):
    """Blocks of `length` by `width` elements, from the element `start` of a buffer."""

    buffer: DeviceBuffer
    dtype: DType
    length: int
    width: int
    start: int = 0

    def at(self, block: int, column: int) -> _Lines:
        return self._replace(start=self.start + block * self.length * self.width + column)


class _Roots(NamedTuple):
    """Powers of a root of unity: the first `2 ** fine_bits`, less one, and then the powers of that many."""

    table: DeviceBuffer
    order: int
    fine_bits: int


def run(queue: Queue, capabilities: Capabilities, call: Call, frame: Frame) -> None:
    assert isinstance(call.op, Library)
    name, options, result = call.op.name, dict(call.op.options), frame.instructions[call.output]
    axis, dtype = options["axis"] % len(result.shape), frame.instructions[call.operands[0].value].dtype
    blocks, width = math.prod(result.shape[:axis]), math.prod(result.shape[axis + 1 :])
    length = call.operands[0].window.shape[axis]
    n = (options["n"] or length) if name == "fft.rfft" else result.shape[axis]
    buffer, start = copies.contiguous(queue, *copies.resolved(queue, call.operands[0], frame), dtype)
    source = _Lines(buffer, dtype, length, width, start // dtype.itemsize)
    target = _Lines(frame.buffers[call.output], result.dtype, result.shape[axis], width)

    is_inverse = name in ("fft.ifft", "fft.irfft")
    entering = Move(Move.CONJUGATE_BEFORE * is_inverse | Move.HERMITIAN * (name == "fft.irfft"))
    leaving = Move(Move.CONJUGATE_AFTER * is_inverse | Move.REAL_ENDS * (dtype.kind != "c"))
    scale = _scale(n, options["norm"], is_inverse, dtype)
    transform = _Transform(queue, numpy.result_type(result.dtype, numpy.complex64), n, blocks, width)
    for some_blocks, columns in transform.batches():
        read, written = (each.at(some_blocks.start, columns.start) for each in (source, target))
        transform.run(read, written, len(some_blocks), len(columns), entering, leaving, scale)


def _scale(n: int, norm: str | None, is_inverse: bool, dtype: DType) -> float:
    """As in NumPy, it has the operand's precision, even if that is float16."""
    if norm != "ortho" and (norm == "forward") == is_inverse:
        return 1.0
    with quiet():
        size = numpy.result_type(part_dtype(dtype), 1.0).type(n)
        return float(1 / (numpy.sqrt(size) if norm == "ortho" else size))


def _factors(n: int) -> list[int]:
    """Those that have a pass."""
    found = []
    for radix in RADICES:
        while n % radix == 0:
            found.append(radix)
            n //= radix
    return found


class _Transform:
    """The tables and workspaces for lines of `n` elements, which the passes see with the length `_length`."""

    def __init__(self, queue: Queue, dtype: DType, n: int, blocks: int, width: int) -> None:
        self._queue, self._dtype, self._n, self._blocks, self._width = queue, dtype, n, blocks, width
        self._length = n if math.prod(_factors(n)) == n else 1 << flat.bits_for(2 * n - 1)
        most = min(PROCESSOR_BATCH_BYTES if queue.limits.is_processor else BATCH_BYTES, queue.limits.allocation_bytes)
        line_bytes = self._length * dtype.itemsize
        self._lines = min(max(most // line_bytes, 1), blocks * width)
        self._work, self._spare = (queue.allocate(self._lines * line_bytes) for _ in range(2))
        self._roots = self._chirps = self._roots_of(self._length)
        self._filter: DeviceBuffer | None = None
        if self._length != n:
            self._chirps = self._roots_of(2 * n)
            flags = Move.MAKE_FILTER | Move.CHIRP | Move.CONJUGATE_AFTER
            self._move(self._held(1), self._held(1), 1, 1, flags, 1 / self._length)
            self._passes(1, 1)
            self._filter = queue.allocate(line_bytes)
            queue.copy(self._work, 0, self._filter, 0, line_bytes)

    def batches(self) -> Iterator[tuple[range, range]]:
        """The blocks and the columns that fit the workspace at once."""
        columns = min(self._lines, self._width)
        blocks = self._lines // columns
        for block in range(0, self._blocks, blocks):
            for column in range(0, self._width, columns):
                yield range(self._blocks)[block:][:blocks], range(self._width)[column:][:columns]

    def run(
        self, source: _Lines, target: _Lines, blocks: int, columns: int, entering: Move, leaving: Move, scale: float
    ) -> None:
        if self._filter is None:
            self._move(source, self._held(columns), blocks, columns, entering)
        else:
            self._move(source, self._held(columns), blocks, columns, entering | Move.CHIRP)
            self._passes(blocks, columns)
            self._move(self._held(columns), self._held(columns), blocks, columns, Move.FILTER | Move.CONJUGATE_BEFORE)
            leaving |= Move.CONJUGATE_BEFORE | Move.CHIRP
        self._passes(blocks, columns)
        self._move(self._held(columns), target, blocks, columns, leaving, scale)

    def _held(self, columns: int) -> _Lines:
        return _Lines(self._work, self._dtype, self._length, columns)

    def _roots_of(self, order: int) -> _Roots:
        fine_bits = flat.bits_for(order) // 2 if order > COARSE_ROOTS else 0
        count = (1 << fine_bits) + (order - 1 >> fine_bits) + 1
        table = self._queue.allocate(count * self._dtype.itemsize)
        built = self._queue.built(("roots", self._dtype), partial(_roots_source, self._dtype, self._queue.limits))
        tasks.run(self._queue, built, count, 10 * ELEMENT_COST, [order, fine_bits], [table])
        return _Roots(table, order, fine_bits)

    def _passes(self, blocks: int, columns: int) -> None:
        step = 1
        for radix in _factors(self._length):
            key, part = (self._dtype, radix), self._length // radix * columns
            built = self._queue.built(("pass", *key), partial(_pass_source, *key, self._queue.limits))
            words = [part, step * columns, step, self._roots.fine_bits]
            buffers = [self._roots.table, self._work, self._spare]
            tasks.run(self._queue, built, blocks * part, radix * ELEMENT_COST, words, buffers)
            self._work, self._spare, step = self._spare, self._work, step * radix

    def _move(self, source: _Lines, target: _Lines, blocks: int, columns: int, flags: Move, scale: float = 1) -> None:
        key = self._dtype, source.dtype, target.dtype
        built = self._queue.built(("move", *key), partial(_move_source, *key, self._queue.limits))
        given = source.length if Move.FILTER in flags else min(source.length, self._n)
        real = part_dtype(self._dtype)
        words = [flags, target.length, columns, self._n, self._chirps.fine_bits, given, source.length, source.width]
        words += [source.start, target.width, target.start, int(real.type(scale).view(f"i{real.itemsize}"))]
        buffers = [self._chirps.table, source.buffer, target.buffer, self._filter]
        tasks.run(self._queue, built, blocks * target.length * columns, ELEMENT_COST, words, buffers)


def _arithmetic(dtype: DType) -> dict[str, object]:
    fine, coarse = "roots[(power) & (1L << fine_bits) - 1]", "roots[(1L << fine_bits) + ((power) >> fine_bits)]"
    return {
        "REAL": c_type(part_dtype(dtype)),
        "COMPLEX": c_type(part_dtype(dtype), 2),
        "CLOCKWISE(z)": "((z).yx * (COMPLEX)(1, -1))",
        "TIMES(a, b)": "((a) * (b).xx + (a).yx * ((b).yy * (COMPLEX)(-1, 1)))",
        "ROOT(power)": f"(fine_bits ? {coarse} + TIMES({coarse}, {fine}) : {coarse})",
    }


def _roots_source(dtype: DType, limits: Limits) -> Source:
    return tasks.source("fft_roots.cl", _arithmetic(dtype), 2, 0, limits)


def _pass_source(dtype: DType, radix: int, limits: Limits) -> Source:
    angles = [math.tau * (k if 2 * k < radix else k - radix) / radix for k in range(radix)]
    suffix = "f" * (dtype.itemsize == 8)
    cosines, sines = (", ".join(each(angle).hex() + suffix for angle in angles) for each in (math.cos, math.sin))
    names = _arithmetic(dtype) | {"RADIX": radix, "COSINES": cosines, "SINES": sines}
    names["IS_PROCESSOR"] = int(limits.is_processor)
    return tasks.source("fft_pass.cl", names, 4, 2, limits)


def _move_source(dtype: DType, source: DType, target: DType, limits: Limits) -> Source:
    if source.kind == "c":
        element, loaded = "COMPLEX", "in[place]"
    elif source == numpy.float16:
        element, loaded = "half", "(COMPLEX)(vload_half(place, in), 0)"
    elif source.kind == "b":
        element, loaded = "uchar", "(COMPLEX)(in[place] ? 1 : 0, 0)"
    else:
        element, loaded = c_type(source), "(COMPLEX)((REAL)in[place], 0)"
    names = _arithmetic(dtype) | {str(flag.name): flag.value for flag in Move}
    names |= {"SOURCE": element, "LOAD(place)": loaded, "TARGET": "COMPLEX" if target.kind == "c" else "REAL"}
    names["STORED(z)"] = "(z)" if target.kind == "c" else "(z).x"
    names["SCALE(word)"] = "as_float((int)(word))" if dtype.itemsize == 8 else "as_double(word)"
    return tasks.source("fft_move.cl", names, 12, 3, limits)
