"""Routines whose operands do not fit, rewritten as functions of blocks, which pieces can cut."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from lazyarr.core import Node, ancestry
from lazyarr.runtime.chunking import is_rechunk
from lazyarr.runtime.pieces.budget import Budget
from lazyarr.runtime.pieces.rewrites import factorisations, histograms, scans, sorts
from lazyarr.runtime.pieces.rewrites.rewriter import Makers, Rewriter, become
from lazyarr.scheduler.primitives import Library

RULES = {
    **dict.fromkeys(["cumsum", "cumprod", "accumulate"], scans.rewrite),
    **dict.fromkeys(["sort", "argsort"], sorts.rewrite),
    **dict.fromkeys(["histogram", "histogram2d", "histogramdd"], histograms.rewrite),
    **dict.fromkeys(["linalg.qr", "linalg.svd", "linalg.svdvals"], factorisations.rewrite),
    "statistic": sorts.rewrite_statistic,
}


def rewrite(roots: Sequence[Node], budget: Budget, makers: Makers) -> None:
    """In place. Each node keeps its value, but one that is no root may lose its readers."""
    order, readers = ancestry(roots), defaultdict[Node, list[Node]](list)
    for node in order:
        if any(map(is_rechunk, node.parents)):
            node.parents = tuple([each.parents[0] if is_rechunk(each) else each for each in node.parents])
        for parent in node.parents:
            readers[parent].append(node)
    for node in order:
        if is_rechunk(node):
            become(node, node.parents[0])
        elif isinstance(node.op, Library) and node.op.name in RULES and node.parents[0].nbytes > budget.whole_bytes:
            RULES[node.op.name](Rewriter(node, None if node in roots else readers[node], budget, makers))
