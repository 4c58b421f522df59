"""Fetches a platform's Python and wheels, and builds a copy of the checkout for it. All is kept in its cache."""

import hashlib
import os
import shutil
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from configparser import ConfigParser
from contextlib import chdir
from pathlib import Path

import setuptools  # noqa: F401  (it supplies distutils)

from distutils.core import run_setup  # isort: skip

from emulated.recipe import PYTHON, Recipe

ROOT = Path(__file__).resolve().parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
FOR_TESTS = """
    pytest pytest-xdist hypothesis mpmath scipy pandas xarray dask zarr h5py pillow tifffile netpbmfile imagecodecs
    imageio scikit-image
"""
COPIED = "lazyarr", "lazyarr_xarray.py", "tests", "examples", "benchmarks", "tools", "pyproject.toml"

# As setup.py does it, but by the platform's own Python, whose LLVM and NumPy decide what the loops are.
WRITE_LOOPS = """
import pathlib, sys, types
sys.modules["lazyarr"] = types.ModuleType("lazyarr")
sys.modules["lazyarr"].__path__ = ["lazyarr"]
from lazyarr.devices.cpu.inner_loops import write_precompiled
write_precompiled(pathlib.Path("loops.o"))
"""


def call(*command: str | Path, **options) -> None:
    if subprocess.run(command, **options).returncode:
        sys.exit(f"failed: {' '.join(map(str, command))}")


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def fetch(recipe: Recipe) -> None:
    packages = f"python={PYTHON}", *recipe.conda_packages
    wheels = *PROJECT["dependencies"], *FOR_TESTS.split(), *recipe.wheels
    done = recipe.prefix / f"fetched-{digest(packages, wheels)}"
    if done.exists():
        return
    if not shutil.which("micromamba"):
        sys.exit("micromamba is needed to fetch the platform's Python: https://mamba.readthedocs.io")
    print(f"Fetching Python {PYTHON} and wheels into {recipe.prefix}", flush=True)
    shutil.rmtree(recipe.prefix, ignore_errors=True)
    conda = "--platform", recipe.conda_platform, "--channel", "conda-forge", "--no-pyc", "--prefix", recipe.prefix
    call("micromamba", "create", "--yes", "--quiet", *conda, *packages)
    pip = "--no-compile", "--only-binary=:all:", f"--python-version={PYTHON}", "--upgrade", "--no-warn-conflicts"
    platforms = [f"--platform={each}" for each in recipe.wheel_platforms]
    target = recipe.prefix / recipe.site_packages
    call(sys.executable, "-m", "pip", "install", "--quiet", *pip, *platforms, "--target", target, *wheels)
    recipe.prepare()
    done.touch()


class Copy:
    """Of the checkout, with its links as folders and a core for the platform."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.kept = recipe, recipe.home / f"checkout-{digest(str(ROOT))}"
        self.root = self.kept / "copy"
        shutil.rmtree(self.root, ignore_errors=True)
        self.root.mkdir(parents=True)
        for name in COPIED:
            if (ROOT / name).is_dir():
                shutil.copytree(ROOT / name, self.root / name, ignore=shutil.ignore_patterns("__pycache__", "*.so"))
            else:
                shutil.copy2(ROOT / name, self.root)
        self._write_metadata()
        shutil.copy(self._core(), self.root / "lazyarr" / "core" / recipe.core)

    def python(self, *arguments: str) -> int:
        """Bytecode outlives the copy, as an emulator is slow to make it."""
        settings = {"PYTHONDONTWRITEBYTECODE": "", "OPENBLAS_NUM_THREADS": "1"}
        settings |= self.recipe.environment(self.root, self.recipe.home / "bytecode")
        return subprocess.run([*self.recipe.python(), *arguments], cwd=self.root, env=os.environ | settings).returncode

    def _write_metadata(self) -> None:
        """As an installation has it, so that xarray finds its chunk manager."""
        (folder := self.root / f"lazyarr-{PROJECT['version']}.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: lazyarr\nVersion: {PROJECT['version']}\n")
        points = ConfigParser()
        points.read_dict(PROJECT["entry-points"])
        with (folder / "entry_points.txt").open("w") as file:
            points.write(file)

    def _core(self) -> Path:
        """setup.py says what it is made of, and with which options."""
        with chdir(ROOT):
            (extension,) = run_setup("setup.py", ["--quiet"], stop_after="init").ext_modules
        (source,) = (ROOT / each for each in extension.sources)
        headers = self.recipe.prefix / self.recipe.site_packages / "numpy" / "_core" / "include"
        options = [*extension.extra_compile_args, *(f"-D{name}={value}" for name, value in extension.define_macros)]
        options += "-DNDEBUG", "-fwrapv", f"-I{headers}", f"-I{ROOT / 'lazyarr' / 'core'}"
        depends, fetched = sorted(ROOT / each for each in extension.depends), [*self.recipe.prefix.glob("fetched-*")]
        compiler = self.recipe.compiler([*options, "-c", source])
        code = self._object("core", [source, *(each for each in depends if each.suffix == ".h")], compiler, fetched)
        loops = self._object("loops", [each for each in depends if each.suffix == ".py"], fetched)
        with ThreadPoolExecutor() as threads:
            for job in [threads.submit(self._compile, compiler, code), threads.submit(self._write_loops, loops)]:
                job.result()
        call(*self.recipe.compiler([code, loops]), "-o", core := self.kept / self.recipe.core)
        return core

    def _object(self, kind: str, sources: list[Path], *settings: object) -> Path:
        """Named by what it is made of. Older ones go."""
        path = self.kept / f"{kind}-{digest(*settings, *(each.read_bytes() for each in sources))}.o"
        for older in set(self.kept.glob(f"{kind}-*.o")) - {path}:
            older.unlink()
        return path

    def _compile(self, compiler: list[str | Path], path: Path) -> None:
        if not path.exists():
            print("Compiling the core", flush=True)
            call(*compiler, "-o", self.root / "core.o")
            (self.root / "core.o").replace(path)

    def _write_loops(self, path: Path) -> None:
        if not path.exists():
            print("Writing the inner loops", flush=True)
            if self.python("-c", WRITE_LOOPS):
                sys.exit("failed: writing the inner loops")
            (self.root / "loops.o").replace(path)
