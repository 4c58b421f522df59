"""A signal's handler may raise, or read, write and save arrays and then return, at any moment.

The oracle is NumPy, with the handler run either before the statement or after it.
"""

import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
from moments import at_moment, moments_of
from support import output_of

import lazyarr as la
from lazyarr.core import claimed, forget_calls, graph_lock, known
from lazyarr.devices import registry
from lazyarr.devices.interrupts import interruptible, uninterrupted
from lazyarr.devices.libraries import LIBRARY

pytestmark = pytest.mark.usefixtures("default_mode")

DATA = np.arange(70.0 * 70).reshape(70, 70) % 7
send = partial(signal.raise_signal, signal.SIGUSR1)


@contextmanager
def handling(action, number=signal.SIGUSR1):
    before = signal.signal(number, handler := lambda number, frame: action())
    try:
        yield
        assert signal.getsignal(number) is handler
    finally:
        signal.signal(number, before)
    assert not claimed
    assert not graph_lock.lock._is_owned()


@pytest.fixture
def before_products(monkeypatch):
    """A list of functions that each product of matrices calls as it begins."""
    actions = []

    def product(*operands, out):
        for action in actions:
            action()
        np.matmul(*operands, out=out)

    monkeypatch.setitem(LIBRARY, "matmul", product)
    known.clear()
    yield actions
    known.clear()


def in_a_thread(function, *args):
    """A lock that the handler's own thread holds would let that thread in, but not this one."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(function, *args)
    pool.shutdown(wait=False)
    return future.result(60)


def begun(xp):
    """With work pending that overwrites its inputs, in several steps."""
    x, y, small, memory = xp.array(DATA), xp.array(DATA.T), xp.array(DATA[0]), DATA.copy()
    x *= 2
    y[1:] += x[1:]
    x[:9] = x[1:10] * 3
    y = (y @ x) + 1
    y[1:] -= x[1:]
    small += 1
    arrays = {"x": x, "y": y, "small": small, "memory": memory, "shared": xp.asarray(memory)}
    return {"xp": xp, "evaluate": la.eval if xp is la else lambda *arrays: None, **arrays}


def values(names):
    return [np.array(names[name]).tolist() for name in ("x", "y", "small", "memory")]


def checkpoint(names, seen):
    seen.append(values(names))
    names["x"] *= 3
    names["y"][0] = 5
    names["small"] *= 3
    names["shared"] *= 2
    names["memory"][1] += 1
    names["evaluate"](names["x"], names["y"])


def outcomes(statement):
    """What the handler sees and what is left in the end, in either order."""
    for is_first in (True, False):
        names, seen = begun(np), []
        steps = [partial(checkpoint, names, seen), partial(exec, statement, names)]
        for step in steps if is_first else steps[::-1]:
            step()
        yield [*seen, values(names)]


STATEMENTS = {  # with the number of moments to try
    "evaluate(x, y)": 90,
    "x += 1": 15,
    "x[1:] = x[:-1]": 10,
    "xp.add(x, y, out=x)": 10,
    "x.sort(0)": 10,
    "xp.add.at(x, [1, 1], 2)": 10,
    "x += memory": 10,
    "shared += y": 20,
    "shared[1:] = y[1:]": 20,
    "shared[1:] = shared[:-1]": 10,
    "xp.add(shared, y, out=shared)": 20,
    "xp.maximum(shared, y, shared)": 20,
    "shared.sort(0)": 10,
}


def afresh(statement, names):
    """By recipes and Python's executor, which have moments."""
    forget_calls()
    known.clear()
    exec(statement, names)


@pytest.mark.slow
@pytest.mark.parametrize("run", [lambda function, *args: function(*args), in_a_thread], ids=["itself", "a thread"])
@pytest.mark.parametrize("statement", STATEMENTS)
def test_a_handler_reads_and_writes_at_each_moment(statement, run):
    allowed = list(outcomes(statement))
    for _ in range(2):  # the first may take an earlier test's small results along, and so have another plan
        afresh(statement, begun(la))
    moments = moments_of(partial(afresh, statement, begun(la)), STATEMENTS[statement])
    assert moments
    for moment in moments:
        names, seen = begun(la), []
        with handling(partial(run, checkpoint, names, seen)):
            at_moment(moment, send, partial(afresh, statement, names))
        assert [*seen, values(names)] in allowed, moment


