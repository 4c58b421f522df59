"""Factorisations and solvers, as library steps that call NumPy's LAPACK."""

from __future__ import annotations

import dis
from collections.abc import Callable
from functools import lru_cache, update_wrapper
from inspect import signature
from itertools import pairwise
from sys import _getframe
from types import CodeType, FrameType
from typing import Any

import numpy

from lazyarr.arrays import arguments, evaluation, library
from lazyarr.arrays.array import Array, ArrayLike
from lazyarr.arrays.conversion import asarray
from lazyarr.scheduler.origin import is_own_package, is_users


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
    if name not in ("det", "slogdet") and _error_is_awaited():
        evaluation.compute(list(results) if isinstance(results, tuple) else [results])
    return results


def _error_is_awaited() -> bool:
    """Whether a function of the user's on the stack has a `try`, or any names `LinAlgError`.

    Programs find out whether a matrix is singular or definite by catching that error, and later would be too late.
    """
    frame: FrameType | None = _getframe()
    while frame:
        code, is_own = frame.f_code, is_own_package(frame.f_globals.get("__package__"))
        if not is_own and ("LinAlgError" in code.co_names or (is_users(code) and _has_try(code))):
            return True
        frame = frame.f_back
    return False


@lru_cache(maxsize=1024)
def _has_try(code: CodeType) -> bool:
    """Every handler starts by pushing the exception; that of a `with` then calls its manager."""
    names = (each.opname for each in dis.get_instructions(code))
    return any(first == "PUSH_EXC_INFO" and second != "WITH_EXCEPT_START" for first, second in pairwise(names))
