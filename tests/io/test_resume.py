"""An output is skipped only if running again would give the same bytes. The oracle is a run that starts afresh."""

import functools
import hashlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import scipy.ndimage
from support import counting, output_of, sample

import lazyarr as la
from lazyarr.io.batch import observing

NAMES = ["a", "b", "c"]
DATA = {name: sample((6, 5), seed=seed) for seed, name in enumerate(NAMES)}
SHOW = ["cmd", "/c", "type"] if sys.platform == "win32" else ["cat"]
STORED = Path(__file__).with_name("stored")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    for name, data in DATA.items():
        np.save(f"in/{name}.npy", data)


def outputs(home="out"):
    return {path.stem: np.load(path) for path in Path(home).glob("*.npy")}


def redone(f, **options):
    summary = la.Pipeline(f).run("in", "out", on_error="stop", **options)
    return "".join(sorted(summary.done))


def put_h5(path, number):
    with h5py.File(path, "w") as file:
        file["n"] = number


def get_h5(path):
    with h5py.File(path) as file:
        return file["n"][()]


def get_netcdf(path):
    with netCDF4.Dataset(path) as file:
        return float(file["n"][...])


def put_sqlite(path, number):
    with closing(sqlite3.connect(path)) as base:
        base.execute(f"pragma user_version = {number}")


def get_sqlite(path):
    with closing(sqlite3.connect(path)) as base:
        return base.execute("pragma user_version").fetchone()[0]


def get_in_a_thread(path):
    found = []
    thread = threading.Thread(target=lambda: found.append(int(Path(path).read_text())))
    thread.start()
    thread.join()
    return found[0]


def get_or_one(path):
    try:
        return int(Path(path).read_text())
    except FileNotFoundError:
        return 1


def put_text(path, number):
    Path(path).write_text(str(number))


def put_after_the_first(path, number):
    number > 1 and put_text(path, number)


def put_files(path, number):
    Path(path).mkdir(exist_ok=True)
    Path(path, str(number)).touch()


# A way to store a number, one to fetch it, and whether lazyarr can tell what that reads.
ROUTES = {
    "numpy": (lambda path, n: np.save(path + ".npy", [n]), lambda path: np.load(path + ".npy")[0], True),
    "la.load": (lambda path, n: la.save(path + ".zarr", [n]), lambda path: la.load(path + ".zarr", "r")[0], True),
    "fromfile": (lambda path, n: np.array(n).tofile(path), lambda path: np.fromfile(path, int)[0], True),
    "a thread": (put_text, get_in_a_thread, True),
    "a missing file": (put_after_the_first, get_or_one, True),
    "a listing": (put_files, lambda path: len(os.listdir(path)), True),
    "exists": (put_after_the_first, lambda path: 1 + os.path.exists(path), False),
    "h5py": (put_h5, get_h5, False),
    "netCDF4": (put_h5, get_netcdf, False),
    "sqlite": (put_sqlite, get_sqlite, False),
    "a process": (put_text, lambda path: int(subprocess.check_output([*SHOW, path])), False),
}


@pytest.mark.slow
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("role", ["graph", "code", "apply", "reader", "writer"])
def test_a_file_that_is_read_by_any_route_counts(route, role):
    put, get, is_seen = ROUTES[route]
    f, options = {
        "graph": (lambda x, name: x * get(f"gain_{name}"), {}),
        "code": (lambda x, name: scipy.ndimage.shift(x, 0, order=0) * get(f"gain_{name}"), {}),
        "apply": (lambda x, name: la.apply(lambda a: a * np.asarray(get(f"gain_{name}")), x), {}),
        "reader": (lambda x: x, {"reader": lambda path: np.load(path) * get(f"gain_{path.stem}")}),
        "writer": (lambda x: x, {"writer": lambda path, x: np.save(path, x * get(f"gain_{path.stem}"))}),
    }[role]
    for name in NAMES:
        put(f"gain_{name}", 1)
    f(la.ones(2), "a") if role in ("graph", "code") else get("gain_a")  # so that all imports are over
    assert redone(f, **options) == "abc"
    can_skip = is_seen or role in ("graph", "reader")
    assert redone(f, **options) == ("" if can_skip else "abc")
    put("gain_b", 2)
    assert "b" in redone(f, **options)
    np.testing.assert_equal(outputs(), DATA | {"b": DATA["b"] * 2})


