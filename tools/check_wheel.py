"""Builds the last commit's Linux wheel into dist/, has auditwheel check and tag it, and runs it without a compiler."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from check_installs import PROOF, ROOT, first_example, output_of, run, uv

NO_TOOLS = """
import shutil
assert not [name for name in ("cc", "gcc", "clang", "as", "ld") if shutil.which(name)]
"""
DEMO = "import runpy; runpy.run_path({!r}, run_name='__main__')"


def auditwheel(*arguments: str | Path) -> str:
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])  # for patchelf
    command = [sys.executable, "-m", "auditwheel", *arguments]
    return output_of(subprocess.run(command, env=os.environ | {"PATH": path}, capture_output=True, text=True))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        clone, built, repaired, environment = (Path(folder, name) for name in ("clone", "built", "repaired", "env"))
        subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
        uv("build", "--python", sys.executable, "--out-dir", built, clone)
        (wheel,) = built.glob("*.whl")
        print(auditwheel("show", wheel), flush=True)
        auditwheel("repair", "--wheel-dir", repaired, wheel)
        (wheel,) = repaired.glob("*manylinux*.whl")

        uv("venv", "--python", sys.executable, environment)
        os.environ["PATH"] = str(environment / "bin")
        uv("pip", "install", "--python", environment, "--only-binary=:all:", f"{wheel}[demo]")
        for job in first_example(clone / "README.md"), DEMO.format(str(clone / "examples" / "photograph.py")):
            print(output_of(run(environment, NO_TOOLS + job + PROOF)), end="", flush=True)

        kept = ROOT / "dist" / wheel.name
        kept.parent.mkdir(exist_ok=True)
        kept.write_bytes(wheel.read_bytes())
        print(f"\n{kept} runs the README's example and the demo in kernels, with no compiler or linker.")


if __name__ == "__main__":
    main()
