"""Kernels as LLVM IR text, with no fast-math flags.

    i64 kernel(ptr words, ptr workspace, i64 start, i64 stop, i64 phase)

It returns 0, or 1 + the number of the value that failed. Each thread has a workspace: room for that
value's operands, and then row scratch.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

from lazyarr.devices.codegen.abi import FAILURE_BYTES
from lazyarr.devices.codegen.values import F32, I32, I64, U8, Function, Pointer, Value, Variable
from lazyarr.devices.instruction_sets import InstructionSet
from lazyarr.scheduler.operations import BOOL, DType

_SIGNATURE = "i64 @kernel(ptr %words, ptr %workspace, i64 %start, i64 %stop, i64 %phase)"
_RARELY = ', !prof !{!"branch_weights", i32 1, i32 2000}'
_FLOAT_OPS = {"+": "fadd", "-": "fsub", "*": "fmul", "/": "fdiv", "%": "frem"}
_UNSIGNED_OPS = {"+": "add", "-": "sub", "*": "mul", "/": "udiv", "%": "urem"}
_UNSIGNED_OPS |= {"&": "and", "|": "or", "^": "xor", "<<": "shl", ">>": "lshr"}
_SIGNED_OPS = _UNSIGNED_OPS | {"/": "sdiv", "%": "srem", ">>": "ashr"}
_OPS = {"f": _FLOAT_OPS, "i": _SIGNED_OPS, "u": _UNSIGNED_OPS, "b": _UNSIGNED_OPS}
_RELATIONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}


@cache
def _type(dtype: DType, lanes: int = 1) -> str:
    if dtype.kind == "f":
        element = "float" if dtype.itemsize == 4 else "double"
    else:
        element = "i1" if dtype == BOOL else f"i{8 * dtype.itemsize}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


def _suffix(dtype: DType, lanes: int) -> str:
    """A type as the name of an intrinsic spells it."""
    element = f"f{8 * dtype.itemsize}" if dtype.kind == "f" else _type(dtype)
    return element if lanes == 1 else f"v{lanes}{element}"


def _typed(x: Value) -> str:
    return f"{_type(x.dtype, x.lanes)} {x.name}"


class LLVMFunction(Function):
    max_lanes = 32
    divides_as_floats = True  # there is no vector instruction for integers

    def __init__(self, instructions: InstructionSet) -> None:
        self.has_fma = instructions.has_fma
        self._register_bytes = instructions.register_bytes
        self._lines: list[str] = []
        self._slots: list[str] = []
        self._declarations: dict[str, str] = {}
        self._count = 0
        self.start, self.stop, self.phase = (Value(self, name, I64) for name in ("%start", "%stop", "%phase"))

    def text(self) -> str:
        body = [*self._slots, *self._lines, "ret i64 0"]
        width = f'"prefer-vector-width"="{8 * self._register_bytes}"'  # or LLVM uses half of Intel's widest
        return "\n".join([f"define {_SIGNATURE} nounwind {width} {{", *body, "}", *self._declarations.values()])

    def _fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def _register(self, instruction: str) -> str:
        name = self._fresh("%v")
        self._lines.append(f"{name} = {instruction}")
        return name

    def _compute(self, instruction: str, dtype: DType, lanes: int = 1) -> Value:
        return Value(self, self._register(instruction), dtype, lanes)

    def _slot(self, type_: str) -> str:
        name = self._fresh("%s")
        self._slots.append(f"{name} = alloca {type_}")
        return name

    def _invocation(self, name: str, args: Sequence[Value | str], result: str) -> str:
        types = [_type(arg.dtype, arg.lanes) if isinstance(arg, Value) else arg.partition(" ")[0] for arg in args]
        self._declarations[name] = f"declare {result} @{name}({', '.join(types)})"
        return f"call {result} @{name}({', '.join(_typed(arg) if isinstance(arg, Value) else arg for arg in args)})"

    def _call(self, name: str, args: Sequence[Value | str], dtype: DType, lanes: int = 1) -> Value:
        return self._compute(self._invocation(name, args, _type(dtype, lanes)), dtype, lanes)

    # Arguments.

    def word(self, number: int) -> Value:
        return (Pointer(self, "%words", I64) + number).load()

    def buffer(self, access: int | None, word: Value, dtype: DType) -> Pointer:
        return Pointer(self, self._register(f"inttoptr {_typed(word)} to ptr"), dtype)

    def scratch(self, word: Value, dtype: DType) -> Pointer:
        return (Pointer(self, "%workspace", U8) + FAILURE_BYTES + word).of(dtype)

    def report(self, number: int, operands: Sequence[Value]) -> None:
        for position, operand in enumerate(operands):
            (Pointer(self, "%workspace", I64) + position).store(operand)
        self._lines.append(f"ret i64 {1 + number}\n{self._fresh('b')}:")

    # Values.

    def constant(self, number: float, dtype: DType, lanes: int = 1) -> Value:
        if dtype.kind == "f":
            # LLVM spells a float32 as the double of the same value.
            text = "0x" + struct.pack(">d", dtype.type(number)).hex()
        elif dtype == BOOL:
            text = "true" if number else "false"
        else:
            half = 1 << 8 * dtype.itemsize - 1
            text = str((int(number) + half) % (2 * half) - half)
        return Value(self, text if lanes == 1 else f"splat ({_type(dtype)} {text})", dtype, lanes)

    def binary(self, symbol: str, a: Value, b: Value) -> Value:
        return self._compute(f"{_OPS[a.dtype.kind][symbol]} {_typed(a)}, {b}", a.dtype, a.lanes)

    def compare(self, symbol: str, a: Value, b: Value) -> Value:
        relation = _RELATIONS[symbol]
        if a.is_float:
            test = f"fcmp {'u' if relation == 'ne' else 'o'}{relation}"
        else:
            test = f"icmp {'' if relation in ('eq', 'ne') else 's' if a.is_signed else 'u'}{relation}"
        return self._compute(f"{test} {_typed(a)}, {b}", BOOL, a.lanes)

    def negate(self, x: Value) -> Value:
        return self._compute(f"fneg {_typed(x)}", x.dtype, x.lanes)

    def select(self, condition: Value, yes: Value, no: Value) -> Value:
        return self._compute(f"select {_typed(condition)}, {_typed(yes)}, {_typed(no)}", yes.dtype, yes.lanes)

    def convert(self, x: Value, dtype: DType) -> Value:
        if _type(dtype) == _type(x.dtype):
            return self.reinterpret(x, dtype)
        wider = dtype.itemsize > x.dtype.itemsize or x.dtype == BOOL
        if x.is_float:
            how = ("fpext" if wider else "fptrunc") if dtype.kind == "f" else "fptosi"
        elif dtype.kind == "f":
            how = "sitofp" if x.is_signed else "uitofp"
        else:
            how = ("sext" if x.is_signed else "zext") if wider else "trunc"
        return self._compute(f"{how} {_typed(x)} to {_type(dtype, x.lanes)}", dtype, x.lanes)

    def saturate(self, x: Value, dtype: DType) -> Value:
        name = f"llvm.fpto{'s' if dtype.kind == 'i' else 'u'}i.sat"
        return self._call(f"{name}.{_suffix(dtype, x.lanes)}.{_suffix(x.dtype, x.lanes)}", [x], dtype, x.lanes)

    def extreme(self, a: Value, b: Value, is_max: bool) -> Value:
        return self.intrinsic("maximum" if is_max else "minimum", [a, b])

    def reinterpret(self, x: Value, dtype: DType) -> Value:
        if _type(dtype) == _type(x.dtype):
            return Value(self, x.name, dtype, x.lanes)
        return self._compute(f"bitcast {_typed(x)} to {_type(dtype, x.lanes)}", dtype, x.lanes)

    def intrinsic(self, name: str, args: Sequence[Value]) -> Value:
        dtype, lanes = args[0].dtype, args[0].lanes
        wraps = ["i1 false"] if name == "abs" else []
        return self._call(f"llvm.{name}.{_suffix(dtype, lanes)}", [*args, *wraps], dtype, lanes)

    def library(self, name: str, args: Sequence[Value]) -> Value:
        return self._call(name + ("f" if args[0].dtype == F32 else ""), args, args[0].dtype)

    def call(self, symbol: str, pointers: Sequence[Pointer]) -> Value:
        return self._call(symbol, [f"ptr {pointer.name}" for pointer in pointers], I32)

    # Vectors.

    def vector(self, elements: Sequence[Value]) -> Value:
        vector = self.constant(0, elements[0].dtype, len(elements))
        for lane, element in enumerate(elements):
            insert = f"insertelement {_typed(vector)}, {_typed(element)}, i64 {lane}"
            vector = self._compute(insert, vector.dtype, vector.lanes)
        return vector

    def spread(self, x: Value, lanes: int) -> Value:
        vector = _type(x.dtype, lanes)
        first = self._register(f"insertelement {vector} poison, {_typed(x)}, i64 0")
        shuffle = f"shufflevector {vector} {first}, {vector} poison, <{lanes} x i32> zeroinitializer"
        return self._compute(shuffle, x.dtype, lanes)

    def lane(self, x: Value, number: Value | int) -> Value:
        return self._compute(f"extractelement {_typed(x)}, i64 {number}", x.dtype)

    def shuffle(self, a: Value, b: Value, picks: Sequence[int]) -> Value:
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"
        return self._compute(f"shufflevector {_typed(a)}, {_typed(b)}, {mask}", a.dtype, len(picks))

    def halves(self, x: Value) -> tuple[Value, Value]:
        if x.lanes == 2:
            return self.lane(x, 0), self.lane(x, 1)
        return self.shuffle(x, x, range(x.lanes // 2)), self.shuffle(x, x, range(x.lanes // 2, x.lanes))

    def any(self, x: Value) -> Value:
        return self._call(f"llvm.vector.reduce.or.{_suffix(BOOL, x.lanes)}", [x], BOOL)

    # Memory.

    def can_mask(self, dtype: DType) -> bool:
        """Only AVX-512 has masked moves of narrow elements; without, LLVM would write a branch per lane."""
        return dtype.itemsize >= 4 or self._register_bytes == 64

    def prefetch(self, pointer: Pointer) -> None:
        to_read_into_every_cache = "i32 0", "i32 3", "i32 1"
        self._lines.append(
            self._invocation("llvm.prefetch.p0", [f"ptr {pointer.name}", *to_read_into_every_cache], "void")
        )

    def advance(self, pointer: Pointer, elements: Value) -> str:
        return self._register(f"getelementptr {_type(pointer.stored_as)}, ptr {pointer.name}, {_typed(elements)}")

    def either(self, condition: Value, yes: Pointer, no: Pointer) -> str:
        return self._register(f"select {_typed(condition)}, ptr {yes.name}, ptr {no.name}")

    def retype(self, pointer: Pointer, dtype: DType) -> str:
        return pointer.name

    def load(self, pointer: Pointer, lanes: int, mask: Value | None) -> Value:
        stored, address = pointer.stored_as, f"ptr {pointer.name}"
        if mask is None:
            return self._compute(f"load {_type(stored, lanes)}, {address}, align {stored.itemsize}", stored, lanes)
        args: list[Value | str] = [address, f"i32 {stored.itemsize}", mask, self.constant(0, stored, lanes)]
        return self._call(f"llvm.masked.load.{_suffix(stored, lanes)}.p0", args, stored, lanes)

    def store(self, pointer: Pointer, value: Value, mask: Value | None) -> None:
        address, alignment = f"ptr {pointer.name}", value.dtype.itemsize
        if mask is None:
            self._lines.append(f"store {_typed(value)}, {address}, align {alignment}")
        else:
            name = f"llvm.masked.store.{_suffix(value.dtype, value.lanes)}.p0"
            self._lines.append(self._invocation(name, [value, address, f"i32 {alignment}", mask], "void"))

    def reserve(self, dtype: DType, count: int) -> Pointer:
        return Pointer(self, self._slot(_type(U8 if dtype == BOOL else dtype, count)), dtype)

    def declare(self, first: Value) -> str:
        variable = self._slot(_type(first.dtype, first.lanes))
        self.assign(variable, first)
        return variable

    def read(self, variable: str, model: Value) -> Value:
        return self._compute(f"load {_type(model.dtype, model.lanes)}, ptr {variable}", model.dtype, model.lanes)

    def assign(self, variable: str, value: Value) -> None:
        self._lines.append(f"store {_typed(value)}, ptr {variable}")

    # Control.

    @contextmanager
    def when(self, condition: Value, rarely: bool = False) -> Iterator[None]:
        then, after = self._fresh("b"), self._fresh("b")
        self._lines.append(f"br {_typed(condition)}, label %{then}, label %{after}{_RARELY if rarely else ''}\n{then}:")
        yield
        self._lines.append(f"br label %{after}\n{after}:")

    def branches(self, rare: Value) -> Iterator[bool]:
        usual, unusual, after = self._fresh("b"), self._fresh("b"), self._fresh("b")
        self._lines.append(f"br {_typed(rare)}, label %{unusual}, label %{usual}{_RARELY}\n{usual}:")
        yield False
        self._lines.append(f"br label %{after}\n{unusual}:")
        yield True
        self._lines.append(f"br label %{after}\n{after}:")

    @contextmanager
    def repeat(self) -> Iterator[Variable]:
        body, after = self._fresh("b"), self._fresh("b")
        self._lines.append(f"br label %{body}\n{body}:")
        again = Variable(self.constant(False, BOOL))
        yield again
        self._lines.append(f"br {_typed(again.get())}, label %{body}, label %{after}\n{after}:")

    @contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
        start, stop = self.index(start), self.index(stop)
        counter = Variable(start)
        with self.when(start < stop), self.repeat() as again:
            index = counter.get()
            yield index
            following = self._compute(f"add nsw {_typed(index)}, {step}", I64)
            counter.set(following)
            again.set(following < stop)
