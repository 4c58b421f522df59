"""Jobs on chunked sources that do not fit, against NumPy: what they read, and what goes through a temporary store."""

import threading
from collections import Counter
from itertools import pairwise, product

import numpy as np
import psutil
import pytest
import zarr
from hardware import device_named
from support import counting

import lazyarr as la
from lazyarr.io.files import npy
from lazyarr.runtime.pieces import progress, temps

LIMIT = 400_000
DAYS, CHUNKS = 730, (10, 16, 24)
MONTHS = (np.datetime64("2001-01-01") + np.arange(DAYS)).astype("M8[M]").astype(int) % 12
EDGES = [0, *np.flatnonzero(np.diff(MONTHS)) + 1, DAYS]


@pytest.fixture(autouse=True)
def small_limit(monkeypatch):
    monkeypatch.setattr("lazyarr.runtime.sources.MAX_HELD_BYTES", 0)
    for module in (temps, npy):
        monkeypatch.setattr(module, "CALL_BYTES", 64)  # in proportion to the limit
    with la.use_memory_limit(LIMIT):
        yield


class Chunked:
    """A source that counts the reads of each chunk."""

    def __init__(self, data, chunks=CHUNKS):
        self.data, self.shape, self.dtype, self.chunks = data, data.shape, data.dtype, chunks
        self.reads, self.largest = Counter(), 0

    def __getitem__(self, key):
        axes = zip(self.shape, key, self.chunks, strict=True)
        places = [np.unique(np.arange(*part.indices(n)) // size).tolist() for n, part, size in axes]
        self.reads.update(product(*places))
        self.largest = max(self.largest, self.data[key].nbytes)
        return self.data[key]

    def times_read(self):
        """On average, less a fifth: a thread that falls behind may find that a chunk has left the cache."""
        return self.reads.total() / len(self.reads) - 0.2

    def lazy(self):
        x = la.from_array(self)
        self.reads.clear()
        return x


def weather(has_gaps=False):
    rng = np.random.default_rng(0)
    data = rng.normal(288, 5, (DAYS, 16, 24)).astype("float32")
    if has_gaps:
        data[rng.random(data.shape) < 0.1] = data[:, 3, 4] = np.nan
    return data


def saved(x, folder):
    la.save(folder / "y.npy", x)
    return np.load(folder / "y.npy")


def anomalies(xp, x):
    return x - xp.stack([x[month == MONTHS].mean(0) for month in range(12)])[MONTHS]


def rolling(xp, x):
    return xp.lib.stride_tricks.sliding_window_view(x, 15, 0).mean(-1)


def stencil(xp, x):
    return x[2:, 1:-1, 1:-1] + x[:-2, 1:-1, 1:-1] + x[1:-1, 2:, 1:-1] + x[1:-1, 1:-1, :-2] - 4 * x[1:-1, 1:-1, 1:-1]


# Each with the number of times that it may read a chunk.
EXACT = {
    "map": (1, lambda xp, x: x + 1),
    "shifted": (1, lambda xp, x: x[3:] - x[:-3]),
    "stencil": (1, stencil),
    "transpose": (1, lambda xp, x: x.T.copy()),
    "padded": (1, lambda xp, x: xp.pad(x, ((14, 0), (1, 1), (0, 0)), "edge")),
    "columns": (2, lambda xp, x: x[:, [5, 2, 9]][..., np.arange(24) % 5 > 1]),
    "median": (1, lambda xp, x: xp.median(x, 0)),
    "median of all": (1, lambda xp, x: xp.median(x)),
    "less the median": (2, lambda xp, x: x - xp.median(x, 0)),
    "quantiles": (1, lambda xp, x: xp.quantile(x, [0.1, 0.5, 0.99], 0)),
    "quantiles of long lines": (1, lambda xp, x: xp.percentile(x.reshape(-1, 2), [0, 33.3, 100], 0)),
    "quantile over two axes": (1, lambda xp, x: xp.quantile(x, 0.3, (0, 2), method="hazen")),
    "cumsum": (1, lambda xp, x: xp.cumsum(x, 0)),
    "cumsum of all": (2, lambda xp, x: xp.cumsum(x)),
    "product after a zero": (2, lambda xp, x: xp.cumprod(x * (xp.arange(DAYS) != 0)[:, None, None])),
    "in the order of the values": (30, lambda xp, x: x.ravel()[:30_000][xp.argsort(x.ravel()[:30_000], stable=True)]),
    "at the hottest day": (3, lambda xp, x: xp.take_along_axis(x, x.argmax(0, keepdims=True), 0)),
    "long rows padded": (3, lambda xp, x: xp.pad(x.reshape(2, -1), 2, "reflect")),
    "mixed histogram2d": (2, lambda xp, x: xp.histogram2d(x.ravel(), x.ravel().astype(int), 7)[1]),
    "running maximum of long lines": (2, lambda xp, x: xp.maximum.accumulate(x.reshape(-1, 2), 0)),
    "sort": (1, lambda xp, x: xp.sort(x, 0)),
    "two sorts": (1, lambda xp, x: xp.sort(xp.sort(x, 0).reshape(DAYS, -1), 1)),
    "sort of all": (1, lambda xp, x: xp.sort(x, None)),
    "sort of long lines": (2, lambda xp, x: xp.sort(x.reshape(-1, 2), 0)[::-7]),
    "argsort": (1, lambda xp, x: xp.argsort(x, 0, stable=True)),
    "argsort of all": (1, lambda xp, x: xp.argsort(x[:200].round(), None, stable=True)),
    "largest": (1, lambda xp, x: xp.sort(x, None)[-10:][::-1]),
    "places of the smallest": (1, lambda xp, x: xp.argsort(x.round(), None, stable=True)[2:30]),
    "largest by partition": (1, lambda xp, x: xp.sort(xp.partition(x.ravel(), -10)[-10:])),
    "hottest days": (1, lambda xp, x: xp.sort(x, 0)[-2:]),
    "histogram": (2, lambda xp, x: xp.concatenate(xp.histogram(xp.nan_to_num(x), 30))),
    "histogram by edges": (1, lambda xp, x: xp.histogram(x, np.arange(270, 300))[0]),
    "histogram2d": (2, lambda xp, x: xp.histogram2d(*[xp.nan_to_num(x).ravel() * k for k in (1, -2)], (3, 5))[0]),
    "histogramdd": (1, lambda xp, x: xp.histogramdd(x.reshape(-1, 2), 4, [(270, 300), (280, 290)])[0]),
    "bincount": (1, lambda xp, x: xp.bincount(xp.nan_to_num(x).astype(int).ravel(), minlength=400)),
    "few unique": (1, lambda xp, x: xp.concatenate(xp.unique(x.round(), return_counts=True))),
    "many unique": (3, lambda xp, x: xp.concatenate(xp.unique(x, return_counts=True))),
    "first of each": (2, lambda xp, x: xp.unique(x[:200].round(), return_index=True)[1]),
    "inverse": (2, lambda xp, x: xp.unique(x.round(), return_inverse=True)[1]),
    "mask": (1, lambda xp, x: x[x > 285]),
    "rare mask": (1, lambda xp, x: x[x > 305]),
    "empty mask": (1, lambda xp, x: x[x > 400]),
    "mask of rows": (1, lambda xp, x: x[x[..., 0] > 285]),
    "mask in a key": (2, lambda xp, x: x[x[..., 0] > 298, 3]),
    "nonzero": (1, lambda xp, x: xp.stack(xp.where(x > 290))),
    **{
        f"convolve {mode} by {taps}": (1, lambda xp, x, m=mode, k=taps: xp.convolve(xp.arange(k), x.ravel().round(), m))
        for mode in ("full", "same", "valid")
        for taps in (4, 7)
    },
    "digitize": (1, lambda xp, x: xp.digitize(x, [280, 290])),
}
WITH_GAPS = {
    "nanmedian": (1, lambda xp, x: xp.nanmedian(x, 0)),
    "nanmedian of all": (1, lambda xp, x: xp.nanmedian(x)),
    "nanquantiles": (1, lambda xp, x: xp.nanpercentile(x, [5, 95], 0, keepdims=True)),
    **{
        name: EXACT[name] for name in ("median", "median of all", "sort of all", "largest", "few unique", "many unique")
    },
}
SUMMED = {
    "anomalies": (2, anomalies),
    "monthly means": (1, lambda xp, x: xp.stack([x[a:b].mean(0) for a, b in pairwise(EDGES)])),
    "every seventh day": (1, lambda xp, x: xp.stack([xp.nanmean(x[day::7], 0) for day in range(7)])),
    "daily normals": (2, lambda xp, x: xp.stack([x[np.array([day, day + 365])].mean(0) for day in range(365)])),
    "rolling mean": (1, rolling),
    "masked mean": (1, lambda xp, x: x[x > 295].mean()),
    "masked sums": (1, lambda xp, x: x.sum(0, where=x > 290)),
    "covariance": (2, lambda xp, x: xp.cov(x.reshape(-1, 24), rowvar=False)),
    "correlation": (2, lambda xp, x: xp.corrcoef(x.reshape(-1, 24), rowvar=False) + 1),
    "density": (2, lambda xp, x: xp.histogram(x, 9, density=True, weights=x / 2)[0]),
}
CASES = [*((name, False) for name in EXACT | SUMMED), *((name, True) for name in WITH_GAPS)]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:All-NaN")
@pytest.mark.parametrize(("name", "has_gaps"), CASES)
def test_a_job_gives_numpys_result_and_reads_each_chunk_as_seldom_as_it_can(name, has_gaps, tmp_path):
    source, (reads, job) = Chunked(weather(has_gaps)), (EXACT | SUMMED | WITH_GAPS)[name]
    with counting() as counts:
        got = saved(job(la, source.lazy()), tmp_path)
    want = job(np, source.data)
    np.testing.assert_allclose(got, want, rtol=2e-5 * (name in SUMMED), atol=1e-3 * (name == "anomalies"), strict=True)
    assert source.times_read() <= reads
    assert source.largest < LIMIT < source.data.nbytes
    assert counts.host_steps <= 12  # for small masks


@pytest.mark.slow
@pytest.mark.parametrize("chunks", [(10, 16, 24), (100, 8, 6), (DAYS, 2, 3), (1, 16, 24)])
@pytest.mark.parametrize("name", ["map", "rechunk", "sort", "cumsum", "stencil", "transpose"])
def test_zarr_outputs_follow_the_pieces_or_have_the_chunks_that_are_named(name, chunks, tmp_path):
    source = Chunked(weather(), chunks)
    named = {"rechunk": (DAYS, 4, 4), "sort": (7, 16, 24)}.get(name)
    job = EXACT[name][1] if name in EXACT else lambda xp, x: x
    la.save(tmp_path / "y.zarr", job(la, source.lazy()), **{"chunks": named} if named else {})
    got = zarr.open_array(tmp_path / "y.zarr")
    np.testing.assert_array_equal(got[...], job(np, source.data))
    assert got.chunks == {"map": chunks, "transpose": chunks[::-1]}.get(name, named or got.chunks)
    assert source.times_read() <= (3 if name == "stencil" else 2 if chunks == (100, 8, 6) else 1)


@pytest.mark.parametrize(
    ("job", "chunks"),
    [
        (lambda xp, x: xp.nanmedian(x, 0), (16, 24)),
        (lambda xp, x: xp.concatenate([xp.nancumsum(x[:366], 0), xp.nancumsum(x[366:], 0)]), CHUNKS),
    ],
)
def test_steps_along_time_reach_chunks_that_lie_across_it(job, chunks, tmp_path):
    source = Chunked(weather())
    la.save(tmp_path / "y.zarr", job(la, source.lazy()), chunks=chunks)
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "y.zarr")[...], job(np, source.data))
    assert source.times_read() <= 1


