"""Installs the last commit as a user would, into clean environments outside the checkout, and tries each.

For each Python, with the oldest and with the newest dependencies that have wheels for it: the wheel, the sdist and a
git URL each run the README's first example; each feature names its missing extra; and it works once that is there.
"""

from __future__ import annotations

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
VERSIONS = re.findall(r"Python :: (3\.\d+)", " ".join(PROJECT["classifiers"]))
RESOLUTIONS = {"oldest": "lowest-direct", "newest": "highest"}

PROOF = """
import sys, lazyarr
assert lazyarr.__file__.startswith(sys.prefix), lazyarr.__file__
counts = lazyarr.stats()
assert counts.kernels_compiled and counts.kernels_launched and not counts.host_steps, counts
"""
PRELUDE = "import numpy, lazyarr as la\nx = la.arange(6.0).reshape(2, 3)\n"
JOBS = {
    "remote": """
import http.server, threading
la.save("a.npy", x)
with http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler) as server:
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        assert la.load(f"http://127.0.0.1:{server.server_port}/a.npy").sum() == 15
    finally:
        server.shutdown()
""",
    "zarr": """
la.save("a.zarr", x * 2)
assert la.load("a.zarr").sum() == 30
""",
    "dask": """
try:
    from distributed import Client
    client = Client(processes=False, n_workers=1, protocol="tcp", host="127.0.0.1", dashboard_address="127.0.0.1:0")
except ModuleNotFoundError:
    client = object()
la.save("a.npy", x * 2, client=client)
client.close()
assert numpy.load("a.npy").sum() == 30
""",
    "images": """
numpy.save("b.npy", numpy.eye(4, dtype="uint8"))
la.Pipeline(lambda image: image * 2).run("b.npy", "images", suffix=".png")
la.Pipeline(lambda image: image + 1).run("images/b.png", "arrays")
assert numpy.load("arrays/b.npy").sum() == 24
""",
    "viz": """
import os
os.environ["PATH"] = ""  # no `dot`
assert b"<svg" in la.viz.graph(x + 1).pipe("svg")
""",
}
# Whether PoCL works depends on the processor, so this is only tried where it must fail.
NEEDS_POCL = "x.eval(device='opencl')"


def first_example(readme: Path) -> str:
    return re.findall(r"```python\n(.*?)```", readme.read_text(), re.DOTALL)[0]


def names_extra(message: str, extra: str) -> bool:
    return bool(re.search(rf"extra [\[`]{extra}[\]`]", message))


def uv(*arguments: str | Path) -> str:
    return output_of(
        subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], capture_output=True, text=True)
    )


def output_of(done: subprocess.CompletedProcess[str]) -> str:
    if done.returncode:
        sys.exit(f"failed: {' '.join(map(str, done.args))}\n{done.stdout}{done.stderr}")
    return done.stdout


def run(environment: Path, script: str) -> subprocess.CompletedProcess[str]:
    """In an empty folder, with an empty cache, no OpenCL driver and none of the caller's settings."""
    with tempfile.TemporaryDirectory() as folder:
        settings = {name: value for name, value in os.environ.items() if not name.startswith(("LAZYARR_", "OCL_"))}
        settings |= {"LAZYARR_CACHE_DIR": folder, "OCL_ICD_VENDORS": folder}
        command = [environment / "bin" / "python", "-I", "-c", script]
        return subprocess.run(command, cwd=folder, env=settings, capture_output=True, text=True, timeout=600)


def pins(clone: Path, python: str, age: str) -> dict[str, str]:
    options = [f"--resolution={RESOLUTIONS[age]}", "--only-binary=:all:", *(f"--extra={extra}" for extra in JOBS)]
    listed = uv("pip", "compile", clone / "pyproject.toml", "--python", python, "--no-header", *options)
    return dict(re.findall(r"^([\w.-]+)==(\S+)", listed, re.MULTILINE))


def lower_bounds() -> dict[str, str]:
    extras = [each for extra in JOBS for each in PROJECT["optional-dependencies"][extra]]
    return dict(re.findall(r"^([\w-]+)>=([\d.]+)", "\n".join(PROJECT["dependencies"] + extras), re.MULTILINE))


def build(clone: Path, python: str) -> dict[str, str]:
    """The URLs to install from. The core is an extension module, so each Python needs its own wheel."""
    built = Path(tempfile.mkdtemp(dir=clone.parent))
    uv("build", "--python", python, "--out-dir", built, clone)
    (wheel,), (sdist,) = built.glob("*.whl"), built.glob("*.tar.gz")
    return {"wheel": wheel.as_uri(), "sdist": sdist.as_uri(), "git URL": f"git+{clone.as_uri()}"}


def check(clone: Path, sources: dict[str, str], python: str, age: str) -> None:
    version = output_of(subprocess.run([python, "-V"], capture_output=True, text=True)).split()[1]
    chosen, bounds = pins(clone, python, age), lower_bounds()
    print(f"Python {version}, {age}:", ", ".join(f"{name} {chosen[name]}" for name in bounds), flush=True)
    if age == "oldest" and version.startswith(f"{VERSIONS[0]}."):
        for name, bound in bounds.items():
            if not re.fullmatch(rf"{re.escape(bound)}(\.0)*", chosen[name]):
                sys.exit(f"failed: {name} {bound} is admitted, but the oldest that installs is {chosen[name]}")
    constraints, environment = clone.parent / "constraints.txt", clone.parent / "environment"
    constraints.write_text("".join(f"{name}=={pin}\n" for name, pin in chosen.items()))
    install = "pip", "install", "--python", environment, "--constraint", constraints

    for kind, source in sources.items():
        uv("venv", "--clear", "--python", python, environment)
        uv(*install, f"lazyarr @ {source}")
        output_of(run(environment, first_example(clone / "README.md") + PROOF))
        output_of(subprocess.run([environment / "bin" / "lazyarr", "--help"], capture_output=True, text=True))
        print(f"  the {kind} runs the example in a compiled kernel", flush=True)
    for extra, job in (JOBS | {"pocl": NEEDS_POCL}).items():
        if not names_extra(errors := run(environment, PRELUDE + job).stderr, extra):
            sys.exit(f"failed: without the extra {extra}, its feature does not name it\n{errors}")
    uv(*install, f"lazyarr[{','.join(JOBS)}] @ {sources['wheel']}")
    for job in JOBS.values():
        output_of(run(environment, PRELUDE + job))
    print(f"  {', '.join(JOBS)} are named when missing, and work when installed", flush=True)


def pythons_on_path() -> list[str]:
    """The oldest and the newest that start, which a version manager's stubs may not."""
    found = filter(None, (shutil.which(f"python{version}") for version in VERSIONS))
    working = [path for path in found if not subprocess.run([path, "-V"], capture_output=True).returncode]
    return list(dict.fromkeys(working[:1] + working[-1:])) or [sys.executable]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="*", metavar="PYTHON", help="by default, the oldest and newest on the PATH")
    pythons = [shutil.which(each) or parser.error(f"there is no {each}") for each in parser.parse_args().pythons]
    with tempfile.TemporaryDirectory() as folder:
        clone = Path(folder, "clone")
        subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
        for python in pythons or pythons_on_path():
            sources = build(clone, python)
            for age in RESOLUTIONS:
                check(clone, sources, python, age)


if __name__ == "__main__":
    main()
