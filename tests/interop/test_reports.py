"""`lazyarr script --report`. Times are checked only against sleeps, which set a least time, and against each other."""

import ast
import html
import os
import re
import subprocess
import sys
import textwrap
import tracemalloc
from functools import partial

import pytest

from lazyarr import cli
from lazyarr.core import Stopwatch
from lazyarr.interop.boundary import advice, marking, rewriting, steps
from lazyarr.viz import run_page
from lazyarr.viz.runs import Run

pytestmark = pytest.mark.usefixtures("default_mode")


@pytest.fixture
def measured(tmp_path):
    """Runs a script in this process, and gives its `Run`."""

    def run(source, **names):
        (file := tmp_path / f"job{len(os.listdir(tmp_path))}.py").write_text(source := textwrap.dedent(source).strip())
        compiler, mark = (
            partial(compile, filename=str(file), mode="exec"),
            partial(marking.mark, marked := {}, str(file)),
        )
        code = rewriting.compiled(ast.parse(source), {}, compiler, mark)
        with Stopwatch() as stopwatch:
            exec(code, names)
        return Run(stopwatch, list(marked.values()))

    steps.switch(True)
    yield run
    steps.switch(False)


def by_line(run):
    return {row.statement.line[1]: row for row in run.rows}


def script(folder, source, *options):
    (folder / "old.py").write_text(textwrap.dedent(source))
    command = [sys.executable, "-m", "lazyarr", "script", *options, "old.py"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)


def text_of(path):
    return html.unescape(re.sub("<.*?>", " ", path.read_text("utf-8").partition("<body>")[2]))


def test_time_goes_to_the_statement_that_takes_it(measured):
    source = """
        from time import sleep
        def quick():
            return 0
        def items():
            sleep(0.01)  # 5
            yield quick()
        class Slow:
            __enter__ = lambda self: None
            __exit__ = lambda self, *failure: sleep(0.01)
        sleep(0.01 + quick())  # 10
        for _ in items():
            sleep(0.01)  # 12
        for _ in map(sleep, [0, 0.01]):  # 13
            continue
        with Slow():  # 15
            quick()
        try:
            (lambda: quick() / 0)()
        except ZeroDivisionError:
            sleep(0.01)  # 20
        left = [0.01, 0]
        while left and not sleep(left.pop()):  # 22
            quick()
        thread = __import__("threading").Thread(target=lambda: [sleep(0.01), quick()])
        thread.start(), thread.join()  # 25
    """
    rows = by_line(measured(source))
    assert all(rows[line].total > 0.009 for line in (5, 10, 12, 13, 15, 20, 22, 25))
    assert rows[3].statement.account.count == 6  # without the other thread's


def test_marks_change_nothing_that_a_script_sees(measured):
    source = '''
        """Of the module."""
        from __future__ import annotations
        import asyncio, enum, numba
        class Colour(enum.Enum):
            """Of the class."""
            RED = 1
        @numba.njit
        def twice(x):
            return 2 * x
        def echo(x: Unknown):
            """Of the function."""
            global got
            while got := (yield list(locals())):
                match got:
                    case "stop":
                        return 5
        async def later():
            async with asyncio.timeout(60):
                await asyncio.sleep(0)
            return await asyncio.sleep(0, 7)
        talk = echo(0)
        seen += __doc__, Colour.__doc__, echo.__doc__, len(Colour), twice(4), next(talk), asyncio.run(later())
        try:
            talk.send("stop")
        except StopIteration as end:
            seen += end.value, got
    '''
    measured(source, seen=(seen := []), __name__="job")
    assert seen == ["Of the module.", "Of the class.", "Of the function.", 1, 8, ["x"], 7, 5, "stop"]


def test_a_loops_plan_appears_once_with_its_count(measured):
    source = """
        import numpy as np
        big, small = np.ones(200_000), np.ones(10)
        for _ in range(40):
            y = np.exp(big) * 2 + big
            z = small * 2 + small
    """
    run = measured(source)
    (plan,), rows = run.plans, by_line(run)
    assert (plan.planned_runs, plan.calls, [line for _, line in plan.lines]) == (40, ["exp", "multiply", "add"], [4])
    assert rows[4].seconds["kernel"] and not rows[5].plans
    assert (rows[5].statement.account.small_calls, rows[5].statement.account.largest_bytes) == (80, 80)


