"""`from_array`, against what indexing the source gives."""

import shutil
import threading
import time

import h5py
import netCDF4
import numpy as np
import psutil
import pytest
import xarray
from support import assert_same, counting, output_of, sample

import lazyarr as la

DATA = sample((300, 40))


@pytest.fixture
def variable(tmp_path):
    with netCDF4.Dataset(tmp_path / "x.nc", "w") as file:

        def made(dtype, values, fill_value=None, **attributes):
            names = [f"{len(file.variables)}_{axis}" for axis in range(np.ndim(values))]
            dimensions = list(map(file.createDimension, names, np.shape(values)))
            new = file.createVariable(f"v{len(file.variables)}", dtype, dimensions, fill_value=fill_value)
            new.setncatts(attributes)
            new[...] = values
            return new

        yield made


GAP = np.ma.array([1, 2, 3], mask=[0, 0, 1])


@pytest.mark.parametrize(
    ("dtype", "values", "options", "want"),
    [
        ("i2", [0.25, 2.25], {"scale_factor": 0.01}, np.array([0.25, 2.25])),
        ("i2", [7.5, 9], {"scale_factor": np.float32(0.5), "add_offset": np.float32(5)}, np.array([7.5, 9], "f4")),
        ("i2", GAP / 2, {"scale_factor": 0.5, "fill_value": -99}, np.array([0.5, 1, np.nan])),
        ("f4", GAP, {"fill_value": -9999}, np.array([1, 2, np.nan], "f4")),
        ("f8", GAP[::-1], {}, np.array([np.nan, 2, 1])),
        ("i2", GAP, {"fill_value": -99}, np.array([1, 2, np.nan], "f4")),
        ("i4", GAP[::-1], {}, np.array([np.nan, 2, 1])),
        ("i4", [1, 2, 50], {"valid_max": 10}, np.array([1, 2, np.nan])),
        ("i4", [1, 2], {"fill_value": -99}, np.array([1, 2], "i4")),
        ("i1", np.array([1, -56], "i1"), {"_Unsigned": "true"}, np.array([1, 200], "u1")),
        ("i2", 0.25, {"scale_factor": 0.01}, np.array(0.25)),
        ("i4", np.ma.masked, {}, np.array(np.nan)),
    ],
)
def test_a_netcdf_variable_is_unpacked_with_nan_for_what_is_missing(variable, dtype, values, options, want):
    source = variable(dtype, values, **options)
    np.testing.assert_array_equal(np.ma.filled(np.ma.array(source[...], float), np.nan), want)
    assert_same(la.from_array(source), want)


def test_an_integer_that_no_float_holds_is_not_rounded():
    with pytest.raises(ValueError, match="cannot hold exactly"):
        la.from_array(np.ma.array([2**53 + 1, 0], mask=[0, 1])).eval()


def test_a_source_that_changes_its_kind_is_an_error(variable):
    class Widening:
        shape, dtype = (3,), np.dtype(int)

        def __getitem__(self, key):
            return np.array([0, 0.5, 1])[key] if key[0].stop > 1 else np.zeros(1, int)

    with pytest.raises(ValueError, match="cannot hold exactly"):
        la.from_array(Widening()).eval()
    (source := variable("i4", GAP)).set_always_mask(False)
    with pytest.raises(ValueError, match="masked values"):
        la.from_array(source).eval()


def test_a_variable_of_xarray_is_decoded(tmp_path):
    encoding = {"v": {"dtype": "i2", "scale_factor": 0.25, "_FillValue": -99}}
    xarray.Dataset({"v": ("t", [0.25, np.nan])}).to_zarr(tmp_path / "d.zarr", zarr_format=2, encoding=encoding)
    assert_same(la.from_array(xarray.open_zarr(tmp_path / "d.zarr").v), np.array([0.25, np.nan]))


def test_hdf5_is_read_in_pieces(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        x = la.from_array(file.create_dataset("x", data=DATA.astype(">f8"), chunks=(25, 40), compression="gzip"))
        with counting() as counts:
            la.save(tmp_path / "y", x[::-1] - x.mean(0), 60_000)
        assert_same(x, file["x"][...])
        assert_same(la.from_array(file.create_dataset("s", data=3)), np.array(3))
        assert_same(la.from_array(file.create_dataset("e", (0, 2), "i2")), np.empty((0, 2), "i2"))
        with pytest.raises(TypeError, match=r"not .*S2"):
            la.from_array(file.create_dataset("t", data=np.array([b"ab"])))
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), DATA[::-1] - DATA.mean(0))
    assert counts.kernels_launched > 4
    with pytest.raises(TypeError, match="a list lacks"):
        la.from_array([1])


