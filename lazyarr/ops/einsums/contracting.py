"""Sums of products of labelled arrays, as contractions of two at a time."""

from __future__ import annotations

import sys
from collections.abc import Collection, Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy

from lazyarr.graph import arguments
from lazyarr.graph.array import Array
from lazyarr.graph.conversion import asarray
from lazyarr.ops.einsums import subscripts
from lazyarr.ops.linear_algebra import matmul, sum_in_own_dtype, sum_of_products
from lazyarr.scheduler.window import Shape

SEARCHED_FULLY = 5  # terms
MAX_SEARCHED_FULLY = 6  # on request; the time grows faster than a factorial
MAX_SEARCHED = 64

Labels = tuple[Any, ...]
Path = Sequence[Sequence[int]]  # each step takes these terms off the list, and appends their contraction


class Term(NamedTuple):
    """An array with a different label for each axis."""

    values: Array
    labels: Labels

    def arranged(self, labels: Sequence[Any]) -> Array:
        """A view with these axes; those that the term lacks have one element."""
        present = self.values.transpose([self.labels.index(label) for label in labels if label in self.labels])
        return present[(*[slice(None) if label in self.labels else None for label in labels], ...)]

    def sliced(self, label: Any, part: slice) -> Term:
        key = [part if each == label else slice(None) for each in self.labels]
        return Term(self.values[(*key, ...)], self.labels)

    def summed_to(self, needed: Collection[Any]) -> Term:
        axes = [axis for axis, label in enumerate(self.labels) if label not in needed]
        kept = tuple([label for label in self.labels if label in needed])
        return Term(asarray(sum_in_own_dtype(self.values, axes)), kept) if axes else self


def contracted(terms: list[Term], output: Labels, optimize: Any) -> Term:
    """The order is always optimised. `optimize` may name the search, or give a path."""
    for step in _path(terms, output, optimize):
        first, *others = (terms[place] for place in step)
        terms = [term for place, term in enumerate(terms) if place not in step]
        while others:
            second = others.pop()
            first = _pair(first, second, set(output).union(*(term.labels for term in terms + others)))
        terms.append(first)
    return terms[0].summed_to(output)


def _path(terms: Sequence[Term], output: Labels, optimize: Any) -> Path:
    if len(terms) <= 2:
        return [range(len(terms))]
    if len(terms) > MAX_SEARCHED or len({label for term in terms for label in term.labels}) > len(subscripts.LETTERS):
        return _by_labels(terms, output)
    if isinstance(optimize, list | tuple) and optimize and optimize[0] == "einsum_path":
        search: Any = ("einsum_path", *map(tuple, optimize[1:]))
    elif isinstance(optimize, list | tuple):
        search = tuple(optimize)
    else:  # under NumPy's default limit on temporaries, the search would leave some terms in one unordered step
        usual = "optimal" if len(terms) <= SEARCHED_FULLY else "greedy"
        search = (optimize if isinstance(optimize, str) else usual, sys.maxsize)
    if search[:1] == ("optimal",) and len(terms) > MAX_SEARCHED_FULLY:
        search = ("greedy", *search[1:])
    return _searched(tuple([(term.values.shape, term.labels) for term in terms]), output, search)


def _by_labels(terms: Sequence[Term], output: Labels) -> Path:
    """For more than NumPy's search can take. Each step sums away the label whose terms together span the least."""
    extents = {label: extent for values, labels in terms for label, extent in zip(labels, values.shape, strict=True)}
    groups = [set(term.labels) for term in terms]
    spans = {label: set[Any]() for label in extents if label not in output}  # what the terms with each label have
    for group in groups:
        for label in group & spans.keys():
            spans[label] |= group
    path = []
    while spans:
        label = min(spans, key=lambda each: prod(map(extents.__getitem__, spans[each])))
        joined = spans.pop(label) - {label}
        for other in joined & spans.keys():
            spans[other] = (spans[other] | joined) - {label}
        path.append([place for place, group in enumerate(groups) if label in group])
        groups = [*(group for group in groups if label not in group), joined]
    return [*path, range(len(groups))]


@lru_cache(maxsize=1024)
def _searched(terms: tuple[tuple[Shape, Labels], ...], output: Labels, search: Any) -> Path:
    used = sorted({label for _, labels in terms for label in labels})
    letters = dict(zip(used, subscripts.LETTERS, strict=False))
    text = ",".join("".join(letters[label] for label in labels) for _, labels in terms)
    text += "->" + "".join(letters[label] for label in output)
    stand_ins = [numpy.broadcast_to(False, [extent or 1 for extent in shape]) for shape, _ in terms]
    try:
        # A path must be a list, which could not have been the key of the cache.
        return numpy.einsum_path(text, *stand_ins, optimize=list(search))[0][1:]
    except (TypeError, ValueError, KeyError, IndexError, RuntimeError) as error:
        raise arguments.renamed(error, "einsum") from None


def _pair(a: Term, b: Term, needed: set[Any]) -> Term:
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
        return Term(asarray(values), tuple([label for label in labels if label in needed]))
    extents = dict(zip(a.labels + b.labels, a.values.shape + b.values.shape, strict=True))
    height, depth, width = (prod(extents[label] for label in group) for group in (rows, inner, columns))
    stacked = [extents[label] for label in batch]
    values = matmul(
        a.arranged(batch + rows + inner).reshape([*stacked, height, depth]),
        b.arranged(batch + inner + columns).reshape([*stacked, depth, width]),
    )
    labels = (*batch, *rows, *columns)
    return Term(values.reshape([extents[label] for label in labels]), labels)
