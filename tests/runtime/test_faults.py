"""After a failed allocation, Ctrl-C or a full disk at any point of an evaluation, every array has its right value.

A case is a function that prepares some work, for NumPy or for lazyarr. It gives the arrays to look at, and the work.
"""

import errno
import gc
import io
import os
import signal
import sys
from contextlib import contextmanager, nullcontext, suppress
from contextvars import copy_context
from functools import cache, partial
from itertools import chain, count

import numpy as np
import pytest
import zarr
from moments import IS_THOROUGH, at_moment, moments_of
from support import assert_same, output_of, sample, soft_limit

import lazyarr as la
from lazyarr import system
from lazyarr.core import claimed, forget_calls, graph_lock, hooks, known
from lazyarr.devices import buffers, registry
from lazyarr.devices.cpu import jit
from lazyarr.devices.interrupts import interruptible, uninterrupted
from lazyarr.runtime import executables, runner
from lazyarr.scheduler.collector import uncollected

pytestmark = [pytest.mark.kernels, pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")]

DATA = sample((65, 65))
LIMIT = "24KiB"


def evaluating(*arrays, **options):
    return arrays, lambda: la.eval(arrays, **options)


def in_place(xp):
    x, y = xp.array(DATA), xp.array(DATA.T)
    x *= 2
    y[1:] += x[1:]
    total = y.sum(0)
    x[:9] = x[1:10] * 3  # staged, and copied in
    y = (y @ x) + 1
    y[1:] = y[:-1] * 2  # in a new buffer
    return evaluating(x, y, total)


def through_indices(xp):
    x, earlier = xp.array(DATA), xp.array(DATA) + 1
    xp.add.at(x, [1, 1, 5], 2)
    x[[3, 2]] = earlier[:2]
    row = x[3] * 2  # held, and not asked for
    x += earlier[[0] * 65]
    return (x, earlier, row), lambda: la.eval(x)


def repeated(xp):
    x = xp.array(DATA)
    y = x + 1
    y[1:] += (y @ x)[:-1]
    return (x, y, total := y.sum(1)), lambda: la.eval(y, total)


def _step(x, y):
    x[1:] += x[:-1] @ y
    return x.sum(0)


_compiled_step = cache(lambda: la.compile(_step))


def compiled(xp):
    """Its write is the last thing that it does."""
    x, y = xp.array(DATA), xp.array(DATA)
    x += 1
    y[0] *= 2
    return (x, y), lambda: (_compiled_step() if xp is la else _step)(x, y)


def in_pieces(xp):
    x, y = xp.array(DATA), xp.array(DATA)
    x += 1
    y[1:] *= 2
    return (x, y, total := xp.sort(x * 2, 1).sum(0) + y[1]), lambda: la.eval(total, memory_limit=LIMIT)


def in_a_loop(xp):
    def work():
        x[1] += x[0]

    x = xp.array(DATA)
    for _ in range(20):
        work()
    x[:, 1:] += 1
    x *= 2  # which the next read evaluates

    return (x,), work


CASES = [in_place, through_indices, repeated, compiled, in_pieces]
RUNNING = (
    "lazyarr.runtime.r",
    "lazyarr.devices.executor",
    "lazyarr.devices.interrupts",
    "lazyarr.runtime.ways",
    "lazyarr.runtime.small",
    "lazyarr.runtime.tracing",
    "lazyarr.runtime.executables",
)
AROUND = (
    "lazyarr.devices",
    "lazyarr.transforms",
    "lazyarr.runtime.pieces.running",
    "lazyarr.graph",
    "threading",
    "contextlib",
)


@cache
def states_of(case):
    """NumPy's arrays before the work and after it."""
    (before, _), (after, work) = case(np), case(np)
    work()
    return before, after


def work_of(case):
    """Its arrays are held, as they are when they will be looked at."""
    arrays, work = case(la)
    return lambda held=arrays: work()


def warmed(case, times=3):
    """A graph takes the short way from its third time."""
    for _ in range(times):
        work_of(case)()
    return case


def assert_nothing_lost(case, arrays, context):
    assert not claimed, context
    assert not graph_lock.lock._is_owned(), context
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler, context
    assert gc.isenabled(), context
    for got, before, after in list(zip(arrays, *states_of(case), strict=True))[::-1]:
        assert_same(got, after if np.array_equal(got.numpy(), after) else before, context=context)


@pytest.fixture
def host_only(monkeypatch):
    """As if no other test had opened a device, which would rule out the short way of a repeated graph."""
    monkeypatch.setattr(registry, "_owners", {})


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


def interrupt_everywhere(case, most, wrapped=lambda work: work):
    warmed(case, 20)  # by when its calls have templates, and each run has the same moments
    wrapped(work_of(case))()  # which may have more to plan
    moments = {
        *moments_of(wrapped(work_of(case)), most, RUNNING),
        *moments_of(wrapped(work_of(case)), most // 3, AROUND),
    }
    interrupted = 0
    for moment in moments:
        (arrays, work), sent = case(la), []
        try:
            at_moment(moment, lambda sent=sent: sent.append(True) or ctrl_c(), wrapped(work))
            assert not sent, f"Ctrl-C at moment {moment} was lost"
        except KeyboardInterrupt:
            interrupted += 1
        assert_nothing_lost(case, arrays, f"moment {moment}")
    assert interrupted > len(moments) // 2


@contextmanager
def allocation_fails(number):
    """On the host or on the device in use. Yields a list, which is empty until that has happened."""
    device, clock, happened = registry.get(registry.current()), count(), []

    def failing(allocate):
        def call(nbytes):
            if next(clock) == number:
                happened.append(number)
                raise MemoryError
            return allocate(nbytes)

        return call

    host = buffers.allocate
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("lazyarr.")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hooks, "largest_block", 0)  # so that the core too asks the pool
        for owner in [module for module in modules if vars(module).get("allocate") is host]:
            patch.setattr(owner, "allocate", failing(host))
        if device.memory != "host":
            patch.setattr(device, "allocate", failing(device.allocate))
        yield happened


def fail_each_allocation(case):
    """Work in pieces has hundreds, of which the later ones are sampled."""
    warmed(case)
    for number in count() if IS_THOROUGH else chain(range(20), (20 + 3**power for power in count(2))):
        arrays, work = case(la)
        with allocation_fails(number) as happened, suppress(MemoryError):
            work()
        assert_nothing_lost(case, arrays, f"allocation {number}")
        if not happened:
            break
    return number


@pytest.mark.slow
@pytest.mark.large
@pytest.mark.parametrize("case", CASES)
def test_each_allocation_fails(case, any_mode, request):
    if any_mode in ("compiled", "default"):
        request.getfixturevalue("host_only")
    assert fail_each_allocation(case)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_ctrl_c_at_each_moment(case, host_only, monkeypatch):
    monkeypatch.setenv("LAZYARR_NUM_THREADS", "1")  # so that pieces run in the thread that takes signals
    interrupt_everywhere(case, 400 if case is in_place else 12 if case is in_pieces else 45)


@pytest.mark.slow
@pytest.mark.parametrize("earlier_runs", [0, 1], ids=["by recipes", "as templates are made"])
def test_ctrl_c_in_calls_that_are_new(earlier_runs, host_only):
    def new(xp):
        forget_calls()
        return warmed(compiled, earlier_runs)(xp)

    interrupt_everywhere(new, 45)


@pytest.mark.large
def test_ctrl_c_at_each_moment_on_every_device(any_mode):
    interrupt_everywhere(in_place, 30)


def test_ctrl_c_while_a_buffer_is_made_leaves_its_finaliser_quiet(any_kernels):
    allocate = partial(registry.get(registry.current()).allocate, 1 << 20)
    allocate()
    for moment in moments_of(allocate, 200):
        with pytest.raises(KeyboardInterrupt):
            at_moment(moment, ctrl_c, allocate)
        allocate()


@pytest.mark.slow
def test_ctrl_c_while_a_failed_allocation_is_being_cleared_up():
    def failing(work):
        def run():
            with allocation_fails(2), suppress(MemoryError):
                work()

        return run

    interrupt_everywhere(in_place, 120, failing)


def test_ctrl_c_in_an_evaluation_that_nobody_asked_for(default_mode, monkeypatch):
    monkeypatch.setattr(executables, "of", lambda *args, **options: None)  # the core has no moment to be stopped at
    monkeypatch.setattr("lazyarr.core.hooks.largest_unfused", 0)
    interrupt_everywhere(in_a_loop, 45)


def test_the_cases_take_the_ways_that_they_are_named_for(host_only, monkeypatch):
    assert str(la.plan(in_place(la)[0])).count("in place") >= 2
    assert "in place" in str(la.plan(through_indices(la)[0][0]))
    assert la.plan(in_pieces(la)[0][2], memory_limit=LIMIT).passes[0].startswith("Pass")
    work = work_of(warmed(repeated))
    monkeypatch.delattr(runner, "execute")  # the core does without
    work()


def test_a_handler_of_the_users_is_called_once_and_stays():
    calls = []
    signal.signal(signal.SIGINT, handler := lambda number, frame: calls.append(number))
    moments = moments_of(work_of(warmed(in_place)), 20, RUNNING)
    for moment in moments:
        arrays, work = in_place(la)
        at_moment(moment, ctrl_c, work)
        assert all(x.evaluated for x in arrays)
        assert signal.getsignal(signal.SIGINT) is handler
    assert len(calls) == len(moments)


def test_a_handler_may_put_another_in_its_place():
    def first(number, frame):
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, first)
    with uninterrupted():
        with interruptible():
            ctrl_c()
        handler = signal.getsignal(signal.SIGINT)
    assert handler is not signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_ctrl_c_works_again_after_one_was_swallowed():
    """As it is in a finaliser."""
    with uninterrupted(), interruptible():
        for _ in range(2):
            with pytest.raises(KeyboardInterrupt):
                ctrl_c()


