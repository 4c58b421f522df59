"""Time loops whose sizes change at each step, beside the same loops at one size and beside NumPy.

Arguments are numbers of elements. Each loop runs once to load its kernels, and is then timed on sizes that it has not
met. The time in tracing and planning is counted apart.
"""

import math
import sys
import time

import numpy as np

import lazyarr as la
from lazyarr.runtime import routing, runner

SIZES = 1e3, 1e4, 1e5, 1e6, 5e6, 3e7
planning = [0.0]


def sums_of_slices(x, y, k):
    return float(((x[k:] - y[k:]) ** 2).sum())


def writes_to_slices(x, y, k):
    x[k:] = x[k:] * 0.5 + y[k:] * 0.5
    return float(x[-1])


def sums_through_masks(x, y, k):
    chosen = y * len(y) > len(y) // 2 + 8 * k
    return float((x[chosen] * y[chosen] + 1).sum())


def evals_of_slices(x, y, k):
    z = x[k:] * y[k:] + x[k:] * 0.5
    return float((z.eval() if isinstance(z, la.Array) else z)[0])


def eliminations(x, y, k):
    side = math.isqrt(len(x))
    a, k = x[: side * side].reshape(side, side), k % (side // 2)
    a[k:, k:] -= 1e-6 * y[k:side, None] * y[k:side]
    return float(a[-1, -1])


def counted(function):
    def timed(*args, **options):
        start = time.perf_counter()
        try:
            return function(*args, **options)
        finally:
            planning[0] += time.perf_counter() - start

    return timed


def measure(step, arrays, steps):
    """The seconds of a step, and the share of them that is planning."""
    planning[0], start = 0.0, time.perf_counter()
    for k in steps:
        step(*arrays, k)
    seconds = time.perf_counter() - start
    return seconds / len(steps), planning[0] / seconds


def main():
    routing.Route.plan, runner.trace = counted(routing.Route.plan), counted(runner.trace)
    print("Loop, elements: ms a step, share of planning; speed over that at one size, and over NumPy's")
    for step in (sums_of_slices, writes_to_slices, sums_through_masks, evals_of_slices, eliminations):
        for size in map(int, map(float, sys.argv[1:] or SIZES)):
            data, count = np.random.default_rng(0).random((2, size)), min(200, max(4, 50_000_000 // size))
            arrays = [la.array(each) for each in data]
            np.testing.assert_allclose(step(*arrays, 1), step(*data, 1))
            measure(step, arrays, range(2, count + 2))
            steps = range(count + 2, 2 * count + 2)
            changing, share = measure(step, arrays, steps)
            measure(step, arrays, [count] * count)
            fixed, numpys = measure(step, arrays, [count] * count)[0], measure(step, data, steps)[0]
            ratios = f"{fixed / changing:.2f}, {numpys / changing:.2f}"
            print(f"{step.__name__}, {size:.0e}: {changing * 1e3:.3f}, {share:.0%}; {ratios}", flush=True)


if __name__ == "__main__":
    main()
