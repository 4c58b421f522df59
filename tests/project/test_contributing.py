"""The pages for contributors stay true: the layers, the way of an expression, and the example of a new operation."""

import ast
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hardware import device_named
from support import output_of

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "lazyarr"
FOLDERS = ["viz", "devices", "scheduler"]
ARCHITECTURE, CONTRIBUTING = ((ROOT / "docs" / f"{name}.md").read_text() for name in ("architecture", "contributing"))


def table(first_heading):
    """Of the architecture page: the names in backticks, in each cell of each row."""
    rows = re.search(rf"^\| {re.escape(first_heading)} \|.*\n.*\n((?:\|.*\n)+)", ARCHITECTURE, re.MULTILINE)[1]
    return [[re.findall("`(.+?)`", cell) for cell in row.split("|")[1:]] for row in rows.splitlines()]


DEPTHS = {Path(path).stem: depth for depth, row in enumerate(table("Layer")) for path in row[0]}
REACHING_UP = {path for row in table("Module | Why") for path in row[0]}


def imports(node, with_types, is_in_function=False):
    """Each name that is imported, and whether that waits for a call."""
    if isinstance(node, ast.ImportFrom):
        assert not node.level, "a relative import"
        yield from ((f"{node.module}.{alias.name}", is_in_function) for alias in node.names)
    elif isinstance(node, ast.Import):  # the package itself is still empty then
        yield from ((alias.name, is_in_function or alias.name == "lazyarr") for alias in node.names)
    elif with_types or not (isinstance(node, ast.If) and getattr(node.test, "id", None) == "TYPE_CHECKING"):
        for child in (each for each in ast.iter_child_nodes(node) if not isinstance(each, ast.expr)):
            yield from imports(child, with_types, is_in_function or isinstance(node, ast.FunctionDef))


def test_imports_run_down_the_layers():
    tops = {path.stem: path for path in PACKAGE.iterdir() if path.name not in ("__pycache__", "py.typed")}
    assert tops.keys() == DEPTHS.keys()
    upwards = set()
    for top, home in tops.items():
        for path in home.resolve().rglob("*.py") if home.is_dir() else [home]:
            # The lowest folders do not even name the types of those above.
            for name, waits in imports(ast.parse(path.read_text()), with_types=top in FOLDERS):
                package, second, *_ = (name + ".").split(".")
                assert package not in FOLDERS, f"{path} imports {package} by its short name"
                if package == "lazyarr" and DEPTHS.get(second, 0) < DEPTHS[top]:
                    assert waits, f"{path} imports {name}"
                    upwards.add(path.resolve().relative_to(ROOT.resolve()).as_posix())
    assert upwards == REACHING_UP


@pytest.mark.parametrize("page", [ARCHITECTURE, CONTRIBUTING], ids=["architecture", "contributing"])
def test_every_module_that_a_page_names_exists(page):
    tops = "lazyarr", *FOLDERS, "tests", "tools", "benchmarks"
    paths = [path for top in tops for path in (ROOT / top, *(ROOT / top).rglob("*"))]
    named = re.findall(r"`([\w/]+(?:/|\.py|\.cl|\.ll))`", page)
    assert named
    assert [name for name in named if not any(path.match(name) for path in paths)] == []


def test_an_expression_takes_the_way_that_the_page_gives(python):
    script = """
        import sys
        x, calls = la.asarray(np.ones(10**6)), {}
        sys.setprofile(lambda frame, event, _: event == "call" and calls.setdefault(frame.f_code))
        (x + x).eval()
        sys.setprofile(None)
        print(*(f"{code.co_filename}:{code.co_name}" for code in calls), sep="\\n")
    """
    calls = output_of(python(script))
    stages = [f"{module}:{function}" for _, (module,), (function,), *_ in table("Stage")]
    taken = [stage for call in calls for stage in stages if call.endswith(stage)]
    assert list(dict.fromkeys(taken)) == stages


def apply_example(root):
    """A part of a `diff` block adds its lines after its first, or at the end of the file if that is new too."""
    for block in re.findall(r"```diff\n(.*?)```", CONTRIBUTING, re.DOTALL):
        for name, anchor, added in re.findall(r"^--- (.+)\n(?: (.*\n))?((?:\+.*\n)+)", block, re.MULTILINE):
            text, lines = (root / name).read_text(), re.sub(r"(?m)^\+", "", added)
            assert not anchor or text.count(anchor) == 1, f"{name} has no one line {anchor}"
            (root / name).write_text(text.replace(anchor, anchor + lines) if anchor else text + lines)


def test_the_example_adds_an_operation_to_the_cpu_numpy_opencl_and_grad(tmp_path):
    device_named("opencl")
    for top in ("lazyarr", *FOLDERS, "tests", "tools", "examples"):
        shutil.copytree(ROOT / top, tmp_path / top, symlinks=True)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    apply_example(tmp_path)
    modes = "compiled", "reference", "opencl", "plug-in"
    tests = [f"tests/ops/test_special.py::test_fdim[{mode}-float32]" for mode in modes]
    tests += ["tests/ops/test_special.py::test_fdim[compiled-float16]"]
    tests += ["tests/project/test_public_surface.py::test_nothing_that_is_listed_is_gone_or_changed_incompatibly"]
    # From there, the copy comes before the installed package.
    done = subprocess.run([sys.executable, "-m", "pytest", *tests], cwd=tmp_path, capture_output=True, text=True)
    assert f"{len(tests)} passed" in done.stdout, done.stdout + done.stderr
