"""Time `plan` on graphs of 10,000 and 100,000 operations. They are wide, since a deep one would be flushed.

Each figure is the median of three new processes, and the sizes take turns.
"""

import statistics
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import lazyarr as la

X = la.array(np.ones((400, 400)))


def tree(operations):
    terms = [X * float(number) for number in range(operations // 2)]
    while len(terms) > 1:
        terms = [a + b for a, b in zip(terms[::2], terms[1::2], strict=False)] + terms[len(terms) // 2 * 2 :]
    return terms


def normalising(x):
    return la.tanh(x - x.sum(0)) * 0.5 + 1


def writing(x):
    x[1:-1] = (x[2:] * x[:-2] + 1) * 0.5 - 1
    return x


def loops(step):
    def build(operations):
        results = [X + number for number in range(operations // 100)]
        for _ in range(20):
            results = list(map(step, results))
        return results

    return build


GRAPHS = {"A tree": tree, "Loops of sums": loops(normalising), "Loops of writes": loops(writing)}


def seconds(title, operations):
    la.plan(GRAPHS[title](200))  # for the imports
    results = GRAPHS[title](operations)
    start = time.perf_counter()
    la.plan(results)
    return time.perf_counter() - start


def main():
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as processes:
        for title in GRAPHS:
            times = list(processes.map(seconds, [title] * 6, [10_000, 100_000] * 3))
            few, many = statistics.median(times[::2]), statistics.median(times[1::2])
            print(f"{title}: {few:.2f} s and {many:.1f} s; {many / few:.1f} times")


if __name__ == "__main__":
    main()
