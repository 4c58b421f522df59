"""The user's and xarray's functions of NumPy's arrays, applied block by block."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from math import prod
from typing import Any

import numpy

from lazyarr.core import Node
from lazyarr.core.callers import caller
from lazyarr.devices.quiet import quiet
from lazyarr.graph import arguments, tape
from lazyarr.graph.array import Array
from lazyarr.graph.recording import node_of, result
from lazyarr.graph.views import expand_dims, moveaxis
from lazyarr.io.xarrays import opening
from lazyarr.io.xarrays.computing import compute
from lazyarr.ops import blockwise
from lazyarr.ops.chunks import rechunk
from lazyarr.runtime import chunking
from lazyarr.runtime.blocks import Cuts, Place, blocks_node, cut, uncut
from lazyarr.scheduler.boxes import slices
from lazyarr.scheduler.operations import DType, NDArray, native
from lazyarr.scheduler.window import Shape

NAME = "apply_ufunc"
BLOCK_BYTES = 1 << 20  # of the largest argument or result of one call, unless its core alone takes more
BYTE = numpy.dtype(numpy.uint8)

Output = tuple[Shape, DType]  # of one point of the loop


def map_blocks(func: Callable[..., Any], *args: Any, dtype: Any = None, **options: Any) -> Any:
    """xarray decodes variables by this."""
    if dtype is not None and not arguments.is_held(numpy.dtype(dtype)):
        opening.warn_if_large(args[0].shape, numpy.dtype(dtype))
        return func(*compute(*args))
    if opening.is_decoding(func):
        return opening.decoded(func, *args)
    return blockwise.map_blocks(func, *args, dtype=dtype, **options)


def reduction(
    arr: Array,
    func: Callable[..., Any],
    combine_func: Any = None,
    aggregate_func: Any = None,
    axis: Any = None,
    dtype: Any = None,
    keepdims: bool = False,
) -> Any:
    """Each block has all of the reduced axes, so nothing is combined."""
    axes = arguments.axes("reduction", axis, arr.ndim)
    last = tuple(range(-len(axes), 0))
    signature = f"({','.join(f'axis{each}' for each in axes)})->()"
    reduce = partial(_reduced, func, aggregate_func or func, last)
    value = apply_gufunc(reduce, signature, moveaxis(arr, axes, last), output_dtypes=dtype)
    return expand_dims(value, axes) if keepdims else value


def _reduced(first: Callable[..., Any], then: Callable[..., Any], axes: tuple[int, ...], block: NDArray) -> Any:
    return then(first(block, axis=axes, keepdims=True), axis=axes, keepdims=False)


def apply_gufunc(
    func: Callable[..., Any],
    signature: str,
    *args: Any,
    output_dtypes: Any = None,
    output_sizes: Mapping[str, int] | None = None,
    vectorize: bool | None = None,
    allow_rechunk: bool = True,
    meta: Any = None,
    **options: Any,
) -> Any:
    """The function gets whole core axes, whatever the chunks are, and small blocks of the others."""
    if unknown := options.keys() & {"axes", "axis", "keepdims"}:
        raise TypeError(f"{NAME}: lazyarr does not take {', '.join(unknown)} in dask_gufunc_kwargs; name core dims")
    ins, outs = map(_core_names, signature.split("->"))
    shapes = [numpy.shape(x) for x in args]
    loops = [shape[: len(shape) - len(names)] for shape, names in zip(shapes, ins, strict=True)]
    loop, sizes = arguments.broadcast(NAME, loops), dict(output_sizes or {})
    for shape, own, names in zip(shapes, loops, ins, strict=True):
        sizes |= zip(names, shape[len(own) :], strict=True)
    if output_dtypes is None and meta is not None:
        output_dtypes = [each.dtype for each in (meta if isinstance(meta, tuple) else [meta])]
    dtypes = output_dtypes if output_dtypes is None or isinstance(output_dtypes, list | tuple) else [output_dtypes]
    function = blockwise.as_it_is_now(partial(func, **options))
    if vectorize:
        function = numpy.vectorize(function, dtypes, signature=signature if any([*ins, *outs]) else None)
    dtypes = _tried(function, args, loops) if dtypes is None else dtypes
    if len(dtypes) != len(outs):
        raise ValueError(f"{NAME}: there are {len(outs)} outputs, but {len(dtypes)} output_dtypes")
    cores = [tuple([sizes[name] for name in names]) for names in outs]
    outputs = list(zip(cores, map(numpy.dtype, dtypes), strict=True))
    if unheld := [(loop + core, dtype) for core, dtype in outputs if not arguments.is_held(dtype) or 0 in loop + core]:
        opening.warn_if_large(*unheld[0])
        return function(*compute(*args))
    values = _recorded(function, args, loops, loop, [(core, native(dtype)) for core, dtype in outputs])
    return values[0] if len(values) == 1 else tuple(values)


def _core_names(side: str) -> list[list[str]]:
    return [re.findall(r"\w+", each) for each in re.findall(r"\((.*?)\)", side)]


def _tried(function: Callable[..., Any], args: Sequence[Any], loops: list[Shape]) -> list[DType]:
    """The dtypes that it gives for one point of the loop, with ones for the lazy arguments."""

    def sample(x: Any, own: Shape) -> Any:
        if type(x) is Array:
            return numpy.ones((1,) * len(own) + x.shape[len(own) :], x.dtype)
        return numpy.array(x[(slice(1),) * len(own)]) if numpy.ndim(x) else x

    try:
        with quiet():
            values = function(*map(sample, args, loops))
    except Exception as error:
        failed = f"the function failed on a sample of ones, with {error!r}"
        raise ValueError(f"{NAME}: {failed}; if only the sample is at fault, give output_dtypes") from error
    return [numpy.asarray(each).dtype for each in (values if isinstance(values, tuple) else [values])]


def _recorded(
    function: Callable[..., Any], args: Sequence[Any], loops: list[Shape], loop: Shape, outputs: list[Output]
) -> list[Array]:
    """The grid has an axis of one place in front, so that it has one at all."""
    origin, lazy = caller(NAME), [(x, own) for x, own in zip(args, loops, strict=True) if _is_operand(x)]
    chunks = _shared_chunks(lazy, loop)
    widths = [prod(core) * dtype.itemsize for core, dtype in outputs]
    room = BLOCK_BYTES // max([sum(widths), *(x.nbytes // prod(own) for x, own in lazy if own)])
    blocks = [-(-size // -(-size // most)) for size, most in zip(chunks, chunking.slabs(chunks, room), strict=True)]
    grid = [cut(axis, *each) for axis, each in enumerate(zip((1, *loop), (1, *blocks), strict=True))]

    def along(own: Shape) -> list[Cuts]:
        return [uncut(1) if extent == 1 else grid[axis] for axis, extent in enumerate(own, -len(own))]

    def step(call: Callable[..., NDArray], operands: Sequence[tuple[Node, list[Cuts]]], output: Output) -> Node:
        cores = [cut(len(grid) + axis, extent, extent) for axis, extent in enumerate(output[0])]
        return blocks_node(call, grid + cores, operands, output[1], origin, appetite=4)

    call, operands = _Call(function, {}, grid[1:], outputs), []
    for place, (x, own) in enumerate(zip(args, loops, strict=True)):
        if _is_operand(x):
            operands.append((node_of(x[None], origin), [uncut(1), *along(own), *map(uncut, x.shape[len(own) :])]))
        else:
            call.others[place] = blockwise.as_it_is_now(x), along(own)
    if len(outputs) == 1:
        nodes = [step(call, operands, outputs[0])]
    else:  # a node has one value, so the outputs lie side by side as bytes
        packed = [(step(call, operands, ((sum(widths),), BYTE)), [*grid, uncut(sum(widths))])]
        parts = zip([0, *accumulate(widths[:-1])], outputs, strict=True)
        nodes = [step(partial(_unpacked, start, *output), packed, output) for start, output in parts]
    sources = [x._cell.node for x, _ in lazy]
    values = [result(tape.without_derivative(node, sources, NAME))[0, ...] for node in nodes]
    if any(len(sizes) > 1 for x, own in lazy for sizes in getattr(x, "chunks", ())[len(own) :]):
        chunks = tuple(blocks)  # or they would grow by as many times as the cores have chunks
    return [rechunk(x, chunks + core) for x, (core, _) in zip(values, outputs, strict=True)]


def _is_operand(x: Any) -> bool:
    return type(x) is Array and x.size > 0


def _shared_chunks(lazy: list[tuple[Array, Shape]], loop: Shape) -> Shape:
    """Along each axis of the loop, the smallest of any argument that spans it."""
    chunks = list(loop)
    for x, own in lazy:
        for axis, (extent, sizes) in enumerate(zip(own, getattr(x, "chunks", ()), strict=False), -len(own)):
            chunks[axis] = min(chunks[axis], sizes[0]) if extent > 1 else chunks[axis]
    return tuple(chunks)


@dataclass
class _Call:
    """`others` has the arguments that are not in the graph, by their places, and with their cuts."""

    function: Callable[..., Any]
    others: dict[int, tuple[Any, list[Cuts]]]
    loop: list[Cuts]
    outputs: list[Output]

    def __call__(self, place: Place, *parts: NDArray) -> NDArray:
        places, args = tuple([range(at, at + 1) for at in place]), [part[0, ...] for part in parts]
        for at, (x, axes) in self.others.items():
            args.insert(at, x[slices(tuple([cuts.spanned(places) for cuts in axes]))] if axes else x)
        given = self.function(*(x.copy() if isinstance(x, numpy.ndarray) else x for x in args))  # it may write to them
        values = given if isinstance(given, tuple) else (given,)
        if len(values) != len(self.outputs):
            raise ValueError(f"{NAME}: the function gave {len(values)} outputs, and not {len(self.outputs)}")
        loop = tuple([len(cuts.spanned(places)) for cuts in self.loop])
        blocks = [_checked(x, loop + core, dtype)[None] for x, (core, dtype) in zip(values, self.outputs, strict=True)]
        if len(blocks) == 1:
            return blocks[0]
        return numpy.concatenate([each.ravel().reshape(1, *loop, -1).view(BYTE) for each in blocks], -1)


def _checked(value: Any, shape: Shape, dtype: DType) -> NDArray:
    block = numpy.asarray(value)
    if block.shape != shape:
        raise ValueError(f"{NAME}: the function gave the shape {block.shape}, where its core dims ask for {shape}")
    if not numpy.can_cast(block.dtype, dtype, "same_kind"):
        raise ValueError(f"{NAME}: the function gave {block.dtype}, where output_dtypes has {dtype}")
    return block.astype(dtype, copy=False)


def _unpacked(start: int, core: Shape, dtype: DType, place: Place, packed: NDArray) -> NDArray:
    own = packed[..., start : start + prod(core) * dtype.itemsize]
    return numpy.ascontiguousarray(own).view(dtype).reshape(packed.shape[:-1] + core)
