"""Work on a Dask cluster. Its scheduler does the scheduling, and runs a lost worker's tasks again."""

from __future__ import annotations

import hashlib
import importlib
import io
import pickle
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, closing
from copy import copy
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from lazyarr import extras
from lazyarr.core import Access, Cell
from lazyarr.devices import settings
from lazyarr.graph.array import Array
from lazyarr.io.reach.surroundings import Surroundings, is_users_own
from lazyarr.runtime.frozen import FrozenGraph, freeze
from lazyarr.runtime.pieces import ahead
from lazyarr.runtime.sources import Scratch, is_streamed
from lazyarr.scheduler.window import Window

TASKS_PER_THREAD = 4  # that are submitted at one time
RECOUNT_SECONDS = 1

_imported: dict[str, bytes] = {}  # on a worker: the digests of the user's modules, as of their import
_importing = threading.Lock()
_registering = threading.Lock()  # cloudpickle has one registry for all threads


class Cluster:
    def __init__(self, name: str, client: Any, temp: Any = None, storage_options: Any = None) -> None:
        distributed = extras.needed("distributed", "dask", f"{name}: client")
        if not isinstance(client, distributed.Client):
            raise TypeError(f"{name}: client must be a distributed.Client, not {type(client).__name__}")
        self._name, self._client = name, client
        self.temp, self.storage_options = temp, storage_options
        self._threads, self._counted_at = Counter[str](), 0.0  # by host
        workers = self._count_threads()
        shares = [worker["memory_limit"] // worker["nthreads"] for worker in workers if worker["memory_limit"]]
        # For one task. Dask pauses a worker at 80% of its own limit.
        self.memory_limit: int | None = min(shares) // 2 if shares else None

    def beside(self, place: Any) -> Cluster:
        """With its temporary stores in this folder, unless the user has named one."""
        other = copy(self)
        other.temp = place if self.temp is None else self.temp
        return other

    def scratch(self) -> Scratch:
        from lazyarr.io.files.scratch import scratch_at

        if self.temp is not None:
            return scratch_at(self.temp, self.storage_options)
        import psutil

        own = {"localhost", *(each.address for card in psutil.net_if_addrs().values() for each in card)}
        if others := self._threads.keys() - own:
            why = f"this job needs a temporary store, and workers on {', '.join(sorted(others))} must reach it"
            raise ValueError(f"{self._name}: {why}; name a shared folder or a URL as `temp`")
        return scratch_at(tempfile.gettempdir())

    def _count_threads(self) -> list[Any]:
        """Gives the workers. A count never falls, since a worker that has died may be back at any moment."""
        workers, threads = list(self._client.scheduler_info(n_workers=-1)["workers"].values()), Counter[str]()
        for worker in workers:
            threads[worker["host"]] += worker["nthreads"]
        self._threads, self._counted_at = self._threads | threads, time.monotonic()
        return workers

    def futures(
        self, work: Callable[[Any], Any], items: Iterable[Any], code: Iterable[Any] = ()
    ) -> Generator[Any, None, None]:
        """A future for `work` on each item, in order. `work` is sent once, and may run twice for an item.

        `code` has the user's functions that are in it.
        """
        try:
            pickled, sources = _pickled(work), _sources(code)
        except Exception as error:
            raise TypeError(f"{self._name}: the work cannot be sent to a cluster: {error}") from error
        # Unlike scattered data, a task's result is made again if its worker dies.
        shared = self._client.submit(_Parcel, pickled, sources, pure=False)

        def submit(item: Any) -> Any:
            if time.monotonic() - self._counted_at > RECOUNT_SECONDS:
                self._count_threads()
            return self._client.submit(_on_worker, shared, _Whole(item), self._threads, pure=False)

        return ahead.futures(submit, items, TASKS_PER_THREAD * max(self._threads.total(), 8))

    def map(self, work: Callable[[Any], Any], items: Iterable[Any]) -> Generator[Any, None, None]:
        with closing(self.futures(work, items)) as futures:
            for future in futures:
                yield ahead.result_of(future)


def _pickled(work: Any) -> bytes:
    """With the user's own modules in it if they can be, since a worker may lack them, or have imported older ones."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, thing: Any) -> Any:
            if type(thing) is Array and is_streamed(thing._cell.node):
                return _unpickled, (freeze([thing._cell.node])[0], thing._window, thing._access)
            return super().reducer_override(thing)

    def dumps(by_value: list[ModuleType]) -> bytes:
        with _registering, ExitStack() as stack, io.BytesIO() as file:
            for module in by_value:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
            Pickler(file).dump(work)
            return file.getvalue()

    modules = {
        name: each for name, each in list(sys.modules.items()) if type(each) is ModuleType and name == each.__name__
    }
    own = modules.keys() - cloudpickle.list_registry_pickle_by_value() - {"__main__"}
    try:
        return dumps(
            [modules[name] for name in own if "__file__" in vars(modules[name]) and is_users_own(modules[name])]
        )
    except Exception:  # one of them holds a lock, or the like
        return dumps([])


def _sources(code: Iterable[Any]) -> dict[str, bytes]:
    """A digest of each of the user's modules that the code reaches, by name."""
    things = Surroundings(code, thorough=True).things
    names = {each.__name__ if isinstance(each, ModuleType) else getattr(each, "__module__", None) for each in things}
    modules = [module for name in names if (module := sys.modules.get(str(name))) and is_users_own(module)]
    specs = [spec for each in modules if (spec := each.__spec__) and spec.has_location and spec.name == each.__name__]
    return {spec.name: _digest(str(spec.origin)) for spec in specs}


def _digest(file: str) -> bytes:
    return hashlib.sha256(Path(file).read_bytes()).digest()


def _forget_older_modules(sources: dict[str, bytes]) -> None:
    """On a worker, which imports those that did not travel. One of them may hold the others' functions, so all go."""
    if sources.items() <= _imported.items():
        return
    importlib.invalidate_caches()
    for name in sources:
        sys.modules.pop(name, None)
    _imported.update(sources)


def _check_modules(sources: dict[str, bytes]) -> None:
    for name, digest in sources.items():
        if (file := getattr(sys.modules.get(name), "__file__", None)) and _digest(file) != digest:
            raise ImportError(f"this worker's {file} differs from the client's module {name}")


def _unpickled(frozen: FrozenGraph, window: Window | None, access: Access) -> Array:
    return Array(Cell(frozen.nodes({})[-1]), window, access)


class _Parcel:
    """Goes from worker to worker as the client pickled it. Dask's own pickle would read a lazy file whole."""

    def __init__(self, pickled: bytes, sources: dict[str, bytes]) -> None:
        self._pickled, self._sources = pickled, sources

    def __reduce__(self) -> tuple[Any, ...]:
        return _Parcel, (self._pickled, self._sources)

    @cached_property
    def work(self) -> Any:
        with _importing:
            _forget_older_modules(self._sources)
            return pickle.loads(self._pickled)

    def run(self, item: Any) -> Any:
        result = self.work(item)
        _check_modules(self._sources)
        return result


class _Whole:
    """Keeps Dask from looking for tasks inside a tuple."""

    def __init__(self, item: Any) -> None:
        self.item = item


def _on_worker(parcel: _Parcel, given: _Whole, threads: Counter[str]) -> Any:
    from distributed import get_worker
    from distributed.comm import get_address_host

    cores = settings.core_count()
    sharing = threads[get_address_host(get_worker().address)] or cores  # a host that joined later gets the safe side
    with settings.threads_at_most(max(1, cores // sharing)):
        return parcel.run(given.item)
