"""A histogram as the sum of its blocks', after a pass for the range if none is given."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy

from lazyarr.devices.libraries import call_numpy, results_in
from lazyarr.runtime.blocks import Place, cut, uncut
from lazyarr.runtime.pieces.regions import made
from lazyarr.runtime.pieces.rewrites.rewriter import Rewriter, become, block_shape, cuts_of, shortened
from lazyarr.scheduler.operations import DType, NDArray
from lazyarr.scheduler.primitives import Reduce
from lazyarr.scheduler.window import Shape

_SUMS = numpy.dtype(float)  # which holds any count exactly


def rewrite(step: Rewriter) -> None:
    options, parents, is_table = step.options, step.node.parents, step.name == "histogramdd"
    named = dict(zip(options["keywords"], parents[len(parents) - len(options["keywords"]) :], strict=True))
    data, x = parents[: len(parents) - len(named)], step.operand
    points = x.shape[:1] if is_table else x.shape
    if "weights" in named and step.fits(2 * sum(each.nbytes for each in parents)):
        return  # so that they are summed as NumPy does

    # These are known before any block: the edges, or else the extremes that the range lacks.
    known = [named["bins"]] if "bins" in named else []
    if not known and (options["range"] is None or None in options["range"]):
        reductions = [Reduce(name, tuple(range(len(points)))) for name in ("min", "max")]
        known = [made(step.node, op, [each], x.shape[len(points) :], each.dtype) for each in data for op in reductions]
    given = [(each, list(map(uncut, each.shape))) for each in known]
    counted = [*data, *([named["weights"]] if "weights" in named else [])]
    call = _Call(step.name, options, len(data), [(each.shape[len(points) :], each.dtype) for each in counted])

    sizes = block_shape(x, step.budget.whole_bytes // (2 * sum(each.dtype.itemsize for each in counted)))
    cuts, size = cuts_of(points, sizes[: len(points)]), step.node.size
    operands = [(each, [*cuts, *map(uncut, each.shape[len(points) :])]) for each in counted]
    result = [*(shortened(each, 1) for each in cuts), cut(len(cuts), size, size)]
    counts = step.blocks(call.counts, result, [*operands, *given], _SUMS, 1 if step.name == "histogram" else 8)
    total = made(step.node, Reduce("sum", tuple(range(len(cuts)))), [counts], (size,), _SUMS)
    become(
        step.node, step.blocks(call.finished, [cut(0, size, size)], [(total, [uncut(size)]), *given], step.node.dtype)
    )


@dataclass
class _Call:
    """The operands are so many of `data`, any weights, and what is known. `kinds` has each one's row and dtype."""

    name: str
    options: dict[str, Any]
    data: int
    kinds: list[tuple[Shape, DType]]

    def counts(self, place: Place, *operands: NDArray) -> NDArray:
        """As long as the packed result, so that no size need be worked out."""
        counts, *edges = self._results(*operands)
        return numpy.concatenate([counts.reshape(-1), *map(numpy.zeros_like, edges)], dtype=_SUMS)

    def finished(self, place: Place, total: NDArray, *known: NDArray) -> NDArray:
        none, *edges = self._results(*(numpy.empty((0, *row), dtype) for row, dtype in self.kinds), *known)
        counts = total[: none.size].reshape(none.shape)
        if self.options["density"]:
            volumes = reduce(numpy.multiply.outer, [numpy.diff(each).astype(float) for each in edges])
            counts = counts / volumes / counts.sum()
        return numpy.concatenate([counts.reshape(-1), *edges])

    def _results(self, *operands: NDArray) -> list[NDArray]:
        counted, known = operands[: len(self.kinds)], operands[len(self.kinds) :]
        options = {"bins": self.options["bins"] if "bins" in self.options else known[0], "range": self.options["range"]}
        if known and "bins" in self.options:
            found = list(zip(*(numpy.hstack(known[end::2]) for end in (0, 1)), strict=True))  # in a common dtype
            ranges = [given or own for given, own in zip(options["range"] or [None] * len(found), found, strict=True)]
            options["range"] = ranges[0] if self.name == "histogram" else ranges
        weights = counted[self.data] if len(counted) > self.data else None
        if self.name == "histogram" and weights is None:  # given edges, NumPy sorts, which is several times as quick
            options["bins"] = numpy.histogram_bin_edges(counted[0].reshape(-1)[:0], **options)
        return list(results_in(call_numpy(self.name, *counted[: self.data], weights=weights, **options)))
