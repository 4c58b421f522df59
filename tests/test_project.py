"""The layers, the package, the demo and the docs' examples."""

import ast
import re
import runpy
import shutil
import subprocess
import sys
import zipfile
from contextlib import suppress
from functools import reduce
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
from hardware import device_named
from support import counting, kinds, output_of

import lazyarr as la
from lazyarr import trees
from lazyarr.devices.codegen import complex_maths
from lazyarr.devices.codegen.emit import EMITTERS
from lazyarr.scheduler.operations import OPERATIONS

ROOT = Path(__file__).parents[1]
FOLDERS = ["viz", "devices", "scheduler"]
# From the top. A name is a folder or a module of the package.
LAYERS = [
    "__init__ __main__ cli scripts",
    "batch",
    "compiler files",
    "methods nn",
    "derivatives",
    "fft linalg random signal sparse einsums convolving",
    "operations",
    "bridge",
    "arrays",
    "pieces",
    "running",
    "extras trees",
    *FOLDERS,
]
HEIGHTS = {name: -depth for depth, names in enumerate(LAYERS) for name in names.split()}


def imported(path, top):
    """In the lowest layers every import counts; above them, those that run when the module is loaded."""
    tree = ast.parse(path.read_text())
    for node in ast.walk(tree) if top in FOLDERS else tree.body:
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for package, second, *_ in ((name + ".").split(".") for name in names):
            assert package not in FOLDERS, f"{path} imports {package} by its short name"
            if package == "lazyarr" and (second or top in FOLDERS):
                yield second if second in HEIGHTS else "__init__"


@pytest.mark.parametrize("top", sorted({path.stem for path in (ROOT / "lazyarr").iterdir()} - {"__pycache__", "py"}))
def test_imports_run_down_the_layers(top):
    paths = list((ROOT / "lazyarr" / top).glob("**/*.py")) or [ROOT / "lazyarr" / f"{top}.py"]
    for path in paths:
        assert {name for name in imported(path, top) if HEIGHTS[name] > HEIGHTS[top]} == set(), path


def test_kernels_have_every_operation():
    assert {*EMITTERS, *complex_maths.emitters(EMITTERS), "cast"} == set(OPERATIONS)


def test_numpys_dtype_names_and_constants_are_numpys():
    for name in ("bool", "int8", "uint64", "intp", "float32", "double", "pi", "e", "inf", "newaxis", "finfo"):
        assert getattr(la, name) is getattr(np, name)
    assert all(hasattr(la, name) for name in la.__all__)


def test_no_module_hides_one_of_numpys_names():
    modules = {path.stem for path in (ROOT / "lazyarr").iterdir()}
    assert modules & set(np.__all__) == {"fft", "linalg", "random"}


def listed_kinds():
    listed, sections = {}, (ROOT / "docs" / "numpy-names.md").read_text().split("\n## ")[1:]
    for kind, _, names in (section.strip().split("\n\n") for section in sections):
        listed |= dict.fromkeys(re.findall(r"`(.+?)`", names), kind)
    return listed


def test_the_page_of_numpys_names_is_as_the_script_writes_it():
    """But for the names that this release of NumPy has or lacks."""
    listed, fresh = listed_kinds(), runpy.run_path(ROOT / "tools" / "list_names.py")["kinds"]()
    assert len(fresh.keys() ^ listed.keys()) < 20
    assert {name: kind for name, kind in fresh.items() if listed.get(name, kind) != kind} == {}


def observed_kind(function):
    """Of the first of some usual calls that works, or None."""
    x = la.arange(9.0).reshape(3, 3) + 1
    for args in [
        (x,),
        (x, x),
        (x, -1),
        (x[0], x[1]),
        (x * 1j,),
        (x.astype(int),) * 2,
        ([x, x, x],),
        (x > 0, x, x),
        (3,),
    ]:
        with suppress(RuntimeError, TypeError, ValueError, IndexError, AttributeError):
            results = [each for each in trees.leaves(function(*args)) if isinstance(each, la.Array)]
            return "Library step" if "library" in kinds(x, *results) else "Fused"
    return None


