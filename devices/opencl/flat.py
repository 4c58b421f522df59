"""What the GPU's shapes share: work-group sizes, and entering several loops at once from a flat position."""

from __future__ import annotations

from collections.abc import Sequence

from lazyarr.devices.codegen.body import Body
from lazyarr.devices.codegen.folds import Accumulator
from lazyarr.devices.codegen.scope import Scope
from lazyarr.devices.codegen.values import I64, U64, Value, libm
from lazyarr.devices.opencl.c import CFunction
from lazyarr.devices.opencl.queue import Built
from lazyarr.scheduler.kernel import Kernel, Pass

GROUP_SIZE = 256
NEIGHBOURS = 32  # work-items whose accesses a GPU joins into one
ITEMS_PER_UNIT = 2048  # that a compute unit runs at once
MAX_ITEMS = 1 << 30  # in one dispatch; some devices count them in 32 bits
LIGHT_VALUES = 24  # up to which work is bound by memory


def group_size(built: Built, item_bytes: int = 0) -> int:
    """A power of two. It does not depend on sizes, since some drivers compile again for each."""
    most = min(GROUP_SIZE, built.group_size, built.local_bytes // item_bytes if item_bytes else GROUP_SIZE)
    return 1 << max(most, 1).bit_length() - 1


def bits_for(count: int) -> int:
    """The exponent of the first power of two that is at least `count`."""
    return (count - 1).bit_length()


def _divided_loops(kernel: Kernel) -> list[int]:
    """Those by whose extents a flat position is divided: all but the first of each nest."""
    return sorted({*range(1, kernel.outer), *(loop for each in kernel.passes for loop in each.loops[1:])})


def divisors(kernel: Kernel, extents: Sequence[int]) -> list[int]:
    """For each divided loop: its extent, at least 2, and a factor and a shift that divide by it exactly.

    A GPU has no instruction to divide integers. This holds for any position below 2**63.
    """
    words = []
    for extent in (extents[loop] for loop in _divided_loops(kernel)):
        shift = bits_for(extent) - 1
        words += [extent, -(-(1 << 64 + shift) // extent) - (1 << 64), shift]  # the factor as a signed word
    return words


class FlatBody(Body):
    """Its words end with the `divisors`."""

    function: CFunction

    def __init__(self, kernel: Kernel, function: CFunction) -> None:
        super().__init__(kernel, function, function.emitters)
        self._divisors = {loop: [next(self.words) for _ in range(3)] for loop in _divided_loops(kernel)}

    def indices(self, loops: Sequence[int], position: Value) -> dict[int, Value]:
        indices = {}
        for loop in loops[:0:-1]:
            extent, factor, shift = self._divisors[loop]
            quotient = libm("mul_hi", position.bits_as(U64), factor.bits_as(U64)).bits_as(I64) >> shift
            indices[loop], position = position - quotient * extent, quotient
        return indices | dict.fromkeys(loops[:1], position)

    def step_together(self, scopes: Sequence[Scope], each: Pass, accumulators: Sequence[Accumulator] = ()) -> None:
        """Several points of a pass, with every load before the first fold or store."""
        for scope in scopes:
            self.hoist(scope, [each])
        for scope in scopes:
            self.step(scope, each, accumulators)
