"""Gives each column of a table on disk mean 0 and deviation 1, in far less memory than the table takes."""

import argparse
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

import lazyarr as la

COLUMNS = 1000


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000, help=f"of {COLUMNS} float32 each")
    parser.add_argument("--memory-limit", default="256MiB")
    parser.add_argument("--workers", type=int, help="run on a Dask cluster of so many local processes")
    options = parser.parse_args(arguments)

    with ExitStack() as stack:
        folder, client = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="."))), None
        if options.workers:
            from distributed import Client

            client = stack.enter_context(
                Client(n_workers=options.workers, threads_per_worker=1, dashboard_address=None)
            )
        noise = la.random.threefry(0).standard_normal((options.rows, COLUMNS), la.float32)
        la.save(folder / "table", noise * 3 + la.arange(COLUMNS, dtype=la.float32), options.memory_limit, client)

        began = time.perf_counter()
        x = la.load(folder / "table.npy")
        la.save(folder / "standard", (x - x.mean(0)) / x.std(0), options.memory_limit, client)
        seconds, resident = time.perf_counter() - began, psutil.Process().memory_info().rss

        y = la.load(folder / "standard.npy")
        errors = abs(y.mean(0)).max(), abs(y.std(0) - 1).max()
        la.eval(errors, memory_limit=options.memory_limit)
    print(f"{x.nbytes / 1e9:.2f} GB in {seconds:.1f} s, with {resident >> 20} MiB resident")
    print(f"Means are within {errors[0]:.0e} of 0, and deviations within {errors[1]:.0e} of 1.")
    assert max(errors) < 1e-3


if __name__ == "__main__":
    main(sys.argv[1:])
