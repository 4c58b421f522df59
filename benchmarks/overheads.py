"""Time what lazyarr costs apart from its kernels: importing, recording, compiling and a repeated `eval`.

Each figure is a median, beside the nearest thing in NumPy from the same run.
"""

import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit

import numpy as np

import lazyarr as la
from lazyarr.devices.base import Frame
from lazyarr.devices.buffers import allocate
from lazyarr.devices.codegen import abi
from lazyarr.devices.cpu import jit

COLLECTING = "import gc; gc.enable()"  # as it is for users
RECORDED = ["x + y", "x * 2.5", "xp.exp(x)", "x + row", "x[1:]", "x.sum(1)"]
# Each runs on new arrays, and so includes their making.
ROWS = "a, b = xp.zeros((5000, 100)), xp.array(data)\nfor k in range(4999): {}\nfloat(a[-1, 0])"
LOOPS = {
    "single elements": (
        "a, b, c = xp.zeros((20, 20)), xp.array(data[:20, :20]), xp.array(data[:20, :20])\n"
        "for i, j, k in itertools.product(range(20), repeat=3): a[i, j] += b[i, k] * c[k, j]\nfloat(a[-1, 0])"
    ),
    "rows of 100": ROWS.format("a[k + 1] = a[k] * 0.5 + b[k]"),
    "rows of 100, with functions": ROWS.format("a[k + 1, :] = xp.sqrt(a[k, :]) + xp.dot(b[k], b[k]) / b[k].sum()"),
}


def beside_a_small_sum(statement, names, number=5000):
    """Microseconds, and the ratio to NumPy's `r + r` on 100 elements, in turns."""
    timers = [timeit.Timer(each, COLLECTING, globals=names | {"r": np.ones(100)}) for each in (statement, "r + r")]
    pairs = [[timer.timeit(number) / number * 1e6 for timer in timers] for _ in range(100)]
    return statistics.median(a for a, _ in pairs), statistics.median(a / b for a, b in pairs)


def import_seconds():
    """NumPy's import and then lazyarr's, in new processes, with bytecode cached as an install leaves it."""
    script = (
        "from time import perf_counter as now\n"
        "start = now(); import numpy; middle = now(); import lazyarr; print(middle - start, now() - middle)"
    )
    with tempfile.TemporaryDirectory() as bytecode:
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": bytecode}
        runs = [subprocess.check_output([sys.executable, "-c", script], env=environment).split() for _ in range(11)]
    return [statistics.median(map(float, column)) for column in zip(*runs, strict=True)]


def twenty_operations(x, y, functions, variant):
    """Each variant is another kernel: the bits of its number choose between adding and subtracting."""
    for step in range(5):
        term = functions[step](x * 0.5) * y
        x = x + term if variant >> step & 1 else x - term
    return x


def compile_milliseconds(functions):
    """A first `eval`, planning included, on arrays small enough to take no time."""
    x, y = la.array(np.ones(40_000)), la.array(np.ones(40_000))
    times, compiled = [], la.stats().kernels_compiled
    for variant in range(15):
        result = twenty_operations(x, y, functions, variant)
        start = time.perf_counter()
        result.eval()
        times.append(time.perf_counter() - start)
    assert la.stats().kernels_compiled == compiled + len(times)
    return statistics.median(times) * 1e3


def repeated_eval_microseconds():
    """Of recording, of `eval`, and of the kernel called by itself, in turns."""
    x, y = (la.array(np.ones(36_000, "float32")) for _ in range(2))

    def record():
        return ((x * y + x) * y - x) * (x + 1.0) * (y * y + 2.0) - y

    plan = la.plan(record())
    (step,) = plan.steps
    buffers = {value: allocate(x.nbytes) for value in (*step.inputs, *step.outputs)}
    for buffer in buffers.values():
        buffer.block.view("float32")[:] = 1
    frame = Frame(plan.program.instructions, buffers, dict.fromkeys(step.work.scalars, np.float32(1)), {})
    words, entry = abi.packer(step.work, abi.Chunks(), (), has_addresses=True)(frame, 0), jit.entry(step.work.kernel)
    rounds, now = [], time.perf_counter
    for _ in range(5000):
        began = now()
        result = record()
        recorded = now()
        result.eval()
        evaluated = now()
        entry.call(words, None, 0, x.size, 0)
        rounds.append((recorded - began, evaluated - recorded, now() - evaluated))
        del result
    return [statistics.median(column) * 1e6 for column in zip(*rounds, strict=True)]


def main():
    numpy_import, lazyarr_import = import_seconds()
    print(f"import lazyarr: {lazyarr_import:.3f} s on top of NumPy's {numpy_import:.3f} s")
    data = np.ones((190, 190))  # too large for its work to run at once
    for statement in RECORDED:
        names = {"xp": la, "x": la.array(data), "y": la.array(data), "row": la.ones(190)}
        mine, ratio = beside_a_small_sum(statement, names)
        print(f"recording {statement}: {mine:.2f} us, {ratio:.2f} times NumPy's r + r on 100 elements")
    for title, statement in LOOPS.items():
        names = {"data": np.ones((5000, 100)), "itertools": itertools}
        pairs = [
            [timeit.timeit(statement, COLLECTING, globals=names | {"xp": xp}, number=1) for xp in (la, np)]
            for _ in range(15)
        ]
        ratio, theirs = statistics.median(a / b for a, b in pairs), statistics.median(b for _, b in pairs)
        print(f"a loop over {title}: {ratio:.2f} times NumPy's {theirs * 1e3:.1f} ms")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["LAZYARR_CACHE_DIR"] = cache
        (la.ones(40_000) + 1).eval()  # start the compiler
        for title, functions in {
            "plain arithmetic": [la.abs, la.sqrt, la.square, la.negative, la.floor],
            "five of them exp, log, sin, tanh and asin": [la.exp, la.log, la.sin, la.tanh, la.asin],
        }.items():
            print(f"compiling 20 operations, {title}: {compile_milliseconds(functions):.0f} ms")
        recording, evaluating, kernel = repeated_eval_microseconds()
        print(f"a repeated eval of ten operations: {evaluating - kernel:.1f} us above its kernel's {kernel:.0f} us")
        print(f"recording them between those evals: {recording:.1f} us")


if __name__ == "__main__":
    main()
