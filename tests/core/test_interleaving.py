"""Threads that write to separate parts of one array lose nothing, wherever one gives way to the other.

The other thread's turn is taken in this one, at a chosen moment, so each order of events can be repeated.
"""

from contextvars import Context
from functools import partial
from itertools import product

import numpy as np
import pytest
from moments import at_moment, moments_of

import lazyarr as la
from lazyarr.core import claimed, forget_calls, graph_lock
from lazyarr.devices import registry, settings

pytestmark = pytest.mark.usefixtures("default_mode")

SHAPE = 4, 2100  # large enough for the pool
MASK = np.arange(4)[:, None] == np.zeros(SHAPE)

STATES = {
    "stored": "",
    "pending": "old = np.asarray(x); x[3] = 7",  # what is exported is not written in place
}
MINE = {  # with the number of moments to try
    "x[0] += 1": 60,
    "shared[0, 1:] = [5]": 30,
    "x[0] = xp.maximum(x[0], 3) * 2": 6,
    "x[0, 1] = np.array(2)": 6,
    "x[0, [1, 2]] += 3": 3,
    "x[MASK] = 5": 12,
    "xp.add(MASK, 2.0, out=x, where=MASK)": 12,
    "xp.putmask(x, MASK, 5)": 12,
}
THEIRS = [
    "shared[1, 0] += 1; shared[1, 0]; old = np.asarray(x); x[1] = 3; x.eval(); shared[1, 0]",
    "old = np.asarray(x); x[1] = -1; x.eval(); old = None; others = [xp.array(np.ones(SHAPE)) for _ in 'ab']",
]


def run(text, names):
    exec(text if names["xp"] is la else text.replace("x.eval()", "pass"), names)


def begun(xp, state):
    x = xp.array(np.arange(np.prod(SHAPE), dtype=float).reshape(SHAPE))
    run(STATES[state], names := {"xp": xp, "np": np, "x": x, "shared": x[:3], "MASK": MASK, "SHAPE": SHAPE})
    return names


def others_may_run():
    return not (graph_lock.lock._is_owned() or claimed)


@pytest.mark.parametrize("mine", MINE)
@pytest.mark.parametrize("state", STATES)
def test_no_write_is_lost(state, mine):
    modules, turns = ("lazyarr.graph.writing", "lazyarr.ops", "lazyarr.runtime"), []

    def turn(theirs, got, want):
        if others_may_run():
            turns.append((Context().run(run, theirs, got), run(theirs, want)))  # as a thread has its own

    def by_recipes(names):
        forget_calls()  # what the core stamps out, it does under the lock
        run(mine, names)

    for _ in range(3):  # a graph takes the short way from its third time
        run(mine, begun(la, state))
    for moment, theirs in product(moments_of(partial(by_recipes, begun(la, state)), MINE[mine], modules), THEIRS):
        got, want = begun(la, state), begun(np, state)
        at_moment(moment, partial(turn, theirs, got, want), partial(by_recipes, got))
        run(mine, want)
        assert np.array_equal(got["x"].numpy(), want["x"]), (theirs, moment)
    assert turns


@pytest.mark.parametrize("earlier_runs", [0, 3])
def test_a_value_that_two_threads_compute_keeps_its_first_buffer(earlier_runs, monkeypatch):
    monkeypatch.setattr(registry, "_owners", {})  # as if no other test had opened a device
    source = la.array(np.zeros(SHAPE))
    for _ in range(earlier_runs):
        la.sort(source).eval()
    x, thread_count = la.sort(source), settings.thread_count  # which a sort calls as it runs

    def their_turn():
        monkeypatch.setattr(settings, "thread_count", thread_count)
        x.eval()[1, 0]
        return 1

    monkeypatch.setattr(settings, "thread_count", their_turn)
    x.eval()[0, 0] = 5
    assert settings.thread_count is thread_count
    assert x.numpy()[0, 0] == 5
