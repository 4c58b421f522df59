"""What `load` gave stays as it was, whatever then happens to the file."""

import gc
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import xarray
import zarr
from support import assert_same, output_of, sample

import lazyarr as la
from lazyarr.io.files import held, loading

DATA = sample((300, 40))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def too_large(monkeypatch):
    monkeypatch.setattr(loading, "MAX_SNAPSHOT_BYTES", 1000)


@pytest.fixture(params=["small", "large", "large, and not open"])
def any_size(request, monkeypatch):
    if request.param != "small":
        request.getfixturevalue("too_large")
        monkeypatch.setattr(held, "MAX_OPEN", 0 if "not" in request.param else 10**6)


def written(name):
    Path(name).parent.mkdir(exist_ok=True)
    np.save(name, DATA) if name.endswith(".npy") else zarr.create_array(name, data=DATA, chunks=(64, 16))
    return name


def read(name):
    return np.load(name) if name.endswith(".npy") else zarr.open_array(name)[...]


def elsewhere(code):
    subprocess.run([sys.executable, "-c", "import os, shutil\n" + code], check=True)


def to_an_open_file(path, x):
    with open(path, "wb") as file:
        la.save(file, x)


def by_a_new_map(path, x):
    mapped = np.lib.format.open_memmap(path, "w+", x.dtype, x.shape)
    for rows in (slice(100), slice(100, None)):
        mapped[rows] = x[rows]


def by_renaming(path, x):
    np.save("other.npy", DATA + 1)
    os.replace("other.npy", path)


def by_zarr_in_parts(path, x):
    for rows in (slice(100), slice(100, None)):
        zarr.open_array(path)[rows] = x[rows]


SAVES = {
    "la.save": ("x.npy", la.save),
    "la.save in pieces": ("x.npy", lambda path, x: la.save(path, x, 1 << 15)),
    "an open file": ("x.npy", to_an_open_file),
    "numpy.save": ("x.npy", lambda path, x: np.save(path, DATA + 1)),
    "a new map": ("x.npy", by_a_new_map),
    "a rename": ("x.npy", by_renaming),
    "la.save to Zarr": ("x.zarr", lambda path, x: la.save(path, x, 1 << 19)),
    "Zarr's overwrite": ("x.zarr", lambda path, x: zarr.create_array(path, data=x, overwrite=True)),
    "Zarr's writes": ("x.zarr", by_zarr_in_parts),
}


@pytest.mark.slow
@pytest.mark.parametrize("way", SAVES)
def test_any_way_of_saving_over_a_loaded_file_loses_nothing(way, any_size):
    name, save = SAVES[way]
    x, again = la.load(written(name)), la.load(name)
    save(name, x + 1)
    np.testing.assert_array_equal(read(name), DATA + 1)
    assert_same(again[::-1] + 0, DATA[::-1])
    assert_same(x, DATA)
    del x, again
    gc.collect()
    assert os.listdir() == [name]


def test_xarray_may_overwrite_the_store_that_it_reads(any_size):
    xarray.Dataset({"v": (("t", "y"), DATA)}).to_zarr("d.zarr", consolidated=False)
    xarray.Dataset({"v": (("t", "y"), la.load("d.zarr/v") + 1)}).to_zarr("d.zarr", mode="w", consolidated=False)
    np.testing.assert_array_equal(read("d.zarr/v"), DATA + 1)


@pytest.mark.parametrize("name", ["in/x.npy", "in/x.zarr"])
@pytest.mark.parametrize(
    "change",
    [
        lambda path: [os.utime(each, (5, 5)) for each in (path, *path.rglob("*"))],
        lambda path: [each.touch() for each in (path, *path.rglob("*"))],
        lambda path: [each.chmod(0o700) for each in (path, *path.rglob("*"))],
        lambda path: [each.chmod(each.stat().st_mode) for each in (path, *path.rglob("*"))],
        lambda path: shutil.rmtree(path) if path.is_dir() else path.unlink(),
        lambda path: shutil.rmtree(path.parent),
        lambda path: path.rename("moved"),
        lambda path: path.parent.rename("moved"),
    ],
    ids=["utime", "touch", "chmod", "the same mode", "delete", "delete its folder", "rename", "rename its folder"],
)
def test_touching_moving_or_deleting_changes_nothing(name, change, any_size):
    x = la.load(written(name))
    change(Path(name))
    assert_same(x, DATA)


@pytest.mark.parametrize("name", ["x.npy", "x.zarr"])
def test_another_process_cannot_change_a_file_that_fits(name):
    x = la.load(written(name))
    elsewhere("shutil.rmtree('x.zarr')" if "zarr" in name else "open('x.npy', 'wb').close()")
    assert_same(x, DATA)


def test_a_write_through_an_open_map_does_not_reach_a_snapshot():
    mapped = np.load(written("x.npy"), "r+")
    x = la.load("x.npy")
    mapped[...] = 0
    assert_same(x, DATA)
    x[0] = 7
    assert not mapped.any()


def test_an_archive_is_a_snapshot_too():
    np.savez("x.npz", a=DATA)
    archive = la.load("x.npz")
    np.savez("x.npz", a=DATA[:1])
    assert_same(archive["a"], DATA)


IN_PLACE = "file = open(name, 'r+b'); file.seek(-8, 2); file.write(b'12345678'); file.close()"


