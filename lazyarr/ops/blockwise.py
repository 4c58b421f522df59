"""`map_blocks`: the user's function, block by block, with Dask's conventions."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import partial
from types import CellType, FunctionType
from typing import Any

import numpy

from lazyarr.core.callers import at_users_line, caller
from lazyarr.devices.quiet import quiet
from lazyarr.graph import arguments, evaluation, tape
from lazyarr.graph.array import Array
from lazyarr.graph.conversion import asarray
from lazyarr.graph.recording import node_of, result
from lazyarr.graph.views import broadcast_to, flip
from lazyarr.ops.creation import empty, full
from lazyarr.ops.joining import concatenate
from lazyarr.runtime import chunking
from lazyarr.runtime.blocks import Cuts, Place, blocks_node, cut, of_sizes, uncut
from lazyarr.scheduler.operations import DType, NDArray
from lazyarr.scheduler.window import Shape

NAME = "map_blocks"
BOUNDARIES = "none", "reflect", "nearest", "periodic"

Halo = tuple[int, int]


def map_blocks(
    f: Callable[..., Any],
    *args: Any,
    halo: Any = 0,
    boundary: Any = "none",
    trim: bool = True,
    dtype: Any = None,
    chunks: Any = None,
    drop_axis: Any = (),
    new_axis: Any = None,
    meta: Any = None,
    **kwargs: Any,
) -> Array:
    """`f` of each block of the lazy arrays among `args`, as one array. Other arguments go to `f` as they are.

    The blocks are the arrays' `chunks`, as read-only NumPy arrays; `f` may be called from several threads, and again.

    - `halo`: how much of its neighbours a block comes with. For all axes, or as a tuple or a dict by axis: a number,
      or a pair (before, after). With `trim`, as much is cut from the result.
    - `boundary`: what the halo has beyond the array, likewise by axis: "none", "reflect", "nearest", "periodic" or a
      number.
    - `dtype`, or `meta` for an array that has it: the result's. Without either, `f` is tried on a few elements.
    - `chunks`: the shape of a block of the result, if it differs. An entry may list the sizes along its axis.
    - `drop_axis`, `new_axis`: the axes that `f` removes, and so gets whole; and those that it adds.

    If `f` has a parameter `block_id` or `block_info`, it gets the block's place, as in Dask.
    """
    origin = at_users_line(caller(NAME, 1))
    if not callable(f):
        raise TypeError(f"{NAME}: the first argument must be a function, not {type(f).__name__}")
    if "depth" in kwargs and not _takes(f, "depth"):
        raise TypeError(f"{NAME}: what Dask calls depth is `halo` here")
    if chunks is not None and not isinstance(chunks, Sequence):
        raise TypeError(f"{NAME}: chunks must be a tuple with an entry for each axis of the result, not {chunks!r}")
    slots = [place for place, each in enumerate(args) if type(each) is Array and each.ndim]
    if not slots and args and isinstance(args[0], numpy.ndarray) and args[0].ndim:
        slots = [0]
    if not slots:
        raise TypeError(f"{NAME}: needs an array with at least one axis")
    arrays = [asarray(args[place]) for place in slots]
    shape = arguments.broadcast(NAME, [x.shape for x in arrays])
    dropped = arguments.axes(NAME, _listed(drop_axis), len(shape))
    halos = [_halo(each) for each in arguments.by_axis(NAME, "halo", halo, len(shape), 0)]
    boundaries = [_boundary(each) for each in arguments.by_axis(NAME, "boundary", boundary, len(shape), "none")]
    sizes = _block_shape(arrays, shape)

    sources = _result_axes([axis for axis in range(len(shape)) if axis not in dropped], new_axis, chunks)
    cores = [uncut(n) if axis in dropped else cut(sources.index(axis), n, sizes[axis]) for axis, n in enumerate(shape)]
    reaches = list(map(_with_halo, cores, halos, boundaries))
    cuts = _result_cuts(sources, cores if trim or chunks is not None else reaches, chunks)
    others = tuple([None if place in slots else as_it_is_now(each) for place, each in enumerate(args)])
    function = partial(as_it_is_now(f), **{key: as_it_is_now(each) for key, each in kwargs.items()})
    call = _Call(function, others, slots, [x.shape for x in arrays], cores, halos, boundaries, trim, sources, cuts)
    dtype = getattr(meta, "dtype", None) if dtype is None else dtype
    call.dtype = arguments.native_dtype(NAME, call.tried(arrays) if dtype is None else dtype)
    if 0 in shape or not all(each.stops[-1] for each in cuts):
        return empty([each.stops[-1] for each in cuts], call.dtype)

    operands = []
    for x in arrays:
        own = []
        for axis in range(-x.ndim, 0):
            is_broadcast = x.shape[axis] != shape[axis]
            own.append(uncut(1) if is_broadcast else reaches[axis])
            x = x if is_broadcast else _extended(x, axis, halos[axis], boundaries[axis])
        operands.append((node_of(x, origin), own))
    node = blocks_node(call, cuts, operands, call.dtype, origin)
    value = result(tape.without_derivative(node, [x._cell.node for x in arrays], NAME))
    del node
    evaluation.raise_errors_now(value)
    return value


@dataclass
class _Call:
    """`sources` has, for each axis of the result, that of the operands; or None for a new one."""

    function: partial[Any]
    args: tuple[Any, ...]
    slots: list[int]
    shapes: list[Shape]
    cores: list[Cuts]
    halos: list[Halo]
    boundaries: list[Any]
    trims: bool
    sources: list[int | None]
    cuts: list[Cuts]
    dtype: DType | None = None

    def __post_init__(self) -> None:
        self._wanted = [name for name in ("block_id", "block_info") if _takes(self.function.func, name)]

    def __call__(self, place: Place, *parts: NDArray) -> NDArray:
        block = numpy.asarray(self._of(place, parts))
        own = [cuts.stops[at] - cuts.starts[at] for cuts, at in zip(self.cuts, place, strict=True)]
        margins = [self._margins(axis, at) for axis, at in zip(self.sources, place, strict=True)]
        expected = tuple([size + sum(each) for size, each in zip(own, margins, strict=True)])
        if block.shape != expected:
            cure = "say how it changes a block by chunks, drop_axis or new_axis"
            raise ValueError(f"the function gave the shape {block.shape} for a block of {expected}; {cure}")
        if not numpy.can_cast(block.dtype, self.dtype, "same_kind"):  # type: ignore[arg-type]
            raise ValueError(f"the function gave {block.dtype}, where the result's dtype is {self.dtype}")
        return block[tuple([slice(start, start + size) for size, (start, _) in zip(own, margins, strict=True)])]

    def tried(self, arrays: list[Array]) -> DType:
        """The dtype that it gives."""
        try:
            with quiet():
                parts = [numpy.ones([min(extent, 2) for extent in x.shape], x.dtype) for x in arrays]
                dtype: DType = numpy.asarray(self._of((0,) * len(self.cuts), parts)).dtype
                return dtype
        except Exception as error:
            raise ValueError(f"{NAME}: the function failed on a few elements, so its dtype must be given") from error

    def _of(self, place: Place, parts: Sequence[NDArray]) -> Any:
        args = list(self.args)
        for slot, part in zip(self.slots, parts, strict=True):
            args[slot] = part
        return self.function(*args, **{name: self._info(place) if "info" in name else place for name in self._wanted})

    def _margins(self, axis: int | None, at: int) -> Halo:
        if axis is None or not self.trims:
            return 0, 0
        core, (before, after) = self.cores[axis], self.halos[axis]
        if self.boundaries[axis] != "none":
            return before, after
        return min(before, core.starts[at]), min(after, core.stops[-1] - core.stops[at])

    def _info(self, place: Place) -> dict[int | None, dict[str, Any]]:
        def described(axes: Sequence[Cuts]) -> dict[str, Any]:
            own = [0 if cuts.axis is None else place[cuts.axis] for cuts in axes]
            return {
                "shape": tuple([cuts.stops[-1] for cuts in axes]),
                "num-chunks": tuple([len(cuts.starts) for cuts in axes]),
                "chunk-location": tuple(own),
                "array-location": [(cuts.starts[at], cuts.stops[at]) for cuts, at in zip(axes, own, strict=True)],
            }

        info: dict[int | None, dict[str, Any]] = {None: described(self.cuts)}
        info[None] |= {"chunk-shape": tuple([b - a for a, b in info[None]["array-location"]]), "dtype": self.dtype}
        for slot, shape in zip(self.slots, self.shapes, strict=True):
            axes = zip(shape, self.cores[-len(shape) :], strict=True)
            info[slot] = described([cuts if extent > 1 else uncut(extent) for extent, cuts in axes])
        return info


def _takes(f: Callable[..., Any], name: str) -> bool:
    with suppress(TypeError, ValueError):  # it has no signature
        return name in inspect.signature(f).parameters
    return False


def as_it_is_now(thing: Any) -> Any:
    """It may be used long after this line, when a loop has moved on: so a function keeps what its names mean now."""
    if type(thing) is Array:
        return evaluation.to_own(thing)
    if type(thing) is partial:
        keywords = {key: as_it_is_now(each) for key, each in thing.keywords.items()}
        return partial(as_it_is_now(thing.func), *map(as_it_is_now, thing.args), **keywords)
    if type(thing) is not FunctionType:
        return thing.copy() if type(thing) is numpy.ndarray else thing
    cells = tuple(map(_cell_as_it_is_now, thing.__closure__ or ()))
    kept = FunctionType(thing.__code__, copy(thing.__globals__), thing.__name__, thing.__defaults__, cells)
    kept.__kwdefaults__ = thing.__kwdefaults__
    vars(kept).update(vars(thing))
    return kept


def _cell_as_it_is_now(cell: CellType) -> CellType:
    with suppress(ValueError):  # it is still empty
        return CellType(cell.cell_contents)
    return cell


def _listed(axes: Any) -> tuple[Any, ...]:
    return () if axes is None else tuple(axes) if isinstance(axes, Sequence) else (axes,)


def _halo(given: Any) -> Halo:
    pair = arguments.integers(NAME, "a halo", given if isinstance(given, tuple | list) else (given, given))
    if len(pair) != 2 or min(pair) < 0:
        raise ValueError(f"{NAME}: a halo is a number or a pair of them, and not negative, but it is {given}")
    return pair[0], pair[1]


def _boundary(given: Any) -> Any:
    if not (given in BOUNDARIES if isinstance(given, str) else type(given) in arguments.NUMBERS):
        raise ValueError(f"{NAME}: a boundary is a number or one of {', '.join(BOUNDARIES)}, not {given!r}")
    return given


def _block_shape(arrays: list[Array], shape: Shape) -> Shape:
    """Along each axis, the first array that spans it decides; but one whose chunks were named comes before others."""
    found = [(x.shape, chunking.of_window(x._cell.node, x._layout)) for x in arrays if x.size]
    sizes = dict[int, int]()
    for own, chunks in sorted(found, key=lambda each: not each[1].are_named):
        sizes = {axis: chunks.sizes[axis] for axis in range(-len(own), 0) if own[axis] == shape[axis]} | sizes
    return tuple([sizes.get(axis, 1) for axis in range(-len(shape), 0)])


def _result_axes(kept: list[int], new_axis: Any, chunks: Any) -> list[int | None]:
    """As in Dask, `chunks` of more axes than are kept adds those in front."""
    added = _listed(range(len(chunks) - len(kept)) if new_axis is None and chunks is not None else new_axis)
    added, rest = arguments.axes(NAME, added, len(kept) + len(added)), iter(kept)
    return [None if axis in added else next(rest) for axis in range(len(kept) + len(added))]


def _result_cuts(sources: list[int | None], given: list[Cuts], chunks: Any) -> list[Cuts]:
    if chunks is not None and len(chunks) != len(sources):
        raise ValueError(f"{NAME}: chunks {chunks} need an entry for each of the result's {len(sources)} axes")
    cuts = []
    for axis, source in enumerate(sources):
        sizes = [1] if source is None else given[source].sizes
        if chunks is not None:
            listed = chunks[axis] if isinstance(chunks[axis], Sequence) else [chunks[axis]] * len(sizes)
            if len(listed) != len(sizes):
                raise ValueError(f"{NAME}: axis {axis} has {len(sizes)} blocks, but chunks lists {len(listed)}")
            sizes = list(arguments.integers(NAME, "a chunk's size", listed, per_axis=False))
            if min(sizes, default=0) < 0:
                raise ValueError(f"{NAME}: a chunk's size must not be negative, but one is {min(sizes)}")
        cuts.append(of_sizes(axis, sizes))
    arguments.shape(NAME, [each.stops[-1] for each in cuts])
    return cuts


def _with_halo(core: Cuts, halo: Halo, boundary: Any) -> Cuts:
    """Unless the boundary is "none", these count from the start of the extended array."""
    if boundary != "none":
        return core._replace(stops=[stop + sum(halo) for stop in core.stops])
    stops = [min(stop + halo[1], core.stops[-1]) for stop in core.stops]
    return Cuts(core.axis, [max(start - halo[0], 0) for start in core.starts], stops)


def _extended(x: Array, axis: int, halo: Halo, boundary: Any) -> Array:
    if boundary == "none" or not any(halo):
        return x
    extent, after = x.shape[axis], (slice(None),) * (-1 - axis)
    if boundary in ("reflect", "periodic") and max(halo) > extent:
        raise ValueError(f"{NAME}: a halo of {max(halo)} is longer than its axis of {extent}, for {boundary!r}")

    def end(count: int, is_first: bool) -> Array:
        return x[(..., slice(count) if is_first else slice(extent - count, None), *after)]

    def border(count: int, is_first: bool) -> Array:
        shape = (*x.shape[:axis], count, *x.shape[x.ndim + axis + 1 :])
        if boundary == "nearest":
            return broadcast_to(end(1, is_first), shape)
        if not isinstance(boundary, str):
            return full(shape, boundary, x.dtype)
        return flip(end(count, is_first), axis) if boundary == "reflect" else end(count, not is_first)

    return concatenate([border(halo[0], True), x, border(halo[1], False)], axis)
