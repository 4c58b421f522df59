"""The vector instructions that kernels use. They follow NumPy's, so `NPY_DISABLE_CPU_FEATURES` masks both."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import NamedTuple


class InstructionSet(NamedTuple):
    name: str
    architectures: tuple[str, ...]
    register_bytes: int
    features: dict[str, str]  # LLVM's names, by NumPy's
    levels: tuple[str, ...] = ()  # from 2.4, NumPy masks these and leaves their features on
    has_fma: bool = True


_AVX2 = {"AVX": "avx", "AVX2": "avx2", "FMA3": "fma"}
_AVX512 = _AVX2 | {name: name.lower() for name in ("AVX512F", "AVX512BW", "AVX512DQ", "AVX512VL")}

INSTRUCTION_SETS = (
    InstructionSet("avx512", ("x86_64",), 64, _AVX512, ("X86_V3", "X86_V4")),
    InstructionSet("avx2", ("x86_64",), 32, _AVX2, ("X86_V3",)),
    InstructionSet("neon", ("aarch64", "arm64"), 16, {"ASIMD": "neon"}),
)


@cache
def usable() -> list[InstructionSet]:
    """Those of this processor, the best first."""
    has = _features()
    return [
        each
        for each in INSTRUCTION_SETS
        if all(map(has.get, each.features)) and all(has.get(level, True) for level in each.levels)
    ]


def best() -> InstructionSet:
    """Or else a baseline. That of x86-64 has no fused multiply-add, and many virtual machines present no more."""
    return next(iter(usable()), InstructionSet("baseline", (), 16, {}, has_fma=not _features()["SSE2"]))


def unused_features(architecture: str) -> list[str]:
    """By LLVM's names."""
    known = {name for each in INSTRUCTION_SETS if architecture in each.architectures for name in each.features.values()}
    return sorted(known.difference(best().features.values()))


def _features() -> dict[str, bool]:
    features: dict[str, bool] = import_module("numpy._core._multiarray_umath").__cpu_features__
    return features
