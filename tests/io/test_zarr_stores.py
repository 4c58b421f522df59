"""Saving into xarray's stores. The oracles are xarray and zarr-python, reading what was written."""

import ast
import os
import re
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import xarray
import zarr
from support import assert_same, output_of, sample

import lazyarr as la
from lazyarr.io.files import replacing

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata is currently not part")
DATA = sample((4, 3))
TIMES = np.arange("2020-01-01", "2020-01-05", dtype="M8[D]").astype("M8[ns]")
PACKING = {"dtype": "i2", "scale_factor": 0.25, "add_offset": 10.0, "_FillValue": -99}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=[(2, True), (2, False), (3, True), (3, False)], ids=str)
def opened(request):
    """Writes d.zarr, and gives a function that opens it, strictly as it was written."""
    version, consolidated = request.param
    variables = {name: (("t", "y"), DATA, {"units": "K"}) for name in ("v", "packed", "gaps")}
    dataset = xarray.Dataset(variables, {"t": TIMES, "y": [1, 2, 3], "height": ("y", [7.0, 8, 9])})
    encoding = {"packed": PACKING, "gaps": {"dtype": "i4", "_FillValue": 0}}
    dataset.to_zarr("d.zarr", zarr_format=version, consolidated=consolidated, encoding=encoding)

    def open_store():
        with warnings.catch_warnings(action="error"):
            store = xarray.open_zarr("d.zarr", consolidated=consolidated, chunks=None).load()
            xarray.testing.assert_identical(store, xarray.open_zarr("d.zarr", consolidated=False, chunks=None))
        return store

    return open_store


VALUES = {
    "zeros": DATA * 0,
    "negative zeros": -abs(DATA * 0),
    "integers": np.full(DATA.shape, 6),
    "the old fill number": np.array([[0, -99, 5]] * 4, "i4"),
    "floats": DATA / 3,
    "NaN": np.where(DATA > 0, DATA, np.nan).astype("f4"),
    "booleans": DATA > 0,
    "complex": DATA * 1j,
    "another length": sample((7, 3)),
    "another rank": sample((3,)),
    "a number": np.array(0.0),
}


@pytest.mark.slow
def test_any_values_over_any_variable_or_beside_them(opened):
    before = opened()
    for what, values in VALUES.items():
        if what == "another length":
            assert opened()["packed"].attrs == {"units": "K"}
            assert {opened()[name].dims for name in ("packed", "new")} == {("t", "y")}
        for name in ("v", "packed", "gaps", "new"):
            la.save(f"d.zarr/{name}", la.array(values) if name != "v" else la.from_array(values))
        store, group = opened(), zarr.open_group("d.zarr")
        for name in ("v", "packed", "gaps", "new"):
            assert_same(la.array(store[name].values), values, context=what)
            assert_same(la.array(group[name][...]), values, context=what)
        xarray.testing.assert_identical(store.coords.to_dataset(), before.coords.to_dataset())
    assert os.listdir() == ["d.zarr"]


@pytest.mark.filterwarnings("ignore:save.*gaps gets these values as they are")
@pytest.mark.parametrize("name", ["v", "packed", "gaps"])
@pytest.mark.parametrize("what", ["zeros", "integers", "the old fill number", "floats"])
def test_a_variable_as_xarray_wrote_it_is_replaced(opened, name, what):
    la.save(f"d.zarr/{name}", la.load(f"d.zarr/{name}", "r").astype(VALUES[what].dtype) * 0 + VALUES[what])
    assert opened()[name].dims == ("t", "y")
    np.testing.assert_array_equal(opened()[name].values, VALUES[what], strict=True)


def test_the_scale_of_packed_numbers_is_not_dropped_in_silence(opened):
    packed, scaling = la.load("d.zarr/packed"), {"scale_factor": 0.25, "add_offset": 10.0}
    with warnings.catch_warnings(action="error"):
        la.save("d.zarr/packed", packed, attributes=scaling)
    np.testing.assert_array_equal(opened().packed, DATA)
    with pytest.warns(match="scale_factor.*0.25"):
        la.save("d.zarr/packed", packed)
    np.testing.assert_array_equal(opened().packed, packed)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_the_mark_of_missing_values_is_not_dropped_in_silence(version, dtype):
    dataset = xarray.Dataset({name: ("t", [1.0, np.nan]) for name in ("marked", "plain")})
    dataset.to_zarr("d.zarr", zarr_format=version, encoding={"marked": {"dtype": dtype, "_FillValue": -9}})
    with pytest.warns(match="_FillValue") as caught:
        la.save("d.zarr/marked", la.load("d.zarr/marked"))
    lost = ast.literal_eval(re.search("{.*}", str(caught[0].message))[0])
    with warnings.catch_warnings(action="error"):
        la.save("d.zarr/marked", la.load("d.zarr/marked"), attributes=lost)
        la.save("d.zarr/plain", la.load("d.zarr/plain"))
    xarray.testing.assert_equal(xarray.open_zarr("d.zarr"), dataset)


def test_a_group_that_was_added_without_consolidating_leaves_the_store_readable(opened):
    before = opened()
    zarr.open_group("d.zarr", use_consolidated=False).create_group("g")
    la.save("d.zarr/g/v", DATA)
    xarray.testing.assert_identical(opened(), before)
    np.testing.assert_array_equal(zarr.open_array("d.zarr/g/v")[...], DATA)


