"""Factorisations and solvers, as library steps that call NumPy's LAPACK."""

from __future__ import annotations

from collections.abc import Callable
from functools import update_wrapper
from inspect import signature
from typing import Any

import numpy

from lazyarr.graph import arguments, evaluation, library
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.graph.conversion import asarray
from lazyarr.runtime.sources import is_streamed


def solve(a: ArrayLike, b: ArrayLike) -> Array:
    matrix, right = asarray(a), asarray(b)
    if right.ndim == 1:
        return solve(matrix, right[:, None])[..., 0]
    solution: Array = _on_stacks("solve", [matrix, right], {})
    return solution


def routine(name: str) -> Callable[..., Any]:
    """The lazy form of a function of one stack of matrices."""
    numpys = getattr(numpy.linalg, name)

    def _function(*args: Any, **options: Any) -> Any:
        try:
            (_, a), *others = signature(numpys).bind(*args, **options).arguments.items()
        except TypeError as error:
            raise arguments.renamed(error, name) from None
        x = asarray(a)
        if name in ("eig", "eigvals") and x.dtype.kind != "c":
            raise arguments.Unsupported(f"{name}: the values decide whether a real matrix's eigenvalues are complex")
        return _on_stacks(name, [x], dict(others))

    return update_wrapper(_function, numpys, ("__name__", "__qualname__", "__doc__"), ())


def _on_stacks(name: str, stacks: list[Array], options: dict[str, Any]) -> Any:
    if any(x.ndim < 2 or not x.size for x in stacks) or any(map(numpy.ndim, options.values())):
        raise arguments.Unsupported(f"{name}: only matrices with elements, and options that are numbers, are lazy")
    ndim = max(x.ndim for x in stacks)
    arguments.work_in_rank(name, ndim + 1)
    stand_ins = [numpy.empty((0, *[1] * (ndim - x.ndim), *x.shape), x.dtype) for x in stacks]
    results = library.like_numpy(f"linalg.{name}", stacks, stand_ins, dropped=1, **options)
    # Programs test a matrix by catching the error, so that comes at this line, unless it would take a pass over a file.
    if name not in ("det", "slogdet") and not any(is_streamed(x._cell.node) for x in stacks):
        evaluation.compute(list(results) if isinstance(results, tuple) else [results])
    return results
