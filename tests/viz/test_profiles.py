"""`profile`, on a clock that only the test moves."""

import inspect
import itertools
import json
import subprocess
import sys
import threading

import numpy as np
import pytest
from hardware import device_named
from support import from_vast_source, sample

import lazyarr as la
from lazyarr.devices import timing

pytestmark = pytest.mark.kernels


def by_offset(profile, base):
    """The kinds of time of each line of this file, counted from `base`."""
    kinds = "plan", "compile", "run", "fallback", "transfer"
    assert {line.file for line in profile.lines} == {__file__}
    return {line.line - base: {kind for kind in kinds if getattr(line, kind)} for line in profile.lines}


def test_each_kind_of_time_goes_to_the_line_that_caused_it():
    x, base = la.array(sample(5000, "int16")), inspect.currentframe().f_lineno
    with la.profile() as p:
        y = la.gcd(x, 21) ^ x[::-1]
        y.eval()
        la.unique(y)
        z = la.apply(np.negative, y)
        z.eval()
        z.to_device(device_named("grid")).eval().numpy()
    (x + 1).eval()
    found = by_offset(p, base)
    assert found.pop(7) >= {"transfer"}
    assert found == {2: {"plan", "compile", "run"}, 3: {"plan"}, 4: {"fallback"}, 5: {"fallback"}}
    assert {line.line - base for line in p.lines if line.evals} == {3, 7}
    assert "test_profiles.py" in str(p) and "la.unique(y)" in str(p) and not timing.listeners


def test_time_counts_once_and_a_kernels_is_shared_by_estimated_work(monkeypatch):
    def slow(x):
        clock[0] += 100
        return x + float(inner.sum())

    clock, x = [0], la.array(sample(5000))
    monkeypatch.setattr(timing, "perf_counter", lambda: clock[0])
    inner, base = x * 2, inspect.currentframe().f_lineno
    with la.profile() as p:
        la.apply(slow, x, shape=x.shape, dtype=x.dtype).eval()
    assert [(line.line - base, line.total) for line in p.lines if line.total] == [(2, 100)]
    monkeypatch.setattr(timing, "perf_counter", itertools.count().__next__)
    with la.profile() as p:
        expensive = la.exp(x)
        (expensive + 1).eval()
    runs = {line.line - base: line.run for line in p.lines}
    assert runs[6] == pytest.approx(20 * runs[7]) != 0


def test_threads_compiled_functions_and_failures_are_heard(tmp_path):
    f, x = la.compile(lambda x: la.sin(x)), sample(5000)
    f(x)
    with pytest.raises(IndexError), la.profile() as p:
        thread = threading.Thread(target=f, args=(x,), name="worker")
        thread.start()
        thread.join()
        la.array(x)[from_vast_source(np.arange(9999))].eval()
    p.trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    threads = {each["tid"]: each["args"]["name"] for each in events if each["ph"] == "M"}
    (kernel,) = (each for each in events if each["name"] == "kernel: sin")
    (outer,) = (each for each in events if each["name"] == "eval" and each["tid"] == kernel["tid"])
    assert (threads[kernel["tid"]], kernel["ph"], kernel["cat"], kernel["args"]["bytes"]) == (
        "worker",
        "X",
        "run",
        80_000,
    )
    assert 0 <= outer["ts"] <= kernel["ts"] <= kernel["ts"] + kernel["dur"] <= outer["ts"] + outer["dur"]
    assert any("getitem" in each["name"] for each in events) and not timing.listeners


def test_the_command_prints_the_table_even_if_the_script_exits(tmp_path):
    (tmp_path / "old.py").write_text("import sys, numpy as np\nprint((np.ones(2**20) * 2 + 1).sum())\nsys.exit(3)")
    command = [sys.executable, "-m", "lazyarr", "script", "--profile", "--trace", "t.json", "old.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout) == (3, "3145728.0\n")
    assert "old.py:2" in done.stderr and "compile" in done.stderr
    assert json.loads((tmp_path / "t.json").read_text())["traceEvents"]
