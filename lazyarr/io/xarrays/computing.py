"""`compute` and `persist`. As with Dask, the variables that they are given stay as they were."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy

from lazyarr.core import Cell
from lazyarr.graph import evaluation
from lazyarr.graph.array import Array
from lazyarr.io.scopes import use_cluster, use_memory_limit
from lazyarr.ops.chunks import rechunk
from lazyarr.runtime.frozen import freeze


def compute(*data: Any, **options: Any) -> tuple[Any, ...]:
    return tuple([numpy.asarray(x) if isinstance(x, Array) else x for x in _evaluated(data, options)])


def persist(*data: Any, **options: Any) -> tuple[Any, ...]:
    pairs = zip(_evaluated(data, options), data, strict=True)
    return tuple([rechunk(x, old.chunks) if hasattr(old, "chunks") else x for x, old in pairs])


@contextmanager
def under(memory_limit: int | str | None = None, client: Any = None, **others: Any) -> Iterator[None]:
    """The keywords that xarray passes on from its own caller."""
    if others:
        raise TypeError(f"lazyarr's chunk manager takes memory_limit and client, not {', '.join(others)}")
    with ExitStack() as stack:
        if memory_limit is not None:
            stack.enter_context(use_memory_limit(memory_limit))
        if client is not None:
            stack.enter_context(use_cluster(client))
        yield


def _evaluated(data: Sequence[Any], options: dict[str, Any]) -> list[Any]:
    """Copies of the lazy arrays, computed together on a copy of their graph."""
    copies = [x.copy("K") for x in data if isinstance(x, Array)]
    frozen, numbers = freeze([x._cell.node for x in copies])
    nodes = frozen.nodes({})
    copies = [Array(Cell(nodes[numbers[x._cell.node]]), x._window) for x in copies]
    del frozen, nodes  # or they would keep every temporary
    with under(**options):
        evaluation.eval(copies)
    results = iter(copies)
    return [next(results) if isinstance(x, Array) else x for x in data]