def random_step(rng, shape):
    """A function of the namespace and an array of integers."""
    axis, k = int(rng.integers(len(shape))), int(rng.integers(1, 5))
    along, order, n = (slice(None),) * axis, rng.permutation(len(shape)).tolist(), shape[axis]
    picks = rng.integers(-n, n, int(rng.integers(1, min(2 * n, 500) + 1)))
    picks, groups = np.sort(picks % n) if k % 2 else picks, rng.integers(0, 3, n)
    across = rng.integers(0, shape[-1], 7)

    def blocks(xp, x):
        def f(block):
            return block + np.roll(block, 1, axis)

        chunks = dict.fromkeys(range(len(shape)), 9) | {axis: 11 * k}
        return f(x) if xp is np else la.map_blocks(f, la.rechunk(x, chunks), halo={axis: 1}, boundary="periodic")

    steps = [
        lambda xp, x: x[(*along, slice(k % n, None, [1, 2, -1, -3][k - 1]))],
        lambda xp, x: x.transpose(order).copy(),
        lambda xp, x: x.reshape(x.shape[::-1]),
        lambda xp, x: x.reshape(-1),
        lambda xp, x: x.reshape(len(x), -1)[picks % len(x)],
        lambda xp, x: x[(*along, picks)],
        lambda xp, x: x[(picks % len(x))[:, None], ..., across] if x.ndim > 1 else x,
        lambda xp, x: xp.roll(x, (k, -3), (axis, -1)),
        lambda xp, x: xp.pad(x, k, ["edge", "wrap", "reflect", "constant"][k - 1]),
        lambda xp, x: xp.concatenate(xp.array_split(x, 12, axis)[::-1], axis),
        lambda xp, x: xp.stack([x[(*along, groups == group)].sum(axis) for group in range(3)], axis),
        lambda xp, x: x - x.max(axis, keepdims=True),
        lambda xp, x: xp.sort(x, axis),
        lambda xp, x: xp.sort(x, axis)[(*along, slice(-k, None))],
        lambda xp, x: xp.argsort(x, axis, stable=True),
        lambda xp, x: xp.cumsum(x, axis) % 101,
        lambda xp, x: x + xp.quantile(x, 0.3, axis, method="lower", keepdims=True),
        lambda xp, x: x[x % 3 > 0],
        blocks,
    ]
    return steps[rng.integers(len(steps))]