@pytest.mark.slow
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("role", ["graph", "code", "writer", "combine"])
def test_where_no_reads_are_counted_only_plain_code_is_trusted(route, role, monkeypatch):
    """As on Windows and macOS."""
    monkeypatch.setattr(observing, "COUNTS_READS", False)
    put, get, _ = ROUTES[route]

    def skips_and_total():
        if role == "combine":
            pipeline = la.Pipeline(la.positive)
            total = pipeline.reduce("in", lambda so_far, x: so_far + x * get("gain"), initial=0, state="state.npz")
            return len(pipeline.summary.skipped), total
        f, options = {
            "graph": (lambda x: x * get("gain"), {}),
            "code": (lambda x: x * get("gain") if x.max() < 99 else x, {}),
            "writer": (la.positive, {"writer": lambda path, x: np.save(path, x * get("gain"))}),
        }[role]
        return 3 - len(redone(f, **options)), sum(outputs().values())

    put("gain", 1)
    get("gain")
    can_skip = role == "graph" or route in ("numpy", "la.load", "fromfile", "a missing file")
    assert [skips_and_total()[0] for _ in range(2)] == [0, 3 * can_skip]
    put("gain", 2)
    np.testing.assert_equal(skips_and_total(), (0, 2 * sum(DATA.values())))


def test_nor_is_plain_code_that_a_reader_hands_a_librarys_object(monkeypatch):
    monkeypatch.setattr(observing, "COUNTS_READS", False)
    for reader, again in [(lambda path: Path(path.name), ""), (lambda path: Fraction(len(path.name)), "abc")]:
        assert [redone(lambda x: np.full(2, len(str(x))), reader=reader) for _ in range(2)] == ["abc", again]


def test_only_the_item_whose_own_file_changed_is_redone():
    def f(x, name):
        return scipy.ndimage.shift(x, 0, order=0) - np.load("dark.npy") * np.load(f"{name}.gain.npy")

    for name in ["dark", *(f"{name}.gain" for name in NAMES)]:
        np.save(f"{name}.npy", np.ones(5))
    assert [redone(f), redone(f)] == ["abc", ""]
    times = [path.stat().st_ctime_ns for path in sorted(Path("out").glob("*.npy"))]
    assert not redone(f) and times == [path.stat().st_ctime_ns for path in sorted(Path("out").glob("*.npy"))]
    np.save("c.gain.npy", np.zeros(5))
    assert redone(f) == "c"
    np.save("dark.npy", np.full(5, 3.0))
    assert redone(f) == "abc"
    np.testing.assert_equal(outputs(), {name: x - 3 * (name != "c") for name, x in DATA.items()})


def test_a_cached_file_counts_for_the_items_that_did_not_read_it():
    dark = functools.cache(lambda: np.load("dark.npy"))
    for level in (0, 1):
        np.save("dark.npy", [level])
        dark.cache_clear()
        assert redone(lambda x, name: np.asarray(x) - dark() * (name == "c")) == "abc"
    np.testing.assert_equal(outputs(), DATA | {"c": DATA["c"] - 1})


def test_the_environment_counts(monkeypatch):
    def f(x, name):
        return np.asarray(x) * int(os.environ.get(f"GAIN_{name}", 1))

    assert [redone(f), redone(f)] == ["abc", ""]
    monkeypatch.setenv("UNRELATED", "1")
    assert redone(f) == ""
    monkeypatch.setenv("GAIN_c", "2")
    assert "c" in redone(f)
    np.testing.assert_equal(outputs()["c"], DATA["c"] * 2)


def test_recomputing_one_item_finds_what_nothing_else_sees(monkeypatch):
    def f(x):
        return np.asarray(x) * int(sys.argv[-1])

    for gain, done in [(1, "abc"), (1, ""), (2, "abc"), (2, "")]:
        monkeypatch.setattr(sys, "argv", [str(gain)])
        assert redone(f) == done
        np.testing.assert_equal(outputs(), {name: x * gain for name, x in DATA.items()})
        total = la.Pipeline(f).reduce("in", np.add, state="state.npz")
        np.testing.assert_equal(total, sum(DATA.values()) * gain)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems give a mapped file its time later")
def test_an_input_that_changes_through_an_open_map_is_redone():
    mapped = np.load("in/b.npy", "r+")
    for number in (1, 2):
        mapped[...] = number
        assert "b" in redone(lambda x: x + 1)
        assert (outputs()["b"] == number + 1).all()


