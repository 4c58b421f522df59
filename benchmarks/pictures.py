"""The time of a report on 10,000 operations of several shapes, beside that of planning them."""

import tempfile
import time
from pathlib import Path

import numpy

import lazyarr as la


def table(seed=0):
    return la.array(numpy.random.default_rng(seed).random((70, 70)))


def wide():
    """2,000 inputs, each through five operations."""
    return [la.sort(la.tanh(table(seed) * 2 + 1) - 3) for seed in range(2000)]


def loops():
    """20 runs of a solver, each of 100 steps."""

    def solved(x):
        for _ in range(100):
            x = la.tanh(x @ x / 2 + 1) - 1
        return x

    return [solved(table(seed)) for seed in range(20)]


def tangled():
    """5,000 different lines, each of which reads two earlier values at random."""
    rng, names = numpy.random.default_rng(0), {"la": la, "v": [table()]}
    lines = (f"v.append(la.sin(v[{rng.integers(n)}]) + v[{rng.integers(n)}])" for n in range(1, 5001))
    exec("\n".join(lines), names)
    return names["v"][1:]


if __name__ == "__main__":
    print(f"{'':10}{'operations':>11}{'steps':>7}{'report, s':>11}{'of it, plan':>13}{'KiB':>7}")
    for make in (wide, loops, tangled):
        with tempfile.TemporaryDirectory() as folder:
            arrays, began = make(), time.perf_counter()
            plan, planned = la.plan(arrays), time.perf_counter()
            size = la.viz.report(arrays, path=Path(folder, "report.html")).stat().st_size
            total, count = time.perf_counter() - began, la.scheduler.table.operation_count(plan)
        print(f"{make.__name__:10}{count:11}{len(plan.steps):7}{total:11.1f}{planned - began:13.1f}{size >> 10:7}")
