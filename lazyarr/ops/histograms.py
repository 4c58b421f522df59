"""Histograms whose number of bins does not depend on the data, as library steps."""

from __future__ import annotations

from typing import Any

import numpy

from lazyarr.graph import arguments, library
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.graph.conversion import asarray


def histogram(a: ArrayLike, bins: Any = 10, range: Any = None, density: Any = None, weights: ArrayLike = None) -> Any:
    x = asarray(a)
    if isinstance(bins, str):
        raise arguments.Unsupported("histogram: the data decides how many bins a rule gives")
    return _counted("histogram", [x], x.shape, bins, range, density, weights)


def histogram2d(
    x: ArrayLike, y: ArrayLike, bins: Any = 10, range: Any = None, density: Any = None, weights: ArrayLike = None
) -> Any:
    first, second = asarray(x), asarray(y)
    if first.ndim != 1 or first.shape != second.shape:
        raise arguments.Unsupported("histogram2d: only two lines of one length are lazy")
    return _counted("histogram2d", [first, second], first.shape, _counts(bins, 2), range, density, weights)


def histogramdd(
    sample: ArrayLike, bins: Any = 10, range: Any = None, density: Any = None, weights: ArrayLike = None
) -> Any:
    if not isinstance(sample, Array) or sample.ndim != 2:
        raise arguments.Unsupported("histogramdd: only a table of points is lazy")
    return _counted("histogramdd", [sample], sample.shape[:1], _counts(bins, sample.shape[1]), range, density, weights)


def _counts(bins: Any, axes: int) -> tuple[int, ...]:
    counts = tuple(bins) if isinstance(bins, tuple | list) else (bins,) * axes
    if len(counts) != axes or not all(isinstance(count, int | numpy.integer) for count in counts):
        raise arguments.Unsupported("only a number of bins for each axis is lazy")
    return counts


def _counted(
    name: str, data: list[Array], points: tuple[int, ...], bins: Any, range: Any, density: Any, weights: ArrayLike
) -> Any:
    """`points` is the shape of the weights."""
    stand_ins = [numpy.zeros((1, *x.shape[len(points) :]), x.dtype) for x in data]
    options, keywords = {"bins": bins, "range": range, "density": density}, {}
    if weights is not None:
        keywords["weights"] = asarray(weights)
        if keywords["weights"].shape != points:
            raise ValueError(f"{name}: the weights have shape {keywords['weights'].shape}, not {points}")
        stand_ins.append(numpy.ones(1, keywords["weights"].dtype))
    # Counts and edges share an array of floats, which would round large integers.
    if any(x.dtype.kind not in "iuf" for x in data) or any(x.dtype.kind != "f" for x in keywords.values()):
        raise arguments.Unsupported(f"{name}: only real data, with floats as weights, is lazy")
    edges = asarray(options.pop("bins")) if name == "histogram" and numpy.ndim(bins) else None
    if edges is not None:
        keywords["bins"] = edges
        stand_ins.append(edges.numpy() if edges.evaluated else numpy.zeros(edges.shape, edges.dtype))
    found = library.like_numpy(name, [*data, *keywords.values()], stand_ins, keywords=tuple(keywords), **options)
    return found if edges is None else (found[0], edges)