def test_a_long_kernel_does_not_hold_back_ctrl_c_to_save_a_few_bytes():
    def overwrites(terms):
        total = la.array(DATA).sum().eval() + la.sin(la.arange(terms)).sum()
        return any(step.memory.overwrites for step in la.plan(total).steps)

    assert overwrites(10**5)
    assert not overwrites(10**11)


def test_a_fork_is_not_starved_by_a_loop_and_its_child_hears_ctrl_c(python):
    script = """
        import os, signal
        from concurrent.futures import ThreadPoolExecutor
        from lazyarr.devices.interrupts import uninterrupted

        def fork():
            if not (child := os.fork()):
                os._exit(signal.getsignal(signal.SIGINT) is not signal.default_int_handler)
            return os.waitpid(child, 0)[1]

        x = la.array(np.ones(1 << 16))
        with ThreadPoolExecutor(1) as pool, uninterrupted():
            forks = pool.submit(lambda: [fork() for _ in range(9)])
            while not forks.done():
                x += 1
                x.eval()
        print(sum(forks.result()))
    """
    assert output_of(python(script, PYTHONWARNINGS="ignore:This process")) == ["0"]


# A full disk.


@contextmanager
def no_room_from(number):
    """From this call on, nothing new can be put in a folder. Yields a list, which is empty until that has happened."""
    clock, happened = count(), []

    def failing(function, needs_room=lambda *args, **options: True):
        def call(*args, **options):
            if needs_room(*args, **options) and next(clock) >= number:
                happened.append(number)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return function(*args, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "mkdir", failing(os.mkdir, lambda path, *args, **options: not os.path.isdir(path)))
        patch.setattr(os, "replace", failing(os.replace))
        patch.setattr(os, "fsync", failing(os.fsync))
        patch.setattr(os, "open", failing(os.open, lambda path, flags, *args, **options: flags & os.O_CREAT))
        patch.setattr(io, "open", failing(io.open, lambda file, mode="r", *args, **options: mode.strip("rb")))
        yield happened


