"""xarray's chunk manager, against xarray on NumPy's arrays."""

import os
import sys
import warnings
from collections import Counter

import netCDF4
import numpy as np
import pandas as pd
import psutil
import pytest
import scipy.signal
import xarray as xr
import zarr
from support import counting, output_of, soft_limit
from xarray.backends.netCDF4_ import NetCDF4ArrayWrapper

import lazyarr as la

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:.*does not have a Zarr V3 spec")

LAZY = {"chunks": {}, "chunked_array_type": "lazyarr"}
LIMIT = "8MiB"  # two thirds of one variable of `large`
NAMES = {"np": np, "pd": pd, "xr": xr, "detrend": scipy.signal.detrend}


def weather(days, rows, columns):
    rng, shape, dims = np.random.default_rng(0), (days, rows, columns), ("time", "lat", "lon")
    t = (280 + 10 * rng.standard_normal(shape)).astype("f4")
    t[rng.random(shape) < 0.02], t[:, 1, 2] = np.nan, np.nan
    places = {"lat": np.linspace(-80, 80, rows), "lon": np.arange(columns) * 360 / columns}
    return xr.Dataset(
        {"t": (dims, t, {"units": "K"}), "p": (dims, rng.random(shape, "f4")), "land": (dims[1:], t[0] > 280)},
        {"time": pd.date_range("2000-01-01", periods=days, unit="ns"), **places},
        {"title": "weather"},
    )


def in_a_file(data, folder, days):
    chunks = {"chunksizes": (days, *data.land.shape)}
    data.to_netcdf(folder / "weather.nc", encoding={"t": chunks, "p": chunks})
    return data, folder / "weather.nc"


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return in_a_file(weather(70, 6, 8), tmp_path_factory.mktemp("small"), 8)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return in_a_file(weather(731, 48, 96), tmp_path_factory.mktemp("large"), 10)


@pytest.fixture
def reads(monkeypatch):
    """The bytes that have come from netCDF files, by variable; and those of the `largest` read."""
    counts, read = Counter(), NetCDF4ArrayWrapper._getitem

    def counted(self, key):
        data = read(self, key)
        if data.ndim > 1 and data.dtype.kind != "S" and "bnds" not in self.variable_name:
            counts[self.variable_name] += data.nbytes
            counts["largest"] = max(counts["largest"], data.nbytes)
        return data

    monkeypatch.setattr(NetCDF4ArrayWrapper, "_getitem", counted)
    return counts


def job_on(data, job):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # NumPy's, of slices that are all NaN
        return eval(job, NAMES | {"d": data, **data.data_vars})


def assert_agrees(got, want):
    xr.testing.assert_allclose(got, want, rtol=2e-5, atol=2e-4)
    xr.testing.assert_identical(xr.zeros_like(got.compute()), xr.zeros_like(want))
    assert getattr(got, "dtype", None) == getattr(want, "dtype", None)


def variables_of(data):
    return data.data_vars.values() if isinstance(data, xr.Dataset) else [data]


def are_lazy(data):
    return all(type(each.data) is la.Array and each.chunks is not None for each in variables_of(data))


