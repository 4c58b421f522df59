"""What is done for each item, in three stages that threads overlap, and that a worker of a cluster runs in turn."""

from __future__ import annotations

import os
import pickle
import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lazyarr import trees
from lazyarr.arrays.array import Array
from lazyarr.batch import formats
from lazyarr.batch.calls import Caller, Signature
from lazyarr.batch.claims import Claims
from lazyarr.batch.items import Item
from lazyarr.devices import settings, use_device
from lazyarr.files import stamps
from lazyarr.files.stamps import stamp
from lazyarr.pieces import ahead
from lazyarr.running.sources import is_streamed

if TYPE_CHECKING:
    from lazyarr.cluster import Cluster

MAX_ITEMS_AT_ONCE = 4  # more would wait for the interpreter

_large_item = threading.Lock()  # one at a time gets the memory, and all the cores


@dataclass
class Progress:
    """An item on its way. `value` is its inputs, then its result; `inputs` and `outputs` have stamps by path,
    and so has `loads`, of the other files that were given to `load`."""

    item: Item
    value: Any = None
    inputs: dict[str, str] = field(default_factory=dict)
    loads: dict[str, str] = field(default_factory=dict)
    signature: Signature = None
    graph: str | None = None
    outputs: dict[str, str] = field(default_factory=dict)
    error: Exception | None = None


def stamps_of(item: Item) -> dict[str, str]:
    return {str(path): stamp(path) for path in item.paths}


@dataclass
class Work:
    """Without an `output` folder, each result comes back as NumPy's arrays."""

    caller: Caller
    device: str
    memory_limit: int | None
    reader: Callable[[Path], Any] | None
    output: Path | None = None
    writer: Callable[[Path, Any], Any] | None = None
    suffix: str = ""
    claims: Claims = field(default_factory=lambda: Claims([]))

    def __call__(self, item: Item) -> Progress:
        """On a worker."""
        progress = self._stage(self._finish, self._stage(self._call, self._stage(self._read, Progress(item))))
        try:
            pickle.loads(pickle.dumps(progress.error))
        except Exception:  # its class cannot make the way back
            progress.error = RuntimeError(f"{type(progress.error).__name__}: {progress.error}")
        return progress

    def over(
        self, items: Sequence[Item], cluster: Cluster | None, ended: Callable[[Progress], None]
    ) -> Generator[Progress, None, None]:
        """The items in order. `ended` is told of each as soon as can be, from any thread."""
        if cluster is not None:
            with closing(cluster.futures(self, items)) as futures:
                for item, future in zip(items, futures, strict=True):
                    error = future.exception()  # Dask's own, such as that the item keeps killing its worker
                    progress = Progress(item, error=error) if error else future.result()
                    ended(self._stage(self.claim_outputs, progress))  # no worker knows those of the others
                    yield progress
            return
        cores = settings.thread_count()
        threads = 1 if self.memory_limit is not None else min(max(cores, 2), MAX_ITEMS_AT_ONCE, len(items) or 1)

        def finish(progress: Progress) -> Progress:
            is_large = any(isinstance(x, Array) and is_streamed(x._cell.node) for x in trees.leaves(progress.value))
            share: AbstractContextManager[Any] = settings.threads_at_most(max(1, cores // threads))
            with _large_item if is_large else share:
                ended(self._stage(self._finish, progress))
            return progress

        read, begun = partial(self._stage, self._read), map(Progress, items)
        is_one_by_one = self.reader is not None and threads > 1  # the user's reader need not be safe for threads
        with closing(
            ahead.prefetched(map(read, begun), 2) if is_one_by_one else ahead.threaded(read, begun, threads)
        ) as inputs:
            yield from ahead.threaded(finish, map(partial(self._stage, self._call), inputs), threads)

    def claim_outputs(self, progress: Progress) -> None:
        for name in progress.outputs:
            self.claims.claim(progress.item.name, Path(self.output or "", name))

    def _stage(self, stage: Callable[[Progress], None], progress: Progress) -> Progress:
        token = stamps.loaded.set(progress.loads)
        try:
            if progress.error is None:
                with use_device(self.device):
                    stage(progress)
        except Exception as error:
            progress.value, progress.error = None, error
        except SystemExit as error:
            progress.value, progress.error = None, RuntimeError(f"it called sys.exit({error.code!r})")
        finally:
            stamps.loaded.reset(token)
        return progress

    def _read(self, progress: Progress) -> None:
        item = progress.item
        if item.fault:
            raise FileNotFoundError(item.fault)
        progress.inputs = stamps_of(item)  # first, so that a change during the read is seen next time
        is_limited = self.memory_limit is not None
        progress.value = [
            formats.lazily(self.reader(path)) if self.reader else formats.read(path, is_limited) for path in item.paths
        ]
        for path in item.paths:
            progress.loads.pop(os.path.realpath(path), None)

    def _call(self, progress: Progress) -> None:
        result, progress.signature, progress.graph = self.caller(progress.item, progress.value)
        progress.value = formats.lazily(result)  # as it is now, since the next call may write to it

    def _finish(self, progress: Progress) -> None:
        if self.output is None:
            progress.value = formats.eagerly(progress.value, self.memory_limit)
            return
        values = formats.outputs_of(progress.value, progress.item.name, self.suffix)
        progress.value = None
        placed, claim = (
            {self.output / name: x for name, x in values.items()},
            partial(self.claims.claim, progress.item.name),
        )
        paths = formats.write(placed, self.writer, self.memory_limit, claim)
        progress.outputs = {path.relative_to(self.output).as_posix(): stamp(path, settled=False) for path in paths}
