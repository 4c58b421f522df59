"""Builds the benchmarks' kernels with NVIDIA's, AMD's and Intel's offline compilers, and prints what each needs.

It fails if a kernel spills, or takes over 128 registers. No GPU is needed, but an OpenCL device is: PoCL will do.
"""

import argparse
import os
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpu_compile.compilers import COMPILERS, MAX_REGISTERS
from gpu_compile.kernels import CASES, kernels

ROW = "{:7} {:24} {:>9} {:>6} {:>11} {:>11}  {}"


def distinct_kernels(cases, limits):
    """By their text: a name, from the first case that has it, and its local memory."""
    found, counts = {}, Counter()
    for case in cases:
        for text, local_bytes in kernels(case, limits).items():
            if text not in found:
                counts[case.name] += 1
                found[text] = f"{case.name} {counts[case.name]}", local_bytes
    return found


def failures(vendor, cases, folder):
    compiler, failed = COMPILERS[vendor], []
    found = distinct_kernels(cases, compiler.limits)
    for text, (name, _) in found.items() if folder else ():
        (folder / f"{vendor} {name}.cl".replace(" ", "-")).write_text(text)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for (name, local_bytes), usage in zip(found.values(), pool.map(compiler.usage, found), strict=True):
            print(ROW.format(vendor, name, *usage, local_bytes, "FAILS" * usage.is_too_much).rstrip(), flush=True)
            failed += [f"{name} ({vendor})"] * usage.is_too_much
    return failed


def main(arguments=None):
    parser = argparse.ArgumentParser("gpu_compile", description=__doc__)
    parser.add_argument("cases", nargs="*", help="the starts of their names; by default all")
    parser.add_argument("--vendors", nargs="+", choices=COMPILERS, default=list(COMPILERS))
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="write the kernels there")
    options = parser.parse_args(arguments)
    names = list(dict.fromkeys(case.name for case in CASES))
    if unknown := [start for start in options.cases if not any(name.startswith(start) for name in names)]:
        parser.error(f"no case's name starts with {unknown[0]!r}; they are {', '.join(names)}")
    if missing := [f"{vendor}: {lack}" for vendor in options.vendors for lack in COMPILERS[vendor].missing()]:
        return "\n".join([*missing, "`--vendors` leaves a compiler out."])
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
    os.environ["LAZYARR_JIT"] = "always"
    cases = [case for case in CASES if case.name.startswith(tuple(options.cases) or "")]
    print(ROW.format("vendor", "kernel", "registers", "spills", "stack bytes", "local bytes", "").rstrip())
    failed = [name for vendor in options.vendors for name in failures(vendor, cases, options.keep)]
    return f"These spill, or take over {MAX_REGISTERS} registers: {', '.join(failed)}" if failed else None


if __name__ == "__main__":
    sys.exit(main())