def check_a_random_job(seed, folder):
    """Says whether it ran."""
    rng = np.random.default_rng(seed)
    shape = [(90_000,), (3000, 30), (7, 12_000), (100, 30, 28), (3, 200, 10, 15)][rng.integers(5)]
    want = rng.integers(-99, 99, shape)
    chunks = list(shape)
    while np.prod(chunks) * want.itemsize > LIMIT // 16:
        chunks[axis] = -(-chunks[axis := rng.integers(len(shape))] // 3)
    got = Chunked(want, tuple(chunks)).lazy()
    try:
        for _ in range(rng.integers(1, 4)):
            step = random_step(rng, want.shape)
            if 0 < step(np, want).size < 400_000:
                want, got = step(np, want), step(la, got)
        named = {"chunks": tuple(min(n, 20 if want.ndim > 1 else 900) for n in want.shape)} if seed % 3 == 0 else {}
        la.save(folder / f"{seed}.zarr", got, compressors=None, **named)
    except MemoryError:
        return False
    np.testing.assert_array_equal(zarr.open_array(folder / f"{seed}.zarr")[...], want, f"seed {seed}")
    return True


@pytest.mark.slow
@pytest.mark.parametrize("first", [0, *(pytest.param(first, marks=pytest.mark.long) for first in (12, 24))])
def test_random_jobs_give_numpys_values(first, tmp_path):
    with la.use_device("numpy"):
        assert sum(check_a_random_job(seed, tmp_path) for seed in range(first, first + 12)) >= 9


def test_rechunk_names_the_chunks_of_an_output(tmp_path):
    la.save(tmp_path / "y.zarr", la.rechunk(Chunked(weather()).lazy(), {0: -1, 1: 2, 2: 5}) + 1)
    assert zarr.open_array(tmp_path / "y.zarr").chunks == (DAYS, 2, 5)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize("shape", [(9000, 12), (12, 9003)])
def test_a_long_matrix_has_lapacks_factors_with_their_signs(shape, dtype, tmp_path):
    rng = np.random.default_rng(1)
    data = (
        rng.normal(size=shape) * np.logspace(0, -3, min(shape)).reshape((1, -1)[:: 1 if shape[1] == 12 else -1])
    ).astype(dtype)
    data += 1j * data[::-1] if data.dtype.kind == "c" else 0
    calls = [lambda xp, x: [xp.linalg.svdvals(x)], lambda xp, x: xp.linalg.svd(x, full_matrices=False)]
    calls += [lambda xp, x: xp.linalg.qr(x), lambda xp, x: [xp.linalg.qr(x, "r")]] * (shape[1] == 12)
    for call in calls:
        source = Chunked(data, tuple(min(n, 500) for n in shape))
        la.save({tmp_path / f"{k}.npy": each for k, each in enumerate(call(la, source.lazy()))})
        for k, want in enumerate(call(np, data)):
            tolerance = 1e-5 if dtype == "float32" else 1e-10
            np.testing.assert_allclose(np.load(tmp_path / f"{k}.npy"), want, tolerance, tolerance, strict=True)
        assert source.times_read() <= 2


def test_a_matrix_that_lacks_rank_still_has_an_orthogonal_factor(tmp_path):
    data = np.random.default_rng(2).normal(size=(20_000, 3)) @ np.ones((3, 12))
    q, r = la.linalg.qr(Chunked(data, (500, 12)).lazy())
    la.save({tmp_path / "q.npy": q, tmp_path / "r.npy": r})
    q, r = np.load(tmp_path / "q.npy"), np.load(tmp_path / "r.npy")
    np.testing.assert_allclose(q.T @ q, np.eye(12), atol=1e-12)
    np.testing.assert_allclose(q @ r, data, atol=1e-10)


@pytest.mark.slow
def test_more_means_than_fit_go_through_a_temporary_store(tmp_path):
    data = np.random.default_rng(3).normal(size=(360, 64, 64)).astype("float32")
    source = Chunked(data, (1, 64, 64))
    x = source.lazy()
    got = saved(la.stack([x[start : start + 9].mean(0) for start in range(0, 360, 9)]), tmp_path)
    np.testing.assert_allclose(got, data.reshape(40, 9, 64, 64).mean(1), atol=1e-6)
    assert got.nbytes > LIMIT
    assert source.times_read() <= 1


def test_a_temporary_store_is_gone_after_a_failure(tmp_path):
    class Failing(Chunked):
        def __getitem__(self, key):
            if len(self.reads) > 50:
                held.append(open_and_deleted())
                raise OSError("the disk is gone")
            return super().__getitem__(key)

    def open_and_deleted():
        return psutil.Process().num_fds()

    held, before = [], open_and_deleted()
    with pytest.raises(OSError, match="the disk is gone"):
        saved(la.median(Failing(weather()).lazy(), 0), tmp_path)
    assert held[0] > before == open_and_deleted()
    assert not list(tmp_path.iterdir())


def test_a_plan_shows_passes_bytes_and_peak_before_any_read():
    source = Chunked(weather())
    x = source.lazy()
    plan = la.plan(la.median(x, 0))
    assert len(plan.passes) == 2
    assert "reads 1.1 MiB; writes 1.1 MiB to a temporary store" in plan.passes[0]
    assert "MiB, puts 1.1 MiB in temporary stores, and peaks at about" in str(plan)
    assert "`save` would take these passes" in str(la.plan(x + 1))
    assert not source.reads


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: la.unwrap(x), r"unwrap: it falls back .* 3.2 MiB .* limit of 390.6 KiB.*map_blocks"),
        (lambda x: np.unwrap(x), "unwrap: it falls back"),
        (lambda x: la.unique(x, axis=0), "unique: it falls back"),
        (lambda x: x.tobytes(), "tobytes: it falls back"),
        (lambda x: np.asarray(x + 1), "add: .* to keep its result.*`save`"),
        (lambda x: la.linalg.inv(x.reshape(-1)[: 500 * 500].reshape(500, 500))[0, 0], "inv: this step needs"),
    ],
)
def test_what_cannot_fit_is_refused_before_any_read_with_its_line_and_a_way_out(call, message):
    source = Chunked(weather())
    with pytest.raises(MemoryError, match=message + r".*test_large_jobs.py:\d+"):
        call(source.lazy())
    assert not source.reads