@pytest.mark.parametrize("mode", [None, "r"])
@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("x.npy", f"name = 'x.npy'; {IN_PLACE}"),
        ("x.npy", f"name = 'x.npy'; was = os.stat(name); {IN_PLACE}; os.utime(name, ns=(0, was.st_mtime_ns))"),
        ("x.npy", "os.truncate('x.npy', 5000)"),
        ("x.zarr", "shutil.copy('x.zarr/c/0/0', 'x.zarr/c/1/0')"),
        ("x.zarr", "shutil.copy('x.zarr/c/0/0', 'x.zarr/c/1/0'); os.utime('x.zarr/c/1/0', (5, 5))"),
        ("x.zarr", "shutil.copy('x.zarr/c/0/0', 'x.zarr/c/1/0'); os.utime('x.zarr/c/1/0', (5e9, 5e9))"),
        ("x.zarr", "os.remove('x.zarr/c/1/0')"),
        ("x.zarr", "shutil.rmtree('x.zarr')"),
    ],
)
def test_a_held_file_that_another_process_changed_raises(name, code, mode, too_large):
    x = la.load(written(name), mode)
    elsewhere(code)
    with pytest.raises(ValueError, match=f"{name} has been rewritten"):
        x.sum().eval()
    la.save(name, DATA)
    with pytest.raises(ValueError, match=f"{name} has been rewritten"):
        x.sum().eval() if "zarr" in name else x.eval()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems give a mapped file its time later")
def test_a_held_file_raises_after_a_write_to_a_page_that_was_written_before():
    mapped = np.load(written("x.npy"), "r+")
    mapped[0, 0] = 1
    x = la.load("x.npy", "r")
    mapped[0, 0] = 2
    with pytest.raises(ValueError, match="has been rewritten"):
        x.eval()


def test_a_map_raises_once_its_file_is_rewritten_in_place_but_outlasts_a_new_one():
    x = la.load(written("x.npy"), "r")
    la.save("x.npy", x + 1)
    y = la.load("x.npy", "r")
    np.save("x.npy", DATA + 2)
    assert_same(x, DATA)
    with pytest.raises(ValueError, match="has been rewritten"):
        y.eval()


def test_a_touch_does_not_hide_a_write(too_large):
    x = la.load(written("x.npy"))
    Path("x.npy").touch()
    elsewhere(f"name = 'x.npy'; {IN_PLACE}")
    with pytest.raises(ValueError, match="has been rewritten"):
        x.eval()


@pytest.mark.parametrize("ahead", [-1e6, 0.05, 1e6])
def test_no_false_alarm_whatever_the_clock_says(ahead, any_size):
    for path in Path(written("x.zarr")).rglob("*"):
        os.utime(path, (0, time.time() + ahead))
    x = la.load("x.zarr")
    time.sleep(0.1)
    zarr.open_array("x.zarr").attrs["note"] = "new"
    assert_same(x, DATA)


def test_a_file_is_not_truncated_if_no_copy_can_be_kept(too_large, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    x = la.load(written("x.npy"))
    monkeypatch.setattr(shutil, "copy2", full)
    with pytest.raises(OSError, match="still reads"):
        to_an_open_file("x.npy", x + 1)
    np.testing.assert_array_equal(read("x.npy"), DATA)


def test_files_that_together_do_not_fit_are_read_later(monkeypatch):
    monkeypatch.setattr(loading, "MAX_SNAPSHOT_BYTES", 3 << 20)
    monkeypatch.setattr(loading, "_snapshots", {})
    monkeypatch.setattr("lazyarr.runtime.limits.usual_limits", lambda: (5 << 20, 10 << 20))
    np.save("x.npy", np.ones(1 << 18))
    loaded = [la.load("x.npy") for _ in range(3)]
    assert [x.evaluated for x in loaded] == [True, True, False]
    del loaded
    assert la.load("x.npy").evaluated


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="there no file is kept open")
def test_thousands_of_files_take_few_descriptors(python):
    script = """
        import os, resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
        for k in range(1000):
            np.save(f"{k}.npy", np.full(3, k))
            np.savez(f"{k}.npz", a=np.full(3, k))
        loaded = [[la.load(f"{k}.npy"), la.load(f"{k}.npy", "r"), la.load(f"{k}.npz")] for k in range(1000)]
        for k in range(1000):
            os.remove(f"{k}.npy")
            os.remove(f"{k}.npz")
        print(sum(int(x.numpy()[0] + y.numpy()[1] + z["a"].numpy()[2]) for x, y, z in loaded))
    """
    assert output_of(python(script)) == [str(3 * sum(range(1000)))]
    assert not list(Path().glob(".*"))


def test_a_compiled_function_sees_the_file_that_it_loads():
    f = la.compile(lambda x: x + la.load("x.npy"))
    for number in (1.0, 2.0):
        np.save("x.npy", np.full(3, number))
        np.testing.assert_array_equal(f(np.ones(3)), np.full(3, number + 1))


def test_a_save_does_not_look_at_each_held_file(monkeypatch):
    Path("in").mkdir()
    for number in range(200):
        np.save(f"in/{number}.npy", [number])
    arrays, looks = [la.load(f"in/{number}.npy", "r") for number in range(200)], []
    is_relative_to = Path.is_relative_to
    monkeypatch.setattr(Path, "is_relative_to", lambda *args: looks.append(args) or is_relative_to(*args))
    la.save("out.npy", DATA)
    assert len(looks) < 20
    shutil.rmtree("in")
    assert [x.tolist() for x in arrays] == [[number] for number in range(200)]


def test_a_process_ends_while_it_holds_the_copy_of_a_folder(python, tmp_path):
    script = """
        import shutil
        la.save("x.zarr", np.ones(5))
        x = la.load("x.zarr", "r")
        shutil.rmtree("x.zarr")
    """
    with python(script) as process:
        try:
            output_of(process, 60)
        finally:
            process.kill()
    assert not list(tmp_path.glob("*.partial"))
