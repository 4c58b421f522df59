"""Pipelines and the command line with URLs, against MinIO. The oracle is the same run on a disk, or NumPy."""

import io
import json
import threading
import time
from pathlib import Path

import h5py
import imageio.v3 as iio
import numpy as np
import pytest
import zarr
from object_store import BRIEFLY, CREDENTIALS, HOST, KEY, SECRET
from support import sample

import lazyarr as la
from lazyarr import cli
from lazyarr.io.batch import items, journal

pytestmark = pytest.mark.usefixtures("no_drafts_left")
DATA = sample((20, 30))
NAMES = ["a", "b", "deep/c"]


def put(s3, name, data):
    np.save(file := io.BytesIO(), data)
    s3.store.put(name, file.getvalue())


def read(s3, name):
    if name.endswith(".zarr"):
        return zarr.open_array(s3.zarr(name), mode="r")[...]
    return np.load(io.BytesIO(s3.read(name)))


@pytest.fixture
def inputs(s3):
    for number, name in enumerate(NAMES):
        put(s3, f"in/{name}.npy", DATA + number)
    return f"{s3.url}/in"


def assert_doubled(s3, suffix=".npy"):
    for number, name in enumerate(NAMES):
        np.testing.assert_array_equal(read(s3, f"out/{name}{suffix}"), (DATA + number) * 2)


def doubled(x):
    return x * 2


def test_patterns_find_what_they_find_on_a_disk(s3):
    files = [
        "a.npy",
        "b_m.png",
        ".hidden.npy",
        "[x]/d.npy",
        "day 1/e.npy",
        "day 1/.git/f.npy",
        "day 2/g/h.npy",
        "out/i.npy",
    ]
    for name in files:
        (path := Path("in", name)).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    for name, version in [("z.zarr", 2), ("day 2/y", 3)]:
        zarr.create_array(f"in/{name}", data=DATA, zarr_format=version)
    for path in filter(Path.is_file, Path("in").rglob("*")):
        s3.store.put(path.as_posix(), path.read_bytes())

    def found(pattern, home):
        listed = [f"{home}/{each}" for each in pattern] if isinstance(pattern, list) else f"{home}/{pattern}"
        try:
            return [item.name for item in items.find(listed, la.io.files.paths.place("", f"{home}/out"), None)]
        except FileNotFoundError:
            return None

    patterns = ["", "*", "**", "*.npy", "**/*.npy", "day ?/*", "day [12]/**/*.npy", "*/*/*", "[x]", "[x]/*", ".*.npy"]
    for pattern in [*patterns, "**/**/h.npy", "z.zarr", "z.zarr/*", "a.npy", "no/*", ["a.npy", "day 1/e.npy"]]:
        assert found(pattern, f"{s3.url}/in") == found(pattern, "in"), pattern
    assert found("", "in") == ["[x]/d", "a", "b_m", "day 1/e", "day 2/g/h", "day 2/y", "z"]


@pytest.mark.parametrize(("suffix", "limit"), [(".npy", None), (".zarr", None), (".npy", "1MiB")])
def test_a_run_resumes_by_etags_with_no_request_for_each_item(s3, inputs, suffix, limit):
    def run(f=doubled):
        return la.Pipeline(f, memory_limit=limit).run(inputs, f"{s3.url}/out", suffix=suffix)

    assert run().done == NAMES
    assert_doubled(s3, suffix)
    s3.requests.clear()
    assert run().skipped == NAMES
    assert not [each for each in s3.requests if each.path.endswith((".npy", ".zarr")) or ".zarr/" in each.path]
    put(s3, "in/a.npy", -DATA)
    s3.store.delete(s3.names("out/deep")[:1])
    assert run().done == ["a", "deep/c"]
    np.testing.assert_array_equal(read(s3, f"out/a{suffix}"), DATA * -2)
    assert run(lambda x: x * 3).done == NAMES


def test_paths_and_urls_mix_and_pair(s3, inputs):
    assert la.Pipeline(doubled).run(inputs, "local").done == NAMES
    put(s3, "in/lonely.npy", DATA)
    s3.store.put("in/b.npy", b"junk")
    summary = la.Pipeline(lambda x, y: {"sum": x + y}).run((f"{inputs}/*.npy", "local/*.npy"), f"{s3.url}/out")
    assert (summary.done, list(summary.failed)) == (["a"], ["b", "lonely"])
    assert f"{inputs}/b.npy" in summary.failed["b"]
    np.testing.assert_array_equal(read(s3, "out/sum/a.npy"), DATA * 3)
    with pytest.raises(ValueError, match="would replace an input"):
        la.Pipeline(doubled).run(inputs, inputs)
    with pytest.raises(ValueError, match="only read"):
        la.Pipeline(doubled).run(inputs, f"{s3.endpoint}/out")