def full_disks():
    """Context managers, for every way in which the work inside them can find the disk full."""
    yield from (soft_limit("RLIMIT_FSIZE", nbytes) for nbytes in (0, 100, DATA.nbytes + 100))
    for number in count():
        happened = []

        @contextmanager
        def disk(number=number, happened=happened):
            with no_room_from(number) as failures:
                try:
                    yield
                finally:
                    happened += failures

        yield disk()
        if not happened:
            assert number > 1
            return


def test_a_kernel_cache_on_a_full_disk_costs_only_a_compile(monkeypatch, tmp_path):
    for number, disk in enumerate(full_disks()):
        monkeypatch.setenv("LAZYARR_CACHE_DIR", str(cache := tmp_path / str(number)))
        for each in (disk, nullcontext()):
            monkeypatch.setattr(jit, "_loaded", type(jit._loaded)())
            known.clear()
            x = la.array(DATA)
            x += number
            with each:
                x.eval()
            assert_same(x, DATA + number)
        assert len(list(cache.rglob("*.kernel"))) == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["x.npy", "x.zarr"])
@pytest.mark.parametrize("limit", [None, "1MiB"])
def test_a_save_to_a_full_disk_keeps_the_old_file_and_every_array(name, limit, tmp_path):
    path, read = tmp_path / name, np.load if name.endswith("npy") else lambda path: zarr.open_array(path)[:]
    la.save(path, old := DATA)
    for disk in full_disks():
        loaded, x = la.load(path, "c"), la.array(DATA)
        x[1:] += 1
        new = np.concatenate([DATA[:1], DATA[1:] + 1]) + (old if limit else 0)
        value = x + loaded if limit else x
        try:
            with disk:
                la.save(path, value, limit)
        except OSError:
            np.testing.assert_array_equal(read(path), old)
            la.save(path, value, limit)
        np.testing.assert_array_equal(read(path), new)
        assert_same(loaded, old)
        assert_same(value, old := new)


