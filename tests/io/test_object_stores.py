"""`load` and `save` with URLs, against MinIO. The oracles are NumPy, zarr-python and xarray, through obstore."""

import functools
import io
import os
import pickle
import threading
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import xarray
import zarr
from object_store import BRIEFLY, CREDENTIALS, HOST, KEY, SECRET
from support import assert_same, output_of, sample

import lazyarr as la
from lazyarr.io.files import loading, npy, npy_parts, paths, urls
from lazyarr.io.files.scratch import scratch_at
from lazyarr.redacting import redacted
from lazyarr.scheduler.boxes import slices, tiles

pytestmark = [pytest.mark.usefixtures("no_drafts_left"), pytest.mark.filterwarnings("ignore:Consolidated metadata")]
DATA = sample((300, 40))
CHUNKS = {"chunks": (100, 20)}
BOTH = pytest.mark.parametrize("name", ["x.npy", "x.zarr"])
QUICKLY = {"storage_options": {"retry_config": BRIEFLY}}


@pytest.fixture
def small_requests(monkeypatch):
    for module in (urls, npy):
        monkeypatch.setattr(module, "RANGE_BYTES", 20_000)
    monkeypatch.setattr(npy, "REQUEST_BYTES", 3000)


def npy_bytes(data, save=np.save):
    save(file := io.BytesIO(), data)
    return file.getvalue()


def put(s3, name, data=DATA, **options):
    if name.endswith(".npy"):
        s3.store.put(name, npy_bytes(data))
    else:
        zarr.create_array(s3.zarr(name), data=data, overwrite=True, **CHUNKS | options)
    return f"{s3.url}/{name}"


def read(s3, name):
    return (
        np.load(io.BytesIO(s3.read(name))) if name.endswith(".npy") else zarr.open_array(s3.zarr(name), mode="r")[...]
    )


def is_chunk(request):
    return "/c/" in request.path and "?" not in request.path


@pytest.mark.parametrize(
    "data",
    [
        DATA,
        np.asfortranarray(DATA),
        DATA.astype(">f4"),
        DATA > 0,
        np.array(2.5),
        np.empty((0, 3)),
        np.array(["a", "bc"]),
    ],
    ids=lambda data: f"{data.dtype}{data.shape}",
)
def test_npy_files_load_and_are_saved_as_numpy_saves_them(s3, data, small_requests):
    url = put(s3, "é [1] 50% #?.npy", data)
    for mode in (None, "r"):
        x = la.load(url, mode)
        np.testing.assert_array_equal(x, data, strict=True)
        assert not data.size or x.strides == data.strides
        la.save(f"{s3.url}/y", x, 1 << 16)
        assert s3.read("y.npy") == npy_bytes(data)


def test_a_part_of_a_large_npy_file_reads_only_that(s3, small_requests, monkeypatch):
    monkeypatch.setattr(loading, "MAX_SNAPSHOT_BYTES", 1000)
    data = sample((40, 50, 60))
    x = la.load(put(s3, "x.npy", data))
    for key in [np.s_[3:9], np.s_[::7, 3], np.s_[:, :, 5], np.s_[1::9, ::2, 10:50:3], np.s_[30, 2, 7:8]]:
        assert_same(x[key], data[key])
    s3.requests.clear()
    x[20, 10].eval()
    start = 128 + (20 * 50 + 10) * 60 * 8
    assert [request.headers["range"] for request in s3.requests] == [f"bytes={start}-{start + 479}"]


def test_a_large_npy_file_is_uploaded_in_parts(s3):
    la.save(f"{s3.url}/x.npy", la.arange(2_200_000.0), "16MiB")
    assert sum("partNumber" in request.path for request in s3.requests) == 3
    assert_same(la.load(f"{s3.url}/x.npy"), np.arange(2_200_000.0))


@pytest.mark.parametrize("most", [1000, 1 << 30])
def test_an_archive(s3, most, small_requests, monkeypatch):
    monkeypatch.setattr(loading, "MAX_SNAPSHOT_BYTES", most)
    s3.store.put("z.npz", npy_bytes(DATA, lambda file, data: np.savez(file, a=data, b=-data)))
    with la.load(f"{s3.url}/z.npz") as archive:
        assert_same(archive["b"], -DATA)