@pytest.mark.parametrize(
    "job",
    [
        "d.sel(time='2000-02', lat=slice(0, 90))",
        "t.sel(lat=10, lon=20, method='nearest')",
        "t.isel(time=[5, 60, 3], lat=[4, 2, 0], lon=-1)",
        "t.isel(time=[-1, 0, 1], lat=[3, 3], lon=[2])",
        "t.isel(lat=xr.DataArray([1, 5, 2], dims='site'), lon=xr.DataArray([0, 7, 3], dims='site'))",
        "t.where(land).where(d.lat > 0, drop=True).fillna(p)",
        "xr.where(t > 280, np.sqrt(t) * p, -1)",
        "t.round().isin([280, 281]) | t.round().isin(np.arange(250, 270))",
        "d.mean()",
        "t.sum('time', min_count=1) + t.max('time', skipna=False) + t.count('time') + t.std('time', ddof=1)",
        "t.median('lon') + t.median('lon', skipna=False)",
        "t.quantile([0.1, 0.9], 'time')",
        "t.cumsum('time').diff('lat').shift(time=3).roll(lon=2)",
        "t.differentiate('time', datetime_unit='D') + t.assign_coords(lat=d.lat**3).differentiate('lat').data",
        "xr.concat([t[40:], p[:40]], 'time').sortby('time')",
        "t.reindex(time=pd.date_range('1999-12-25', '2000-01-05', unit='ns'))",
        "t.stack(site=['lat', 'lon']).unstack().transpose('lon', ...)",
        "d[['t', 'p']].groupby('time.month') - d[['t', 'p']].groupby('time.month').mean()",
        "t.groupby('time.month') / xr.DataArray([1, 2, 3], {'month': [1, 2, 3]})",
        "t.groupby('time.dayofweek').first() - t.groupby('time.dayofweek').last()",
        "t.groupby('time.dayofweek').shuffle_to_chunks()",
        "t.groupby_bins('lat', 2).median()",
        "t.resample(time='MS').max()",
        "t.rolling(time=5, center=True, min_periods=2).mean()",
        "t.rolling(lat=3, lon=2).std()",
        "t.coarsen(time=4, lon=2, boundary='pad').mean()",
        "t.weighted(np.cos(np.deg2rad(d.lat))).std(['lat', 'lon'])",
        "xr.corr(t, p, 'time')",
        "p.astype('f8').interp(lat=[0, 10.5])",
        "xr.apply_ufunc(np.mean, p, input_core_dims=[['time']], kwargs={'axis': -1}, dask='allowed')",
        "xr.apply_ufunc(np.add, p.max(), 2, dask='parallelized')",
        "xr.full_like(t, 3)",
    ],
)
def test_a_job_reads_nothing_until_it_is_computed(job, small, reads):
    data, path = small
    with xr.open_dataset(path, **LAZY) as opened, counting() as counts:
        got = job_on(opened, job)
        assert "lazyarr.Array<" in repr(got) and "<pre>lazyarr.Array&lt;" in got._repr_html_()
        assert are_lazy(got) and not reads
        computed = got.compute()
    assert are_lazy(got) and not counts.host_steps
    assert all(type(each.data) is np.ndarray and each.data.flags.writeable for each in variables_of(computed))
    assert_agrees(computed, job_on(data, job))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("job", "passes"),
    [
        ("t.where(land) * 2", 1),
        ("t.sel(time=d.time.dt.season == 'DJF').mean('time')", 0.3),
        ("t.assign_coords(lon=(d.lon + 180) % 360).sortby('lon')", 1),
        ("t.std('time')", 2),
        ("t.median('time')", 1),
        ("t.quantile([0.1, 0.9], 'time')", 1),
        ("t.cumsum('time')", 1),
        ("t.resample(time='MS').mean()", 1),
        ("t.fillna(0).polyfit('time', 1, skipna=False).polyfit_coefficients", 1),
        ("t.groupby('time.month') - t.groupby('time.month').mean()", 2),
        ("t.rolling(time=3).mean()", 1.3),
        ("t.coarsen(lat=2, lon=4).mean()", 1),
        ("t.weighted(d.time.dt.days_in_month).mean('time')", 1),
        ("t.idxmax('time').drop_attrs()", 2),
    ],
)
def test_a_job_runs_in_pieces_under_a_limit(job, passes, large, reads, tmp_path):
    data, path = large
    with xr.open_dataset(path, **LAZY) as opened, la.use_memory_limit(LIMIT):
        job_on(opened, job).drop_encoding().to_dataset(name="v").to_zarr(tmp_path / "out.zarr")
    assert 0 < reads["t"] <= 1.02 * passes * data.t.nbytes and reads["largest"] < data.t.nbytes / 3
    got = xr.open_zarr(tmp_path / "out.zarr", chunks=None).v
    xr.testing.assert_allclose(got, job_on(data, job), rtol=1e-4, atol=1e-3)


def test_the_values_of_a_part_read_only_that(small, reads):
    data, path = small
    with xr.open_dataset(path, **LAZY) as opened:
        np.testing.assert_array_equal(opened.t[3].values, data.t[3].values)
        assert reads["t"] <= 8 * data.t[3].nbytes and are_lazy(opened)


@pytest.mark.parametrize("way", ["compute", "to_zarr", "to_netcdf"])
def test_variables_share_their_passes(way, large, reads, tmp_path):
    data, path = large
    job = "xr.Dataset({'low': t.min('time'), 'high': t.max('time'), 'all': t.mean(), 'rows': t.sum('lon')})"
    with xr.open_dataset(path, **LAZY) as opened, la.use_memory_limit(LIMIT):
        lazy, out = job_on(opened, job), tmp_path / way.replace("_", ".")
        got = lazy.compute() if way == "compute" else getattr(lazy, way)(out)
    assert reads["t"] == data.t.nbytes
    assert_agrees(got if way == "compute" else xr.load_dataset(out), job_on(data, job))


