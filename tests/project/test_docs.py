"""The README and the manual: their code runs, what they show is true, and their links lead somewhere.

A `python` block is run after those above it on its page; or if its first line is `# NAME.py`, it is saved as that file.
Of an `sh` block, the lines that call `lazyarr` are run. A `text` block straight after either is its output, in which
`...` stands for anything.
"""

import doctest
import io
import os
import re
import runpy
import subprocess
import sys
import textwrap
import tomllib
from contextlib import redirect_stdout, suppress
from functools import reduce
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import scipy.special
from hardware import device_named
from support import ROOT, counting, kinds

import lazyarr as la
from lazyarr import trees
from lazyarr.devices.libraries import LAPACK

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


class Block(NamedTuple):
    language: str
    code: str
    output: str | None = None


def blocks(text):
    found, end = [], 0
    for match in FENCE.finditer(text):
        language, code = match[1], textwrap.dedent(match[2])
        if language == "text":
            assert found and not text[end : match.start()].strip(), f"no code above makes this output:\n{code}"
            found[-1] = found[-1]._replace(output=code)
        else:
            found.append(Block(language, code))
        end = match.end()
    return found


def run_python(block, names):
    if file := re.match(r"# (\w+\.py)\n", block.code):
        Path(file[1]).write_text(block.code)
        return ""
    with redirect_stdout(io.StringIO()) as printed:
        try:
            exec(compile(block.code, "job.py", "exec"), names)
        except Exception as error:
            if f"{type(error).__name__}: " not in (block.output or ""):
                raise
            print(f"{type(error).__name__}: {error}")
    return printed.getvalue()


def run_shell(block, names):
    subprocess.run(["bash", "-n"], input=block.code, text=True, check=True)
    script = ["set -e", 'lazyarr() { "$0" -m lazyarr "$@"; }', *re.findall("^lazyarr .*", block.code, re.MULTILINE)]
    own_cache = os.environ | {"LAZYARR_CACHE_DIR": str(Path("cache").absolute())}  # which a command may clear
    done = subprocess.run(
        ["bash", "-c", "\n".join(script), sys.executable], env=own_cache, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


RUNNERS = {
    "python": run_python,
    "sh": run_shell,
    "toml": lambda block, _: tomllib.loads(block.code),
    "pseudocode": None,
    "diff": None,  # which test_contributing.py applies
}


def run_page(text):
    names, flags = {"__name__": "job"}, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    for block in blocks(text):
        printed = RUNNERS[block.language] and RUNNERS[block.language](block, names)
        assert block.output is None or doctest.OutputChecker().check_output(block.output, printed, flags), printed


def needs_opencl(page):
    return any('"opencl"' in match[2] for match in FENCE.finditer(page.read_text()) if match[1] == "python")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name + "-opencl" * needs_opencl(page))