def test_times_stay_times(opened):
    la.save("d.zarr/t", la.load("d.zarr/t") + 1)
    np.testing.assert_array_equal(opened().t, TIMES + np.timedelta64(1, "D"))
    la.save("d.zarr/t", TIMES)
    np.testing.assert_array_equal(opened().t, TIMES)


def test_dimensions_are_named_as_given_or_by_their_sizes(opened):
    la.save("d.zarr/turned", DATA.T)
    la.save("d.zarr/square", np.eye(3))
    la.save("d.zarr/named", np.eye(3), dimension_names=["y", "z"])
    store = opened()
    assert [store[name].dims for name in ("turned", "square", "named")] == [
        ("y", "t"),
        ("square_dim_0", "square_dim_1"),
        ("y", "z"),
    ]
    with pytest.raises(ValueError, match="'t' has the size 4"):
        la.save("d.zarr/bad", np.eye(3), dimension_names=["t", "y"])
    with pytest.raises(ValueError, match="would not list"):
        la.save("d.zarr/bad", DATA, zarr_format=5 - zarr.open_group("d.zarr").metadata.zarr_format)
    with pytest.raises(ValueError, match="mask"):
        la.save("d.zarr/bad", np.ma.masked_less(DATA, 0))
    assert "bad" not in opened()


@pytest.mark.parametrize("version", [2, 3])
def test_a_variable_of_a_nested_group_in_a_store_of_any_name(version):
    tree = xarray.DataTree.from_dict({"a/b": xarray.Dataset({"v": ("t", [0.0, 1.0])})})
    tree.to_zarr("store", zarr_format=version)
    la.save({"store/a/b/v": np.array([6, 0]), "store/a/b/w": la.zeros(2)})
    got = xarray.open_datatree("store", engine="zarr", consolidated=True)["a/b"]
    assert (got.v.values.tolist(), got.w.values.tolist(), got.w.dims) == ([6, 0], [0, 0], ("t",))


def test_several_threads_add_variables_and_all_are_listed(opened):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda k: la.save(f"d.zarr/n{k}", DATA + k), range(8)))
    assert [float((opened()[f"n{k}"] - DATA).mean()) for k in range(8)] == list(range(8))


@pytest.mark.parametrize("is_swapped", [False, True])
def test_consolidated_metadata_is_never_out_of_step(opened, is_swapped, monkeypatch):
    def dying(*paths, exchange=replacing._exchange):
        is_swapped and exchange(*paths)
        raise KeyboardInterrupt

    monkeypatch.setattr(replacing, "_exchange", dying)
    with pytest.raises(KeyboardInterrupt):
        la.save("d.zarr/v", VALUES["integers"])
    np.testing.assert_array_equal(zarr.open_group("d.zarr")["v"][...], VALUES["integers"] if is_swapped else DATA)


def labelled(data, name="v"):
    coordinates = {"t": TIMES, "label": ("y", ["a", "b", "c"]), "level": 5}
    return xarray.DataArray(data, coordinates, ("t", "y"), name, {"units": "K", "gain": np.float32(2)})


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("name", ["v", None])
def test_a_data_array_becomes_a_store_with_its_names(version, name):
    for data in (DATA * 0, la.from_array(DATA) + 1):
        la.save("a.zarr", labelled(data, name), 1 << 20, zarr_format=version)
        got = xarray.open_dataarray("a.zarr", engine="zarr", consolidated=True)
        xarray.testing.assert_identical(got, labelled(np.asarray(data), name))
        assert_same(la.load("a.zarr"), np.asarray(data))
    for other in (DATA, labelled(DATA, "w")):
        with pytest.raises(FileExistsError, match="add a variable's name"):
            la.save("a.zarr", other)
    assert os.listdir() == ["a.zarr"]


def test_a_data_array_joins_a_store_with_its_coordinates(opened):
    la.save("d.zarr/new", labelled(la.array(DATA) * 0))
    xarray.testing.assert_identical(opened().new.drop_vars(["y", "height"]), labelled(DATA * 0, "new"))
    with pytest.raises(ValueError, match="'t' has other values"):
        la.save("d.zarr/late", labelled(DATA).assign_coords(t=TIMES[::-1]))
    with pytest.raises(FileExistsError):
        la.save("d.zarr", labelled(DATA))
    assert "v" in opened() and not Path("d.zarr/late").exists()


@pytest.mark.slow
def test_xarray_writes_lazy_arrays_that_read_zarr(python):
    script = """
        import warnings, xarray, zarr
        warnings.simplefilter("ignore")
        data = np.arange(600_000.0).reshape(1000, 600)
        xarray.Dataset({"v": (("t", "y"), data)}).to_zarr("a.zarr", encoding={"v": {"chunks": (100, 600)}})
        sources = (
            lambda: la.load("a.zarr/v"),
            lambda: la.load("a.zarr/v", "r"),
            lambda: la.from_array(zarr.open_array("a.zarr/v")),
            lambda: la.from_array(xarray.open_zarr("a.zarr", chunks=None).v),
        )
        from lazyarr.runtime.pieces import budget, running
        running.KEPT_BYTES = budget.PIECE_BYTES = 1 << 18  # so that other threads read
        for version, chunks in [(2, (50, 600)), (3, (50, 600)), (3, (1000, 600))]:
            for source in sources:
                options = {"mode": "w", "zarr_format": version, "encoding": {"v": {"chunks": chunks}}}
                xarray.DataArray(source() + 1, name="v").to_zarr("b.zarr", **options)
                print((zarr.open_array("b.zarr/v")[...] == data + 1).all())
    """
    with python(script) as process:
        try:
            assert output_of(process) == ["True"] * 12
        finally:
            process.kill()
