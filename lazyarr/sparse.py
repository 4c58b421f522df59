"""Products of a SciPy sparse matrix with a lazy dense one. Only the stored entries are ever touched."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy

from lazyarr.core.callers import caller
from lazyarr.graph import evaluation
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.graph.conversion import array, asarray
from lazyarr.graph.tape import tapes_of
from lazyarr.graph.writing import deliver
from lazyarr.ops.creation import zeros
from lazyarr.ops.elementwise import result_type
from lazyarr.ops.indexing import add_into, gathered
from lazyarr.scheduler.operations import NDArray
from lazyarr.scheduler.origin import Origin
from lazyarr.scheduler.window import Shape, Window

__all__ = ["smm", "sspaddmm"]
__dir__ = __all__.copy


class _Entries(NamedTuple):
    rows: NDArray
    columns: NDArray
    values: NDArray


def smm(s: Any, dense: ArrayLike, *, out: Array | None = None, sparse: bool = False) -> Any:
    """`s @ dense`, by one kernel. `s` is a SciPy sparse matrix, and `dense` a matrix or a vector.

    The result is lazy and dense. With `sparse`, it is computed at once as SciPy's `coo_array`, which holds all of each
    row in which `s` has an entry, in order.
    """
    origin, right = caller("smm", 1), _dense("smm", dense)
    entries = _entries(origin[2], s)
    shape = _shape_of_product(origin[2], s, right)
    if not sparse:
        return deliver(_product(entries, shape[0], right, origin), out, origin, "same_kind")
    filled, rows = numpy.unique(entries.rows, return_inverse=True)
    (block,) = _computed(origin[2], out, _product(entries._replace(rows=rows), len(filled), right, origin))
    return _coo_array(block.reshape(-1), _places(filled, shape), shape)


def sspaddmm(
    input: Any,
    s: Any,
    dense: ArrayLike,
    beta: ArrayLike = 1,
    alpha: ArrayLike = 1,
    *,
    out: Array | None = None,
    sparse: bool = False,
) -> Any:
    """`beta * input + alpha * (s @ dense)`. `input` and `s` are SciPy sparse matrices.

    The result is dense, or with `sparse` as for `smm`, with the entries of `input` too. As in PyTorch, a `beta` of 0
    ignores `input`, even its NaNs.
    """
    origin, right = caller("sspaddmm", 1), _dense("sspaddmm", dense)
    name, added, entries = origin[2], _entries(origin[2], input), _entries(origin[2], s)
    if (shape := _shape_of_product(name, s, right)) != input.shape:
        raise ValueError(f"{name}: the input has shape {input.shape}, but the product has shape {shape}")
    if numpy.ndim(beta) or (sparse and numpy.ndim(alpha)):
        raise ValueError(f"{name}: beta, and for a sparse result alpha, must be numbers")
    if not (isinstance(beta, Array) and tapes_of([beta._cell.node])) and beta == 0:  # a derivative needs the entries
        added = _Entries(*(each[:0] for each in added))
    if not sparse:
        total = _with_entries(_product(entries, shape[0], right, origin) * alpha, added, beta)
        return deliver(total, out, origin, "same_kind")

    # The product fills some rows. The input's entries are added to those, or else lie between them.
    filled, rows = numpy.unique(entries.rows, return_inverse=True)
    is_inside = numpy.isin(added.rows, filled)
    inside, outside = (_Entries(*(each[chosen] for each in added)) for chosen in (is_inside, ~is_inside))
    product = _product(entries._replace(rows=rows), len(filled), right, origin) * alpha
    total = _with_entries(product, inside._replace(rows=filled.searchsorted(inside.rows)), beta)
    block, values = _computed(name, out, total, (array(outside.values) * beta).astype(total.dtype))
    between = _coo_array(values, outside[:2], shape, is_canonical=False)
    before = filled.searchsorted(between.row) * shape[1]
    places = [numpy.insert(mine, before, its) for mine, its in zip(_places(filled, shape), between.coords, strict=True)]
    return _coo_array(numpy.insert(block.reshape(-1), before, between.data), places, shape)


def _dense(name: str, x: ArrayLike) -> Array:
    if hasattr(x, "tocoo"):
        raise TypeError(f"{name}: the second factor must be dense; SciPy's @ multiplies two sparse matrices")
    return asarray(x)


def _shape_of_product(name: str, s: Any, right: Array) -> Shape:
    if right.ndim not in (1, 2) or right.shape[0] != s.shape[1]:
        raise ValueError(f"{name}: shapes {s.shape} and {right.shape} are not aligned")
    return s.shape[0], *right.shape[1:]


def _product(entries: _Entries, height: int, right: Array, origin: Origin) -> Array:
    rows, columns, values = entries
    product = zeros((height, *right.shape[1:]), result_type(values, right), device=right._cell.node.device)
    if len(values) and product.size:
        shape, spread = (len(values), *right.shape[1:]), (..., *[None] * (right.ndim - 1))
        step, *across = right._layout.strides
        window = Window(shape, (0, *across), right._layout.offset)
        picked = gathered(right, window, asarray(columns)[spread] * step, tuple(range(right.ndim)), origin)
        step, *across = product._layout.strides
        add_into(product, Window(shape, (0, *across)), asarray(values)[spread] * picked, asarray(rows)[spread] * step)
    return product


def _with_entries(matrix: Array, entries: _Entries, factor: ArrayLike) -> Array:
    terms = asarray(entries.values) * factor
    total = matrix.astype(result_type(matrix, terms), "C")
    add_into(total, Window(terms.shape, (0,)), terms, asarray(entries.rows * total.shape[1] + entries.columns))
    return total


def _computed(name: str, out: Array | None, *arrays: Array) -> list[NDArray]:
    """The values of a sparse result."""
    if out is not None:
        raise ValueError(f"{name}: a sparse result cannot be written to out")
    if tapes_of([x._cell.node for x in arrays]):
        raise TypeError(f"{name}: a sparse result is SciPy's, and has no derivative; the dense one has")
    evaluation.eval(arrays)
    return [numpy.array(x.numpy()) for x in arrays]


def _places(rows: NDArray, shape: Shape) -> list[NDArray]:
    """Of all the elements of these rows."""
    return [rows] if len(shape) == 1 else [rows.repeat(shape[1]), numpy.tile(numpy.arange(shape[1]), len(rows))]


def _coo_array(values: NDArray, places: Sequence[NDArray], shape: Shape, is_canonical: bool = True) -> Any:
    """Its entries are in order, and distinct. If they are known to be so already, that saves a sort."""
    from scipy.sparse import coo_array

    result = coo_array((values, tuple(places)), shape)
    result.has_canonical_format = is_canonical
    result.sum_duplicates()
    return result


def _entries(name: str, s: Any) -> _Entries:
    """Kernels follow these indices unchecked."""
    if not hasattr(s, "tocoo") or len(s.shape) != 2:
        raise TypeError(f"{name}: takes a SciPy sparse matrix with two axes, not {type(s).__name__}")
    entries = s.tocoo()
    places = [numpy.asarray(each, numpy.int64) for each in (entries.row, entries.col)]
    if any(
        each.size and not 0 <= each.min() <= each.max() < extent for each, extent in zip(places, s.shape, strict=True)
    ):
        raise ValueError(f"{name}: the sparse matrix has an index outside its shape {s.shape}")
    return _Entries(places[0], places[1], entries.data)
