"""Work on a Dask cluster. Its scheduler does the scheduling, and runs a lost worker's tasks again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from typing import Any

from lazyarr import ahead, extras
from lazyarr.devices import settings

TASKS_PER_THREAD = 4  # that are submitted at one time


class Cluster:
    def __init__(self, name: str, client: Any) -> None:
        distributed = extras.needed("distributed", "dask", f"{name}: client")
        if not isinstance(client, distributed.Client):
            raise TypeError(f"{name}: client must be a distributed.Client, not {type(client).__name__}")
        self._name, self._client = name, client
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        self._threads = Counter[str]()  # by host
        for worker in workers:
            self._threads[worker["host"]] += worker["nthreads"]
        shares = [worker["memory_limit"] // worker["nthreads"] for worker in workers if worker["memory_limit"]]
        # For one task. Dask pauses a worker at 80% of its own limit.
        self.memory_limit: int | None = min(shares) // 2 if shares else None

    def futures(self, work: Callable[[Any], Any], items: Iterable[Any]) -> Generator[Any, None, None]:
        """A future for `work` on each item, in order. `work` is sent once, and may run twice for an item."""
        import cloudpickle

        try:
            pickled = cloudpickle.dumps(work)
        except Exception as error:
            raise TypeError(f"{self._name}: the work cannot be sent to a cluster: {error}") from error
        # Unlike scattered data, a task's result is made again if its worker dies.
        shared = self._client.submit(cloudpickle.loads, pickled, pure=False)

        def submit(item: Any) -> Any:
            return self._client.submit(_on_worker, shared, _Whole(item), self._threads, pure=False)

        return ahead.futures(submit, items, TASKS_PER_THREAD * max(self._threads.total(), 8))

    def map(self, work: Callable[[Any], Any], items: Iterable[Any]) -> Generator[Any, None, None]:
        with closing(self.futures(work, items)) as futures:
            for future in futures:
                yield future.result()


class _Whole:
    """Keeps Dask from looking for tasks inside a tuple."""

    def __init__(self, item: Any) -> None:
        self.item = item


def _on_worker(work: Callable[[Any], Any], given: _Whole, threads: Counter[str]) -> Any:
    from distributed import get_worker
    from distributed.comm import get_address_host

    cores = settings.core_count()
    sharing = threads[get_address_host(get_worker().address)] or cores  # a host that joined later gets the safe side
    with settings.threads_at_most(max(1, cores // sharing)):
        return work(given.item)
