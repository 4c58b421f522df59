"""64-bit Windows, under Wine, with Microsoft's own C library."""

import os
import subprocess
from pathlib import Path, PureWindowsPath

from emulated.recipe import PYTHON, Recipe


class Windows(Recipe):
    programs = ("wine", "wine and wine64"), ("x86_64-w64-mingw32-gcc", "gcc-mingw-w64-x86-64")
    conda_platform = "win-64"
    wheel_platforms = ("win_amd64",)
    wheels = "colorama", "tzdata"
    site_packages = "Lib/site-packages"
    core = "compiled.pyd"

    def prepare(self) -> None:
        (self.prefix / "DLLs" / "_wmi.pyd").unlink()  # which Wine cannot serve
        subprocess.run(["wine", "winecfg", "-v", "win10"], env=os.environ | self._for_wine(), check=True)

    def python(self) -> list[str | Path]:
        """Through a pipe, since Wine gives Python invalid handles for output that goes to a file."""
        return ["bash", "-o", "pipefail", "-c", 'wine "$0" "$@" </dev/null 2>&1 | cat', self.prefix / "python.exe"]

    def compiler(self, inputs: list[str | Path]) -> list[str | Path]:
        """Against the C library that NumPy calls. mingw-w64 would take an older one, and maths of its own."""
        options = "-shared", "-D_UCRT", "-nostdlib", f"-I{self.prefix / 'include'}"
        own = (self.prefix / name for name in (f"python{PYTHON.replace('.', '')}.dll", "ucrtbase.dll"))
        libraries = *own, "-lgcc", "-lkernel32", "-Wl,--entry=0"
        return ["x86_64-w64-mingw32-gcc", *options, *inputs, *(() if "-c" in inputs else libraries)]

    def environment(self, import_path: Path, bytecode: Path) -> dict[str, str]:
        paths = {"PYTHONPATH": [import_path, Path(__file__).with_name("wine")], "PYTHONPYCACHEPREFIX": [bytecode]}
        lists = {name: ";".join(str(PureWindowsPath("Z:", each)) for each in own) for name, own in paths.items()}
        return lists | self._for_wine()

    def _for_wine(self) -> dict[str, str]:
        """It is kept from offering to download .NET and a browser, and from starting programs that hold pipes open."""
        libraries = "mscoree,mshtml,winemenubuilder.exe,winedbg.exe,explorer.exe=;ucrtbase=n,b"
        return {"WINEPREFIX": str(self.prefix / "wine"), "WINEDEBUG": "-all", "WINEDLLOVERRIDES": libraries}