@pytest.mark.parametrize(
    "options", [{}, {"zarr_format": 2, "order": "F"}, {"shards": (200, 40)}, {"compressors": None}], ids=str
)
def test_zarr_arrays_load_and_save(s3, options):
    url, want = put(s3, "x.zarr", data := np.where(np.arange(300)[:, None] < 100, 0, DATA), **options), data + 1
    for mode in (None, "r"):
        assert_same(la.load(url, mode)[5::3, 7:], data[5::3, 7:])
        la.save(f"{s3.url}/y.zarr", la.load(url, mode) + 1, "1MiB", **CHUNKS, **options)
        np.testing.assert_array_equal(read(s3, "y.zarr"), want, strict=True)
    put(s3, "want.zarr", want, **options)
    assert [key.partition("/")[2] for key in s3.names("want.zarr")] == [key[7:] for key in s3.names("y.zarr")]


def test_text_numbers_and_nothing_in_zarr(s3):
    for data in (np.array(["a", "bc"], "T"), np.array(2.5), np.empty((0, 3)), np.arange("2020", "2025", dtype="M8[Y]")):
        la.save(url := f"{s3.url}/x.zarr", data)
        np.testing.assert_array_equal(la.load(url), data, strict=True)


@BOTH
def test_an_array_is_saved_over_its_own_source(s3, name):
    url = put(s3, name)
    la.save(url, la.load(url, "r")[::-1] + 1, 1 << 18)
    np.testing.assert_array_equal(read(s3, name), DATA[::-1] + 1)
    la.save(url, la.load(url, "r")[:5])
    np.testing.assert_array_equal(read(s3, name), DATA[:-6:-1] + 1)
    assert len(s3.names()) == (1 if name.endswith(".npy") else 1 + zarr.open_array(s3.zarr(name)).nchunks)


@pytest.mark.parametrize("name", ["x.npy", "x.zarr", "sharded.zarr"])
@pytest.mark.parametrize("change", ["rewritten", "shorter", "removed"])
def test_a_read_of_what_has_changed_raises(s3, name, change):
    options = {"shards": (100, 40)} if "sharded" in name else {}
    snapshot, held = la.load(url := put(s3, name, **options)), la.load(url, "r")
    if change == "removed":
        s3.store.delete(s3.names())
    else:
        put(s3, name, DATA + 1 if change == "rewritten" else DATA[:2], **options)
    with pytest.raises(ValueError, match=f"{name}.* has been rewritten or removed since it was loaded"):
        held[250:].eval()
    assert_same(snapshot, DATA)


def test_a_chunk_that_was_missing_stays_so(s3):
    held = la.load(put(s3, "x.zarr", DATA * 0 + 0), "r")
    put(s3, "x.zarr")
    assert_same(held, DATA * 0 + 0)


def test_bad_objects_and_calls_are_named_with_the_cause(s3):
    s3.store.put("short.npy", npy_bytes(DATA)[:-8])
    s3.store.put("text.npy", b"1,2,3,4,5,6,7,8")
    s3.store.put("notes.zarr/notes.txt", b"mine")
    s3.store.put(f"{put(s3, 'x.zarr').rpartition('/')[2]}/c/0/0", b"junk")
    for name, kind, cause in [
        ("short.npy", ValueError, "truncated"),
        ("text.npy", ValueError, "pickle"),
        ("x.zarr", ValueError, "is damaged"),
        ("missing.npy", FileNotFoundError, ""),
        ("missing.zarr", FileNotFoundError, ""),
    ]:
        for mode in (None, "r"):
            with pytest.raises(kind, match=f"{s3.url}/{name}.*{cause}"):
                la.load(f"{s3.url}/{name}", mode).eval()
    with pytest.raises(FileExistsError, match="not replaced"):
        la.save(f"{s3.url}/notes.zarr", DATA)
    with pytest.raises(OSError, match="NoSuchBucket"):
        la.save("s3://no-such-bucket/x.npy", DATA)
    with pytest.raises(ValueError, match=r"mmap_mode='r\+'"):
        la.load(f"{s3.url}/short.npy", "r+")
    with pytest.raises(ValueError, match=r"storage_options.*anon"):
        la.load(f"{s3.url}/short.npy", storage_options={"anon": True})
    with pytest.raises(OSError, match="allow_http"):
        la.load(f"{s3.url}/short.npy", storage_options={"client_options": {"allow_http": False}})
    assert s3.names("notes.zarr") == ["notes.zarr/notes.txt"]


