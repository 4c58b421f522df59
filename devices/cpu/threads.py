"""Shares a kernel's tasks among threads. The caller works too, and sees Ctrl-C between its tasks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import lru_cache
from typing import TypeVar

from lazyarr.devices.locks import at_fork

Workspace = TypeVar("Workspace")


@lru_cache(maxsize=1)
def _helpers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max_workers=1024, thread_name_prefix="lazyarr")  # started only as needed


at_fork(after_in_child=_helpers.cache_clear)


def share(task: Callable[[int, Workspace], None], starts: range, workspaces: Sequence[Workspace]) -> None:
    """Run `task(start, workspace)` for each start, on one thread for each workspace."""
    remaining = iter(starts)
    stopped = False

    def work(workspace: Workspace) -> None:
        nonlocal stopped
        try:
            for start in remaining:
                if stopped:
                    return
                task(start, workspace)
        except BaseException:
            stopped = True
            raise

    helping: list[Future[None]] = []
    try:
        with suppress(RuntimeError):  # no thread starts once the interpreter is shutting down
            for workspace in workspaces[1 : len(starts)]:
                helping.append(_helpers().submit(work, workspace))
        work(workspaces[0])
        for future in helping:
            if not future.cancel():
                future.result()
    except Exception:
        stopped = True
        wait(helping)
        raise
    finally:
        stopped = True
