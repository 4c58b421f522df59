"""Cells in the manner of the libraries' tutorials give what they give under NumPy, by each way in."""

import json
import math
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import nbclient
import nbformat
import pytest
from showing import MARK

FILES = sorted(Path(__file__).with_name("cells").glob("*.py"))
ENVIRONMENT = {"MPLBACKEND": "agg", "PYTHONWARNINGS": "ignore", "OMP_NUM_THREADS": "1"}

# With `import lazyarr as np`, these raise: C code or a test of the exact type wants NumPy's array or scalar.
REFUSED = {
    *("interpolation", "reading into an array"),
    *("JSON of a reduction", "statistics of reductions", "a duration", "a search over a log scale"),
    "a sparse factorisation",
}
ASKING_THE_TYPE = {"dispatch by type"}


def cells_of(file):
    """The first has no name, and holds the imports."""
    prelude, *parts = re.split(r"^# %% (.*)\n", file.read_text(), flags=re.MULTILINE)
    return prelude, dict(zip(parts[::2], parts[1::2], strict=True))


def environment(**more):
    path = os.pathsep.join([str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])])
    return os.environ | ENVIRONMENT | {"PYTHONPATH": path} | more


def results_in(text):
    parts = re.split(r"^cell: (.*)\n", text, flags=re.MULTILINE)[1:]
    return {
        name: [json.loads(x.removeprefix(MARK)) if x.startswith(MARK) else x for x in printed.splitlines()]
        for name, printed in zip(parts[::2], parts[1::2], strict=True)
    }


def run_as_script(file, folder, command=(), module="numpy", **variables):
    prelude, cells = cells_of(file)
    blocks = [f"with cell({name!r}):\n{textwrap.indent(code, '    ')}" for name, code in cells.items()]
    source = "\n".join(["from showing import cell", prelude, *blocks]).replace("import numpy as", f"import {module} as")
    (folder / "job.py").write_text(source)
    done = subprocess.run(
        [sys.executable, *command, "job.py"], cwd=folder, env=environment(**variables), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return results_in(done.stdout), done.stderr


def is_close(a, b):
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(is_close, a, b))
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=1e-7, abs_tol=1e-9) or (math.isnan(a) and math.isnan(b))
    return type(a) is type(b) and a == b


def differences(got, wanted):
    assert got.keys() == wanted.keys()
    return {name: str(got[name])[:200] for name in wanted if not is_close(got[name], wanted[name])}


@pytest.fixture(scope="module", params=FILES, ids=lambda file: file.stem)
def cells(request, tmp_path_factory):
    """A file, and what its cells show under NumPy."""
    wanted, _ = run_as_script(request.param, tmp_path_factory.mktemp("numpy"))
    assert [lines for lines in wanted.values() if not lines or str(lines[-1]).startswith("raised")] == []
    return request.param, wanted


def test_there_are_150_cells():
    assert sum(len(cells_of(file)[1]) for file in FILES) >= 150


@pytest.mark.slow
def test_under_script(cells, tmp_path):
    """The arrays are small, so all work is sent to kernels."""
    file, wanted = cells
    got, profile = run_as_script(file, tmp_path, ["-m", "lazyarr", "script", "--profile"], LAZYARR_JIT="always")
    assert not (found := differences(got, wanted)), json.dumps(found)
    assert profile.count("job.py:") > 5


@pytest.mark.slow
def test_with_lazy_arrays(cells, tmp_path):
    file, wanted = cells
    found = differences(run_as_script(file, tmp_path, module="lazyarr", TAKES_LAZY_ARRAYS="1")[0], wanted)
    assert found.keys() == (REFUSED | ASKING_THE_TYPE) & wanted.keys(), json.dumps(found)
    assert all("raised" in found[name] for name in REFUSED & wanted.keys()), found


@pytest.mark.long
def test_in_a_notebook(cells, tmp_path):
    (file, wanted), count = cells, "import lazyarr; assert lazyarr.stats().kernels_launched > 10"
    prelude, named = cells_of(file)
    sources = [
        prelude,
        "%load_ext lazyarr",
        *(f"print('cell:', {name!r})\n{code}" for name, code in named.items()),
        count,
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    nbclient.NotebookClient(notebook).execute(cwd=str(tmp_path), env=environment(LAZYARR_JIT="always"))
    printed = [each.text for cell in notebook.cells for each in cell.outputs if each.get("name") == "stdout"]
    assert differences(results_in("".join(printed)), wanted) == {}
