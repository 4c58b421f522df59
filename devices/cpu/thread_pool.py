"""The threads that help with kernels. They wait in machine code, since waking one takes as long as a short kernel."""

from __future__ import annotations

import ctypes
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.resources import files

from lazyarr.devices.cpu import jit
from lazyarr.devices.locks import at_fork, fork_safe_lock

MAX_HELPERS = 1024
MAILBOX_WORDS = 16
LOOKS = 1000  # for a job, which take about a millisecond in all, before a helper sleeps
CLOSE_TOGETHER = 2e-4  # seconds between brief jobs

_WORD, _ADDRESS = ctypes.c_int64, ctypes.c_void_p


class Job(ctypes.Structure):
    """The tasks from `next` to `stop`, drawn `step` at a time. Each thread takes `pitch` bytes of `workspaces`.

    If a task fails, `failure` is what the kernel returned, and `report` is the workspace of its thread.
    """

    _fields_ = (
        ("kernel", _ADDRESS),
        ("words", ctypes.c_char_p),
        *((name, _WORD) for name in ("phase", "next", "stop", "step")),
        ("workspaces", _ADDRESS),
        *((name, _WORD) for name in ("pitch", "taken", "failure")),
        ("report", _ADDRESS),
    )


class _ThreadPool:
    def __init__(self) -> None:
        text = files(__package__).joinpath("thread_pool.ll").read_text("utf-8")
        self._code = jit.routines(text.replace("YIELD", "SwitchToThread" if os.name == "nt" else "sched_yield"))
        self._lead = ctypes.CFUNCTYPE(None, ctypes.POINTER(Job), _ADDRESS, _WORD)(self._code.address("lead"))
        self._follow = ctypes.CFUNCTYPE(None, _ADDRESS, _WORD, _WORD)(self._code.address("follow"))
        self._mailboxes = (_WORD * (MAILBOX_WORDS * MAX_HELPERS))()
        self.addresses = self._code.address("lead"), ctypes.addressof(self._mailboxes)
        self._bells: list[threading.Lock] = []
        self.last_asked = 0.0

    def hire(self, helpers: int) -> None:
        if len(self._bells) >= helpers:
            return
        with _hiring, suppress(RuntimeError):  # no thread starts once the interpreter is shutting down
            for number in range(len(self._bells), min(helpers, MAX_HELPERS)):
                self._bells.append(threading.Lock())
                threading.Thread(target=self._help, args=(number,), name=f"lazyarr_{number}", daemon=True).start()

    def run(self, job: Job, helpers: int) -> None:
        """The caller works too, without the GIL. A helper that is late, or busy with another job, is not waited for."""
        self._lead(job, self._mailboxes, self.wake(helpers))

    def wake(self, helpers: int) -> int:
        """Gives how many there are."""
        for bell in self._bells[:helpers]:
            if bell.locked():
                with suppress(RuntimeError):  # another caller has just rung it
                    bell.release()
        return min(helpers, len(self._bells))

    def _help(self, number: int) -> None:
        while self._bells[number].acquire():
            self._follow(self._mailboxes, number, LOOKS)


_hiring = fork_safe_lock()
_pool = cache(_ThreadPool)
at_fork(after_in_child=_pool.cache_clear)


def awake(threads: int, is_brief: bool = False) -> tuple[int, int, int]:
    """For a job that is about to be led from elsewhere: the address of `lead`, that of the mailboxes, the helpers.

    A brief job gets helpers only in a run of jobs. Alone, it would not repay their waking, or the trip of its data.
    """
    pool = _pool()
    before, pool.last_asked = pool.last_asked, time.perf_counter()
    if is_brief and pool.last_asked - before > CLOSE_TOGETHER:
        return *pool.addresses, 0
    pool.hire(threads - 1)
    return *pool.addresses, pool.wake(threads - 1)


def ready(threads: int) -> Callable[[Job, int], None]:
    """A function that runs a job with so many helpers, and cannot fail."""
    pool = _pool()
    pool.hire(threads - 1)
    return pool.run