@BOTH
@pytest.mark.parametrize("fault", [500, 503, "drop"])
def test_failed_requests_are_tried_again(s3, name, fault):
    tries = Counter()

    def each_fails_once(request):
        tries.update([key := (request.method, request.path, request.headers.get("range"))])
        return fault if tries[key] == 1 else None

    s3.fault = each_fails_once
    la.save(url := f"{s3.url}/{name}", DATA, **QUICKLY)
    la.save(url, la.load(url, "r", **QUICKLY) + 1, **QUICKLY)
    np.testing.assert_array_equal(read(s3, name), DATA + 1)


@BOTH
def test_an_answer_that_is_cut_short_is_resumed(s3, name):
    x, faults = la.load(put(s3, name), "r", **QUICKLY), iter(["cut"])
    s3.fault = lambda request: next(faults, None)
    assert_same(x, DATA)


@pytest.mark.slow
@BOTH
def test_requests_that_keep_failing_or_hang_raise_and_say_why(s3, name):
    client_options = {"allow_http": True, "timeout": "1s"}
    options = {"retry_config": BRIEFLY | {"max_retries": 1}, "client_options": client_options}
    x, is_over = la.load(put(s3, name), "r", storage_options=options), threading.Event()
    s3.fault = lambda request: 503
    with pytest.raises(OSError, match=f"503 Service Unavailable, after 1 retries: Injected: On purpose.*{name}"):
        x.eval()
    with pytest.raises(OSError, match=f"503.*{name}"):
        la.load(f"{s3.url}/{name}", storage_options=options)
    s3.fault = lambda request: is_over.wait(60) and "drop"
    with pytest.raises(TimeoutError, match=f"timed out.*{name}"):
        x.eval()
    is_over.set()
    s3.fault = lambda request: None
    assert_same(x, DATA)


def test_the_chunks_of_a_box_are_fetched_and_written_together(s3):
    x, together = la.load(put(s3, "x.zarr"), "r", **QUICKLY), threading.Barrier(6)
    s3.fault = lambda request: None if not is_chunk(request) or together.wait(60) >= 0 else 500
    la.save(f"{s3.url}/y.zarr", np.asarray(x), **CHUNKS, **QUICKLY)
    np.testing.assert_array_equal(read(s3, "y.zarr"), DATA)


@pytest.mark.slow
@pytest.mark.parametrize("is_killed", [False, True])
@pytest.mark.parametrize(("version", "exists"), [(3, False), (2, False), (3, True), (2, True)])
def test_a_save_that_ends_at_any_write_never_looks_complete(s3, version, exists, is_killed):
    """To the store, a killed process is one whose every later request is lost."""
    old, new, url = DATA[:2], DATA[:3] + 1, f"{s3.url}/x.zarr"
    options = {"chunks": (2, 40), "zarr_format": version, "attributes": {"units": "K"}}
    outcomes, writes = [], []

    def fault(request):
        writes.extend([request] * (request.method != "GET"))
        is_now = len(writes) == len(outcomes) + 1 and request is writes[-1]
        return 400 if is_now or (is_killed and len(writes) > len(outcomes)) else None

    while len(writes) >= len(outcomes):
        s3.store.delete(s3.names())
        exists and put(s3, "x.zarr", old, chunks=(1, 20), zarr_format=version)
        writes.clear()
        s3.fault, failure = fault, None
        try:
            la.save(url, new, **options)
        except OSError as error:
            failure = error
        s3.fault = lambda request: None
        try:
            got = read(s3, "x.zarr")
            outcomes.append("old" if np.array_equal(got, old) else "new")
            if outcomes[-1] == "new":
                np.testing.assert_array_equal(got, new)
                assert zarr.open_array(s3.zarr("x.zarr")).attrs["units"] == "K"
        except FileNotFoundError:
            outcomes.append("none")
            with pytest.raises((ValueError, FileNotFoundError)) as raised:
                la.load(url)
            if exists:
                assert_same(la.load(str(raised.value).partition("whole at ")[2]), new)
        assert failure or outcomes[-1] == "new"
        if failure and not is_killed and not hasattr(failure, "__notes__"):  # which say that the new values are kept
            assert not any("saving" in key for key in s3.names()) and bool(s3.names()) == exists
        if is_killed:
            la.save(url, DATA[:1], zarr_format=3)
            assert s3.names() == ["x.zarr/c/0/0", "x.zarr/zarr.json"]
    assert set(outcomes) == {"none", "new"} | ({"old"} if exists else set())


