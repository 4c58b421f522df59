"""Kernels as OpenCL C.

Signed overflow is undefined in C, so integers are added and multiplied as unsigned ones. Memory is read
and written as unsigned integers too, since a result may overwrite an operand of another type.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager

from lazyarr.devices import instruction_sets
from lazyarr.devices.codegen import emit, maths
from lazyarr.devices.codegen.values import F32, I64, U8, U32, Function, Pointer, Value, Variable, integer, on_stack
from lazyarr.devices.opencl import rounding
from lazyarr.devices.opencl.hardware import Limits
from lazyarr.devices.opencl.source import Source, c_type, kernel_source
from lazyarr.scheduler.operations import BOOL, DType

SETTINGS = 3
HEAD_WORDS = 3 + SETTINGS  # start, stop, phase and the settings, which stand before the words of `abi`

_BUILT_INS = {"roundeven": "rint", "smin": "min", "smax": "max", "ctpop": "popcount", "fmuladd": "fma"}
_WRAPPING = "+", "-", "*", "<<"

# A driver's functions need not be exact where NumPy's are: NVIDIA's `pow` has 10 ** 3 below 1000. So kernels have
# lazyarr's own, except where those would need float64.
_WITHOUT_FLOAT64 = maths.EMITTERS | {name: emit.EMITTERS[name] for name in ("power", "fma")}


class CFunction(Function):
    """`slots` says which buffer each access goes to. The meaning of `settings` is up to the shape of loops.

    The workspace starts with 1 + the number of a value that failed, and from its second word that value's operands.
    """

    max_lanes = 16

    def __init__(self, limits: Limits, slots: Mapping[int, int]) -> None:
        self.has_fma = instruction_sets.best().has_fma
        self.emitters = maths.EMITTERS if limits.float64 else _WITHOUT_FLOAT64
        self._limits = limits
        self._slots = slots
        self._lines: list[str] = []
        self._depth = 1
        self._count = 0
        self._words = HEAD_WORDS
        self.start, self.stop, self.phase, *self.settings = (Value(self, f"WORD({n})", I64) for n in range(HEAD_WORDS))
        self.scratch_start = self.index(0)

    def source(self) -> Source:
        return kernel_source("\n".join(self._lines), self._words, len(set(self._slots.values())), self._limits)

    def _write(self, line: str) -> None:
        self._lines.append("    " * self._depth + line)

    def _fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def _compute(self, expression: str, dtype: DType, lanes: int = 1) -> Value:
        name = self._fresh("v")
        self._write(f"const {c_type(dtype, lanes)} {name} = {expression};")
        return Value(self, name, dtype, lanes)

    def _point(self, expression: str, dtype: DType, space: str) -> str:
        name = self._fresh("p")
        self._write(f"{_pointer_type(dtype, space)}const {name} = {expression};")
        return name

    @contextmanager
    def _block(self, opening: str, closing: str = "}") -> Iterator[None]:
        self._write(f"{opening} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self._write(closing)

    # Work-items.

    def work_item(self, query: str) -> Value:
        return self._compute(f"get_{query}(0)", I64)

    def forbid_unrolling(self) -> None:
        """Of the loop that follows."""
        self._write("#pragma unroll 1")

    def barrier(self) -> None:
        self._write("barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);")

    def atomic(self, name: str, pointer: Pointer, *args: Value) -> Value:
        return self._compute(f"atomic_{name}({pointer.name}, {', '.join(map(str, args))})", U32)

    # Arguments.

    def word(self, number: int) -> Value:
        self._words = max(self._words, HEAD_WORDS + number + 1)
        return Value(self, f"WORD({HEAD_WORDS + number})", I64)

    def buffer(self, access: int | None, word: Value, dtype: DType) -> Pointer:
        start = "workspace" if access is None else f"buffer{self._slots[access]}"
        return Pointer(
            self, self._point(f"({_pointer_type(dtype, 'global')})({start} + {word})", dtype, "global"), dtype
        )

    def scratch(self, word: Value, dtype: DType) -> Pointer:
        return self.buffer(None, self.scratch_start + word, dtype)

    def report(self, number: int, operands: Sequence[Value]) -> None:
        first = self.buffer(None, self.index(0), U32)
        with self.when(self.atomic("cmpxchg", first, self.constant(0, U32), self.constant(1 + number, U32)).eq(0)):
            for position, operand in enumerate(operands, 1):
                (first.of(I64) + position).store(operand)

    # Values.

    def constant(self, number: float, dtype: DType, lanes: int = 1) -> Value:
        if dtype == BOOL:
            text = "-1" if number else "0"
        elif dtype.kind != "f":
            unsigned = int(number) % (1 << 8 * dtype.itemsize)
            text = str(unsigned) if unsigned < 1 << 31 else f"{unsigned:#x}UL"
        elif math.isfinite(number):
            text = float(dtype.type(number)).hex() + "f" * (dtype == F32)
        else:
            text = "NAN" if math.isnan(number) else "INFINITY" if number > 0 else "-INFINITY"
        scalar = f"({'char' if dtype == BOOL and lanes > 1 else c_type(dtype)}){text}"
        return Value(self, scalar if lanes == 1 else f"(({c_type(dtype, lanes)})({scalar}))", dtype, lanes)

    def binary(self, symbol: str, a: Value, b: Value) -> Value:
        dtype, lanes = a.dtype, a.lanes
        if symbol == "/" and self._rounds_badly(a):
            return rounding.quotient(a, b, self._rough_quotient)
        if symbol not in _WRAPPING or a.is_float:
            return self._compute(f"{a} {symbol} {b}", dtype, lanes)
        if lanes == 1:
            unsigned = "ulong" if dtype.itemsize == 8 else "uint"  # anything narrower would become a signed int
            return self._compute(f"({unsigned}){a} {symbol} ({unsigned}){b}", dtype)
        unsigned = c_type(integer("u", dtype), lanes)
        return self._compute(f"as_{c_type(dtype, lanes)}(as_{unsigned}({a}) {symbol} as_{unsigned}({b}))", dtype, lanes)

    def _rounds_badly(self, x: Value) -> bool:
        return x.dtype == F32 and not self._limits.exact_division

    def _rough_quotient(self, a: Value, b: Value) -> Value:
        return self._compute(f"{a} / {b}", a.dtype, a.lanes)

    def compare(self, symbol: str, a: Value, b: Value) -> Value:
        if a.dtype == BOOL:
            a, b = a.to(U8), b.to(U8)
        test = f"{a} {symbol} {b}"
        return self._compute(test if a.lanes == 1 else self._converted(test, BOOL, a.lanes), BOOL, a.lanes)

    def negate(self, x: Value) -> Value:
        return self._compute(f"-{x}", x.dtype, x.lanes)

    def select(self, condition: Value, yes: Value, no: Value) -> Value:
        mask = condition.name
        if yes.lanes > 1:
            mask = self._converted(mask, integer("i", yes.dtype), yes.lanes)
        return self._compute(f"{mask} ? {yes} : {no}", yes.dtype, yes.lanes)

    def convert(self, x: Value, dtype: DType) -> Value:
        if x.lanes == 1:
            return self._compute(x.name, dtype)
        return self._compute(self._converted(f"-{x}" if x.dtype == BOOL else x.name, dtype, x.lanes), dtype, x.lanes)

    def _converted(self, vector: str, dtype: DType, lanes: int) -> str:
        return f"convert_{c_type(dtype, lanes)}({vector})"

    def reinterpret(self, x: Value, dtype: DType) -> Value:
        return self._compute(f"as_{c_type(dtype, x.lanes)}({x})", dtype, x.lanes)

    def intrinsic(self, name: str, args: Sequence[Value]) -> Value:
        if name == "sqrt" and self._rounds_badly(args[0]):
            return rounding.root(args[0], lambda x: self.library(name, [x]), self._rough_quotient)
        if name == "fshl":  # of a word with itself
            return self.library("rotate", args[1:])
        if name == "bswap":  # which OpenCL lacks: exchange neighbouring bytes, then pairs of them, and so on
            x, bits = args[0], 8 * args[0].dtype.itemsize
            for shift in (8, 16)[: x.dtype.itemsize // 4]:
                lower_halves = ((1 << bits) - 1) // ((1 << shift) + 1)
                x = (x & lower_halves) << shift | x >> shift & lower_halves
            return self.intrinsic("fshl", [x, x, x.like(bits // 2)])
        if name == "abs":  # whose result is unsigned
            return self._compute(f"abs({args[0]})", integer("u", args[0].dtype), args[0].lanes).bits_as(args[0].dtype)
        return self.library(_BUILT_INS.get(name, name), args)

    def library(self, name: str, args: Sequence[Value]) -> Value:
        return self._compute(f"{name}({', '.join(map(str, args))})", args[0].dtype, args[0].lanes)

    # Vectors.

    def vector(self, elements: Sequence[Value]) -> Value:
        dtype, lanes = elements[0].dtype, len(elements)
        return self._compute(f"({c_type(dtype, lanes)})({', '.join(map(str, elements))})", dtype, lanes)

    def spread(self, x: Value, lanes: int) -> Value:
        element = f"(char)-{x}" if x.dtype == BOOL else x.name
        return self._compute(f"({c_type(x.dtype, lanes)})({element})", x.dtype, lanes)

    def lane(self, x: Value, number: Value | int) -> Value:
        if isinstance(number, Value):
            return (on_stack(x) + number).load()
        return self._compute(f"{x}.s{number:x}", x.dtype)

    def halves(self, x: Value) -> tuple[Value, Value]:
        return self._compute(f"{x}.lo", x.dtype, x.lanes // 2), self._compute(f"{x}.hi", x.dtype, x.lanes // 2)

    def any(self, x: Value) -> Value:
        return self._compute(f"any({x})", BOOL)

    # Memory.

    def advance(self, pointer: Pointer, elements: Value) -> str:
        return self._point(f"{pointer.name} + {elements}", pointer.dtype, pointer.space)

    def either(self, condition: Value, yes: Pointer, no: Pointer) -> str:
        return self._point(f"{condition} ? {yes.name} : {no.name}", yes.dtype, yes.space)

    def retype(self, pointer: Pointer, dtype: DType) -> str:
        if dtype.itemsize == pointer.dtype.itemsize:
            return pointer.name
        return self._point(f"({_pointer_type(dtype, pointer.space)}){pointer.name}", dtype, pointer.space)

    def load(self, pointer: Pointer, lanes: int, mask: Value | None) -> Value:
        bits = f"*{pointer.name}" if lanes == 1 else self._vector_load(pointer, lanes)
        return self._compute(f"as_{c_type(pointer.stored_as, lanes)}({bits})", pointer.stored_as, lanes)

    def store(self, pointer: Pointer, value: Value, mask: Value | None) -> None:
        bits = f"as_{c_type(integer('u', value.dtype), value.lanes)}({value})"
        statement = f"*{pointer.name} = {bits}" if value.lanes == 1 else self._vector_store(pointer, value.lanes, bits)
        self._write(f"{statement};")

    def _vector_load(self, pointer: Pointer, lanes: int) -> str:
        return f"vload{lanes}(0, {pointer.name})"

    def _vector_store(self, pointer: Pointer, lanes: int, bits: str) -> str:
        return f"vstore{lanes}({bits}, 0, {pointer.name})"

    def reserve(self, dtype: DType, count: int) -> Pointer:
        name = self._fresh("a")
        self._write(f"{c_type(integer('u', dtype))} {name}[{count}];")
        return Pointer(self, name, dtype, "private")

    def declare(self, first: Value) -> str:
        name = self._fresh("x")
        self._write(f"{c_type(first.dtype, first.lanes)} {name} = {first};")
        return name

    def read(self, variable: str, model: Value) -> Value:
        return self._compute(variable, model.dtype, model.lanes)

    def assign(self, variable: str, value: Value) -> None:
        self._write(f"{variable} = {value};")

    # Control.

    def when(self, condition: Value, rarely: bool = False) -> AbstractContextManager[None]:
        return self._block(f"if ({condition})")

    def branches(self, rare: Value) -> Iterator[bool]:
        with self._block(f"if (!{rare})"):
            yield False
        with self._block("else"):
            yield True

    @contextmanager
    def repeat(self) -> Iterator[Variable]:
        again = Variable(self.constant(False, BOOL))
        with self._block("for (;;)"):
            yield again
            self._write(f"if (!{again.get()}) break;")

    @contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
        index = self._fresh("i")
        with self._block(f"for (long {index} = {start}; {index} < {stop}; {index} += {step})"):
            yield Value(self, index, I64)


def _pointer_type(dtype: DType, space: str) -> str:
    return f"{space} {c_type(integer('u', dtype))} *"
