"""The QR and SVD of a tall matrix, from the QR of its blocks of rows, and then of their stacked triangles.

The first rows skip each round. Householder's signs depend only on those and on the columns' inner products, so the
factors have the signs that LAPACK gives the whole matrix.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import add

import numpy

from lazyarr.core import Node
from lazyarr.runtime.blocks import Cuts, Place, cut, uncut
from lazyarr.runtime.cell import part_node
from lazyarr.runtime.pieces.regions import joined, made, viewed
from lazyarr.runtime.pieces.rewrites.rewriter import Rewriter, become, shortened
from lazyarr.scheduler.boxes import within
from lazyarr.scheduler.operations import DType, NDArray
from lazyarr.scheduler.primitives import Map, View
from lazyarr.scheduler.window import whole

APPETITE = 4  # copies of a block that NumPy's QR makes
BLOCK_SHARE = 16  # a block takes one part in so many of the limit

Finish = Callable[[Place, NDArray], NDArray]


def rewrite(step: Rewriter) -> None:
    x, options, is_qr = step.operand, step.options, step.name == "linalg.qr"
    if len(x.shape) != 2 or step.fits(x.size * _double(x).itemsize * APPETITE) or options.get("hermitian"):
        return
    is_wide, n, mode = x.shape[0] < x.shape[1], min(x.shape), options.get("mode", "reduced")
    has_vectors = mode != "r" if is_qr else step.name == "linalg.svd" and options.get("compute_uv", True)
    is_thin = mode in ("reduced", "r") if is_qr else not (has_vectors and options.get("full_matrices", True))
    if not is_thin or (is_qr and is_wide) or (has_vectors and step.readers is None):
        return

    # Several results are views of the node, each known by its place in it.
    places = [0, x.size] if is_qr else [0, x.shape[0] * n, x.shape[0] * n + n]
    readers = [each for each in step.readers or [] if has_vectors and isinstance(each.op, View)]
    wanted = [places.index(each.op.window.offset) for each in readers]  # type: ignore[union-attr]
    finish = _qr if is_qr else partial(_svd, is_wide)
    long, small = _factors(step, _transposed(x) if is_wide else x, finish, (2 if is_wide else 0) in wanted)
    square, values = _rows(small, range(n)), _rows(small, range(n, n + 1))
    if not has_vectors:
        _replace(step.node, square if is_qr else values)
    results = [long, square] if is_qr else [long, values, square]
    for reader, which in zip(readers, wanted, strict=True):
        found = results[::-1][which] if is_wide else results[which]
        assert found is not None
        _replace(reader, _transposed(found) if is_wide and found is long else found)


def _factors(step: Rewriter, x: Node, finish: Finish, keeps_long: bool) -> tuple[Node | None, Node]:
    """The long factor, if it is kept; and the small one, above a row for the singular values."""
    (rows, n), dtype = x.shape, _double(x)
    size = max(2 * n, step.budget.limit // (BLOCK_SHARE * n * dtype.itemsize))

    def by_rows(function: Callable[..., NDArray], result: Cuts, *operands: tuple[Node, Cuts]) -> Node:
        appetite = APPETITE * dtype.itemsize / operands[0][0].dtype.itemsize if len(operands) == 1 else 1
        whole_rows = [(node, [cuts, uncut(n)]) for node, cuts in operands]
        return step.blocks(function, [result, cut(1, n, n)], whole_rows, dtype, appetite)

    if rows <= max(size, 3 * n):  # all factors come from one call, so that they fit each other whatever the rounding
        found = step.staged(by_rows(finish, cut(0, rows + n + 1, rows + n + 1), (x, uncut(rows))))
        return _rows(found, range(rows)) if keeps_long else None, _rows(found, range(rows, rows + n + 1))
    rest, blocks = _rows(x, range(n, rows)), cut(0, rows - n, size)
    triangles = shortened(blocks, n)
    if keeps_long:  # a block's two factors are kept one below the other
        starts = list(map(add, blocks.starts, triangles.starts))
        middles, stops = list(map(add, blocks.stops, triangles.starts)), list(map(add, blocks.stops, triangles.stops))
        both = step.staged(by_rows(_both_factors, Cuts(0, starts, stops), (rest, blocks)))
        stack = by_rows(_as_it_is, triangles, (both, Cuts(0, middles, stops)))
    else:
        stack = by_rows(_triangle, triangles, (rest, blocks))
    top = made(x, Map("cast"), [_rows(x, range(n))], (n, n), dtype)
    q, small = _factors(step, step.staged(joined(top, [top, stack], 0)), finish, keeps_long)
    if q is None:
        return None, small
    q = q if q.shape[0] <= max(size, 3 * n) else step.staged(q)
    below = by_rows(_product, blocks, (both, Cuts(0, starts, middles)), (_rows(q, range(n, q.shape[0])), triangles))
    return joined(q, [_rows(q, range(n)), below], 0), small


def _replace(node: Node, factor: Node) -> None:
    is_real = factor.dtype.kind == "c" and node.dtype.kind != "c"
    factor = part_node(factor, "real", node.origin) if is_real else factor  # type: ignore[arg-type]
    become(node, made(node, Map("cast"), [factor], factor.shape))


def _double(x: Node | NDArray) -> DType:
    """In which NumPy computes."""
    return numpy.result_type(x.dtype, float)


def _rows(x: Node, rows: range) -> Node:
    return viewed(x, within(whole(x.shape), (rows, range(x.shape[1]))))


def _transposed(x: Node) -> Node:
    return viewed(x, whole(x.shape).pick([1, 0]))


# The functions of blocks.


def _for_lapack(block: NDArray) -> NDArray:
    """By columns, or NumPy's two copies of it would each miss the cache at every element."""
    return block.astype(_double(block), "F", copy=False)


def _triangle(place: Place, block: NDArray) -> NDArray:
    return numpy.asarray(numpy.linalg.qr(_for_lapack(block), "r"))


def _both_factors(place: Place, block: NDArray) -> NDArray:
    """The last block may have fewer rows than columns."""
    q, r = numpy.linalg.qr(_for_lapack(block))
    return numpy.concatenate([numpy.pad(q, ((0, 0), (0, r.shape[1] - len(r)))) if len(r) < r.shape[1] else q, r])


def _as_it_is(place: Place, block: NDArray) -> NDArray:
    return block


def _product(place: Place, q: NDArray, then: NDArray) -> NDArray:
    return numpy.dot(q[:, : len(then)], then)  # type: ignore[no-any-return]


def _qr(place: Place, x: NDArray) -> NDArray:
    return numpy.concatenate([_both_factors(place, x), numpy.zeros_like(x[:1])])


def _svd(is_wide: bool, place: Place, x: NDArray) -> NDArray:
    """From that of the triangle, as LAPACK has it for a long matrix."""
    q, r = numpy.linalg.qr(_for_lapack(x))
    u, values, vh = numpy.linalg.svd(r.T if is_wide else r)
    return numpy.concatenate([q @ (vh.T if is_wide else u), u if is_wide else vh, values[None]])