def test_pictures_archives_and_zarr_are_read_and_written(s3):
    picture = sample((8, 9), "uint8")
    s3.store.put("in/a.png", iio.imwrite("<bytes>", picture, extension=".png"))
    zarr.create_array(s3.zarr("in/b"), data=picture)
    np.savez(file := io.BytesIO(), x=picture)
    s3.store.put("in/c.npz", file.getvalue())
    pipeline = la.Pipeline(lambda x: (x["x"] if isinstance(x, dict) else x) // 2)
    assert pipeline.run(f"{s3.url}/in", f"{s3.url}/out", suffix=".png").done == ["a", "b", "c"]
    for name in "abc":
        np.testing.assert_array_equal(iio.imread(s3.read(f"out/{name}.png")), picture // 2)


def test_readers_and_writers_get_local_paths_and_are_checked_on_resume(s3):
    def writer(path, value):
        (path := path.with_suffix(".d")).mkdir()
        np.savetxt(path / "values.txt", value)

    def run():
        return la.Pipeline(doubled).run(f"{s3.url}/in", f"{s3.url}/out", reader=np.loadtxt, writer=writer)

    for name in "abc":
        s3.store.put(f"in/{name}.txt", b"1 2")
    assert run().done == run().skipped == ["a", "b", "c"]
    s3.store.put("in/b.txt", b"3 4")
    assert run().done == ["b"]
    assert s3.names("out") == [f"out/{journal.JOURNAL}", *(f"out/{name}.d/values.txt" for name in "abc")]
    assert np.loadtxt(io.BytesIO(s3.read("out/b.d/values.txt"))).tolist() == [6, 8]


def test_a_readers_copy_lasts_while_its_item_reads_it(s3):
    class Reopening:
        def __init__(self, path):
            self.path, self.shape, self.dtype = path, DATA.shape, DATA.dtype

        def __getitem__(self, key):
            with h5py.File(self.path) as file:
                return file["x"][key]

    with h5py.File("a.h5", "w") as file:
        file["x"] = DATA
    s3.store.put("in/a.h5", Path("a.h5"))
    total = la.Pipeline(doubled).reduce(f"{s3.url}/in", np.add, reader=lambda path: la.from_array(Reopening(path)))
    np.testing.assert_array_equal(total, DATA * 2)


@pytest.mark.parametrize("looks", [False, True])
def test_what_the_function_loads_from_a_url_counts(s3, inputs, looks):
    url = f"{s3.url}/gain.npy"

    def scaled(x, name):
        gain = la.load(url) if name == "b" else 2
        return x * gain if not looks or float(x.max()) else x

    put(s3, "gain.npy", np.full(30, 5.0))
    la.Pipeline(scaled).run(inputs, f"{s3.url}/out")
    put(s3, "gain.npy", np.full(30, 2.0))
    assert la.Pipeline(scaled).run(inputs, f"{s3.url}/out").done == ["b"]
    assert_doubled(s3)


@pytest.mark.parametrize("reader", [None, np.load])
def test_later_items_are_read_while_the_first_computes(s3, inputs, reader):
    is_computing, is_reading = threading.Event(), threading.Event()

    def fault(request):
        if request.method == "GET" and request.path.endswith("in/b.npy") and is_computing.wait(20):
            is_reading.set()

    def waiting(x):
        is_computing.set()
        assert is_reading.wait(20)
        return x * 2

    s3.fault = fault
    assert la.Pipeline(waiting).run(inputs, f"{s3.url}/out", reader=reader).done == NAMES


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".npy", ".zarr"])
def test_a_run_goes_on_after_a_kill(s3, inputs, python, suffix, tmp_path):
    is_stuck, is_over = threading.Event(), threading.Event()

    def fault(request):
        if request.method == "PUT" and request.path.endswith(("c.npy", "c.zarr/zarr.json")):
            is_stuck.set()
            return is_over.wait(100) and "drop"
        return None

    s3.fault, call = fault, (inputs, f"{s3.url}/out")
    with python(f"la.Pipeline(lambda x: x * 2).run(*{call}, suffix={suffix!r})", TMPDIR=str(tmp_path)) as process:
        try:
            assert is_stuck.wait(100)
            deadline = time.monotonic() + 100
            while s3.read(f"out/{journal.JOURNAL}").count(b"\n") < 3:
                assert time.monotonic() < deadline
                time.sleep(0.05)
        finally:
            process.kill()
    s3.fault = lambda request: None
    is_over.set()
    with pytest.raises(FileNotFoundError):
        read(s3, f"out/deep/c{suffix}")
    summary = la.Pipeline(doubled).run(*call, suffix=suffix)
    assert (summary.skipped, summary.done) == (["a", "b"], ["deep/c"])
    assert_doubled(s3, suffix)
    assert [name for name in s3.names() if ".lazyarr" in name] == [f"out/{journal.JOURNAL}"]