def test_lazy_work_goes_to_its_own_lines_and_runs_as_it_would_without_a_report(measured):
    source = """
        import lazyarr as np
        x, before = np.ones(9000).eval(), np.stats()
        for _ in range(3):
            y = np.tanh(x * 3)
            float(y.max())
            np.unique(x)
            np.apply(abs, x, shape=x.shape, dtype=x.dtype).eval()
        assert np.stats().unfused_steps >= before.unfused_steps + 9
    """
    rows = by_line(measured(source))
    assert rows[4].seconds["unfused"] > rows[5].seconds["unfused"] > 0 and rows[4].plans[0].unfused_runs == 3
    assert rows[6].fallbacks == {"unique": 3} and rows[6].seconds["fallback"]
    assert rows[7].fallbacks == {"apply": 3}


def test_a_plan_of_another_thread_says_so(measured, tmp_path):
    source = """
        import threading, numpy as np
        def work(x):
            return np.exp(x) * x + 1
        thread = threading.Thread(target=work, args=[np.ones(2**20)])
        thread.start(), thread.join()
    """
    run_page.write(page := tmp_path / "out.html", "job", measured(source), [], [])
    assert "It ran in another thread" in text_of(page) and "first needed" not in text_of(page)


def test_memory_does_not_grow_with_the_rounds(measured):
    source = """
        import lazyarr as np
        def step(x):
            yield np.unique((x * 2 + 1).eval()[:9])
        x = np.ones(5000).eval()
        for round in range(600):
            list(step(x))
            if round in (99, 599):
                sizes.append(traced()[0])
    """
    tracemalloc.start()
    try:
        measured(source, sizes=(sizes := []), traced=tracemalloc.get_traced_memory)
    finally:
        tracemalloc.stop()
    assert sizes[1] - sizes[0] < 16 * 500


BLEND = """
    import numpy as np
    def blend(a{}, b):
        return a * b + b * a - a
    parts = [np.ones(2**20)]
    for _ in range(3):
        blend(parts[0], parts[0])
"""
FORMULA = "import numpy as np\n{} np.exp(a) * a + 1\nx = np.ones(2**20)\nfor _ in range(3):\n    y = f(x)"
SHARING = "import numpy, lazyarr as np\ndata = numpy.ones(2**20)\nx = np.{}(data)\nfor _ in range(3):\n    y = x + 1"
LOOP = "import {} as np\nx = np.ones({})\nfor k in range({}):\n    y = {}"


@pytest.mark.parametrize(
    ("title", "line", "before", "after"),
    [
        ("Arithmetic that was not rewritten", 3, BLEND.format(""), BLEND.format(": np.ndarray")),
        ("Arithmetic in a lambda", 5, *(FORMULA.format(head) for head in ("f = lambda a:", "def f(a): return"))),
        ("Memory shared with NumPy", 5, SHARING.format("asarray"), SHARING.format("borrow")),
        ("Many brief steps", 4, *(LOOP.format("numpy", 9, count, "k * k") for count in (100_000, 10))),
        (
            "Arrays too small for this way in",
            4,
            *(LOOP.format(x, 10**4, 3000, "x * 2 + x") for x in ("numpy", "lazyarr")),
        ),
        ("Calls that fell back", 4, *(LOOP.format(x, 9000, 3, "np.unique(x)") for x in ("lazyarr", "numpy"))),
        (
            "Arithmetic on other objects",
            6,
            *(
                "import pandas\n" + LOOP.format("numpy", 2**20, 3, f"pandas.Series(x){way}\n    z = y * y + y")
                for way in ("", ".to_numpy()")
            ),
        ),
        (
            "Plans that keep changing",
            4,
            *(LOOP.format("lazyarr", 2**20, 24, f"(np.exp(x[{start}:]) * 2).sum().eval()") for start in "k1"),
        ),
    ],
    ids=lambda each: each if isinstance(each, str) and "\n" not in each else "",
)
def test_advice_names_its_line_and_is_gone_once_it_is_followed(measured, monkeypatch, title, line, before, after):
    def lines(source):
        found = [each for each in advice.on(measured(source)) if each.title == title]
        return {row.statement.line[1] for each in found for row in each.rows}

    for name, value in {"LEAST_SHARE": 0, "LEAST_SECONDS": 1e-9, "BRIEF": 1, "SLOW": 0}.items():  # so no time decides
        monkeypatch.setattr(advice, name, value)
    monkeypatch.setattr("lazyarr.viz.runs.SMALL_CALL_SECONDS", 1)
    assert line in lines(before) and line not in lines(after)