def test_compute_load_and_persist(large, reads):
    data, path = large
    with xr.open_dataset(path, **LAZY) as opened:
        with pytest.raises(MemoryError, match=r"8\.0 MiB"):
            opened.t.compute(memory_limit=LIMIT)
        with pytest.raises(TypeError, match="memory_limit and client, not scheduler"):
            opened.compute(scheduler="threads")
        assert not reads
        kept = opened.t[:50].persist()
        before = reads["t"]
        assert kept.chunks == opened.t[:50].chunks
        kept.compute()[:] = 0
        xr.testing.assert_identical((kept * 1).load(), data.t[:50] * 1)
        assert reads["t"] == before > 0


def spread(a, b):
    a -= b[..., None]  # which Dask allows too
    return a.argmax(-1) + 2**60, np.stack([a.min(-1), a.max(-1)], -1), a[..., 0] > 0


@pytest.mark.parametrize("dtypes", [None, ["i8", "f4", "?"]])
def test_apply_ufunc_with_several_outputs(dtypes, large, reads):
    data, path = large
    options = {"input_core_dims": [["lon"], []], "output_core_dims": [[], ["end"], []], "output_dtypes": dtypes}
    options |= {"dask": "parallelized", "dask_gufunc_kwargs": {"output_sizes": {"end": 2}}}
    with xr.open_dataset(path, **LAZY) as opened:
        got = xr.Dataset(dict(zip("abc", xr.apply_ufunc(spread, opened.p, data.lat / 80, **options), strict=True)))
        assert not reads and got.chunks["time"] == opened.chunks["time"]
        got.load(memory_limit=LIMIT)
    for name, want in zip("abc", xr.apply_ufunc(spread, data.p.copy(), data.lat / 80, **options), strict=True):
        xr.testing.assert_identical(got[name], want.rename(name))
        assert got[name].dtype == want.dtype


def test_apply_ufunc_along_time_with_dates_and_vectorize(small):
    def trend(values, days):
        return np.polyfit((days - days[0]) / np.timedelta64(1, "D"), values, 1)[0]

    data, path = small
    options = {"input_core_dims": [["time"]] * 2, "vectorize": True, "dask": "parallelized"}
    with xr.open_dataset(path, **LAZY) as opened:
        with pytest.raises(ValueError, match="multiple chunks"):
            xr.apply_ufunc(trend, opened.p, opened.time, **options)
        got = xr.apply_ufunc(trend, opened.p.chunk(time=-1), opened.time, **options)
        assert are_lazy(got)
        assert_agrees(got, xr.apply_ufunc(trend, data.p, data.time, **options))


@pytest.mark.parametrize(
    ("function", "dtypes", "cause"),
    [
        (lambda a: a[:1], ["f4"], "gave the shape"),
        (lambda a: a, ["i4"], "gave float32, where output_dtypes has int32"),
        (lambda a: (a, a), ["f4"], "gave 2 outputs"),
        (lambda a: a[3], None, "IndexError.*give output_dtypes"),
    ],
)
def test_a_function_that_breaks_its_word_is_named(function, dtypes, cause, small):
    with xr.open_dataset(small[1], **LAZY) as opened, pytest.raises(ValueError, match=cause):
        xr.apply_ufunc(function, opened.p, dask="parallelized", output_dtypes=dtypes).compute()


@pytest.mark.parametrize(
    ("chunks", "sizes"),
    [
        ({}, (10, 48, 96)),
        ({"time": -1, "lat": 7}, (731, 7, 96)),
        ({"time": "1MiB"}, (50, 48, 96)),
        ({"time": (300, 31, 400)}, (400, 48, 96)),
        ({"time": xr.groupers.TimeResampler("YS")}, (366, 48, 96)),
        ("auto", (450, 48, 96)),
    ],
)
def test_chunk_keeps_the_manager_and_gives_a_regular_grid(chunks, sizes, large):
    with xr.open_dataset(large[1], **LAZY) as opened:
        chunked = opened.chunk(chunks)
        assert are_lazy(chunked) and tuple(each[0] for each in chunked.t.chunks) == sizes
        assert f"lazyarr.Array<chunksize={sizes}>" in repr(chunked)
        assert xr.unify_chunks(chunked.t, opened.p)[0].chunks == ((10,) * 73 + (1,), *chunked.t.chunks[1:])


