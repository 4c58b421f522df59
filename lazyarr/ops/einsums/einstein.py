"""`einsum`. In NumPy's notation it has NumPy's broadcasting, casting and views."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy

from lazyarr.core.callers import caller
from lazyarr.graph import arguments
from lazyarr.graph.array import Array, as_scalar
from lazyarr.graph.conversion import asarray
from lazyarr.graph.layout import is_fortran
from lazyarr.graph.recording import view
from lazyarr.graph.writing import deliver
from lazyarr.ops.einsums import ocannl, specs, subscripts
from lazyarr.ops.einsums.contracting import Term, contracted
from lazyarr.ops.einsums.subscripts import Labels
from lazyarr.scheduler.window import Window


def einsum(
    *operands: Any,
    out: Array | None = None,
    dtype: Any = None,
    order: str = "K",
    casting: Any = "safe",
    optimize: Any = False,
    sizes: ocannl.Sizes = None,
) -> Array:
    """Sums of products. A spec with `=>` is in OCANNL's notation, and any other in NumPy's.

    `sizes` is a dict that gives, by label, the sizes that the operands do not tell.
    """
    text, given = subscripts.separated(operands)
    if specs.is_ocannls(text):
        return deliver(ocannl.einsum(text, given, sizes, dtype, optimize), out, caller("einsum", 1), casting)
    subscripts.check_operands("einsum", len(given))
    arrays = [asarray(each) for each in given]
    inputs, output = subscripts.parsed(text, tuple([x.ndim for x in arrays]))
    if len(output) > arguments.MAX_RANK:
        raise arguments.too_many_axes("einsum")
    letter = arguments.order("einsum", order, "KACF")
    terms = [_diagonals(x, labels) for x, labels in zip(arrays, inputs, strict=True)]
    if len(terms) == 1 and len(terms[0].labels) == len(output) and out is None:
        value = terms[0].arranged(output)  # a view, for which NumPy too ignores dtype and order
        return as_scalar(value)

    dtypes = [x.dtype for x in arrays]
    if dtype is None:
        dtype = numpy.result_type(*dtypes, *([out.dtype] if isinstance(out, Array) else []))
    dtype = arguments.dtype("einsum", dtype)
    for each in dtypes:
        if not numpy.can_cast(each, dtype, casting):
            raise TypeError(f"einsum: cannot cast {each} to {dtype} by the rule {casting!r}")
    terms = _unbroadcast([Term(asarray(values, dtype.type), labels) for values, labels in terms])
    if letter == "A":
        letter = "F" if all(is_fortran(x._layout) for x in arrays) else "C"
    value = asarray(contracted(terms, output, optimize).arranged(output), dtype, letter)
    return deliver(as_scalar(value), out, caller("einsum", 1), casting)


def _diagonals(x: Array, labels: Labels) -> Term:
    """Axes that share a label become one, which steps along all of them."""
    extents: dict[int, int] = {}
    strides = dict.fromkeys(labels, 0)
    for label, extent, stride in zip(labels, x.shape, x._layout.strides, strict=True):
        if extents.setdefault(label, extent) != extent:
            raise ValueError(f"einsum: axes of shape {x.shape} that share a subscript differ in size")
        strides[label] += stride
    return Term(view(x, Window(tuple(extents.values()), tuple(strides.values()), x._layout.offset)), tuple(extents))


def _unbroadcast(terms: Sequence[Term]) -> list[Term]:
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
        narrowed.append(Term(view(values, values._layout.pick(axes)), tuple([labels[axis] for axis in axes])))
    return narrowed
