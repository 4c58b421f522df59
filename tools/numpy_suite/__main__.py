"""Runs NumPy's test modules as they are, and again with their public names bound to lazyarr's.

A function counts if it passes on NumPy. It passes on lazyarr if none of its cases fails, and as many pass as on NumPy.
"""

import argparse
import json
import re
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy

from numpy_suite.running import ROOT, WHOLE_MODULE, Result, run

TARGET = 0.96
CORE = """
    multiarray api array_coercion arrayobject numeric function_base indexing indexerrors item_selection
    ufunc umath umath_complex shape_base einsum
"""
PACKAGES = "lib", "linalg", "fft", "random"
KEPT = ROOT / "build" / "numpy-suite" / numpy.__version__


def modules() -> list[str]:
    """Of the packages, all but those that test private modules, or build C extensions."""
    home = Path(numpy.__file__).parent
    found = [str(path.relative_to(home)) for name in PACKAGES for path in sorted(home.glob(f"{name}/tests/test_*.py"))]
    public = [module for module in found if "test__" not in module and "test_extending" not in module]
    return [f"_core/tests/test_{name}.py" for name in CORE.split()] + public


def short(module: str) -> str:
    return module.replace("tests/test_", "").removesuffix(".py")


def _kept(module: str, engine: str) -> Path:
    return KEPT / engine / f"{short(module)}.json"


def _load(module: str, engine: str) -> dict[str, Result]:
    path = _kept(module, engine)
    return {name: Result(**each) for name, each in json.loads(path.read_text()).items()} if path.exists() else {}


def _keep(module: str, engine: str, results: dict[str, Result]) -> dict[str, Result]:
    path = _kept(module, engine)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({name: asdict(each) for name, each in results.items()}))
    return results


def judged(numpys: dict[str, Result], ours: dict[str, Result]) -> dict[str, str | None]:
    """Each function that counts, with the reason why it fails on lazyarr, if it does."""
    verdicts = {}
    for name, wanted in numpys.items():
        if wanted.passed and not wanted.failure:
            got = ours.get(WHOLE_MODULE) or ours.get(name, Result())
            verdicts[name] = got.failure or ("fewer cases ran" if got.passed < wanted.passed else None)
    return verdicts


def measure(module: str, options: argparse.Namespace) -> tuple[dict[str, str | None], list[str]]:
    """The verdicts, and the functions that crashed."""
    numpys = _load(module, "numpy") or _keep(module, "numpy", run(module, "numpy", None, options.seconds))
    ours = _load(module, "lazyarr") if options.failed else {}
    if pending := [name for name, failure in judged(numpys, ours).items() if failure]:
        ours = {name: each for name, each in ours.items() if name not in (*pending, WHOLE_MODULE)}
        ours = _keep(module, "lazyarr", ours | run(module, "lazyarr", pending, options.seconds))
    verdicts = judged(numpys, ours)
    print(f"{short(module):44}{list(verdicts.values()).count(None):5} of {len(verdicts):4}", flush=True)
    return verdicts, [name for name, each in ours.items() if each.crashed]


def print_grouped(failures: dict[str, str]) -> None:
    """By their errors, leaving out numbers and whatever is quoted."""
    groups = defaultdict(list)
    for name, failure in failures.items():
        groups[re.sub(r"'.*?'|\[.*|\d+", "_", failure.splitlines()[0])[:60]].append(name)
    for error, names in sorted(groups.items(), key=lambda group: -len(group[1])):
        print(f"\n{len(names)} × {error}")
        for name in names:
            print(f"    {name}  " + failures[name].replace("\n", "\n        "))


def main() -> int:
    parser = argparse.ArgumentParser("numpy_suite", description=__doc__)
    parser.add_argument("modules", nargs="*", help="how their names begin, as `_core/ufunc` or `lib`; by default all")
    parser.add_argument("--failed", action="store_true", help="run only the functions that failed last time")
    parser.add_argument("--jobs", type=int, default=2, help="modules to run at a time")
    parser.add_argument("--seconds", type=float, default=300, help="after which a case has hung")
    options = parser.parse_args()
    chosen = [module for module in modules() if short(module).startswith(tuple(options.modules or [""]))]
    if not chosen:
        parser.error(f"the modules are {' '.join(map(short, modules()))}")
    verdicts, crashes = {}, []
    with ThreadPoolExecutor(options.jobs) as pool:
        for module, (own, crashed) in zip(chosen, pool.map(partial(measure, options=options), chosen), strict=True):
            verdicts |= {f"{short(module)}::{name}": failure for name, failure in own.items()}
            crashes += [f"{short(module)}::{name}" for name in crashed]
    failures = {name: failure for name, failure in verdicts.items() if failure}
    print_grouped(failures)
    passed = len(verdicts) - len(failures)
    print(f"\n{passed:,} of {len(verdicts):,} functions in {len(chosen)} modules pass: {passed / len(verdicts):.2%}")
    print(f"Crashes: {' '.join(crashes) or 'none'}")
    return int(bool(crashes) or passed < TARGET * len(verdicts))


if __name__ == "__main__":
    sys.exit(main())
