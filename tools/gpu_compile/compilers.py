"""Three vendors' offline compilers, and what each says that a kernel needs."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

MAX_REGISTERS = 128  # with more, only one work-group of 256 fits a multiprocessor of NVIDIA's

CLANG = "clang-19 -x cl -cl-std=CL1.2 -O3 -w -cl-fp32-correctly-rounded-divide-sqrt -S kernel.cl"
LIBCLC = "/usr/lib/clc/nvptx64--nvidiacl.bc"
ROCM = "/usr/lib/x86_64-linux-gnu/amdgcn/bitcode"


class Usage(NamedTuple):
    """Spills are in the compiler's own unit. The stack is private memory that is not in registers, in bytes."""

    registers: int
    spills: int
    stack: int

    @property
    def is_too_much(self):
        return self.spills > 0 or self.registers > MAX_REGISTERS


def _number(pattern, report):
    if not (found := re.search(pattern, report)):
        raise ValueError(f"the compiler's report has nothing like {pattern!r}:\n{report[-2000:]}")
    return int(found[1])


def read_nvidia(report):
    """A function that was not inlined has a line of its own."""
    registers = _number(r"Used (\d+) registers", report)
    _number(r"(\d+) bytes spill stores", report)
    spills, stack = (sum(map(int, re.findall(rf"(\d+) bytes {what}", report))) for what in ("spill stores", "stack"))
    return Usage(registers, spills, stack)


def read_amd(report):
    """Scalar registers overflow into lanes of vector ones, so they are among those, and reach no memory."""
    fields = "vgpr_count", "vgpr_spill_count", "private_segment_fixed_size"
    return Usage(*(_number(rf"\.{field}: +(\d+)", report) for field in fields))


def read_intel(report):
    """A thread always has 128 registers, which its work-items share. The compiler gives it fewer items to fit."""
    spills = sum(map(int, re.findall(r"spilled around (\d+)", report)))
    buffers = re.findall(r"type: +(?:scratch|global)\s+usage: +\w+\s+size: +(\d+)", report)
    items = _number(r"simd_size: +(\d+)", report)
    return Usage(_number(r"grf_count: +(\d+)", report), spills, sum(map(int, buffers)) // items)


class Compiler(NamedTuple):
    """`needs` has the source of each program or file. `limits` are those of a device that it compiles for."""

    needs: dict[str, str]
    commands: list[str]
    read: Callable[[str], Usage]
    limits: dict[str, object]

    def missing(self):
        absent = (name for name in self.needs if not (Path(name).is_absolute() and Path(name).exists()))
        return [f"{name} is missing: install {self.needs[name]}" for name in absent if not shutil.which(name)]

    def usage(self, text):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "kernel.cl").write_text(text)
            report = "".join(_output(command, folder) for command in self.commands)
            return self.read(report + "".join(each.read_text("latin-1") for each in Path(folder).glob("built")))


def _output(command, folder):
    done = subprocess.run(command.split(), cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise RuntimeError(f"`{command}` failed:\n{done.stdout[-2000:]}")
    return done.stdout


COMPILERS = {
    "nvidia": Compiler(
        {"clang-19": "Debian's clang-19", LIBCLC: "Debian's libclc-19", "ptxas": "PyPI's nvidia-cuda-nvcc-cu12"},
        [
            f"{CLANG} -target nvptx64--nvidiacl -march=sm_80 -nocudalib -Xclang -mlink-builtin-bitcode -Xclang {LIBCLC}"
            " -o kernel.ptx",
            "ptxas -arch=sm_90 -v kernel.ptx",
        ],
        read_nvidia,
        {"float64": True, "exact_division": True, "local_bytes": 48 << 10, "compute_units": 132},
    ),
    "amd": Compiler(
        {"clang-19": "Debian's clang-19", ROCM: "Debian's rocm-device-libs"},
        [f"{CLANG} -target amdgcn-amd-amdhsa -mcpu=gfx1030 -mcode-object-version=4 --rocm-device-lib-path={ROCM} -o -"],
        read_amd,
        {"float64": True, "exact_division": True, "local_bytes": 64 << 10, "compute_units": 40},
    ),
    "intel": Compiler(
        {"ocloc": "Debian's intel-opencl-icd"},
        ["ocloc compile -file kernel.cl -device tgllp --format zebin -output built -output_no_suffix"],
        read_intel,
        {"float64": False, "exact_division": False, "local_bytes": 64 << 10, "compute_units": 96},
    ),
}
