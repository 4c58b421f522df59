"""`Pipeline`, alone and on a cluster, and the command line."""

import itertools
import json
import os
import signal
import subprocess
import sys
import threading
import time
from functools import partialmethod
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import psutil
import pytest
import zarr
from support import counting, output_of, sample

import lazyarr as la
from lazyarr import cli
from lazyarr.io.batch.observing import COUNTS_READS

GAIN = 2
JOURNAL = ".lazyarr-record.jsonl"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def inputs(*names, shape=(6, 5)):
    arrays = {name: sample(shape, seed=seed) for seed, name in enumerate(names)}
    for name, data in arrays.items():
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        np.save(f"in/{name}.npy", data)
    return arrays


def outputs(home="out"):
    return {path.relative_to(home).with_suffix("").as_posix(): np.load(path) for path in Path(home).rglob("*.npy")}


def assert_outputs(want, home="out"):
    np.testing.assert_equal(outputs(home), want)


def gained(x):
    return x * GAIN


# Batches.


def test_map_keeps_order_over_a_refilled_buffer_of_changing_size():
    buffer, children = np.empty((9, 4)), psutil.Process().children()

    def batches():
        for count in range(30):
            buffer[...] = count
            yield buffer[: 1 + count % 9]

    for count, result in enumerate(la.Pipeline(lambda x, add: x.sum(1) + add, {"add": 1}).map(batches())):
        assert type(result) is np.ndarray
        assert result.tolist() == [4 * count + 1] * (1 + count % 9)
    assert count == 29
    assert psutil.Process().children() == children


def test_map_works_ahead_by_a_bounded_amount_and_stops_when_closed():
    taken, threads = [], threading.active_count()
    results = la.Pipeline(lambda x, y: {"s": x + y}).map((la.ones(2), taken.append(k) or k) for k in range(10**9))
    assert next(results)["s"].evaluated
    deadline = time.monotonic() + 30
    while len(taken) < 3 and time.monotonic() < deadline:
        time.sleep(0.01)
    time.sleep(0.2)
    assert 3 <= len(taken) <= 6
    results.close()
    while any("prefetch" in each.name for each in threading.enumerate()) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert threading.active_count() <= threads + 2
    assert len(taken) <= 8


def test_map_raises_at_the_bad_batch():
    results = la.Pipeline(lambda x: x.reshape(2)).map([np.ones(2), np.ones(3)])
    assert next(results).tolist() == [1, 1]
    with pytest.raises(ValueError, match="reshape"):
        next(results)


# Files.


def test_run_mirrors_subfolders_and_reads_npy_zarr_and_images(any_kernels):
    want = inputs("a", "é [1] b.c", "deep/er/a")
    want["z"], want["deep/i"] = sample((6, 5)), sample((6, 5)).astype("uint8")
    zarr.create_array("in/z.zarr", data=want["z"])
    iio.imwrite("in/deep/i.png", want["deep/i"])
    with counting() as counts:
        summary = la.Pipeline(gained).run("in", "out")
    assert (sorted(summary.done), summary.skipped, summary.failed) == (sorted(want), [], {})
    assert_outputs({name: data * 2 for name, data in want.items()})
    assert counts.kernels_launched == 5
    assert la.Pipeline(gained).run("in/**/*.npy", "out").skipped == ["a", "deep/er/a", "é [1] b.c"]


def test_a_folder_may_have_brackets_and_hold_the_output():
    want = inputs("[2024]/a", "[2024]/b")
    for _ in range(2):
        la.Pipeline(gained).run("in/[2024]/**/*.npy", "in/[2024]/out")
        assert_outputs({name[-1]: data * 2 for name, data in want.items()}, "in/[2024]/out")


@pytest.mark.parametrize(
    "paired",
    [
        ("in/img_*.npy", "in/masks/*_m.npy"),
        {"mask": "in/masks/*_m.npy", "x": "in/img_*.npy"},
        [(f"in/img_{k}.npy", f"in/masks/{k}_m.npy") for k in (1, 10)],
    ],
)
def test_pairs_a_dict_result_the_name_and_params(paired):
    data = inputs("img_1", "img_10", "masks/1_m", "masks/10_m")

    def f(x, mask, name, flat):
        flat += 1
        return {"masked": x * mask + flat, "length": len(name)}

    la.Pipeline(f).run(paired, "out", params={"flat": np.ones(5)})
    names = {k: f"{k}_m" if isinstance(paired, dict) else f"img_{k}" for k in (1, 10)}
    want = {f"masked/{name}": data[f"img_{k}"] * data[f"masks/{k}_m"] + 2 for k, name in names.items()}
    assert_outputs(want | {f"length/{name}": len(name) for name in names.values()})


