"""A plug-in of pytest that runs only some cases of each test."""

from collections import defaultdict
from random import Random

import pytest

# Of these, each case is a function or a cast of its own.
WHOLE = "test_corners.py", "test_ufunc_on_corners", "test_casts", "test_bulk_draws.py", "_is_within_its_bound"
NOT_KERNELS = {"reference", "plug-in"}  # modes in which NumPy does the work


def pytest_addoption(parser):
    parser.addoption("--most-cases", type=int, default=0, help="of each test; 0 runs all")
    parser.addoption("--cases-seed", type=int, default=0, help="another takes other cases")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if not (most := config.option.most_cases):
        return
    cases, kept = defaultdict(list), set()
    for item in items:
        if not hasattr(item, "callspec") or item.callspec.params.get("any_mode") not in NOT_KERNELS:
            cases[item.nodeid.partition("[")[0]].append(item)
    for test, own in cases.items():
        count = len(own) if any(part in test for part in WHOLE) else min(most, len(own))
        kept.update(Random(f"{test} {config.option.cases_seed}").sample(own, count))
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]
