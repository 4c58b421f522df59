"""Iterators that work ahead of their reader, by a bounded amount, and keep their order."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from queue import SimpleQueue
from typing import Any, TypeVar

from lazyarr.devices.interrupts import atomic, interruptible

Item = TypeVar("Item")
Result = TypeVar("Result")

waiting: ContextVar[tuple[threading.Thread, ...]] = ContextVar("lazyarr_waiting", default=())  # for this thread's work


def futures(submit: Callable[[Item], Any], items: Iterable[Item], depth: int) -> Generator[Any, None, None]:
    """A future for each item, with up to `depth` submitted. Those not yet given are cancelled when this is closed."""
    submitted: deque[Any] = deque()
    try:
        for item in items:
            with atomic():  # all of Python's thread pools share a lock
                submitted.append(submit(item))
            if len(submitted) >= depth:
                yield submitted.popleft()
        while submitted:
            yield submitted.popleft()
    finally:
        for future in submitted:
            future.cancel()


def result_of(future: Any) -> Any:
    with interruptible():
        return future.result()


def threaded(work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Generator[Result, None, None]:
    """`map`, in threads that have the reader's device and settings. Closing it waits for work that has begun."""
    if threads == 1:
        yield from map(work, items)
        return
    pool, readers = ThreadPoolExecutor(threads, "lazyarr_ahead"), (*waiting.get(), threading.current_thread())

    def in_a_thread(item: Item) -> Result:
        waiting.set(readers)
        return work(item)

    try:
        for future in futures(lambda item: pool.submit(copy_context().run, in_a_thread, item), items, threads + 1):
            yield result_of(future)
    finally:
        pool.shutdown(cancel_futures=True)


def prefetched(items: Iterable[Item], depth: int) -> Generator[Item, None, None]:
    """The items, which a thread takes. Closing this does not wait for it, since their source may block."""
    ready: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()
    room, is_closed = threading.Semaphore(depth), threading.Event()

    def take() -> None:
        try:
            source = iter(items)
            while room.acquire() and not is_closed.is_set():
                ready.put((next(source), None))
        except BaseException as error:
            ready.put((None, error))

    with atomic():
        threading.Thread(target=copy_context().run, args=(take,), name="lazyarr_prefetch", daemon=True).start()
    try:
        while True:
            item, error = ready.get()
            if isinstance(error, StopIteration):
                return
            if error is not None:
                raise error
            room.release()
            yield item
    finally:
        is_closed.set()
        room.release()
