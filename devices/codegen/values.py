"""A kernel's values while it is being written: typed by NumPy dtype, scalars or vectors, and with operators."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TypeAlias

import numpy

from lazyarr.scheduler.operations import BOOL, DType

U8, I32, U32, I64, U64, F32, F64 = map(numpy.dtype, ("u1", "i4", "u4", "i8", "u8", "f4", "f8"))

Operand: TypeAlias = "Value | float"


def integer(kind: str, like: DType) -> DType:
    """The signed ("i") or unsigned ("u") integer of the same width."""
    return numpy.dtype(f"{kind}{like.itemsize}")


class Value:
    """A register or constant. Integers wrap; `/` and `%` truncate, and need a valid divisor."""

    __slots__ = ("dtype", "function", "lanes", "name")

    def __init__(self, function: Function, name: str, dtype: DType, lanes: int = 1) -> None:
        self.function = function
        self.name = name
        self.dtype = dtype
        self.lanes = lanes

    def __str__(self) -> str:
        return self.name

    def __bool__(self) -> bool:
        raise TypeError("a kernel's value is not known while it is being written")

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def is_signed(self) -> bool:
        return self.dtype.kind == "i"

    def like(self, other: Operand) -> Value:
        """A number as a constant of this type, or a scalar spread over as many lanes."""
        if isinstance(other, Value):
            return other.spread(self.lanes)
        return self.function.constant(other, self.dtype, self.lanes)

    def __add__(self, other: Operand) -> Value:
        return self.function.binary("+", self, self.like(other))

    def __sub__(self, other: Operand) -> Value:
        return self.function.binary("-", self, self.like(other))

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Value:
        return self.function.binary("*", self, self.like(other))

    def __truediv__(self, other: Operand) -> Value:
        return self.function.binary("/", self, self.like(other))

    def __mod__(self, other: Operand) -> Value:
        return self.function.binary("%", self, self.like(other))

    def __and__(self, other: Operand) -> Value:
        return self.function.binary("&", self, self.like(other))

    def __or__(self, other: Operand) -> Value:
        return self.function.binary("|", self, self.like(other))

    def __xor__(self, other: Operand) -> Value:
        return self.function.binary("^", self, self.like(other))

    def __lshift__(self, other: Operand) -> Value:
        return self.function.binary("<<", self, self.like(other))

    def __rshift__(self, other: Operand) -> Value:
        return self.function.binary(">>", self, self.like(other))

    def __lt__(self, other: Operand) -> Value:
        return self.function.compare("<", self, self.like(other))

    def __le__(self, other: Operand) -> Value:
        return self.function.compare("<=", self, self.like(other))

    def __gt__(self, other: Operand) -> Value:
        return self.function.compare(">", self, self.like(other))

    def __ge__(self, other: Operand) -> Value:
        return self.function.compare(">=", self, self.like(other))

    def eq(self, other: Operand) -> Value:
        return self.function.compare("==", self, self.like(other))

    def ne(self, other: Operand) -> Value:
        return self.function.compare("!=", self, self.like(other))

    def __neg__(self) -> Value:
        return self.function.negate(self) if self.is_float else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        if self.is_float:
            return intrinsic("fabs", self)
        return intrinsic("abs", self) if self.is_signed else self

    def bits_as(self, dtype: DType) -> Value:
        return self if dtype == self.dtype else self.function.reinterpret(self, dtype)

    def to(self, dtype: DType) -> Value:
        """The machine's conversion: a float must be in the integer's range."""
        if dtype == self.dtype:
            return self
        return self.ne(0) if dtype == BOOL else self.function.convert(self, dtype)

    def spread(self, lanes: int) -> Value:
        return self if self.lanes == lanes else self.function.spread(self, lanes)

    def lane(self, number: Value | int) -> Value:
        return self if self.lanes == 1 else self.function.lane(self, number)

    def any(self) -> Value:
        return self if self.lanes == 1 else self.function.any(self)


def where(condition: Value, yes: Operand, no: Operand) -> Value:
    model = yes if isinstance(yes, Value) else no
    assert isinstance(model, Value)
    return model.function.select(condition, model.like(yes), model.like(no))


def intrinsic(name: str, first: Value, *others: Operand) -> Value:
    """An exact operation, by LLVM's name for it. Its operands and result have one type."""
    return first.function.intrinsic(name, [first, *map(first.like, others)])


