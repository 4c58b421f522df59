"""A graph's structure as plain, hashable data: what the scheduler plans, and the key of its plan."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from sys import maxsize
from typing import Any, NamedTuple

from lazyarr.scheduler.cached import cached_property
from lazyarr.scheduler.operations import DType
from lazyarr.scheduler.primitives import INPUT, SCALAR, Primitive, View
from lazyarr.scheduler.window import Shape

HOST = "host"  # the name of the memory that NumPy can read
RESULT = "a result"  # as the reason that a value is stored
MIN_BUFFERS = 4  # that a kernel must be allowed: `where` reads three arrays


class Instruction(NamedTuple):
    """A node without its data. Values are numbered by their instruction's position."""

    op: Primitive
    shape: Shape
    dtype: DType
    args: tuple[int, ...]

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class Program:
    """Instructions, operands first. `results` are stored; `donated` inputs may be overwritten.

    Buffers, scalars and the offsets of movable views are slots, bound for each run by value number.
    A repeated `eval` meets the same object, which so keeps whatever takes a pass over it.
    """

    instructions: tuple[Instruction, ...]
    results: tuple[int, ...]
    donated: frozenset[int]

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.instructions, self.results, self.donated)  # another process has other hashes

    @cached_property
    def _hash(self) -> int:
        return hash((self.instructions, self.results, self.donated))

    @cached_property
    def slots(self) -> tuple[list[int], list[int], list[int]]:
        """The inputs, the scalars and the movable views."""
        ops = list(enumerate(each.op for each in self.instructions))
        inputs, scalars = ([value for value, op in ops if op is kind] for kind in (INPUT, SCALAR))
        return inputs, scalars, [value for value, op in ops if isinstance(op, View) and op.movable]

    @cached_property
    def intermediates(self) -> list[int]:
        results = set(self.results)
        return [value for value, each in enumerate(self.instructions) if each.args and value not in results]


class Capabilities(NamedTuple):
    """What the scheduler may ask of a device's kernels. Part of a plan's key."""

    dtypes: frozenset[DType]  # an operation on any other is a host step
    max_cost: int = 600  # of one kernel's operations, in additions: bounds the time to compile
    max_arguments: int = 128  # arrays and scalars that one kernel reads
    max_row: int = 1 << 20  # elements in a row that a kernel passes over more than once
    max_buffers: int = maxsize  # that one kernel reads or writes; unlike the above, a hard limit
    max_scratch: int = 0  # bytes that a row may keep between passes; what does not fit is computed again
    lacks: frozenset[tuple[str, DType]] = frozenset()  # operations and routines left to the host, by result's dtype
    libraries: frozenset[str] = frozenset()  # routines that run in the device's own memory; the host has them all
    fuses: bool = True  # if not, each operation is a kernel
    accumulates: bool = False  # whether a kernel's stores through indices may add; if not, a host step does
    slides: bool = False  # whether kernels take guarded loads; if not, convolution and pooling are host steps
    links: bool = False  # whether kernels take in LLVM IR; if not, a vectorized function is a host step
    orders_sums: bool = False  # whether kernels add floats in the order that `sums` lays down


class Assignment(NamedTuple):
    """The device that works in each memory, and the memory in which each value is computed. Part of a plan's key.

    With no `memories`, the first device computes everything.
    """

    devices: tuple[tuple[str, Capabilities], ...]
    memories: tuple[str, ...] = ()

    def memory(self, value: int) -> str:
        return self.memories[value] if self.memories else self.devices[0][0]