@pytest.mark.parametrize("order", "CF")
def test_a_memory_map_is_read_without_staying_resident(order, tmp_path):
    np.save(tmp_path / "x", data := np.arange(8e6).reshape(4000, 2000).copy(order))
    mapped = np.load(tmp_path / "x.npy", "r")
    assert_same(la.from_array(mapped)[5::2, 3:].max(0).eval(memory_limit="16MiB"), data[5::2, 3:].max(0))
    assert sum(each.rss for each in psutil.Process().memory_maps() if each.path.endswith("x.npy")) < 1 << 20


class Fragile:
    """A library that no two threads may be in at once."""

    shape, dtype, inside = DATA.shape, DATA.dtype, threading.Lock()

    def __getitem__(self, key):
        assert self.inside.acquire(blocking=False)
        time.sleep(0.002)
        self.inside.release()
        return DATA[key]


@pytest.mark.slow
def test_sources_readers_and_writers_take_turns(tmp_path):
    la.save(tmp_path / "y", la.from_array(Fragile()) + la.from_array(Fragile()), 40_000)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), DATA * 2)
    for number in range(12):
        (tmp_path / f"{number}.in").touch()
    summary = la.Pipeline(lambda x: x + Fragile()[0] + float(x.sum().eval(memory_limit=40_000)) * 0).run(
        tmp_path / "*.in",
        tmp_path / "out",
        reader=lambda path: la.from_array(Fragile()) + Fragile()[1],
        writer=lambda path, x: np.save(path, x - Fragile()[1]),
    )
    assert (len(summary.done), summary.failed) == (12, {})
    np.testing.assert_array_equal(np.load(tmp_path / "out" / "7.npy"), DATA + DATA[0])
    batches = (la.from_array(Fragile())[row] + Fragile()[0] for row in range(12))
    np.testing.assert_array_equal(list(la.Pipeline(abs).map(batches)), abs(DATA[:12] + DATA[0]))


def test_compressed_netcdf_is_saved_in_pieces(python, tmp_path):
    script = """
        import netCDF4
        with netCDF4.Dataset("x.nc", "w") as file:
            dimensions = file.createDimension("t", 2000), file.createDimension("y", 1000)
            v = file.createVariable("v", "f4", dimensions, compression="zlib", complevel=1, chunksizes=(20, 1000))
            v[:] = data = np.random.default_rng(0).random(v.shape, "f4")
        with netCDF4.Dataset("x.nc") as file:
            for _ in range(3):
                la.save("y.npy", la.from_array(file["v"]) + 1, "2MiB")
        print((np.load("y.npy") == data + 1).all())
    """
    assert output_of(python(script)) == ["True"]


@pytest.mark.slow
def test_netcdf_files_that_a_reader_leaves_open_are_not_closed_during_a_read(python, tmp_path):
    with netCDF4.Dataset(tmp_path / "0.nc", "w") as file:
        dimensions = file.createDimension("y", 300), file.createDimension("x", 40)
        file.createVariable("v", "f8", dimensions, zlib=True, chunksizes=(3, 4))[...] = DATA
    for number in range(1, 150):
        shutil.copy(tmp_path / "0.nc", tmp_path / f"{number}.nc")
    script = """
        import gc, netCDF4
        gc.set_threshold(50, 2, 2)
        reader = lambda path: la.from_array(netCDF4.Dataset(path)["v"])
        print(len(la.Pipeline(lambda x: x * 2).run("*.nc", "out", reader=reader).done), gc.isenabled())
    """
    assert output_of(python(script)) == ["150", "True"]
    np.testing.assert_array_equal([np.load(path) for path in tmp_path.glob("out/*.npy")], [DATA * 2] * 150)


def test_save_does_not_blame_its_output_for_a_missing_input(tmp_path):
    class Parts:
        shape, dtype = (100,), np.dtype(float)

        def __getitem__(self, key):
            return np.zeros(1) if key[0].stop == 1 else np.load(tmp_path / "part.npy")

    with pytest.raises(FileNotFoundError, match=r"part\.npy"):
        la.save(tmp_path / "out.npy", la.from_array(Parts()) + 1)