def libm(name: str, *args: Value) -> Value:
    """A function of C's maths library, called for each lane. Its result has the first argument's type.

    OpenCL has vector forms too, but PoCL 3's `sin` gives wrong answers in the lanes beside a huge argument.
    """
    first, function = args[0], args[0].function
    if first.lanes == 1:
        return function.library(name, args)
    staged = list(map(on_stack, args))
    with function.loop(0, first.lanes) as lane:
        (staged[0] + lane).store(function.library(name, [(each + lane).load() for each in staged]))
    return staged[0].load(first.lanes)


class Pointer:
    """An address of elements. Booleans are bytes in memory."""

    __slots__ = ("dtype", "function", "name", "space")

    def __init__(self, function: Function, name: str, dtype: DType, space: str = "global") -> None:
        self.function = function
        self.name = name
        self.dtype = dtype
        self.space = space

    @property
    def stored_as(self) -> DType:
        return U8 if self.dtype == BOOL else self.dtype

    def __add__(self, elements: Value | int) -> Pointer:
        name = self.function.advance(self, self.function.index(elements))
        return Pointer(self.function, name, self.dtype, self.space)

    def of(self, dtype: DType) -> Pointer:
        return Pointer(self.function, self.function.retype(self, dtype), dtype, self.space)

    def load(self, lanes: int = 1, mask: Value | None = None) -> Value:
        """Neighbouring elements. Lanes outside the mask are not read, and are zero."""
        return self.function.load(self, lanes, mask).to(self.dtype)

    def store(self, value: Value, mask: Value | None = None) -> None:
        self.function.store(self, value.to(self.stored_as), mask)


def on_stack(value: Value) -> Pointer:
    """A copy of the lanes in memory, where a loop can reach them one by one."""
    pointer = value.function.reserve(value.dtype, value.lanes)
    pointer.store(value)
    return pointer


class Variable:
    """A value that changes from one iteration or branch to the next. It lasts to the end of its block."""

    def __init__(self, first: Value) -> None:
        self._model = first
        self._name = first.function.declare(first)

    def get(self) -> Value:
        return self._model.function.read(self._name, self._model)

    def set(self, value: Operand) -> None:
        self._model.function.assign(self._name, self._model.like(value))


