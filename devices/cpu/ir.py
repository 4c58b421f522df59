"""A small writer of LLVM IR. Values are typed by NumPy dtype, are scalars or vectors, and have operators.

Floating-point instructions carry no fast-math flags, so LLVM neither reorders nor contracts them.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TypeAlias

import numpy

from lazyarr.scheduler.operations import BOOL, DType

U8, I32, U32, I64, U64, F32, F64 = map(numpy.dtype, ("u1", "i4", "u4", "i8", "u8", "f4", "f8"))

Operand: TypeAlias = "Value | float"

_RARELY = ', !prof !{!"branch_weights", i32 1, i32 2000}'
_FLOAT_OPS = {"+": "fadd", "-": "fsub", "*": "fmul", "/": "fdiv", "%": "frem"}
_UNSIGNED_OPS = {
    "+": "add",
    "-": "sub",
    "*": "mul",
    "/": "udiv",
    "%": "urem",
    "&": "and",
    "|": "or",
    "^": "xor",
}
_UNSIGNED_OPS |= {"<<": "shl", ">>": "lshr"}
_SIGNED_OPS = _UNSIGNED_OPS | {"/": "sdiv", "%": "srem", ">>": "ashr"}
_OPS = {"f": _FLOAT_OPS, "i": _SIGNED_OPS, "u": _UNSIGNED_OPS, "b": _UNSIGNED_OPS}


@cache
def type_of(dtype: DType, lanes: int = 1) -> str:
    if dtype.kind == "f":
        element = "float" if dtype.itemsize == 4 else "double"
    else:
        element = "i1" if dtype == BOOL else f"i{8 * dtype.itemsize}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


def suffix_of(dtype: DType, lanes: int) -> str:
    """A type as the name of an intrinsic spells it."""
    element = f"f{8 * dtype.itemsize}" if dtype.kind == "f" else type_of(dtype)
    return element if lanes == 1 else f"v{lanes}{element}"


def integer(kind: str, like: DType) -> DType:
    """The signed ("i") or unsigned ("u") integer of the same width."""
    return numpy.dtype(f"{kind}{like.itemsize}")


class Value:
    """A register or constant. `/` and `%` are the machine's: they truncate, and need a valid divisor."""

    __slots__ = ("dtype", "function", "lanes", "name", "type")

    def __init__(self, function: Function, name: str, dtype: DType, lanes: int = 1) -> None:
        self.function = function
        self.name = name
        self.dtype = dtype
        self.lanes = lanes
        self.type = type_of(dtype, lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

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

    def derive(self, instruction: str, dtype: DType | None = None, lanes: int | None = None) -> Value:
        return self.function.compute(instruction, self.dtype if dtype is None else dtype, lanes or self.lanes)

    def _binary(self, symbol: str, other: Operand) -> Value:
        return self.derive(f"{_OPS[self.dtype.kind][symbol]} {self}, {self.like(other).name}")

    def _compare(self, relation: str, other: Operand) -> Value:
        if self.is_float:
            test = f"fcmp {'u' if relation == 'ne' else 'o'}{relation}"
        else:
            test = f"icmp {'' if relation in ('eq', 'ne') else 's' if self.is_signed else 'u'}{relation}"
        return self.derive(f"{test} {self}, {self.like(other).name}", BOOL)

    def __add__(self, other: Operand) -> Value:
        return self._binary("+", other)

    def __sub__(self, other: Operand) -> Value:
        return self._binary("-", other)

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Value:
        return self._binary("*", other)

    def __truediv__(self, other: Operand) -> Value:
        return self._binary("/", other)

    def __mod__(self, other: Operand) -> Value:
        return self._binary("%", other)

    def __and__(self, other: Operand) -> Value:
        return self._binary("&", other)

    def __or__(self, other: Operand) -> Value:
        return self._binary("|", other)

    def __xor__(self, other: Operand) -> Value:
        return self._binary("^", other)

    def __lshift__(self, other: Operand) -> Value:
        return self._binary("<<", other)

    def __rshift__(self, other: Operand) -> Value:
        return self._binary(">>", other)

    def __lt__(self, other: Operand) -> Value:
        return self._compare("lt", other)

    def __le__(self, other: Operand) -> Value:
        return self._compare("le", other)

    def __gt__(self, other: Operand) -> Value:
        return self._compare("gt", other)

    def __ge__(self, other: Operand) -> Value:
        return self._compare("ge", other)

    def eq(self, other: Operand) -> Value:
        return self._compare("eq", other)

    def ne(self, other: Operand) -> Value:
        return self._compare("ne", other)

    def __neg__(self) -> Value:
        return self.derive(f"fneg {self}") if self.is_float else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        if self.is_float:
            return intrinsic("fabs", self)
        return where(self < 0, -self, self) if self.is_signed else self

    def bits_as(self, dtype: DType) -> Value:
        if type_of(dtype) == type_of(self.dtype):
            return Value(self.function, self.name, dtype, self.lanes)
        return self.derive(f"bitcast {self} to {type_of(dtype, self.lanes)}", dtype)

    def to(self, dtype: DType) -> Value:
        """The machine's conversion: a float must be in the integer's range."""
        if dtype == BOOL:
            return self if self.dtype == BOOL else self.ne(0)
        if type_of(dtype) == type_of(self.dtype):
            return self.bits_as(dtype)
        wider = dtype.itemsize > self.dtype.itemsize or self.dtype == BOOL
        if self.is_float:
            how = ("fpext" if wider else "fptrunc") if dtype.kind == "f" else "fptosi"
        elif dtype.kind == "f":
            how = "sitofp" if self.is_signed else "uitofp"
        else:
            how = ("sext" if self.is_signed else "zext") if wider else "trunc"
        return self.derive(f"{how} {self} to {type_of(dtype, self.lanes)}", dtype)

    def spread(self, lanes: int) -> Value:
        if self.lanes == lanes:
            return self
        vector = type_of(self.dtype, lanes)
        first = self.derive(f"insertelement {vector} poison, {self}, i64 0", lanes=lanes)
        return first.derive(f"shufflevector {first}, {vector} poison, <{lanes} x i32> zeroinitializer")

    def lane(self, number: Value | int) -> Value:
        if self.lanes == 1:
            return self
        return self.derive(f"extractelement {self}, {self.function.index(number)}", lanes=1)

    def with_lane(self, number: int, element: Value) -> Value:
        return self.derive(f"insertelement {self}, {element}, {self.function.index(number)}")

    def pick(self, lanes: Sequence[int]) -> Value:
        if len(lanes) == 1:
            return self.lane(lanes[0])
        mask = ", ".join(f"i32 {lane}" for lane in lanes)
        return self.derive(f"shufflevector {self}, {self.type} poison, <{len(lanes)} x i32> <{mask}>", lanes=len(lanes))

    def halves(self) -> tuple[Value, Value]:
        return self.pick(range(self.lanes // 2)), self.pick(range(self.lanes // 2, self.lanes))

    def any(self) -> Value:
        if self.lanes == 1:
            return self
        return self.function.call(f"llvm.vector.reduce.or.{suffix_of(BOOL, self.lanes)}", [self], BOOL)


def where(condition: Value, yes: Operand, no: Operand) -> Value:
    model = yes if isinstance(yes, Value) else no
    assert isinstance(model, Value)
    return model.derive(f"select {condition}, {model.like(yes)}, {model.like(no)}")


def intrinsic(name: str, first: Value, *others: Operand) -> Value:
    """An LLVM intrinsic whose operands and result have one type."""
    args = [first, *map(first.like, others)]
    return first.function.call(f"llvm.{name}.{suffix_of(first.dtype, first.lanes)}", args, first.dtype, first.lanes)


class Pointer:
    """An address of elements. Booleans are bytes in memory."""

    __slots__ = ("dtype", "function", "name")

    def __init__(self, function: Function, name: str, dtype: DType) -> None:
        self.function = function
        self.name = name
        self.dtype = dtype

    def __str__(self) -> str:
        return f"ptr {self.name}"

    @property
    def stored_as(self) -> DType:
        return U8 if self.dtype == BOOL else self.dtype

    def __add__(self, elements: Value | int) -> Pointer:
        step = f"getelementptr {type_of(self.stored_as)}, {self}, {self.function.index(elements)}"
        return Pointer(self.function, self.function.assign(step), self.dtype)

    def of(self, dtype: DType) -> Pointer:
        return Pointer(self.function, self.name, dtype)

    def load_pointer(self, dtype: DType) -> Pointer:
        return Pointer(self.function, self.function.assign(f"load ptr, {self}"), dtype)

    def load(self, lanes: int = 1, mask: Value | None = None) -> Value:
        """Neighbouring elements. Lanes outside the mask are not read, and are zero."""
        stored = self.stored_as
        if mask is None:
            raw = self.function.compute(
                f"load {type_of(stored, lanes)}, {self}, align {stored.itemsize}", stored, lanes
            )
        else:
            args = [self, f"i32 {stored.itemsize}", mask, self.function.constant(0, stored, lanes)]
            raw = self.function.call(f"llvm.masked.load.{suffix_of(stored, lanes)}.p0", args, stored, lanes)
        return raw.to(self.dtype)

    def store(self, value: Value, mask: Value | None = None) -> None:
        raw = value.to(self.stored_as)
        if mask is None:
            self.function.write(f"store {raw}, {self}, align {raw.dtype.itemsize}")
        else:
            args = [raw, self, f"i32 {raw.dtype.itemsize}", mask]
            self.function.call_void(f"llvm.masked.store.{suffix_of(raw.dtype, raw.lanes)}.p0", args)


class Variable:
    """A value that changes from one iteration or branch to the next. LLVM turns it into registers."""

    def __init__(self, first: Value) -> None:
        self._model = first
        self._slot = first.function.reserve(first.type)
        self.set(first)

    def get(self) -> Value:
        return self._model.derive(f"load {self._model.type}, ptr {self._slot}")

    def set(self, value: Operand) -> None:
        self._model.function.write(f"store {self._model.like(value)}, ptr {self._slot}")


class Function:
    """The text of one function, and the declarations that it needs."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._slots: list[str] = []
        self._declarations: dict[str, str] = {}
        self._count = 0

    def text(self, signature: str) -> str:
        lines = [
            f"define {signature} nounwind {{",
            *self._slots,
            *self._lines,
            "}",
            *self._declarations.values(),
        ]
        return "\n".join(lines)

    def _fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def write(self, line: str) -> None:
        self._lines.append(line)

    def assign(self, instruction: str) -> str:
        name = self._fresh("%v")
        self._lines.append(f"{name} = {instruction}")
        return name

    def compute(self, instruction: str, dtype: DType, lanes: int = 1) -> Value:
        return Value(self, self.assign(instruction), dtype, lanes)

    def reserve(self, type_: str) -> str:
        """A place on the stack."""
        name = self._fresh("%s")
        self._slots.append(f"{name} = alloca {type_}")
        return name

    def constant(self, number: float, dtype: DType, lanes: int = 1) -> Value:
        if dtype.kind == "f":
            # LLVM spells a float32 as the double of the same value.
            text = "0x" + struct.pack(">d", dtype.type(number)).hex()
        elif dtype == BOOL:
            text = "true" if number else "false"
        else:
            half = 1 << 8 * dtype.itemsize - 1
            text = str((int(number) + half) % (2 * half) - half)
        return Value(self, text if lanes == 1 else f"splat ({type_of(dtype)} {text})", dtype, lanes)

    def index(self, number: Value | int) -> Value:
        return number if isinstance(number, Value) else Value(self, str(number), I64)

    def lane_numbers(self, lanes: int, dtype: DType = I64) -> Value:
        numbers = ", ".join(f"{type_of(dtype)} {lane}" for lane in range(lanes))
        return Value(self, f"<{numbers}>" if lanes > 1 else "0", dtype, lanes)

    def _invocation(self, name: str, args: Sequence[object], result: str) -> str:
        types = [arg.type if isinstance(arg, Value) else str(arg).partition(" ")[0] for arg in args]
        self._declarations[name] = f"declare {result} @{name}({', '.join(types)})"
        return f"call {result} @{name}({', '.join(map(str, args))})"

    def call(self, name: str, args: Sequence[object], dtype: DType, lanes: int = 1) -> Value:
        return self.compute(self._invocation(name, args, type_of(dtype, lanes)), dtype, lanes)

    def call_void(self, name: str, args: Sequence[object]) -> None:
        self.write(self._invocation(name, args, "void"))

    def leave(self, result: int) -> None:
        self.write(f"ret i64 {result}\n{self._fresh('b')}:")

    @contextmanager
    def when(self, condition: Value, rarely: bool = False) -> Iterator[None]:
        then, after = self._fresh("b"), self._fresh("b")
        weights = _RARELY if rarely else ""
        self.write(f"br {condition}, label %{then}, label %{after}{weights}\n{then}:")
        yield
        self.write(f"br label %{after}\n{after}:")

    def branches(self, rare: Value) -> Iterator[bool]:
        """Yields False and then True, each while the code for that outcome is being written."""
        usual, unusual, after = self._fresh("b"), self._fresh("b"), self._fresh("b")
        self.write(f"br {rare}, label %{unusual}, label %{usual}{_RARELY}\n{usual}:")
        yield False
        self.write(f"br label %{after}\n{unusual}:")
        yield True
        self.write(f"br label %{after}\n{after}:")

    @contextmanager
    def repeat(self) -> Iterator[Variable]:
        """Run the block, and again each time that it leaves the yielded variable true."""
        body, after = self._fresh("b"), self._fresh("b")
        self.write(f"br label %{body}\n{body}:")
        again = Variable(self.constant(False, BOOL))
        yield again
        self.write(f"br {again.get()}, label %{body}, label %{after}\n{after}:")

    @contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: int = 1) -> Iterator[Value]:
        start, stop = self.index(start), self.index(stop)
        counter = Variable(start)
        with self.when(start < stop), self.repeat() as again:
            index = counter.get()
            yield index
            following = self.compute(f"add nsw {index}, {step}", I64)
            counter.set(following)
            again.set(following < stop)


def on_stack(value: Value) -> Pointer:
    """A copy of the lanes in memory, where a loop can reach them one by one."""
    pointer = Pointer(value.function, value.function.reserve(value.type), value.dtype)
    pointer.store(value)
    return pointer


def call_each_lane(name: str, *args: Value) -> Value:
    """Call a scalar function for each lane. Its result has the first argument's type."""
    first, staged = args[0], list(map(on_stack, args))
    with first.function.loop(0, first.lanes) as lane:
        (staged[0] + lane).store(first.function.call(name, [(each + lane).load() for each in staged], first.dtype))
    return staged[0].load(first.lanes)


def libm(name: str, *args: Value) -> Value:
    return call_each_lane(name + ("f" if args[0].dtype == F32 else ""), *args)
