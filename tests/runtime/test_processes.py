"""Caches, threads, forks, signals and very large arrays."""

import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_same, counting, kinds, needs_fork, needs_modes, normal, output_of, sample

import lazyarr as la
from lazyarr.devices import disk_cache, thread_pool
from lazyarr.devices.cpu import jit

pytestmark = pytest.mark.kernels

TWELVE = "print(int((la.arange(4) * 2).sum()), la.stats().kernels_compiled)"


def entries(tmp_path):
    return list((tmp_path / "cache" / "kernels").iterdir())


def test_processes_share_a_cold_cache_and_a_later_one_compiles_nothing(python, tmp_path):  # numba#4807
    assert [output_of(process)[0] for process in [python(TWELVE) for _ in range(4)]] == ["12"] * 4
    assert output_of(python(TWELVE)) == ["12", "0"]
    (entry,) = entries(tmp_path)
    assert entry.stat().st_mode & 0o077 == entry.parent.stat().st_mode & 0o077 == 0 or sys.platform == "win32"


@pytest.mark.slow
@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes()[:100]),  # numba#10656
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes().replace(b"\xc3", b"\xcc")),
        pytest.param(lambda path: path.chmod(0o666), marks=needs_modes),
    ],
)
def test_a_damaged_entry_costs_one_compile(damage, python, tmp_path):
    assert output_of(python(TWELVE)) == ["12", "1"]
    damage(*entries(tmp_path))
    assert output_of(python(TWELVE)) == ["12", "1"]
    assert output_of(python(TWELVE)) == ["12", "0"]


def test_an_unwritable_cache_costs_one_compile(python, tmp_path):
    (tmp_path / "cache").write_text("a file, where the folder should be")
    assert output_of(python(TWELVE)) == ["12", "1"]


def test_a_process_killed_while_it_writes_blocks_nobody(python):  # pyopencl#207
    killed = python(f"import os; os.replace = lambda *paths: os.kill(os.getpid(), 9); {TWELVE}")
    killed.communicate()
    assert killed.returncode == -9
    assert output_of(python(TWELVE)) == ["12", "1"]


def test_the_caches_are_bounded(monkeypatch, tmp_path):
    monkeypatch.setenv("LAZYARR_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(disk_cache, "MAX_ENTRIES", 4)
    monkeypatch.setattr(jit, "MAX_LOADED", 3)
    monkeypatch.setattr(jit, "_loaded", type(jit._loaded)())
    for count in [*range(1, 9), 1]:
        assert sum([la.ones(5, "int16")] * count).tolist() == [count] * 5
    assert 0 < len(entries(tmp_path)) <= 4
    assert len(jit._loaded) == 3


def test_importing_and_tiny_work_load_nothing_heavy(python):
    script = """
        import sys
        (la.ones(3) + 1).eval()
        print(sorted({"numba", "llvmlite", "networkx", "pyopencl", "graphviz"} & set(sys.modules)))
    """
    assert output_of(python(script, LAZYARR_JIT="")) == ["[]"]


def test_kernels_use_the_threads_that_are_asked_for(python):
    script = """
        import psutil
        before = psutil.Process().num_threads()
        la.exp(la.arange(1e7)).eval()
        print(1 + psutil.Process().num_threads() - before)
    """
    assert output_of(python(script, LAZYARR_NUM_THREADS="1")) == ["1"]
    assert output_of(python(script, LAZYARR_NUM_THREADS="3")) == ["3"]


def test_helpers_work_then_sleep_then_wake(python):
    script = """
        import psutil, time
        def work():
            la.sin(la.arange(3e8)).sum().eval()
        def times():
            return {each.id: each.user_time + each.system_time for each in psutil.Process().threads()}
        others = times()
        work()
        (helper,) = times().keys() - others
        for task in (lambda: time.sleep(0.5), lambda: time.sleep(0.2), work):
            before = times()[helper]
            task()
            print(times()[helper] > before)
    """
    assert output_of(python(script))[1:] == ["False", "True"]


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_sums_do_not_depend_on_the_thread_count(axis, monkeypatch):
    x, sums = la.array(normal((3001, 777), "float32")), set()
    for threads in "1237":
        monkeypatch.setenv("LAZYARR_NUM_THREADS", threads)
        sums.add(la.exp(x).sum(axis).numpy().tobytes())
    assert len(sums) == 1


def test_a_sort_whose_helper_cannot_start_leaves_no_work_behind(python):
    script = """
        import threading, tracemalloc

        def refuse(thread):  # as at a container's limit of processes
            raise RuntimeError("can't start new thread")

        x = np.random.default_rng(0).random((64, 4096))
        start, threading.Thread.start = threading.Thread.start, refuse
        doubled = la.sort(la.array(x)).eval()
        doubled *= 2
        doubled.eval()
        tracemalloc.start()
        la.sort(la.array(x)).eval()
        la.devices.empty_pool()
        print(tracemalloc.get_traced_memory()[0] < x.nbytes)
        threading.Thread.start = start
        la.sort(la.array(x + 1)).eval()
        print(np.array_equal(doubled, 2 * np.sort(x)))
    """
    assert output_of(python(script)) == ["True", "True"]


def test_threads_evaluate_shared_graphs_at_once():  # numba#9288
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            for _ in range(30):
                shared = la.array(sample(400_000)) * 2 + 1  # whoever evaluates it overwrites its input
                shared[:7] = 0
                jobs = [shared, shared.sum(), shared, (shared * 3)[::-1]]
                got = list(pool.map(np.asarray, jobs))
                want = sample(400_000) * 2 + 1
                want[:7] = 0
                for mine, theirs in zip(got, [want, want.sum(), want, (want * 3)[::-1]], strict=True):
                    np.testing.assert_array_equal(mine, theirs)
    finally:
        sys.setswitchinterval(interval)


def test_threads_write_to_separate_parts_of_one_array(default_mode):
    out = la.zeros((2000, 100))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda row: out.__setitem__(row, 1), range(2000)))
    finally:
        sys.setswitchinterval(interval)
    assert_same(out, np.ones((2000, 100)))


