"""A kernel's side of `abi`: it reads its words, and moves each access along the loops."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import count

from lazyarr.devices.codegen import halves
from lazyarr.devices.codegen.access import Lanes
from lazyarr.devices.codegen.complexes import Complex, Number
from lazyarr.devices.codegen.scope import Scope
from lazyarr.devices.codegen.values import (
    F32,
    I64,
    U8,
    Function,
    Pointer,
    Value,
    integer,
    intrinsic,
)
from lazyarr.scheduler.kernel import (
    Kernel,
    Load,
    Stride,
)
from lazyarr.scheduler.operations import BOOL, DType, part_dtype


class Cursors:
    """Reads a kernel's words when it is made. The loops start from the scope `outside`."""

    def __init__(self, kernel: Kernel, function: Function) -> None:
        self.kernel = kernel
        self.function = function
        self.words = words = map(function.word, count())
        self.partials, self.chunks, self.chunk_extent = next(words), next(words), next(words)
        self.extents = [next(words) for _ in range(kernel.loops)]
        self.strides = [
            [next(words) if stride is Stride.OTHER else function.index(int(stride)) for stride in strides]
            for strides in kernel.accesses
        ]
        self.interleaved = {(number, loop): stride for number, loop, stride in kernel.interleaved}
        dtypes = {value.access: value.dtype for value in kernel.values if isinstance(value, Load)}
        dtypes |= {store.access: kernel.values[store.value].dtype for each in kernel.passes for store in each.stores}
        self.complex_accesses = {number for number, dtype in dtypes.items() if dtype.kind == "c"}
        dtypes = {number: halves.stored_as(part_dtype(dtype)) for number, dtype in dtypes.items()}
        cursors: list[Pointer | Value] = []
        for number, word in zip(range(len(kernel.accesses)), words, strict=False):
            if number in kernel.scratch:
                cursors.append(function.scratch(word, dtypes[number]))
            else:
                cursors.append(function.buffer(number, word, dtypes[number]) if number in dtypes else word)
        self.scalars = [_scalar(words, dtype) for dtype in kernel.scalar_dtypes]
        self.outside = Scope({}, cursors)

    def enter(self, scope: Scope, loop: int, index: Value, lanes: Lanes | None = None) -> Scope:
        cursors = list(scope.cursors)
        for number, (kinds, strides) in enumerate(zip(self.kernel.accesses, self.strides, strict=True)):
            if kinds[loop]:
                cursors[number] += self.in_parts(number, index if kinds[loop] is Stride.ONE else index * strides[loop])
        return Scope(dict(scope.values), cursors, scope.bound | {loop}, lanes or scope.lanes, scope.is_guarded)

    def enter_all(self, scope: Scope, indices: dict[int, Value]) -> Scope:
        for loop, index in indices.items():
            scope = self.enter(scope, loop, index)
        return scope.inner()

    def in_parts(self, number: int, elements: Value) -> Value:
        """An access to complex numbers points at their real parts."""
        return elements * 2 if number in self.complex_accesses else elements

    def volume(self, loops: Iterable[int]) -> Value:
        volume = self.function.index(1)
        for loop in loops:
            volume *= self.extents[loop]
        return volume

    def least(self, access: int, loops: Iterable[int]) -> Value:
        """The least that any point of these loops adds to an access."""
        falls = (intrinsic("smin", self.strides[access][loop] * (self.extents[loop] - 1), 0) for loop in loops)
        return sum(falls, self.function.index(0))


def _scalar(words: Iterator[Value], dtype: DType) -> Number:
    word, part = next(words), halves.stored_as(part_dtype(dtype))
    if dtype.kind != "c":
        return halves.held(from_word(word, part), dtype)
    return Complex(from_word(word, part), from_word(word >> 32 if part == F32 else next(words), part))


def from_word(word: Value, dtype: DType) -> Value:
    return word.to(U8).to(BOOL) if dtype == BOOL else word.to(integer("i", dtype)).bits_as(dtype)


def to_word(x: Value) -> Value:
    return (x if x.dtype == BOOL else x.bits_as(integer("i", x.dtype))).to(I64)