def test_a_form_in_pieces_drops_no_derivative_or_mask_and_keeps_its_arguments():
    x = Chunked(data := weather()).lazy()
    with pytest.raises(MemoryError, match="extract: it falls back"):
        la.grad(lambda w: la.extract(x > 0, x * w).sum())(1.0)
    with pytest.raises(MemoryError, match="extract: it falls back"):
        la.extract(x > 0, np.ma.masked_less(data, 290))
    found = la.isin(x.round(), memoryview(wanted := np.array([288.0, 289.0])))
    wanted[:] = 0
    assert found.sum() == np.isin(data.round(), [288, 289]).sum()
    with pytest.raises(np.exceptions.AxisError):
        la.unique(x.ravel(), axis=3)


def test_numpy_gets_a_small_part_of_what_does_not_fit():
    x = Chunked(data := weather()).lazy()
    np.testing.assert_array_equal(np.asarray(la.sort(x, None)[-2:]), np.sort(data, None)[-2:])
    assert "..." in repr(x + 1)


def test_counts_that_cannot_fit_are_refused():
    with pytest.raises(MemoryError, match=r"bincount: its .* counts need .*`unique`"):
        la.bincount(Chunked(weather()).lazy().astype(int).ravel() * 10**9)


def test_the_limit_may_come_from_the_environment(monkeypatch):
    x, refused = Chunked(weather()).lazy(), []
    monkeypatch.setenv("LAZYARR_MEMORY_LIMIT", "100kB")
    thread = threading.Thread(target=lambda: refused.append(str(la.plan(x + 1))))  # which has no block's limit
    thread.start()
    thread.join()
    assert "over the memory limit of 97.7 KiB" in refused[0]