def test_a_plain_graph_is_skipped_without_computing_anything():
    assert redone(lambda x: x + 1) == "abc"
    with counting() as counts:
        assert redone(lambda x: x + 1) == ""
    assert not counts.kernels_launched
    assert la.Pipeline(lambda x: x + 1, device="numpy").run("in", "out").done == NAMES


def test_an_edit_of_a_library_counts_though_its_version_stays(python):
    (home := Path("site-packages")).mkdir()
    (home / "outer.py").write_text("import inner\n__version__ = '1'\ndef g(x, name): return inner.h(x, name)")
    script = """
        import outer
        print(len(la.Pipeline(lambda x, name: outer.g(np.asarray(x), name)).run("in", "out").done))
    """
    for gain, done in [(1, "3"), (1, "0"), (2, "3")]:
        (home / "inner.py").write_text(f"def h(x, name): return x * ({gain} if name == 'c' else 1)")
        assert output_of(python(script, PYTHONPATH=str(home), PYTHONDONTWRITEBYTECODE="1")) == [done]
    np.testing.assert_equal(outputs()["c"], DATA["c"] * 2)


def counter(start):
    count = start

    def f(x):
        nonlocal count
        count += 1
        return x + count

    return f


def running_total(start):
    total = np.full(5, float(start))
    return lambda x: np.add(total, np.asarray(x)[0], out=total).copy()


def against_the_first(start):
    first = {}
    return lambda x: x - first.setdefault("frame", x) + start


def with_noise(start, xp=np, looks=False):
    rng = xp.random.default_rng(start)
    return lambda x: (np.asarray(x) if looks else x) + rng.random(x.shape)


def with_global_noise(start):
    np.random.seed(start)
    return lambda x: np.asarray(x) + np.random.random(x.shape)


@pytest.mark.slow
@pytest.mark.parametrize(
    "made",
    [
        counter,
        running_total,
        against_the_first,
        with_noise,
        functools.partial(with_noise, xp=la),
        functools.partial(with_noise, looks=True),
        with_global_noise,
    ],
)
def test_code_with_a_state_gives_what_a_fresh_run_would(made):
    def check(start):
        redone(made(start))
        la.Pipeline(made(start)).run("in", "fresh", resume=False)
        np.testing.assert_equal(outputs(), outputs("fresh"))
        got = la.Pipeline(made(start)).reduce("in", np.add, state="state.npz")
        np.testing.assert_allclose(got, sum(outputs("fresh").values()), atol=1e-12)

    redone(lambda x: x + 1)
    for change in (
        lambda: None,
        lambda: None,
        lambda: np.save("in/b.npy", DATA["b"] + 1),
        lambda: np.save("in/a.npy", DATA["a"] + 1),
        lambda: os.remove("out/c.npy"),
        lambda: np.save("in/d.npy", DATA["a"]),
        lambda: np.save("in/bb.npy", DATA["a"]),
        lambda: os.remove("out/a.npy"),
    ):
        change()
        check(0)
    check(1)


@pytest.mark.parametrize("looks", [False, True])
def test_a_log_or_a_cache_does_not_stop_skipping(looks):
    def made():
        seen, cache = [], {}

        def f(x, name):
            seen.append(name)
            if not cache:
                cache["table"] = np.arange(5.0)
            return (np.asarray(x) if looks else x) + cache["table"]

        return f

    assert [redone(made()), redone(made())] == ["abc", ""]


def test_outputs_that_are_out_of_date_are_named_and_kept():
    la.Pipeline(lambda x: {"p": x, "q": x}).run("in", "out")
    Path("in/c.npy").write_text("bad")
    for _ in range(2):
        summary = la.Pipeline(lambda x: {"p": x}).run("in", "out")
        stale = sorted(Path(path).relative_to(Path("out").absolute()).as_posix() for path in summary.stale)
        assert stale == ["p/c.npy", "q/a.npy", "q/b.npy", "q/c.npy"]
        assert "4 stale outputs" in repr(summary)
    assert len(list(Path("out").rglob("*.npy"))) == 6