def test_a_reduction_keeps_its_state_at_a_url(s3, inputs):
    pipeline, options = (
        la.Pipeline(doubled),
        {"state": f"{s3.url}/state.npz", "storage_options": {"retry_config": BRIEFLY}},
    )
    s3.fault = lambda request: 503 if request.path.endswith("c.npy") else None
    with pytest.raises(OSError, match=r"503.*c\.npy"):
        pipeline.reduce(inputs, np.add, **options)
    s3.fault = lambda request: None
    np.testing.assert_array_equal(pipeline.reduce(inputs, np.add, **options), DATA * 6 + 6)
    assert pipeline.summary.skipped == ["a", "b"]


def test_no_record_state_log_or_summary_has_credentials(s3, inputs, caplog):
    def failing(x, name):
        if name == "a":
            raise OSError(f"cannot use {home}")
        return x

    home = s3.url.replace("//", f"//{KEY}:{SECRET}@")
    s3.fault = lambda request: 403 if request.path.endswith("b.npy") else None
    summary = (pipeline := la.Pipeline(failing)).run((f"{home}/in/**/*.npy",), f"{home}/out")
    pipeline.reduce(f"{home}/in", np.add, state=f"{home}/state", on_error="continue")
    with pytest.raises(FileNotFoundError) as raised:
        pipeline.run(f"{home}/none/*", f"{home}/out")
    stored = [s3.read(f"out/{journal.JOURNAL}").decode(), s3.read("state").decode("latin-1")]
    assert list(summary.failed) == ["a", "b"]
    for text in (*stored, caplog.text, repr(summary), str(raised.value)):
        assert s3.url.removeprefix("s3://") in text and "dummy" not in text


@pytest.mark.slow
def test_workers_take_urls(s3, inputs, monkeypatch):
    from distributed import Client

    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-right-one")
    pipeline, options = la.Pipeline(lambda x: x * 2), {"storage_options": CREDENTIALS, "reader": np.load}
    with Client(n_workers=2, threads_per_worker=1, host=HOST, dashboard_address=None) as client:
        assert pipeline.run(inputs, f"{s3.url}/out", client, **options).done == NAMES
        assert pipeline.run(inputs, f"{s3.url}/out", client, **options).skipped == NAMES
        np.testing.assert_array_equal(pipeline.reduce(inputs, np.add, client, **options), DATA * 6 + 6)
    assert_doubled(s3)


def test_the_command_line_takes_urls(s3, inputs, monkeypatch, capsys):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-right-one")
    monkeypatch.setattr(cli, "swap_imports", lambda path: None)
    Path("job.py").write_text("def f(x, gain): return x * gain")
    put(s3, "gain.npy", np.array(2.0))
    command = ["run", "job.py:f", f"{inputs}/**/*.npy", "-o", f"{s3.url}/out"]
    assert cli.main([*command, "-p", f"gain=@{s3.url}/gain.npy", "--storage-options", json.dumps(CREDENTIALS)]) == 0
    assert_doubled(s3)
    assert cli.main([*command, "-p", "gain=2"]) == 2
    for bad in (
        ["--storage-options", SECRET],
        [f"--other=s3://{KEY}:{SECRET}@b"],
        ["--other", json.dumps(CREDENTIALS)],
    ):
        with pytest.raises(SystemExit):
            cli.main([*command, *bad])
    errors = capsys.readouterr().err
    assert "403" in errors and "dummy" not in errors
