"""Runs one of NumPy's test modules, and logs each case as it starts and ends, so that a crash loses only that case."""

import faulthandler
import json
import resource
import sys
from pathlib import Path
from typing import Any, TextIO

import numpy
import pytest

from numpy_suite import binding

MEMORY = 8 << 30  # a test that asks for more gets a MemoryError, and the machine lives on
NUMPY = Path(numpy.__file__).parent


def function_of(case: str) -> str:
    return case.partition("::")[2].partition("[")[0]


class Log:
    """A pytest plug-in. It runs the `only` functions, or all, but for those that an earlier process has `begun`."""

    def __init__(self, file: TextIO, only: list[str] | None, begun: list[str], seconds: float) -> None:
        self.file, self.only, self.begun, self.seconds = file, only, set(begun), seconds

    def write(self, case: str, outcome: str, reason: str = "") -> None:
        print(json.dumps([function_of(case), outcome, reason]), file=self.file)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        wanted = {function_of(item.nodeid) for item in items} if self.only is None else set(self.only)
        wanted -= self.begun
        items[:] = [item for item in items if function_of(item.nodeid) in wanted]

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.write("", "failed", "on import: " + report.longreprtext.splitlines()[-1])

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.write(nodeid, "started")
        faulthandler.dump_traceback_later(self.seconds, exit=True, file=sys.__stderr__ or 2)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[Any]) -> Any:
        report = yield
        if report.failed:
            self.write(item.nodeid, "failed", _reason(item, call))
        elif report.skipped or report.when == "call":
            self.write(item.nodeid, report.outcome)
        return report

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        faulthandler.cancel_dump_traceback_later()
        self.write(nodeid, "ended")


def _reason(item: pytest.Item, call: pytest.CallInfo[Any]) -> str:
    """The error on the first line, and on the second the test's own line that met it."""
    if call.excinfo is None:
        return "it was expected to fail"
    error = " ".join(f"{call.excinfo.typename}: {call.excinfo.value}".split())[:200]
    own = [entry for entry in call.excinfo.traceback if entry.path == item.path]
    if not own:
        return error
    return f"{error}\n{own[-1].lineno + 1}: {item.path.read_text().splitlines()[own[-1].lineno].strip()}"


def main(module: str, engine: str, path: str, **log: Any) -> int:
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    if engine == "lazyarr":
        binding.bind()
    options = ["-q", "--tb=no", "--assert=plain", "-c/dev/null", "-pno:cacheprovider", "-pno:faulthandler"]
    places = [f"--rootdir={NUMPY}", f"--confcutdir={NUMPY}", str(NUMPY / module)]
    with open(path, "a", buffering=1) as file:
        plug_in = Log(file, **log)
        status = pytest.main([*options, "-m", "not slow", *places], [plug_in])  # as `numpy.test()` chooses them
        if (str(NUMPY / module) in binding.bound_files) != (engine == "lazyarr"):
            plug_in.write("", "failed", f"it did not run on {engine}")
    return status


if __name__ == "__main__":
    sys.exit(main(**json.load(sys.stdin)))