def test_the_code_runs_and_prints_what_is_shown(page, default_mode, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if needs_opencl(page):
        device_named("opencl")
    run_page(page.read_text())


@pytest.mark.parametrize(
    "text",
    [
        "```python\nprint(1)\n```\n\n```text\n2\n```",
        "```python\nprint(1)\n```\n\nIt prints:\n\n```text\n1\n```",
        "```python\n[][0]\n```\n\n```text\nIndexError: another cause\n```",
        "```sh\nlazyarr cache --no-such-option\n```",
    ],
)
def test_a_page_that_is_wrong_fails(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(AssertionError):
        run_page(text)


@every_page
def test_the_targets_extras_and_files_that_a_page_names_exist(page):
    text, makefile = page.read_text(), (ROOT / "Makefile").read_text()
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    rules = " ".join(re.findall(r"^([\w -]+):(?!=)", makefile, re.MULTILINE))
    targets = {*rules.split(), *(f".venv/installed-{name}" for name in extras)}
    code = [block.code for block in blocks(text) if block.language == "sh"] + re.findall("`(.+?)`", FENCE.sub("", text))
    for line in "\n".join(code).splitlines():
        for target in re.findall(r"^make ([\w./-]+)", line):
            assert target in targets, line
            assert all(f"$({name})" in makefile for name in re.findall(r" ([A-Z]+)=", line)), line
        assert all(set(named.split(",")) <= extras.keys() for named in re.findall(r'"(?:\.|lazyarr)\[(.+?)\]', line)), (
            line
        )
        for path in re.findall(
            r"(?<![\w/])(?:benchmarks|devices|examples|lazyarr|scheduler|tests|tools|viz)/[\w./]*", line
        ):
            assert (ROOT / path).exists(), line
    assert set(re.findall(r"the extra\s`(\w+)`", text)) <= extras.keys()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    prose = re.sub("`.+?`", "", FENCE.sub("", page.read_text()))
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose)
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


@every_page
def test_links_lead_somewhere(page):
    for path, anchor in links(page):
        assert path.exists()
        assert not anchor or anchor in anchors(path), f"{path.name}#{anchor}"


def test_the_readmes_example_is_one_kernel(default_mode):
    with counting() as counts:
        run_python(blocks(PAGES[0].read_text())[0], names := {})
    np.testing.assert_allclose(names["result"], scipy.special.softmax(names["x"].numpy(), -1), rtol=1e-5)
    assert (counts.kernels_launched, counts.host_steps) == (1, 0)


def test_the_readme_links_to_every_page():
    assert {page.resolve() for page in PAGES[1:]} <= {path for path, _ in links(PAGES[0])}


def test_the_manual_is_short():
    assert sum(len(page.read_text().split()) for page in PAGES[1:]) <= 20_000


def test_the_chart_has_the_measured_figures():
    tool = runpy.run_path(ROOT / "tools" / "draw_speed.py")
    assert len(tool["rows"]()) > 3
    assert (ROOT / "docs" / "speed.svg").read_text() == tool["chart"](), "python tools/draw_speed.py > docs/speed.svg"


def test_the_reference_is_as_the_script_writes_it():
    fresh = runpy.run_path(ROOT / "tools" / "write_reference.py")["page"]()
    assert (ROOT / "docs" / "reference.md").read_text() == fresh, "python tools/write_reference.py > docs/reference.md"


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


def observed_kind(function, routines):
    """Of the first of some usual calls that works, or None. `routines` gets those that run at its line."""
    x = la.arange(9.0).reshape(3, 3) + 1 + 20 * la.eye(3)  # which every factorisation takes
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
            routines.clear()
            results = [each for each in trees.leaves(function(*args)) if isinstance(each, la.Array)]
            return "Library step" if routines or "library" in kinds(x, *results) else "Fused"
    return None


def test_the_page_of_numpys_names_is_true(monkeypatch):
    monkeypatch.setenv("LAZYARR_FALLBACK", "error")
    monkeypatch.setenv("LAZYARR_JIT", "always")  # or the one line that calls them all would count as a loop
    cpu, routines, seen, at_their_line = la.devices.registry.get("cpu"), [], 0, set()
    monkeypatch.setattr(cpu, "call", lambda call, frame, run=cpu.call: routines.append(call) or run(call, frame))
    for name, kind in listed_kinds().items():
        function = reduce(lambda home, part: getattr(home, part, None), name.split("."), la)
        if function and kind == "Fallback":
            with pytest.raises(RuntimeError, match="LAZYARR_FALLBACK"):
                function(la.ones(3), *[2] * (name == "ndarray.resize"))
        elif function and (found := observed_kind(function, routines)):
            assert (name, found) == (name, kind)
            seen += 1
            at_their_line |= {name} if routines else set()
    assert seen > 280
    solvers = {f"linalg.{name}" for name in {*LAPACK, "matrix_power"} - {"det", "slogdet"}}
    assert at_their_line == solvers | {"histogram", "histogram2d", "histogramdd"}


def test_every_operation_of_the_sources_has_its_name_here():
    rows = re.findall(r"^\|(.*?)\|(.*?)\|", (ROOT / "docs" / "beyond-numpy.md").read_text(), re.MULTILINE)
    names = [name for _, here in rows for name in re.findall(r"`([\w.]+)[^`]*`", here)]
    homes = {"x": la.ones(3), "rng": la.random.default_rng()}
    for name in names:
        first, *rest = name.split(".")
        assert reduce(getattr, rest, homes[first] if first in homes else getattr(la, first)) is not None
    assert len(names) > 150