def test_the_page_of_numpys_names_is_true(monkeypatch):
    monkeypatch.setenv("LAZYARR_FALLBACK", "error")
    seen = 0
    for name, kind in listed_kinds().items():
        function = reduce(lambda home, part: getattr(home, part, None), name.split("."), la)
        if function and kind == "Fallback":
            with pytest.raises(RuntimeError, match="LAZYARR_FALLBACK"):
                function(la.ones(3), *[2] * (name == "ndarray.resize"))
        elif function and (found := observed_kind(function)):
            assert (name, found) == (name, kind)
            seen += 1
    assert seen > 280


def test_every_operation_of_the_sources_has_its_name_here():
    rows = re.findall(r"^\|(.*?)\|(.*?)\|", (ROOT / "docs" / "beyond-numpy.md").read_text(), re.MULTILINE)
    names = [name for _, here in rows for name in re.findall(r"`([\w.]+)[^`]*`", here)]
    homes = {"x": la.ones(3), "rng": la.random.default_rng()}
    for name in names:
        first, *rest = name.split(".")
        assert reduce(getattr, rest, homes[first] if first in homes else getattr(la, first)) is not None
    assert len(names) > 150


def test_the_wheel_runs_the_demo_outside_the_checkout(python, tmp_path):
    source = shutil.copytree(ROOT, tmp_path / "source", symlinks=True, ignore=shutil.ignore_patterns(".*", "build"))
    subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, source], check=True, capture_output=True)
    with zipfile.ZipFile(*tmp_path.glob("*.whl")) as wheel:
        assert {name.split("/")[0] for name in wheel.namelist() if "dist-info" not in name} == {"lazyarr"}
        assert {"lazyarr/py.typed", "lazyarr/devices/opencl/matmul.cl"} <= set(wheel.namelist())
        wheel.extractall(tmp_path / "site")
    shutil.copy(ROOT / "examples" / "photograph.py", tmp_path)
    script = f"""
        import photograph
        photograph.main([])
        assert la.devices.cpu.__file__.startswith({str(tmp_path / "site")!r})
        assert la.stats().kernels_launched and not la.stats().host_steps
    """
    assert "agree" in output_of(python(script, PYTHONPATH=str(tmp_path / "site"), LAZYARR_JIT=""))
    assert iio.imread(tmp_path / "demo.png").std() > 10


def test_the_demo_runs_on_opencl_with_one_upload_and_one_download(default_mode, monkeypatch, tmp_path, capsys):
    import photograph

    image, moves = np.random.default_rng(0).integers(0, 255, (90, 120, 3), "uint8"), []
    device = la.devices.registry.get(device_named("opencl"))
    for name in ("upload", "download"):
        move = getattr(device, name)
        monkeypatch.setattr(device, name, lambda *args, move=move: moves.append(move.__name__) or move(*args))
    with counting() as counts:
        picture = photograph.develop(la, la.asarray(image, device="opencl")).numpy()
    assert moves == ["upload", "download"]
    assert (counts.bytes_transferred, counts.host_steps) == (image.nbytes + picture.nbytes, 0)
    assert abs(picture.astype(int) - photograph.develop(np, image)).max() <= 1
    iio.imwrite(tmp_path / "in.png", image)
    photograph.main([str(tmp_path / "in.png"), "--device", "opencl", "--output", str(tmp_path / "out.png")])
    assert f"moved {counts.bytes_transferred:,} bytes" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "shape", "dtype"),
    [
        ("grey.png", (90, 120), "uint8"),
        ("deep.png", (90, 120), "uint16"),
        ("alpha.png", (90, 120, 4), "uint8"),
        ("é 1.jpg", (90, 120, 3), "uint8"),
    ],
)
def test_the_demo_takes_the_users_own_image(name, shape, dtype, tmp_path):
    import photograph

    iio.imwrite(tmp_path / name, np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype))
    photograph.main([str(tmp_path / name), "--output", str(tmp_path / "out.png")])
    assert iio.imread(tmp_path / "out.png").std() > 10


def test_the_demo_names_a_file_that_is_no_image(tmp_path):
    import photograph

    (tmp_path / "notes.png").write_text("not an image")
    with pytest.raises(SystemExit, match=r"notes\.png"):
        photograph.main([str(tmp_path / "notes.png")])


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda path: path.name
)
def test_links_and_examples_in_the_docs_work(page, default_mode, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(), {}
    if 'device="opencl"' in text:
        device_named("opencl")
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists()
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(block, names)
