"""Blocks in which work on large arrays has a memory limit, or runs on a cluster."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any

from lazyarr.devices.interrupts import setting
from lazyarr.runtime import limits


def use_memory_limit(limit: int | str) -> AbstractContextManager[None]:
    """A context manager: in its block, `limit` stands in for the available memory, in this thread or task.

    So it holds for `eval` and `save` if they are given none, and for what runs at its own line, such as a fallback.
    The variable `LAZYARR_MEMORY_LIMIT` does the same for a whole process.
    """
    return setting({limits.in_use: limits.byte_count("use_memory_limit: the limit", limit)})


def use_cluster(client: Any, temp: Any = None, storage_options: Any = None) -> AbstractContextManager[None]:
    """A context manager: in its block, pieces run on the workers of a `distributed.Client`.

    `temp` is a folder or a URL, with its `storage_options`, where all workers can keep temporary stores. Without it,
    those go beside the output of a `save`, or else to this machine's temporary folder.
    """
    from lazyarr.io.cluster import Cluster

    return setting({limits.cluster: Cluster("use_cluster", client, temp, storage_options)})