class Function(ABC):
    """One kernel in one language. Floating-point operations are neither reordered nor contracted."""

    max_lanes: int
    has_fma: bool  # whether the host has a fused multiply-add, on which NumPy's bits depend too
    divides_as_floats = False  # whether that is the quick way to divide narrow integers

    # The kernel's arguments, as `abi` describes them.

    start: Value
    stop: Value
    phase: Value

    @abstractmethod
    def word(self, number: int) -> Value: ...

    @abstractmethod
    def buffer(self, access: int | None, word: Value, dtype: DType) -> Pointer:
        """Where an access starts, or with None the partial folds."""

    @abstractmethod
    def scratch(self, word: Value, dtype: DType) -> Pointer: ...

    @abstractmethod
    def report(self, number: int, operands: Sequence[Value]) -> None:
        """Tell the launcher that a value failed. The kernel may run on."""

    # Values.

    def index(self, number: Value | int) -> Value:
        return number if isinstance(number, Value) else self.constant(number, I64)

    @abstractmethod
    def constant(self, number: float, dtype: DType, lanes: int = 1) -> Value: ...

    @abstractmethod
    def binary(self, symbol: str, a: Value, b: Value) -> Value: ...

    @abstractmethod
    def compare(self, symbol: str, a: Value, b: Value) -> Value: ...

    @abstractmethod
    def negate(self, x: Value) -> Value: ...

    @abstractmethod
    def select(self, condition: Value, yes: Value, no: Value) -> Value: ...

    @abstractmethod
    def convert(self, x: Value, dtype: DType) -> Value: ...

    def saturate(self, x: Value, dtype: DType) -> Value:
        """A float as an integer: the nearest if it is out of range, and 0 for NaN."""
        least, most = numpy.iinfo(dtype).min, numpy.iinfo(dtype).max
        is_above = x >= float(most + 1)
        within = where(is_above | x.ne(x), 0.0, where(x < float(least), float(least), x))
        return where(is_above, most, within.to(dtype))

    def extreme(self, a: Value, b: Value, is_max: bool) -> Value:
        """IEEE 754's maximum or minimum: -0 is below 0, and a NaN is kept."""
        one, other = (x.bits_as(integer("i", x.dtype)) for x in (a, b))
        of_equals = (one & other if is_max else one | other).bits_as(a.dtype)
        return where(a.eq(b), of_equals, where(a.ne(a) | (a > b if is_max else a < b), a, b))

    @abstractmethod
    def reinterpret(self, x: Value, dtype: DType) -> Value: ...

    @abstractmethod
    def intrinsic(self, name: str, args: Sequence[Value]) -> Value: ...

    @abstractmethod
    def library(self, name: str, args: Sequence[Value]) -> Value: ...

    def call(self, symbol: str, pointers: Sequence[Pointer]) -> Value:
        """A function of the user's, which gives a status."""
        raise TypeError(f"{type(self).__name__} links no functions")

    # Vectors.

    def lane_numbers(self, lanes: int, dtype: DType = I64) -> Value:
        return self.vector([self.constant(lane, dtype) for lane in range(lanes)])

    def shuffle(self, a: Value, b: Value, picks: Sequence[int]) -> Value:
        """The lanes of `b` are counted after those of `a`."""
        return self.vector([(a, b)[pick // a.lanes].lane(pick % a.lanes) for pick in picks])

    @abstractmethod
    def vector(self, elements: Sequence[Value]) -> Value: ...

    @abstractmethod
    def spread(self, x: Value, lanes: int) -> Value: ...

    @abstractmethod
    def lane(self, x: Value, number: Value | int) -> Value: ...

    @abstractmethod
    def halves(self, x: Value) -> tuple[Value, Value]: ...

    @abstractmethod
    def any(self, x: Value) -> Value: ...

    # Memory.

    def can_mask(self, dtype: DType) -> bool:
        """Whether `load` and `store` take a mask for such elements."""
        return False

    def prefetch(self, pointer: Pointer) -> None:  # noqa: B027
        """A hint that the element is soon needed. It may lie outside any buffer."""

    @abstractmethod
    def advance(self, pointer: Pointer, elements: Value) -> str: ...

    @abstractmethod
    def either(self, condition: Value, yes: Pointer, no: Pointer) -> str: ...

    @abstractmethod
    def retype(self, pointer: Pointer, dtype: DType) -> str: ...

    @abstractmethod
    def load(self, pointer: Pointer, lanes: int, mask: Value | None) -> Value: ...

    @abstractmethod
    def store(self, pointer: Pointer, value: Value, mask: Value | None) -> None: ...

    @abstractmethod
    def reserve(self, dtype: DType, count: int) -> Pointer:
        """Room on the stack."""

    @abstractmethod
    def declare(self, first: Value) -> str: ...

    @abstractmethod
    def read(self, variable: str, model: Value) -> Value: ...

    @abstractmethod
    def assign(self, variable: str, value: Value) -> None: ...

    # Control.

    @abstractmethod
    def when(self, condition: Value, rarely: bool = False) -> AbstractContextManager[None]: ...

    @abstractmethod
    def branches(self, rare: Value) -> Iterator[bool]:
        """Yields False and then True, each while the code for that outcome is being written."""

    @abstractmethod
    def repeat(self) -> AbstractContextManager[Variable]:
        """Run the block, and again each time that it leaves the yielded variable true."""

    @abstractmethod
    def loop(self, start: Value | int, stop: Value | int, step: Value | int = 1) -> AbstractContextManager[Value]: ...