def test_what_takes_little_of_the_run_gets_no_advice_and_the_shares_add_up(measured, tmp_path):
    run = measured("import time\nfor k in range(2000):\n    k * k\ntime.sleep(0.5)")
    assert not advice.on(run)
    run_page.write(tmp_path / "run.html", "job", run, [], [])
    text = text_of(tmp_path / "run.html")
    for start, end in [("Where the time went", "What to change"), ("Time by line", "What was fused")]:
        shares = re.findall(r"([\d.]+)%", text[text.index(start) : text.index(end)])
        assert sum(map(float, shares)) == pytest.approx(100, abs=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "note"),
    [
        ("sys.exit(3)", "exited with status 3"),
        ("mine.fail()", "raised  ZeroDivisionError"),
        ("signal.raise_signal(signal.SIGINT)", "was interrupted"),
    ],
)
def test_the_page_is_written_however_the_script_ends(tmp_path, ending, note):
    (tmp_path / "mine.py").write_text("import time\ntime.sleep(0.1)\ndef fail():\n    return 1 / 0")
    source = f"import os, signal, sys, mine\nos.chdir('..')\nprint(sys.argv)\n{ending}"
    ours = script(tmp_path, source, "--report", "run.html")
    plain = subprocess.run([sys.executable, "old.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (ours.returncode, ours.stdout, ours.stderr) == (plain.returncode, plain.stdout, plain.stderr)
    assert note in text_of(tmp_path / "run.html") and "mine.py:2" in text_of(tmp_path / "run.html")


def test_a_page_that_cannot_be_written_at_the_end_is_a_failure(tmp_path):
    done = script(tmp_path, "import os\nos.mkdir('run.html')", "--report", "run.html")
    assert done.returncode == 1 and "the report was not written" in done.stderr


@pytest.mark.parametrize("path", ["old.py", "link.html", "other.py", "missing/run.html", "folder.html", ""])
def test_a_bad_path_is_refused_before_the_run(tmp_path, monkeypatch, capsys, path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.py").write_text("raise AssertionError")
    (tmp_path / "link.html").hardlink_to(tmp_path / "old.py")
    (tmp_path / "folder.html").mkdir()
    with pytest.raises(SystemExit, match="2"):
        cli.main(["script", "--report", path, "old.py"])
    assert "argument --report" in capsys.readouterr().err
    assert (tmp_path / "old.py").read_text() == "raise AssertionError" and len(os.listdir(tmp_path)) == 3


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("--report old.py", "must come first, as in `--report run.html old.py`"),
        ("--report old.py 5", "must come first, as in `--report run.html old.py`"),
        ("--trace old.py data.csv", "must come first, as in `--trace run.json old.py`"),
        ("--trace tool data.csv", "'tool' is not a trace"),
        ("--trace . old.py", "argument --trace"),
        ("--trace missing/run.json old.py", "argument --trace"),
        ("--report run.html", "required: FILE.py\n"),
    ],
)
def test_a_forgotten_name_is_explained_and_costs_no_file(tmp_path, monkeypatch, capsys, line, said):
    monkeypatch.chdir(tmp_path)
    files = dict.fromkeys(["old.py", "tool", "data.csv"], "raise AssertionError")
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(SystemExit, match="2"):
        cli.main(["script", *line.split()])
    assert said in capsys.readouterr().err
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files