@pytest.mark.parametrize("state", [None, "state.npz"])
def test_reduce_raises_for_a_bad_input_and_a_later_call_finishes(state):
    pipeline, whole = la.Pipeline(lambda x: x * 2), Path("in/c.npy").read_bytes()
    Path("in/c.npy").write_bytes(whole[:-9])
    for _ in range(2):
        with pytest.raises(ValueError, match=r"c\.npy: it is truncated"):
            pipeline.reduce("in", np.add, state=state)
    partial = pipeline.reduce("in", np.add, state="partial.npz", on_error="continue")
    np.testing.assert_equal(partial, (DATA["a"] + DATA["b"]) * 2)
    with pytest.raises(ValueError, match="truncated"):
        pipeline.reduce("in", np.add, state="partial.npz")
    Path("in/c.npy").write_bytes(whole)
    np.testing.assert_equal(pipeline.reduce("in", np.add, state=state), sum(DATA.values()) * 2)
    assert (pipeline.summary.skipped, pipeline.summary.done) == (["a", "b"], ["c"])


def test_a_file_that_combine_reads_counts():
    for weight in (1, 2):
        np.save("weight.npy", weight)
        total = la.Pipeline(abs).reduce("in", lambda a, b: a + b * np.load("weight.npy"), initial=0, state="state.npz")
        np.testing.assert_equal(total, sum(map(abs, DATA.values())) * weight)


# What the release ae85204 stored, for `x * 2 + 1` of these inputs in the folder /data.

OLD_INPUTS = {name: np.arange(6.0).reshape(2, 3) + number for number, name in enumerate(NAMES)}


def moved_here(entry):
    """With the paths and times of the files in this folder, digested as that release did."""

    def stamp(path):
        status = os.stat(path)
        facts = [(".", status.st_size, status.st_mtime_ns, status.st_ctime_ns)]
        return hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]

    if "name" not in entry:
        return entry
    paths = [os.path.realpath(path.removeprefix("/data/")) for path in entry["inputs"]]
    outputs = {name: stamp(f"out/{name}") for name in entry["outputs"]}
    return entry | {"inputs": {path: stamp(path) for path in paths}, "outputs": outputs}


@pytest.fixture
def released():
    Path("out").mkdir()
    for name, data in OLD_INPUTS.items():
        np.save(f"in/{name}.npy", data)
        np.save(f"out/{name}.npy", data * 2 + 1)
    lines = (STORED / "record-ae85204.jsonl").read_text().splitlines()
    Path("out/.lazyarr-record.jsonl").write_text("".join(json.dumps(moved_here(json.loads(x))) + "\n" for x in lines))
    with np.load(STORED / "state-ae85204.npz") as archive:
        members = dict(archive)
    header = json.loads(members.pop("header").tobytes())
    header["entries"] = list(map(moved_here, header["entries"]))
    np.savez("state.npz", header=np.frombuffer(json.dumps(header).encode(), "uint8"), **members)
    shutil.copy("in/a.npy", "in/d.npy")


@pytest.mark.parametrize(("gain", "skipped"), [(2, NAMES), (3, [])])
def test_a_record_and_a_state_of_the_release_are_resumed(released, gain, skipped):
    pipeline = la.Pipeline(lambda x: x * gain + 1)
    want = {name: x * gain + 1 for name, x in (OLD_INPUTS | {"d": OLD_INPUTS["a"]}).items()}
    assert pipeline.run("in", "out").skipped == skipped
    np.testing.assert_equal(outputs(), want)
    np.testing.assert_equal(pipeline.reduce("in", np.add, state="state.npz"), sum(want.values()))
    assert pipeline.summary.skipped == skipped


@pytest.mark.parametrize("limit", [None, 4])
@pytest.mark.parametrize(("route", "is_warm"), [("h5py", False), ("h5py", True), ("numpy", True)])
def test_a_cached_table_counts_for_an_item_that_is_not_the_check(route, is_warm, limit):
    put, get, _ = ROUTES[route]

    def made():
        table = functools.lru_cache(limit)(lambda: {"gains": get("gains")})
        is_warm and table()
        return lambda x, name: np.asarray(x) * table()["gains"][NAMES.index(name)]

    put("gains", [1, 1, 1])
    assert [redone(made()), redone(made())] == ["abc", "" if is_warm else "abc"]
    put("gains", [1, 1, 2])
    redone(made())
    np.testing.assert_equal(outputs(), DATA | {"c": DATA["c"] * 2})