def test_a_reader_a_writer_and_other_suffixes():
    Path("in").mkdir()
    np.savetxt("in/a.txt", data := abs(sample((6, 5))))
    read = []

    def reader(path):
        read.append(path)
        return np.loadtxt(path)

    def run(**options):
        return la.Pipeline(lambda x: x.astype("uint8")).run("in/*.txt", "out", reader=reader, **options)

    for _ in range(3):
        run(writer=lambda path, x: np.savetxt(path.with_suffix(".csv"), x))
    assert len(read) == 3  # each later run checks one item
    assert run(suffix=".png").done == run(suffix=".zarr").done == ["a"]
    for got in (np.loadtxt("out/a.csv"), iio.imread("out/a.png"), zarr.open_array("out/a.zarr")[...]):
        np.testing.assert_array_equal(got, data)


def test_an_item_larger_than_the_limit_is_cut():
    data = inputs("a", shape=(2000, 50))["a"]
    with counting() as counts:
        la.Pipeline(lambda x: x - x.max(0), memory_limit="100KiB").run("in/*.npy", "out")
    assert_outputs({"a": data - data.max(0)})
    assert counts.kernels_launched > 16


@pytest.mark.parametrize("looks", [False, True], ids=["graph", "code"])
def test_an_item_is_redone_when_anything_that_it_depends_on_has_changed(looks, monkeypatch):
    data, table, params = inputs("a", "b", "c"), np.zeros(5), {"shift": 0, "flat": np.zeros(5)}

    def f(x, shift, flat):
        sign = 1 if not looks or x.max() > 0 else -1
        return la.apply(helper, gained(x)) * sign + table + shift + flat

    def helper(x):
        return x

    def redone():
        summary = la.Pipeline(f).run("in/*.npy", "out", params=params)
        assert_outputs({name: helper(x * GAIN) + table + params["shift"] + params["flat"] for name, x in data.items()})
        return "".join(summary.done)

    assert [redone(), redone()] == ["abc", ""]
    np.save("in/b.npy", data["b"].__iadd__(1))
    assert redone() == "b"
    os.remove("out/c.npy")
    np.save("out/a.npy", data["a"])
    assert redone() == "ac"
    for change in (
        lambda: monkeypatch.setitem(globals(), "GAIN", 3),
        lambda: table.__setitem__(2, 1),
        lambda: params.update(shift=1),
        lambda: params["flat"].__iadd__(1),
        lambda: setattr(helper, "__code__", (lambda x: -x).__code__),
    ):
        change()
        assert [redone(), redone()] == ["abc", ""]
    assert la.Pipeline(f).run("in/*.npy", "out", params=params, resume=False).skipped == []


def test_no_output_replaces_an_input_or_that_of_another_item():
    want = inputs("image/a", "s.1", "s.2")
    summary = la.Pipeline(lambda x: {"image": x * 10}).run("in/image/*.npy", "in")
    assert "would replace an input" in summary.failed["a"]
    assert_outputs(want, "in")
    for _ in range(2):
        writer = lambda path, x: np.savetxt(path.with_suffix(".csv"), x)  # noqa: E731
        summary = la.Pipeline(gained).run("in/*.npy", "out", suffix="", writer=writer)
        assert ["that of the item" in cause for cause in summary.failed.values()] == [True]


def test_a_writer_may_make_a_folder_and_replaces_only_its_own():
    def writer(path, x):
        path.mkdir()
        np.save(path / "x", x)

    data = inputs("a", "b")
    Path("out/b").mkdir(parents=True)
    Path("out/b/notes").touch()
    for gain in (1, 2):
        summary = la.Pipeline(lambda x, gain=gain: x * gain).run("in", "out", suffix="", writer=writer)
        assert list(summary.failed) == ["b"]
        assert_outputs({"a/x": data["a"] * gain})


def test_patterns_pair_by_all_of_their_wildcards():
    data = inputs("u/img_1", "u/mask_1", "v/w/img_1", "v/w/mask_1")
    la.Pipeline(la.subtract).run(("in/**/img_*.npy", "in/**/mask_?.npy"), "out")
    assert_outputs({f"{home}/img_1": data[f"{home}/img_1"] - data[f"{home}/mask_1"] for home in ("u", "v/w")})


