"""OCANNL's `einsum` and its kin. Each operand becomes a view with an axis for each label; those are combined and
reduced; and the outcome is written to its window of the result."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial, reduce
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy

from lazyarr.graph import arguments
from lazyarr.graph.array import Array, ArrayLike, as_scalar
from lazyarr.graph.conversion import asarray
from lazyarr.graph.recording import view
from lazyarr.graph.views import broadcast_to
from lazyarr.ops import reductions
from lazyarr.ops.creation import arange, full
from lazyarr.ops.einsums import contracting, specs, subscripts
from lazyarr.ops.einsums.contracting import Term
from lazyarr.ops.einsums.spec_sizes import Axes, Solution, extent, labels_of, solved, span
from lazyarr.ops.einsums.specs import Join, Position, Spec
from lazyarr.ops.elementwise import result_type, where
from lazyarr.ops.indexing import add_into
from lazyarr.ops.logic import side_by_side
from lazyarr.ops.manipulation import pad, roll
from lazyarr.ops.ufuncs import add, maximum
from lazyarr.scheduler.operations import DType
from lazyarr.scheduler.window import Window, whole

Sizes = Mapping[str, Any] | None
Labels = tuple[str, ...]

TILE_ROWS = 4
TILED_WORK = 1 << 22
MAX_CHOICES = 4096  # of one segment for each axis that has them


class _Algebra(NamedTuple):
    """`reduced(terms, kept, sizes, masks)` combines terms and reduces them. The masks are false on padding."""

    reduced: Callable[[list[Term], Labels, dict[str, int], list[Term]], Term]
    takes_maximum: bool = False
    is_each_apart: bool = False


def einsum(spec: str, operands: Sequence[ArrayLike], sizes: Sizes, dtype: Any, optimize: Any) -> Array:
    algebra = _Algebra(lambda terms, kept, *_: contracting.contracted(terms, kept, optimize))
    return _lowered("einsum", spec, operands, sizes, algebra, dtype)


def outer_sum(spec: str, a: ArrayLike, b: ArrayLike, sizes: Sizes = None) -> Array:
    """The sum of `a + b` over the labels that the result lacks. `spec` and `sizes` are as for `einsum`."""
    return _lowered("outer_sum", spec, [a, b], sizes, _Algebra(_sum_of_sums))


def einmax(spec: str, x: ArrayLike, sizes: Sizes = None) -> Array:
    """The largest of `x` over the labels that the result lacks. `spec` and `sizes` are as for `einsum`."""
    return _lowered("einmax", spec, [x], sizes, _Algebra(_largest_sum, takes_maximum=True))


def tropical(spec: str, a: ArrayLike, b: ArrayLike, sizes: Sizes = None) -> Array:
    """The largest of `a + b` over the labels that the result lacks. `spec` and `sizes` are as for `einsum`.

    The sums are never stored. With `"ik;kj=>ij"` this is the product of matrices in the max-plus semiring.
    """
    return _lowered("tropical", spec, [a, b], sizes, _Algebra(_tropical, takes_maximum=True))


def concat_sum(spec: str, arrays: Sequence[ArrayLike], negated: bool = False, sizes: Sizes = None) -> Array:
    """Zeros, with each of `arrays` added at its place in the result of `spec`; or subtracted, if `negated`.

    `spec` and `sizes` are as for `einsum`.
    """
    total = _lowered("concat_sum", spec, arrays, sizes, _Algebra(_sum_of_sums, is_each_apart=True))
    return 0 - total if negated else total


def einsum_sizes(spec: str, *operands: ArrayLike, sizes: Sizes = None) -> dict[str, Any]:
    """A dict of the size of each label, and the shape of each named run, for these arguments of `einsum`."""
    solution = _solution("einsum_sizes", spec, [numpy.shape(x) for x in operands], sizes)
    runs = {run: tuple(map(solution.sizes.get, labels)) for run, labels in solution.runs.items()}
    return {label: size for label, size in (solution.sizes | runs).items() if specs.is_written(label)}


def _solution(name: str, text: str, shapes: list[tuple[int, ...]], sizes: Sizes) -> Solution:
    if not isinstance(text, str):
        raise TypeError(f"{name}: the spec must be text, not {type(text).__name__}")
    if specs.is_ocannls(text):
        return solved(name, specs.parsed(name, text), shapes, sizes)
    inputs, output = subscripts.parsed(text, tuple(map(len, shapes)))
    *operands, result = (
        tuple([specs.plain(subscripts.LETTERS[each] if each >= 0 else f"... {each}") for each in labels])
        for labels in (*inputs, output)
    )
    return solved(name, Spec(tuple(operands), result), shapes, sizes)


def _lowered(
    name: str, spec: str, operands: Sequence[ArrayLike], given: Sizes, algebra: _Algebra, dtype: Any = None
) -> Array:
    operands = list(operands)
    subscripts.check_operands(name, len(operands))
    arrays = list(map(asarray, operands))
    solution = _solution(name, spec, [x.shape for x in arrays], given)
    dtype, sizes = arguments.dtype(name, result_type(*arrays) if dtype is None else dtype), solution.sizes
    if algebra.takes_maximum and dtype.kind == "c":
        raise TypeError(f"{name}: takes real numbers, not {dtype}")
    shape = arguments.shape(name, [extent(axis, sizes) for axis in solution.result], dtype.itemsize)
    # The result gets the padding that its own windows reach into, which is then cut off.
    margins = _margins(solution.result, shape, sizes)
    canvas = whole(tuple([before + size + after for size, (before, after) in zip(shape, margins, strict=True)]))
    result = full(arguments.shape(name, canvas.shape), _lowest(dtype) if algebra.takes_maximum else 0, dtype)
    for number, (chosen, taking_part) in enumerate(_choices(name, solution)):
        window, labels = _window(canvas, solution.result, chosen, sizes)
        terms = [
            _term(asarray(arrays[each], dtype.type), solution.operands[each], chosen, sizes) for each in taking_part
        ]
        masks = [mask for each in taking_part for mask in _masks(solution.operands[each], sizes)]
        for place, group in enumerate([[term] for term in terms] if algebra.is_each_apart else [terms]):
            if any(not term.values.size for term in group):
                continue
            kept = tuple([label for label in labels if any(label in term.labels for term in group)])
            values = broadcast_to(algebra.reduced(group, kept, sizes, masks).arranged(labels), window.shape)
            if not window.overlaps and not number + place:
                view(result, window)[...] = values
            elif not algebra.takes_maximum:
                add_into(result, window, values)
            elif window.overlaps:
                raise ValueError(f"{name}: the windows of the result overlap, which only a sum allows")
            else:
                maximum(view(result, window), values, out=view(result, window))
    inside = result[*[slice(before, before + size) for size, (before, _) in zip(shape, margins, strict=True)], ...]
    return as_scalar(inside.copy() if canvas.shape != shape else inside)


def _choices(name: str, solution: Solution) -> Iterator[tuple[set[str], list[int]]]:
    """Each way to choose a segment of every joined axis, with the operands that take part in it."""
    parts = [*solution.operands, solution.result]
    joins = list(dict.fromkeys(axis for part in parts for axis in part if isinstance(axis, Join)))
    if prod(len(labels_of(join)) for join in joins) > MAX_CHOICES:
        raise ValueError(f"{name}: the segments make over {MAX_CHOICES} blocks")
    segments = {label for join in joins for label in labels_of(join)}
    of_result = {label for axis in solution.result if isinstance(axis, Join) for label in labels_of(axis)}
    plain = [{label for axis in part if isinstance(axis, Position) for label in labels_of(axis)} for part in parts]
    for choice in product(*map(labels_of, joins)):
        chosen = set(choice)
        if any(len(chosen.intersection(join.segments)) > 1 for join in joins):
            continue
        *missing, missing_in_result = (labels & segments - chosen for labels in plain)
        # An operand that belongs in another segment of the result sits out. Any other lack leaves nothing to compute.
        taking_part = [number for number, labels in enumerate(missing) if not labels]
        if taking_part and not missing_in_result and all(not labels or labels & of_result for labels in missing):
            yield chosen, taking_part


def _margins(axes: Axes, shape: Sequence[int], sizes: dict[str, int]) -> list[tuple[int, int]]:
    """The padding before and after each axis."""
    margins = [(0, 0)] * len(axes)
    for place, (axis, size) in enumerate(zip(axes, shape, strict=True)):
        if isinstance(axis, Position) and axis.is_padded:
            before = max(span(axis, sizes), 0) // 2
            margins[place] = before, max(extent(axis._replace(is_padded=False), sizes) - before - size, 0)
    return margins


def _window(layout: Window, axes: Axes, chosen: set[str], sizes: dict[str, int]) -> tuple[Window, Labels]:
    """A window with an axis for each label, onto an array that has its padding."""
    strides: dict[str, int] = {}
    offset = layout.offset
    for axis, stride in zip(axes, layout.strides, strict=True):
        if isinstance(axis, Join):
            place = next(place for place, each in enumerate(axis.segments) if each in chosen)
            axis = Position(((1, str(axis.segments[place])),), extent(Join(axis.segments[:place]), sizes))
        offset += axis.offset * stride
        for factor, label in axis.terms:
            strides[label] = strides.get(label, 0) + factor * stride * (sizes[label] > 1)
    return Window(tuple([sizes[label] for label in strides]), tuple(strides.values()), offset), tuple(strides)


def _term(x: Array, axes: Axes, chosen: set[str], sizes: dict[str, int]) -> Term:
    margins = _margins(axes, x.shape, sizes)
    x = pad(x, margins) if any(map(any, margins)) else x
    window, labels = _window(x._layout, axes, chosen, sizes)
    arguments.shape("einsum", window.shape)
    return Term(view(x, window), labels)


def _masks(axes: Axes, sizes: dict[str, int]) -> Iterator[Term]:
    for axis in axes:
        if isinstance(axis, Position) and axis.is_padded:
            (stride, outer), (dilation, inner) = axis.terms
            index = arange(sizes[outer])[:, None] * stride + arange(sizes[inner]) * dilation
            index += axis.offset - span(axis, sizes) // 2
            yield Term((index >= 0) & (index < extent(axis, sizes)), (outer, inner))


def _lowest(dtype: DType) -> Any:
    return -numpy.inf if dtype.kind == "f" else False if dtype.kind == "b" else numpy.iinfo(dtype).min


def _sum_of_sums(terms: list[Term], kept: Labels, sizes: dict[str, int], masks: list[Term]) -> Term:
    """Each term is summed alone, and counted once for each index of the labels that it lacks."""
    dropped, dtype = {label for term in terms for label in term.labels}.difference(kept), terms[0].values.dtype
    totals = []
    for term in terms:
        total, times = (
            term.summed_to(kept).arranged(kept),
            prod(sizes[each] for each in dropped.difference(term.labels)),
        )
        totals.append(total * numpy.int64(times).astype(dtype) if times > 1 else total)
    return Term(asarray(reduce(add, totals)), kept)


def _largest_sum(terms: list[Term], kept: Labels, sizes: dict[str, int], masks: list[Term]) -> Term:
    labels = tuple(dict.fromkeys([*kept, *(label for term in terms for label in term.labels)]))
    sums = reduce(add, map(partial(Term.arranged, labels=labels), terms))
    for mask in masks:
        sums = where(mask.arranged(labels), sums, _lowest(sums.dtype))
    return Term(asarray(reductions.max(sums, tuple(range(len(kept), len(labels))))), kept)


def _tropical(terms: list[Term], kept: Labels, sizes: dict[str, int], masks: list[Term]) -> Term:
    """A large product takes several rows at a time, as sibling reductions that share each load of the other operand."""
    own = [label for label in kept if sum(label in term.labels for term in terms) == 1]
    if masks or len(terms) < 2 or not own or sizes[own[0]] < 2 * TILE_ROWS or prod(sizes.values()) < TILED_WORK:
        return _largest_sum(terms, kept, sizes, masks)
    row, labels = own[0], (own[0], *(label for label in kept if label != own[0]))
    height = -(-sizes[row] // TILE_ROWS)

    def band(number: int) -> Array:
        start = min(number * height, sizes[row] - height)  # the last may repeat a few rows
        parts = [term.sliced(row, slice(start, start + height)) for term in terms]
        largest = _largest_sum(parts, labels, sizes, []).values
        return largest if start == number * height else roll(largest, start - number * height, 0)

    bands = side_by_side([band(number)[None] for number in range(TILE_ROWS)], axis=0)
    return Term(bands.reshape(-1, *bands.shape[2:])[: sizes[row]], labels)
