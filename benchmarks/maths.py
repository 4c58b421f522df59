"""Time each maths function beside NumPy's, on each of x86-64's instruction sets that this processor has.

The lesser sets are had by masking features in NumPy, which lazyarr follows, and in glibc. Arguments are names of
functions. Both engines get one thread and 2 ** 17 elements, and each figure is NumPy's best time over lazyarr's.
"""

import json
import os
import subprocess
import sys
import time
from statistics import geometric_mean

import numpy as np

import lazyarr as la
from lazyarr.devices import instruction_sets

WITHOUT_AVX512 = "X86_V4 AVX512_ICL AVX512_SPR"
MASKS = {
    "avx512": {},
    "avx2": {"NPY_DISABLE_CPU_FEATURES": WITHOUT_AVX512, "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX512F"},
    "baseline": {
        "NPY_DISABLE_CPU_FEATURES": f"X86_V3 {WITHOUT_AVX512}",
        "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX512F,-AVX2,-FMA,-FMA4,-AVX",
    },
}
RANGES = {
    (-10, 10): "exp exp2 expm1 sin cos tan arctan sinh cosh tanh arcsinh cbrt arctan2 hypot fmod",
    (1, 100): "log log2 log10 log1p arccosh",
    (-1, 1): "arcsin arccos arctanh",
    (0.1, 10): "power",
}
FUNCTIONS = {name: bounds for bounds, names in RANGES.items() for name in names.split()}
DTYPES = "float32", "float64"
SIZE, TURNS = 1 << 17, 40


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def ratio(name, dtype):
    theirs, ours = getattr(np, name), getattr(la, name)
    data = np.random.default_rng(0).uniform(*FUNCTIONS[name], (theirs.nin, SIZE)).astype(dtype)
    arrays, out = [la.array(each) for each in data], np.empty(SIZE, dtype)
    turns = [(seconds(lambda: theirs(*data, out=out)), seconds(lambda: ours(*arrays).eval())) for _ in range(TURNS)]
    np.testing.assert_allclose(ours(*arrays).numpy(), out, rtol=8 * np.finfo(dtype).eps)
    return np.divide(*np.min(turns, 0))


def under(instruction_set, names):
    environment = os.environ | MASKS.get(instruction_set, {}) | {"LAZYARR_NUM_THREADS": "1"}
    command = [sys.executable, __file__, "--measure", *names]
    used, ratios = json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)
    assert used == instruction_set, "the masks need NumPy 2.4 or later"
    return {f"{used} {dtype}": column for dtype, column in zip(DTYPES, ratios, strict=True)}


def main():
    if sys.argv[1:2] == ["--measure"]:
        ratios = [[ratio(name, dtype) for name in sys.argv[2:]] for dtype in DTYPES]
        print(json.dumps([instruction_sets.best().name, ratios]))
        return
    names, best = sys.argv[1:] or list(FUNCTIONS), instruction_sets.best().name
    sets = list(MASKS)[list(MASKS).index(best) :] if best in MASKS else [best]
    columns = {title: column for each in sets for title, column in under(each, names).items()}
    rows = dict(zip(names, zip(*columns.values(), strict=True), strict=True))
    rows |= {"geometric mean": map(geometric_mean, columns.values()), "least": map(min, columns.values())}
    print(" " * 14, *(f"{title:>17}" for title in columns))
    for name, row in rows.items():
        print(f"{name:14}", *(f"{each:17.2f}" for each in row))


if __name__ == "__main__":
    main()
