"""What an install lacks is named, and the project's metadata is true. `make installs` tries real installs."""

import ast
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from packaging.specifiers import SpecifierSet
from support import ROOT, output_of

import lazyarr as la
from lazyarr import cli

TOOL = runpy.run_path(ROOT / "tools" / "check_installs.py")
SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text())
OPTIONAL = {"zarr", "obstore", "dask", "distributed", "cloudpickle", "pygraphviz"}  # what the extras bring
OPTIONAL |= {"PIL", "pillow", "imagecodecs", "tifffile", "netpbmfile"}
OPTIONAL |= {"IPython", "xarray"}  # which are what loads the extension, and the chunk manager
OPTIONAL |= {"scipy"}  # whose matrices the caller hands in


@pytest.fixture
def no_extras(monkeypatch, tmp_path, default_mode):
    for name in [*OPTIONAL, *(name for name in sys.modules if name.partition(".")[0] in OPTIONAL)]:
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.setenv("PATH", "")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("extra", TOOL["JOBS"])
def test_a_feature_names_its_missing_extra(extra, no_extras):
    with pytest.raises(ImportError) as raised:
        exec(TOOL["PRELUDE"] + TOOL["JOBS"][extra], {})
    assert TOOL["names_extra"](str(raised.value), extra)


def test_reading_and_reporting_name_their_missing_extras(no_extras):
    Path("a.zarr").mkdir()
    with pytest.raises(ImportError, match=r"extra \[zarr\]"):
        la.load("a.zarr")
    with pytest.raises(ImportError, match="extra `viz`"):
        la.viz.report(la.ones(3) + 1, path="report.html")


@pytest.mark.parametrize(
    ("arguments", "extra"),
    [
        ("a.npy --suffix .zarr", "zarr"),
        ("a.npy --suffix .png", "images"),
        ("a.png", "images"),
        ("a.npy --scheduler unused", "dask"),
    ],
)
def test_the_command_names_a_missing_extra(arguments, extra, no_extras, monkeypatch, capsys):
    monkeypatch.setattr(cli, "swap_imports", lambda file: None)  # which would outlast the test
    Path("job.py").write_text("def f(x): return x")
    Path("a.png").touch()
    np.save("a.npy", np.eye(2, dtype="uint8"))
    assert cli.main(["run", "job.py:f", "-o", "out", *arguments.split()])
    errors = capsys.readouterr().err
    assert TOOL["names_extra"](errors, extra)
    assert "Traceback" not in errors


def test_every_import_is_of_a_declared_package():
    names = set()
    for path in (
        path
        for folder in SETTINGS["tool"]["setuptools"]["package-dir"].values()
        for path in (ROOT / folder).rglob("*.py")
    ):
        for node in ast.walk(ast.parse(path.read_text())):
            names |= {node.module} if isinstance(node, ast.ImportFrom) else set()
            names |= {each.name for each in node.names} if isinstance(node, ast.Import) else set()
    foreign = {name.partition(".")[0] for name in names} - sys.stdlib_module_names - {"lazyarr"}
    assert foreign - OPTIONAL == TOOL["lower_bounds"]().keys() - OPTIONAL


def test_every_folder_of_the_package_is_installed():
    homes = SETTINGS["tool"]["setuptools"]["package-dir"]
    found = {
        ".".join((package, *path.parent.relative_to(ROOT / folder).parts))
        for package, folder in homes.items()
        for path in (ROOT / folder).rglob("*.py")
    }
    assert found == set(SETTINGS["tool"]["setuptools"]["packages"])


def test_the_pythons_that_are_admitted_are_those_that_are_named():
    admitted = list(SpecifierSet(SETTINGS["project"]["requires-python"]).filter(f"3.{n}" for n in range(30)))
    assert admitted == TOOL["VERSIONS"]
    assert f"CPython {admitted[0]} to {admitted[-1]}" in (ROOT / "docs" / "platforms.md").read_text()


def test_a_python_without_the_global_lock_is_refused():
    script = "import sys; sys._is_gil_enabled = lambda: False; import lazyarr"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "ImportError: lazyarr needs Python's global lock" in done.stderr


def test_without_pyopencl_the_other_devices_work(python):
    """As on Windows on Arm."""
    script = """
        import pytest
        with pytest.raises(RuntimeError, match="PyOpenCL is not installed"):
            la.use_device("opencl")
        la.viz.report(la.arange(9.0) * 2, path="report.html")
        print(*la.devices.registry.available(), (la.arange(9.0) * 2).sum().item())
    """
    prelude = "import sys; sys.modules['pyopencl'] = None; import lazyarr as la\n"
    assert output_of(python(script, prelude, LAZYARR_JIT="always")) == ["cpu", "numpy", "72.0"]