@pytest.mark.parametrize(("size", "cause"), [(-2, "positive"), (1.5, "positive"), ((3, 4), "add up"), ("big", "bytes")])
def test_bad_chunks_are_refused(size, cause, small):
    with pytest.raises(ValueError, match=cause):
        small[0].chunk(time=size, chunked_array_type="lazyarr")


def test_chunk_takes_a_snapshot_of_data_in_memory(small):
    data = small[0].copy(deep=True)
    chunked = data.chunk(time=9, chunked_array_type="lazyarr")
    data.p[:] = 0
    assert are_lazy(chunked) and chunked.chunks["time"] == (9,) * 7 + (7,)
    xr.testing.assert_identical(chunked.compute(), small[0])


def test_assignments(small, reads):
    with xr.open_dataset(small[1], **LAZY) as opened:
        for data in (opened, want := small[0].copy(deep=True)):
            data.t[3], data.t[[1, 5], :, [2, 3]] = 1, 7
            data.p.loc[{"lat": data.lat[2].item()}] += 2
        assert are_lazy(opened) and not reads
        xr.testing.assert_identical(opened.compute(), want)


def test_a_lazy_array_in_memory_has_no_chunks(tmp_path):
    x = xr.DataArray(la.arange(6.0).reshape(2, 3) + 1, dims=["a", "b"], name="x")
    assert x.chunks is None and not x.chunksizes and "1., 2., 3." in repr(x)
    x[0].data[...] = 7
    x.to_netcdf(tmp_path / "x.nc")
    assert xr.apply_ufunc(np.sqrt, x).shape == (2, 3)
    assert xr.load_dataarray(tmp_path / "x.nc").values.tolist() == [[7, 7, 7], [4, 5, 6]]


def with_every_kind(data):
    data, day = data.copy(), np.timedelta64(1, "D")
    data["time_bnds"] = ("time", "side"), np.stack([data.time, data.time + day], -1)
    data["station"], data["height"] = ("lat", [f"row {n}" for n in range(data.sizes["lat"])]), ((), 2.0)
    data["wet"], data["age"] = (data.p * 100).astype("u1"), data.time - data.time[0]
    data["count"] = (data.t - 280).round().astype("f8")
    data["none"] = ("nothing", "lat"), np.empty((0, data.sizes["lat"]))
    data.time.attrs["bounds"], data.time.encoding = "time_bnds", {"units": "hours since 1990-01-01", "dtype": "i4"}
    packing = {"scale_factor": np.float32(0.01), "add_offset": np.float32(280), "_FillValue": np.int16(-32768)}
    data.t.encoding, data.p.encoding = {"dtype": "i2", **packing}, {"scale_factor": 1 / 3, "_FillValue": -1.0}
    data["count"].encoding = {"dtype": "i4", "_FillValue": -99}
    return data


def written(data, path, kind):
    if kind.startswith("zarr"):
        data.to_zarr(path, zarr_format=int(kind[-1]))
    else:
        data.drop_vars("none").to_netcdf(path, engine=kind, unlimited_dims=["time"])
    return {"filename_or_obj": path, "engine": "zarr" if kind.startswith("zarr") else kind}


@pytest.mark.parametrize("kind", ["netcdf4", "scipy", "zarr2", "zarr3"])
def test_a_copy_has_the_same_stored_values_and_encodings(kind, small, tmp_path):
    source = written(with_every_kind(small[0]), tmp_path / "source", kind)
    eager = xr.load_dataset(**source)
    with xr.open_dataset(**source, **LAZY) as lazy, counting() as counts:
        assert are_lazy(lazy[["t", "p", "wet", "count", "land"]])
        xr.testing.assert_identical(lazy.compute(), eager)
        np.testing.assert_equal(*({name: each[name].encoding for name in each.variables} for each in (lazy, eager)))
        assert {name: lazy[name].dtype for name in eager} == dict(eager.dtypes)
        copies = [
            written(each.assign(none=each.get("none", 0)), tmp_path / name, kind)
            for name, each in (("got", lazy), ("want", eager))
        ]
    assert not counts.host_steps
    got, want = (xr.load_dataset(**each, decode_cf=False) for each in copies)
    xr.testing.assert_identical(got, want)
    assert got.dtypes == want.dtypes and got.t.dtype == "i2"
    with xr.open_dataset(**source, **LAZY, decode_cf=False) as raw:
        decoded = xr.decode_cf(raw)
        assert are_lazy(decoded[["t", "p", "count"]])
        xr.testing.assert_identical(decoded.compute(), eager)


