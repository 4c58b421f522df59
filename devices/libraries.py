"""The routines that library steps call in the host's memory: `routine(*operands, out=..., **options)`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from operator import attrgetter
from typing import Any

import numpy

from lazyarr.devices import line_batches, order_statistics
from lazyarr.scheduler.operations import NDArray, into

Routine = Callable[..., object]

LAPACK = "cholesky cond det eig eigh eigvals eigvalsh inv matrix_rank pinv qr slogdet solve svd svdvals".split()  # noqa: SIM905


def results_in(answer: Any) -> Iterator[NDArray]:
    """The arrays of what a routine gives, which may be tuples and lists of them."""
    for each in answer if isinstance(answer, tuple | list) else [answer]:
        yield from results_in(each) if isinstance(each, list) else [numpy.asarray(each)]


def call_numpy(name: str, *operands: NDArray, keywords: tuple[str, ...] = (), **options: Any) -> Any:
    """The last operands go by the `keywords`."""
    positional = len(operands) - len(keywords)
    named = dict(zip(keywords, operands[positional:], strict=True))
    return attrgetter(name)(numpy)(*operands[:positional], **named, **options)


def _packing(name: str) -> Routine:
    """Several results lie one after the other in a flat array."""

    def write(*operands: NDArray, out: NDArray, **options: Any) -> None:
        flat, start = out.reshape(-1), 0
        for result in results_in(call_numpy(name, *operands, **options)):
            flat[start : start + result.size].reshape(result.shape)[...] = result
            start += result.size

    return write


_PACKING = "histogram", "histogram2d", "histogramdd", *(f"linalg.{name}" for name in LAPACK)

LIBRARY: dict[str, Routine] = {
    "matmul": numpy.matmul,
    **{name: partial(call_numpy, name) for name in ("fft.fft", "fft.ifft", "fft.rfft", "fft.irfft")},
    **{name: _packing(name) for name in _PACKING},
    "cumsum": partial(line_batches.accumulate, ufunc=numpy.add),
    "cumprod": partial(line_batches.accumulate, ufunc=numpy.multiply),
    "accumulate": line_batches.accumulate,
    "reduce": lambda x, out, ufunc, axes: ufunc.reduce(x, axes, out.dtype, out),
    "sort": line_batches.sort,
    "argsort": into(numpy.argsort),
    "searchsorted": into(numpy.searchsorted),
    "flatnonzero": into(numpy.flatnonzero),
    "statistic": order_statistics.statistic,
    "read": lambda part, out: part.item().read(out),
    "blocks": lambda grid, *operands, out: grid.item().run(operands, out),
    "rechunk": lambda x, out, chunks: numpy.copyto(out, x),
}
