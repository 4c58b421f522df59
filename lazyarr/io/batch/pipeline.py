"""`Pipeline`: one function over many batches or files."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lazyarr import trees
from lazyarr.devices import registry, settings
from lazyarr.graph.array import Array
from lazyarr.io.batch.summary import Summary, tallied
from lazyarr.io.files import paths
from lazyarr.runtime import limits

if TYPE_CHECKING:
    from lazyarr.io.batch.items import Item
    from lazyarr.io.batch.work import Work
    from lazyarr.io.cluster import Cluster

QUEUED = 2  # batches that wait between two stages

Params = Mapping[str, Any] | None
_NOT_GIVEN: Any = object()


class Pipeline:
    """Runs the function `f` over many batches or files, while other threads read and write.

    `f` gets lazy arrays, and the dict `params` by keyword. `device` and `memory_limit` are as for `eval`, and hold for
    each item. All four are attributes, and so is `summary`, the `Summary` of the latest `run` or `reduce`.
    """

    def __init__(
        self,
        f: Callable[..., Any],
        params: Params = None,
        *,
        device: str | None = None,
        memory_limit: int | str | None = None,
    ) -> None:
        if not callable(f):
            raise TypeError(f"Pipeline: takes a function, not {type(f).__name__}")
        self.f, self.params, self.summary = f, _checked(params), Summary()
        self.device = None if device is None else registry.checked(device, "Pipeline")
        self.memory_limit = None if memory_limit is None else limits.byte_count("Pipeline: memory_limit", memory_limit)

    def map(self, batches: Iterable[Any], params: Params = None) -> Iterator[Any]:
        """An iterator over `f`'s result for each of `batches`, in order. A tuple is several arguments.

        Results are NumPy's arrays, unless the batch is lazy. `params` go over those of the pipeline. One thread takes
        batches and copies them, and another computes, while the caller uses earlier results.
        """
        from lazyarr.graph import evaluation
        from lazyarr.io.batch import formats
        from lazyarr.runtime.pieces import ahead

        if isinstance(batches, str | os.PathLike):
            raise TypeError("Pipeline: map takes batches, and not a path; see run and reduce")
        shared, device, batches = self._params(params), self.device or registry.current(), iter(batches)

        def copied(batch: Any) -> tuple[Any, bool]:
            """What is still to be read is read now, before the source moves on or calls the same library again."""
            copy = formats.lazily(batch)
            if self.memory_limit is None:
                formats.read_small_sources(copy)
            return copy, any(isinstance(x, Array) for x in trees.leaves(batch))

        def computed(batch: Any, is_lazy: bool) -> Any:
            with registry.use_device(device):
                result = self.f(*(batch if type(batch) is tuple else (batch,)), **formats.lazily(shared))
                if not is_lazy:
                    return formats.eagerly(result, self.memory_limit)
                result = formats.lazily(result)
                evaluation.eval(
                    [x for x in trees.leaves(result) if isinstance(x, Array)], memory_limit=self.memory_limit
                )
                return result

        def results() -> Iterator[Any]:
            with closing(ahead.prefetched(map(copied, batches), QUEUED)) as taken:
                yield from (computed(*pair) for pair in taken)

        return ahead.prefetched(results(), QUEUED)

    def run(
        self,
        inputs: Any,
        output: str | os.PathLike[str],
        client: Any = None,
        *,
        params: Params = None,
        reader: Callable[[Path], Any] | None = None,
        writer: Callable[[Path, Any], Any] | None = None,
        suffix: str = ".npy",
        resume: bool = True,
        on_error: str = "continue",
        storage_options: Params = None,
    ) -> Summary:
        """Write `output/<name><suffix>` for each input, unless an earlier run's result holds. It gives a `Summary`.

        - `inputs`: a pattern, a folder or a list of paths. A tuple or a dict of those gives `f` several arguments.
        - `client`: a `distributed.Client` to run on.
        - `params`: keyword arguments for `f`, over those of the pipeline.
        - `reader(path)`, `writer(path, value)`: for files other than `.npy`, Zarr and images.
        - `resume`: if False, every item is done again.
        - `on_error`: "continue" logs a bad item and goes on, and "stop" raises its error.
        - `storage_options`: obstore's, for the inputs and the output that are URLs.
        """
        from lazyarr.io.batch import formats, runs

        if not isinstance(suffix, str) or "/" in suffix or os.sep in suffix:
            raise ValueError(f"Pipeline: suffix must be the end of a file's name, such as '.png', not {suffix!r}")
        suffix = f".{suffix}" if suffix.isalnum() else suffix
        if writer is None:
            formats.check_suffix(suffix)
        folder = _place("output", output, storage_options)
        work, items, cluster = self._begin(inputs, folder, client, params, reader, on_error, storage_options)
        work.output, work.writer, work.suffix = folder, writer, suffix
        with registry.use_device(work.device), tallied(self.summary, len(items), on_error == "stop") as tally:
            runs.FileRun(work, items, cluster, resume, tally).run()
        return self.summary

    def reduce(
        self,
        inputs: Any,
        combine: Callable[[Any, Any], Any],
        client: Any = None,
        *,
        initial: Any = _NOT_GIVEN,
        params: Params = None,
        reader: Callable[[Path], Any] | None = None,
        state: str | os.PathLike[str] | None = None,
        resume: bool = True,
        on_error: str = "stop",
        storage_options: Params = None,
    ) -> Any:
        """The items' results, folded in order by `combine(so_far, result)`, which gets NumPy's arrays.

        The fold starts from `initial`, or else from the first result. The value so far is kept in the file `state`; by
        default in the cache folder, until the reduction ends. A bad item raises its error, and a later call goes on
        from there; `on_error="continue"` gives the value without it. The other arguments are as for `run`.
        """
        from lazyarr.io.batch import runs
        from lazyarr.io.batch.folding import Fold
        from lazyarr.io.reach.fingerprints import digest

        if not callable(combine):
            raise TypeError(f"Pipeline: combine must be a function, not {type(combine).__name__}")
        work, items, cluster = self._begin(inputs, None, client, params, reader, on_error, storage_options)
        own_name = digest(str(items[0].paths[0]), getattr(self.f, "__qualname__", None)) + ".npz"
        own_path = settings.cache_directory() / "reductions" / own_name
        path = own_path if state is None else _place("state", state, storage_options)
        fold = Fold(paths.absolute(path), combine, [] if initial is _NOT_GIVEN else [initial])
        if resume:
            fold.restore()
        with registry.use_device(work.device), tallied(self.summary, len(items), on_error == "stop") as tally:
            values = runs.reduced(work, items, cluster, fold, tally)
        if state is None and not self.summary.failed:
            own_path.unlink(missing_ok=True)
        if not values:
            raise ValueError(f"Pipeline: every item failed, so there is nothing to combine: {self.summary}")
        return values[0]

    def _params(self, params: Params) -> dict[str, Any]:
        from lazyarr.io.batch import formats

        shared: dict[str, Any] = formats.lazily(self.params | _checked(params))
        return shared

    def _begin(
        self,
        inputs: Any,
        output: paths.Place | None,
        client: Any,
        params: Params,
        reader: Any,
        on_error: str,
        options: Params,
    ) -> tuple[Work, list[Item], Cluster | None]:
        from lazyarr.io.batch import calls, items, work
        from lazyarr.io.cluster import Cluster
        from lazyarr.runtime.pieces.running import KEPT_BYTES

        if on_error not in ("continue", "stop"):
            raise ValueError(f"Pipeline: on_error must be 'continue' or 'stop', not {on_error!r}")
        found, caller = items.find(inputs, output, options), calls.Caller(self.f, self._params(params))
        caller.check(next(item for item in found if not item.fault))
        cluster = None if client is None else Cluster("Pipeline", client)
        limit = cluster.memory_limit if cluster and self.memory_limit is None else self.memory_limit
        caller.store_shared(KEPT_BYTES if limit is None else min(KEPT_BYTES, limit // 4))
        self.summary = Summary()
        return work.Work(caller, self.device or registry.current(), limit, reader), found, cluster


def _place(name: str, given: Any, storage_options: Params) -> paths.Place:
    if not paths.is_place(given):
        raise TypeError(f"Pipeline: {name} must be a path or a URL, not {type(given).__name__}")
    return paths.absolute(paths.writable("Pipeline", given, storage_options))


def _checked(params: Params) -> dict[str, Any]:
    if not isinstance(params, Mapping | None):
        raise TypeError(f"Pipeline: params must be a dict of keyword arguments, not {type(params).__name__}")
    return dict(params or {})