def test_a_handler_writes_while_a_template_takes_a_snapshot():
    def add(x, row):
        x += row

    def handler():
        x[...] = x * 3

    row = DATA[0].copy()
    for _ in range(3):
        add(la.array(DATA), row)
    moments = moments_of(partial(add, la.array(DATA), row), 20)
    assert moments
    for moment in moments:
        x = la.array(DATA)
        with handling(partial(in_a_thread, handler)):
            at_moment(moment, send, partial(add, x, row))
        assert x.tolist() in ((DATA * 3 + row).tolist(), ((DATA + row) * 3).tolist()), moment


@pytest.mark.parametrize(
    "statement",
    ["y.eval()", "shared[...] = y", "shared += y", "xp.add(y, 1, out=shared)", "x[y > 3] = small[:1]", "np.asarray(y)"],
)
def test_a_handler_need_not_wait_for_a_long_evaluation(statement, before_products):
    """It ends the statement in the first of the steps that the operand needs."""
    names, steps = begun(la) | {"np": np}, []
    names["y"] = names["y"] @ names["x"]
    before_products.append(lambda: steps.append(send()))
    with handling(partial(sys.exit, 3)), pytest.raises(SystemExit):
        afresh(statement, names)
    assert len(steps) <= 1  # of the two
    before_products.clear()
    wanted = begun(np)
    assert values(names) == values(wanted | {"y": wanted["y"] @ wanted["x"]})


@pytest.mark.parametrize("statement", ["small += 1", "small[1:] = small[:-1]", "xp.add(small, 1, out=small)"])
def test_a_handler_writes_while_work_that_runs_at_once_evaluates_its_operand(statement):
    allowed, code = list(outcomes(statement)), compile(statement, "loop", "exec")
    for _ in range(20):
        exec(code, begun(la))

    def pending():
        names = begun(la)
        names["small"][...] = names["small"].cumsum() * 0 + names["small"]
        return names

    moments = moments_of(partial(exec, code, pending()), 10)
    assert moments
    for moment in moments:
        forget_calls()
        for _ in range(20):
            exec(code, begun(la))
        names, seen = pending(), []
        with handling(partial(checkpoint, names, seen)):
            at_moment(moment, send, partial(exec, code, names))
            if not seen:  # this run had fewer moments
                send()
        assert [*seen, values(names)] in allowed, moment


@pytest.mark.parametrize("kind", [SystemExit, ValueError, MemoryError])
@pytest.mark.parametrize("work", ["evaluate(x, y)", "flush.try_to_store(x._cell.node, y._cell.node)"])
def test_a_handlers_exception_arrives_as_it_is(kind, work):
    """lazyarr takes the last two for the fault of the data, where they come from a step."""
    work = f"from lazyarr.runtime import flush; {work}"

    def fail():
        raise error

    afresh(work, begun(la))
    for moment in moments_of(partial(afresh, work, begun(la)), 25, ("lazyarr.devices", "lazyarr.runtime")):
        names, error = begun(la), kind("stop")
        with handling(fail), pytest.raises(kind) as caught:
            at_moment(moment, send, partial(afresh, work, names))
        assert (caught.value, error.args, error.__context__) == (error, ("stop",), None), moment
        assert values(names) == values(begun(np)), moment


@pytest.mark.slow
@pytest.mark.parametrize(("name", "limit"), [("npy", None), ("npy", "32KiB"), ("zarr", None)])
def test_a_handler_saves_while_a_file_is_loaded_and_saved(name, limit, tmp_path):
    source, mine, theirs = (tmp_path / f"{each}.{name}" for each in ("source", "mine", "theirs"))
    la.save(source, DATA)

    def work(names):
        forget_calls()
        known.clear()
        la.save(mine, names["x"] + la.load(source, "r"), limit)

    def save(names):
        la.save(theirs, names["x"] - la.load(source, "r"), "32KiB" if limit else None)

    work(begun(la))
    for moment in moments_of(partial(work, begun(la)), 6, ("lazyarr.io", "lazyarr.runtime.pieces")):
        names, x = begun(la), begun(np)["x"]
        la.save(theirs, DATA)
        with handling(partial(in_a_thread, save, names)):
            at_moment(moment, send, partial(work, names))
        assert np.array_equal(la.load(mine), x + DATA)
        assert np.array_equal(la.load(theirs), x - DATA)