def test_a_long_job_shows_its_progress_in_a_notebook(monkeypatch, capsys):
    import ipykernel  # noqa: F401

    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    if threading.current_thread() is not threading.main_thread():
        monkeypatch.setattr(threading, "main_thread", threading.current_thread)
    la.median(Chunked(weather()).lazy(), 0).eval()
    assert "Pass 1 of 2" in capsys.readouterr().err


def test_an_array_given_as_a_limit_is_refused_and_not_computed():
    x = la.ones(10**6) * 2
    with pytest.raises(TypeError, match=r"not an array of shape \(1000000,\)"):
        la.eval(x, memory_limit=x)
    assert not x.evaluated


@pytest.mark.parametrize("kind", ["stable", "Mergesort", b"stable"])
def test_any_name_of_a_stable_sort(kind, tmp_path):
    keys = np.random.default_rng(0).integers(0, 50, 60_000)
    got = la.argsort(Chunked(keys, (1000,)).lazy(), kind=kind)
    np.testing.assert_array_equal(saved(got, tmp_path), np.argsort(keys, kind=kind))


def test_indices_made_from_an_array_on_a_device():
    data, places = np.arange(200_000.0), np.arange(3000) * 7
    on_device = (la.arange(3000) * 7).to_device(device_named("grid")).eval()  # so the host has no copy
    got = Chunked(data, (1000,)).lazy()[on_device % len(data)]
    np.testing.assert_array_equal(got.numpy(), data[places])
