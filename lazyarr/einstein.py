"""`einsum`, as contractions of two operands at a time."""

from __future__ import annotations

import sys
from collections.abc import Collection, Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy

from lazyarr import arguments, subscripts
from lazyarr.arrays import Array
from lazyarr.contractions import sum_in_own_dtype, sum_of_products
from lazyarr.conversion import asarray
from lazyarr.layout import is_fortran
from lazyarr.products import matmul
from lazyarr.recording import view
from lazyarr.scheduler.origin import caller
from lazyarr.scheduler.window import Shape, Window
from lazyarr.subscripts import Labels
from lazyarr.writing import deliver

Path = Sequence[Sequence[int]]  # each step takes these terms off the list, and appends their contraction


class _Term(NamedTuple):
    """An array with a different label for each axis."""

    values: Array
    labels: Labels

    def arranged(self, labels: Sequence[int]) -> Array:
        """A view with these axes; those that the term lacks have one element."""
        present = self.values.transpose([self.labels.index(label) for label in labels if label in self.labels])
        return present[(*[slice(None) if label in self.labels else None for label in labels], ...)]

    def summed_to(self, needed: Collection[int]) -> _Term:
        axes = [axis for axis, label in enumerate(self.labels) if label not in needed]
        kept = tuple([label for label in self.labels if label in needed])
        return _Term(asarray(sum_in_own_dtype(self.values, axes)), kept) if axes else self


def einsum(
    *operands: Any,
    out: Array | None = None,
    dtype: Any = None,
    order: str = "K",
    casting: Any = "safe",
    optimize: Any = False,
) -> Array:
    """The order of contractions is always optimised: greedily, unless `optimize` names a search or gives a path."""
    text, given = subscripts.separated(operands)
    arrays = [asarray(each) for each in given]
    inputs, output = subscripts.parsed(text, tuple([x.ndim for x in arrays]))
    letter = arguments.order("einsum", order, "KACF")
    terms = [_diagonals(x, labels) for x, labels in zip(arrays, inputs, strict=True)]
    if len(terms) == 1 and len(terms[0].labels) == len(output) and out is None:
        value = terms[0].arranged(output)  # a view, for which NumPy too ignores dtype and order
        return value if output else value[()]

    dtypes = [x.dtype for x in arrays]
    if dtype is None:
        dtype = numpy.result_type(*dtypes, *([out.dtype] if isinstance(out, Array) else []))
    dtype = arguments.dtype("einsum", dtype)
    for each in dtypes:
        if not numpy.can_cast(each, dtype, casting):
            raise TypeError(f"einsum: cannot cast {each} to {dtype} by the rule {casting!r}")
    terms = _unbroadcast([_Term(asarray(values, dtype), labels) for values, labels in terms])
    for step in _path(terms, output, optimize):
        first, *others = (terms[place] for place in step)
        terms = [term for place, term in enumerate(terms) if place not in step]
        while others:
            second = others.pop()
            first = _contracted(first, second, set(output).union(*(term.labels for term in terms + others)))
        terms.append(first)
    if letter == "A":
        letter = "F" if all(is_fortran(x._layout) for x in arrays) else "C"
    value = asarray(terms[0].summed_to(output).arranged(output), order=letter)
    return deliver(value if output else value[()], out, caller("einsum", 1), casting)


def _diagonals(x: Array, labels: Labels) -> _Term:
    """Axes that share a label become one, which steps along all of them."""
    extents: dict[int, int] = {}
    strides = dict.fromkeys(labels, 0)
    for label, extent, stride in zip(labels, x.shape, x._layout.strides, strict=True):
        if extents.setdefault(label, extent) != extent:
            raise ValueError(f"einsum: axes of shape {x.shape} that share a subscript differ in size")
        strides[label] += stride
    return _Term(view(x, Window(tuple(extents.values()), tuple(strides.values()), x._layout.offset)), tuple(extents))


def _unbroadcast(terms: Sequence[_Term]) -> list[_Term]:
    """The terms without the axes that they would be broadcast along, so that each label has one extent."""
    extents: dict[int, int] = {}
    for values, labels in terms:
        for label, extent in zip(labels, values.shape, strict=True):
            if extent != 1 and extents.setdefault(label, extent) != extent:
                shapes = " ".join(str(term.values.shape) for term in terms)
                raise ValueError(f"einsum: shapes {shapes} give one subscript sizes {extents[label]} and {extent}")
    narrowed = []
    for values, labels in terms:
        axes = [axis for axis, label in enumerate(labels) if values.shape[axis] == extents.get(label, 1)]
        narrowed.append(_Term(view(values, values._layout.pick(axes)), tuple([labels[axis] for axis in axes])))
    return narrowed


def _path(terms: Sequence[_Term], output: Labels, optimize: Any) -> Path:
    if len(terms) <= 2:
        return [range(len(terms))]
    if isinstance(optimize, list | tuple) and optimize and optimize[0] == "einsum_path":
        search: Any = ("einsum_path", *map(tuple, optimize[1:]))
    elif isinstance(optimize, list | tuple):
        search = tuple(optimize)
    else:  # under NumPy's default limit on temporaries, the search would leave some terms in one unordered step
        search = (optimize if isinstance(optimize, str) else "greedy", sys.maxsize)
    return _searched(tuple([(term.values.shape, term.labels) for term in terms]), output, search)


@lru_cache(maxsize=1024)
def _searched(terms: tuple[tuple[Shape, Labels], ...], output: Labels, search: Any) -> Path:
    used = sorted({label for _, labels in terms for label in labels})
    if len(used) > len(subscripts.LETTERS):
        raise arguments.Unsupported("einsum: there are too many axes to search for an order")
    letters = dict(zip(used, subscripts.LETTERS, strict=False))
    text = ",".join("".join(letters[label] for label in labels) for _, labels in terms)
    text += "->" + "".join(letters[label] for label in output)
    stand_ins = [numpy.broadcast_to(False, [extent or 1 for extent in shape]) for shape, _ in terms]
    try:
        # A path must be a list, which could not have been the key of the cache.
        return numpy.einsum_path(text, *stand_ins, optimize=list(search))[0][1:]
    except (TypeError, ValueError, KeyError, IndexError, RuntimeError) as error:
        raise arguments.renamed(error, "einsum") from None


def _contracted(a: _Term, b: _Term, needed: set[int]) -> _Term:
    """The product of two terms, summed over the labels that are not needed afterwards."""
    a, b = a.summed_to(needed.union(b.labels)), b.summed_to(needed.union(a.labels))
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    if not inner or not (rows or columns):  # no matrix product, so it can fuse
        labels = (*a.labels, *columns)
        x, y, axes = a.arranged(labels), b.arranged(labels), [labels.index(label) for label in inner]
        values = sum_of_products(x, y, axes) if inner else x * y
        return _Term(asarray(values), tuple([label for label in labels if label in needed]))
    extents = dict(zip(a.labels + b.labels, a.values.shape + b.values.shape, strict=True))
    height, depth, width = (prod(extents[label] for label in group) for group in (rows, inner, columns))
    stacked = [extents[label] for label in batch]
    values = matmul(
        a.arranged(batch + rows + inner).reshape([*stacked, height, depth]),
        b.arranged(batch + inner + columns).reshape([*stacked, depth, width]),
    )
    labels = (*batch, *rows, *columns)
    return _Term(values.reshape([extents[label] for label in labels]), labels)
