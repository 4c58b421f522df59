"""What machine code calls outside itself. LLVM would leave a missing function as a jump to nowhere."""

from __future__ import annotations

import ctypes
import struct
import sys
from collections.abc import Iterator
from typing import Any

import llvmlite.binding as llvm

C_LIBRARY = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)

# Microsoft's C library has these only in its headers. A double holds any result of the second that a float can.
_NOT_ON_WINDOWS = {
    "hypotf": """
        declare float @_hypotf(float, float)
        define float @hypotf(float %x, float %y) nounwind {
            %size = call float @_hypotf(float %x, float %y)
            ret float %size
        }""",
    "ldexpf": """
        declare double @ldexp(double, i32)
        define float @ldexpf(float %x, i32 %exponent) nounwind {
            %wide = fpext float %x to double
            %scaled = call double @ldexp(double %wide, i32 %exponent)
            %narrow = fptrunc double %scaled to float
            ret float %narrow
        }""",
}

_ELF_SYMBOLS, _MACH_O_SYMBOLS = 2, 2  # the type of a section, and of a load command


def supply(module: Any, context: Any = None) -> None:
    """Define what the C library of the module's target lacks."""
    if "windows" in module.triple:
        for name in _NOT_ON_WINDOWS.keys() & {each.name for each in module.functions if each.is_declaration}:
            module.link_in(llvm.parse_assembly(_NOT_ON_WINDOWS[name], context))
            module.get_function(name).linkage = "internal"


def bind(code: bytes) -> None:
    """The C library comes first, since on Windows older ones in the process have the same names."""
    for name in undefined(code):
        if hasattr(C_LIBRARY, name):
            llvm.add_symbol(name, ctypes.cast(C_LIBRARY[name], ctypes.c_void_p).value)
        elif not llvm.address_of_symbol(name) and name != "_GLOBAL_OFFSET_TABLE_":
            raise RuntimeError(f"a kernel calls {name}, which this system lacks; LAZYARR_DEVICE=numpy needs no kernels")


def undefined(code: bytes) -> list[str]:
    """By their names in C. LLVM loads Mach-O objects on macOS, and elsewhere ELF, also on Windows."""
    starts = _in_elf(code) if code.startswith(b"\x7fELF") else _in_mach_o(code)
    return [code[start : code.index(0, start)].decode() for start in starts]


def _in_elf(code: bytes) -> Iterator[int]:
    """Where each name starts."""
    first, count = struct.unpack_from("<Q12xH", code, 40)
    sections = [struct.unpack_from("<4xI16xQQI", code, first + 64 * number) for number in range(count)]
    for kind, start, size, names in sections:
        if kind == _ELF_SYMBOLS:
            symbols = struct.iter_unpack("<I2xH16x", code[start : start + size])
            yield from (sections[names][1] + name for name, section in symbols if name and not section)


def _in_mach_o(code: bytes) -> Iterator[int]:
    """Where each name starts, after its underscore."""
    (commands,), place = struct.unpack_from("<I", code, 16), 32
    for _ in range(commands):
        kind, size = struct.unpack_from("<II", code, place)
        if kind == _MACH_O_SYMBOLS:
            start, count, names = struct.unpack_from("<III", code, place + 8)
            symbols = struct.iter_unpack("<IxB10x", code[start : start + 16 * count])
            yield from (names + name + 1 for name, section in symbols if not section)
        place += size
