"""Compiles kernels in another thread, while the program goes on without them."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from contextlib import suppress

from lazyarr.devices.cpu import jit
from lazyarr.devices.locks import at_fork, fork_safe_lock
from lazyarr.scheduler.kernel import Kernel

MAX_TRIED = 16 * jit.MAX_LOADED

waiting: dict[str, Kernel] = {}  # by digest. There is a thread for as long as there are any.
_tried: set[str] = set()
_lock = fork_safe_lock()
at_fork(after_in_child=waiting.clear)


def are_ready(kernels: Iterable[Kernel]) -> bool:
    """Those that are not will be. One that failed counts as ready, so that whoever runs it gets the error."""
    missing = {each.digest: each for each in kernels if not jit.is_loaded(each) and each.digest not in _tried}
    if not missing:
        return True
    with _lock:
        if not waiting:
            try:
                threading.Thread(target=_compile, name="lazyarr_compiler", daemon=False).start()
            except RuntimeError:  # no thread starts once the interpreter is shutting down
                return True
        waiting.update(missing)
    return False


def _compile() -> None:
    """A program that ends waits for one kernel at most."""
    digest = ""
    while True:
        with _lock:
            waiting.pop(digest, None)
            if not threading.main_thread().is_alive():
                waiting.clear()
            if not waiting:
                return
            digest, kernel = next(iter(waiting.items()))
        with suppress(Exception):
            jit.entry(kernel)
        if len(_tried) >= MAX_TRIED:
            _tried.clear()
        _tried.add(digest)
