"""64-bit Arm Linux, under QEMU."""

import os
import shlex
from pathlib import Path

from emulated.recipe import PYTHON, Recipe


class Arm(Recipe):
    programs = ("qemu-aarch64-static", "qemu-user-static"), ("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu")
    conda_platform = "linux-aarch64"
    conda_packages = "sysroot_linux-aarch64=2.28", "libstdcxx"
    wheel_platforms = "manylinux_2_28_aarch64", "manylinux_2_27_aarch64", "manylinux2014_aarch64"
    site_packages = f"lib/python{PYTHON}/site-packages"
    core = "compiled.so"
    most_cases = 4

    @property
    def sysroot(self) -> Path:
        return self.prefix / "aarch64-conda-linux-gnu" / "sysroot"

    def prepare(self) -> None:
        """Python takes the script for `sys.executable`, so its children start under QEMU too."""
        (script,) = self.python()
        qemu = "qemu-aarch64-static", "-cpu", "neoverse-n1", "-L", self.sysroot, "-0", script
        command = *qemu, "-E", f"LD_LIBRARY_PATH={self.prefix / 'lib'}", self.prefix / "bin" / f"python{PYTHON}"
        script.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
        script.chmod(0o755)

    def environment(self, import_path: Path, bytecode: Path) -> dict[str, str]:
        """The oracle of the maths functions, a float of 128 bits, is software that QEMU then emulates."""
        return super().environment(import_path, bytecode) | {"SWEEP_POINTS": os.environ.get("SWEEP_POINTS", "1000")}

    def python(self) -> list[Path]:
        return [self.prefix / "bin" / "python-under-qemu"]

    def compiler(self, inputs: list[str | Path]) -> list[str | Path]:
        """With no libraries, as an extension finds all in the process: the compiler's own glibc may be newer."""
        headers = self.prefix / "include" / f"python{PYTHON}"
        options = "-shared", "-fPIC", "-nostdlib", "-nostdinc", "-iwithprefix", "include"
        return ["aarch64-linux-gnu-gcc", *options, f"-I{self.sysroot}/usr/include", f"-I{headers}", *inputs, "-lgcc"]
