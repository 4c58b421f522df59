"""Requests that are under way together, since each mostly waits."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from contextvars import copy_context
from itertools import chain, islice
from typing import TypeVar

from lazyarr.devices.interrupts import uninterrupted

Item = TypeVar("Item")

MAX_REQUESTS = 16
IN_FLIGHT_BYTES = 8 << 20  # for one read or write, unless one request alone has more


def requests_for(nbytes: int) -> int:
    """How many of this size may be under way for one read or write."""
    return max(1, min(MAX_REQUESTS, IN_FLIGHT_BYTES // max(nbytes, 1)))


def at_once(work: Callable[[Item], object], items: Iterable[Item], threads: int = MAX_REQUESTS) -> None:
    """The calling thread is one of them. After a failure no item is begun, and nothing goes on once this has ended."""
    first = list(islice(rest := iter(items), threads))
    if len(first) < 2:
        for item in chain(first, rest):
            work(item)
        return
    waiting, taking, failures = chain(first, rest), threading.Lock(), list[BaseException]()

    def share() -> None:
        try:
            while not failures:
                with taking:
                    taken = list(islice(waiting, 1))
                if not taken:
                    return
                work(taken[0])
        except BaseException as failure:
            failures.append(failure)

    helpers = [threading.Thread(target=copy_context().run, args=(share,), name="lazyarr_request") for _ in first[1:]]
    try:
        with uninterrupted():
            for helper in helpers:
                helper.start()
        share()
    except BaseException as failure:
        failures.append(failure)
    with uninterrupted():
        for helper in filter(threading.Thread.is_alive, helpers):
            helper.join()
    if failures:
        raise next((each for each in failures if not isinstance(each, Exception)), failures[0])