def test_map_copies_masked_arrays_too():
    def source(buffer):
        for number in range(9):
            buffer[:] = number
            yield buffer

    assert list(la.Pipeline(lambda x: time.sleep(0.01) or x.sum()).map(source(np.ma.zeros(1)))) == list(range(9))


JOB = """
import collections, enum, functools
import ops as table
class Mode(enum.Enum): A = 1
class Options(collections.namedtuple("Options", "a")):
    def gain(self): return {method}
class Lazy:
    @functools.cached_property
    def one(self): return 1
@functools.singledispatch
def same(x): return x
def inc(x): return x + 1
def double(x): return x * 2
STEPS, OPTIONS = [inc, double, {step}], Options(1)
def f(x, which):
    from pkg import inner
    if x.max() > 100: return x
    for step in STEPS: x = step(x)
    x = getattr(table, which)(inner.g(x)) * OPTIONS.gain() * Lazy().one * Mode.A.value
    return same(x)
"""


@pytest.mark.slow
def test_a_function_that_looks_at_values_is_redone_after_any_edit_and_only_then(monkeypatch):
    home, data = Path("my-packages"), inputs("a")["a"]
    (home / "pkg").mkdir(parents=True)
    (home / "pkg" / "inner.py").write_text("def g(x):\n from .deep import h\n return h(x)")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    now = {"method": 1, "step": "inc", "op": 1, "deep": 1}
    for edit in [{"op": 1}, {}, {"method": 2}, {"step": "double"}, {"op": 3}, {"deep": 5}]:
        now |= edit
        (home / "job.py").write_text(JOB.format(**now))
        (home / "ops.py").write_text(f"def scale(x): return x * {now['op']}")
        (home / "pkg" / "deep.py").write_text(f"def h(x): return x * {now['deep']}")
        done = len(edit) if COUNTS_READS else 1  # `singledispatch` leads to code that is not plain
        assert f"{done} done" in command("run", "my-packages/job.py:f", "in", "-o", "out", "-p", "which=scale")
    assert_outputs({"a": (data + 1) * 4 * 30})


def test_shared_lazy_arrays_do_not_spoil_resuming():
    def run():
        flat, table = la.load("flat.npy"), la.exp(la.arange(5.0))
        return la.Pipeline(lambda x: x * flat + table).run("in", "out").done

    np.save("flat.npy", np.ones(5))
    want = inputs(*"abcdefghijklmnop")
    assert [run(), run()] == [list(want), []]


def test_the_check_for_resuming_takes_back_its_draws():
    def run(gain):
        rng = la.random.default_rng(0)
        return la.Pipeline(lambda x: x * gain + rng.random(x.shape)).run("in", "out").done

    data, rng = inputs("a", "b"), la.random.default_rng(0)
    assert [run(2), run(3), run(3)] == [["a", "b"], ["a", "b"], []]
    assert_outputs({name: x * 3 + rng.random(x.shape).numpy() for name, x in data.items()})


@pytest.mark.parametrize("looks", [False, True])
def test_a_file_that_the_function_loads_counts_too(looks):
    data = inputs("a")["a"]
    for flat, done in [(1, ["a"]), (None, []), (2, ["a"])]:
        flat and np.save("flat.npy", np.full(5, flat))
        f = lambda x: la.load("flat.npy") + (x if not looks or x.max() < 99 else 0)  # noqa: E731
        assert la.Pipeline(f).run("in", "out").done == done
    assert_outputs({"a": data + 2})


def test_a_bad_item_is_named_and_the_others_go_on(caplog):
    want = inputs("a", "d")
    Path("in/b.npy").write_bytes(Path("in/a.npy").read_bytes()[:-9])
    np.save("in/c.npy", np.array([{}]))
    Path("in/e.png").write_text("no image")
    np.save("in/f.npy", np.ones(3))
    pipeline = la.Pipeline(lambda x: x + la.zeros(5))
    summary = pipeline.run("in/*", "out")
    assert list(summary.failed) == ["b", "c", "e", "f"]
    for name, cause in zip("bcef", ["b.npy: it is truncated", "c.npy", "e.png", "broadcast"], strict=True):
        assert cause in summary.failed[name]
        assert f"{name} failed" in caplog.text
    assert_outputs(want)
    with pytest.raises(ValueError, match="item 'b'"):
        pipeline.run("in/*", "out", on_error="stop")


