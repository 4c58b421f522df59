"""The tool behind `make numpy-suite`."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "tools"))

from numpy_suite.__main__ import judged
from numpy_suite.running import WHOLE_MODULE, Result, run


def test_a_module_runs_on_both_engines():
    numpys, ours = (run("lib/tests/test_ufunclike.py", engine, None, 100) for engine in ("numpy", "lazyarr"))
    assert len(numpys) > 3
    assert judged(numpys, ours) == dict.fromkeys(numpys)


def test_a_function_passes_only_if_all_its_cases_do():
    numpys = {"a": Result(2), "b": Result(2), "c": Result(2), "d": Result(1, "fails on NumPy"), "e": Result(1)}
    ours = {"a": Result(2), "b": Result(1, "wrong"), "c": Result(1)}
    assert judged(numpys, ours) == {"a": None, "b": "wrong", "c": "fewer cases ran", "e": "fewer cases ran"}
    assert set(judged(numpys, ours | {WHOLE_MODULE: Result(0, "on import")}).values()) == {"on import"}