def test_the_device_is_chosen_by_argument_then_placement_then_block_then_setting(monkeypatch):
    x = la.array(sample(9))
    assert kinds(x + 1) == ["kernel"]
    monkeypatch.setenv("LAZYARR_DEVICE", "numpy")
    assert kinds(x * 2 + 1) == ["host", "host"]
    with la.use_device("cpu"):
        elsewhere = []
        thread = threading.Thread(target=lambda: elsewhere.append(x.device))
        thread.start()
        thread.join()
        assert (x.device, *elsewhere) == ("cpu", "numpy")
        placed = x.to_device("numpy") + 1
        assert (placed.device, kinds(placed)) == ("numpy", ["host"])
        with counting() as counts:
            assert_same(placed.eval(device="cpu"), sample(9) + 1)
        assert (counts.kernels_launched, counts.host_steps) == (1, 0)


@needs_fork
def test_a_forked_child_evaluates(python):  # pyopencl#156
    script = """
        import os, threading, warnings
        warnings.simplefilter("ignore")
        done = threading.Event()

        def work(n=1):
            return int(sum([la.arange(4_000_000) % 2] * n).sum())

        def keep_busy():
            for n in range(2, 1000):
                if not done.is_set():
                    work(n)

        work()
        threading.Thread(target=keep_busy).start()
        for _ in range(5):
            if not os.fork():
                os._exit(work() != 2_000_000 or int((la.arange(4) * 2).sum()) != 12)
            print(os.wait()[1])
        done.set()
    """
    assert output_of(python(script)) == ["0"] * 5


@needs_fork
def test_a_fork_waits_for_a_thread_that_is_overwriting_an_input_and_has_yet_to_compile(python):
    script = """
        import os, threading, time, warnings
        from lazyarr.devices.cpu import jit
        warnings.simplefilter("ignore")
        entry, reached = jit.entry, threading.Event()
        jit.entry = lambda kernel: reached.set() or time.sleep(0.5) or entry(kernel)
        x = la.array(np.ones(9))
        x += 1
        threading.Thread(target=x.eval).start()
        reached.wait()
        if not os.fork():
            os._exit(int(x[0]))
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert output_of(python(script), timeout=60) == ["2"]


@pytest.mark.slow
@pytest.mark.parametrize("endless", ["la.sin(la.arange(1e13)).sum()", "la.sin(x[:, None] * x).sum(1)"])
def test_ctrl_c_stops_a_long_eval(endless, python):  # numba#6011
    script = f"""
        x = la.array(np.arange(3e6)) + 1
        try:
            print("started", flush=True)
            {endless}.eval()
        except KeyboardInterrupt:
            print(float(x[-1]), int((la.arange(4) * 2).sum()))
    """
    process = python(script)
    assert process.stdout.readline() == "started\n"
    time.sleep(1.5)
    process.send_signal(signal.SIGINT)
    try:
        assert output_of(process, timeout=30) == ["3000000.0", "12"]
    finally:
        process.kill()


def test_a_step_that_overwrites_its_input_finishes_under_ctrl_c(monkeypatch):
    x = la.array(sample(4_000_000))
    x += 1
    run = thread_pool.run

    def interrupting(*arguments):
        return signal.raise_signal(signal.SIGINT) or run(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(thread_pool, "run", interrupting)
        x.eval()
    assert x.evaluated
    assert_same(x, sample(4_000_000) + 1)


@pytest.mark.slow
def test_arrays_past_two_to_the_31_elements():
    size = 2**31 + 100
    x = (la.arange(size) >> 30).astype("int8").eval()
    x[-2:] += 5
    assert x[[0, 2**30, size - 3, size - 1]].tolist() == [0, 1, 2, 7]
    assert int(x.sum()) == 2**30 + 2 * 100 + 10
    assert int(x.argmax()) == size - 2
    assert (x[:: 2**30] + 1).tolist() == [1, 2, 3]


@needs_fork
def test_a_child_evaluates_though_a_thread_was_naming_a_kernel_at_the_fork(python):
    script = """
        import hashlib, os, signal, threading, types
        from lazyarr.scheduler import kernel

        inside, forked = threading.Event(), threading.Event()

        def slow(text):
            kernel.hashlib = hashlib
            inside.set()
            forked.wait()
            return hashlib.sha256(text)

        kernel.hashlib = types.SimpleNamespace(sha256=slow)
        threading.Thread(target=(la.arange(9) * 2).eval).start()
        inside.wait()
        if not os.fork():
            signal.alarm(60)
            print(int(la.arange(4).sum()), flush=True)
            os._exit(0)
        forked.set()
        os.wait()
    """
    assert output_of(python(script, PYTHONWARNINGS="ignore:This process")) == ["6"]