def test_a_part_that_xarray_has_selected_and_big_endian_data(small, tmp_path):
    data = small[0]
    with netCDF4.Dataset(tmp_path / "big.nc", "w") as file:
        file.createVariable("v", ">i4", [file.createDimension("n", 5)], endian="big")[:] = range(5)
    with xr.open_dataset(tmp_path / "big.nc", **LAZY) as big, xr.open_dataset(small[1]) as opened:
        assert are_lazy(big) and big.v.compute().values.tolist() == [0, 1, 2, 3, 4]
        for key in ({"time": slice(60, 3, -2), "lat": 2}, {"lon": [5, 1, 1]}):
            part = opened.isel(key).chunk(chunked_array_type="lazyarr")
            assert are_lazy(part)
            xr.testing.assert_identical(part.compute(), data.isel(key))


def test_a_large_variable_that_cannot_be_lazy_gives_a_warning(tmp_path):
    with netCDF4.Dataset(tmp_path / "x.nc", "w") as file:
        seen = file.createVariable("seen", "i4", [file.createDimension("n", 3_000_000)], fill_value=0)
        seen.units, seen[0], seen[-1] = "days since 2000-01-01", 1, 2
    with pytest.warns(UserWarning, match="datetime64.*has no chunks"):
        xr.open_dataset(tmp_path / "x.nc", **LAZY).close()


@pytest.mark.parametrize("layout", [{"chunks": (16, 4, 8)}, {"chunks": (4, 2, 8), "shards": (16, 4, 8)}])
@pytest.mark.parametrize("kind", ["folder", "memory"])
def test_appends_and_regions_that_start_inside_a_chunk(layout, kind, small, tmp_path):
    data, store = small[0][["t"]], tmp_path / "out.zarr" if kind == "folder" else zarr.storage.MemoryStore()
    tight = {"chunkmanager_store_kwargs": {"memory_limit": "64KiB"}}
    with xr.open_dataset(small[1], **LAZY)[["t"]] as lazy:
        lazy.isel(time=slice(21)).to_zarr(store, encoding={"t": layout}, **tight)
        lazy.isel(time=slice(21, None)).to_zarr(store, append_dim="time", **tight)
        xr.testing.assert_identical(xr.open_zarr(store, chunked_array_type="lazyarr").compute(), data)
        region = {"time": slice(5, 50), "lat": slice(1, 5)}
        with pytest.raises(ValueError, match="safe_chunks"):  # another process may be writing the rest of a chunk
            (-lazy.isel(region)).to_zarr(store, region="auto")
        (-lazy.isel(region)).to_zarr(store, region="auto", mode="a", **tight)
    want = data.copy(deep=True)
    want.t[region] *= -1
    xr.testing.assert_identical(got := xr.open_zarr(store, chunks=None), want)
    assert layout.items() <= got.t.encoding.items()


def test_an_object_store(small, s3):
    data, store = small[0], zarr.storage.ObjectStore(s3.store)
    with xr.open_dataset(small[1], **LAZY) as opened:
        opened[["t", "p"]].isel(time=slice(21)).to_zarr(store)
        opened[["t", "p"]].isel(time=slice(21, None)).to_zarr(store, append_dim="time")
    stored = xr.open_zarr(store, chunked_array_type="lazyarr")
    assert are_lazy(stored) and stored.chunks["time"][0] == 8
    xr.testing.assert_identical(stored.compute(), data[["t", "p"]])


def test_a_url_and_a_store_that_zarr_itself_reads_from(small, tmp_path):
    data, url = small[0][["p"]], f"local://{tmp_path}/x.zarr"
    data.chunk(time=9, chunked_array_type="lazyarr").to_zarr(url, storage_options={"auto_mkdir": True})
    p = xr.open_zarr(url, chunked_array_type="lazyarr").p
    copy = zarr.zeros(p.shape, dtype=p.dtype)
    copy[...] = p.data  # which Zarr evaluates on its own loop
    assert p.encoding["chunks"] == (9, 6, 8) and (copy[...] == data.p).all()


