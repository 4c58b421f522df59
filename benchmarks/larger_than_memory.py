"""A climate scientist's jobs on a Zarr array, under a limit of 64 MiB, beside `dask.array` on as many threads.

    python benchmarks/larger_than_memory.py [JOB ...] [--scale 10] [--engines lazyarr] [--folder FOLDER]

The array is ten years of days on a grid of 128 × 256, in float32 and in chunks of 30 days. Each run is a new process,
timed from opening the store to the finished output, after its imports. Outputs are Zarr with the default codec, and
are compared. Memory is the most that was resident.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean

import numpy
import zarr

LIMIT = "64MiB"
DAYS, GRID, CHUNK = 3652, (128, 256), 30
FIRST_DAY = numpy.datetime64("2000-01-01")


def anomalies(xp, x):
    months = (FIRST_DAY + numpy.arange(len(x))).astype("M8[M]").astype(int) % 12
    return x - xp.stack([x[months == month].mean(0) for month in range(12)])[months]


def stencil(xp, x):
    inner = slice(1, -1)
    around = x[2:, inner, inner] + x[:-2, inner, inner] + x[inner, 2:, inner] + x[inner, :-2, inner]
    return around + x[inner, inner, 2:] + x[inner, inner, :-2] - 6 * x[inner, inner, inner]


def by_time(xp, x):
    """Dask needs each line in one chunk."""
    return x.rechunk((-1, "auto", "auto")) if is_dask(xp) else x


def sort(xp, x):
    return by_time(xp, x).map_blocks(numpy.sort, axis=0) if is_dask(xp) else xp.sort(x, 0)


def filtered(xp, x):
    from scipy.ndimage import uniform_filter

    if is_dask(xp):
        return xp.map_overlap(uniform_filter, x, depth=1, boundary="none", dtype=x.dtype)
    return xp.map_blocks(uniform_filter, x, halo=1, dtype=x.dtype)


def singular_values(xp, x):
    tall = x.reshape(-1, GRID[1])
    return xp.linalg.svd(tall)[1] if is_dask(xp) else xp.linalg.svd(tall, full_matrices=False)[1]


def monthly_means(xp, path):
    import xarray

    manager = "dask" if is_dask(xp) else "lazyarr"
    data = xarray.open_zarr(path, chunked_array_type=manager, consolidated=False)
    return data.t.resample(time="MS").mean().data


JOBS = {
    "add": lambda xp, x: x + 1,
    "anomalies": anomalies,
    "rolling_mean": lambda xp, x: xp.lib.stride_tricks.sliding_window_view(x, 30, axis=0).mean(-1),
    "stencil": stencil,
    "rechunk": lambda xp, x: xp.rechunk(x, (3652, 8, 32)),
    "median": lambda xp, x: xp.median(x, axis=0),
    "quantile": lambda xp, x: xp.quantile(x, 0.9, axis=0),
    "cumsum": lambda xp, x: xp.cumsum(x, axis=0),
    "sort": sort,
    "histogram": lambda xp, x: xp.histogram(x, 100, (250, 330))[0],
    "ten_largest": lambda xp, x: xp.topk(x.ravel(), 10) if is_dask(xp) else xp.sort(x, None)[:-11:-1],
    "scipy_filter": filtered,
    "tall_svd": singular_values,
    "nanmedian": lambda xp, x: xp.nanmedian(x, axis=0),
    "quantiles": lambda xp, x: xp.quantile(x, [0.1, 0.5, 0.9], axis=0),
    "bincount": lambda xp, x: xp.bincount(x.astype("int32").ravel(), minlength=400),
    "unique": lambda xp, x: xp.unique(xp.round(x)),
    "masked_mean": lambda xp, x: x[x > 295].mean(),
    "resample": monthly_means,
    "transpose": lambda xp, x: x.T,
}


def is_dask(xp):
    return xp.__name__ == "dask.array"


def run(engine, name, source, output):
    """In its own process."""
    import scipy.ndimage  # noqa: F401
    import xarray  # noqa: F401

    if engine == "dask":
        import dask.array as xp

        opened = xp.from_zarr
    else:
        import lazyarr as xp

        os.environ["LAZYARR_MEMORY_LIMIT"], opened = LIMIT, xp.load
    began = time.perf_counter()
    y = JOBS[name](xp, source if name == "resample" else opened(source / "t"))
    if engine == "lazyarr":
        xp.save(output, y)
    elif y.ndim < 3:
        zarr.create_array(output, data=numpy.asarray(y.compute()))
    else:  # Zarr takes only regular chunks
        y = y.rechunk(y.chunksize)
        xp.store(y, zarr.create_array(output, shape=y.shape, chunks=y.chunksize, dtype=y.dtype), lock=False)
    seconds, status = time.perf_counter() - began, Path("/proc/self/status").read_text()
    print(json.dumps([seconds, int(status.split("VmHWM:")[1].split()[0]) >> 10]))


def write_source(path, days):
    import xarray

    times = {"time": FIRST_DAY.astype("M8[s]") + numpy.arange(days) * 86_400}
    xarray.Dataset(coords=times).to_zarr(path, consolidated=False)
    options = {"chunks": (CHUNK, *GRID), "dimension_names": ("time", "lat", "lon"), "fill_value": numpy.nan}
    t, rng = zarr.create_array(path / "t", shape=(days, *GRID), dtype="float32", **options), numpy.random.default_rng(0)
    for start in range(0, days, CHUNK):
        day = numpy.arange(start, min(start + CHUNK, days))[:, None, None]
        noise = rng.standard_normal((len(day), *GRID), "float32")
        t[start : start + CHUNK] = 288 + 10 * numpy.sin(2 * numpy.pi * day / 365.25) + 5 * noise


def compare(name, ours, theirs):
    """On a corner of large results. Sums differ in their order."""
    a, b = zarr.open_array(ours), zarr.open_array(theirs)
    key = (slice(-20, None),) * a.ndim if a.ndim == 3 else ...
    assert a.shape == b.shape, name
    numpy.testing.assert_allclose(a[key], b[key], rtol=1e-4, atol=1e-3, err_msg=name)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("jobs", nargs="*", default=list(JOBS), metavar="JOB")
    parser.add_argument("--scale", type=int, default=1, help="times the days")
    parser.add_argument("--engines", nargs="+", default=["dask", "lazyarr"], choices=["dask", "lazyarr"])
    parser.add_argument("--rounds", type=int, default=2, help="of which the best counts")
    parser.add_argument("--folder", type=Path, help="where the input is kept for another run")
    options, ratios = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as name:
        source = (options.folder or Path(name)) / f"days-{options.scale}.zarr"
        if not source.exists():
            write_source(source, DAYS * options.scale)
        for job in options.jobs:
            outputs, best = {engine: Path(name, f"{engine}.zarr") for engine in options.engines}, {}
            for engine, output in list(outputs.items()) * options.rounds:
                shutil.rmtree(output, ignore_errors=True)
                command = [sys.executable, __file__, "--run", engine, job, source, output]
                figures = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
                best[engine] = min(figures, best.get(engine, figures))
            cells = [f"{engine} {seconds:6.2f} s {size:5} MiB" for engine, (seconds, size) in best.items()]
            if len(best) == 2:
                compare(job, outputs["lazyarr"], outputs["dask"])
                ratios[job] = best["dask"][0] / best["lazyarr"][0]
                cells.append(f"{ratios[job]:.2f}x")
            print(f"{job:13}", " | ".join(cells), flush=True)
    if ratios:
        worst = min(ratios, key=ratios.get)
        print(f"lazyarr over Dask: {geometric_mean(ratios.values()):.2f}x, worst {ratios[worst]:.2f}x ({worst})")


if __name__ == "__main__":
    run(*sys.argv[2:4], *map(Path, sys.argv[4:])) if sys.argv[1:2] == ["--run"] else main()