@pytest.mark.parametrize("earlier_runs", [0, 3], ids=["in Python", "in the core"])
@pytest.mark.parametrize("reads", [False, True])
def test_an_evaluation_goes_on_after_a_handler(earlier_runs, reads, monkeypatch, before_products):
    """It starts again only if the handler needed its arrays."""
    monkeypatch.setattr(registry, "_owners", {})  # as if no other test had opened a device
    seen, products = [], []
    for _ in range(earlier_runs):
        exec("evaluate(x, y)", begun(la))

    def interrupted():
        products.append(bool(claimed))
        if len(products) == 1:
            send()

    names = begun(la)
    before_products.append(interrupted)
    with handling(lambda: seen.append(reads and values(names))):
        exec("evaluate(x, y)", names)
    assert (products[0], len(products)) == (True, 1 + reads)
    assert seen == [reads and values(begun(np))]
    assert values(names) == values(begun(np))


def test_a_handler_may_wait_for_a_thread_that_waits_for_the_claim(before_products):
    names, seen = begun(la), []
    reader = threading.Thread(target=lambda: seen.append(values(names)), daemon=True)

    def interrupted():
        before_products.clear()
        reader.start()
        time.sleep(0.02)  # in which it most likely begins to wait
        send()

    before_products.append(interrupted)
    with handling(partial(reader.join, 60)):
        la.eval(names["x"], names["y"])
        assert seen == [values(begun(np))]


def test_a_handler_does_not_interrupt_its_own_evaluation():
    events = []

    def handler():
        events.append("handler")
        if len(events) == 1:
            with uninterrupted(), interruptible():
                send()
                events.append("evaluated")

    with handling(handler), uninterrupted(), interruptible():
        send()
    assert events == ["handler", "evaluated", "handler"]


def test_every_signal_that_was_held_back_is_handled_once_though_one_raises():
    calls, (reader, writer) = [], os.pipe()
    os.set_blocking(writer, False)
    before = signal.set_wakeup_fd(writer)  # by which asyncio counts signals
    try:
        with handling(lambda: 1 / 0), handling(lambda: calls.append("second"), signal.SIGUSR2):
            with pytest.raises(ZeroDivisionError), uninterrupted():
                send()
                signal.raise_signal(signal.SIGUSR2)
                calls.append("block")
            assert calls == ["block", "second"]
        assert list(os.read(reader, 9)) == [signal.SIGUSR1, signal.SIGUSR2]
    finally:
        signal.set_wakeup_fd(before)
        os.close(reader)
        os.close(writer)


def test_a_handler_that_was_set_from_c_stays(python):
    script = """
        import faulthandler, signal, sys
        signal.signal(signal.SIGUSR1, lambda *_: print("Python's"))
        faulthandler.register(signal.SIGUSR1, sys.stdout, all_threads=False)
        (la.ones(3) + 1).eval()
        signal.raise_signal(signal.SIGUSR1)
    """
    assert output_of(python(script))[0] == "Stack"


def test_real_signals_at_any_time(python, tmp_path):
    """From the first import of the compiler on, through executables with threads, under a timer that never rests."""
    script = f"""
        import signal
        x, matrix, extra, steps, is_busy = la.array(np.zeros((1200, 1200))), la.eye(8), [], 0, False

        def handler(*_):
            global is_busy
            ticks.append(None)
            if len(ticks) % 16 or is_busy:
                return
            is_busy = True
            x[...] += 1000
            extra.append(1000)
            if len(extra) % 4 == 1:
                la.save({str(tmp_path / "x.npy")!r}, x)
                saved = np.load({str(tmp_path / "x.npy")!r})
                assert saved.min() == saved.max() and saved[0, 0] - sum(extra) in (steps, steps + 1)
            is_busy = False

        ticks = []
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
        while steps < 60 or len(extra) < 12:
            x += 1
            steps += 1
            la.eval(x, (x[:, :8] @ matrix).sum())
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(np.unique(np.array(x)).tolist() == [steps + sum(extra)])
    """
    assert output_of(python(script, LAZYARR_NUM_THREADS="2"), timeout=120) == ["True"]


def test_an_exit_from_a_handler_is_never_lost_and_repeats_no_step(python):
    script = """
        import signal, sys
        x, steps = la.array(np.zeros(1 << 21)), 0
        signal.signal(signal.SIGALRM, lambda *_: sys.exit())
        for attempt in range(100):
            try:
                signal.setitimer(signal.ITIMER_REAL, 1e-4 + attempt * 37e-6)
                while True:
                    x += 1
                    steps += 1
                    la.eval(x, x * 2)  # which frees a buffer
            except SystemExit:
                assert float(x.min()) == float(x.max()) and x[0] - steps in (0, 1)
                steps = int(x[0])
        print("done")
    """
    assert output_of(python(script, LAZYARR_NUM_THREADS="2"), timeout=120) == ["done"]
