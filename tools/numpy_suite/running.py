"""The results of a module's test functions, from as many processes as it takes."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parents[2]
WHOLE_MODULE = ""  # in place of a function's name


@dataclass
class Result:
    passed: int = 0  # cases
    failure: str | None = None  # the first
    crashed: bool = False


def run(module: str, engine: str, only: list[str] | None, seconds: float) -> dict[str, Result]:
    """`module` is a path, from NumPy's folder. A case that takes over `seconds` has hung, which counts as a crash."""
    results: dict[str, Result] = {}
    while True:
        status, lines = _process({"module": module, "engine": engine, "only": only, "seconds": seconds}, [*results])
        for function, outcome, reason in lines:
            result = results.setdefault(function, Result())
            result.passed += outcome == "passed"
            result.failure = result.failure or reason or None
        is_cut_short = bool(lines) and lines[-1][0] != WHOLE_MODULE and lines[-1][1] != "ended"
        if is_cut_short:
            results[lines[-1][0]] = Result(
                0, f"crashed, with signal {-status}" if status < 0 else "hung or exited", True
            )
            continue
        if status < 0:
            results[WHOLE_MODULE] = Result(0, f"crashed outside a test, with signal {-status}", True)
        elif not results and only is None:
            raise RuntimeError(f"pytest ran nothing of {module} on {engine}, and ended with status {status}")
        return results


def _process(job: dict[str, object], begun: list[str]) -> tuple[int, list[list[str]]]:
    paths = [str(ROOT), str(ROOT / "tools"), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "OPENBLAS_NUM_THREADS": "1"}
    with TemporaryDirectory() as folder:  # tests leave files where they run
        log = Path(folder, "log")
        log.touch()
        status = subprocess.run(
            [sys.executable, "-m", "numpy_suite.worker"],
            input=json.dumps(job | {"path": str(log), "begun": begun}),
            text=True,
            cwd=folder,
            env=environment,
            stdout=subprocess.DEVNULL,
        ).returncode
        return status, list(map(json.loads, log.read_text().splitlines()))
