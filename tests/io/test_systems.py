"""What differs between operating systems. macOS's calls are checked against stand-ins that follow its manuals."""

import errno
import os
import shutil
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import zarr
from support import assert_same, output_of, sample

import lazyarr as la
from lazyarr import system
from lazyarr.io.files import loading
from lazyarr.io.files.stamps import stamp
from lazyarr.runtime import limits

DATA = sample((1000, 400))

on_windows = pytest.mark.skipif(sys.platform != "win32", reason="about the rules of Windows")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_file_is_read_in_parts_without_preadv(monkeypatch):
    np.save("x.npy", DATA)
    sizes, read_at = [], system.read_at
    monkeypatch.delattr(os, "preadv", raising=False)
    monkeypatch.setattr(system, "read_at", lambda file, out, at: sizes.append(len(out)) or read_at(file, out, at))
    x = la.load("x.npy", "r")
    assert_same(x[500:502] + 1, DATA[500:502] + 1)
    assert sum(sizes) == DATA[500:502].nbytes
    assert_same(x, DATA)


@pytest.mark.parametrize("has_preadv", [True, False])
def test_threads_share_a_descriptor_and_the_end_of_the_file_is_told(has_preadv, monkeypatch):
    monkeypatch.setattr(system, "MAX_CALL_BYTES", 1000)
    has_preadv or monkeypatch.delattr(os, "preadv", raising=False)
    rows = np.random.default_rng(0).integers(0, 256, (64, 2500), "uint8")  # with line ends and Ctrl-Z among them
    back = np.zeros_like(rows)
    with open("x", "wb", buffering=0) as file, ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda k: system.write_at(file.fileno(), rows[k].data, 2500 * k), range(64)[::-1]))
    assert Path("x").read_bytes() == rows.tobytes()
    with open("x", "rb") as file, ThreadPoolExecutor(4) as threads:
        assert all(threads.map(lambda k: system.read_at(file.fileno(), back[k].data, 2500 * k), range(64)))
        np.testing.assert_array_equal(back, rows)
        assert not any(system.read_at(file.fileno(), back[0].data, at) for at in (rows.size - 1, rows.size, 1 << 32))


@pytest.mark.parametrize("mode", [None, "r", "c"])
@pytest.mark.parametrize("limit", [None, "1MiB"])
def test_saving_over_a_file_that_a_lazy_array_still_reads(mode, limit, monkeypatch):
    monkeypatch.setattr(loading, "MAX_SNAPSHOT_BYTES", 1000)
    np.save("x.npy", DATA)
    x = la.load("x.npy", mode)
    assert not x.evaluated
    la.save("x.npy", x + 1, limit)
    np.testing.assert_array_equal(np.load("x.npy"), DATA + 1)
    assert_same(x[::-1] + 0, DATA[::-1])


def test_saving_over_a_file_that_numpy_has_mapped_harms_neither():
    np.save("x.npy", DATA)
    mapped = np.load("x.npy", "r")
    if sys.platform == "win32":
        with pytest.raises(PermissionError, match="open or mapped"):
            la.save("x.npy", la.asarray(mapped) + 1)
    else:
        la.save("x.npy", la.asarray(mapped) + 1)
    np.testing.assert_array_equal(np.load("x.npy"), DATA + (sys.platform != "win32"))
    np.testing.assert_array_equal(mapped, DATA)
    assert os.listdir() == ["x.npy"]


@pytest.mark.parametrize("copy", [shutil.copy, shutil.copy2])
def test_copying_over_a_held_file_loses_nothing(copy, monkeypatch):
    monkeypatch.setattr(loading, "MAX_SNAPSHOT_BYTES", 1000)
    la.save({"x.npy": DATA, "other.npy": -DATA})
    x = la.load("x.npy")
    copy("other.npy", "x.npy")
    assert_same(x, DATA)


def test_a_save_outlasts_a_reader_that_has_the_file_open_for_a_moment():
    np.save("x.npy", DATA[:1])
    with open("x.npy", "rb") as file:
        threading.Timer(0.2, file.close).start()
        la.save("x.npy", DATA[:2])
    np.testing.assert_array_equal(np.load("x.npy"), DATA[:2])


def test_the_lock_of_a_folder_holds_against_another_process(python):
    script = """
        from pathlib import Path
        from lazyarr import system
        print("asking", flush=True)
        with system.locked(Path.cwd()):
            print(Path("released").exists())
    """
    with system.locked(Path()):
        process = python(script)
        assert process.stdout.readline() == "asking\n"
        time.sleep(0.3)
        Path("released").touch()
    assert output_of(process) == ["True"]


@pytest.mark.skipif(sys.platform == "win32", reason="there `st_ctime` is when a file was made")
def test_a_stamp_is_what_stored_records_hold():
    la.save({"x.npy": DATA[:1], "x.zarr": DATA[:1]})
    for path, names in [("x.npy", ["."]), ("x.zarr", ["c", "c/0", "c/0/0", "zarr.json"])]:
        statuses = {name: Path(path, name).stat() for name in names}
        facts = [(name, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for name, each in statuses.items()]
        assert stamp(Path(path)) == sha256(repr(facts).encode()).hexdigest()[:32]


@pytest.mark.parametrize("error", [RuntimeError("PdhAddEnglishCounterW failed"), OSError()])
def test_the_memory_limit_does_without_a_count_of_swap(error, monkeypatch):
    def refuse():
        raise error

    monkeypatch.setattr(psutil, "swap_memory", refuse)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1000))
    assert limits.usual_limits() == (500, 1000)


def test_the_system_tells_how_much_memory_there_is():
    usual, most = limits.usual_limits()
    assert 0 < usual <= psutil.virtual_memory().total / 2 and most >= 2 * usual


