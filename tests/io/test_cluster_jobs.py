"""Jobs larger than memory on Dask's worker processes, against an object store."""

import os
import signal
import threading

import numpy as np
import pytest
import xarray
import zarr
from object_store import HOST
from scipy import ndimage

import lazyarr as la

distributed = pytest.importorskip("distributed")

LIMIT = "1MB"
DATA = np.random.default_rng(0).normal(288, 5, (365, 24, 48)).astype("float32")
DAYS = xarray.date_range("2001-01-01", periods=len(DATA))
MONTHS = DAYS.month.to_numpy() - 1


def filtered(xp, x):
    return ndimage.median_filter(x, 3) if xp is np else la.map_blocks(ndimage.median_filter, x, halo=1, size=3)


JOBS = {
    "anomalies": lambda xp, x: x - xp.stack([x[month == MONTHS].mean(0) for month in range(12)])[MONTHS],
    "quantiles": lambda xp, x: xp.nanquantile(x, [0.1, 0.9], 0),
    "median of all": lambda xp, x: xp.median(x)[None],
    "cumsum": lambda xp, x: xp.cumsum(x, 0),
    "largest": lambda xp, x: xp.argsort(x, None, stable=True)[-5:],
    "histogram": lambda xp, x: xp.histogram(x, 20)[0],
    "unique": lambda xp, x: xp.unique(x.round(), return_counts=True)[1],
    "mask": lambda xp, x: x[x > 290],
    "filter": filtered,
    "svd": lambda xp, x: xp.linalg.svd(x.reshape(-1, 24), full_matrices=False).U,
}


@pytest.fixture
def client(s3, monkeypatch):
    monkeypatch.setattr("lazyarr.runtime.sources.MAX_HELD_BYTES", 0)
    with distributed.Client(
        n_workers=2, threads_per_worker=1, host=HOST, dashboard_address=None, silence_logs=50
    ) as client:
        yield client


@pytest.fixture
def source(s3):
    daily = xarray.Dataset({"t": (("time", "lat", "lon"), DATA)}, {"time": DAYS})
    daily.to_zarr(s3.zarr("in.zarr"), encoding={"t": {"chunks": (15, 24, 48)}}, consolidated=False)
    return f"{s3.url}/in.zarr"


def kill_a_worker_at(s3, client, is_due):
    """Gives the list that gets its process id."""
    killed, lock = [], threading.Lock()
    victim = next(iter(client.run(os.getpid).values()))

    def fault(request):
        with lock:
            if not killed and is_due(request):
                killed.append(victim)
                os.kill(victim, signal.SIGKILL)

    s3.fault = fault
    return killed


@pytest.mark.slow
def test_every_kind_of_job_runs_on_the_workers_and_leaves_nothing_behind(s3, client, source):
    with la.use_memory_limit(LIMIT), la.use_cluster(client, f"{s3.url}/temp"):
        x = la.load(f"{source}/t")
        for name, job in JOBS.items():
            with distributed.get_task_stream(client) as stream:
                la.save(f"{s3.url}/out.zarr", job(la, x))
            assert len({task["worker"] for task in stream.data}) == 2, name
            got, want = zarr.open_array(s3.zarr("out.zarr"))[...], job(np, DATA)
            np.testing.assert_allclose(got, want, atol={"anomalies": 1e-3, "svd": 1e-6}.get(name, 0), err_msg=name)
    assert any(request.method == "PUT" and "/temp/" in request.path for request in s3.requests)
    assert not s3.names("temp")


@pytest.mark.slow
@pytest.mark.parametrize("method", ["PUT", "GET"])
def test_a_rechunk_outlives_a_worker_that_is_killed_at_its_temporary_store(s3, client, source, method):
    def is_due(request):
        return request.method == method and ".partial/" in request.path and request.path[-1].isdigit()

    killed = kill_a_worker_at(s3, client, is_due)
    la.save(f"{s3.url}/out/y.zarr", la.load(f"{source}/t", "r") + 1, LIMIT, client, chunks=(365, 4, 12))
    assert killed
    np.testing.assert_array_equal(zarr.open_array(s3.zarr("out/y.zarr"))[...], DATA + 1)
    assert all(name.startswith("out/y.zarr/") and ".partial" not in name for name in s3.names("out"))


@pytest.mark.slow
def test_xarray_outlives_a_killed_worker(s3, client, source):
    def job(t):
        return t.groupby("time.month") - t.groupby("time.month").median()

    t = xarray.open_zarr(s3.zarr("in.zarr"), chunked_array_type="lazyarr", consolidated=False).t
    t = t.copy(data=la.load(f"{source}/t", "r"))
    killed = kill_a_worker_at(s3, client, lambda request: "/in.zarr/t/c/9/" in request.path)
    with la.use_memory_limit(LIMIT), la.use_cluster(client, f"{s3.url}/temp"):
        job(t).drop_encoding().to_zarr(s3.zarr("out.zarr"), consolidated=False)
    assert killed
    got = xarray.open_zarr(s3.zarr("out.zarr"), chunks=None, consolidated=False).t
    xarray.testing.assert_identical(got, job(t.copy(data=DATA)))


@pytest.mark.slow
def test_a_failed_job_deletes_its_temporary_store(s3, client, source):
    s3.fault = lambda request: 403 if "/in.zarr/t/c/20/" in request.path else None
    with la.use_cluster(client, f"{s3.url}/temp"), pytest.raises(PermissionError):
        la.median(la.load(f"{source}/t", "r"), 0).eval(memory_limit=LIMIT)
    assert any(request.method == "PUT" and "/temp/" in request.path for request in s3.requests)
    assert not s3.names("temp")


def test_reads_from_a_store_overlap_even_on_one_core(s3, source, monkeypatch):
    monkeypatch.setenv("LAZYARR_NUM_THREADS", "1")
    x, meeting = la.load(f"{source}/t", "r"), threading.Barrier(2)

    def fault(request):
        if request.path.endswith(("/t/c/0/0/0", "/t/c/3/0/0")):  # which lie in different pieces
            meeting.wait(20)

    s3.fault = fault
    assert x.max().eval(memory_limit=LIMIT) == DATA.max()
    assert not meeting.broken
