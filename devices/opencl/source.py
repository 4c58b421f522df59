"""What every OpenCL kernel has around its body.

    kernel void run(words, local ulong *shared, global uchar *workspace, global uchar *buffer0, ...)

Sizes, offsets and scalars are `WORD(0)`, `WORD(1)` and so on. They are passed by value if they fit the device's
limit on arguments, and otherwise in a buffer. A view is a buffer and an offset, never a sub-buffer.
"""

from __future__ import annotations

from collections.abc import Mapping
from importlib.resources import files
from typing import NamedTuple

from lazyarr.devices.opencl.hardware import Limits
from lazyarr.scheduler.operations import BOOL, DType
from lazyarr.scheduler.program import MIN_BUFFERS

POINTER_BYTES = 8
MAX_ARGUMENTS = 255
FIXED_ARGUMENTS = 3


_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}


class Source(NamedTuple):
    text: str
    words_by_value: bool
    options: str = ""  # for the build


def c_type(dtype: DType, lanes: int = 1) -> str:
    """A vector of booleans is one of chars, with -1 for true."""
    if dtype == BOOL and lanes == 1:
        return "bool"
    if dtype.kind == "f":
        element = "float" if dtype.itemsize == 4 else "double"
    else:
        element = "u" * (dtype.kind == "u") + _INTEGERS[dtype.itemsize]
    return element if lanes == 1 else f"{element}{lanes}"


def max_buffers(limits: Limits) -> int:
    buffers = min(limits.argument_bytes // POINTER_BYTES, MAX_ARGUMENTS) - FIXED_ARGUMENTS
    if buffers < MIN_BUFFERS:
        raise RuntimeError(
            f"opencl: a kernel needs {(MIN_BUFFERS + FIXED_ARGUMENTS) * POINTER_BYTES} bytes of arguments, "
            f"but the device takes {limits.argument_bytes} (CL_DEVICE_MAX_PARAMETER_SIZE)"
        )
    return buffers


def kernel_source(body: str, words: int, buffers: int, limits: Limits) -> Source:
    by_value = 8 * words + (FIXED_ARGUMENTS - 1 + buffers) * POINTER_BYTES <= limits.argument_bytes
    lines = ["#pragma OPENCL FP_CONTRACT OFF", '#pragma clang diagnostic ignored "-Weverything"']
    if "double" in body:
        lines.append("#pragma OPENCL EXTENSION cl_khr_fp64 : enable")
    if by_value:
        lines += [f"typedef struct {{ long at[{words}]; }} Words;", "#define WORD(n) words.at[n]"]
    else:
        lines += ["typedef global const long *Words;", "#define WORD(n) words[n]"]
    parameters = ["const Words words", "local ulong *shared", "global uchar *workspace"]
    parameters += [f"global uchar *buffer{number}" for number in range(buffers)]
    return Source("\n".join([*lines, "", f"kernel void run({', '.join(parameters)})", "{", body, "}", ""]), by_value)


def fixed_source(file: str, names: Mapping[str, object], words: int, buffers: int, limits: Limits) -> Source:
    """A body that is written by hand, with a macro for each of the names."""
    definitions = "".join(f"#define {name} {value}\n" for name, value in names.items())
    return kernel_source(definitions + files(__package__).joinpath(file).read_text("utf-8"), words, buffers, limits)
