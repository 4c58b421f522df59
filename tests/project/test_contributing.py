"""The pages for contributors stay true: the layers, the way of an expression, and the example of a new operation."""

import ast
import re
import shutil
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest
from hardware import device_named
from support import ROOT, output_of

PACKAGE = ROOT / "lazyarr"
FOLDERS = ["viz", "devices", "scheduler"]
ARCHITECTURE, CONTRIBUTING = ((ROOT / "docs" / f"{name}.md").read_text() for name in ("architecture", "contributing"))


def table(first_heading):
    """Of the architecture page: the names in backticks, in each cell of each row."""
    rows = re.search(rf"^\| {re.escape(first_heading)} \|.*\n.*\n((?:\|.*\n)+)", ARCHITECTURE, re.MULTILINE)[1]
    return [[re.findall("`(.+?)`", cell) for cell in row.split("|")[1:]] for row in rows.splitlines()]


DEPTHS = {Path(path).stem: depth for depth, row in enumerate(table("Layer")) for path in row[0]}


def imports(node, with_types):
    """Each name that is imported, inside functions too."""
    if isinstance(node, ast.ImportFrom):
        assert not node.level, "a relative import"
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif with_types or not (isinstance(node, ast.If) and getattr(node.test, "id", None) == "TYPE_CHECKING"):
        for child in (each for each in ast.iter_child_nodes(node) if not isinstance(each, ast.expr)):
            yield from imports(child, with_types)


def modules():
    """The syntax tree of each, by its full name. That of the compiled core has only its imports."""
    found = {}
    for home in PACKAGE.iterdir():
        for path in home.rglob("*.py") if home.is_dir() else [home] * (home.suffix == ".py"):
            name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
            found[name] = ast.parse(path.read_text())
    cython = "".join(path.read_text() for path in (PACKAGE / "core").glob("*.p[xy][ix]") if path.suffix != ".pyi")
    lines = re.findall(r"^ *((?:from [\w.]+ )?import .*)", cython, re.MULTILINE)
    return found | {"lazyarr.core.compiled": ast.parse("\n".join(lines))}


def test_imports_run_down_the_layers():
    assert {path.stem for path in PACKAGE.iterdir() if path.name not in ("__pycache__", "py.typed")} == DEPTHS.keys()
    trees = modules()
    assert {f"lazyarr.{folder}" for folder in FOLDERS} <= trees.keys()
    for module, tree in trees.items():
        top = (module + ".__init__").split(".")[1]
        for name in imports(tree, with_types=top in FOLDERS):  # the lowest do not even name the types of those above
            package, second, *_ = (name + ".").split(".")
            assert package not in FOLDERS, f"{module} imports {package} by its short name"
            assert package != "lazyarr" or DEPTHS.get(second, 0) >= DEPTHS[top], f"{module} imports {name}"


def test_no_modules_import_each_other_in_a_circle():
    trees, order = modules(), TopologicalSorter()
    for module, tree in trees.items():
        homes = {name if name in trees else name.rpartition(".")[0] for name in imports(tree, with_types=False)}
        order.add(module, *(homes & trees.keys() - {module}))
    order.prepare()  # which raises, and names the circle


@pytest.mark.parametrize("page", [ARCHITECTURE, CONTRIBUTING], ids=["architecture", "contributing"])
def test_every_module_that_a_page_names_exists(page):
    tops = "lazyarr", *FOLDERS, "tests", "tools", "benchmarks"
    paths = [*ROOT.glob("*.py"), *(path for top in tops for path in (ROOT / top, *(ROOT / top).rglob("*")))]
    named = re.findall(r"`([\w/]+(?:/|\.py|\.pyx|\.pxi|\.pyi|\.cl))`", page)
    assert named
    assert [name for name in named if not any(path.match(name) for path in paths)] == []


def test_an_expression_takes_the_way_that_the_page_gives(python):
    script = """
        import sys
        x, calls = la.array(np.ones(10**6)), {}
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


@pytest.mark.slow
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
