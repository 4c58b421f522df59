"""Medians and quantiles, from sorted lines. NumPy's vectorised sort takes a fraction of the time of its selection."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy

from lazyarr.devices.line_batches import batches, gathered
from lazyarr.scheduler.operations import DType, NDArray

NUMPYS_SIZE = 4096  # up to which NumPy computes them, as it does in a loop

# Hyndman and Fan's plotting positions, alpha and beta.
_PLOTTING = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (0.5, 0.5),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
_ROUNDING: dict[str, Any] = {"lower": numpy.floor, "higher": numpy.ceil, "nearest": numpy.rint}
_NUMPY_NARROWS_Q = numpy.lib.NumpyVersion(numpy.__version__) < "2.4.0"


def statistic(x: NDArray, out: NDArray, name: str, axes: tuple[int, ...], **options: Any) -> None:
    """Several quantiles lie along the result's last axis."""
    if x.dtype.kind not in "iuf" or (x.size <= NUMPYS_SIZE and not name.startswith("nan")):
        found = getattr(numpy, name)(x, axis=axes, **options)
        out[...] = numpy.moveaxis(found, 0, -1) if isinstance(options.get("q"), tuple) else found
        return
    first, length = axes[0] if axes else 0, prod(x.shape[axis] for axis in axes)
    lines = numpy.moveaxis(x, axes, range(first, first + len(axes))).reshape(prod(x.shape[:first]), length, -1)
    results = out.reshape(len(lines), lines.shape[2], -1)
    for outer, inner in batches(lines):
        rows = gathered(lines[outer, :, inner]).reshape(-1, length)
        rows.sort()
        has_gaps = numpy.isnan(rows[:, -1]).any()
        counts = length - numpy.count_nonzero(numpy.isnan(rows), 1)[:, None] if has_gaps else numpy.array([[length]])
        found = of_sorted(partial(numpy.take_along_axis, rows, axis=1), length, counts, out.dtype, name, **options)
        results[outer, inner] = found.reshape(results[outer, inner].shape)


def of_sorted(
    picked: Callable[[NDArray], NDArray],
    length: int,
    counts: NDArray,
    dtype: DType,
    name: str,
    q: Any = None,
    method: str = "linear",
) -> NDArray:
    """A row for each line. `picked` gives the elements of some ranks, and `counts` are of those that are not NaN."""
    n = numpy.maximum(counts, 1) if name.startswith("nan") else numpy.full_like(counts, length)
    if q is None:
        pairs = picked(numpy.concatenate([(n - 1) // 2, n // 2], 1))
        found = numpy.where(n % 2, pairs[:, :1].mean(1, keepdims=True), pairs.mean(1, keepdims=True))
    else:
        is_narrow = _NUMPY_NARROWS_Q and type(q) in (int, float) and dtype.kind == "f" and picked(n * 0).dtype == dtype
        q = numpy.array(q, dtype if is_narrow else None, ndmin=1)
        found = _quantiles(picked, n, q / 100 if name.endswith("percentile") else q, method, dtype)
    return numpy.where(counts < n, numpy.nan, found) if (counts < n).any() else found


def _quantiles(picked: Callable[[NDArray], NDArray], counts: NDArray, q: NDArray, method: str, dtype: DType) -> NDArray:
    """Each step is rounded as in NumPy."""
    n = counts.astype(q.dtype)

    def at(ranks: NDArray) -> NDArray:
        return picked(numpy.clip(ranks.astype(numpy.intp), 0, counts - 1))

    if method in _ROUNDING or (method == "linear" and q.dtype.kind != "f"):
        return at(_ROUNDING.get(method, numpy.floor)((n - 1) * q))
    if method == "inverted_cdf":
        return at(numpy.ceil(n * q - 1))
    if method == "closest_observation":
        below = numpy.floor(place := n * q - 1 - 0.5)
        return at(below + ((place != below) | (below % 2 == 0)))
    if method in _PLOTTING:
        alpha, beta = _PLOTTING[method]
        place = n * q + (alpha + q * (1 - alpha - beta)) - 1
    else:
        place = n * q - 1 if method == "averaged_inverted_cdf" else (n - 1) * q
    below = numpy.floor(place)
    share = place - numpy.where(place >= n - 1, -1, below.clip(0))  # at the ends, this decides the sign of a zero
    if method != "linear" and method not in _PLOTTING:
        exact, between = (0, 0.5) if method == "midpoint" else (0.5, 1)
        share = numpy.where((place % 1 if method == "midpoint" else share) == 0, exact, between).astype(place.dtype)
    low, high = at(below), at(below + 1)
    gap: NDArray = high - low
    from_above, from_below = high - gap * (1 - share).astype(dtype), low + gap * share.astype(dtype)
    return numpy.asarray(numpy.where(share >= 0.5, from_above, from_below))