@pytest.mark.parametrize(("writes_empty", "count"), [(False, 3), (True, 7)])
def test_chunks_of_the_fill_value_are_written_if_asked(writes_empty, count, small, tmp_path):
    p = small[0].p.where(small[0].time.dt.month == 2).where(small[0].time.dt.day < 29)
    p.chunk(time=10, chunked_array_type="lazyarr").to_zarr(tmp_path / "x.zarr", write_empty_chunks=writes_empty)
    assert sum(path.is_file() for path in (tmp_path / "x.zarr/p/c").rglob("*")) == count
    xr.testing.assert_identical(xr.open_zarr(tmp_path / "x.zarr", chunks=None).p, p)


def test_a_region_is_changed_in_its_own_store(small, tmp_path):
    small[0][["p"]].to_zarr(store := tmp_path / "x.zarr", encoding={"p": {"chunks": (10, 6, 8)}})
    lazy = xr.open_zarr(store, chunked_array_type="lazyarr")
    (lazy.isel(time=slice(10, 30)) * 2).to_zarr(store, region="auto")
    xr.testing.assert_equal(lazy.p[5:15], xr.concat([small[0].p[5:10], small[0].p[10:15] * 2], "time"))


def test_without_compute_only_the_metadata_is_written_at_first(small, reads, tmp_path):
    data, path = small
    with xr.open_dataset(path, **LAZY) as opened:
        later = opened.to_zarr(tmp_path / "out.zarr", compute=False)
        assert not reads and xr.open_zarr(tmp_path / "out.zarr", chunks=None).t.isnull().all()
        later.compute()
    xr.testing.assert_identical(xr.open_zarr(tmp_path / "out.zarr", chunks=None), data)


def test_more_files_than_may_be_open(small, reads, tmp_path):
    data = small[0][["t"]]
    for day in range(70):
        data.isel(time=[day]).to_netcdf(tmp_path / f"{day:02}.nc", encoding={"t": {"zlib": True}})
    with (
        xr.set_options(file_cache_maxsize=4),
        soft_limit("RLIMIT_NOFILE", len(os.listdir("/proc/self/fd")) + 40),
        xr.open_mfdataset(f"{tmp_path}/*.nc", chunked_array_type="lazyarr") as opened,
    ):
        assert are_lazy(opened) and not reads
        assert_agrees(opened.resample(time="MS").mean().compute(), data.resample(time="MS").mean())
        files = list(xr.backends.file_manager.FILE_CACHE.values())
        assert files and all(file["t"].get_var_chunk_cache()[0] == 0 for file in files)
    assert reads["t"] == data.t.nbytes


def test_reads_keep_few_files_open(small, tmp_path):
    data = small[0][["p"]].isel(time=slice(40))
    xr.save_mfdataset([data.isel(time=[day]) for day in range(40)], [tmp_path / f"{day}.nc" for day in range(40)])
    opened = xr.open_mfdataset(f"{tmp_path}/*.nc", chunked_array_type="lazyarr")
    opened.close()
    xr.testing.assert_identical(opened.compute(), data)
    assert 0 < sum(each.path.startswith(str(tmp_path)) for each in psutil.Process().open_files()) <= 16


def test_a_variable_without_chunks_is_read_by_rows(large, tmp_path, monkeypatch):
    large[0][["p"]].drop_encoding().to_netcdf(tmp_path / "plain.nc")
    shapes, read = [], NetCDF4ArrayWrapper._getitem
    with xr.open_dataset(tmp_path / "plain.nc", **LAZY) as opened:
        monkeypatch.setattr(NetCDF4ArrayWrapper, "_getitem", lambda *args: shapes.append((x := read(*args)).shape) or x)
        assert_agrees(opened.p.mean("time").compute(memory_limit=LIMIT), large[0].p.mean("time"))
    assert len(shapes) > 1 and {shape[1:] for shape in shapes} == {(48, 96)}