def test_what_is_refused_up_front():
    inputs("a", "b")
    iio.imwrite("in/a.png", np.zeros((3, 3), "uint8"))
    for given, output, options, error, text in [
        ("in/*", "out", {}, ValueError, r"a\.npy and .*a\.png would share"),
        ("in/*.tif", "out", {}, FileNotFoundError, r"no file matches in.\*\.tif"),
        ("in/*.npy", "in", {}, ValueError, "would replace an input"),
        ("in/*.npy", "out", {"params": {"gian": 1}}, TypeError, "gian"),
        ("in/*.npy", "out", {"suffix": ".csv"}, ValueError, "give a writer"),
        (["in", "in/a.npy"], "out", {}, ValueError, "a folder or a pattern"),
        ("in/*.npy", "out", {"client": "localhost"}, TypeError, "distributed.Client"),
        ((["in/a.npy"], ["in/a.npy", "in/b.npy"]), "out", {}, ValueError, "one length"),
    ]:
        with pytest.raises(error, match=text):
            la.Pipeline(gained).run(given, output, **options)
    assert not Path("out").exists()
    assert "no partner" in la.Pipeline(la.add).run(("in/*.npy", "in/*.png"), "out").failed["b"]


def test_the_record_has_a_version_and_survives_a_torn_line():
    inputs("a", "b")
    la.Pipeline(gained).run("in", "out")
    lines = Path("out", JOURNAL).read_text().splitlines()
    assert json.loads(lines[0])["format"] == 1
    Path("out", JOURNAL).write_text("\n".join([*lines[:2], lines[2][:30]]))
    assert [len(la.Pipeline(gained).run("in", "out").done) for _ in range(2)] == [1, 0]
    Path("out", JOURNAL).write_text('{"format": 2}\n')
    with pytest.raises(ValueError, match="format 2"):
        la.Pipeline(gained).run("in", "out")


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])  # the first ends it as abruptly as SIGKILL
@pytest.mark.parametrize("call", ["run('in', 'out')", "reduce('in', np.add).sum()"])
def test_a_killed_run_resumes_in_another_process(number, call, python):
    want = inputs(*(f"{k:02}" for k in range(30)))
    script = f"""
        import os, signal, sys, time
        sys.setswitchinterval(0.006 if "STOP" in os.environ else 0.005)  # no part of the reader's surroundings
        def reader(path):
            if path.stem == "20" and sys.getswitchinterval() > 0.005:
                time.sleep(1)
                signal.raise_signal({int(number)})
                time.sleep(5)
            return np.load(path)
        pipeline = la.Pipeline(lambda x: x * 2)
        result = pipeline.{call.replace(")", ", reader=reader)", 1)}
        print(len(pipeline.summary.skipped), len(pipeline.summary.done), result)
    """
    first = python(script, STOP="1")
    first.communicate(timeout=120)
    assert first.returncode == -number or sys.platform == "win32"
    skipped, done, result, *_ = output_of(python(script))
    assert 0 < int(skipped) <= 20 == int(skipped) + int(done) - 10
    if "run" in call:
        assert_outputs({name: data * 2 for name, data in want.items()})
        assert [path.name for path in Path("out").glob(".*")] == [JOURNAL]
    else:
        assert float(result) == 2 * sum(want.values()).sum()


def test_reduce_folds_in_order_and_starts_again_when_a_part_changes():
    data = inputs("a", "b", "d")
    Path("in/c.npy").write_text("not yet")
    pipeline = la.Pipeline(lambda x, name: {name: (x.sum(), x.max(0))})

    def check(skipped):
        options = {"initial": {}, "state": "table.npz", "on_error": "continue"}
        table = pipeline.reduce("in", lambda so_far, row: so_far | row, **options)
        assert list(table) == sorted(data)
        np.testing.assert_equal(table, {name: (x.sum(), x.max(0)) for name, x in data.items()})
        assert "".join(pipeline.summary.skipped) == skipped

    check("")
    check("abd")
    assert list(pipeline.summary.failed) == ["c"]
    for name, skipped in [("c", ""), ("e", "abcd"), ("a", "")]:
        np.save(f"in/{name}.npy", data.setdefault(name, sample((6, 5), seed=9)).__iadd__(1))
        check(skipped)


