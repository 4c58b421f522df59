"""A compiled call beside its kernel, a file larger than the limit beside Dask, and images beside a NumPy loop.

python benchmarks/pipelines.py [calls] [table] [images]; the files, up to 12 GB, go in a temporary folder.
"""

import multiprocessing
import os
import sys
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy

import lazyarr as la

sys.path.append(str(Path(__file__).parents[1] / "examples"))

COLUMNS, LIMIT, IMAGES, ROUNDS = 1000, "256MiB", 500, 3


def calls():
    """On 16 elements the arithmetic takes no time, so all of this is overhead."""
    x, table = numpy.ones(16), numpy.ones((16, 16))
    cases = {
        "two NumPy arrays": (lambda a, b: la.exp(a) * b + 1, (x, x)),
        "two lazy arrays": (lambda a, b: la.exp(a) * b + 1, (la.array(x), la.array(x))),
        "an index and a number": (lambda a, i, s: a[i] * s, (table, 3, 0.5)),
        "a dict in and a tuple out": (lambda d: (d["a"] + 1, d["a"] * d["b"]), ({"a": x, "b": x},)),
        "a write to its argument": (lambda a: a.__imul__(1.0)[0], (x.copy(),)),
        "a matrix product": (lambda a, b: la.tanh(a @ b + 1), (table, x)),
    }
    for name, (f, args) in cases.items():
        compiled = la.compile(f)
        best = min(timeit.repeat(lambda: compiled(*args), number=2000, repeat=25)) / 2000  # noqa: B023
        print(f"{name:42}{best * 1e6:6.1f} µs")
    best = min(timeit.repeat(lambda: numpy.exp(x) * x + 1, number=2000, repeat=9)) / 2000
    print(f"{'the first of them in NumPy':42}{best * 1e6:6.1f} µs")


def standardised(engine, source, target):
    """In a process of its own, with its imports not timed: seconds, and the most MiB resident."""
    if engine == "dask":
        import dask.array

    began = time.perf_counter()
    if engine == "dask":
        mapped = numpy.load(source, mmap_mode="r")
        # A plain slice for each block, since `from_array` would copy the whole map.
        rows = [mapped[start : start + 8192] for start in range(0, len(mapped), 8192)]
        blocks = [
            dask.array.from_delayed(dask.delayed(each, name=str(k), traverse=False), each.shape, each.dtype)
            for k, each in enumerate(rows)
        ]
        x = dask.array.concatenate(blocks)
        out = numpy.lib.format.open_memmap(target, "w+", x.dtype, x.shape)
        dask.array.store((x - x.mean(0)) / x.std(0), out, lock=False)
    else:
        x = la.load(source)
        la.save(target, (x - x.mean(0)) / x.std(0), LIMIT)
    seconds = time.perf_counter() - began
    return seconds, int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) >> 10


def table(folder):
    print(f"{'GB':>4}{'Dask, s':>10}{'MiB':>7}{'lazyarr, s':>12}{'MiB':>7}{'s/GB':>7}{'ratio':>7}")
    for rows in (100_000, 300_000, 1_000_000):
        source, found, samples = folder / "x.npy", {"dask": [], "lazyarr": []}, {}
        la.save(source, la.random.default_rng(0).random((rows, COLUMNS), la.float32) * 3 + 1, LIMIT)
        for engine in [*found] * ROUNDS:
            os.sync()
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                found[engine].append(pool.submit(standardised, engine, source, folder / "y.npy").result())
            samples[engine] = la.load(folder / "y.npy")[:: rows // 50].numpy()
            (folder / "y.npy").unlink()
        numpy.testing.assert_allclose(*samples.values(), atol=1e-3)
        (peer, peers_memory), (own, memory) = map(min, found.values())
        size = rows * COLUMNS * 4 / 1e9
        print(f"{size:4.1f}{peer:10.2f}{peers_memory:7}{own:12.2f}{memory:7}{own / size:7.2f}{peer / own:7.1f}")


def images(folder):
    import imageio.v3 as iio
    import photograph
    import skimage

    retina, rng = skimage.data.retina(), numpy.random.default_rng(0)
    for suffix, read in ((".npy", numpy.load), (".jpg", iio.imread), (".png", iio.imread)):
        (home := folder / suffix[1:]).mkdir()
        for number, (top, left) in enumerate(rng.integers(0, 750, (IMAGES, 2))):
            image = retina[top : top + 480, left : left + 640]
            (numpy.save if suffix == ".npy" else iio.imwrite)(home / f"{number:03}{suffix}", image)
        paths, pipeline = sorted(home.iterdir()), la.Pipeline(lambda image: photograph.develop(la, image))
        pipeline.run(paths[:1], folder / "first")
        compiled, times = la.stats().kernels_compiled, {"loop": [], "pipeline": []}
        for turn in range(ROUNDS):
            loop, ours = (folder / f"{name}{suffix}{turn}" for name in times)
            loop.mkdir()
            began = time.perf_counter()
            for path in paths:
                numpy.save(loop / path.stem, photograph.develop(numpy, read(path)))
            times["loop"].append(time.perf_counter() - began)
            began = time.perf_counter()
            assert len(pipeline.run(home, ours).done) == IMAGES
            times["pipeline"].append(time.perf_counter() - began)
        assert abs(numpy.load(loop / "499.npy").astype(int) - numpy.load(ours / "499.npy")).max() <= 1
        peer, own = map(min, times.values())
        later = la.stats().kernels_compiled - compiled
        resumed = pipeline.run(home, ours).seconds
        print(f"{suffix}: NumPy {peer:.2f} s, lazyarr {own:.2f} s, {peer / own:.1f} times")
        print(f"  {later} compiles after the first image; resumed in {resumed:.2f} s")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("calls", "table", "images"):
        with tempfile.TemporaryDirectory() as name:
            calls() if part == "calls" else {"table": table, "images": images}[part](Path(name))