def test_a_module_that_is_imported_by_a_computed_name_counts(python):
    script = """
        import importlib
        f = lambda x, name: np.asarray(x) * importlib.import_module("gain_" + name).GAIN
        print(*la.Pipeline(f).run("in", "out").done)
    """
    for name in NAMES:
        Path(f"gain_{name}.py").write_text("GAIN = 1")
    assert [output_of(python(script)), output_of(python(script))] == [NAMES, []]
    Path("gain_c.py").write_text("GAIN = 2.0")
    assert output_of(python(script)) == ["c"]
    np.testing.assert_equal(outputs(), DATA | {"c": DATA["c"] * 2})


@pytest.mark.slow
@pytest.mark.parametrize(
    "setup",
    [
        "f, writer = lambda x: x * 2, lambda path, x: np.savez_compressed(path, v=x)",
        "import xarray; f, writer = abs, lambda path, x: xarray.DataArray(x).to_netcdf(path)",
        "import scipy; f, writer = lambda x: scipy.ndimage.gaussian_filter(np.asarray(x), 1), None",
    ],
    ids=["savez", "xarray", "scipy"],
)
def test_what_a_library_does_on_its_first_call_does_not_stop_skipping(python, setup):
    script = f"{setup}\nprint(*la.Pipeline(f).run('in', 'out', writer=writer).done)"
    assert output_of(python(script)) == NAMES
    Path("notes.txt").touch()
    assert output_of(python(script)) == []


def test_a_file_that_a_failed_item_cached_counts():
    def run():
        table = functools.cache(lambda: np.load("gains.npy"))
        return la.Pipeline(lambda x, name: table()[NAMES.index(name)] * np.asarray(x)[5]).run("in", "out")

    np.save("in/a.npy", DATA["a"][:1])
    np.save("gains.npy", [1, 1, 1])
    assert [run().done, run().done] == [["b", "c"], []]
    np.save("gains.npy", [1, 1, 2])
    run()
    np.testing.assert_equal(outputs(), {"b": DATA["b"][5], "c": DATA["c"][5] * 2})


@pytest.mark.parametrize("load", [np.load, la.load])
def test_a_link_that_points_to_another_file_counts(load):
    def f(x, name):
        return np.asarray(x) * float(load("gains.npy")[NAMES.index(name)])

    np.save("old.npy", [1, 1, 1])
    np.save("new.npy", [1, 1, 2])
    os.symlink("old.npy", "gains.npy")
    assert [redone(f), redone(f)] == ["abc", ""]
    os.remove("gains.npy")
    os.symlink("new.npy", "gains.npy")
    redone(f)
    np.testing.assert_equal(outputs(), DATA | {"c": DATA["c"] * 2})


HOLDERS = {
    "attribute of a dict": ("class Table(dict): pass\nheld = Table(); held.rest = gain", "held.rest(name)"),
    "default of a dict": ("held = collections.defaultdict(lambda: gain)", "held.copy()[0](name)"),
    "deque": ("held = collections.deque([gain])", "held[0](name)"),
    "array of objects": ("held = numpy.array([gain])", "held[0](name)"),
    "library's object": ("held = collections.ChainMap({0: gain})", "held[0](name)"),
    "method that a library calls": (
        "class Table:\n    def keys(self): return [gain('b')]\n    def __getitem__(self, key): pass\n"
        "held = collections.ChainMap(Table())",
        "(1 if name == 'a' else max(dict(held.maps[0])))",
    ),
    "set that leads back to itself": ("def again(name): return held and gain(name)\nheld = {again}", "max(held)(name)"),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_function_counts_whatever_holds_it(holder, monkeypatch):
    """The first item, which is computed again as a check, does not show the edit."""

    def job(gain):
        setup, use = HOLDERS[holder]
        module = type(sys)("job_with_a_holder")
        monkeypatch.setitem(sys.modules, module.__name__, module)
        source = f"import collections, numpy\ndef gain(name): return 1 if name == 'a' else {gain}\n{setup}\n"
        exec(source + f"def f(x, name): return x * float(x[0, 0]) * {use}", vars(module))
        return module.f

    assert redone(job(2)) == "abc"
    assert redone(job(2)) == "" or not observing.COUNTS_READS
    assert redone(job(3)) == "abc"
    np.testing.assert_array_equal(outputs()["b"], DATA["b"] * float(DATA["b"][0, 0]) * 3)


def test_an_object_whose_pickle_has_a_new_function_each_time_is_not_trusted():
    class Table(Fraction):
        def __reduce__(self):
            return Fraction, (lambda: 2,)

    table = Table(2)
    assert [redone(lambda x: x * float(x[0, 0]) * table.numerator) for _ in range(2)] == ["abc", "abc"]