@pytest.mark.parametrize("failing", range(3))
def test_a_failed_rename_loses_nothing_where_folders_cannot_be_swapped(failing, tmp_path, monkeypatch):
    la.save(path := tmp_path / "x.zarr", DATA)
    loaded, clock, replace, expected = la.load(path, "c"), count(), os.replace, DATA

    def sometimes(source, target):
        if "x.zarr" in os.path.basename(target) and next(clock) == failing:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        replace(source, target)

    monkeypatch.setattr(system, "exchange", lambda *paths: False)
    monkeypatch.setattr(os, "replace", sometimes)
    with suppress(OSError):
        la.save(path, -DATA)
        expected = -DATA
    assert next(clock) > failing
    assert_same(la.load(path), expected)
    assert_same(loaded, DATA)


def test_a_pipeline_that_met_a_full_disk_leaves_whole_outputs_and_resumes(tmp_path):
    def in_place(x):
        x[1:] += 1
        return x

    (tmp_path / "in").mkdir()
    wanted = {f"{number}.npy": in_place(DATA * number) for number in range(2)}
    for number in range(2):
        np.save(tmp_path / "in" / f"{number}.npy", DATA * number)
    pipeline = la.Pipeline(in_place)
    for number, disk in enumerate(full_disks()):
        out, done = tmp_path / str(number), []
        with disk, suppress(OSError):
            done = pipeline.run(tmp_path / "in", out).done
        for must_exist in ([f"{name}.npy" for name in done], wanted):
            assert {*must_exist} <= {path.name for path in out.glob("*.npy")}
            for path in out.glob("*.npy"):
                np.testing.assert_array_equal(np.load(path), wanted[path.name])
            assert not list(out.glob("*.partial"))
            assert not pipeline.run(tmp_path / "in", out).failed


def test_ctrl_c_never_leaves_the_garbage_collector_paused():
    def work():
        with uncollected():
            pass

    moments = moments_of(work, 100)
    for moment in moments:
        with pytest.raises(KeyboardInterrupt):
            at_moment(moment, ctrl_c, work)
        was_enabled, _ = gc.isenabled(), gc.enable()
        assert was_enabled, moment
    assert len(moments) > 4


def _in_blocks():
    with la.use_device("numpy"), la.use_memory_limit(LIMIT):
        pass


@pytest.mark.parametrize(
    "work",
    [
        _in_blocks,
        lambda: _compiled_step()(la.array(DATA), la.array(DATA)),
        lambda: la.grad(la.sum)(la.array(DATA)),
        lambda: la.nn.init(lambda parameters, x: x @ la.nn.param(parameters, "w", (None, 2)), 0, DATA),
    ],
    ids=["blocks", "compile", "grad", "init"],
)
def test_ctrl_c_leaves_no_setting_behind(work):
    """Even while the traceback is kept, as it is at a prompt."""
    for _ in range(20):
        work()
    before, moments = dict(copy_context()), moments_of(work, 400)
    for moment in moments:
        with pytest.raises(KeyboardInterrupt) as kept:
            at_moment(moment, ctrl_c, work)
        assert dict(copy_context()) == before, kept.traceback
    assert len(moments) > 4