# A cluster.


@pytest.fixture
def client(settings):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None, "silence_logs": 50}
    with distributed.LocalCluster(2, threads_per_worker=1, **options) as cluster, distributed.Client(cluster) as client:
        yield client


@pytest.mark.slow
def test_a_cluster_saves_runs_and_reduces_though_workers_are_killed(client, tmp_path):
    def kill_once(name):
        mark, home = tmp_path / name, os.getpid()

        def kill(x):
            if os.getpid() != home and not mark.exists():
                mark.touch()
                os.kill(os.getpid(), 9)
            return x

        return kill

    class Dying:
        shape, dtype, kill = (4000, 1), np.dtype(float), staticmethod(kill_once("save"))

        def __getitem__(self, key):
            return (self.kill if key[0].start > 2000 else np.asarray)(np.ones(self.shape)[key])

    np.save("x.npy", data := sample((4000, 50)))
    x = la.load("x.npy")
    y = (x - x.mean(0)) / x.std(0) * la.from_array(Dying())[:, :1]
    with counting() as counts:
        la.save(["y.npy", "y.zarr"], [y, y], "250KB", client, chunks=(30, 25), shards=(90, 50))
    assert not counts.kernels_launched
    for got in (np.load("y.npy"), zarr.open_array("y.zarr")[...]):
        np.testing.assert_allclose(got, (data - data.mean(0)) / data.std(0), atol=1e-12)

    want, kill = inputs(*"abcdefgh"), kill_once("run")
    Path("in/bad.npy").write_text("bad")
    pipeline = la.Pipeline(lambda x, name: (kill(x) if name == "e" else x) * 2)
    summary = pipeline.run("in", "out", client)
    assert (summary.done, list(summary.failed)) == (list(want), ["bad"])
    assert_outputs({name: x * 2 for name, x in want.items()})
    assert pipeline.run("in", "out").skipped == list(want)
    assert (tmp_path / "save").exists() and (tmp_path / "run").exists()
    np.testing.assert_array_equal(pipeline.reduce("in/?.npy", np.add, client), 2 * sum(want.values()))

    client.wait_for_workers(2)
    threads = la.Pipeline(lambda x: la.devices.settings.thread_count()).reduce("in/?.npy", max, client)
    assert threads == max(1, min(2, la.devices.settings.core_count() // 2))  # distributed#9075
    Path("job.py").write_text("import numpy as np\ndef f(x): return np.negative(x)\n")
    command("run", "job.py:f", "in/?.npy", "-o", "cli", "--scheduler", client.scheduler.address)
    assert_outputs({name: -x for name, x in want.items()}, "cli")


@pytest.mark.slow
def test_workers_get_the_helpers_as_they_are_now(client, monkeypatch):
    want, address = inputs("a", "b"), client.scheduler.address
    np.save("flat.npy", np.ones(5))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    Path("job.py").write_text("import helper\ndef f(x, flat): return helper.g(x) + flat")
    for gain, said in [(2, "2 done"), (2, "2 skipped"), (30, "2 done")]:
        Path("helper.py").write_text(f"def g(x): return x * {gain}")
        assert said in command("run", "job.py:f", "in", "-o", "out", "-p", "flat=@flat.npy", "--scheduler", address)
        assert_outputs({name: x * gain + 1 for name, x in want.items()})

    class Awkward(Exception):
        def __init__(self, a, b):
            super().__init__(f"{a} {b}")

    def f(x):
        raise Awkward(1, 2)

    assert "Awkward: 1 2" in la.Pipeline(f).run("in", "out", client).failed["a"]


@pytest.mark.slow
def test_workers_import_afresh_the_modules_that_cannot_travel(client, monkeypatch):
    want, address = inputs("a", "b"), client.scheduler.address
    home = os.getcwd()
    client.run(lambda: __import__("sys").path.append(home) or setattr(__import__("sys"), "dont_write_bytecode", True))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    Path("job.py").write_text("def f(x):\n import later\n return later.g(x)")
    for gain in (2, 30):
        Path("later.py").write_text(f"def g(x): return x * {gain}")
        command("run", "job.py:f", "in", "-o", "out", "--scheduler", address)
        assert_outputs({name: x * gain for name, x in want.items()})


@pytest.mark.slow
def test_workers_do_not_repeat_each_others_draws(client):
    inputs("a", "b")
    rng = la.random.default_rng(0)
    summary = la.Pipeline(lambda x: x + rng.random(x.shape)).run("in", "out", client)
    assert ["seed one from `name`" in cause for cause in summary.failed.values()] == [True, True]
    assert not outputs()
    own = la.Pipeline(lambda x, name: x + la.random.default_rng(ord(name)).random(x.shape))
    assert own.run("in", "out", client).done == ["a", "b"]


def test_work_reaches_a_second_worker_as_it_left_the_client(client, monkeypatch):
    """Dask hands it from worker to worker by a pickle of its own, and tries for ever if that fails."""
    want = inputs("a", "b")
    with open("huge.npy", "wb") as file:  # which is sparse, and could not be sent
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (10**10,)})
        file.truncate(file.tell() + 8 * 10**10)
    workers, submit = itertools.cycle(client.nthreads()), client.submit
    monkeypatch.setattr(client, "submit", lambda *given, **options: submit(*given, workers=next(workers), **options))
    monkeypatch.setattr("distributed.Future.exception", partialmethod(sys.modules["distributed"].Future.exception, 60))
    pipeline = la.Pipeline(lambda x, huge: x + huge[-5:], {"huge": la.load("huge.npy")})
    assert [len(pipeline.run("in", "out", client).done) for _ in range(2)] == [2, 0]
    assert_outputs(want)


