"""Time writes through index arrays beside NumPy: with no plan and with one, in one thread and in all.

Arguments are numbers of float64 elements. Each figure is the best of several turns, in nanoseconds for an element.
"""

import itertools
import sys
import time

import numpy as np

import lazyarr as la
from lazyarr.core import hooks, known
from lazyarr.devices.settings import threads_at_most

WIDTHS = 1, 64, 512, 8192
PATTERNS = {
    "random": lambda indices: indices,
    "sorted": np.sort,
    "repeated": lambda indices: indices % 100,
}


def assign(xp, x, indices, values):
    x[indices] = values


def add_at(xp, x, indices, values):
    xp.add.at(x, indices, values)


def by_numpy(write, arrays):
    start = time.perf_counter()
    write(np, *arrays)
    return time.perf_counter() - start


def by_lazyarr(write, arrays, is_planned, threads, turns):
    times = []
    with threads_at_most(threads):
        known.clear()  # or an executable would serve both ways
        for _ in range(turns):
            write(la, *arrays)
            start = time.perf_counter()
            arrays[0].eval() if is_planned else arrays[0][(0,) * arrays[0].ndim]
            times.append(time.perf_counter() - start)
    return min(times)


def main():
    print("NumPy; no plan in one thread and in all; a plan in one thread and in all")
    hooks.start_cost = hooks.compiling_cost = 1 << 50  # so that only `eval` plans
    sizes = [int(float(size)) for size in sys.argv[1:] or (1e5, 1e6, 1e7)]
    for size, write, width, pattern in itertools.product(sizes, (assign, add_at), WIDTHS, PATTERNS):
        rows = size // width
        shape, turns = (rows, width) if width > 1 else (rows,), 3 if size > 2e6 else 12
        data = np.zeros(shape), PATTERNS[pattern](np.random.default_rng(0).integers(0, rows, rows)), np.ones(shape)
        arrays, ways = [la.array(each) for each in data], list(itertools.product((False, True), (1, sys.maxsize)))
        rounds = [[by_lazyarr(write, arrays, *way, turns) for way in ways] for _ in range(2)]
        times = [min(by_numpy(write, data) for _ in range(2)), *np.min(rounds, 0)]
        figures = " ".join(f"{each / size * 1e9:.2f}" for each in times)
        print(f"{size:.0e} {write.__name__}, rows of {width}, {pattern}: {figures}", flush=True)


if __name__ == "__main__":
    main()