@BOTH
def test_what_was_there_survives_a_failed_computation(s3, name):
    url, x = put(s3, name), la.load(put(s3, "in.zarr"), "r")
    keys, s3.fault = s3.names(), lambda request: 403 if request.path.endswith("in.zarr/c/2/0") else None
    with pytest.raises(PermissionError, match=r"in\.zarr/c/2/0"):
        la.save(url, x + 1, 1 << 18)
    np.testing.assert_array_equal(read(s3, name), DATA)
    assert s3.names() == keys


@pytest.mark.parametrize("exists", [False, True])
def test_two_saves_at_once_leave_no_mixture(s3, exists):
    url, is_first = put(s3, "x.zarr") if exists else f"{s3.url}/x.zarr", threading.Lock()

    def overtake(request):
        if request.method == "PUT" and is_chunk(request) and is_first.acquire(blocking=False):
            la.save(url, DATA + 2, **CHUNKS)

    s3.fault = overtake
    with pytest.raises(OSError, match="another save"):
        la.save(url, DATA + 1, **CHUNKS)
    if exists:
        np.testing.assert_array_equal(read(s3, "x.zarr"), DATA + 2)
    else:
        with pytest.raises(ValueError, match="cut short"):
            la.load(url)


@pytest.mark.slow
@pytest.mark.parametrize("version", [2, 3])
def test_variables_of_xarrays_stores(s3, version):
    def opened():
        store = xarray.open_zarr(s3.zarr("d.zarr"), consolidated=True, chunks=None).load()
        xarray.testing.assert_identical(store, xarray.open_zarr(s3.zarr("d.zarr"), consolidated=False, chunks=None))
        return store

    url, data = f"{s3.url}/d.zarr", DATA[:4, :3]
    labelled = xarray.DataArray(data, {"t": [1, 2, 3, 4]}, ("t", "y"), "v", {"units": "K"})
    for values in (labelled * 0, labelled.copy(data=la.from_array(data))):
        la.save(url, values, zarr_format=version)
    xarray.testing.assert_identical(opened().v, labelled)
    la.save(f"{url}/v", la.load(url, "r").astype("f4") + 1)
    la.save(f"{url}/w", labelled.assign_coords(y=[7, 8, 9]))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda k: la.save(f"{url}/n{k}", data + k), range(3)))
    with pytest.raises(ValueError, match="'t' has other values"):
        la.save(f"{url}/late", labelled.assign_coords(t=[4, 3, 2, 1]))
    with pytest.raises(FileExistsError, match="add a variable's name"):
        la.save(url, labelled)
    store = opened()
    assert (store.v.dtype, store.v.attrs, store.n2.dims, list(store.y)) == ("f4", {"units": "K"}, ("t", "y"), [7, 8, 9])
    assert {name: float((store[name] - data).mean()) for name in store} == {"v": 1, "w": 0, "n0": 0, "n1": 1, "n2": 2}


