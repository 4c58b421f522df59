"""The flat positions of a mask's true elements, of which the number is known: count, sum up, and write."""

from __future__ import annotations

from functools import partial

from lazyarr.devices.base import Frame
from lazyarr.devices.opencl import copies, scan, tasks
from lazyarr.devices.opencl.queue import Queue
from lazyarr.scheduler.group import Operand
from lazyarr.scheduler.operations import BOOL, INDEX
from lazyarr.scheduler.plan import Call
from lazyarr.scheduler.primitives import INPUT, Library
from lazyarr.scheduler.program import Capabilities, Instruction
from lazyarr.scheduler.window import whole

TASK_ELEMENTS = 16
_SUMMING = Library("cumsum", (("axis", 0),))


def run(queue: Queue, capabilities: Capabilities, call: Call, frame: Frame) -> None:
    mask, start = copies.contiguous(queue, *copies.resolved(queue, call.operands[0], frame), BOOL)
    length, out = call.operands[0].window.size, frame.buffers[call.output]
    counted = Instruction(INPUT, (-(-length // TASK_ELEMENTS),), INDEX, ())
    counts, sums = queue.allocate(counted.nbytes), queue.allocate(counted.nbytes)
    built = queue.built("nonzero", partial(tasks.source, "nonzero.cl", {}, 4, 2, queue.limits))
    words = length, frame.instructions[call.output].size, start
    tasks.run(queue, built, counted.size, TASK_ELEMENTS, [True, *words], [counts, mask, out])
    summing = Call(_SUMMING, (Operand(0, whole(counted.shape)),), 1)
    scan.run(queue, capabilities, summing, Frame((counted, counted), {0: counts, 1: sums}, {}, {}))
    tasks.run(queue, built, counted.size, 4 * TASK_ELEMENTS, [False, *words], [sums, mask, out])
