"""What is done for each item, in three stages that threads overlap, and that a worker of a cluster runs in turn."""

from __future__ import annotations

import pickle
import tempfile
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lazyarr import trees
from lazyarr.devices import settings, use_device
from lazyarr.graph.array import Array
from lazyarr.io.batch import formats
from lazyarr.io.batch.calls import Caller, Draws, Signature
from lazyarr.io.batch.claims import Claims
from lazyarr.io.batch.items import Item
from lazyarr.io.batch.observing import Habits, Observer
from lazyarr.io.files import hidden, turns
from lazyarr.io.files.downloads import Copies
from lazyarr.io.files.paths import Place, below
from lazyarr.io.files.spellings import share_a_file
from lazyarr.io.files.stamps import stamp
from lazyarr.io.reach.fingerprints import of_code
from lazyarr.io.reach.watch import Watch
from lazyarr.runtime.pieces import ahead
from lazyarr.runtime.sources import is_streamed

if TYPE_CHECKING:
    from lazyarr.io.cluster import Cluster

MAX_ITEMS_AT_ONCE = 4  # more would wait for the interpreter
REMOTE_ITEMS_AT_ONCE = 8  # which mostly wait for their store

_large_item = threading.Lock()  # one at a time gets the memory, and all the cores


@dataclass
class Progress:
    """An item on its way. `value` is its inputs, then its result; `inputs` and `outputs` have stamps by path.

    The `observer` has the other files that the user's code read, and `unseen` the parts of that code which may have
    read more. If the reader is one, `values` is a digest of what it gave. It reads the `copies`.
    """

    item: Item
    value: Any = None
    inputs: dict[str, str] = field(default_factory=dict)
    copies: Copies | None = None
    observer: Observer = field(init=False)
    unseen: set[str] = field(default_factory=set)
    values: str | None = None
    signature: Signature = None
    graph: str | None = None
    outputs: dict[str, str] = field(default_factory=dict)
    error: Exception | None = None

    def __post_init__(self) -> None:
        self.observer = Observer(self.item.paths)

    def drop_copies(self) -> None:
        """Only once the result is there, since the reader may have left its files open."""
        if self.copies:
            self.copies.close()
            self.copies = None


def stamps_of(item: Item) -> dict[str, str]:
    return {str(path): listed or stamp(path) for path, listed in zip(item.paths, item.stamps, strict=True)}


