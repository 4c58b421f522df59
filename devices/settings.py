"""Settings from the environment. Each is read when it is needed, so a change applies from then on."""

from __future__ import annotations

import os
import sys
from contextlib import AbstractContextManager
from contextvars import ContextVar
from pathlib import Path

from lazyarr.devices import containers
from lazyarr.devices.interrupts import setting

most_threads = ContextVar("lazyarr_threads", default=sys.maxsize)


def device_name() -> str:
    return os.environ.get("LAZYARR_DEVICE") or "cpu"


def always_compile() -> bool:
    mode = os.environ.get("LAZYARR_JIT") or "auto"
    if mode not in ("auto", "always"):
        raise ValueError(f"LAZYARR_JIT must be 'auto' or 'always', not {mode!r}")
    return mode == "always"


def refuse_fallbacks() -> bool:
    mode = os.environ.get("LAZYARR_FALLBACK") or "allow"
    if mode not in ("allow", "error"):
        raise ValueError(f"LAZYARR_FALLBACK must be 'allow' or 'error', not {mode!r}")
    return mode == "error"


def core_count() -> int:
    """Those that this process may run on, or fewer under a container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *containers.core_quotas()])


def thread_count() -> int:
    """For one kernel."""
    text = os.environ.get("LAZYARR_NUM_THREADS")
    if text and (not text.strip().isdecimal() or not int(text)):
        raise ValueError(f"LAZYARR_NUM_THREADS must be a positive integer, not {text!r}")
    return min(int(text) if text else core_count(), most_threads.get())


def threads_at_most(count: int) -> AbstractContextManager[None]:
    """For work that shares the cores with other work."""
    return setting({most_threads: min(count, most_threads.get())})


def cache_directory() -> Path:
    import platformdirs

    return Path(os.path.expanduser(os.environ.get("LAZYARR_CACHE_DIR") or platformdirs.user_cache_dir("lazyarr")))
