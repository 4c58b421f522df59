"""Vector code for PoCL on a processor, in Clang's own terms.

PoCL's library of built-in functions is compiled for a family of processors, and where that is not the very
processor, LLVM inlines none of it. Even `vload8` is then a call.

Four fifths of a build would go into parsing the header of all built-ins, so a kernel declares the few that it calls.
"""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence

import numpy

from lazyarr.devices.codegen.values import F32, Pointer, Value, integer, where
from lazyarr.devices.opencl.c import CFunction
from lazyarr.devices.opencl.hardware import Limits
from lazyarr.devices.opencl.source import Source, c_type
from lazyarr.scheduler.operations import DType

_FOR_EACH_LANE = {"roundeven": "rint"} | {
    name: name for name in ("fma", "sqrt", "floor", "ceil", "trunc", "fabs", "copysign")
}

_WITHOUT_HEADER = " -D_OPENCL_H_"  # the guard of Clang's opencl-c.h


class PoCLFunction(CFunction):
    def __init__(self, limits: Limits, slots: Mapping[int, int]) -> None:
        super().__init__(limits, slots)
        self._declarations = {
            *(_declaration("size_t", f"get_{query}_id", "uint") for query in ("local", "global")),
            "uint __attribute__((overloadable)) atomic_cmpxchg(volatile global uint *, uint, uint);",
        }
        # Never taken, as a group is one work-item. PoCL puts barriers into loops that it is sure every item
        # enters, and 7.1 then miscompiles some: a chunk's sum is stored in its neighbour's place.
        self._write("if (get_local_id(0)) return;")

    def source(self) -> Source:
        source = super().source()
        text = source.text.replace("\nkernel void", "\n".join([*sorted(self._declarations), "\nkernel void"]), 1)
        return source._replace(text=text, options=_WITHOUT_HEADER)

    def library(self, name: str, args: Sequence[Value]) -> Value:
        if not name.startswith("__builtin"):
            types = [c_type(arg.dtype, arg.lanes) for arg in args]
            self._declarations.add(_declaration(types[0], name, ", ".join(types)))
        return super().library(name, args)

    def intrinsic(self, name: str, args: Sequence[Value]) -> Value:
        first = args[0]
        if name == "fmuladd":
            contracted = '({{ _Pragma("OPENCL FP_CONTRACT ON") {} * {} + {}; }})'
            return self._compute(contracted.format(*args), first.dtype, first.lanes)
        if name in ("smin", "smax"):
            return where(first < args[1] if name == "smin" else first > args[1], *args)
        if name == "fshl":
            return first << args[2] | first >> 8 * first.dtype.itemsize - args[2]
        if name == "abs":
            return where(first < 0, -first, first)
        if name not in _FOR_EACH_LANE or (name == "sqrt" and self._rounds_badly(first)):
            return super().intrinsic(name, args)
        built_in = f"__builtin_{_FOR_EACH_LANE[name]}{'f' * (first.dtype == F32)}"
        if first.lanes == 1:
            return self.library(built_in, args)
        calls = (f"{built_in}({', '.join(f'{arg}.s{lane:x}' for arg in args)})" for lane in range(first.lanes))
        return self._compute(f"({c_type(first.dtype, first.lanes)})({', '.join(calls)})", first.dtype, first.lanes)

    def any(self, x: Value) -> Value:
        while x.lanes > 8:
            x = operator.or_(*self.halves(x))
        return self._compute(f"as_{c_type(numpy.dtype(f'u{x.lanes}'))}({x}) != 0", x.dtype)

    def _converted(self, vector: str, dtype: DType, lanes: int) -> str:
        return f"__builtin_convertvector({vector}, {c_type(dtype, lanes)})"

    def _vector_at(self, pointer: Pointer, lanes: int) -> str:
        bits = c_type(integer("u", pointer.dtype), lanes)
        return f"(({pointer.space} struct __attribute__((packed)) {{ {bits} all; }} *){pointer.name})->all"

    def _vector_load(self, pointer: Pointer, lanes: int) -> str:
        return self._vector_at(pointer, lanes)

    def _vector_store(self, pointer: Pointer, lanes: int, bits: str) -> str:
        return f"{self._vector_at(pointer, lanes)} = {bits}"


def _declaration(result: str, name: str, parameters: str) -> str:
    return f"{result} __attribute__((overloadable, const)) {name}({parameters});"