@dataclass
class Work:
    """Without an `output` folder, each result comes back as NumPy's arrays."""

    caller: Caller
    device: str
    memory_limit: int | None
    reader: Callable[[Path], Any] | None
    output: Place | None = None
    writer: Callable[[Path, Any], Any] | None = None
    suffix: str = ""
    claims: Claims = field(default_factory=lambda: Claims([]))
    _habits: dict[str, Habits] = field(default_factory=dict)  # by role

    def __call__(self, item: Item) -> Progress:
        """On a worker."""
        draws, progress = Draws(self._generators), Progress(item)

        def refuse_draws(_: Progress) -> None:
            if draws.were_made():
                raise ValueError("each worker would repeat the draws of its copy of a generator; seed one from `name`")

        with turns.apart():
            for stage in (self._fetch, self._read, self._call, refuse_draws, self._finish):
                self._stage(stage, progress)
        progress.drop_copies()
        try:
            pickle.loads(pickle.dumps(progress.error))
        except Exception:  # its class cannot make the way back
            progress.error = RuntimeError(f"{type(progress.error).__name__}: {progress.error}")
        return progress

    def over(
        self, items: Sequence[Item], cluster: Cluster | None, ended: Callable[[Progress], None] = lambda progress: None
    ) -> Generator[Progress, None, None]:
        """The items in order. `ended` is told of each as soon as can be, from any thread."""
        if cluster is not None:
            with closing(cluster.futures(self, items, self._code)) as futures:
                for item, future in zip(items, futures, strict=True):
                    error = future.exception()  # Dask's own, such as that the item keeps killing its worker
                    progress = Progress(item, error=error) if error else future.result()
                    ended(self._stage(self.claim_outputs, progress))  # no worker knows those of the others
                    yield progress
            return
        cores = settings.thread_count()
        places = [self.output or Path(), *(path for item in items for path in item.paths)]
        is_local = all(isinstance(each, Path) for each in places)
        if not is_local:
            hidden.sweep(Path(tempfile.gettempdir()))  # which has the drafts and the copies
        most = min(max(cores, 2), MAX_ITEMS_AT_ONCE) if is_local else REMOTE_ITEMS_AT_ONCE
        threads = 1 if self.memory_limit is not None else min(most, len(items) or 1)

        def finish(progress: Progress) -> Progress:
            is_large = any(isinstance(x, Array) and is_streamed(x._cell.node) for x in trees.leaves(progress.value))
            share: AbstractContextManager[Any] = settings.threads_at_most(max(1, cores // threads))
            with _large_item if is_large else share:
                ended(self._stage(self._finish, progress))
            progress.drop_copies()
            return progress

        fetch, read = partial(self._stage, self._fetch), partial(self._stage, self._read)
        if self.reader is None or threads == 1:
            inputs = ahead.threaded(lambda item: read(fetch(Progress(item))), items, threads)
        else:  # the user's reader sees them in order
            fetched = ahead.threaded(fetch, map(Progress, items), 1 if is_local else threads)
            inputs = ahead.prefetched(map(read, fetched), 2)
        with closing(inputs):
            yield from ahead.threaded(finish, map(partial(self._stage, self._call), inputs), threads)

    @contextmanager
    def calling(self, progress: Progress, role: str, code: Any) -> Iterator[None]:
        """Around a call of the user's code."""
        with turns.turn():
            try:
                with progress.observer.attached(), progress.observer.hearing(progress.unseen, role):
                    yield
            finally:  # a call that fails may have filled a cache too
                if role not in self._habits:
                    self._habits[role] = Habits(code)
                if (habits := self._habits[role]).hides_reads(bool(progress.unseen) and not progress.graph):
                    progress.unseen.add(role)
                habits.note(progress.item.name, progress.observer.files, role in progress.unseen)
            progress.unseen |= {role} if habits.is_unseen else set()
            progress.observer.files |= habits.cached or {}

    def values_of(self, item: Item) -> str:
        progress = Progress(item)
        try:
            self._fetch(progress)
            self._read(progress)
            return progress.values or of_code(progress.value)
        finally:
            progress.drop_copies()

    @property
    def _code(self) -> list[Any]:
        return [self.caller.f, self.caller.params, self.reader, self.writer]

    @cached_property
    def _generators(self) -> list[Any]:
        return Watch(self._code).own_generators

    def claim_outputs(self, progress: Progress) -> None:
        for name in progress.outputs:
            self.claims.claim(progress.item.name, (self.output or Path()) / name)

    def _stage(self, stage: Callable[[Progress], None], progress: Progress) -> Progress:
        try:
            if progress.error is None:
                with use_device(self.device), progress.observer.attached():
                    stage(progress)
        except Exception as error:
            progress.value, progress.error = None, error
        except SystemExit as error:
            progress.value, progress.error = None, RuntimeError(f"it called sys.exit({error.code!r})")
        return progress

    def _fetch(self, progress: Progress) -> None:
        if (item := progress.item).fault:
            raise FileNotFoundError(item.fault)
        progress.inputs = stamps_of(item)  # first, so that a change during the read is seen next time
        if self.reader is not None:
            progress.copies = Copies(item.paths)

    def _read(self, progress: Progress) -> None:
        if self.reader is None:
            progress.value = [formats.read(path, self.memory_limit is not None) for path in progress.item.paths]
            return
        assert progress.copies is not None
        with self.calling(progress, "reader", self.reader):
            progress.value = [formats.lazily(self.reader(path)) for path in progress.copies.paths]
        if "reader" in progress.unseen:
            progress.values = of_code(progress.value)

    def _call(self, progress: Progress) -> None:
        with self.calling(progress, "f", self._code[:2]):
            result, progress.signature, progress.graph = self.caller(progress.item, progress.value)
        progress.value = formats.lazily(result)  # as it is now, since the next call may write to it

    def _finish(self, progress: Progress) -> None:
        def writer(path: Path, value: Any) -> None:
            assert self.writer is not None
            with self.calling(progress, "writer", self.writer):
                self.writer(path, value)

        if self.output is None:
            progress.value = formats.eagerly(progress.value, self.memory_limit)
            return
        values = formats.outputs_of(progress.value, progress.item.name, self.suffix)
        progress.value = None
        if share_a_file(places := [below(self.output, name) for name in values]):
            raise ValueError(f"two of the outputs {', '.join(values)} would be one file on this disk")
        placed, claim = dict(zip(places, values.values(), strict=True)), partial(self.claims.claim, progress.item.name)
        paths = formats.write(placed, self.writer and writer, self.memory_limit, claim)
        depth = len(self.output.parts)
        progress.outputs = {"/".join(path.parts[depth:]): stamp(path, settled=False) for path in paths}