def test_options_come_from_the_call_or_the_url(s3, monkeypatch):
    url = put(s3, "x.npy")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-right-one")
    with pytest.raises(PermissionError, match="SignatureDoesNotMatch"):
        la.load(url)
    for options in (CREDENTIALS, {s3.url: CREDENTIALS, f"{s3.url}/x": {"secret_access_key": "wrong"}}):
        assert_same(la.load(url, storage_options=options), DATA)
    assert_same(la.load(url.replace("//", f"//{KEY}:{SECRET}@")), DATA)
    with pytest.raises(PermissionError, match="AccessDenied"):
        la.load(url, storage_options={"skip_signature": True})
    assert "authorization" not in s3.requests[-1].headers


@pytest.mark.parametrize("fault", [400, 403, 404, 500, "drop"])
def test_no_error_shows_credentials(s3, fault, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "dummy-session")
    s3.fault = lambda request: fault
    web = s3.endpoint.replace("//", f"//{KEY}:{SECRET}@") + "/x.npy?signature=dummy-signed"
    url = s3.url.replace("//", f"//{KEY}:{SECRET}@")
    for call in (
        lambda: la.load(f"{url}/x.zarr", **QUICKLY),
        lambda: la.load(web, **QUICKLY),
        lambda: la.save(f"{url}/x.npy", DATA, **QUICKLY),
        lambda: la.save(f"{url}/x.zarr", DATA, **QUICKLY),
        lambda: la.save(web, DATA),
        lambda: la.load(f"{url}/x.npy?token=dummy-token"),
        lambda: la.load(f"{url}/x.npy", storage_options={"skip_signature": SECRET}),
    ):
        with pytest.raises((OSError, ValueError)) as raised:
            call()
        error = raised.value
        while error:
            assert "dummy" not in "".join(traceback.format_exception_only(error)) + repr(error)
            error = error.__context__


def test_no_plan_profile_or_report_shows_credentials(s3):
    put(s3, "x.zarr")
    prefix = s3.store.prefix
    with la.profile() as profile:
        x = la.load(f"s3://dummy-access-id:dummy/Secret+0123456789@tests/{prefix}/x.zarr", "r") + 1
        y = la.load(f"{s3.url}/x.zarr", "r", storage_options={"access_key_id": "dummy-access-id"}) + x
        shown = [str(la.plan(y)), str(paths.place("", f"s3://{KEY}:{SECRET}@b/x"))]
        shown.append(la.viz.report(y).read_text())
        y.eval()
    shown.append(str(profile))
    assert "***@tests" in shown[-2]
    assert not any("dummy" in text for text in shown)


def test_what_is_taken_for_credentials():
    for text, want in {
        'load("s3://a:b/c@d@bucket/x@y.npy")': 'load("s3://***@bucket/x@y.npy")',
        "https://token@host:80/x?sig=1&b=2 and http://host:80/a@b": "https://***@host:80/x?*** and http://host:80/a@b",
        "f(token='a', region='b', o={'sas_key': \"c\"})": "f(token='***', region='b', o={'sas_key': \"***\"})",
        "s3://bucket/day?/year=2020/x?.npy": "s3://bucket/day?/year=2020/x?.npy",
    }.items():
        assert redacted(text) == want
    for url, want in {
        "abfs://box@account.dfs.core.windows.net/x?sv=1&sig=2": "abfs://box@account.dfs.core.windows.net/x",
        "s3://a:b/c@d@bucket//x@y/": "s3://bucket/x@y",
        "https://token@host:80/a%20b@c?sig=1": "https://host:80/a b@c",
    }.items():
        assert str(paths.place("load", url)) == want


