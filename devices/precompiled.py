"""Which inner loops are compiled as the package is built, so that a first `exp` needs no compiler."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy

from lazyarr.scheduler.operations import OPERATIONS, DType, part_dtype
from lazyarr.scheduler.primitives import Map

_OF_COMPLEX = frozenset({"multiply", "square", "divide", "absolute", "sqrt", "exp", "cube", "fourth_power"})


class Signature(NamedTuple):
    """Of one operation on a line of elements. An operand that is not `varying` is a single number."""

    op: Map
    operands: tuple[DType, ...]
    varying: tuple[bool, ...]
    result: DType

    def symbol(self, instruction_set: str) -> str:
        operands = [dtype.char + "s" * varies for dtype, varies in zip(self.operands, self.varying, strict=True)]
        return "_".join([instruction_set, self.op.name, *operands, self.result.char])


class InstructionSet(NamedTuple):
    """Each has fused multiply-adds, and so gives the bits that a kernel gives on such a processor."""

    name: str
    architectures: tuple[str, ...]
    register_bytes: int
    features: dict[str, str]  # LLVM's names, by NumPy's


_AVX2 = {"AVX2": "avx2", "FMA3": "fma"}
_AVX512 = _AVX2 | {name: name.lower() for name in ("AVX512F", "AVX512BW", "AVX512DQ", "AVX512VL")}

INSTRUCTION_SETS = (
    InstructionSet("avx512", ("x86_64",), 64, _AVX512),
    InstructionSet("avx2", ("x86_64",), 32, _AVX2),
    InstructionSet("neon", ("aarch64", "arm64"), 16, {"ASIMD": "neon"}),
)


def usable() -> list[str]:
    """The instruction sets of this processor, the best first."""
    from numpy._core._multiarray_umath import __cpu_features__ as has

    return [each.name for each in INSTRUCTION_SETS if all(map(has.get, each.features))]


def signatures() -> Iterator[Signature]:
    for (name, row), dtype in product(OPERATIONS.items(), map(numpy.dtype, "fdFD")):
        if row.is_inexact(dtype) and (dtype.kind == "f" or name in _OF_COMPLEX):
            count, result = getattr(row.reference, "nin", 1), part_dtype(dtype) if name == "absolute" else dtype
            for varying in filter(any, product((True, False), repeat=count)):
                yield Signature(Map(name), (dtype,) * count, varying, result)
