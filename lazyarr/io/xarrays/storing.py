"""`store`: the variables of one `to_zarr` or `to_netcdf`, written in pieces and in shared passes."""

from __future__ import annotations

from collections.abc import Sequence
from operator import add, sub
from typing import Any

from lazyarr import extras
from lazyarr.core.callers import caller
from lazyarr.graph.array import Array
from lazyarr.graph.recording import node_of
from lazyarr.io.xarrays import backends
from lazyarr.io.xarrays.computing import under
from lazyarr.ops.creation import empty
from lazyarr.runtime.frozen import freeze
from lazyarr.runtime.pieces import running
from lazyarr.runtime.sources import Sink
from lazyarr.scheduler.boxes import Box, relative, slices
from lazyarr.scheduler.operations import NDArray


def store(
    sources: Sequence[Array],
    targets: Sequence[Any],
    regions: Sequence[Any] | None = None,
    compute: bool = True,
    lock: Any = None,
    flush: Any = None,
    **options: Any,
) -> Any:
    """Targets take their own locks, and xarray flushes them. Without `compute`, this gives Dask's `Delayed`."""
    writes = _Writes(sources, targets, regions or [None] * len(sources), options)
    if compute:
        return writes()
    return extras.needed("dask", "dask", "compute=False").delayed(writes, name="lazyarr-store")()


class _Writes:
    """It holds a graph and no array, since the pickle of an array has its values."""

    def __init__(self, sources: Sequence[Array], targets: Sequence[Any], regions: Any, options: dict[str, Any]) -> None:
        origin, self._options = caller("store"), options
        self._sinks = [
            _Region(backends.sink_of(target, x.shape, x.dtype), x, region)
            for x, target, region in zip(sources, targets, regions, strict=True)
        ]
        nodes = [node_of(sink.padded(x), origin) for x, sink in zip(sources, self._sinks, strict=True)]
        self._frozen, numbers = freeze(nodes)
        self._roots = [numbers[node] for node in nodes]

    def __call__(self) -> None:
        nodes = self._frozen.nodes({})
        roots = [(nodes[value], sink) for value, sink in zip(self._roots, self._sinks, strict=True)]
        with under(**self._options):
            running.run(roots, running.device_for(node for node, _ in roots), None)


class _Region(Sink):
    """A box of another sink. It is extended back to the edges of that one's chunks, so that its own are the same."""

    def __init__(self, sink: Sink, x: Array, region: Sequence[slice] | None) -> None:
        starts = [0] * x.ndim
        for axis, key in enumerate(region or ()):
            if len(part := range(sink.shape[axis])[key]) != x.shape[axis] or part.step != 1:
                raise ValueError(f"store: an array of shape {x.shape} does not fill {region} of shape {sink.shape}")
            starts[axis] = part.start
        self._sink, self.dtype, self.chunks = sink, x.dtype, sink.chunks
        self.is_remote, self.is_private = sink.is_remote, sink.is_private
        self._margins = [start % size for start, size in zip(starts, sink.chunks or (1,) * x.ndim, strict=True)]
        self._shifts, self.shape = list(map(sub, starts, self._margins)), tuple(map(add, self._margins, x.shape))

    def padded(self, x: Array) -> Array:
        if not any(self._margins):
            return x
        whole = empty(self.shape, x.dtype)
        whole[tuple([slice(margin, None) for margin in self._margins])] = x
        return whole

    def cost(self, box: Box) -> int:
        return self._sink.cost(tuple(map(_moved, box, self._shifts)))

    def workspace(self, box: Box) -> int:
        return self._sink.workspace(tuple(map(_moved, box, self._shifts)))

    def write(self, box: Box, data: NDArray) -> None:
        own = tuple(map(_from, box, self._margins))
        if all(own):
            key: Any = (*slices(relative(own, box)), ...)
            self._sink.write(tuple(map(_moved, own, self._shifts)), data[key])


def _from(part: range, start: int) -> range:
    return range(max(part.start, start), part.stop)


def _moved(part: range, shift: int) -> range:
    return range(part.start + shift, part.stop + shift)