def test_a_web_server_and_file_urls_are_read(s3, tmp_path):
    class Files(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            seen.append((self.path, self.headers["Authorization"]))

    la.save({(tmp_path / "a b.npy").as_uri(): DATA, "x.zarr": DATA}, **CHUNKS)
    assert_same(la.load((tmp_path / "a b.npy").as_uri()), DATA)
    with ThreadingHTTPServer((HOST, 0), functools.partial(Files, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url, seen = f"http://me:pw@{HOST}:{server.server_port}", []
        assert_same(la.load(f"{url}/a%20b.npy?sig=1"), DATA)
        assert seen == [("/a%20b.npy?sig=1", "Basic bWU6cHc=")]
        x = la.load(f"{url}/x.zarr", "r")
        assert_same(x[:150], DATA[:150])
        for name, skipped in [("a%20b.npy", ["a b"]), ("x.zarr", [])]:
            runs = [la.Pipeline(abs).run(f"{url}/{name}", "out") for _ in range(2)]
            assert (len(runs[0].done), runs[1].skipped, runs[1].failed) == (1, skipped, {})
        os.utime("x.zarr/c/0/0", (5, 5))
        with pytest.raises(ValueError, match="rewritten"):
            x[:50].eval()
        server.shutdown()


def test_a_forked_process_is_refused_and_does_not_hang(s3, python):
    script = f"""
        import os, warnings
        warnings.simplefilter("ignore")
        x = la.load({put(s3, "x.npy")!r}, "r")
        if not os.fork():
            try:
                x.eval()
            except RuntimeError as error:
                print("spawn" in str(error), flush=True)
            os._exit(0)
        os.wait()
    """
    assert output_of(python(script)) == ["True"]


@pytest.mark.slow
def test_workers_read_and_write_with_the_calls_credentials(s3, monkeypatch):
    from distributed import Client

    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-right-one")
    options, url = {"storage_options": CREDENTIALS}, put(s3, "x.zarr")
    x = la.load(url, "r", **options) + la.load(put(s3, "x.npy"), "r", **options)
    with Client(n_workers=2, threads_per_worker=1, host=HOST, dashboard_address=None) as client:
        la.save(url, x, 1 << 18, client, **options)
        x = la.load(f"{s3.url}/x.npy", "r", **options)
        la.save([f"{s3.url}/x.npy", f"{s3.url}/number.npy"], [x.T + 1, x.sum()], 1 << 18, client, **options)
    np.testing.assert_array_equal(read(s3, "x.zarr"), DATA * 2)
    assert s3.read("x.npy") == npy_bytes(DATA.T + 1)
    assert read(s3, "number.npy") == DATA.sum()
    assert not any(".lazyarr" in name for name in s3.names())


def test_pieces_of_any_shape_are_joined_into_one_npy_file(s3, monkeypatch):
    data, url = sample((7, 8, 9)), paths.place("", s3.url)
    sink = npy_parts.NpyParts(url / "pieces", data.shape, data.dtype, False)
    *boxes, last = [*tiles(data.shape, (4, 5, 6))]
    for box in [*boxes, (range(2), range(5), range(6))]:  # as of a task that ran twice, once by halves
        sink.write(box, data[slices(box)].copy())
    with pytest.raises(ValueError, match="lacks a piece"):
        sink.join(url / "x.npy")
    assert "x.npy" not in s3.names()
    sink.write(last, data[slices(last)].copy())
    for nbytes in (1500, 250, 64):
        monkeypatch.setattr(npy_parts, "PART_BYTES", nbytes)
        sink.join(url / "x.npy")
        assert s3.read("x.npy") == npy_bytes(data)


@pytest.mark.parametrize("is_remote", [False, True])
def test_scratch_room(request, is_remote, tmp_path):
    s3 = request.getfixturevalue("s3") if is_remote else None
    scratch, other = (scratch_at(s3.url if s3 else tmp_path) for _ in range(2))
    data = np.random.default_rng(0).integers(0, 256, 5_000_000, "u1")
    other.put(0, data[:9][::-1].copy())
    pickle.loads(pickle.dumps(scratch)).put(0, data)
    scratch.put(len(data), data[7:100])
    spans = [(0, 900_000, 4_100_000), (0, 10, 5), (len(data), 3, 90), (0, 12, 100), (0, 4_999_999, 1)]
    scratch.get(parts := [(address, start, np.empty(size, "u1")) for address, start, size in spans])
    for address, start, out in parts:
        np.testing.assert_array_equal(out, data[start + 7 * bool(address) :][: len(out)])
    with pytest.raises(ValueError, match="truncated"):
        other.get([(0, 5, np.empty(5, "u1"))])
    scratch.close()
    other.get([(0, 0, out := np.empty(9, "u1"))])
    other.close()
    assert (out[0], scratch.is_remote) == (data[8], is_remote)
    assert not (s3.names() if s3 else os.listdir(tmp_path))