def test_the_command_escapes_what_its_output_cannot_encode(python, tmp_path):
    script = "from lazyarr import cli; cli.main(['cache'])"
    process = python(script, LAZYARR_CACHE_DIR=str(tmp_path / "变量"), PYTHONIOENCODING="cp1252")
    assert any(word.endswith("\\u53d8\\u91cf") for word in output_of(process))


def test_no_text_is_read_or_written_in_the_locales_encoding(python):
    """That of Windows is a code page, so Python is made to refuse any use of it."""
    np.save("变量.npy", DATA[:2])
    Path("job.py").write_text("import numpy as np\n变量 = np.sqrt(np.ones(10**6) * 2 + 1)\nf = abs", "utf-8")
    script = """
        import warnings
        from lazyarr import cli
        warnings.filterwarnings("error", category=EncodingWarning, module="lazyarr")
        assert not cli.main("run job.py:f *.npy -o out".split())
        assert not cli.main("script --report run.html --trace run.json job.py".split())
    """
    assert "done," in output_of(python(script, PYTHONWARNDEFAULTENCODING="1"))
    assert "变量 = np.sqrt" in Path("run.html").read_text("utf-8")
    np.testing.assert_array_equal(np.load("out/变量.npy"), abs(DATA[:2]))


def test_arrays_go_to_spawned_processes_and_back(python):
    script = """
        import multiprocessing
        np.save("x.npy", np.arange(6.0))
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(*(float(each) for each in pool.map(la.sum, [la.arange(1e5) * 2, la.load("x.npy", "r") + 1])))
    """
    assert output_of(python(script)) == ["9999900000.0", "21.0"]


# Windows.


@on_windows
def test_a_name_that_windows_takes_for_something_else_is_refused():
    for name in ("nul.npy", "COM1", "lpt9 .zarr", "a ", "a\\b"):
        with pytest.raises(OSError, match="Windows does not allow"):
            system.check_name(name)
    for name in ("at 12:30.npy", "what?.npy"):
        with pytest.raises(OSError, match="Windows does not allow"):
            la.save(name, DATA[:1])
    la.save("console.npy", DATA[:1])
    assert os.listdir() == ["console.npy"]


@on_windows
@pytest.mark.parametrize("key", ["ends in a dot.", "a|b"])
def test_so_is_such_a_key_of_a_result(key):
    np.save("a.npy", DATA[:1])
    assert "Windows does not allow" in la.Pipeline(lambda x: {key: x}).run("a.npy", "out").failed["a"]


@on_windows
def test_paths_have_drives_and_backslashes():
    Path("in/deep").mkdir(parents=True)
    la.save((path := Path("in/deep/a.npy").absolute()).as_uri(), DATA[:1])
    assert_same(la.load(path.as_uri()), DATA[:1])
    assert la.Pipeline(abs).run(f"{Path.cwd()}\\in\\**\\*.NPY", "out").done == ["deep/a"]
    assert la.Pipeline(abs).run([path], "listed").done == ["a"]


# macOS.


@pytest.fixture
def macos(monkeypatch):
    """`posix` as it runs there. Its C library has only what a test gives it, and `calls` notes each flush."""
    posix = pytest.importorskip("lazyarr.system.posix", reason="Windows has no fcntl")
    stand_in = SimpleNamespace(libc=SimpleNamespace(), calls=[], refuses=False)

    def control(file, command):
        stand_in.calls.append(command)
        if stand_in.refuses:
            raise OSError(errno.ENOTSUP, os.strerror(errno.ENOTSUP))

    locks = {"flock": posix.fcntl.flock, "LOCK_EX": posix.fcntl.LOCK_EX}
    monkeypatch.setattr(posix, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(posix, "_libc", stand_in.libc)
    monkeypatch.setattr(posix, "fcntl", SimpleNamespace(fcntl=control, F_FULLFSYNC="F_FULLFSYNC", **locks))
    monkeypatch.setattr(os, "fsync", lambda descriptor: stand_in.calls.append("fsync"))
    monkeypatch.delattr(os, "fdatasync", raising=False)
    return stand_in


@pytest.mark.parametrize("refuses", [False, True])
def test_macos_empties_the_drives_cache_once_and_before_the_swap(refuses, macos):
    def renamex_np(one, other, flags):
        macos.calls.append(flags)
        for source, target in [(one, b"aside"), (other, one), (b"aside", other)]:
            os.rename(source, target)
        return 0

    macos.libc.renamex_np, macos.refuses = renamex_np, refuses
    for data in (DATA, -DATA):
        la.save("x.zarr", data, chunks=(500, 400))
    assert macos.calls == ["fsync"] * 3 + ["F_FULLFSYNC", 2]  # the value of RENAME_SWAP in <sys/stdio.h>
    np.testing.assert_array_equal(zarr.open_array("x.zarr")[...], -DATA)
    assert os.listdir() == ["x.zarr"]


def test_macos_replaces_a_folder_on_a_disk_that_cannot_swap(macos):
    macos.libc.renamex_np = lambda one, other, flags: -1
    for data in (DATA[:1], DATA[:2]):
        la.save("x.zarr", data)
    np.testing.assert_array_equal(zarr.open_array("x.zarr")[...], DATA[:2])
    assert os.listdir() == ["x.zarr"]


def test_macos_saves_in_pieces_with_no_call_of_linuxs(macos):
    np.save("x.npy", DATA)
    la.save("x.npy", la.load("x.npy", "r") + 1, "1MiB")
    np.testing.assert_array_equal(np.load("x.npy"), DATA + 1)
    assert macos.calls == ["fsync", "F_FULLFSYNC"]