@pytest.mark.slow
def test_on_worker_processes(large, reads, tmp_path):
    from distributed import Client

    def doubled(a):
        return a * 2, np.full(a.shape, os.getpid())

    data, path = large
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with Client(**options) as client, xr.open_dataset(path, **LAZY) as opened:
        on_cluster = {"client": client, "memory_limit": LIMIT}
        twice, pid = xr.apply_ufunc(doubled, opened.t, output_core_dims=[[], []], dask="parallelized")
        result = xr.Dataset({"t": twice - twice.mean("time"), "pid": pid.max(["lat", "lon"])})
        result.to_zarr(tmp_path / "out.zarr", chunkmanager_store_kwargs=on_cluster)
        assert_agrees(opened.t.max("time").compute(**on_cluster), data.t.max("time"))
        assert not reads
        with la.use_cluster(client):  # workers cannot write to these
            opened[["p"]].to_netcdf(tmp_path / "out.nc")
            opened[["p"]].to_zarr(in_memory := zarr.storage.MemoryStore())
    got = xr.open_zarr(tmp_path / "out.zarr", chunks=None)
    xr.testing.assert_allclose(got.t, 2 * (data.t - data.t.mean("time")), atol=1e-3)
    assert os.getpid() not in got.pid
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "out.nc"), data[["p"]])
    xr.testing.assert_identical(xr.open_zarr(in_memory, chunks=None), data[["p"]])


def test_flox_and_bottleneck_get_no_whole_array(small, monkeypatch):
    def push(lines, limit, axis):
        assert type(lines) is np.ndarray and axis == -1
        return pd.DataFrame(lines.reshape(-1, lines.shape[-1])).ffill(axis=1).to_numpy().reshape(lines.shape)

    data, path = small
    monkeypatch.setitem(sys.modules, "bottleneck", type("bottleneck", (), {"push": push}))
    monkeypatch.setattr("xarray.core._aggregations.flox_available", True)
    with xr.open_dataset(path, **LAZY) as opened, xr.set_options(use_bottleneck=True):
        filled, means = opened.t.ffill("time"), opened.t.groupby("time.month").mean()
        assert are_lazy(filled) and are_lazy(means) and filled.chunks == opened.t.chunks
        np.testing.assert_array_equal(filled.values[:, 0], data.t[:, 0].to_pandas().ffill())


@pytest.mark.slow
@pytest.mark.parametrize("has_dask", [True, False])
def test_xarrays_defaults_stay(has_dask, python):
    script = f"""
        import sys
        from importlib.machinery import PathFinder
        if not {has_dask}:
            find = PathFinder.find_spec
            PathFinder.find_spec = lambda name, *args: None if name == "dask" else find(name, *args)
        import numpy as np, xarray as xr

        data = xr.Dataset({{"v": ("time", np.arange(6.0))}}, {{"k": ("time", [0, 1] * 3)}})
        data.to_zarr("x.zarr", zarr_format=2)
        print(type(xr.open_zarr("x.zarr").v.data).__module__)
        try:
            print(type(data.chunk().v.data).__module__)
        except ImportError as error:
            print("chunk manager 'dask' is not available" in str(error))
        assert "lazyarr" not in sys.modules

        v = xr.open_zarr("x.zarr", chunked_array_type="lazyarr").v.chunk(time=2)
        v = v.assign_coords(k=v.k.compute())
        anomalies = v.groupby("k") - v.groupby("k").mean().compute()
        print(type(anomalies.data).__module__, anomalies.quantile(0.9).values)
        print(type(xr.open_zarr("x.zarr").v.data).__module__)
    """
    opened, chunked, *own, later = output_of(python(script, prelude=""))
    assert (opened, chunked) == (("dask.array.core",) * 2 if has_dask else ("numpy", "True")) and later == opened
    assert own == ["lazyarr.graph.array", "2.0"]


def test_a_large_variable_that_is_stored_without_chunks_is_converted_under_a_limit(tmp_path):
    data = np.arange(5_000_000, dtype="float32").reshape(50, 200, 500)
    xr.Dataset({"t": (("time", "lat", "lon"), data)}).to_netcdf(tmp_path / "t.nc")
    with xr.open_dataset(tmp_path / "t.nc", chunks={}, chunked_array_type="lazyarr") as opened:
        opened.to_zarr(tmp_path / "t.zarr", consolidated=False, chunkmanager_store_kwargs={"memory_limit": "40MiB"})
    np.testing.assert_array_equal(xr.open_zarr(tmp_path / "t.zarr", chunks=None, consolidated=False).t, data)


def test_every_patch_finds_its_names_in_this_xarray(python):
    script = """
        import xarray
        from lazyarr.interop.xarray_patches import _PATCHES

        for patch in _PATCHES:
            patch(xarray)
    """
    assert output_of(python(script)) == []
