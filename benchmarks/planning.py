"""Time `plan` on graphs of 10,000 and 100,000 operations. They are wide, since a deep one would be flushed."""

import time

import numpy as np

import lazyarr as la

X = la.asarray(np.ones((400, 400)))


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


def seconds(results):
    start = time.perf_counter()
    plan = la.plan(results)
    return time.perf_counter() - start, len(plan.program.instructions)


def main():
    la.plan(loops(normalising)(200))  # for the imports
    for title, build in {
        "A tree": tree,
        "Loops of sums": loops(normalising),
        "Loops of writes": loops(writing),
    }.items():
        (few, few_nodes), (many, many_nodes) = (seconds(build(operations)) for operations in (10_000, 100_000))
        print(f"{title}: {few:.2f} s for {few_nodes:,} nodes, {many:.1f} s for {many_nodes:,}; {many / few:.1f} times")


if __name__ == "__main__":
    main()