# The command line.


def command(*arguments, status=0):
    script = Path(sys.executable).with_name("lazyarr")
    program = [script] if script.exists() else [sys.executable, "-m", "lazyarr"]  # an emulator has only a copy
    done = subprocess.run([*program, *arguments], capture_output=True, text=True, timeout=120)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout + done.stderr


@pytest.mark.slow
def test_the_command_runs_a_job_and_resumes_until_its_helper_changes():
    want = inputs("a", "b")
    np.save("flat.npy", np.ones(5))
    Path("job.py").write_text(
        "def f(x, gain, flat, mode):\n import helper\n return helper.g(x) * gain + flat + len(mode)"
    )
    arguments = (
        "run job.py:f in/*.npy -o out -p gain=0.5 -p flat=@flat.npy -p mode=on --device numpy --memory-limit 1MiB"
    )
    for comment, add, said in [("", 0, "2 done"), ("# comment", 0, "2 skipped"), ("", 10, "2 done")]:
        Path("helper.py").write_text(f"{comment}\nimport numpy\ndef g(x): return numpy.unique(x) [:5] + {add}")
        assert said in command(*arguments.split())
        assert_outputs({name: (np.unique(x)[:5] + add) * 0.5 + 3 for name, x in want.items()})
    Path("in/c.npy").write_text("bad")
    assert "c: ValueError" in command(*arguments.split(), status=1)
    assert "no file matches" in command("run", "job.py:f", "none/*", "-o", "out", status=2)
    assert "does not define 'g'" in command("run", "job.py:g", "in", "-o", "out", status=2)


def test_the_commands_for_devices_and_the_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("LAZYARR_CACHE_DIR", str(tmp_path))
    (tmp_path / "kernels").mkdir()
    (tmp_path / "kernels" / "a.kernel").write_text("code")
    (tmp_path / "plans").mkdir()
    (tmp_path / "plans" / "a.plan").write_text("plan")
    assert [line.split()[0] for line in command("devices").splitlines()][:3] == ["cpu", "numpy", "opencl"]
    assert "kernels: 1 files, 4 B" in command("cache")
    assert "kernels: 0 files, 0 B\n  plans: 0 files" in command("cache", "--clear")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no pty")
def test_a_terminal_gets_a_progress_bar():
    inputs("a", "b")
    script = "import pty, sys; pty.spawn([sys.executable, '-c', sys.argv[1]])"
    run = "import termios, lazyarr as la; termios.tcsetwinsize(2, (24, 80)); la.Pipeline(abs).run('in', 'out')"
    shown = subprocess.run(
        [sys.executable, "-c", script, run], stdin=subprocess.DEVNULL, capture_output=True, timeout=120
    )
    assert b"2/2" in shown.stdout


def test_a_param_that_only_looks_like_a_literal_is_text():
    assert [cli._value(text, None) for text in ("{{1}}", "{[]: 1}", "{1}")] == ["{{1}}", "{[]: 1}", {1}]
